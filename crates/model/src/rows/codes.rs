//! The enumerations in tables. Their numbers are the format on disk: add, but never change.

use crate::cell::codes;

codes! {
    TrackKind {
        Thread = 0,
        Stream = 1,
        /// What one process has allocated on one GPU, or pinned on the host.
        Memory = 2,
        /// One quantity of a process, of a GPU, or (with neither) of the host, read from outside.
        Metric = 3,
        /// A place for one wave on a GPU's processor.
        Slot = 4,
    }

    /// What a metric's values count.
    Unit {
        Plain = 0,
        Bytes = 1,
        BytesPerSecond = 2,
        /// Of CPU load, 100 is one core.
        Percent = 3,
        Megahertz = 4,
        Milliwatts = 5,
        Celsius = 6,
    }

    /// What interrupted a process's threads for CPU-time samples.
    Sampler {
        Off = 0,
        PerfEvents = 1,
        PosixTimers = 2,
    }

    SampleKind {
        /// Its weight is CPU time.
        Cpu = 0,
        /// Its weight is wall time, running or not.
        RealTime = 1,
    }

    FrameKind {
        Native = 0,
        Python = 1,
        /// Native code of the Python interpreter itself.
        Interpreter = 2,
        /// Code in no file. `address` is where it ran.
        Jit = 3,
        /// Stands for native frames that could not be found. Only Python frames are above it.
        Truncated = 4,
        /// The frames above it are those of a thread that waits, and those below of one that works for it.
        OtherThread = 5,
        /// lanescope's own work.
        Profiler = 6,
        /// An operator, a module or a call that another profiler traced, and gave no place in the code.
        Traced = 7,
        /// A line of a kernel. It is in no stack.
        Gpu = 8,
    }

    /// Those up to the GIL are ended by another thread.
    WaitKind {
        Mutex = 0,
        RwLock = 1,
        Condition = 2,
        Barrier = 3,
        Semaphore = 4,
        Futex = 5,
        Join = 6,
        /// Python's global interpreter lock.
        Gil = 7,
        Poll = 8,
        Sleep = 9,
        Child = 10,
        File = 11,
        Pipe = 12,
        Socket = 13,
        /// A call that waits for a GPU, often by spinning.
        Gpu = 14,
        Mpi = 15,
        /// At a barrier, for tasks, or for the next parallel region.
        OpenMp = 16,
    }

    RangeKind {
        /// Pushed and popped on one thread.
        Stacked = 0,
        /// Started and stopped by id, perhaps on different threads.
        Free = 1,
        /// The same, but its thread does other tasks meanwhile, so no sample or GPU work belongs to it.
        Task = 2,
    }

    /// What a traced call does.
    Role {
        Other = 0,
        LaunchKernel = 1,
        LaunchGraph = 2,
        Copy = 3,
        Memset = 4,
        Allocate = 5,
        Free = 6,
        /// The thread waits for a stream, an event or the whole GPU.
        Synchronize = 7,
        RecordEvent = 8,
        /// A stream is told to wait for an event.
        WaitEvent = 9,
        /// MPI's, but for these two.
        Communicate = 10,
        File = 11,
        StartOrEnd = 12,
        /// An instrumented function of the program's. Its status is 1 if an exception or a jump left it.
        Function = 13,
    }

    /// One rank's side of an exchange.
    MessageKind {
        /// A collective from which a rank may return before others have come.
        Collective = 0,
        Send = 1,
        Receive = 2,
        /// It finds a message, and leaves it for a later call.
        Probe = 3,
        /// A collective from which no rank can return until all have come.
        Synchronizing = 4,
        FromRoot = 5,
        ToRoot = 6,
        FileRead = 7,
        FileWrite = 8,
    }

    Direction {
        Unknown = 0,
        HostToDevice = 1,
        DeviceToHost = 2,
        DeviceToDevice = 3,
        HostToHost = 4,
        PeerToPeer = 5,
    }

    MemoryKind {
        Unknown = 0,
        Pageable = 1,
        Pinned = 2,
        Device = 3,
        Managed = 4,
    }

    /// Why a launch has no execution to go with it.
    Fate {
        /// Its work may have run; the process ended before we could know.
        Unconfirmed = 0,
        /// Its work had not ended when the GPU was last asked.
        Unfinished = 1,
        /// The vendor delivered all that it had, and this was not among it.
        Missing = 2,
    }

    NoticeKind {
        Warning = 0,
        /// `count` records were lost.
        Loss = 1,
        /// The process used a GPU that could not be traced, so its GPU figures are not measured.
        GpuNotTraced = 2,
        /// PC samples were lost, and the vendor did not say how many.
        SamplesLost = 3,
    }
}

impl Role {
    /// Whether GPU work follows from such a call.
    pub fn starts_work(self) -> bool {
        matches!(self, Self::LaunchKernel | Self::LaunchGraph | Self::Copy | Self::Memset)
    }

    pub fn is_mpi(self) -> bool {
        matches!(self, Self::Communicate | Self::File | Self::StartOrEnd)
    }

    pub fn has_stack(self) -> bool {
        self.starts_work() || matches!(self, Self::Synchronize | Self::Allocate | Self::Free)
    }
}

impl MessageKind {
    pub fn is_collective(self) -> bool {
        matches!(self, Self::Collective | Self::Synchronizing | Self::FromRoot | Self::ToRoot)
    }
}

impl Fate {
    pub fn label(self) -> &'static str {
        match self {
            Self::Unconfirmed => "unconfirmed",
            Self::Unfinished => "unfinished",
            Self::Missing => "missing",
        }
    }
}

impl WaitKind {
    /// A call of the kinds that often need not wait counts as a wait from this long.
    pub const SLOW_CALL_NS: i64 = 100_000;

    pub fn counts_only_if_slow(self) -> bool {
        matches!(self, Self::Poll | Self::File | Self::Pipe | Self::Socket | Self::Mpi)
    }

    /// A runtime's wait, which is one whether it spins or blocks, and holds any that it makes itself.
    pub fn may_spin(self) -> bool {
        matches!(self, Self::Gpu | Self::Mpi | Self::OpenMp)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::RwLock => "rwlock",
            Self::Condition => "condition",
            Self::Barrier => "barrier",
            Self::Semaphore => "semaphore",
            Self::Futex => "futex",
            Self::Join => "join",
            Self::Gil => "GIL",
            Self::Poll => "poll",
            Self::Sleep => "sleep",
            Self::Child => "child",
            Self::File => "file",
            Self::Pipe => "pipe",
            Self::Socket => "socket",
            Self::Gpu => "GPU",
            Self::Mpi => "MPI",
            Self::OpenMp => "OpenMP",
        }
    }
}

impl Direction {
    pub fn label(self) -> &'static str {
        match self {
            Self::Unknown => "copy",
            Self::HostToDevice => "host to device",
            Self::DeviceToHost => "device to host",
            Self::DeviceToDevice => "device to device",
            Self::HostToHost => "host to host",
            Self::PeerToPeer => "peer to peer",
        }
    }
}
