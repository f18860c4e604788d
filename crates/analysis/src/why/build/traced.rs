//! Divides runs among the functions and operators that another profiler traced.
//!
//! An import leaves one sample for each frame, at its start, weighing its own time. Spending those weights, the
//! innermost first, gives back when each frame was running.

use lanescope_model::rows::{Sample, SampleKind, TrackKind};
use lanescope_store::{Order, Query, Recording};
use rustc_hash::FxHashMap;

use super::Builder;
use super::outline::Outline;
use crate::why::cores::ahead;
use crate::why::graph::{Graph, Index};
use crate::{CodeKind, NodeId};

struct Frame {
    node: NodeId,
    start: i64,
    unspent_ns: i64,
}

#[derive(Default)]
struct Thread {
    now: i64,
    open: Vec<Frame>,
    /// The place among its lane's acts of the one whose run is being divided, and that run's weights so far.
    next: usize,
    weights: Vec<(NodeId, f64)>,
    /// When it began to wait for backward passes, whose time the import took off its frame; the latest first.
    lent: Vec<(i64, i64)>,
}

pub(super) fn mix(builder: &mut Builder, recording: &Recording, query: &Query, outline: &Outline) {
    let mut threads = Vec::from_iter(builder.graph.lanes.iter().map(|_| Thread::default()));
    for pass in outline.passes.iter().rev() {
        threads[pass.client as usize].lent.push((pass.span.start, pass.busy_ns));
    }
    let between = builder.graph.stacks.leaf(NodeId::ROOT, CodeKind::Marker, "(between traced calls)");
    let (query, mut nodes) =
        (Query { columns: Some(&["kind", "weight_ns", "stack"]), ..query.clone() }, FxHashMap::default());
    let mut has_frames = vec![false; threads.len()];
    let frames =
        || recording.ordered(&query, Order::Forwards).filter(|it: &Sample| it.kind == SampleKind::RealTime);
    let see = |sample: Sample| {
        let Some(lane) = builder.lane_of_kind(sample.track, TrackKind::Thread) else { return };
        let (graph, thread) = (&mut builder.graph, &mut threads[lane as usize]);
        let node = *nodes.entry(sample.stack).or_insert_with(|| graph.stacks.resolve(sample.stack));
        let start = graph.time(sample.start_ns);
        thread.advance(graph, lane, start, between);
        // Of two that start together, the callee is the later node.
        let callees =
            thread.open.iter().rev().take_while(|frame| frame.start == start && frame.node > node).count();
        thread
            .open
            .insert(thread.open.len() - callees, Frame { node, start, unspent_ns: sample.weight_ns.max(0) });
        has_frames[lane as usize] = true;
    };
    ahead(frames, |frames| frames.for_each(see));
    for (lane, thread) in (0..).zip(&mut threads).filter(|(lane, _)| has_frames[*lane as usize]) {
        thread.advance(&mut builder.graph, lane, i64::MAX, between);
    }
}

impl Thread {
    fn advance(&mut self, graph: &mut Graph, lane: Index, until: i64, between: NodeId) {
        while self.now < until {
            if let Some((_, ns)) = self.lent.pop_if(|(since, _)| *since <= self.now) {
                self.open
                    .last_mut()
                    .into_iter()
                    .for_each(|frame| frame.unspent_ns = frame.unspent_ns.saturating_add(ns));
            }
            let limit = self.lent.last().map_or(until, |&(since, _)| since.clamp(self.now, until));
            let ns =
                self.open.last().map_or(limit - self.now, |frame| frame.unspent_ns.min(limit - self.now));
            let node = self.open.last().map_or(between, |frame| frame.node);
            self.open.pop_if(|frame| {
                frame.unspent_ns -= ns;
                frame.unspent_ns == 0
            });
            self.spend(graph, lane, node, self.now + ns);
        }
    }

    fn spend(&mut self, graph: &mut Graph, lane: Index, node: NodeId, until: i64) {
        while let Some(&index) = graph.lanes[lane as usize].acts.get(self.next) {
            let run = graph.run_of(graph.act(index));
            let ns = (run.end.min(until) - run.start.max(self.now)) as f64;
            // A frame runs again after each of its callees.
            match self.weights.iter_mut().rev().take(4).find(|(other, _)| *other == node) {
                _ if ns <= 0.0 => {}
                Some((_, weight)) => *weight += ns,
                None => self.weights.push((node, ns)),
            }
            if run.end > until {
                break;
            }
            graph.acts[index as usize].detail = graph.mixtures.add(&self.weights);
            self.weights.clear();
            self.next += 1;
        }
        self.now = until;
    }
}
