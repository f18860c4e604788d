//! Waits by function, caller and path.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use lanescope_model::rows::{Wait, WaitKind};
use lanescope_model::{NameId, TrackId};
use serde::{Deserialize, Serialize};

use crate::code::known;
use crate::times::add;
use crate::{NodeId, Profile, sum_of_known, threads};

#[derive(Debug, Serialize, Deserialize)]
pub struct WaitSummary {
    pub name: String,
    pub kind: String,
    /// The innermost Python function, or else the caller.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<i64>,
    pub path: Option<String>,
    pub total_ns: i64,
    pub count: u64,
    pub max_ns: i64,
    pub bytes: Option<i64>,
    #[serde(skip)]
    pub threads: usize,
    /// The part on the program's main thread and on threads that did real work, unlike an idle pool.
    #[serde(skip)]
    pub on_working_threads_ns: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WaitTally {
    duration_ns: i64,
    cpu_ns: i64,
    count: u64,
    max_ns: i64,
    bytes: Option<i64>,
}

impl WaitTally {
    /// Adds `duration_ns` of a wait, and as large a share of the CPU time inside it.
    pub(crate) fn add(&mut self, wait: &Wait, duration_ns: i64) {
        let cpu_ns = cpu_in_part(wait, duration_ns);
        self.merge(&Self { duration_ns, cpu_ns, count: 1, max_ns: duration_ns, bytes: wait.bytes });
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        add(&mut self.duration_ns, other.duration_ns);
        add(&mut self.cpu_ns, other.cpu_ns);
        self.count += other.count;
        self.max_ns = self.max_ns.max(other.max_ns);
        self.bytes = sum_of_known([self.bytes, other.bytes]);
    }

    /// The time in which the thread did not run.
    pub(crate) fn blocked_ns(&self) -> i64 {
        (self.duration_ns - self.cpu_ns).max(0)
    }

    /// In a runtime, spinning is waiting.
    pub(crate) fn wait_ns(&self, kind: WaitKind) -> i64 {
        if kind.may_spin() { self.duration_ns } else { self.blocked_ns() }
    }
}

/// The CPU time in a part of a wait that lasts `part_ns`, taken to be spread evenly.
pub fn cpu_in_part(wait: &Wait, part_ns: i64) -> i64 {
    let cpu_ns = wait.cpu_ns.max(0);
    if (0..wait.duration_ns).contains(&part_ns) {
        (i128::from(cpu_ns) * i128::from(part_ns) / i128::from(wait.duration_ns)) as i64
    } else {
        cpu_ns
    }
}

pub(crate) struct WaitGroup {
    pub(crate) track: TrackId,
    /// The function that waited.
    pub(crate) node: NodeId,
    pub(crate) kind: WaitKind,
    pub(crate) path: NameId,
    pub(crate) tally: WaitTally,
}

pub(crate) fn summarize(profile: &Profile) -> Vec<WaitSummary> {
    let (stacks, working) = (&profile.stacks, threads::working(profile));
    let mut rows = BTreeMap::<_, (WaitTally, WaitTally, BTreeSet<TrackId>)>::new();
    for group in &profile.waits {
        let origin = stacks.origin(stacks.parent(group.node));
        let [name, function] = [group.node, origin].map(|node| &*stacks.function(node).name);
        // Python waits for it in two functions.
        let name = if group.kind == WaitKind::Gil { "the GIL" } else { name };
        let (site, path) = (stacks.site(origin), profile.catalog.name(group.path));
        let (all, on_working, threads) =
            rows.entry((name, group.kind, function, site.file, site.line, path)).or_default();
        all.merge(&group.tally);
        if working.contains(&group.track) {
            on_working.merge(&group.tally);
        }
        threads.insert(group.track);
    }
    let mut waits = Vec::new();
    for ((name, kind, function, file, line, path), (all, on_working, threads)) in rows {
        waits.push(WaitSummary {
            name: name.into(),
            kind: kind.label().into(),
            function: function.into(),
            file: known(file),
            line,
            path: known(path),
            total_ns: all.wait_ns(kind),
            count: all.count,
            max_ns: all.max_ns,
            bytes: all.bytes,
            threads: threads.len(),
            on_working_threads_ns: on_working.wait_ns(kind),
        });
    }
    waits.sort_by_key(|wait| Reverse(wait.total_ns));
    waits
}
