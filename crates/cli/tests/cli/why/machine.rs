//! Runs a loop forwards on a made-up host and GPU, and writes down what a profiler would see.
//!
//! It shares nothing with `why`, so running a changed loop gives the truth for a prediction.

use std::collections::HashMap;

use lanescope_model::rows::{
    Call, Direction, Kernel, MemoryKind, Process, Range, Role, Sample, Track, TrackKind, Transfer, Wait,
    WaitKind,
};
use lanescope_model::{ProcessId, TrackId};

use crate::call_tree::made::{Part, at};
use crate::harness::Lab;

pub(crate) const US: i64 = 1000;
/// The line of a loop's first deed. Each of the others has the next.
pub(crate) const FIRST_LINE: i64 = 10;
const STREAMS: usize = 3;
const CALL_NS: i64 = 3 * US;
const LAUNCH_LAG_NS: i64 = 5 * US;
const QUEUE_LAG_NS: i64 = US;
const NODE_LAG_NS: i64 = 200;
const WAKE_LAG_NS: i64 = 3 * US;
const SAMPLE_NS: i64 = 50 * US;

/// Times are in microseconds, and streams and events are numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Deed {
    Run(&'static str, i64),
    Launch(usize, &'static str, i64),
    /// So many kernels of that length, by one launch on stream 0.
    Graph(usize, i64),
    Upload(MemoryKind, i64),
    Allocate(i64),
    Wait(WaitKind, &'static str, i64),
    Record {
        event: i64,
        stream: usize,
    },
    Hold {
        event: i64,
        stream: usize,
    },
    AwaitEvent(i64),
    AwaitStream(usize),
    AwaitAll,
    /// Stream 0 is busy with work that is not recorded.
    Unseen(i64),
    /// The thread is kept off the CPU.
    Stand(i64),
}

pub(crate) struct Machine {
    lab: Lab,
    pub(crate) part: Part,
    pub(crate) gpu: Track,
    process: Process,
    thread: Track,
    pub(crate) streams: [TrackId; STREAMS],
    now: i64,
    free_at: [i64; STREAMS],
    events: HashMap<i64, i64>,
    stack: String,
}

impl Machine {
    pub(crate) fn new() -> Self {
        let lab = Lab::new();
        let mut part = Part::begin(&lab.path("out"));
        let (process, gpu) = (part.process(100, "python train.py", 0, ProcessId::NONE), part.gpu(0));
        let streams = std::array::from_fn(|number| {
            let (id, number) = (part.id(), number as i64);
            part.push(Track { id, process: process.id, kind: TrackKind::Stream, number, ..gpu }).id
        });
        let thread = Track {
            id: part.id(),
            process: process.id,
            number: 100,
            start_ns: Some(at(0)),
            ..Track::default()
        };
        let (events, stack) = Default::default();
        Self { lab, part, gpu, process, thread, streams, now: at(0), free_at: [0; STREAMS], events, stack }
    }

    /// Each turn is a range, unless the label is empty. `#` stands for its number.
    pub(crate) fn repeat(mut self, turns: usize, label: &str, deeds: &[Deed]) -> Self {
        for turn in 0..turns {
            let start_ns = self.now;
            for (line, &deed) in (FIRST_LINE..).zip(deeds) {
                self.stack = format!("main@/proj/train.py:1|step@/proj/train.py:{line}");
                self.perform(deed);
            }
            let name = self.part.name(&label.replace('#', &turn.to_string()));
            if !name.is_none() {
                let (track, duration_ns) = (self.thread.id, self.now - start_ns);
                self.part.push(Range { track, start_ns, duration_ns, name, ..Range::default() });
            }
        }
        self
    }

    /// The recording `out`, and how long the run took.
    pub(crate) fn finish(mut self) -> (Lab, i64) {
        self.stack = "main@/proj/train.py:2".into();
        self.perform(Deed::AwaitAll);
        let end_ns = Some(self.now);
        self.part.push(Process { end_ns, cpu_ns: None, ..self.process });
        self.part.push(Track { end_ns, ..self.thread });
        self.part.finish_at(self.now);
        (self.lab, self.now - at(0))
    }

    fn perform(&mut self, deed: Deed) {
        let on = |stream: usize| Call { stream: self.streams[stream], ..Call::default() };
        let event_at = |event| self.events.get(&event).copied().unwrap_or(0);
        match deed {
            Deed::Run(frames, us) => self.run(frames, us * US),
            Deed::Launch(stream, name, us) => {
                let call = self.call("cuLaunchKernel", Role::LaunchKernel, on(stream), CALL_NS);
                let kernel = self.enqueue(&call, stream, name, us * US);
                self.part.push(kernel);
            }
            Deed::Graph(nodes, us) => {
                let call = self.call("cuGraphLaunch", Role::LaunchGraph, on(0), CALL_NS);
                for node in 0..nodes as i64 {
                    self.free_at[0] -= if node > 0 { QUEUE_LAG_NS - NODE_LAG_NS } else { 0 };
                    let kernel = self.enqueue(&call, 0, "node", us * US);
                    self.part.push(Kernel { graph: Some(1), graph_node: Some(node), ..kernel });
                }
            }
            Deed::Upload(memory, us) => self.upload(memory, us * US),
            Deed::Allocate(us) => _ = self.call("cuMemAlloc", Role::Allocate, Call::default(), us * US),
            Deed::Wait(kind, name, us) => {
                let like = self.part.wait(self.thread.id, 0..0, kind, &format!("{}|{name}", self.stack));
                self.part.push(Wait { start_ns: self.now, duration_ns: us * US, ..like });
                self.now += us * US;
            }
            Deed::Record { event, stream } => {
                self.call("cuEventRecord", Role::RecordEvent, Call { event: Some(event), ..on(stream) }, 0);
                self.events.insert(event, self.free_at[stream]);
            }
            Deed::Hold { event, stream } => {
                let (until, like) = (event_at(event), Call { event: Some(event), ..on(stream) });
                self.call("cuStreamWaitEvent", Role::WaitEvent, like, 0);
                self.free_at[stream] = self.free_at[stream].max(until);
            }
            Deed::AwaitEvent(event) => self.wait(
                "cuEventSynchronize",
                Call { event: Some(event), ..Call::default() },
                event_at(event),
            ),
            Deed::AwaitStream(stream) => self.wait("cuStreamSynchronize", on(stream), self.free_at[stream]),
            Deed::AwaitAll => {
                self.wait("cuCtxSynchronize", Call::default(), self.free_at.into_iter().max().unwrap())
            }
            Deed::Stand(us) => self.now += us * US,
            Deed::Unseen(us) => self.free_at[0] = self.free_at[0].max(self.now) + us * US,
        }
    }

    fn run(&mut self, frames: &str, ns: i64) {
        let (stack, end) = (self.part.stack(&format!("{}|{frames}", self.stack)), self.now + ns);
        while self.now < end {
            let weight_ns = SAMPLE_NS.min(end - self.now);
            self.now += weight_ns;
            let (track, start_ns) = (self.thread.id, self.now - 1);
            self.part.push(Sample { track, start_ns, weight_ns, stack, ..Sample::default() });
        }
    }

    fn call(&mut self, name: &str, role: Role, like: Call, duration_ns: i64) -> Call {
        let (id, name, stack) = (self.part.id(), self.part.name(name), self.part.stack(&self.stack));
        let (track, start_ns) = (self.thread.id, self.now);
        self.now += duration_ns.max(1);
        self.part.push(Call { track, start_ns, duration_ns, name, id, role, status: Some(0), stack, ..like })
    }

    fn wait(&mut self, name: &str, like: Call, until: i64) {
        self.call(name, Role::Synchronize, like, (until + WAKE_LAG_NS - self.now).max(CALL_NS));
    }

    fn enqueue(&mut self, call: &Call, stream: usize, name: &str, duration_ns: i64) -> Kernel {
        let start_ns = (call.start_ns + CALL_NS + LAUNCH_LAG_NS).max(self.free_at[stream] + QUEUE_LAG_NS);
        self.free_at[stream] = start_ns + duration_ns;
        let (track, name) = (self.streams[stream], self.part.name(name));
        Kernel { track, start_ns, duration_ns, name, launch: call.id, stack: call.stack, ..Kernel::default() }
    }

    /// `pinned_ns` is its time from pinned memory. From pageable memory it takes thrice that, and its call waits.
    fn upload(&mut self, source_memory: MemoryKind, pinned_ns: i64) {
        let is_pageable = source_memory == MemoryKind::Pageable;
        let ns = if is_pageable { 3 * pinned_ns } else { pinned_ns };
        let done = (self.now + CALL_NS + LAUNCH_LAG_NS).max(self.free_at[0] + QUEUE_LAG_NS) + ns;
        let (like, call_ns) = (
            Call { stream: self.streams[0], ..Call::default() },
            if is_pageable { done - self.now } else { CALL_NS },
        );
        let call = self.call("cuMemcpyHtoDAsync", Role::Copy, like, call_ns);
        let Kernel { track, start_ns, duration_ns, name, launch, stack, .. } =
            self.enqueue(&call, 0, "host to device", ns);
        self.part.push(Transfer {
            track,
            start_ns,
            duration_ns,
            name,
            launch,
            stack,
            bytes: Some(40 * pinned_ns),
            direction: Direction::HostToDevice,
            source_memory,
            target_memory: MemoryKind::Device,
            ..Transfer::default()
        });
    }
}
