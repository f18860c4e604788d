//! The records that a thread writes to its stream. They are never stored, and both ends are always
//! the same build, so they may change freely.
//!
//! A record's first word holds its length in words, its kind and its first field. Its second word is
//! the time at which it was written, in ticks, by which the consumer merges streams.
//!
//! Text travels once: a [`Text`] record puts it in one of the stream's numbered slots, and later
//! records name the slot. Slots are private to a stream, so a writer needs no lock, a forked child
//! inherits no half-made table, and the program's memory stays bounded whatever its labels are.

mod bytes;
mod frames;
mod packing;

pub use bytes::Bytes;
pub use frames::{FrameWord, Frames};
pub use packing::{Head, Record, Text};
use packing::{Packed, records};

use crate::Usage;
use crate::cell::codes;
use crate::rows::{Direction, MemoryKind, MessageKind, NoticeKind, Role, SampleKind, Sampler, WaitKind};

/// A place in a stream's table of texts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot(pub u16);

impl Slot {
    /// Holds no text, ever.
    pub const NONE: Self = Self(0);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub name: Slot,
    pub domain: Slot,
}

/// A GPU stream as one process numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Queue {
    pub device: u32,
    pub stream: u32,
}

impl Queue {
    pub const UNKNOWN: u32 = u32::MAX;
    pub const NONE: Self = Self { device: Self::UNKNOWN, stream: Self::UNKNOWN };
}

impl Default for Queue {
    fn default() -> Self {
        Self::NONE
    }
}

codes! {
    /// The clock of a GPU's times.
    Clock {
        Ticks = 0,
        Boottime = 1,
    }
}

/// How a program names a piece of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Block {
    At(u64),
    /// Memory that it maps by hand, as PyTorch's expandable segments and NCCL do.
    Handle(u64),
}

impl Default for Block {
    fn default() -> Self {
        Self::At(0)
    }
}

/// One direction of a pipe or a socket: its inode, above a bit for a socket and one for writing. 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PipeEnd(pub u64);

impl PipeEnd {
    pub fn new(inode: u64, is_socket: bool, writes: bool) -> Self {
        Self(inode << 2 | u64::from(is_socket) << 1 | u64::from(writes))
    }

    /// What may be at the other end. The two sockets of a pair are numbered one after the other.
    pub fn others(self) -> impl Iterator<Item = Self> {
        let (opposite, is_socket) = (self.0 ^ 1, self.0 & 2 != 0);
        let ends = [opposite, opposite.wrapping_sub(4), opposite.wrapping_add(4)];
        ends.into_iter()
            .skip(is_socket.into())
            .take(if self.0 == 0 { 0 } else { 1 + usize::from(is_socket) })
            .map(Self)
    }
}

/// The other side's rank in a communicator, and the tag. A negative number is any, or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub peer: i32,
    pub tag: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Posting {
    pub kind: MessageKind,
    /// Its request is posted by each [`RequestStarted`].
    pub awaits_start: bool,
    /// The call has succeeded, and has no [`Leave`].
    pub ends_call: bool,
}

impl Message {
    pub const UNKNOWN_BYTES: u64 = u64::MAX;
}

/// What all GPU work has. Graph and node are 0 for work outside a graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub start: u64,
    pub end: u64,
    pub clock: Clock,
    pub queue: Queue,
    /// The vendor's id of the call that started it.
    pub correlation: u64,
    pub graph: u64,
    pub node: u64,
}

/// An instruction, on one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuSite {
    pub device: u32,
    /// The number of a [`GpuFunction`].
    pub function: u32,
    pub offset: u64,
    /// The vendor's id of the launch, or 0 for many launches together.
    pub correlation: u64,
}

impl GpuSite {
    pub const UNKNOWN_FUNCTION: u32 = u32::MAX;
}

