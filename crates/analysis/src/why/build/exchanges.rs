//! What ranks wait for in each other: MPI's messages and collectives, and the meetings of communication kernels.

use std::ops::Range;

use lanescope_model::rows::{Call, Message, MessageKind, TrackKind, WaitKind};
use lanescope_model::{CorrelationId, TrackId};
use lanescope_store::Recording;
use rustc_hash::FxHashMap;

use super::{Builder, Due};
use crate::job::Meetings;
use crate::why::graph::{Act, Deed, Index, NONE, Traits};
use crate::{ExchangeKey, ExchangeKeys};

/// The marks at which its sides were posted.
#[derive(Default)]
struct Exchange {
    /// The sender's, or the root's.
    source: Option<Index>,
    latest: Option<Index>,
    /// A meeting of some, and then those that have come since.
    arrivals: Vec<Index>,
    posted: i64,
    /// The sides that have not been completed.
    open: i64,
}

#[derive(Clone, Copy)]
struct Side {
    key: ExchangeKey,
    kind: MessageKind,
    is_source: bool,
    sides: i64,
}

struct OpenCall {
    lane: Index,
    span: Range<i64>,
    traits: Traits,
    id: CorrelationId,
}

/// A communication kernel's part in its meeting.
#[derive(Clone, Copy)]
pub(super) struct Attendance {
    meeting: u32,
    last_start_ns: i64,
    waiting_ns: i64,
}

pub(super) struct Exchanges {
    pub(super) keys: ExchangeKeys,
    open: FxHashMap<ExchangeKey, Exchange>,
    /// By the call that completes them.
    sides: FxHashMap<CorrelationId, Vec<Side>>,
    calls: FxHashMap<Index, OpenCall>,
    /// By a kernel's track and start.
    attendances: FxHashMap<(TrackId, i64), Attendance>,
    /// By meeting, as in an [`Exchange`].
    arrivals: FxHashMap<u32, Vec<Index>>,
    /// By the act of a kernel's arrival: its meeting, and its end.
    transfers: FxHashMap<Index, (u32, i64)>,
}

impl Exchanges {
    pub(super) fn new(recording: &Recording, meetings: &Meetings) -> Self {
        let mut attendances = FxHashMap::default();
        for kernels in meetings.each() {
            let last_start_ns = kernels.iter().map(|kernel| kernel.start_ns).max().unwrap_or(0);
            attendances.extend(kernels.iter().map(|it| {
                (
                    (it.track, it.start_ns),
                    Attendance { meeting: it.meeting, last_start_ns, waiting_ns: it.waiting_ns },
                )
            }));
        }
        let (open, sides, calls, arrivals, transfers) = Default::default();
        Self {
            keys: ExchangeKeys::new(recording.catalog()),
            open,
            sides,
            calls,
            attendances,
            arrivals,
            transfers,
        }
    }
}

