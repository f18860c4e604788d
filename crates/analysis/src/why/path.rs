//! The critical path, summed by function, line and range.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range as Span;

use lanescope_model::NameId;
use lanescope_model::rows::{Range, RangeKind, Role, TrackKind, WaitKind};
use lanescope_store::{Order, Query, Recording};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::build::pattern;
use super::graph::{Deed, Graph, Index, LONGEST_LAG_NS, Link, NONE};
use super::mixtures::Tally;
use super::places::{Purpose, UNEXPLAINED};
use super::replay::Scope;
use super::walk::{Part, Piece, walk};
use crate::code::known;
use crate::gpu_time::Class;
use crate::times::add;
use crate::{CodeKind, NodeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PathKind {
    Cpu,
    /// A call of the GPU's interface.
    Call,
    Kernel,
    Communication,
    Copy,
    /// From a launch or from other work, until work starts; or from a wake-up until the thread runs.
    Latency,
    /// For something that is not recorded, such as a file or the clock. Spinning counts.
    Wait,
    Unexplained,
}

impl PathKind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Call => "call",
            Self::Kernel => "kernel",
            Self::Communication => "communication",
            Self::Copy => "copy",
            Self::Latency => "latency",
            Self::Wait => "wait",
            Self::Unexplained => "unexplained",
        }
    }

    pub fn is_on_gpu(self) -> bool {
        matches!(self, Self::Kernel | Self::Communication | Self::Copy)
    }
}

