//! The rank that the others wait for, and what it does meanwhile.

use std::collections::BTreeMap;
use std::ops::Range;

use lanescope_model::rows::{Process, TrackKind, WaitKind};
use serde::Serialize;

use super::graph::{Act, Deed, Graph, Lane, NONE};
use super::mixtures::Tally;
use super::places::{Place, Purpose, UNEXPLAINED, foremost};
use crate::gpu_time::Class;
use crate::times::add;
use crate::{CodeKind, NodeId};

/// Ranks that differ by less than this share of the time are level.
const LEAST_SHARE: f64 = 0.01;

#[derive(Debug, Serialize)]
pub struct Straggler {
    pub rank: i64,
    /// How much longer than it the median of the others is idle, in waits for other ranks or before and after its life.
    pub lost_ns: i64,
    /// Its time that is not idle in that sense.
    pub busy_ns: i64,
    /// The function or the kernel in which it most exceeds the others.
    pub cause: Option<String>,
    #[serde(flatten)]
    pub place: Place,
    pub cause_ns: i64,
    /// The mean of the others.
    pub others_ns: i64,
}

#[derive(Debug, Serialize)]
pub struct RankTime {
    pub rank: i64,
    pub ns: i64,
}

fn overlap(span: &Range<i64>, other: Range<i64>) -> i64 {
    (other.end.min(span.end) - other.start.max(span.start)).max(0)
}

struct Inquiry<'a> {
    graph: &'a Graph<'a>,
    purposes: &'a [Purpose],
    span: Range<i64>,
}

pub(super) fn find(
    graph: &Graph,
    purposes: &[Purpose],
    span: Range<i64>,
    is_imported: bool,
) -> Option<Straggler> {
    let inquiry = Inquiry { graph, purposes, span };
    let (mut idle, whole_ns) = (inquiry.idle_times(is_imported), inquiry.span.end - inquiry.span.start);
    idle.sort_unstable();
    let ((own_ns, rank), others) = idle.split_first().filter(|(_, others)| !others.is_empty())?;
    let lost_ns = others[(others.len() - 1) / 2].0 - own_ns;
    (lost_ns > 0 && lost_ns as f64 >= LEAST_SHARE * whole_ns as f64).then_some(())?;
    let (cause, place, [cause_ns, others_ns]) =
        inquiry.excess(*rank, others.len() as i64).unwrap_or_default();
    Some(Straggler { rank: *rank, lost_ns, busy_ns: whole_ns - own_ns, cause, place, cause_ns, others_ns })
}

