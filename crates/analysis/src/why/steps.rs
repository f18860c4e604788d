//! The steps of a run, each timed until its GPU work is done.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use lanescope_model::rows::Role;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::build::LabelledSteps;
use super::graph::{Act, Deed, Graph, Index, NONE};
use super::path::{Path, PathKind};
use super::places::{Purpose, foremost};
use super::replay::Scope;
use crate::base_name;
use crate::diff::LEAST_STEP_NS;

/// With no label, a launch must recur this often to mark steps.
const LEAST_RECURRENCES: usize = 5;
/// The first steps are warm-up for as long as they take this many times the median.
const WARM_UP_RATIO: f64 = 1.3;
const DIFFERENCES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepSource {
    Label,
    Graph,
    /// A launch that comes once in each turn of a loop.
    Launch,
}

/// All but the first four are of the steps after the warm-up.
#[derive(Debug, Serialize)]
pub struct StepTimes {
    pub found_by: StepSource,
    /// The labels' pattern, or the launch's line.
    pub name: String,
    pub warm_up_count: usize,
    pub warm_up_ns: i64,
    pub count: usize,
    pub p50_ns: i64,
    pub p99_ns: i64,
    pub worst_ns: i64,
    /// From 1, with the warm-up.
    pub worst_step: usize,
    /// What the worst step's path has more of than the median step's.
    pub worst_has_more: Vec<Excess>,
}

#[derive(Debug, Serialize)]
pub struct Excess {
    pub name: String,
    pub kind: PathKind,
    pub ns: i64,
}

struct Step {
    /// From its start or the finish of the one before, whichever is later.
    span: Range<i64>,
    /// Its end on the host, and the last of its work.
    last_acts: [Index; 2],
}

pub(super) struct Steps {
    found_by: StepSource,
    pub(super) name: String,
    all: Vec<Step>,
    warm_up: usize,
}

impl Steps {
    pub(super) fn find(graph: &Graph, labelled: Option<LabelledSteps>) -> Option<Self> {
        let (found_by, name, steps) = match labelled {
            Some(steps) => (StepSource::Label, steps.pattern.clone(), steps),
            None => recurring(graph)?,
        };
        let mut last_work = vec![NONE; steps.spans.len()];
        let process = graph.lanes[steps.lane as usize].track.process;
        for (index, work) in graph.works().filter(|(_, work)| work.detail != NONE) {
            let launch = graph.act(work.detail);
            let step = steps.spans.partition_point(|span| span.end <= launch.start);
            let is_inside = steps.spans.get(step).is_some_and(|span| span.start <= launch.start);
            if is_inside
                && graph.lane_of(launch).track.process == process
                && (last_work[step] == NONE || graph.act(last_work[step]).end <= work.end)
            {
                last_work[step] = index;
            }
        }
        let (mut all, mut finish) = (Vec::new(), 0);
        for ((span, &host), work) in steps.spans.iter().zip(&steps.ends).zip(last_work) {
            let (start, last_acts) = (span.start.max(finish), [host, if work == NONE { host } else { work }]);
            finish = last_acts.iter().fold(start, |end, &act| end.max(graph.act(act).end));
            all.push(Step { span: start..finish, last_acts });
        }
        let length = |step: &Step| step.span.end - step.span.start;
        let mut lengths = Vec::from_iter(all.iter().map(length));
        let median = *lengths.select_nth_unstable(Some(all.len() / 2).filter(|_| !all.is_empty())?).1;
        // A profiler that stops inside a step leaves a stump.
        if all.len() > 1 {
            all.pop_if(|last| length(last) < median / 10);
        }
        let is_slow = |step: &&Step| length(step) as f64 > WARM_UP_RATIO * median as f64;
        let warm_up = all.iter().take(all.len() / 2).take_while(is_slow).count();
        (found_by == StepSource::Label || median >= LEAST_STEP_NS).then_some(Self {
            found_by,
            name,
            all,
            warm_up,
        })
    }