records! {
    /// The first record of a stream, and the first after a loss: whatever was open is given up.
    Hello {
        tid: u32;
        name: [u8; 16],
        pid: u32,
        parent_pid: u32,
        pid_namespace: u64,
        /// Tells apart threads that had the same `tid`.
        thread: u64,
        /// The [`Lend`] under which the thread was created, or 0.
        loan: u64,
    }
    Program { command: Slot; rank: Option<u64>, ranks: Option<u64>, is_paused: bool, }
    Exit { code: u32; }
    /// The session has stopped: what is open now will never be closed.
    Stopped { unused: u32; }
    /// A pause ends what is open on the host, but the work that has been launched is still awaited.
    Paused { is_paused: bool; }
    /// Whether what this thread begins is left out, with the GPU work that it launches.
    Suppressed { is_suppressed: bool; }
    Notice { message: Slot; kind: NoticeKind, count: u64, }
    /// A name from an annotation, which outranks the system's.
    ThreadName { name: Slot; tid: u32, }
    ThreadRenamed { tid: u32; name: [u8; 16], }
    /// `creator` is a [`Hello::thread`], or 0; `handle` is what a join names.
    ThreadBegan { unused: u32; creator: u64, since: u64, handle: u64, }
    ThreadUsage { has_ended: bool; usage: Usage, }
    /// Of another thread, as the process ends.
    ThreadCpu { tid: u32; cpu_ns: u64, }
    ProcessUsage { unused: u32; usage: Usage, rss_bytes: Option<u64>, peak_rss_bytes: Option<u64>, }
    /// The process `pid`, which is this one or its child, is to run another program.
    Runs {
        /// The file, and the command line.
        texts: (Slot, Slot);
        pid: u32,
        since: u64,
        keeps_our_variables: bool,
        keeps_its_user: bool,
    }
    RunFailed { pid: u32; }
    /// `status` is as `wait` gives it. The usage, all zero if unknown, includes that of its own reaped children.
    Reaped { pid: u32; status: u32, usage: Usage, peak_rss_bytes: Option<u64>, }

    /// These three define what later records of the stream refer to by number.
    Module { /** The path, and the build id in hexadecimal. */ texts: (Slot, Slot); number: u32, is_interpreter: bool, }
    PythonLine { /** The function and the file. */ texts: (Slot, Slot); number: u32, /** Or 0. */ line: u32, }
    /// The last `depth` [`Frames`].
    Stack { slot: u32; depth: u32, }
    /// A condition between these addresses is the GIL's.
    PythonRuntime { unused: u32; start: u64, end: u64, }
    /// Samples begin at `cpu_ns` on the first thread's clock.
    Sampling { sampler: Sampler; rate: u32, cpu_ns: u64, }
    /// With stack 0, it fell in lanescope's own work.
    Sample { stack: u32; kind: SampleKind, weight_ns: u64, }
    /// The CPU time since a thread's last sample, as it ends. It belongs where that sample did.
    Rest { stack: u32; weight_ns: u64, }
    /// Where the thread was when the recorder asked.
    Standing { stack: u32; }
    /// A wait that a signal handler makes interrupts the one before it. `id` pairs it with its end.
    WaitBegin { name: Slot; id: u32, kind: WaitKind, stack: u32, object: Option<u64>, since: u64, }
    WaitEnd { id: u32; was_released: bool, path: Slot, bytes: Option<u64>, pipe: PipeEnd, }
    /// The thread is about to read or write it, which may let a thread at its other end go on.
    PipeUsed { unused: u32; pipe: PipeEnd, }
    /// The thread is about to release an object that has waiters.
    Wake { stack: u32; object: u64, wakes_one: bool, }

    Push { label: Label; id: u64, }
    /// A range that was open before the session began. It labels GPU work, and has no row.
    AlreadyPushed { label: Label; id: u64, }
    /// Only the low half of the id, which is enough to find it on the stack.
    Pop { id: u32; }
    /// The recorder gave the function its number.
    FunctionEnter { function: u32; id: u64, }
    FunctionLeave { id: u32; }
    /// An exception or a jump has left it.
    FunctionUnwound { id: u32; }
    Start { label: Label; id: u64, is_task: bool, }
    Stop { unused: u32; id: u64, }
    Mark { label: Label; }
    /// The user's id for what this thread begins from now on.
    External { unused: u32; id: Option<u64>, }
    /// The innermost open id becomes the first parent of a new thread, until [`Repay`].
    Lend { unused: u32; loan: u64, }
    Repay { unused: u32; loan: u64, }

    Enter {
        /// The function, and the kernel that it launches.
        names: (Slot, Slot);
        id: u64,
        role: Role,
        correlation: u64,
        queue: Queue,
        /// The vendor's handle, or 0.
        event: u64,
        stack: u32,
    }
    Leave { id: u32; status: u64, /** The graph node that the call made, or 0. */ node: u64, }

    /// MPI has started. It outranks the environment.
    Ranked { rank: u32; ranks: u32, }
    /// With no `members` it has those of the communicator `like`. With neither, the handle means nothing any more.
    Communicator { members: Slot; handle: u64, like: u64, }
    /// A short [`Enter`].
    MpiEnter { name: Slot; id: u64, role: Role, stack: u32, }
    /// These four come as their call ends, in a pause too. With no `request`, it is complete.
    Message { posting: Posting; communicator: u64, envelope: Envelope, bytes: u64, request: u64, }
    RequestStarted { unused: u32; request: u64, }
    /// The envelope and the bytes mean something only for a receive.
    RequestCompleted { is_cancelled: bool; request: u64, envelope: Envelope, bytes: u64, }
    RequestFreed { unused: u32; request: u64, }

    /// NCCL's. `key` is the same for all its members; if it was split from a `parent`, it is their colour.
    GpuCommunicator { unused: u32; handle: u64, parent: u64, key: u64, rank: Option<u64>, }
    /// The next communication kernel on its device does it, unless it has only one rank.
    Collective {
        /// The function, and the type of the elements.
        texts: (Slot, Slot);
        communicator: u64,
        device: u32,
        ranks: u32,
        receiver: Option<u64>,
        input_elements: u64,
        output_elements: u64,
        element_bytes: u32,
    }
    CollectiveReturned { has_failed: bool; }

    /// An OpenMP region begins.
    TeamBegan { stack: u32; team: u64, }
    TeamJoined { threads: u32; team: u64, }
    /// A `barrier` is 0 or 1, by turns. A wait for tasks has none.
    TeamWait { stack: u32; team: u64, barrier: Option<u64>, }
    TeamWaitEnded { unused: u32; }
    TeamEnded { unused: u32; team: u64, }

    Device {
        ordinal: u32;
        name: Slot,
        uuid: Slot,
        architecture: Slot,
        processors: Option<u64>,
        memory_bytes: Option<u64>,
    }
    Kernel {
        symbol: Slot;
        work: Work,
        grid: [u32; 3],
        block: [u32; 3],
        cluster_blocks: u32,
        registers: u32,
        /// Static and dynamic shared memory, and local memory a thread.
        memory_bytes: [u32; 3],
    }
    /// AMD's kernel. The launch knows its stream and its graph.
    Dispatch {
        symbol: Slot;
        work: Work,
        grid: [u32; 3],
        block: [u32; 3],
        /// Vector, scalar and accumulation.
        registers: [u32; 3],
        /// As in a [`Kernel`].
        memory_bytes: [u32; 3],
        number: u64,
        queue: u64,
    }
    Transfer { direction: Direction; work: Work, bytes: u64, source: MemoryKind, target: MemoryKind, }
    Memset { unused: u32; work: Work, bytes: u64, }
    GraphRun { unused: u32; work: Work, }
    /// `context` is that whose end frees it, or 0.
    Allocated { device: u32; block: Block, context: u64, bytes: u64, memory: MemoryKind, }
    /// One more reference to a handle, or a mapping of it `at` an address.
    Held { unused: u32; handle: u64, at: Option<u64>, }
    Released { unused: u32; block: Block, }
    Unmapped { unused: u32; address: u64, bytes: u64, }
    ContextDestroyed { unused: u32; context: u64, }
    NodeCloned { unused: u32; node: u64, original: u64, }
    NodeDestroyed { unused: u32; node: u64, }

    /// The last `length` [`Bytes`]. It comes when a sample first needs it, under the vendor's `key`.
    CodeObject { unused: u32; key: u64, length: u64, }
    /// Any stream of the process may then use its `number`.
    GpuFunction { symbol: Slot; number: u32, code: u64, }
    PcSampler { device: u32; period_cycles: u64, clock_khz: Option<u64>, filtered: bool, }
    /// With no `stall`, they issued. `at` is when the last of them was read, in ticks.
    PcSamples { stall: Slot; site: GpuSite, count: u64, at: u64, }
    /// One wave, at an `address` of the code object with the key `code`, at a [`Clock::Boottime`].
    WaveSample {
        /// Why it did not issue, and the class of the instruction.
        texts: (Slot, Slot);
        device: u32,
        code: u64,
        address: u64,
        correlation: u64,
        dispatch: u64,
        at: u64,
        mask: u64,
        /// Those on its processor. Only a sample that knows this knows whether it issued.
        waves: Option<u64>,
    }
    /// The last `length` [`Bytes`] are what one shader engine logged of a kernel. `launched` is in ticks.
    RawTrace {
        /// The kernel, and the path of the library that can decode it.
        texts: (Slot, Slot);
        device: u32,
        clock_mhz: u32,
        engine: u32,
        dispatch: u64,
        launched: u64,
        code: u64,
        load_address: u64,
        load_bytes: u64,
        length: u64,
    }
    Executions { unused: u32; site: GpuSite, hits: u64, active_lanes: u64, enabled_lanes: u64, }
    /// A traced wave, whose steps follow. Their times and its own count from `launched`, which is in ticks.
    Wave { processor: u32; slot: u32, kernel: GpuSite, dispatch: u64, launched: u64, start_ns: u64, end_ns: u64, }
    /// `offset` is in the wave's kernel. Only an access of global memory has sectors.
    WaveStep { category: Slot; offset: Option<u64>, at_ns: u64, mask: u64, sectors: u32, least_sectors: u32, }

    /// Any stream of the process may then use its `number`. Graphs have no symbol.
    Variant {
        symbol: Slot;
        number: u32,
        device: u32,
        grid: [u32; 3],
        block: [u32; 3],
        registers: Option<u64>,
        static_shared_bytes: Option<u64>,
        dynamic_shared_bytes: u32,
    }
    /// A launch that will have no [`Kernel`], written just before its call's [`Leave`]. Its counters follow.
    Launched {
        skip_cause: Slot;
        variant: u32,
        correlation: u64,
        /// False if it failed or was captured.
        has_run: bool,
    }
    /// `turn` is the same for the passes of one dispatch of a variant. The value is a float's bits.
    CounterValue {
        name: Slot;
        variant: u32,
        correlation: u64,
        turn: u64,
        vendor_dispatch: Option<u64>,
        began: u64,
        clock: Clock,
        duration_ns: u64,
        value: u64,
    }
    CounterSample { name: Slot; device: u32, start: u64, end: u64, value: u64, }

    /// One more record of this launch's work will come. It retires when all have, and needs no flush mark.
    Enqueued {
        symbol: Slot;
        correlation: u64,
        queue: Queue,
        graph: u64,
        /// Samples may follow, until the second [`Drained`] after its work.
        is_sampled: bool,
    }
    /// Written just before a launch's [`Leave`].
    NothingEnqueued { should_have: bool; correlation: u64, }
    /// The samples that were taken before the last of these have been written.
    Drained { unused: u32; }

    /// Work of the calls with these vendor ids may still be running. It qualifies the next [`Settled`].
    Pending { unused: u32; first: u64, last: u64, }
    /// The flush mark: each call that returned before `before`, and is in none of the `pending_count`
    /// [`Pending`] records since the last mark, has had all its work written.
    Settled {
        pending_count: u32;
        before: u64,
        /// The source looked at unfinished work, so the first id of each [`Pending`] was not done.
        observed: bool,
    }
}
