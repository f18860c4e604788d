//! Runs the graph again with some of it changed. With no change, each act ends exactly when it did.

use std::ops::Range;

use lanescope_model::rows::{Role, WaitKind};

use super::graph::{Act, Deed, Edge, Graph, Index, LONGEST_LAG_NS, Link, NONE};
use super::places::Purpose;
use crate::gpu_time::Class;
use crate::hints::NODE_COST_NS;

/// These are for an edge that did not hold its act up, whose lag was therefore not seen. They are an H100's.
const QUEUED_LAG_NS: i64 = 1_200;
const WAKE_LAG_NS: i64 = 4_000;
/// From one node of a graph to the next, also on an H100.
const NODE_LAG_NS: i64 = 150;
/// What is left of a wait that has nothing to wait for.
const QUICK_CALL_NS: i64 = 2_000;

#[derive(Clone, Copy)]
pub(super) struct Effect {
    /// The share of its own time that is left.
    pub(super) keeps: f64,
    /// It no longer waits for its causes.
    pub(super) is_freed: bool,
}

impl Effect {
    pub(super) const GONE: Self = Self { keeps: 0.0, is_freed: true };
}

#[derive(Clone)]
pub(super) struct Change {
    /// By node: the share of its time that threads still run for.
    pub(super) keeps: Vec<f64>,
    /// By traits.
    pub(super) effects: Vec<Effect>,
    pub(super) has_free_launches: bool,
    /// A rank, and the share of its time outside communication that is left.
    pub(super) hastened: Option<(i64, f64)>,
    /// Taken off the gap between two nodes of a graph.
    node_cost_ns: i64,
    is_of_import: bool,
}

impl Change {
    /// Takes out what lanescope itself added. What another profiler did is not known.
    pub(super) fn unprofiled(graph: &Graph, purposes: &[Purpose], is_of_import: bool) -> Self {
        let mut change = Self {
            keeps: vec![1.0; graph.stacks.node_count()],
            effects: vec![Effect { keeps: 1.0, is_freed: false }; graph.traits.len()],
            has_free_launches: false,
            hastened: None,
            node_cost_ns: if is_of_import { 0 } else { NODE_COST_NS as i64 },
            is_of_import,
        };
        if is_of_import {
            return change;
        }
        for (keeps, _) in change.keeps.iter_mut().zip(purposes).filter(|(_, purpose)| purpose.is_profiler) {
            *keeps = 0.0;
        }
        for (effect, _) in
            change.effects.iter_mut().zip(&graph.traits).filter(|(_, traits)| traits.is_launch())
        {
            effect.keeps -= graph.overhead_in_calls;
        }
        change
    }
}

/// The time in question: from `start` until all of `last_acts` have ended.
#[derive(Clone)]
pub(super) struct Scope {
    pub(super) start: i64,
    pub(super) last_acts: Vec<Index>,
}

impl Scope {
    pub(super) fn span(&self, graph: &Graph) -> Range<i64> {
        self.start..graph.latest(&self.last_acts).map_or(0, |last| graph.act(last).end).max(self.start)
    }
}

/// As [`replay`] with [`Change::unprofiled`], which for an import is no change.
pub(super) fn unprofiled_ns(graph: &Graph, scope: &Scope, unprofiled: &Change) -> i64 {
    let span = scope.span(graph);
    if unprofiled.is_of_import { span.end - span.start } else { replay(graph, scope, unprofiled) }
}

/// How long the scope would last.
pub(super) fn replay(graph: &Graph, scope: &Scope, change: &Change) -> i64 {
    let run_keeps = |mixture| {
        let saved = graph.mixtures.get(mixture).map(|(node, share)| share * (1.0 - change.keeps[node.0]));
        (1.0 - saved.sum::<f64>()).max(0.0) as f32
    };
    let changes_runs = change.keeps.iter().any(|&keeps| keeps != 1.0);
    let run_keeps = if changes_runs { graph.mixtures.all().map(run_keeps).collect() } else { Vec::new() };
    let count = scope.last_acts.iter().max().map_or(0, |&last| last as usize + 1);
    let mut replay = Replay { graph, change, from: scope.start, run_keeps, ends: Vec::with_capacity(count) };
    for act in &graph.acts[..count] {
        let end = match graph.traits_of(act).is_work() {
            _ if act.end <= scope.start => act.end,
            true => replay.work(act),
            false => replay.on_thread(act),
        };
        replay.ends.push(end);
    }
    scope.last_acts.iter().map(|&last| replay.ends[last as usize] - scope.start).fold(0, i64::max)
}

struct Replay<'r> {
    graph: &'r Graph<'r>,
    change: &'r Change,
    /// The past before this stays as it was.
    from: i64,
    /// By mixture, or empty if all stay whole.
    run_keeps: Vec<f32>,
    ends: Vec<i64>,
}

