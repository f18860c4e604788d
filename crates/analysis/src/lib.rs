//! Questions asked of a recording. The answers are plain values; nothing here knows how they are shown.

mod annotate;
mod code;
mod counters;
mod diff;
mod functions;
mod gpu_time;
mod hints;
mod imports;
mod inside_kernels;
mod instrumented;
mod job;
mod kernels;
mod memory;
mod metrics;
mod ownership;
mod pauses;
mod pc_samples;
mod pool;
mod processes;
mod profile;
mod sampling;
mod selection;
mod shares;
mod stacks;
mod standstill;
mod summary;
mod threads;
mod times;
mod totals;
mod tree;
mod views;
mod waits;
mod warnings;
mod why;
mod work;

pub use annotate::{
    AnnotatedInstruction, AnnotatedKernel, AnnotatedLine, Annotation, Launcher, Origin, SourcePlace, Tally,
    annotate, launchers,
};
pub use code::{CodeKind, Function, FunctionId, Site, SiteId, base_name};
pub use counters::{
    Bound, BoundKind, CounterSummary, Figure, Figures, GpuCounters, MeasuredKernel, Rated, SkippedKernel,
    Streamed, metrics_of,
};
pub use diff::{Change, ChangeKind, Comparison, CounterChange, Diff, StepChoice, Steps, diff};
pub use functions::{CodeTime, FunctionSummary, LineSummary, OwnLine};
pub use gpu_time::GpuTime;
pub use imports::{ImportSummary, summarize_import};
pub use inside_kernels::{Cycles, InstructionSummary, ThreadTrace};
pub use instrumented::InstrumentedFunction;
pub use job::{
    Communication, ExchangeKey, ExchangeKeys, HostClock, Job, RankSummary, RegionSummary, Spread, Traffic,
    align_clocks,
};
pub use kernels::{KernelSummary, Variant};
pub use metrics::{MetricStep, MetricSummary, metric_steps, metric_subject, track_label, unit_symbol};
pub use pool::{on_cores, thread_count};
pub use processes::{ProcessSummary, ThreadSummary, Usage};
pub use profile::{Profile, Weight};
pub use sampling::{SamplerName, Sampling};
pub use selection::Selection;
pub use shares::{Share, plan_shares};
pub use stacks::{Frames, NodeId, Stacks};
pub use standstill::{StandingFrame, StandingStream, StandingThread, Standstill};
pub use summary::{GpuFigures, GpuSummary, Summary, Totals, summarize};
pub use times::{Measured, Times, sum_of_known};
pub use totals::{CallSummary, CollectiveSummary, CopySummary, MarkSummary, RangeSummary, UnfinishedSummary};
pub use tree::{Direction, Tree, TreeNode};
pub use views::{Datum, DatumType, View, ViewColumn};
pub use waits::{WaitSummary, cpu_in_part};
pub use warnings::incompleteness;
pub use why::{
    Excess, Fault, Finding, Idle, IdleCause, Judged, PathKind, PathPart, PathRange, PathSlice, Place,
    PlaceTime, Question, RankTime, Refusal, Speedup, StepSource, StepTimes, Straggler, Verdict, WhatIf, Why,
    critical_path, why,
};
pub use work::{Work, merge_by_key, work_in_order};
