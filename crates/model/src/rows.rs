//! The tables of a recording. Names and numbers here are the format on disk: add, but never change.
//! `docs/format.md` describes them for users.

use crate::cell::codes;
use crate::schema::tables;
use crate::{
    Cell, Column, CorrelationId, GpuId, NameId, NoticeId, PathId, ProcessId, Row, Schema, Shape, TrackId,
};

codes! {
    TrackKind {
        Thread = 0,
        Stream = 1,
        /// What one process has allocated on one GPU, or pinned on the host.
        Memory = 2,
    }

    RangeKind {
        /// Pushed and popped on one thread.
        Stacked = 0,
        /// Started and stopped by id, perhaps on different threads.
        Free = 1,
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
    }
}

impl Role {
    /// Whether GPU work follows from such a call.
    pub fn starts_work(self) -> bool {
        matches!(self, Self::LaunchKernel | Self::LaunchGraph | Self::Copy | Self::Memset)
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

tables! {
    Entity Processes "processes": Process {
        id: ProcessId,
        pid: i64,
        parent: ProcessId,
        command: NameId,
        rank: Option<i64>,
        start_ns: i64,
        end_ns: Option<i64>,
        exit_code: Option<i64>,
        signal: Option<i64>,
        /// With the children that it waited for.
        cpu_ns: Option<i64>,
        peak_rss_bytes: Option<i64>,
    }

    Entity Gpus "gpus": Gpu {
        id: GpuId,
        uuid: NameId,
        name: NameId,
        /// Its number in the first process that used it.
        ordinal: i64,
        architecture: NameId,
        processors: Option<i64>,
        memory_bytes: Option<i64>,
    }

    Entity Tracks "tracks": Track {
        id: TrackId,
        process: ProcessId,
        kind: TrackKind,
        /// The thread's id, or the vendor's number for the stream.
        number: i64,
        name: NameId,
        gpu: GpuId,
    }

    /// A label, under the labels of `parent`.
    Entity RangePaths "range_paths": RangePath {
        id: PathId,
        parent: PathId,
        name: NameId,
        /// The labels are another thread's, and were matched to the launch by time.
        estimated: bool,
    }

    /// Something that the reader of a recording should know.
    Entity Notices "notices": Notice {
        id: NoticeId,
        process: ProcessId,
        kind: NoticeKind,
        message: NameId,
        count: i64,
    }

    Span Ranges "ranges": Range {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
        domain: NameId,
        id: CorrelationId,
        parent: CorrelationId,
        external_id: Option<i64>,
        kind: RangeKind,
        /// Its end was never seen: the duration runs to when its thread, process or session ended.
        unfinished: bool,
    }

    Instant Marks "marks": Mark {
        track: TrackId,
        start_ns: i64,
        name: NameId,
        domain: NameId,
    }

    Span Calls "calls": Call {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
        id: CorrelationId,
        parent: CorrelationId,
        external_id: Option<i64>,
        role: Role,
        /// The vendor's result; null if the call never returned.
        status: Option<i64>,
        stream: TrackId,
        /// Numbers the vendor's event objects within a process.
        event: Option<i64>,
        /// The node that the call added to a graph, in place of running anything.
        graph_node: Option<i64>,
    }

    Span Kernels "kernels": Kernel {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        /// Demangled.
        name: NameId,
        symbol: NameId,
        launch: CorrelationId,
        /// The ranges open at the launch.
        range_path: PathId,
        /// The ranges open when its graph node was captured.
        capture_path: PathId,
        graph: Option<i64>,
        graph_node: Option<i64>,
        grid_x: i64,
        grid_y: i64,
        grid_z: i64,
        block_x: i64,
        block_y: i64,
        block_z: i64,
        cluster_blocks: Option<i64>,
        registers: Option<i64>,
        static_shared_bytes: Option<i64>,
        dynamic_shared_bytes: Option<i64>,
        local_bytes: Option<i64>,
    }

    Span Copies "copies": Transfer {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
        launch: CorrelationId,
        range_path: PathId,
        capture_path: PathId,
        graph: Option<i64>,
        graph_node: Option<i64>,
        bytes: Option<i64>,
        direction: Direction,
        source_memory: MemoryKind,
        target_memory: MemoryKind,
    }

    Span Memsets "memsets": Memset {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        launch: CorrelationId,
        range_path: PathId,
        capture_path: PathId,
        graph: Option<i64>,
        graph_node: Option<i64>,
        bytes: Option<i64>,
    }

    /// One run of a graph, where graphs are traced whole and their nodes have no rows.
    Span Graphs "graphs": GraphRun {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        launch: CorrelationId,
        range_path: PathId,
        graph: Option<i64>,
    }

    Instant Allocations "allocations": Allocation {
        track: TrackId,
        start_ns: i64,
        address: i64,
        /// Negative for a release.
        bytes: i64,
        memory: MemoryKind,
    }

    /// A launch whose work has no row, or not all of its rows.
    Instant Unfinished "unfinished": UnfinishedLaunch {
        track: TrackId,
        start_ns: i64,
        /// The kernel's, or else the call's.
        name: NameId,
        launch: CorrelationId,
        stream: TrackId,
        fate: Fate,
    }

    /// The host's other clocks at the moment `start_ns`.
    Instant Clocks "clocks": ClockSnapshot {
        track: TrackId,
        start_ns: i64,
        ticks: i64,
        monotonic_ns: i64,
        boottime_ns: i64,
        realtime_ns: i64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_table_begins_with_the_columns_of_its_shape() {
        for schema in Table::ALL.iter().map(|table| table.schema()) {
            let expected: &[&str] = match schema.shape {
                Shape::Entity => &["id"],
                Shape::Instant => &["track", "start_ns"],
                Shape::Span => &["track", "start_ns", "duration_ns"],
            };
            let names: Vec<_> = schema.columns.iter().map(|column| column.name).collect();
            assert!(names.starts_with(expected), "{}", schema.name);
        }
    }
}
