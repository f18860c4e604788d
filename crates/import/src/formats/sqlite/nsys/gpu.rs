//! GPU work, memory and metrics.

use lanescope_model::rows::{Direction, Gpu, Kernel, MemoryKind, TrackKind, Transfer, Unit};
use lanescope_model::{GpuId, NameId, ProcessId, TrackId};
use rustc_hash::FxHashMap;

use super::{Nsys, pid, process, timed};
use crate::trace::{self, Event, Kind, Trace};
use crate::value::Value;

/// The columns that every table of work has, and then its own.
macro_rules! work_columns {
    ($($own:literal),*) => {
        ["start", "end", "correlationId", "globalPid", "deviceId", "streamId", "graphId", "graphNodeId", $($own),*]
    };
}

impl Nsys<'_> {
    /// The event of a row that begins with those columns, its graph and its node.
    fn work(&self, row: &[Value], trace: &mut Trace) -> Option<(Event, Option<i64>, Option<i64>)> {
        let [graph, node] = [row[6], row[7]].map(|id| id.int().filter(|&id| id != 0));
        let track = self.stream([row[3], row[4], row[5]], trace);
        Some((timed(track, [row[0], row[1], row[2]], trace)?, graph.or(node.map(|_| 0)), node))
    }

    fn stream(&self, [global, device, number]: [Value; 3], trace: &mut Trace) -> TrackId {
        let (process, gpu) = (process(global, trace), self.gpu(global, device, trace));
        trace.things.stream(process, gpu, number.int())
    }

    fn gpu(&self, global: Value, device: Value, trace: &mut Trace) -> GpuId {
        let device = device.int().unwrap_or(0);
        trace.things.gpu(0, self.machine_numbers.get(&(pid(global), device)).copied().unwrap_or(device))
    }

    pub(super) fn devices(&mut self, _: &mut Trace) {
        self.database.rows("TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"], |[pid, cuda, machine]| {
            self.machine_numbers.extend(pid.int().zip(cuda.int()).zip(machine.int()));
        });
    }
}

fn memory_kind(code: Value) -> MemoryKind {
    match code.int() {
        Some(0) => MemoryKind::Pageable,
        Some(1) => MemoryKind::Pinned,
        Some(2 | 3 | 5) => MemoryKind::Device,
        Some(4 | 6) => MemoryKind::Managed,
        _ => MemoryKind::Unknown,
    }
}

