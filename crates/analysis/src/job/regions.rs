//! OpenMP's regions, by where they are in the code.

use std::collections::BTreeMap;

use lanescope_model::StackId;
use lanescope_model::rows::ParallelRegion;
use lanescope_store::{Query, Recording};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::code::known;
use crate::times::add;
use crate::{Frames, Stacks};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RegionSummary {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<i64>,
    pub total_ns: i64,
    pub count: u64,
    /// The most that it had.
    pub threads: i64,
    /// Its time on all its threads, and the part of that at barriers and waiting for tasks.
    pub thread_ns: i64,
    pub waiting_ns: i64,
}

impl RegionSummary {
    pub(crate) fn merge(&mut self, other: &Self) {
        add(&mut self.total_ns, other.total_ns);
        add(&mut self.thread_ns, other.thread_ns);
        add(&mut self.waiting_ns, other.waiting_ns);
        (self.count, self.threads) = (self.count + other.count, self.threads.max(other.threads));
    }
}

pub(super) fn summarize(recording: &Recording) -> Vec<RegionSummary> {
    let mut by_stack = FxHashMap::<StackId, RegionSummary>::default();
    recording.for_each(
        &Query::columns(&["duration_ns", "stack", "threads", "waiting_ns"]),
        |region: ParallelRegion| {
            let ParallelRegion { duration_ns: total_ns, threads, waiting_ns, .. } = region;
            let thread_ns = total_ns.saturating_mul(threads);
            let one = RegionSummary {
                total_ns,
                count: 1,
                threads,
                thread_ns,
                waiting_ns,
                ..RegionSummary::default()
            };
            by_stack.entry(region.stack).or_default().merge(&one);
        },
    );
    let (mut stacks, mut by_place) = (Stacks::new(recording.catalog(), Frames::Telling), BTreeMap::new());
    for (stack, sums) in by_stack {
        let node = stacks.resolve(stack);
        let (function, site) = (stacks.function(node).name.to_string(), stacks.site(node));
        let fresh = RegionSummary {
            function: function.clone(),
            file: known(site.file),
            line: site.line,
            ..RegionSummary::default()
        };
        by_place.entry((function, site.file, site.line)).or_insert(fresh).merge(&sums);
    }
    by_place.into_values().collect()
}
