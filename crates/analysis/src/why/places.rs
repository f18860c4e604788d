//! What a stack says about its purpose, and the line that a user knows it by.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::code::known;
use crate::times::add;
use crate::{CodeKind, Function, NodeId, Stacks, base_name};

pub(super) const UNEXPLAINED: &str = "(unexplained)";

const SPINNERS: [&str; 16] = [
    "MPI_Test",
    "PMPI_Test",
    "MPI_Iprobe",
    "PMPI_Iprobe",
    "pthread_spin_lock",
    "sched_yield",
    "__sched_yield",
    "do_spin",
    "gomp_barrier_wait",
    "gomp_team_barrier_wait",
    "__kmp_wait",
    "opal_progress",
    "cuStreamQuery",
    "cuEventQuery",
    "hipStreamQuery",
    "hipEventQuery",
];

/// What `torch.distributed` answers by itself. Libraries ask these in programs with no ranks too.
const LOCAL_QUESTIONS: [&str; 4] = ["is_", "get_", "_get_", "_World"];

/// Each holds for all that a function calls.
#[derive(Clone, Copy, Default)]
pub(super) struct Purpose {
    pub(super) loads_input: bool,
    pub(super) talks_to_ranks: bool,
    pub(super) is_profiler: bool,
    pub(super) spins: bool,
    pub(super) is_unexplained: bool,
}

pub(super) fn is_loader_label(label: &str) -> bool {
    label.starts_with("enumerate(DataLoader)")
}

impl Purpose {
    fn under(self, Function { name, kind, file, .. }: &Function) -> Self {
        let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        let is_loader =
            ["torch/utils/data/", "tensorflow/python/data/"].iter().any(|folder| file.contains(folder));
        Self {
            loads_input: self.loads_input || is_loader || is_loader_label(name),
            talks_to_ranks: self.talks_to_ranks
                || starts(&["MPI_", "PMPI_", "c10d::", "gloo:"])
                || file.ends_with("distributed_c10d.py") && !starts(&LOCAL_QUESTIONS),
            is_profiler: self.is_profiler || *kind == CodeKind::Marker && name == "(lanescope)",
            spins: self.spins || starts(&SPINNERS),
            is_unexplained: *kind == CodeKind::Marker && name == UNEXPLAINED,
        }
    }
}

/// By node.
pub(super) fn purposes(stacks: &Stacks) -> Vec<Purpose> {
    let mut purposes = vec![Purpose::default()];
    for node in stacks.all() {
        purposes.push(purposes[stacks.parent(node).0].under(stacks.function(node)));
    }
    // The vendor's tracer and OpenMP's runtimes, which have no symbols, count only where they are themselves running.
    for node in stacks.all() {
        let (purpose, library) = (&mut purposes[node.0], base_name(stacks.function(node).module));
        purpose.is_profiler |= library.starts_with("libcupti");
        purpose.spins |= ["libgomp", "libomp", "libiomp"].iter().any(|runtime| library.starts_with(runtime));
    }
    purposes
}

/// The innermost line of the user's own code, or else the nearest thing to one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<i64>,
}

#[derive(Debug, Serialize)]
pub struct PlaceTime {
    #[serde(flatten)]
    pub place: Place,
    pub ns: i64,
}

impl Place {
    fn of(stacks: &Stacks, node: NodeId) -> Self {
        let is_code = |&node: &NodeId| {
            let kind = stacks.function(node).kind;
            !kind.is_gpu_work() && !matches!(kind, CodeKind::Marker | CodeKind::Wait)
        };
        let Some(origin) = stacks.outwards(node).find(is_code).map(|code| stacks.origin(code)) else {
            return Self::default();
        };
        let site = stacks.site(origin);
        Self { function: known(&stacks.function(origin).name), file: known(site.file), line: site.line }
    }
}

/// The largest first.
pub(super) fn by_place(stacks: &Stacks, times: impl IntoIterator<Item = (NodeId, i64)>) -> Vec<PlaceTime> {
    let mut sums = BTreeMap::new();
    times.into_iter().for_each(|(node, ns)| add(sums.entry(Place::of(stacks, node)).or_default(), ns));
    let mut rows = Vec::from_iter(sums.into_iter().map(|(place, ns)| PlaceTime { place, ns }));
    rows.sort_by_key(|row| Reverse(row.ns));
    rows
}

/// Only the user's own lines, if there are any.
pub(super) fn by_own_place(
    stacks: &Stacks,
    times: impl IntoIterator<Item = (NodeId, i64)>,
) -> Vec<PlaceTime> {
    let (own, others): (Vec<_>, Vec<_>) =
        times.into_iter().partition(|&(node, _)| stacks.innermost_own(node).is_some());
    by_place(stacks, if own.is_empty() { others } else { own })
}

pub(super) fn foremost(stacks: &Stacks, times: impl IntoIterator<Item = (NodeId, i64)>) -> Place {
    let mut places = by_own_place(stacks, times).into_iter().map(|row| row.place);
    places.find(|place| place.function.is_some()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_whether_there_are_ranks_is_not_talking_to_them() {
        let talks = |name: &'static str| {
            let (kind, file) = (CodeKind::Python, "torch/distributed/distributed_c10d.py");
            Purpose::default().under(&Function { name: name.into(), kind, file, module: "" }).talks_to_ranks
        };
        assert_eq!(["is_initialized", "_WorldMeta.WORLD", "all_reduce"].map(talks), [false, false, true]);
    }
}