impl Inquiry<'_> {
    fn waits_for_ranks(&self, act: &Act) -> bool {
        let traits = self.graph.traits_of(act);
        matches!(traits.deed, Deed::Wait(kind) if kind == WaitKind::Mpi || self.purposes[traits.node.0].talks_to_ranks)
    }

    /// In the act, and in the code before it, which may poll.
    fn waiting_ns(&self, act: &Act) -> i64 {
        let own_ns = if self.waits_for_ranks(act) { overlap(&self.span, act.start..act.end) } else { 0 };
        if self.graph.traits_of(act).is_work() || act.detail == NONE {
            return own_ns;
        }
        let polls = |node: NodeId| self.purposes[node.0].spins && self.purposes[node.0].talks_to_ranks;
        let share: f64 = self
            .graph
            .mixtures
            .get(act.detail)
            .filter(|&(node, _)| polls(node))
            .map(|(_, share)| share)
            .sum();
        own_ns + (share * overlap(&self.span, self.graph.run_of(act)) as f64) as i64
    }

    /// A rank is led by the threads that launch its work or call MPI, and by its main one. A pool only follows.
    fn leads(&self, lane: &Lane) -> bool {
        let is_main =
            self.graph.catalog.get(lane.track.process).is_some_and(|it: Process| it.pid == lane.track.number);
        let calls_mpi =
            |&act: &u32| self.graph.traits_of(self.graph.act(act)).deed == Deed::Wait(WaitKind::Mpi);
        lane.track.kind == TrackKind::Thread && (is_main || lane.launches || lane.acts.iter().any(calls_mpi))
    }

    /// With each rank.
    fn idle_times(&self, is_imported: bool) -> Vec<(i64, i64)> {
        let (graph, span) = (self.graph, &self.span);
        // Its life, its threads' longest sum of waits, and its GPUs' waits.
        let mut times = BTreeMap::<i64, [i64; 3]>::new();
        for (lane, rank) in graph.lanes.iter().filter_map(|lane| Some((lane, lane.rank?))) {
            let (times, acts) =
                (times.entry(rank).or_default(), || lane.acts.iter().map(|&act| graph.act(act)));
            if let Some((first, last)) = acts().next().zip(acts().next_back()).filter(|_| self.leads(lane)) {
                let waits = acts().map(|act| self.waiting_ns(act));
                (times[0], times[1]) =
                    (times[0].max(overlap(span, first.start..last.end)), times[1].max(waits.sum()));
            }
        }
        for &(lane, _, ns) in graph.gpu_waits.iter().filter(|(_, start, _)| span.contains(start)) {
            graph.lanes[lane as usize].rank.inspect(|&rank| add(&mut times.entry(rank).or_default()[2], ns));
        }
        // An imported file begins and ends when its profiler did.
        let absent = |life: i64| if is_imported { 0 } else { span.end - span.start - life };
        times
            .into_iter()
            .map(|(rank, [life, host, gpu])| (absent(life).saturating_add(host.max(gpu)), rank))
            .collect()
    }

    /// Where the rank most exceeds the mean of the others, with both times.
    fn excess(&self, rank: i64, others: i64) -> Option<(Option<String>, Place, [i64; 2])> {
        let (graph, stacks, mut tally) = (self.graph, &self.graph.stacks, Tally::new());
        for lane in graph
            .lanes
            .iter()
            .filter(|it| it.rank.is_some() && (it.track.kind == TrackKind::Stream || self.leads(it)))
        {
            let side = usize::from(lane.rank != Some(rank));
            for act in lane.acts.iter().map(|&act| graph.act(act)) {
                let traits = graph.traits_of(act);
                if !traits.is_work() && act.detail != NONE {
                    tally.add_mixed(
                        side,
                        &graph.mixtures,
                        act.detail,
                        overlap(&self.span, graph.run_of(act)),
                    );
                }
                if !(self.waits_for_ranks(act)
                    || traits.waits_for_gpu()
                    || traits.deed == Deed::Work(Class::Communication))
                {
                    tally.add(side, traits.node, overlap(&self.span, act.start..act.end));
                }
            }
        }
        let mut by_name = BTreeMap::<&str, ([i64; 2], Vec<(NodeId, i64)>)>::new();
        for (side, node, ns) in tally.finish(&graph.mixtures) {
            let kind = stacks.function(node).kind;
            let known_by =
                if kind.is_gpu_work() || kind == CodeKind::Marker { node } else { stacks.origin(node) };
            let (times, nodes) = by_name.entry(&stacks.function(known_by).name).or_default();
            add(&mut times[side], ns);
            nodes.extend((side == 0).then_some((node, ns)));
        }
        let means =
            by_name.into_iter().map(|(name, ([own, rest], nodes))| (name, [own, rest / others], nodes));
        // On crowded cores, whoever runs longest also waits longest for one.
        let doubt = |name| if name == UNEXPLAINED { 4 } else { 1 };
        let (name, times, nodes) =
            means.filter(|it| it.1[0] > it.1[1]).max_by_key(|it| (it.1[0] - it.1[1]) / doubt(it.0))?;
        let name = if name == UNEXPLAINED { "(time off the CPU)" } else { name };
        Some((Some(name.into()), foremost(stacks, nodes), times))
    }
}
