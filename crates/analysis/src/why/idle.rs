//! Why each GPU stood idle: the walk back from the work that ended a gap, to the gap's start.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use lanescope_model::rows::{Gpu, Role, WaitKind};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::graph::{Act, DISPATCH_NS, Deed, Graph, Index, LONGEST_LAG_NS, Lane, Link, NONE};
use super::mixtures::Tally;
use super::path::add_piece;
use super::places::{PlaceTime, Purpose, by_place};
use super::walk::{Part, Piece, walk};
use crate::NodeId;
use crate::gpu_time::Class;

const BLAMED_PLACES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IdleCause {
    LaunchBound,
    HostWork,
    Input,
    Synchronization,
    Allocation,
    Copy,
    AnotherRank,
    AnotherGpu,
    /// A lock, the GIL or a sleep.
    HostWait,
    NoRequests,
    /// The GPU's own gaps between work that was queued.
    Queued,
    Unknown,
}

impl IdleCause {
    pub fn label(self) -> &'static str {
        match self {
            Self::LaunchBound => "launch-bound",
            Self::HostWork => "other work on the host",
            Self::Input => "waiting for input",
            Self::Synchronization => "after a synchronisation",
            Self::Allocation => "allocation",
            Self::Copy => "a copy's call",
            Self::AnotherRank => "another rank",
            Self::AnotherGpu => "another GPU",
            Self::HostWait => "a lock, the GIL or a sleep",
            Self::NoRequests => "no requests",
            Self::Queued => "between queued work",
            Self::Unknown => "unknown",
        }
    }
}

/// Times are means over the GPUs that had work.
#[derive(Debug, Serialize)]
pub struct Idle {
    pub cause: IdleCause,
    pub ns: i64,
    /// Where the thread that launched next was. None where the host was not the cause.
    pub blamed: Vec<PlaceTime>,
}

pub(super) struct Idleness {
    times: Vec<(IdleCause, NodeId, i64)>,
    gpus: i64,
}

impl Idleness {
    pub(super) fn of(graph: &Graph, span: Range<i64>, purposes: &[Purpose]) -> Self {
        // Each part has its own row for a GPU.
        let mut numbers = FxHashMap::default();
        let number = |lane: &Lane| {
            let uuid =
                graph.catalog.get(lane.track.gpu).and_then(|gpu: Gpu| graph.catalog.shared_name(gpu.uuid));
            let fresh = numbers.len();
            *numbers.entry(uuid.ok_or(lane.track.gpu)).or_insert(fresh)
        };
        let gpus = Vec::from_iter(graph.lanes.iter().map(number));
        let (mut busy_until, mut tally, mut pieces) = (vec![None; gpus.len()], Tally::new(), Vec::new());
        for (index, work) in graph.works().take_while(|(_, work)| work.start <= span.end) {
            let until: &mut Option<i64> = &mut busy_until[gpus[work.lane as usize]];
            let gap = until.unwrap_or(work.start).max(span.start)..work.start;
            *until = (*until).max(Some(work.end));
            if !gap.is_empty() {
                explain(graph, index, gap, purposes, &mut tally, &mut pieces);
            }
        }
        let refine = |(cause, node, ns): (IdleCause, NodeId, i64)| {
            let (purpose, is_hosts) =
                (purposes[node.0], cause < IdleCause::AnotherGpu || cause == IdleCause::HostWait);
            let cause = match cause {
                IdleCause::Copy | IdleCause::Allocation => cause,
                _ if is_hosts && purpose.is_unexplained => IdleCause::Unknown,
                _ if is_hosts && purpose.loads_input => IdleCause::Input,
                _ if is_hosts && purpose.talks_to_ranks && cause != IdleCause::LaunchBound => {
                    IdleCause::AnotherRank
                }
                _ => cause,
            };
            (cause, node, ns)
        };
        let times = tally.finish(&graph.mixtures).into_iter().map(refine).collect();
        Self { times, gpus: busy_until.iter().flatten().count().max(1) as i64 }
    }

    pub(super) fn by_node(&self, cause: IdleCause) -> impl Iterator<Item = (NodeId, i64)> {
        self.times.iter().filter(move |row| row.0 == cause).map(|&(_, node, ns)| (node, ns / self.gpus))
    }

    pub(super) fn ns(&self, cause: IdleCause) -> i64 {
        self.times.iter().filter(|row| row.0 == cause).fold(0, |sum: i64, row| sum.saturating_add(row.2))
            / self.gpus
    }

    pub(super) fn rows(&self, graph: &Graph) -> Vec<Idle> {
        let causes = BTreeSet::from_iter(self.times.iter().map(|row| row.0));
        let row = |cause| {
            let mut blamed = by_place(&graph.stacks, self.by_node(cause));
            let is_hosts = !matches!(cause, IdleCause::Queued | IdleCause::Unknown);
            blamed.retain(|row| is_hosts && row.place.function.is_some());
            blamed.truncate(BLAMED_PLACES);
            Idle { cause, ns: self.ns(cause), blamed }
        };
        let mut rows = Vec::from_iter(causes.into_iter().map(row));
        rows.sort_by_key(|row| Reverse(row.ns));
        rows
    }
}

