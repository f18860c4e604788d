//! Follows each thread through time, to know the ranges and the stack of each of its calls.

use std::ops::Range;

use lanescope_model::rows::{Frame, FrameKind, Role, Sample, SampleKind};
use lanescope_model::{CorrelationId, FrameId, IdSpace, NameId, PathId, ProcessId, StackId, TrackId};
use rustc_hash::FxHashMap;

use super::Trace;
use super::code::Code;
use super::open::Open;

/// Only this many of a thread's start/stop ranges count for its launches, as each order of them is a new path.
const MAX_FREE_LABELS: usize = 16;

/// A range, or a call if it has no name.
pub(super) struct Label {
    pub(super) id: CorrelationId,
    pub(super) name: Option<NameId>,
    pub(super) is_free: bool,
    /// The index of its kind, if that describes a collective.
    pub(super) collective: Option<u32>,
    pub(super) role: Role,
}

pub(super) struct Activation {
    frame: FrameId,
    /// The stack that the file gives it, if any.
    callers: StackId,
    start_ns: i64,
    /// The time for which it has been the innermost.
    own_ns: i64,
}

#[derive(Default)]
pub(super) struct Thread {
    pub(super) labels: Open<Label, PathId>,
    pub(super) frames: Open<Activation, StackId>,
    /// How far `own_ns` has been counted.
    counted_ns: i64,
    /// The thread that it works for, until its labels have closed.
    client: Option<TrackId>,
}

/// Threads by their tracks' serial numbers.
pub(super) struct Threads {
    threads: Vec<Thread>,
    /// Each process's main thread, and the last one to begin an operator for itself.
    clients: FxHashMap<ProcessId, [TrackId; 2]>,
}

fn extend_path(code: &mut Code) -> impl FnMut(PathId, &Label) -> PathId {
    |below, label| label.name.map_or(below, |name| code.path(below, name, false))
}

fn extend_stack(code: &mut Code) -> impl FnMut(StackId, &Activation) -> StackId {
    |below, call| {
        code.stack(if call.callers.is_none() || !below.is_none() { below } else { call.callers }, call.frame)
    }
}

impl Threads {
    pub(super) fn new(trace: &Trace) -> Self {
        let threads = std::iter::repeat_with(Thread::default).take(trace.things.tracks.len() + 1).collect();
        Self { threads, clients: FxHashMap::default() }
    }

    #[inline]
    pub(super) fn get(&mut self, track: TrackId) -> &mut Thread {
        &mut self.threads[IdSpace::serial(track) as usize]
    }

    /// Closes what has ended before `span`. Each frame that closes leaves a sample of its own time.
    #[inline]
    pub(super) fn advance(&mut self, track: TrackId, span: &Range<i64>, trace: &mut Trace) {
        let thread = self.get(track);
        while thread.labels.end_before(span).is_some() {
            thread.labels.close_first(extend_path(&mut trace.code));
        }
        while let Some(end_ns) = thread.frames.end_before(span) {
            thread.count_until(end_ns);
            let closed = thread.frames.close_first(extend_stack(&mut trace.code));
            if let Some(closed) = closed.filter(|closed| closed.item.own_ns > 0) {
                let (start_ns, weight_ns, stack) = (closed.item.start_ns, closed.item.own_ns, closed.node);
                let (kind, range_path) = (SampleKind::RealTime, PathId::NONE);
                trace.sink.push(Sample { track, start_ns, kind, weight_ns, stack, range_path });
            }
        }
        if thread.client.is_some() && thread.labels.entries().is_empty() {
            (thread.client, thread.labels.base, thread.frames.base) = Default::default();
        }
    }

    pub(super) fn finish(mut self, trace: &mut Trace) {
        for serial in 1..self.threads.len() {
            self.advance(trace.ids.nth(serial as u32), &(i64::MAX..i64::MAX), trace);
        }
    }

    /// To be called before an outermost range opens. Autograd's threads work for the one that waits in `backward`.
    pub(super) fn find_client(
        &mut self,
        track: TrackId,
        span: &Range<i64>,
        is_backward: bool,
        trace: &mut Trace,
    ) {
        let row = trace.things.tracks[track];
        let name = trace.names.text(row.name);
        let [main, latest] = self.clients.entry(row.process).or_default();
        if row.number == trace.things.processes[row.process].pid {
            return *main = track;
        } else if !is_backward && !name.starts_with(lanescope_model::AUTOGRAD_THREAD) {
            return *latest = track;
        }
        let joint =
            if name.is_empty() { format!("(thread {})", row.number) } else { format!("(thread {name})") };
        for client in [*main, *latest].into_iter().filter(|&client| !client.is_none() && client != track) {
            self.advance(client, &(span.start..span.start), trace);
            let waiting = self.get(client);
            if waiting.labels.entries().is_empty() && waiting.frames.entries().is_empty() {
                continue;
            }
            let names = waiting.labels.entries().iter().filter_map(|entry| entry.item.name);
            let path = names.fold(PathId::NONE, |below, name| trace.code.path(below, name, true));
            let mut stack = waiting.frames.node();
            // The worker's frames go under the client's, which must not count that time again.
            if let Some(innermost) = waiting.frames.innermost() {
                innermost.own_ns = innermost.own_ns.saturating_sub(span.end - span.start);
                let function = trace.names.of(&joint);
                let frame =
                    trace.code.frame(Frame { kind: FrameKind::OtherThread, function, ..Frame::default() });
                stack = trace.code.stack(stack, frame);
            }
            let worker = self.get(track);
            (worker.client, worker.labels.base, worker.frames.base) = (Some(client), path, stack);
            return;
        }
    }
}

impl Thread {
    /// The innermost range or call.
    pub(super) fn parent(&self) -> CorrelationId {
        let stacked = self.labels.entries().iter().rfind(|entry| !entry.item.is_free);
        stacked.map_or(CorrelationId::NONE, |entry| entry.item.id)
    }

    pub(super) fn open_label(&mut self, label: Label, end_ns: i64, code: &mut Code) {
        let free = || self.labels.entries().iter().filter(|entry| entry.item.is_free).count();
        if !label.is_free || free() < MAX_FREE_LABELS {
            self.labels.push(label, end_ns, extend_path(code));
        }
    }

    pub(super) fn open_frame(
        &mut self,
        frame: FrameId,
        callers: StackId,
        span: &Range<i64>,
        code: &mut Code,
    ) {
        self.count_until(span.start);
        self.frames.push(
            Activation { frame, callers, start_ns: span.start, own_ns: 0 },
            span.end,
            extend_stack(code),
        );
    }

    #[inline]
    fn count_until(&mut self, now_ns: i64) {
        let since_ns = std::mem::replace(&mut self.counted_ns, now_ns);
        if let Some(innermost) = self.frames.innermost() {
            innermost.own_ns = innermost.own_ns.saturating_add(now_ns - since_ns);
        }
    }
}
