//! GPU work, and its order within and between streams.

use lanescope_model::rows::{MemoryKind, TrackKind, Transfer};
use lanescope_model::{CorrelationId, PathId, ProcessId, TrackId};
use rustc_hash::FxHashMap;

use super::{Builder, Leaf};
use crate::Work;
use crate::gpu_time::Class;
use crate::why::graph::{Act, Deed, Index, NONE, SKEW_NS, Traits};

/// Where nothing says which stream was waited for, it is one of the last so many that had work.
const RECENT_STREAMS: usize = 32;
/// Work that starts this long after all that it is known to follow was held up by something else.
const UNUSUAL_LAG_NS: i64 = 10_000;
/// That was other work, if that ended at most this long before.
const HAND_OFF_NS: i64 = 30_000;
/// Work that overlaps on one track follows one of the last so many.
const CONCURRENT: usize = 8;

/// The little that is needed of a row of work.
#[derive(Clone, Copy)]
pub(super) struct Job {
    track: TrackId,
    pub(super) start_ns: i64,
    duration_ns: i64,
    pub(super) launch: CorrelationId,
    range_path: PathId,
    leaf: Leaf,
    class: Class,
    is_pageable: bool,
}

impl Job {
    pub(super) fn of(work: &Work, class: Class) -> Self {
        let is_pageable =
            |copy: &Transfer| [copy.source_memory, copy.target_memory].contains(&MemoryKind::Pageable);
        Self {
            track: work.track(),
            start_ns: work.start_ns(),
            duration_ns: work.duration_ns(),
            launch: work.launch(),
            range_path: work.range_path(),
            leaf: Leaf {
                stack: work.stack(),
                capture: work.capture_stack(),
                kind: work.kind(),
                name: work.name(),
            },
            class,
            is_pageable: matches!(work, Work::Transfer(copy) if is_pageable(copy)),
        }
    }
}

/// A stream's work whose launch is before this position among the acts.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub(super) stream: Index,
    pub(super) position: Index,
}

/// One process's.
#[derive(Default)]
pub(super) struct Queues {
    /// The latest first.
    pub(super) recent: Vec<Index>,
    pub(super) launched: u64,
    pub(super) started: u64,
    events: FxHashMap<i64, Point>,
    /// By stream: from which position it is held, and for what.
    holds: FxHashMap<Index, Vec<(Index, Point)>>,
}

impl Queues {
    pub(super) fn record(&mut self, event: Option<i64>, stream: Option<Index>, position: Index) {
        match (event, stream) {
            (Some(event), Some(stream)) => _ = self.events.insert(event, Point { stream, position }),
            (Some(event), None) => _ = self.events.remove(&event),
            (None, _) => {}
        }
    }

    pub(super) fn hold(&mut self, stream: Option<Index>, event: Option<i64>, position: Index) {
        if let Some((stream, &point)) = stream.zip(event.and_then(|event| self.events.get(&event))) {
            self.holds.entry(stream).or_default().push((position, point));
        }
    }

    /// What a synchronisation waits for, if that is known.
    pub(super) fn awaited(
        &self,
        event: Option<i64>,
        stream: Option<Index>,
        position: Index,
    ) -> Option<Vec<Point>> {
        if let Some(event) = event {
            return Some(vec![*self.events.get(&event)?]);
        }
        let holds = self.holds.get(&stream?).into_iter().flatten().rev().take(RECENT_STREAMS);
        Some(holds.map(|&(_, point)| point).chain([Point { stream: stream?, position }]).collect())
    }

    fn release(&mut self, stream: Index, launch: Index) -> Vec<Point> {
        let Some(holds) = self.holds.get_mut(&stream).filter(|_| launch != NONE) else { return Vec::new() };
        let due = holds.partition_point(|&(position, _)| position <= launch);
        holds.drain(..due).map(|(_, point)| point).collect()
    }

    fn touch(&mut self, stream: Index) {
        if self.recent.first() != Some(&stream) {
            self.recent.retain(|&other| other != stream);
            self.recent.insert(0, stream);
            self.recent.truncate(RECENT_STREAMS);
        }
    }
}