/// `pieces` is only room to work in.
fn explain<'g>(
    graph: &'g Graph,
    index: Index,
    gap: Range<i64>,
    purposes: &[Purpose],
    tally: &mut Tally<IdleCause>,
    pieces: &mut Vec<Piece<'g>>,
) {
    let work = graph.act(index);
    let Some(launch) = graph.launch_edge(work).filter(|launch| launch.at > gap.start) else {
        let binding = graph.binding(work).filter(|edge| work.start - edge.at <= LONGEST_LAG_NS);
        let cause = match binding {
            None => IdleCause::Unknown,
            Some(edge)
                if edge.at > gap.start
                    && graph.traits_of(work).deed == Deed::Work(Class::Communication)
                    && graph.traits_of(work).follows =>
            {
                IdleCause::AnotherRank
            }
            Some(edge) if edge.at > gap.start => IdleCause::AnotherGpu,
            // With no launch, it is not known to have been queued.
            Some(_) if work.detail == NONE => IdleCause::Unknown,
            Some(_) => IdleCause::Queued,
        };
        return tally.add(cause, NodeId::ROOT, gap.end - gap.start);
    };
    let launcher = graph.act(launch.from);
    let lag = Piece { act: work, part: Part::Lag(Some(launch)), span: launch.at..gap.end };
    pieces.clear();
    walk(graph, launch.from, gap.start..launch.at, |piece| pieces.push(piece));
    let was_drained = pieces.iter().any(|piece| graph.traits_of(piece.act).waits_for_gpu());
    let dispatch = if was_drained { IdleCause::Synchronization } else { IdleCause::LaunchBound };
    match graph.binding(work) {
        _ if graph.traits_of(work).is_pageable => {
            tally.add(IdleCause::Copy, graph.traits_of(launcher).node, lag.ns())
        }
        Some(edge) if edge.link != Link::Launch && edge.at > launch.at => {
            tally.add(IdleCause::AnotherGpu, NodeId::ROOT, lag.ns())
        }
        _ if lag.ns() > LONGEST_LAG_NS => tally.add(IdleCause::Unknown, NodeId::ROOT, lag.ns()),
        _ => tally.add(dispatch, graph.traits_of(launcher).node, lag.ns()),
    }
    let mut waiting = launcher;
    for piece in pieces.iter() {
        let lane = graph.lane_of(piece.act);
        if graph.traits_of(piece.act).is_work() {
            let is_rank = graph.traits_of(piece.act).deed == Deed::Work(Class::Communication);
            let cause = if is_rank { IdleCause::AnotherRank } else { IdleCause::AnotherGpu };
            tally.add(cause, graph.traits_of(waiting).node, piece.ns());
        } else if lane.launches {
            waiting = match piece.part {
                Part::Run => graph.act(piece.act.previous),
                _ => piece.act,
            };
            add_piece(tally, on_launcher(graph, piece, dispatch, purposes), graph, piece);
        } else {
            tally.add(elsewhere(graph, piece, waiting, purposes), graph.traits_of(waiting).node, piece.ns());
        }
    }
}

fn listens(graph: &Graph, piece: &Piece, purposes: &[Purpose]) -> bool {
    let traits = graph.traits_of(piece.act);
    let purpose = purposes[traits.node.0];
    matches!(piece.part, Part::Own)
        && matches!(traits.deed, Deed::Listening | Deed::Wait(WaitKind::Poll | WaitKind::Socket))
        && !(purpose.loads_input || purpose.talks_to_ranks)
}

fn on_launcher(graph: &Graph, piece: &Piece, dispatch: IdleCause, purposes: &[Purpose]) -> IdleCause {
    let run = graph.run_of(piece.act);
    match (piece.part, graph.traits_of(piece.act).deed) {
        _ if listens(graph, piece, purposes) => IdleCause::NoRequests,
        (Part::Lag(None), _) => IdleCause::Unknown,
        (Part::Run, _) if run.end - run.start <= DISPATCH_NS => dispatch,
        (Part::Run, _) => IdleCause::HostWork,
        (_, Deed::Call(Role::Allocate | Role::Free)) => IdleCause::Allocation,
        (_, Deed::Call(Role::Copy) | Deed::Blocked(Role::Copy)) if piece.ns() > DISPATCH_NS / 5 => {
            IdleCause::Copy
        }
        // It is loading or compiling a kernel.
        (Part::Own, Deed::Call(Role::LaunchKernel)) if piece.act.end - piece.act.start > 4 * DISPATCH_NS => {
            IdleCause::HostWork
        }
        (_, Deed::Call(Role::Synchronize)) if piece.ns() > LONGEST_LAG_NS => IdleCause::Unknown,
        (_, Deed::Loading | Deed::Wait(WaitKind::File | WaitKind::Pipe)) => IdleCause::Input,
        (Part::Own, Deed::Wait(_) | Deed::Listening) => IdleCause::HostWait,
        _ => dispatch,
    }
}

/// The time of a thread that launches nothing, for which `waiting` waited.
fn elsewhere(graph: &Graph, piece: &Piece, waiting: &Act, purposes: &[Purpose]) -> IdleCause {
    let traits = graph.traits_of(waiting);
    match traits.deed {
        _ if purposes[traits.node.0].loads_input => IdleCause::Input,
        _ if listens(graph, piece, purposes) => IdleCause::NoRequests,
        _ if matches!(piece.part, Part::Lag(None)) => IdleCause::Unknown,
        Deed::Wait(WaitKind::Mutex | WaitKind::RwLock | WaitKind::Gil) => IdleCause::HostWait,
        Deed::Wait(WaitKind::Join | WaitKind::Child | WaitKind::Barrier) | Deed::Mark => IdleCause::HostWork,
        _ => IdleCause::Input,
    }
}
