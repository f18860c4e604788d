//! Questions asked of a recording. The answers are plain values; nothing here knows how they are shown.

mod gpu_time;
mod hints;
mod kernels;
mod memory;
mod processes;
mod summary;
mod totals;
mod warnings;
mod work;

pub use gpu_time::GpuTime;
pub use kernels::{KernelSummary, Variant};
pub use processes::{ProcessSummary, ThreadSummary};
pub use summary::{GpuFigures, GpuSummary, Summary, summarize};
pub use totals::{CallSummary, CopySummary, MarkSummary, RangeSummary, UnfinishedSummary};
pub use warnings::incompleteness;
pub use work::{Work, merge_by_key, work_in_order};
