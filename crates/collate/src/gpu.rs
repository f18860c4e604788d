//! The GPUs, streams and GPU work of one process.

use lanescope_model::rows::{
    Gpu, GraphRun, Kernel, KernelVariant, MemoryKind, Memset, Track, TrackKind, Transfer,
};
use lanescope_model::wire::{self, Queue, Work};
use lanescope_model::{CorrelationId, GpuId, NameId, PathId, ProcessId, StackId, TrackId};
use rustc_hash::FxHashMap;

use crate::collectives::Collectives;
use crate::gpu_code::CodeNumbers;
use crate::launches::Launches;
use crate::memory::Memory;
use crate::timebase::Timebase;
use crate::{Match, Output};

#[derive(Default)]
pub(crate) struct GpuState {
    process: ProcessId,
    pub(crate) launches: Launches,
    pub(crate) collectives: Collectives,
    pub(crate) memory: Memory,
    pub(crate) code: CodeNumbers,
    /// By the process's numbers.
    pub(crate) variants: FxHashMap<u32, (KernelVariant, Match)>,
    /// The names of the streamed counters, which number their tracks.
    streamed: Vec<NameId>,
    /// By this process's ordinal.
    devices: FxHashMap<u32, GpuId>,
    tracks: FxHashMap<(TrackKind, Queue), TrackId>,
    events: FxHashMap<u64, i64>,
}

/// The columns that all GPU work has.
pub(crate) struct Placed {
    track: TrackId,
    start_ns: i64,
    duration_ns: i64,
    launch: CorrelationId,
    range_path: PathId,
    capture_path: PathId,
    stack: StackId,
    capture_stack: StackId,
    graph: Option<i64>,
    graph_node: Option<i64>,
}

pub(crate) fn unless_zero(value: u64) -> Option<i64> {
    (value != 0).then_some(value as i64)
}

impl GpuState {
    pub(crate) fn new(process: ProcessId) -> Self {
        Self { process, ..Self::default() }
    }

    pub(crate) fn describe(&mut self, gpu: Gpu, out: &mut Output) {
        let id = out.gpu(gpu);
        if self.devices.insert(gpu.ordinal as u32, id).is_some_and(|before| before != id) {
            self.tracks.retain(|(_, queue), _| i64::from(queue.device) != gpu.ordinal);
        }
    }

    pub(crate) fn stream(&mut self, queue: Queue, out: &mut Output) -> TrackId {
        match queue {
            Queue { stream: Queue::UNKNOWN, .. } => TrackId::NONE,
            // A stream of a context that was not current: its number alone must find it.
            Queue { device: Queue::UNKNOWN, stream } => {
                let mut known = self.tracks.iter().filter(|((kind, _), _)| *kind == TrackKind::Stream);
                known.find(|((_, queue), _)| queue.stream == stream).map_or(TrackId::NONE, |(_, &id)| id)
            }
            _ => self.track(TrackKind::Stream, queue, out),
        }
    }

    /// The track of what is known only by its GPU.
    pub(crate) fn all_streams(&mut self, device: u32, out: &mut Output) -> TrackId {
        self.track(TrackKind::Stream, Queue { device, ..Queue::NONE }, out)
    }

    /// The track of a place for one wave.
    pub(crate) fn slot(&mut self, device: u32, processor: u32, slot: u32, out: &mut Output) -> TrackId {
        let place = Queue { device, stream: processor << 8 | slot };
        self.named_track(
            TrackKind::Slot,
            place,
            |out| out.intern(&format!("SM {processor:03} warp {slot:02}")),
            out,
        )
    }

    pub(crate) fn counter_track(&mut self, device: u32, name: NameId, out: &mut Output) -> TrackId {
        let number = self.streamed.iter().position(|&known| known == name).unwrap_or_else(|| {
            self.streamed.push(name);
            self.streamed.len() - 1
        });
        self.named_track(TrackKind::Metric, Queue { device, stream: number as u32 }, |_| name, out)
    }

    /// A small number for an event's handle, which is an address.
    pub(crate) fn event(&mut self, handle: u64) -> Option<i64> {
        let next = self.events.len() as i64 + 1;
        (handle != 0).then(|| *self.events.entry(handle).or_insert(next))
    }

    fn track(&mut self, kind: TrackKind, queue: Queue, out: &mut Output) -> TrackId {
        self.named_track(kind, queue, |_| NameId::NONE, out)
    }

    fn named_track(
        &mut self,
        kind: TrackKind,
        queue: Queue,
        name: impl FnOnce(&mut Output) -> NameId,
        out: &mut Output,
    ) -> TrackId {
        *self.tracks.entry((kind, queue)).or_insert_with(|| {
            let gpu = match queue.device {
                Queue::UNKNOWN => GpuId::NONE,
                ordinal => {
                    let undescribed = || out.gpu(Gpu { ordinal: ordinal.into(), ..Gpu::default() });
                    *self.devices.entry(ordinal).or_insert_with(undescribed)
                }
            };
            let (id, number) =
                (out.ids.fresh(), if queue.stream == Queue::UNKNOWN { -1 } else { queue.stream.into() });
            let name = name(out);
            out.batch.push(Track { id, process: self.process, kind, number, name, gpu, ..Track::default() });
            id
        })
    }