impl Nsys<'_> {
    pub(super) fn kernels(&mut self, trace: &mut Trace) {
        let columns = work_columns![
            "demangledName",
            "shortName",
            "mangledName",
            "gridX",
            "gridY",
            "gridZ",
            "blockX",
            "blockY",
            "blockZ",
            "clusterX",
            "clusterY",
            "clusterZ",
            "registersPerThread",
            "staticSharedMemory",
            "dynamicSharedMemory",
            "localMemoryPerThread"
        ];
        self.database.rows("CUPTI_ACTIVITY_KIND_KERNEL", columns, |row| {
            let Some((event, graph, graph_node)) = self.work(&row, trace) else { return };
            let [name, symbol] = [if row[8].is_absent() { row[9] } else { row[8] }, row[10]]
                .map(|id| self.strings.name(id, trace));
            let [grid, block, cluster] =
                [11, 14, 17].map(|at| [0, 1, 2].map(|axis| row[at + axis].int().unwrap_or(0)));
            let [registers, static_shared_bytes, dynamic_shared_bytes, local_bytes] =
                [20, 21, 22, 23].map(|at| row[at].int());
            let cluster_blocks =
                Some(cluster.into_iter().fold(1, i64::saturating_mul)).filter(|&blocks| blocks > 0);
            let mut kernel =
                Kernel { symbol, graph, graph_node, cluster_blocks, registers, ..Kernel::default() };
            kernel = Kernel { static_shared_bytes, dynamic_shared_bytes, local_bytes, ..kernel };
            trace::set_dimensions(&mut kernel, grid, block);
            trace.add(Event { name, ..event }, &Kind::Kernel(Box::new(kernel), None));
        });
    }

    pub(super) fn copies(&mut self, trace: &mut Trace) {
        let columns = work_columns!["bytes", "copyKind", "srcKind", "dstKind"];
        self.database.rows(
            "CUPTI_ACTIVITY_KIND_MEMCPY",
            columns,
            |row @ [.., bytes, kind, source, target]| {
                let Some((event, graph, graph_node)) = self.work(&row, trace) else { return };
                let direction = match kind.int() {
                    Some(1 | 3 | 11) => Direction::HostToDevice,
                    Some(2 | 4 | 12) => Direction::DeviceToHost,
                    Some(5..=8 | 13) => Direction::DeviceToDevice,
                    Some(9) => Direction::HostToHost,
                    Some(10) => Direction::PeerToPeer,
                    _ => Direction::Unknown,
                };
                let [source_memory, target_memory] = [source, target].map(memory_kind);
                let copy = Transfer {
                    graph,
                    graph_node,
                    direction,
                    source_memory,
                    target_memory,
                    ..Transfer::default()
                };
                trace.add(Event { number: bytes.int(), ..event }, &Kind::Copy(Box::new(copy)));
            },
        );
    }

    pub(super) fn memsets_and_graphs(&mut self, trace: &mut Trace) {
        self.database.rows("CUPTI_ACTIVITY_KIND_MEMSET", work_columns!["bytes"], |row @ [.., bytes]| {
            if let Some((event, graph, graph_node)) = self.work(&row, trace) {
                trace.add(Event { number: bytes.int(), ..event }, &Kind::Memset { graph, graph_node });
            }
        });
        self.database.rows("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", work_columns![], |row| {
            if let Some((event, graph, _)) = self.work(&row, trace) {
                trace.add(Event { number: graph, ..event }, &Kind::GraphRun);
            }
        });
    }

    pub(super) fn synchronizations(&mut self, trace: &mut Trace) {
        // These rows may name GPU 0 whichever is meant, and within a process a stream's number is enough.
        let streams = trace.things.tracks.all().filter(|track| track.kind == TrackKind::Stream);
        let streams = FxHashMap::from_iter(streams.map(|track| ((track.process, track.number), track.id)));
        for table in ["CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "CUPTI_ACTIVITY_KIND_CUDA_EVENT"] {
            self.database.rows(
                table,
                ["globalPid", "deviceId", "streamId", "eventId", "correlationId"],
                |[global, device, number, event, id]| {
                    // CUPTI's mark for none is all ones.
                    let valid = |id: Value| id.int().filter(|id| (0..u32::MAX.into()).contains(id));
                    let stream = valid(number).map_or(TrackId::NONE, |valid| {
                        let known = streams.get(&(process(global, trace), valid)).copied();
                        known.unwrap_or_else(|| self.stream([global, device, number], trace))
                    });
                    if let Some(link) = id.int().map(|id| (process(global, trace), id)) {
                        trace.synchronizes(link, stream, valid(event));
                    }
                },
            );
        }
    }

    pub(super) fn allocations(&mut self, trace: &mut Trace) {
        let columns =
            ["start", "address", "globalPid", "deviceId", "bytes", "memKind", "memoryOperationType"];
        self.database.rows(
            "CUDA_GPU_MEMORY_USAGE_EVENTS",
            columns,
            |[start, address, global, device, bytes, kind, operation]| {
                let (process, memory) = (process(global, trace), memory_kind(kind));
                let gpu =
                    if memory == MemoryKind::Pinned { GpuId::NONE } else { self.gpu(global, device, trace) };
                if let Some(event) = timed(trace.things.memory(process, gpu), [start, start, address], trace)
                {
                    let number = bytes
                        .int()
                        .map(|bytes| if operation.int() == Some(1) { bytes.saturating_neg() } else { bytes });
                    trace.add(Event { number, ..event }, &Kind::Allocation(memory));
                }
            },
        );
    }

    pub(super) fn metrics(&mut self, trace: &mut Trace) {
        let mut tracks = FxHashMap::default();
        self.database.rows(
            "TARGET_INFO_GPU_METRICS",
            ["typeId", "metricId", "metricName"],
            |[source, id, name]| {
                // The lowest byte of the source is the GPU's number.
                let (gpu, name) = (
                    trace.things.gpu(0, source.int().unwrap_or(0) & 0xff),
                    trace.names.of_bytes(name.text()),
                );
                tracks.insert(
                    (source.int(), id.int()),
                    trace.things.metric(ProcessId::NONE, gpu, name, Unit::Plain),
                );
            },
        );
        self.database.rows(
            "GPU_METRICS",
            ["typeId", "metricId", "timestamp", "value"],
            |[source, id, time, value]| match tracks
                .get(&(source.int(), id.int()))
                .zip(time.int().zip(value.real()))
            {
                Some((&track, (at_ns, value))) => {
                    trace.add(Event::instant(track, at_ns, NameId::NONE).with_value(value), &Kind::Metric)
                }
                None => trace.notes.leave_out("counters with no value", 1),
            },
        );
    }

    pub(super) fn gpus(&mut self, trace: &mut Trace) {
        let used = Vec::from_iter(trace.things.gpus.all().map(|gpu| *gpu));
        let columns = ["id", "name", "uuid", "chipName", "smCount", "totalMemory"];
        self.database.rows("TARGET_INFO_GPU", columns, |[id, name, uuid, chip, processors, memory]| {
            for gpu in used.iter().filter(|gpu| Some(gpu.ordinal) == id.int()) {
                let [name, uuid, architecture] =
                    [name, uuid, chip].map(|text| trace.names.of_bytes(text.text()));
                trace.things.gpus[gpu.id] = Gpu {
                    name,
                    uuid,
                    architecture,
                    processors: processors.int(),
                    memory_bytes: memory.int(),
                    ..*gpu
                };
            }
        });
    }
}
