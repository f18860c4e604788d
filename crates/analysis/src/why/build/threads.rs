//! The lives of threads and processes, and their waits for each other.

use std::collections::BTreeMap;
use std::ops::Range;

use lanescope_model::ProcessId;
use lanescope_model::rows::{Process, TrackKind, Wait, WaitKind};
use lanescope_store::Recording;
use rustc_hash::FxHashMap;

use super::outline::Outline;
use super::{Builder, Due};
use crate::why::graph::{Act, Deed, Index, NONE, Traits};
use crate::{CodeKind, NodeId, processes};

/// Two waits in one place with less than this between them are one wait that timed out and began again.
const RETRY_NS: i64 = 1_000_000;
/// A thread polls if it has slept this often in one place, where no other thread does.
const POLLS: u32 = 3;
/// A wait for a child is matched with one of the last so many to end.
const RECENT_CHILDREN: usize = 256;

struct OpenWait {
    lane: Index,
    span: Range<i64>,
    traits: Traits,
    object: Option<i64>,
    /// It read nothing, or only polled: so the end of a child may have ended it.
    may_await_child: bool,
    waker: Option<(Index, i64)>,
    cause: Option<Index>,
}

/// The threads that have reached a barrier.
#[derive(Default)]
struct Arrivals {
    marks: Vec<Index>,
    waits: Vec<Index>,
}

#[derive(Default)]
pub(super) struct Threads {
    waits: FxHashMap<Index, OpenWait>,
    barriers: FxHashMap<(ProcessId, Option<i64>), Arrivals>,
    /// By the place of a sleep: the thread, or none if there are several, and how often it has slept there.
    sleepers: FxHashMap<NodeId, (Index, u32)>,
    /// By thread, its sleep if it is in one.
    asleep: FxHashMap<Index, Index>,
    /// The main one first.
    of_process: FxHashMap<ProcessId, Vec<Index>>,
    /// By parent: each child's pid and last act.
    ended_children: FxHashMap<ProcessId, Vec<(i64, Index)>>,
}