impl Replay<'_> {
    fn effect(&self, act: &Act) -> Effect {
        let effect = self.change.effects[act.traits as usize];
        let is_free = self.change.has_free_launches && self.graph.traits_of(act).is_launch();
        let communicates = matches!(
            self.graph.traits_of(act).deed,
            Deed::Wait(WaitKind::Mpi) | Deed::Work(Class::Communication)
        );
        let keeps = if communicates { effect.keeps } else { effect.keeps * self.rank_keeps(act) };
        Effect { keeps: if is_free { 0.0 } else { keeps }, ..effect }
    }

    fn rank_keeps(&self, act: &Act) -> f64 {
        self.change
            .hastened
            .filter(|&(rank, _)| self.graph.lane_of(act).rank == Some(rank))
            .map_or(1.0, |(_, keeps)| keeps)
    }

    fn scaled(&self, span: Range<i64>, keeps: f64) -> i64 {
        let changed = span.end - self.from.clamp(span.start, span.end);
        span.end - span.start - (changed as f64 * (1.0 - keeps)) as i64
    }

    /// When an act that went on at `time` would now be let go by this edge. `unseen_ns` is for one that did not bind.
    fn released(&self, edge: Edge, time: i64, is_binding: bool, unseen_ns: i64) -> i64 {
        let cause = self.graph.act(edge.from);
        // What began before its cause had ended keeps its place inside that cause.
        let early = (cause.end - edge.at.min(time)).min(cause.end - cause.start);
        let at = self.ends[edge.from as usize] - (early as f64 * self.effect(cause).keeps) as i64;
        let lag = time - (cause.end - early);
        at + if is_binding { lag } else { lag.min(unseen_ns) }
    }

    fn work(&self, act: &Act) -> i64 {
        let (graph, traits) = (self.graph, self.graph.traits_of(act));
        let binding = graph.binding(act);
        // A stream's first work may have stood behind work that was not recorded.
        let is_pinned =
            binding.is_none_or(|edge| act.previous == NONE && act.start - edge.at > LONGEST_LAG_NS);
        let mut start = if is_pinned { act.start } else { act.start.min(self.from) };
        graph.for_each_edge(act, |edge| {
            let is_binding = binding.is_some_and(|it| (it.from, it.link) == (edge.from, edge.link));
            let lag = act.start - edge.at;
            let is_free = edge.link == Link::Launch
                && lag <= LONGEST_LAG_NS
                && (self.change.has_free_launches || self.effect(act).is_freed);
            let becomes_node = edge.link == Link::Stream
                && self.change.has_free_launches
                && !traits.follows
                && lag <= LONGEST_LAG_NS;
            let unseen_ns = match edge.link {
                _ if becomes_node => NODE_LAG_NS,
                Link::Stream => QUEUED_LAG_NS,
                _ if is_free => QUEUED_LAG_NS,
                _ => WAKE_LAG_NS,
            };
            let overhead_ns = if traits.follows { self.change.node_cost_ns.min(lag.max(0)) } else { 0 };
            start = start.max(
                self.released(edge, act.start, is_binding && !is_free && !becomes_node, unseen_ns)
                    - overhead_ns,
            );
        });
        start + self.scaled(act.start..act.end, self.effect(act).keeps)
    }

    fn on_thread(&self, act: &Act) -> i64 {
        let (graph, traits, effect) = (self.graph, self.graph.traits_of(act), self.effect(act));
        let binding = graph.binding(act);
        let start = match act.previous {
            NONE if binding.is_some() && !effect.is_freed => self.from,
            NONE => act.start,
            _ if traits.ends_polling => self.from,
            previous => {
                let keeps = match act.detail {
                    _ if self.change.has_free_launches && graph.is_dispatching(act) => 0.0,
                    mixture => self.run_keeps.get(mixture as usize).map_or(1.0, |&keeps| keeps.into()),
                };
                self.ends[previous as usize] + self.scaled(graph.run_of(act), keeps * self.rank_keeps(act))
            }
        };
        let tail = act.end - binding.map_or(act.start, |edge| edge.at.min(act.end));
        // It waited for work that was not recorded, and of that nothing can be said.
        let is_unknown = traits.deed == Deed::Call(Role::Synchronize) && tail > LONGEST_LAG_NS;
        let own = match binding {
            _ if is_unknown => tail.min(act.end - act.start),
            Some(_) => (act.end - act.start).min(QUICK_CALL_NS),
            None => self.scaled(act.start..act.end, effect.keeps),
        };
        let earliest = if traits.deed == Deed::Listening && binding.is_none() { act.end } else { self.from };
        let mut end = (start + own).max(earliest);
        if is_unknown || !effect.is_freed {
            graph.for_each_edge(act, |edge| {
                let is_binding = binding.is_some_and(|it| it.from == edge.from);
                // What follows the other rank's arrival is the transfer.
                let is_transfer = is_binding && traits.deed == Deed::Wait(WaitKind::Mpi);
                let saved =
                    if is_transfer { tail - self.scaled(act.end - tail..act.end, effect.keeps) } else { 0 };
                end = end.max(self.released(edge, act.end, is_binding, WAKE_LAG_NS) - saved);
            });
        }
        // Two threads met at the GIL by chance. Had this one come sooner, it would not have waited for that one.
        let is_chance = traits.deed == Deed::Wait(WaitKind::Gil) && act.end - act.start <= LONGEST_LAG_NS;
        if is_chance { end.min(start + act.end - act.start).max(self.from) } else { end }
    }
}
