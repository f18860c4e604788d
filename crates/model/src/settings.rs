//! What a recorder asks of the processes that it records.

use std::ops::RangeInclusive;

/// Which of the vendor's calls are traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApiScope {
    /// The driver calls that launch, copy, allocate or wait.
    #[default]
    Essential,
    /// Those, and every call of the CUDA or HIP runtime.
    Runtime,
    /// Those of the layers below it too.
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GraphDetail {
    /// A row for each kernel, copy and memset in a graph.
    #[default]
    Nodes,
    /// One row for each run of a graph.
    Whole,
}

/// How threads are interrupted for their stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// In a second of a thread's time.
    pub rate: u16,
    /// Otherwise POSIX timers alone.
    pub uses_perf_events: bool,
    /// Whether the recorder has a seccomp filter, and so has tried perf events under it.
    pub is_under_seccomp: bool,
    pub cpu_signal: u8,
    /// Set to sample by wall time too.
    pub real_time_signal: Option<u8>,
}

impl Sampling {
    /// A prime that is far from the rates of schedulers' ticks, so that it keeps step with nothing.
    pub const DEFAULT_RATE: u16 = 199;
    /// `SIGURG`. It is ignored by default, so one that outlives our handler does no harm.
    pub const DEFAULT_SIGNAL: u8 = 23;
    /// The value of a queued signal with which the recorder asks a thread for its stack.
    pub const QUESTION: usize = u64::from_be_bytes(*b"lanesco?") as usize;
}

/// A way of looking inside kernels. A run can have only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inspection {
    PcSamples {
        /// A processor is sampled every 2 to this power cycles.
        period_log2: u8,
        /// Kernels run one at a time, so that each sample is known to be one launch's.
        is_exact: bool,
    },
    /// Kernels are patched to count their instructions and active lanes.
    Lanes,
    /// Kernels are patched to log the instructions of about 2 to this power warps of a launch. It leaves the GPU
    /// with no timeline.
    ThreadTrace { warps_log2: u8 },
}

impl Inspection {
    /// The shortest at which an H100 that is always busy loses no samples and is not left behind.
    pub const DEFAULT_PERIOD_LOG2: u8 = 14;

    /// CUPTI's own bounds.
    pub const PERIODS_LOG2: RangeInclusive<u32> = 5..=31;
    pub const DEFAULT_WARPS_LOG2: u8 = 13;
    /// More would fill a launch's log with their starts and exits.
    pub const WARPS_LOG2: RangeInclusive<u32> = 0..=20;

    /// Whether code is added to kernels, so that their times mean little.
    pub fn patches(self) -> bool {
        !matches!(self, Self::PcSamples { .. })
    }

    /// Whether kernels run one at a time.
    pub fn serializes(self) -> bool {
        !matches!(self, Self::PcSamples { is_exact: false, .. })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub api: ApiScope,
    pub graphs: GraphDetail,
    /// Whether the GPU's launches, copies and waits have stacks.
    pub call_stacks: bool,
    pub waits: bool,
    /// MPI, NCCL, OpenMP and Kokkos.
    pub runtimes: bool,
    pub sampling: Option<Sampling>,
    pub inspection: Option<Inspection>,
    /// Whether `cudaProfilerStop`, `roctxProfilerPause` and their opposites have effect.
    pub obeys_program: bool,
}

impl Settings {
    /// The environment variable that holds the address of the recorder's channel.
    pub const CHANNEL_VARIABLE: &str = "LANESCOPE_CHANNEL";

    pub fn has_gpu_timeline(self) -> bool {
        !matches!(self.inspection, Some(Inspection::ThreadTrace { .. }))
    }

    pub fn to_word(self) -> u64 {
        let uses_perf_events = self.sampling.is_some_and(|sampling| sampling.uses_perf_events);
        let is_under_seccomp = self.sampling.is_some_and(|sampling| sampling.is_under_seccomp);
        let flags = [
            self.api == ApiScope::All,
            self.graphs == GraphDetail::Whole,
            self.call_stacks,
            self.waits,
            uses_perf_events,
            is_under_seccomp,
            self.api == ApiScope::Runtime,
            self.obeys_program,
        ];
        let flags = flags.into_iter().rfold(0, |bits, flag| bits << 1 | u8::from(flag));
        let (rate, cpu_signal, real_time_signal) = self
            .sampling
            .map_or((0, 0, None), |sampling| (sampling.rate, sampling.cpu_signal, sampling.real_time_signal));
        let [low, high] = rate.to_le_bytes();
        let (inspection, log2) = match self.inspection {
            None => (0, 0),
            Some(Inspection::PcSamples { period_log2, is_exact }) => (1 + u8::from(is_exact), period_log2),
            Some(Inspection::Lanes) => (3, 0),
            Some(Inspection::ThreadTrace { warps_log2 }) => (4, warps_log2),
        };
        u64::from_le_bytes([
            flags,
            low,
            high,
            cpu_signal,
            real_time_signal.unwrap_or(0),
            inspection,
            log2,
            self.runtimes.into(),
        ])
    }

    pub fn from_word(word: u64) -> Self {
        let [flags, low, high, cpu_signal, real_time_signal, inspection, log2, runtimes] = word.to_le_bytes();
        let [
            all_calls,
            whole_graphs,
            call_stacks,
            waits,
            uses_perf_events,
            is_under_seccomp,
            runtime_calls,
            obeys_program,
        ] = std::array::from_fn(|bit| flags >> bit & 1 == 1);
        let (rate, real_time_signal) =
            (u16::from_le_bytes([low, high]), Some(real_time_signal).filter(|&signal| signal != 0));
        Self {
            api: match (all_calls, runtime_calls) {
                (true, _) => ApiScope::All,
                (_, true) => ApiScope::Runtime,
                _ => ApiScope::Essential,
            },
            graphs: if whole_graphs { GraphDetail::Whole } else { GraphDetail::Nodes },
            call_stacks,
            waits,
            runtimes: runtimes != 0,
            obeys_program,
            inspection: match inspection {
                1 | 2 => Some(Inspection::PcSamples { period_log2: log2, is_exact: inspection == 2 }),
                3 => Some(Inspection::Lanes),
                4 => Some(Inspection::ThreadTrace { warps_log2: log2 }),
                _ => None,
            },
            sampling: (rate != 0).then_some(Sampling {
                rate,
                uses_perf_events,
                is_under_seccomp,
                cpu_signal,
                real_time_signal,
            }),
        }
    }
}
