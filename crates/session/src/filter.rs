//! What a session collects.

use lanescope_model::{ApiScope, Counting, GraphDetail, Inspection, Numbers};

use crate::{Buffer, Topics};

/// A kind of collection, with that kind's data.
#[derive(Clone, Debug, PartialEq)]
pub enum Collection {
    /// When GPU work ran, with the calls that launched it.
    Timestamps(GraphDetail),
    ApiTrace(ApiScope),
    /// The program's own ranges and marks.
    Ranges,
    /// The stack of each call that launches, copies or waits, for the buffer's calls and GPU work.
    CallStacks,
    CpuSamples,
    /// Where threads block on the host, and who wakes them.
    Waits,
    /// MPI, NCCL and OpenMP.
    Runtimes,
    Counters(Counting),
    InsideKernels(Inspection),
}

impl Collection {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Timestamps(GraphDetail::Nodes) => "timestamps of graph nodes",
            Self::Timestamps(GraphDetail::Whole) => "timestamps of whole graphs",
            Self::ApiTrace(_) => "API trace",
            Self::Ranges => "ranges",
            Self::CallStacks => "call stacks",
            Self::CpuSamples => "CPU samples",
            Self::Waits => "waits",
            Self::Runtimes => "runtimes",
            Self::Counters(Counting::Stream { .. }) => "streaming counters",
            Self::Counters(_) => "dispatch counters",
            Self::InsideKernels(Inspection::PcSamples { .. }) => "PC sampling",
            Self::InsideKernels(Inspection::Lanes) => "lane counts",
            Self::InsideKernels(Inspection::ThreadTrace { .. }) => "thread trace",
        }
    }

    pub fn uses_counter_hardware(&self) -> bool {
        matches!(self, Self::Counters(_) | Self::InsideKernels(_))
    }

    pub fn uses_gpu(&self) -> bool {
        matches!(self, Self::Timestamps(_) | Self::ApiTrace(_)) || self.uses_counter_hardware()
    }

    /// Vendors mostly answer these pairs with zeros rather than an error.
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        use Collection::*;
        match (self, other) {
            (Timestamps(a), Timestamps(b)) => a != b,
            (Timestamps(_), other) | (other, Timestamps(_)) => match other {
                Counters(counting) => counting.is_by_launch(),
                other => matches!(other, InsideKernels(Inspection::ThreadTrace { .. })),
            },
            (a, b) => a.uses_counter_hardware() && b.uses_counter_hardware(),
        }
    }

    /// Every kind takes ranges, since they are the parents and labels of the rest.
    pub(crate) fn topics(&self) -> Topics {
        Topics::CONTEXT
            | Topics::RANGES
            | match self {
                Self::Timestamps(_) => Topics::CALLS | Topics::WORK,
                Self::ApiTrace(ApiScope::Runtime | ApiScope::All) => Topics::CALLS | Topics::MINOR_CALLS,
                Self::Ranges => Topics::RANGES,
                Self::CallStacks => Topics::CALL_STACKS,
                Self::CpuSamples => Topics::SAMPLES,
                Self::Waits => Topics::WAITS,
                Self::Runtimes => Topics::CALLS | Topics::RUNTIMES,
                Self::InsideKernels(_) | Self::Counters(_) => {
                    Topics::CALLS | Topics::WORK | Topics::INSTRUCTIONS
                }
                Self::ApiTrace(ApiScope::Essential) => Topics::CALLS,
            }
    }
}

/// Keeps only part of a kind. Patterns are regular expressions; what is left unset matches all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Narrowing {
    /// Keeps the kernels whose symbol matches, and no other GPU work.
    pub kernel: Option<String>,
    /// Ordinals, as the program numbers its GPUs.
    pub gpus: Option<Numbers>,
    /// Keeps the ranges whose label matches, and the GPU work launched inside one.
    pub range: Option<String>,
    pub api: Option<String>,
    /// Keeps these runs of each kernel, counted from 1, and no other GPU work.
    pub dispatches: Option<Numbers>,
}

#[derive(Clone)]
pub struct Filter {
    pub collection: Collection,
    pub narrowing: Narrowing,
    pub buffer: Buffer,
}

impl Filter {
    pub fn new(collection: Collection, buffer: &Buffer) -> Self {
        Self { collection, narrowing: Narrowing::default(), buffer: buffer.clone() }
    }
}
