//! What to fix first. Each suspect is taken out of the graph, and the replay says what that would gain.

mod gpu;
mod host;
mod ranks;

use std::collections::BTreeMap;

use lanescope_store::Recording;
use serde::Serialize;

use super::graph::{Graph, Traits};
use super::idle::Idleness;
use super::path::{Path, PathKind};
use super::places::{Place, Purpose, foremost};
use super::replay::{Change, Effect, Scope, replay, unprofiled_ns};
use crate::times::add;
use crate::{MeasuredKernel, NodeId};

const MOST: usize = 5;
/// A smaller gain is within the error of a prediction.
const LEAST_GAIN: f64 = 0.05;
/// Nor is anything worth fixing for less than this.
const LEAST_GAIN_NS: i64 = 1_000_000;
/// What happens less often than this, and not in most steps, is set-up.
const REPEATED: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    LaunchBound,
    Synchronization,
    Input,
    PageableCopies,
    ExposedCopies,
    Allocation,
    Communication,
    Straggler,
    HostWork,
    FileIo,
    CpuQuota,
    LockContention,
    Gil,
    Throttling,
    Divergence,
    MemoryBound,
}

impl Fault {
    pub fn title(self) -> &'static str {
        match self {
            Self::LaunchBound => "The GPU waits for launches",
            Self::Synchronization => "A synchronisation empties the GPU's queue",
            Self::Input => "The input pipeline is too slow",
            Self::PageableCopies => "Copies go through pageable memory",
            Self::ExposedCopies => "Copies are not hidden",
            Self::Allocation => "GPU memory is allocated in the loop",
            Self::Communication => "Communication is not hidden",
            Self::Straggler => "One rank holds the others up",
            Self::HostWork => "The GPU waits while the host computes",
            Self::FileIo => "File I/O holds the program up",
            Self::CpuQuota => "The CPU quota stops the program",
            Self::LockContention => "Threads queue for a lock",
            Self::Gil => "Threads queue for the GIL",
            Self::Throttling => "The GPU is throttled",
            Self::Divergence => "A kernel leaves lanes idle",
            Self::MemoryBound => "A kernel is bound by memory",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Fault,
    #[serde(flatten)]
    pub place: Place,
    pub kernel: Option<String>,
    pub evidence: String,
    pub change: String,
    /// The share of the judged time that the change would save, and the time that would be left.
    pub gain: f64,
    pub predicted_ns: i64,
}

/// The time that findings are about.
#[derive(Debug, Serialize)]
pub struct Judged {
    /// From the start of the recording.
    pub start_ns: i64,
    pub ns: i64,
    /// The same without lanescope's own overhead.
    pub unprofiled_ns: i64,
    /// Its critical path.
    pub by_kind: BTreeMap<PathKind, i64>,
    /// How many steps that is, if it is steps.
    pub steps: Option<usize>,
}

/// A finding before its gain is known.
struct Suspect {
    fault: Fault,
    place: Place,
    kernel: Option<String>,
    evidence: String,
    remedy: String,
    change: Change,
    /// No more than this can be gained, whatever the replay says.
    most_ns: i64,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    count: u64,
    ns: i64,
}

pub(super) struct Case<'c> {
    pub(super) recording: &'c Recording,
    pub(super) graph: &'c Graph<'c>,
    pub(super) purposes: &'c [Purpose],
    pub(super) measured: &'c [MeasuredKernel],
    pub(super) unprofiled: &'c Change,
    pub(super) scope: &'c Scope,
    pub(super) steps: Option<usize>,
}

struct Inquiry<'c> {
    case: &'c Case<'c>,
    graph: &'c Graph<'c>,
    whole_ns: i64,
    /// By traits, in the scope.
    usage: Vec<Usage>,
    path: Path,
    idle: Idleness,
}

