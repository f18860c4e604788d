//! Divides runs among the stacks of CPU samples.
//!
//! A long run has enough samples of its own. Most runs are far shorter than a sample's period, so those of about
//! one length, between the same two places, pool theirs.

use std::collections::BTreeMap;

use lanescope_model::rows::{Sample, SampleKind, TrackKind};
use lanescope_store::{Order, Query, Recording};
use rustc_hash::FxHashMap;

use super::Builder;
use crate::why::graph::{Act, Graph, Index};
use crate::why::places::{UNEXPLAINED, purposes};
use crate::{CodeKind, FunctionId, NodeId};

/// A run is long from this many periods.
const LONG_PERIODS: i64 = 10;

struct Hit {
    act: Index,
    /// In the act, and not in its run.
    is_inside: bool,
    node: NodeId,
    weight_ns: f64,
}

/// Threads that began in the same function.
type Kin = Option<FunctionId>;

#[derive(Default)]
struct Pool {
    kin: Kin,
    is_long: bool,
    wall_ns: f64,
    cpu_ns: f64,
    weights: BTreeMap<NodeId, f64>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Long(Index),
    Short { kin: Kin, between: [NodeId; 2], size: u32 },
}

/// False if there are no samples.
pub(super) fn mix(builder: &mut Builder, recording: &Recording, query: &Query) -> bool {
    // An import may have millions of samples that stand for traced frames, and none of these.
    let mut has_any = !recording.is_imported();
    if !has_any {
        recording.for_each(&Query::columns(&["kind"]), |it: Sample| has_any |= it.kind == SampleKind::Cpu);
    }
    let hits = if has_any { hits(builder, recording, query) } else { Vec::new() };
    let mut weights = Vec::from_iter(hits.iter().map(|hit| hit.weight_ns));
    if weights.is_empty() {
        return !recording.is_imported();
    }
    let period_ns = weights.select_nth_unstable_by(hits.len() / 2, f64::total_cmp).1.max(1.0);
    let graph = &mut builder.graph;
    let mut kins = vec![None; graph.lanes.len()];
    for hit in &hits {
        let kin = &mut kins[graph.act(hit.act).lane as usize];
        *kin = kin.or_else(|| first_function(graph, hit.node));
    }
    let (mut pools, mut absences) = pool(graph, &kins, period_ns);
    for hit in &hits {
        let act = graph.act(hit.act);
        let pool = pools.get_mut(act.detail as usize).filter(|_| !hit.is_inside);
        if pool.as_ref().map_or(is_on_cpu(graph, act), |pool| !pool.is_long) {
            absences.entry(kins[act.lane as usize]).or_default()[1] += hit.weight_ns;
        }
        if let Some(pool) = pool {
            pool.cpu_ns += hit.weight_ns;
            *pool.weights.entry(hit.node).or_default() += hit.weight_ns;
        }
    }
    let mixtures = mixtures(graph, &pools, &absences, period_ns);
    for index in 0..graph.acts.len() {
        let act = graph.acts[index];
        if let Some(&mixture) = mixtures.get(act.detail as usize).filter(|_| !graph.traits_of(&act).is_work())
        {
            graph.acts[index].detail = mixture;
        }
    }
    graph.overhead_in_calls = overhead_in_calls(graph, &hits);
    true
}

fn hits(builder: &mut Builder, recording: &Recording, query: &Query) -> Vec<Hit> {
    // A thread's last sample comes as it ends, which may be as the window does.
    let window = query.window.clone().map(|window| window.start..window.end.saturating_add(1));
    let query = Query { window, columns: Some(&["kind", "weight_ns", "stack"]), ..query.clone() };
    let (mut hits, mut places) = (Vec::new(), vec![0; builder.graph.lanes.len()]);
    for sample in recording.ordered(&query, Order::Forwards).filter(|it: &Sample| it.kind == SampleKind::Cpu)
    {
        let Some(lane) = builder.lane_of_kind(sample.track, TrackKind::Thread) else { continue };
        let (graph, place) = (&mut builder.graph, &mut places[lane as usize]);
        let (acts, at) = (&graph.lanes[lane as usize].acts, graph.time(sample.start_ns));
        while *place + 1 < acts.len() && graph.act(acts[*place]).end < at {
            *place += 1;
        }
        if let Some(&act) = acts.get(*place) {
            let is_inside = (graph.act(act).start + 1..=graph.act(act).end).contains(&at);
            let (node, weight_ns) = (graph.stacks.resolve(sample.stack), sample.weight_ns.max(0) as f64);
            hits.push(Hit { act, is_inside, node, weight_ns });
        }
    }
    hits
}

fn is_on_cpu(graph: &Graph, act: &Act) -> bool {
    graph.traits_of(act).is_launch()
}