    /// Joins work to its stream, launch and graph node.
    pub(crate) fn place(&mut self, work: Work, time: &Timebase, out: &mut Output) -> Placed {
        let ns = |value| time.ns_of(work.clock, value);
        let told =
            (work.queue.stream == Queue::UNKNOWN).then(|| self.launches.pieces(work.correlation)).flatten();
        let (launch, cause) = self.launches.executed(work.correlation, out);
        let (node, start_ns) = (self.launches.node(work.node), ns(work.start));
        Placed {
            track: told.map_or_else(|| self.track(TrackKind::Stream, work.queue, out), |told| told.stream),
            start_ns,
            duration_ns: ns(work.end).saturating_sub(start_ns).max(0),
            launch,
            range_path: cause.path,
            capture_path: node.capture.path,
            stack: cause.stack,
            capture_stack: node.capture.stack,
            graph: unless_zero(told.map_or(work.graph, |told| told.graph)),
            graph_node: unless_zero(node.original),
        }
    }

    pub(crate) fn add_kernel(&mut self, correlation: u64, kernel: Kernel, out: &mut Output) {
        out.batch.push(kernel);
        self.collectives.ran(correlation, &kernel, out);
    }

    pub(crate) fn allocate(&mut self, record: wire::Allocated, now_ns: i64, out: &mut Output) {
        let device = if record.memory == MemoryKind::Pinned { Queue::UNKNOWN } else { record.device };
        let track = self.track(TrackKind::Memory, Queue { device, stream: 0 }, out);
        self.memory.allocate(record, track, now_ns, &mut out.batch);
    }
}

/// Makes a row from a [`Placed`] and the columns that are the row's own.
macro_rules! placed_row {
    ($placed:expr, $row:ident { $($own:tt)* }) => {{
        let Placed { track, start_ns, duration_ns, launch, range_path, capture_path, stack, capture_stack, graph, graph_node } =
            $placed;
        $row {
            track, start_ns, duration_ns, launch, range_path, capture_path, stack, capture_stack, graph, graph_node, $($own)*
        }
    }};
}

impl Placed {
    pub(crate) fn kernel(self, record: &wire::Kernel, symbol: NameId, out: &mut Output) -> Kernel {
        let row = self.shaped(symbol, [record.grid, record.block, record.memory_bytes], out);
        let (cluster_blocks, registers) =
            (unless_zero(record.cluster_blocks.into()), Some(record.registers.into()));
        Kernel { cluster_blocks, registers, ..row }
    }

    pub(crate) fn dispatch(self, record: &wire::Dispatch, symbol: NameId, out: &mut Output) -> Kernel {
        let row = self.shaped(symbol, [record.grid, record.block, record.memory_bytes], out);
        let [registers, scalar_registers, accumulation_registers] =
            record.registers.map(|count| Some(count.into()).filter(|_| !symbol.is_none()));
        let (dispatch, queue) = (Some(record.number as i64), Some(record.queue as i64));
        Kernel { registers, scalar_registers, accumulation_registers, dispatch, queue, ..row }
    }

    fn shaped(self, symbol: NameId, [grid, block, memory_bytes]: [[u32; 3]; 3], out: &mut Output) -> Kernel {
        let ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]) =
            (grid.map(i64::from), block.map(i64::from));
        let [static_shared_bytes, dynamic_shared_bytes, local_bytes] = memory_bytes.map(|n| Some(n.into()));
        placed_row!(
            self,
            Kernel {
                name: out.demangled(symbol),
                vendor_id: CorrelationId::NONE,
                details: Default::default(),
                symbol,
                grid_x,
                grid_y,
                grid_z,
                block_x,
                block_y,
                block_z,
                static_shared_bytes,
                dynamic_shared_bytes,
                local_bytes,
                ..Kernel::default()
            }
        )
    }

    pub(crate) fn transfer(self, record: &wire::Transfer, out: &mut Output) {
        let name = out.intern(record.direction.label());
        out.batch.push(placed_row!(
            self,
            Transfer {
                vendor_id: CorrelationId::NONE,
                details: Default::default(),
                name,
                bytes: Some(record.bytes as i64),
                direction: record.direction,
                source_memory: record.source,
                target_memory: record.target,
            }
        ));
    }

    pub(crate) fn memset(self, bytes: u64, out: &mut Output) {
        out.batch.push(placed_row!(self, Memset { bytes: Some(bytes as i64) }));
    }

    pub(crate) fn graph_run(self, out: &mut Output) {
        let Self { track, start_ns, duration_ns, launch, range_path, stack, graph, .. } = self;
        out.batch.push(GraphRun { track, start_ns, duration_ns, launch, range_path, stack, graph });
    }
}