pub(super) fn find(case: &Case) -> (Vec<Finding>, Judged) {
    let (graph, span) = (case.graph, case.scope.span(case.graph));
    let mut usage = vec![Usage::default(); graph.traits.len()];
    for act in graph.acts.iter().filter(|act| act.end > span.start && act.start < span.end) {
        let usage = &mut usage[act.traits as usize];
        usage.count += 1;
        add(&mut usage.ns, act.end.min(span.end) - act.start.max(span.start));
    }
    let (path, idle) = lanescope_store::both(
        || Path::of(graph, case.scope, case.purposes, |_| {}),
        || Idleness::of(graph, span.clone(), case.purposes),
    );
    let inquiry = Inquiry { case, graph, whole_ns: span.end - span.start, usage, path, idle };
    let time_with = |change: &Change| replay(graph, case.scope, change);
    let baseline_ns = unprofiled_ns(graph, case.scope, case.unprofiled);
    let judge = |suspect: Suspect, before_ns: i64| {
        let Suspect { fault: kind, place, kernel, evidence, remedy: change, .. } = suspect;
        let saved_ns = (before_ns - time_with(&suspect.change)).min(suspect.most_ns);
        let (gain, predicted_ns) = (saved_ns as f64 / baseline_ns.max(1) as f64, baseline_ns - saved_ns);
        let finding = Finding { kind, place, kernel, evidence, change, gain, predicted_ns };
        (gain >= LEAST_GAIN && saved_ns >= LEAST_GAIN_NS).then_some(finding)
    };
    let suspects = gpu::SUSPECTS
        .iter()
        .chain(host::SUSPECTS)
        .chain(ranks::SUSPECTS)
        .filter_map(|suspect| suspect(&inquiry));
    let mut findings = Vec::from_iter(suspects.filter_map(|suspect| judge(suspect, baseline_ns)));
    // A drained queue makes any loop look bound by launches, so that is judged with the drains mended.
    if let Some((suspect, mended)) = gpu::launches(&inquiry) {
        findings.extend(judge(suspect, mended.as_ref().map_or(baseline_ns, time_with)));
    }
    findings.sort_by_key(|finding| finding.predicted_ns);
    findings.truncate(MOST);
    let start_ns = (graph.window.start + span.start).saturating_sub(case.recording.span_ns().start);
    let mut by_kind = BTreeMap::new();
    inquiry.path.times.iter().for_each(|&((kind, _), _, ns)| add(by_kind.entry(kind).or_default(), ns));
    let (ns, unprofiled_ns, steps) = (inquiry.whole_ns, baseline_ns, case.steps);
    (findings, Judged { start_ns, ns, unprofiled_ns, by_kind, steps })
}

impl Inquiry<'_> {
    /// The traits that occur in the scope, by their places.
    fn those(&self, is_chosen: impl Fn(&Traits) -> bool) -> Vec<usize> {
        (0..self.usage.len())
            .filter(|&it| self.usage[it].count > 0 && is_chosen(&self.graph.traits[it]))
            .collect()
    }

    fn repeated(&self, is_chosen: impl Fn(&Traits) -> bool) -> Vec<usize> {
        let least = self.case.steps.map_or(REPEATED, |steps| REPEATED.min(steps.div_ceil(2) as u64));
        let mut traits = self.those(is_chosen);
        traits.retain(|&it| self.usage[it].count >= least);
        traits
    }

    fn total(&self, traits: &[usize]) -> Usage {
        let add = |sum: Usage, &it: &usize| Usage {
            count: sum.count + self.usage[it].count,
            ns: sum.ns.saturating_add(self.usage[it].ns),
        };
        traits.iter().fold(Usage::default(), add)
    }

    fn node(&self, traits: usize) -> NodeId {
        self.graph.traits[traits].node
    }

    fn place(&self, traits: &[usize]) -> Place {
        foremost(&self.graph.stacks, traits.iter().map(|&it| (self.node(it), self.usage[it].ns)))
    }

    fn percent(&self, ns: i64) -> String {
        format!("{:.0}%", 100.0 * ns as f64 / self.whole_ns.max(1) as f64)
    }

    /// `are 12 waits a step`, or the same with the count.
    fn how_often(&self, count: u64, one: &str, many: &str) -> String {
        match self.case.steps.map(|steps| (count as f64 / steps as f64).round() as u64) {
            Some(1) => format!("is 1 {one} a step"),
            Some(each @ 2..) => format!("are {each} {many} a step"),
            _ if count == 1 => format!("is 1 {one}"),
            _ => format!("are {count} {many}"),
        }
    }

    /// Whether this much time could make a finding, which saves replays.
    fn matters(&self, ns: i64) -> bool {
        ns as f64 >= LEAST_GAIN / 2.0 * self.whole_ns as f64 && ns > 0
    }

    fn suspect(&self, fault: Fault, place: Place, evidence: String, remedy: &str) -> Suspect {
        let change = self.case.unprofiled.clone();
        Suspect { fault, place, kernel: None, evidence, remedy: remedy.into(), change, most_ns: i64::MAX }
    }
}

impl Suspect {
    fn with(mut self, traits: &[usize], effect: Effect) -> Self {
        traits.iter().for_each(|&it| self.change.effects[it] = effect);
        self
    }
}
