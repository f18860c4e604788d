//! The calls by which threads launch GPU work and wait for it.

use std::ops::Range;

use lanescope_model::rows::{Call, Role, TrackKind};

use super::streams::Point;
use super::{Builder, Due};
use crate::why::graph::{Deed, Index, SKEW_NS, Traits};

/// What a call takes to hand its work over, where the rest of its time went in waiting.
const HANDING_OVER_NS: i64 = 5_000;
/// A launch that takes longer, with this many others still to start, found the driver's queue full.
const SLOW_LAUNCH_NS: i64 = 15_000;
const FULL_QUEUE: u64 = 200;
const FULL_QUEUE_OF_GRAPHS: u64 = 8;

#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub(super) act: Index,
    /// Counts its process's launches.
    pub(super) number: u64,
    pub(super) is_graph: bool,
    /// Its entry among the open calls, if it may block.
    pub(super) call: Option<Index>,
}

pub(super) struct OpenCall {
    lane: Index,
    span: Range<i64>,
    role: Role,
    traits: Traits,
    /// The number of acts when it began. Work that was launched before it has a lower launch.
    position: Index,
    launch: Option<Index>,
    /// What it waits for, if the call says.
    awaited: Option<Vec<Point>>,
    is_asynchronous: bool,
    is_for_all_streams: bool,
    pub(super) own_work: Option<Index>,
}

impl Builder<'_> {
    pub(super) fn call(&mut self, call: &Call) {
        let Some(lane) = self.lane_of_kind(call.track, TrackKind::Thread) else { return };
        let (span, position) =
            (self.graph.span(call.start_ns, call.duration_ns), self.graph.acts.len() as Index);
        let (process, stream) = (self.track(lane).process, self.lane_of_kind(call.stream, TrackKind::Stream));
        match call.role {
            Role::Other | Role::File => return,
            Role::Communicate | Role::StartOrEnd => return self.enter_mpi(call, lane, span),
            _ if call.graph_node.is_some() => return,
            Role::RecordEvent => {
                return self.queues.entry(process).or_default().record(call.event, stream, position);
            }
            Role::WaitEvent => {
                return self.queues.entry(process).or_default().hold(stream, call.event, position);
            }
            _ => {}
        }
        // A runtime's call may hold the driver's.
        let (until, outer) = self.states[lane as usize].call;
        if span.start < until {
            if let Some(act) = outer.filter(|_| call.role.starts_work()) {
                self.note_launch(call, lane, act, None);
            }
            return;
        }
        let traits = Traits::of(Deed::Call(call.role), self.called(call.stack, call.name));
        let launch = call.role.starts_work().then(|| self.append(lane, span.clone(), traits, &[]));
        self.states[lane as usize].call = (span.end, launch);
        let may_block = launch.is_none() || call.role == Role::Copy || span.end - span.start > SLOW_LAUNCH_NS;
        let id = may_block.then(|| self.fresh());
        launch.into_iter().for_each(|act| self.note_launch(call, lane, act, id));
        if let Some(id) = id {
            let name = self.graph.catalog.name(call.name);
            let awaited = self.queues.entry(process).or_default().awaited(call.event, stream, position);
            let is_for_all_streams =
                name.contains("Device") || name.contains("Ctx") || call.role == Role::Free;
            let is_asynchronous = name.contains("Async");
            self.at(span.end, Due::Return(id));
            let (role, own_work) = (call.role, None);
            let open = OpenCall {
                lane,
                span,
                role,
                traits,
                position,
                launch,
                awaited,
                is_asynchronous,
                is_for_all_streams,
                own_work,
            };
            self.calls.insert(id, open);
        }
    }

    fn note_launch(&mut self, call: &Call, lane: Index, act: Index, open: Option<Index>) {
        self.graph.lanes[lane as usize].launches = true;
        let queues = self.queues.entry(self.graph.lanes[lane as usize].track.process).or_default();
        queues.launched += 1;
        let is_graph = call.role == Role::LaunchGraph;
        self.launches.insert(call.id, Launch { act, number: queues.launched, is_graph, call: open });
    }

    pub(super) fn return_from(&mut self, id: Index) {
        let Some(call) = self.calls.remove(&id) else { return };
        match call.launch {
            Some(launch) => self.split_if_blocked(&call, launch),
            None => {
                let mut causes = match call.role {
                    Role::Allocate => Vec::new(),
                    _ if call.is_asynchronous => Vec::new(),
                    _ => self.awaited_work(&call),
                };
                // Only some releases wait for the GPU.
                causes.retain(|&work| {
                    call.role == Role::Synchronize || self.graph.act(work).end > call.span.start
                });
                let is_inferred = call.awaited.is_none() && !call.is_for_all_streams && causes.len() > 1;
                self.append(call.lane, call.span, Traits { is_inferred, ..call.traits }, &causes);
            }
        }
    }

    /// Where a call does not say what it waits for, that is all that had been launched and was over by its end.
    fn awaited_work(&self, call: &OpenCall) -> Vec<Index> {
        let limit = call.span.end + SKEW_NS;
        let last = |point: Point| self.last_work(point, limit);
        match call.awaited.as_ref().filter(|_| !call.is_for_all_streams) {
            Some(points) => points.iter().copied().filter_map(last).collect(),
            None => {
                let streams = self.recent_streams(self.track(call.lane).process);
                streams.iter().filter_map(|&stream| last(Point { stream, position: call.position })).collect()
            }
        }
    }

    fn split_if_blocked(&mut self, call: &OpenCall, launch: Index) {
        let own = call.own_work.filter(|_| call.role == Role::Copy);
        let blocker = own.filter(|&work| {
            let work = self.graph.act(work);
            self.graph.traits_of(work).is_pageable
                || !call.is_asynchronous && work.end <= call.span.end + SKEW_NS
        });
        let Some(cause) = blocker.or_else(|| self.blocker_in_queue(call)) else { return };
        if self.last_on(call.lane) == Some(launch) {
            let act = &mut self.graph.acts[launch as usize];
            act.end = act.end.min(act.start + HANDING_OVER_NS);
        }
        let deed = Deed::Blocked(if blocker.is_some() { Role::Copy } else { Role::LaunchKernel });
        let is_pageable = self.graph.traits_of(self.graph.act(cause)).is_pageable && blocker.is_some();
        let traits = Traits { deed, is_pageable, is_inferred: blocker.is_none(), ..call.traits };
        self.append(call.lane, call.span.clone(), traits, &[cause]);
    }

    /// The work whose end made room for a launch.
    fn blocker_in_queue(&self, call: &OpenCall) -> Option<Index> {
        let queues = self.queues.get(&self.track(call.lane).process)?;
        let full = if call.role == Role::LaunchGraph { FULL_QUEUE_OF_GRAPHS } else { FULL_QUEUE };
        (call.span.end - call.span.start > SLOW_LAUNCH_NS && queues.launched - queues.started >= full)
            .then_some(())?;
        let ended = |&stream| self.last_work(Point { stream, position: call.position }, call.span.end);
        let latest = queues.recent.iter().filter_map(ended).max_by_key(|&work| self.graph.act(work).end)?;
        (self.graph.act(latest).end > call.span.start).then_some(latest)
    }
}