fn first_function(graph: &Graph, node: NodeId) -> Kin {
    let is_programs = |&node: &NodeId| {
        let function = graph.stacks.function(node);
        function.kind != CodeKind::Marker && !function.is_in_start_up_library()
    };
    graph.stacks.outwards(node).filter(is_programs).last().map(|node| graph.stacks.site(node).function)
}

/// Leaves each run's pool in its act. With the pools comes each kin's wall time in short runs and launches.
fn pool(graph: &mut Graph, kins: &[Kin], period_ns: f64) -> (Vec<Pool>, FxHashMap<Kin, [f64; 2]>) {
    let (mut pools, mut numbers) = (Vec::<Pool>::new(), FxHashMap::default());
    let mut walls = vec![0; graph.lanes.len()];
    for index in 0..graph.acts.len() {
        let (act, kin) = (graph.acts[index], kins[graph.acts[index].lane as usize]);
        let run = graph.run_of(&act);
        walls[act.lane as usize] += if is_on_cpu(graph, &act) { act.end - act.start } else { 0 };
        if graph.traits_of(&act).is_work() || run.is_empty() {
            continue;
        }
        let (ns, node) = (run.end - run.start, |act| graph.traits_of(act).node);
        let is_long = ns as f64 >= LONG_PERIODS as f64 * period_ns;
        let between = [node(graph.act(act.previous)), node(&act)];
        let key = if is_long {
            Key::Long(index as Index)
        } else {
            Key::Short { kin, between, size: ns.ilog2() / 3 }
        };
        let number = *numbers.entry(key).or_insert(pools.len());
        if number == pools.len() {
            pools.push(Pool { kin, is_long, ..Pool::default() });
        }
        pools[number].wall_ns += ns as f64;
        walls[act.lane as usize] += if is_long { 0 } else { ns };
        graph.acts[index].detail = number as Index;
    }
    let mut times = FxHashMap::<Kin, [f64; 2]>::default();
    kins.iter().zip(walls).for_each(|(&kin, ns)| times.entry(kin).or_default()[0] += ns as f64);
    (pools, times)
}

/// A pool may lack samples by chance. So it counts as off the CPU only as far as its kin's totals bear that out.
fn mixtures(
    graph: &mut Graph,
    pools: &[Pool],
    times: &FxHashMap<Kin, [f64; 2]>,
    period_ns: f64,
) -> Vec<Index> {
    let unexplained = graph.stacks.leaf(NodeId::ROOT, CodeKind::Marker, UNEXPLAINED);
    let lack = |pool: &Pool| (pool.wall_ns - pool.cpu_ns).max(0.0);
    let mut lacks = FxHashMap::<Kin, f64>::default();
    pools
        .iter()
        .filter(|pool| !pool.is_long)
        .for_each(|pool| *lacks.entry(pool.kin).or_default() += lack(pool));
    let mixture = |pool: &Pool| {
        let absent_ns = if pool.is_long {
            Some(lack(pool)).filter(|&ns| ns > 2.0 * period_ns).unwrap_or(0.0)
        } else {
            let [wall_ns, cpu_ns] = times[&pool.kin];
            let chance_ns = (wall_ns * period_ns).sqrt();
            lack(pool) * ((wall_ns - cpu_ns - chance_ns) / lacks[&pool.kin].max(1.0)).clamp(0.0, 1.0)
        };
        // A thread that ends before its first sample has one of its first function alone.
        let is_real =
            |&(&node, _): &(&NodeId, &f64)| graph.stacks.parent(node) != NodeId::ROOT || pool.is_long;
        let has_real = pool.weights.iter().any(|weight| is_real(&weight));
        let kept = || pool.weights.iter().filter(|weight| is_real(weight) || !has_real);
        let scale = (pool.wall_ns - absent_ns) / kept().map(|(_, ns)| ns).sum::<f64>().max(1.0);
        let mut weights = Vec::from_iter(kept().map(|(&node, ns)| (node, ns * scale)));
        if !weights.is_empty() || absent_ns > pool.wall_ns / 2.0 {
            weights.push((unexplained, absent_ns));
        }
        weights
    };
    let weights = Vec::from_iter(pools.iter().map(mixture));
    weights.iter().map(|weights| graph.mixtures.add(weights)).collect()
}

fn overhead_in_calls(graph: &Graph, hits: &[Hit]) -> f64 {
    let (purposes, mut sums) = (purposes(&graph.stacks), [0.0; 2]);
    for hit in hits.iter().filter(|hit| hit.is_inside) {
        if is_on_cpu(graph, graph.act(hit.act)) {
            sums[usize::from(purposes[hit.node.0].is_profiler)] += hit.weight_ns;
        }
    }
    sums[1] / (sums[0] + sums[1]).max(1.0)
}