impl Builder<'_> {
    pub(super) fn recent_streams(&self, process: ProcessId) -> &[Index] {
        self.queues.get(&process).map_or(&[], |queues| &queues.recent)
    }

    /// The last work up to a point that had ended by `limit`.
    pub(super) fn last_work(&self, point: Point, limit: i64) -> Option<Index> {
        let works = &self.graph.lanes[point.stream as usize].acts;
        let is_before = |&work: &Index| {
            let work = self.graph.act(work);
            work.end <= limit && (work.detail == NONE || work.detail < point.position)
        };
        let count =
            if works.last().is_some_and(is_before) { works.len() } else { works.partition_point(is_before) };
        works[..count].last().copied()
    }

    pub(super) fn work(&mut self, work: &Job) {
        let Some(lane) = self.lane_of_kind(work.track, TrackKind::Stream) else { return };
        let (span, index) =
            (self.graph.span(work.start_ns, work.duration_ns), self.graph.acts.len() as Index);
        let (process, launch) = (self.track(lane).process, self.launches.get(&work.launch).copied());
        if let Some(launch) = launch.filter(|launch| !launch.is_graph) {
            self.launches.remove(&work.launch);
            launch
                .call
                .and_then(|call| self.calls.get_mut(&call))
                .into_iter()
                .for_each(|call| call.own_work = Some(index));
        }
        let (detail, queues) =
            (launch.map_or(NONE, |launch| launch.act), self.queues.entry(process).or_default());
        queues.started = queues.started.max(launch.map_or(0, |launch| launch.number)).min(queues.launched);
        let holds = queues.release(lane, detail);
        queues.touch(lane);

        let earlier = self.graph.lanes[lane as usize].acts.iter().rev().take(CONCURRENT);
        let previous = earlier.copied().find(|&other| self.graph.act(other).end <= span.end).unwrap_or(NONE);
        let mut causes =
            Vec::from_iter(holds.into_iter().filter_map(|point| self.last_work(point, span.start + SKEW_NS)));
        let is_sibling =
            |other: Index| other != NONE && detail != NONE && self.graph.act(other).detail == detail;
        let known = causes.iter().chain([&previous, &detail]).filter(|&&other| other != NONE);
        let ready = known.map(|&other| self.graph.act(other).end).max().unwrap_or(0);
        let neighbour = self.neighbour(process, lane, span.start).filter(|&other| {
            let end = self.graph.act(other).end;
            let is_needed = !is_sibling(previous) || end > self.graph.act(previous).end;
            is_sibling(other) && is_needed
                || end > ready && span.start - ready > UNUSUAL_LAG_NS && span.start - end <= HAND_OFF_NS
        });
        causes.extend(neighbour);

        let follows = is_sibling(previous) || neighbour.is_some_and(is_sibling);
        let (node, Job { class, is_pageable, .. }) = (self.node(work.leaf), *work);
        let traits = Traits {
            is_inferred: neighbour.is_some(),
            follows,
            is_pageable,
            ..Traits::of(Deed::Work(class), node)
        };
        let path = *self.path_ids.entry(work.range_path).or_insert_with(|| {
            self.graph.paths.push(work.range_path);
            self.graph.paths.len() as Index - 1
        });
        let (traits, causes) = (self.traits(traits), self.graph.list(&causes));
        if self.last_on(lane).is_none_or(|last| self.graph.act(last).end <= span.end) {
            self.graph.lanes[lane as usize].acts.push(index);
        }
        self.graph.acts.push(Act {
            start: span.start,
            end: span.end,
            lane,
            traits,
            previous,
            causes,
            detail,
            path,
        });
        if class == Class::Communication {
            self.attend(index, work.track, work.start_ns);
        }
    }

    /// The work on another stream that ended last before `time`.
    fn neighbour(&self, process: ProcessId, lane: Index, time: i64) -> Option<Index> {
        let others = self.recent_streams(process).iter().filter(|&&other| other != lane);
        let ended = |&stream: &Index| {
            let works = self.graph.lanes[stream as usize].acts.iter().rev().take(2);
            works.copied().find(|&work| self.graph.act(work).end <= time)
        };
        others.filter_map(ended).max_by_key(|&work| self.graph.act(work).end)
    }
}
