//! Time by function and by line.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::code::known;
use crate::times::add;
use crate::{CodeKind, Measured, NodeId, Profile, SiteId, Times};

#[derive(Debug, Serialize, Deserialize)]
pub struct FunctionSummary {
    pub name: String,
    #[serde(flatten)]
    pub time: CodeTime,
    pub file: Option<String>,
    pub module: Option<String>,
    pub python: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LineSummary {
    pub file: String,
    pub line: i64,
    pub function: String,
    #[serde(flatten)]
    pub time: CodeTime,
}

/// All but the self times include what the code called. Lists are sorted by the fields in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CodeTime {
    pub self_ns: Option<i64>,
    pub total_ns: Option<i64>,
    pub gpu_ns: Option<i64>,
    pub wait_ns: Option<i64>,
    pub real_time_ns: Option<i64>,
    pub self_real_time_ns: Option<i64>,
}

/// A line of the user's own code, and the time for which it is the innermost such line.
#[derive(Debug)]
pub struct OwnLine {
    pub file: String,
    pub line: Option<i64>,
    pub function: String,
    pub times: Times,
    /// The part of the CPU time that is in the line itself, and not in libraries.
    pub self_ns: i64,
}

pub(crate) fn functions(profile: &Profile) -> Vec<FunctionSummary> {
    let mut functions = Vec::new();
    for (id, time) in roll_up(profile, |node| profile.stacks.site(node).function) {
        let function = profile.stacks.function_by_id(id);
        // A marker is listed only so that self times add up.
        if !function.kind.is_gpu_work() && (function.kind != CodeKind::Marker || time.self_ns > Some(0)) {
            functions.push(FunctionSummary {
                name: function.name.to_string(),
                time,
                file: known(function.file),
                module: known(function.module),
                python: function.kind == CodeKind::Python,
            });
        }
    }
    functions
        .sort_by(|a, b| (b.time, &a.name, &a.file, &a.module).cmp(&(a.time, &b.name, &b.file, &b.module)));
    functions
}

pub(crate) fn lines(profile: &Profile) -> Vec<LineSummary> {
    let summarize = |(id, time)| {
        let site = profile.stacks.site_by_id(id);
        let function = profile.stacks.function_by_id(site.function).name.to_string();
        Some(LineSummary { file: known(site.file)?, line: site.line?, function, time })
    };
    let mut lines: Vec<_> =
        roll_up(profile, |node| profile.stacks.site_id(node)).filter_map(summarize).collect();
    lines.sort_by(|a, b| (b.time, &a.file, a.line, &a.function).cmp(&(a.time, &b.file, b.line, &b.function)));
    lines
}

pub(crate) fn own_lines(profile: &Profile) -> Vec<OwnLine> {
    let (stacks, mut totals) = (&profile.stacks, FxHashMap::<SiteId, (Times, i64)>::default());
    for (&(_, node), &times) in &profile.entries {
        if let Some(own) = stacks.innermost_own(node) {
            let (total, self_ns) = totals.entry(stacks.site_id(own)).or_default();
            *total += times;
            add(self_ns, if own == node { times.cpu_ns } else { 0 });
        }
    }
    let summarize = |(id, (times, self_ns))| {
        let site = stacks.site_by_id(id);
        let function = stacks.function_by_id(site.function).name.to_string();
        OwnLine { file: site.file.into(), line: site.line, function, times, self_ns }
    };
    let mut lines: Vec<_> = totals.into_iter().map(summarize).collect();
    lines.sort_by_key(|line| (Reverse((line.times.gpu_ns, line.times.cpu_ns)), line.line));
    lines
}

/// Sums by key. A key that is twice in a stack, as in a recursion, gets the time once.
fn roll_up<K: Copy + Eq + Hash>(
    profile: &Profile,
    key: impl Fn(NodeId) -> K,
) -> impl Iterator<Item = (K, CodeTime)> {
    #[derive(Default)]
    struct Sum {
        own: Times,
        total: Times,
        open: usize,
    }
    enum Step {
        Enter(NodeId),
        Leave(NodeId),
    }
    let (own, totals) = (profile.self_times(), profile.total_times());
    let children =
        |node| profile.stacks.children(node).filter(|child| !totals[child.0].is_blank()).map(Step::Enter);
    let (mut sums, mut steps) = (FxHashMap::<K, Sum>::default(), Vec::from_iter(children(NodeId::ROOT)));
    while let Some(step) = steps.pop() {
        match step {
            Step::Enter(node) => {
                let sum = sums.entry(key(node)).or_default();
                sum.own += own[node.0];
                if sum.open == 0 {
                    sum.total += totals[node.0];
                }
                sum.open += 1;
                steps.push(Step::Leave(node));
                steps.extend(children(node));
            }
            Step::Leave(node) => sums.entry(key(node)).or_default().open -= 1,
        }
    }
    let Measured { cpu, wait, gpu, real_time } = profile.measured;
    sums.into_iter().map(move |(key, Sum { own, total, .. })| {
        let time = CodeTime {
            self_ns: cpu.then_some(own.cpu_ns),
            total_ns: cpu.then_some(total.cpu_ns),
            gpu_ns: gpu.then_some(total.gpu_ns),
            wait_ns: wait.then_some(total.wait_ns),
            real_time_ns: real_time.then_some(total.real_time_ns),
            self_real_time_ns: real_time.then_some(own.real_time_ns),
        };
        (key, time)
    })
}