impl Builder<'_> {
    fn process(&self, lane: Index) -> Process {
        self.graph.catalog.get(self.track(lane).process).unwrap_or_default()
    }

    pub(super) fn is_main(&self, lane: Index) -> bool {
        self.track(lane).kind == TrackKind::Thread && self.track(lane).number == self.process(lane).pid
    }

    pub(super) fn schedule_threads(&mut self, outline: &Outline) {
        for lane in 0..self.lane_ids.len() as Index {
            let (track, window) = (*self.track(lane), self.graph.window.clone());
            let end_ns = track.end_ns.or(self.process(lane).end_ns).unwrap_or(i64::MAX);
            let life = match (track.start_ns, &outline.extents[lane as usize]) {
                _ if track.kind != TrackKind::Thread => continue,
                (Some(start_ns), _) if start_ns <= window.end && end_ns >= window.start => {
                    self.graph.time(start_ns)..self.graph.time(end_ns)
                }
                (None, Some(extent)) => extent.clone(),
                _ => continue,
            };
            self.at(life.start, Due::Begin(lane));
            self.at(life.end, Due::End(lane));
            let (is_main, lanes) =
                (self.is_main(lane), self.threads.of_process.entry(track.process).or_default());
            lanes.insert(if is_main { 0 } else { lanes.len() }, lane);
        }
        for (lane, span, label) in &outline.loads {
            let node =
                self.graph.stacks.leaf(NodeId::ROOT, CodeKind::Traced, self.graph.catalog.name(*label));
            self.expect(*lane, span.clone(), Traits::of(Deed::Loading, node), None);
        }
        let node = self.graph.stacks.leaf(NodeId::ROOT, CodeKind::Marker, "(backward pass changes threads)");
        let traits = Traits { is_inferred: true, ..Traits::of(Deed::Wait(WaitKind::Condition), node) };
        for pass in &outline.passes {
            self.graph.lanes[pass.worker as usize].client = Some(pass.client);
            self.expect(
                pass.worker,
                pass.idle_since..pass.span.start,
                traits,
                Some((pass.client, pass.span.start)),
            );
            self.expect(pass.client, pass.span.clone(), traits, Some((pass.worker, pass.span.end)));
        }
    }

    /// Adds a wait that has no row.
    fn expect(&mut self, lane: Index, span: Range<i64>, traits: Traits, waker: Option<(Index, i64)>) {
        let id = self.fresh();
        self.at(span.start, Due::Open(id));
        let wait = OpenWait { lane, span, traits, object: None, may_await_child: false, waker, cause: None };
        self.threads.waits.insert(id, wait);
    }

    pub(super) fn begin_thread(&mut self, lane: Index, now: i64) {
        let is_running =
            |&lane: &Index| self.last_on(lane).is_some() && !self.states[lane as usize].has_ended;
        let creator = self.lane(self.track(lane).creator).filter(is_running);
        // Which of a parent's threads started a child is not recorded.
        let parents = self.threads.of_process.get(&self.process(lane).parent).filter(|_| self.is_main(lane));
        let parents = || parents.into_iter().flatten().copied().filter(is_running);
        let is_awake = |&lane: &Index| self.states[lane as usize].waiting_since.is_none();
        let starter = creator.or_else(|| parents().find(is_awake)).or_else(|| parents().next());
        let is_inferred = creator.is_none() && parents().nth(1).is_some();
        let cause = starter.filter(|_| now > 0).map(|starter| self.mark(starter, now));
        self.append(
            lane,
            now..now,
            Traits { is_inferred, ..Traits::of(Deed::Mark, NodeId::ROOT) },
            cause.as_slice(),
        );
    }

    pub(super) fn end_thread(&mut self, lane: Index, now: i64) {
        let (last, process) = (self.mark(lane, now), self.process(lane));
        self.states[lane as usize].has_ended = true;
        if self.is_main(lane) && process.end_ns.is_some_and(|end_ns| end_ns < self.graph.window.end) {
            self.threads.ended_children.entry(process.parent).or_default().push((process.pid, last));
        }
    }

    pub(super) fn wait(&mut self, wait: &Wait) {
        let Some(lane) = self.lane_of_kind(wait.track, TrackKind::Thread) else { return };
        let (span, name) =
            (self.graph.span(wait.start_ns, wait.duration_ns), self.graph.catalog.name(wait.name));
        let listens =
            wait.waker.is_none() && ["accept", "epoll_"].iter().any(|start| name.starts_with(start));
        let deed = if listens { Deed::Listening } else { Deed::Wait(wait.kind) };
        let traits = Traits::of(deed, self.called(wait.stack, wait.name));
        let waker = self.lane_of_kind(wait.waker, TrackKind::Thread).filter(|&waker| waker != lane);
        let woken = wait.woken_ns.filter(|&ns| ns <= self.graph.window.end);
        let waker = waker.zip(woken.map(|ns| self.graph.time(ns).clamp(span.start, span.end)));
        let may_await_child =
            wait.kind == WaitKind::Poll || wait.kind == WaitKind::Pipe && wait.bytes == Some(0);
        let id = self.fresh();
        let wait = OpenWait { lane, span, traits, object: wait.object, may_await_child, waker, cause: None };
        self.threads.waits.insert(id, wait);
        self.open_wait(id);
    }

    pub(super) fn open_wait(&mut self, id: Index) {
        let Some(&OpenWait { lane, ref span, traits, object, waker, .. }) = self.threads.waits.get(&id)
        else {
            return;
        };
        let span = span.clone();
        self.states[lane as usize].waiting_since = Some(span.start);
        if traits.deed == Deed::Wait(WaitKind::Barrier) {
            let (mark, process) = (self.mark(lane, span.start), self.track(lane).process);
            let arrivals = self.threads.barriers.entry((process, object)).or_default();
            arrivals.marks.push(mark);
            arrivals.waits.push(id);
        }
        match (traits.deed, waker) {
            (Deed::Wait(WaitKind::Sleep | WaitKind::Poll), None) => {
                let (sleeper, count) = self.threads.sleepers.entry(traits.node).or_insert((lane, 0));
                (*sleeper, *count) = (if *sleeper == lane { lane } else { NONE }, count.saturating_add(1));
                self.threads.asleep.insert(lane, id);
            }
            (Deed::Wait(kind), Some(waker)) if kind != WaitKind::OpenMp => {
                self.stop_poller(lane, span.start, waker)
            }
            _ => {}
        }
        waker.into_iter().for_each(|(_, at)| self.at(at, Due::Wake(id)));
        self.at(span.end, Due::Close(id));
    }

    /// A thread that polls, and ends straight after the sleep in which another began to wait for that, was told to.
    fn stop_poller(&mut self, joiner: Index, now: i64, (poller, woken): (Index, i64)) {
        let Some(&id) = self.threads.asleep.get(&poller) else { return };
        let end = self.track(poller).end_ns.map(|ns| self.graph.time(ns));
        let is_last_poll = |sleep: &OpenWait| {
            let is_soon =
                |time: i64| time - sleep.span.end <= RETRY_NS.max((sleep.span.end - sleep.span.start) / 2);
            let sleeper = self.threads.sleepers.get(&sleep.traits.node);
            is_soon(woken)
                && end.is_some_and(is_soon)
                && sleeper.is_some_and(|it| it.0 == poller && it.1 >= POLLS)
        };
        if self.threads.waits.get(&id).is_some_and(is_last_poll) {
            let mark = self.mark(joiner, now);
            self.threads.waits.entry(id).and_modify(|sleep| {
                sleep.cause = Some(mark);
                (sleep.traits.is_inferred, sleep.traits.ends_polling) = (true, true);
            });
        }
    }

    pub(super) fn wake(&mut self, id: Index, now: i64) {
        let Some((waker, _)) = self.threads.waits.get(&id).and_then(|wait| wait.waker) else { return };
        let mark = self.mark(waker, now);
        self.threads.waits.entry(id).and_modify(|wait| wait.cause = wait.cause.or(Some(mark)));
    }

    pub(super) fn close_wait(&mut self, id: Index) {
        self.meet_at_barrier(id);
        let Some(mut wait) = self.threads.waits.remove(&id) else { return };
        self.states[wait.lane as usize].waiting_since = None;
        self.threads.asleep.remove(&wait.lane);
        let retried = self.retried(wait.lane, wait.traits.node, wait.span.start);
        let is_polling = wait.traits.deed == Deed::Wait(WaitKind::Sleep) && retried.is_some();
        if wait.cause.is_none()
            && (wait.traits.deed == Deed::Wait(WaitKind::Child) || wait.may_await_child || is_polling)
        {
            wait.cause = self.ended_child(&wait);
            wait.traits.is_inferred = wait.cause.is_some() && wait.traits.deed != Deed::Wait(WaitKind::Child);
        }
        if wait.cause.is_some()
            && !wait.traits.ends_polling
            && wait.traits.deed != Deed::Wait(WaitKind::OpenMp)
        {
            wait.span.start = self.absorb_retries(wait.lane, wait.traits.node, wait.span.start);
        }
        self.append(wait.lane, wait.span, wait.traits, wait.cause.as_slice());
    }

    /// As the first thread leaves, all that are there come to depend on every arrival.
    fn meet_at_barrier(&mut self, id: Index) {
        let Some(wait) =
            self.threads.waits.get(&id).filter(|wait| wait.traits.deed == Deed::Wait(WaitKind::Barrier))
        else {
            return;
        };
        let key = (self.track(wait.lane).process, wait.object);
        if !self.threads.barriers.get(&key).is_some_and(|arrivals| arrivals.waits.contains(&id)) {
            return;
        }
        let Arrivals { mut marks, waits } = self.threads.barriers.remove(&key).unwrap_or_default();
        // The last to arrive may have passed too quickly to have a row.
        marks.extend(waits.iter().filter_map(|id| self.threads.waits.get(id)?.cause));
        let meeting = self.meeting(&marks);
        for id in waits {
            self.threads.waits.entry(id).and_modify(|wait| wait.cause = Some(meeting));
        }
    }

    fn ended_child(&self, wait: &OpenWait) -> Option<Index> {
        let children = self.threads.ended_children.get(&self.track(wait.lane).process)?;
        let pid = wait.object.filter(|_| wait.traits.deed == Deed::Wait(WaitKind::Child));
        let is_it = |&&(child, last): &&(i64, Index)| {
            pid.map_or(self.graph.act(last).end >= wait.span.start, |pid| pid == child)
        };
        children.iter().rev().take(RECENT_CHILDREN).find(is_it).map(|&(_, last)| last)
    }

    fn is_retried(&self, act: &Act, node: NodeId, start: i64) -> bool {
        self.graph.traits_of(act).node == node && act.causes == NONE && start - act.end <= RETRY_NS
    }

    fn retried(&self, lane: Index, node: NodeId, start: i64) -> Option<Index> {
        self.last_on(lane).filter(|&last| self.is_retried(self.graph.act(last), node, start))
    }

    /// Takes the time of the tries that timed out, which would not have been made had the cause come sooner.
    fn absorb_retries(&mut self, lane: Index, node: NodeId, mut start: i64) -> i64 {
        let (mut tries, mut earlier) = (Vec::new(), self.retried(lane, node, start));
        while let Some(index) = earlier {
            let act = self.graph.act(index);
            tries.push(index);
            start = act.start;
            earlier = Some(act.previous)
                .filter(|&it| it != NONE && self.is_retried(self.graph.act(it), node, start));
        }
        for index in tries {
            let act = &mut self.graph.acts[index as usize];
            (act.start, act.end) = (start, start);
        }
        start
    }

    /// A whole run ends with its program. A part of one ends with its GPUs and the threads that drive them.
    pub(super) fn choose_last_acts(&mut self, recording: &Recording) {
        let lanes = || (0..self.lane_ids.len() as Index).filter(|&lane| self.last_on(lane).is_some());
        // A job ends with its ranks. What their launcher does after that is no part of it.
        let catalog = self.graph.catalog;
        let ranked = lanes().filter(|&lane| self.graph.lanes[lane as usize].rank.is_some());
        let is_first = |it: &Process| {
            catalog
                .get(it.parent)
                .is_none_or(|parent: Process| (parent.rank, parent.ranks) != (it.rank, it.ranks))
        };
        let mut roots = Vec::from_iter(
            ranked
                .filter_map(|lane| catalog.get(self.track(lane).process))
                .filter(|it: &Process| it.rank.is_some() && is_first(it)),
        );
        if roots.is_empty() {
            roots.extend(processes::roots(catalog));
        }
        let roots = BTreeMap::from_iter(
            roots.iter().filter(|_| !recording.is_imported()).map(|it| (it.id, it.end_ns)),
        );
        let mains = Vec::from_iter(
            lanes().filter(|&lane| self.is_main(lane) && roots.contains_key(&self.track(lane).process)),
        );
        let has_ended = mains
            .iter()
            .all(|&main| roots[&self.track(main).process].is_some_and(|ns| ns <= self.graph.window.end));
        let is_stream = |&lane: &Index| self.track(lane).kind == TrackKind::Stream;
        let drives = |&lane: &Index| {
            let lane = &self.graph.lanes[lane as usize];
            lane.launches && lane.client.is_none()
        };
        let mut chosen = Vec::from_iter(lanes().filter(drives).chain(lanes().filter(is_stream)));
        if has_ended && !mains.is_empty() || chosen.is_empty() {
            chosen = if mains.is_empty() { lanes().collect() } else { mains };
        }
        self.graph.last_acts = chosen.into_iter().filter_map(|lane| self.last_on(lane)).collect();
    }
}