#[derive(Debug, Serialize)]
pub struct PathPart {
    pub name: String,
    pub ns: i64,
    pub kind: PathKind,
    pub file: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct PathRange {
    pub name: String,
    pub ns: i64,
}

/// A piece's kind, and its name where its stack does not give that.
pub(super) type Sort = (PathKind, Option<&'static str>);

pub(super) fn sort(graph: &Graph, piece: &Piece) -> Sort {
    let (act, traits) = (piece.act, graph.traits_of(piece.act));
    let latency = |name| (PathKind::Latency, Some(name));
    match (piece.part, traits.deed) {
        (Part::Run, _) => (PathKind::Cpu, None),
        (_, Deed::Wait(WaitKind::Mpi)) => (PathKind::Communication, None),
        (Part::Own, Deed::Work(Class::Compute)) => (PathKind::Kernel, None),
        (Part::Own, Deed::Work(Class::Communication)) => (PathKind::Communication, None),
        (Part::Own, Deed::Work(Class::Copy)) => (PathKind::Copy, None),
        (Part::Own, Deed::Call(Role::Synchronize)) if act.end - act.start > LONGEST_LAG_NS => {
            (PathKind::Unexplained, Some("(a wait for work that was not recorded)"))
        }
        (Part::Own, Deed::Call(_) | Deed::Blocked(_) | Deed::Mark) => (PathKind::Call, None),
        (Part::Own, Deed::Loading) => (PathKind::Cpu, None),
        (Part::Own, Deed::Wait(_) | Deed::Listening) => (PathKind::Wait, None),
        (Part::Lag(None), _) => (PathKind::Unexplained, Some("(before the first event)")),
        // The driver stages such a copy before it starts.
        (Part::Lag(Some(edge)), Deed::Work(_)) if traits.is_pageable && edge.link == Link::Launch => {
            latency("(launch to start)")
        }
        (Part::Lag(Some(edge)), Deed::Work(_)) if act.start - edge.at > LONGEST_LAG_NS => {
            (PathKind::Unexplained, Some("(queued work did not start)"))
        }
        (Part::Lag(Some(edge)), Deed::Work(_)) if edge.link == Link::Launch => latency("(launch to start)"),
        (Part::Lag(_), Deed::Work(_)) => latency("(between queued work)"),
        (Part::Lag(Some(edge)), Deed::Call(Role::Synchronize)) if act.end - edge.at > LONGEST_LAG_NS => {
            (PathKind::Unexplained, Some("(a wait for work that was not recorded)"))
        }
        (Part::Lag(_), Deed::Call(_) | Deed::Blocked(_)) => (PathKind::Call, None),
        (Part::Lag(_), _) if traits.ends_polling => (PathKind::Wait, None),
        (Part::Lag(_), _) => latency("(waking a thread)"),
    }
}

/// A run's stacks tell more than its piece does.
pub(super) fn refine(sort: Sort, purpose: Purpose) -> Sort {
    match sort.0 {
        PathKind::Cpu if purpose.is_unexplained => {
            (PathKind::Unexplained, Some("(blocked unseen, or ready and not running)"))
        }
        PathKind::Cpu if purpose.spins => (PathKind::Wait, None),
        _ => sort,
    }
}

pub(super) fn add_piece<K: Copy + Eq>(tally: &mut Tally<K>, key: K, graph: &Graph, piece: &Piece) {
    match piece.part {
        Part::Run if piece.act.detail != NONE => {
            tally.add_mixed(key, &graph.mixtures, piece.act.detail, piece.ns())
        }
        _ => tally.add(key, graph.traits_of(piece.act).node, piece.ns()),
    }
}

pub(super) struct Path {
    pub(super) times: Vec<(Sort, NodeId, i64)>,
    pub(super) inferred_links: u64,
}

impl Path {
    pub(super) fn of(
        graph: &Graph,
        scope: &Scope,
        purposes: &[Purpose],
        mut visit: impl FnMut(&Piece),
    ) -> Self {
        let (mut tally, mut inferred_links) = (Tally::new(), 0);
        if let Some(last) = graph.latest(&scope.last_acts) {
            let mut lane = graph.act(last).lane;
            let mut was_inferred = false;
            walk(graph, last, scope.span(graph), |piece| {
                // A link may have no lag, and so no piece: it shows as a change of lane.
                inferred_links += u64::from(was_inferred && piece.act.lane != lane);
                let next = (piece.act.previous != NONE).then(|| graph.act(piece.act.previous));
                let acts = [Some(piece.act), next.filter(|_| matches!(piece.part, Part::Run))];
                was_inferred = acts.into_iter().flatten().any(|act| graph.traits_of(act).is_inferred);
                lane = piece.act.lane;
                add_piece(&mut tally, sort(graph, &piece), graph, &piece);
                visit(&piece);
            });
        }
        let mut times = tally.finish(&graph.mixtures);
        times.iter_mut().for_each(|(sort, node, _)| *sort = refine(*sort, purposes[node.0]));
        Self { times, inferred_links }
    }

    /// By the innermost function, or with `by_origin` by the one that the user knows.
    pub(super) fn parts(&self, graph: &Graph, by_origin: bool) -> Vec<PathPart> {
        let (stacks, mut sums) = (&graph.stacks, BTreeMap::new());
        for &((kind, name), node, ns) in &self.times {
            let function =
                stacks.function(if by_origin && kind == PathKind::Cpu { stacks.origin(node) } else { node });
            let file = if function.kind == CodeKind::Python && name.is_none() { function.file } else { "" };
            let own_name = if node == NodeId::ROOT { UNEXPLAINED } else { &function.name };
            add(sums.entry((name.unwrap_or(own_name), kind, file)).or_default(), ns);
        }
        let part = |((name, kind, file), ns): ((&str, _, _), _)| PathPart {
            name: name.into(),
            ns,
            kind,
            file: known(file),
        };
        let mut parts = Vec::from_iter(sums.into_iter().map(part));
        parts.sort_by_key(|part| Reverse(part.ns));
        parts
    }
}

/// Where the path lay, for summing by range.
#[derive(Default)]
pub(super) struct Trail {
    /// By thread, the latest first.
    spans: FxHashMap<Index, Vec<Span<i64>>>,
    by_path: FxHashMap<Index, i64>,
    /// Of a backward pass whose thread has not been reached yet.
    backward: Vec<Span<i64>>,
}

fn extend_back(spans: &mut Vec<Span<i64>>, earlier: Span<i64>) {
    match spans.last_mut().filter(|later| later.start == earlier.end) {
        Some(later) => later.start = earlier.start,
        None => spans.push(earlier),
    }
}

impl Trail {
    pub(super) fn add(&mut self, graph: &Graph, piece: &Piece) {
        if piece.act.path != NONE {
            return *self.by_path.entry(piece.act.path).or_default() += piece.ns();
        }
        // A backward pass is also in the ranges of the thread that waits for it. In a recording, that is the one that
        // woke autograd's, and so the next that the walk comes to.
        let lane = graph.lane_of(piece.act);
        if lane.client.is_none() && lane.is_autograd {
            extend_back(&mut self.backward, piece.span.clone());
        } else if lane.track.kind == TrackKind::Thread {
            let spans = self.spans.entry(piece.act.lane).or_default();
            self.backward.drain(..).for_each(|span| extend_back(spans, span));
        }
        for lane in [Some(piece.act.lane), lane.client].into_iter().flatten() {
            extend_back(self.spans.entry(lane).or_default(), piece.span.clone());
        }
    }

    /// Each includes the ranges inside it. GPU work is in those that were open at its launch.
    pub(super) fn ranges(
        mut self,
        graph: &Graph,
        recording: &Recording,
        steps: Option<&str>,
    ) -> Vec<PathRange> {
        let (catalog, mut by_name) = (graph.catalog, FxHashMap::<NameId, i64>::default());
        for (&path, &ns) in &self.by_path {
            let mut names =
                Vec::from_iter(catalog.labels(graph.paths[path as usize]).map(|label| label.name));
            names.sort_unstable();
            names.dedup();
            names.into_iter().for_each(|name| add(by_name.entry(name).or_default(), ns));
        }
        let lanes =
            FxHashMap::from_iter(self.spans.keys().map(|&lane| (graph.lanes[lane as usize].track.id, lane)));
        let (window, tracks) = (Some(graph.window.clone()), Some(lanes.keys().copied().collect()));
        let (query, mut counted) =
            (Query { window, tracks, columns: Some(&["name", "kind"]) }, FxHashMap::default());
        for range in
            recording.ordered(&query, Order::Forwards).filter(|range: &Range| range.kind != RangeKind::Task)
        {
            let (lane, span) = (lanes[&range.track], graph.span(range.start_ns, range.duration_ns));
            let Some(spans) = self.spans.get_mut(&lane) else { continue };
            while spans.pop_if(|earliest| earliest.end <= span.start).is_some() {}
            if spans.last().is_some_and(|next| next.start < span.end) {
                // A range inside one of its own name is counted already.
                let until = counted.entry((lane, range.name)).or_insert(0);
                let start = std::mem::replace(until, span.end.max(*until)).max(span.start);
                let overlaps = spans.iter().rev().take_while(|it| it.start < span.end);
                let ns = overlaps.map(|it| (it.end.min(span.end) - it.start.max(start)).max(0)).sum();
                add(by_name.entry(range.name).or_default(), ns);
            }
        }
        let mut sums = BTreeMap::<String, i64>::new();
        for (name, ns) in by_name.into_iter().filter(|&(_, ns)| ns > 0) {
            let label = catalog.name(name);
            add(
                sums.entry(steps.filter(|&steps| pattern(label) == steps).unwrap_or(label).into())
                    .or_default(),
                ns,
            );
        }
        let mut ranges = Vec::from_iter(sums.into_iter().map(|(name, ns)| PathRange { name, ns }));
        ranges.sort_by_key(|range| Reverse(range.ns));
        ranges
    }
}