    pub(super) fn are_labelled(&self) -> bool {
        self.found_by == StepSource::Label
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    pub(super) fn steady_count(&self) -> usize {
        self.all.len() - self.warm_up
    }

    /// From 0.
    pub(super) fn scope_of(&self, step: usize) -> Option<Scope> {
        self.all.get(step).map(|step| Scope { start: step.span.start, last_acts: step.last_acts.into() })
    }

    /// All that follow the warm-up, and what lies between them.
    pub(super) fn steady(&self) -> Scope {
        Scope {
            start: self.all[self.warm_up].span.start,
            last_acts: self.all[self.all.len() - 1].last_acts.into(),
        }
    }

    pub(super) fn times(&self, graph: &Graph, purposes: &[Purpose]) -> StepTimes {
        let length = |step: usize| self.all[step].span.end - self.all[step].span.start;
        let mut order = Vec::from_iter(self.warm_up..self.all.len());
        order.sort_by_key(|&step| length(step));
        let at = |percent: usize| order[(order.len() * percent).div_ceil(100) - 1];
        let mut excess = BTreeMap::<_, i64>::new();
        for (step, sign) in [(at(100), 1), (at(50), -1)] {
            let paths = self.scope_of(step).map(|scope| Path::of(graph, &scope, purposes, |_| {}));
            for part in paths.into_iter().flat_map(|path| path.parts(graph, true)) {
                *excess.entry((part.name, part.kind)).or_default() += sign * part.ns;
            }
        }
        let least_ns = ((length(at(100)) - length(at(50))) / 10).max(1);
        let excess = excess.into_iter().map(|((name, kind), ns)| Excess { name, kind, ns });
        let mut worst_has_more = Vec::from_iter(excess.filter(|excess| excess.ns >= least_ns));
        worst_has_more.sort_by_key(|excess| Reverse(excess.ns));
        worst_has_more.truncate(DIFFERENCES);
        StepTimes {
            found_by: self.found_by,
            name: self.name.clone(),
            warm_up_count: self.warm_up,
            warm_up_ns: (0..self.warm_up).map(length).sum(),
            count: order.len(),
            p50_ns: length(at(50)),
            p99_ns: length(at(99)),
            worst_ns: length(at(100)),
            worst_step: at(100) + 1,
            worst_has_more,
        }
    }
}

/// Of the launches that recur throughout the longest loop, the rarest comes once a turn.
fn recurring(graph: &Graph) -> Option<(StepSource, String, LabelledSteps)> {
    // A launch is known by its first work, whose stack has its line and its kernel.
    let first_works =
        || graph.works().filter(|(_, work)| graph.launch_edge(work).is_some()).map(|(_, work)| work);
    let key = |work: &Act| (graph.traits_of(work).node, graph.act(work.detail).lane);
    let mut seen = FxHashMap::<_, (usize, Range<i64>, Index)>::default();
    for work in first_works() {
        let at = graph.act(work.detail).start;
        let (count, hull, last) = seen.entry(key(work)).or_insert((0, at..at, NONE));
        *count += usize::from(std::mem::replace(last, work.detail) != work.detail);
        hull.end = hull.end.max(at);
    }
    seen.retain(|_, (count, ..)| *count >= LEAST_RECURRENCES);
    let longest = seen.values().map(|(_, hull, _)| hull.end - hull.start).max()?;
    let lasting = seen.iter().filter(|(_, (_, hull, _))| hull.end - hull.start >= longest / 10 * 7);
    let is_graph = |launch| graph.traits_of(graph.act(launch)).deed == Deed::Call(Role::LaunchGraph);
    let (&chosen, &(.., last)) =
        lasting.min_by_key(|(key, (count, hull, last))| (!is_graph(*last), *count, hull.start, *key))?;
    let mut launches =
        Vec::from_iter(first_works().filter(|work| key(work) == chosen).map(|work| work.detail));
    launches.sort_unstable();
    launches.dedup();
    is_a_loop(graph, &launches).then_some(())?;
    let spans = launches.windows(2).map(|pair| graph.act(pair[0]).start..graph.act(pair[1]).start).collect();
    let place = foremost(&graph.stacks, [(chosen.0, 1)]);
    let name = match (place.file, place.line) {
        (Some(file), Some(line)) => format!("{}:{line}", base_name(&file)),
        _ => graph.stacks.function(graph.traits_of(graph.act(last)).node).name.to_string(),
    };
    let steps = LabelledSteps { pattern: String::new(), lane: chosen.1, spans, ends: launches.split_off(1) };
    Some((if is_graph(last) { StepSource::Graph } else { StepSource::Launch }, name, steps))
}

/// Whether most turns between these launches hold about as much work, and together they hold most of the process's.
fn is_a_loop(graph: &Graph, launches: &[Index]) -> bool {
    let process = |launch| graph.lane_of(graph.act(launch)).track.process;
    let mut turns = vec![(0i64, 0i64); launches.len() + 1];
    for (_, work) in
        graph.works().filter(|(_, it)| it.detail != NONE && process(it.detail) == process(launches[0]))
    {
        let (count, ns) = &mut turns[launches.partition_point(|&launch| launch <= work.detail)];
        (*count, *ns) = (*count + 1, ns.saturating_add(work.end - work.start));
    }
    let outside_ns = turns.remove(0).1.saturating_add(turns.pop().map_or(0, |last| last.1));
    turns.sort_unstable();
    let usual = turns[turns.len() / 2].0;
    let alike = turns.iter().filter(|turn| (turn.0 - usual).abs() <= usual / 10).count();
    3 * alike >= 2 * turns.len()
        && turns.iter().fold(0, |sum: i64, turn| sum.saturating_add(turn.1)) >= outside_ns
}