impl Builder<'_> {
    pub(super) fn post(&mut self, message: &Message) {
        let Some((lane, (key, sides))) =
            self.lane_of_kind(message.track, TrackKind::Thread).zip(self.exchanges.keys.of(message))
        else {
            return;
        };
        let (kind, now) = (message.kind, self.graph.time(message.start_ns));
        let is_root = kind.is_collective() && message.peer == self.graph.lanes[lane as usize].rank;
        let side = Side { key, kind, is_source: kind == MessageKind::Send || is_root, sides };
        if kind != MessageKind::Probe {
            let is_there = |&last: &Index| {
                self.graph.act(last).start == now
                    && self.graph.traits_of(self.graph.act(last)).deed == Deed::Mark
            };
            let mark = self.last_on(lane).filter(is_there).unwrap_or_else(|| self.mark(lane, now));
            let exchange = self.exchanges.open.entry(key).or_default();
            *if side.is_source { &mut exchange.source } else { &mut exchange.latest } = Some(mark);
            exchange.arrivals.extend(kind.is_collective().then_some(mark));
            exchange.posted += 1;
            exchange.open += i64::from(!message.completed_by.is_none());
        }
        if !message.completed_by.is_none() {
            self.exchanges.sides.entry(message.completed_by).or_default().push(side);
        }
    }

    pub(super) fn enter_mpi(&mut self, call: &Call, lane: Index, span: Range<i64>) {
        let (id, traits) =
            (self.fresh(), Traits::of(Deed::Wait(WaitKind::Mpi), self.called(call.stack, call.name)));
        self.states[lane as usize].waiting_since = Some(span.start);
        self.at(span.end, Due::LeaveMpi(id));
        self.exchanges.calls.insert(id, OpenCall { lane, span, traits, id: call.id });
    }

    pub(super) fn leave_mpi(&mut self, id: Index) {
        let Some(OpenCall { lane, span, traits, id }) = self.exchanges.calls.remove(&id) else { return };
        self.states[lane as usize].waiting_since = None;
        let mut causes = Vec::new();
        for side in self.exchanges.sides.remove(&id).into_iter().flatten() {
            let Some(mut exchange) = self.exchanges.open.remove(&side.key) else { continue };
            // A side that need not wait did so only if the other came while it was in the call.
            let meanwhile = exchange.latest.filter(|&mark| self.graph.act(mark).end > span.start);
            match (side.kind, side.is_source) {
                (MessageKind::Receive | MessageKind::Probe, _) => causes.extend(exchange.source),
                (MessageKind::FromRoot, false) => causes.extend(exchange.source.into_iter().chain(meanwhile)),
                (MessageKind::Send | MessageKind::FromRoot, _) | (MessageKind::ToRoot, false) => {
                    causes.extend(meanwhile)
                }
                _ => causes.push(self.gather(&mut exchange.arrivals)),
            }
            exchange.open -= i64::from(side.kind != MessageKind::Probe);
            if exchange.open > 0 || exchange.posted < side.sides {
                self.exchanges.open.insert(side.key, exchange);
            }
        }
        self.append(lane, span, traits, &causes);
    }

    /// One act that stands for all of them, in their list too.
    fn gather(&mut self, arrivals: &mut Vec<Index>) -> Index {
        if arrivals.len() != 1 {
            *arrivals = vec![self.meeting(arrivals)];
        }
        arrivals[0]
    }

    /// Cuts a kernel that has just been added down to its arrival. The rest follows when the last GPU has come.
    pub(super) fn attend(&mut self, index: Index, track: TrackId, start_ns: i64) {
        let Some(Attendance { meeting, last_start_ns, waiting_ns }) =
            self.exchanges.attendances.remove(&(track, start_ns))
        else {
            return;
        };
        let Act { start, end, lane, .. } = *self.graph.act(index);
        self.graph.gpu_waits.push((lane, start, waiting_ns));
        self.exchanges.arrivals.entry(meeting).or_default().push(index);
        self.exchanges.transfers.insert(index, (meeting, end));
        self.graph.acts[index as usize].end = start;
        // One that ended before the last had begun cannot have waited for it.
        self.at(
            Some(self.graph.time(last_start_ns)).filter(|&at| at <= end).unwrap_or(start).max(start),
            Due::Transfer(index),
        );
    }

    pub(super) fn transfer(&mut self, arrival: Index, start: i64) {
        let Some((meeting, end)) = self.exchanges.transfers.remove(&arrival) else { return };
        let (act, mut arrivals) =
            (*self.graph.act(arrival), self.exchanges.arrivals.remove(&meeting).unwrap_or_default());
        let causes = if start > act.start { self.gather(&mut arrivals) } else { NONE };
        self.exchanges.arrivals.insert(meeting, arrivals);
        let traits = self.traits(Traits { follows: true, is_inferred: false, ..*self.graph.traits_of(&act) });
        if self.last_on(act.lane).is_none_or(|last| self.graph.act(last).end <= end) {
            self.graph.lanes[act.lane as usize].acts.push(self.graph.acts.len() as Index);
        }
        self.graph.acts.push(Act { start, end, traits, previous: arrival, causes, ..act });
    }
}
