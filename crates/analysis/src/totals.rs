//! Counts and total times by name.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use lanescope_model::rows::{
    Call, Collective, Fate, Mark, MemoryKind, Range, RangeKind, Role, Transfer, UnfinishedLaunch,
};
use lanescope_model::{Catalog, NameId, PathId};
use lanescope_store::{Query, Recording};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::times::add;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Total {
    pub(crate) count: u64,
    pub(crate) total_ns: i64,
    pub(crate) max_ns: i64,
    /// How many were unfinished.
    open: u64,
}

impl Total {
    pub(crate) fn of(count: u64, total_ns: i64, max_ns: i64) -> Self {
        Self { count, total_ns, max_ns, open: 0 }
    }

    #[inline]
    pub(crate) fn add(&mut self, ns: i64) {
        self.add_span(ns, false);
    }

    #[inline]
    fn add_span(&mut self, ns: i64, unfinished: bool) {
        self.merge(Self { count: 1, total_ns: ns, max_ns: ns, open: unfinished.into() });
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.open += other.open;
    }
}

/// Joins the ids that parts have for one text, and puts the largest total first.
fn by_text(totals: FxHashMap<NameId, Total>, catalog: &Catalog) -> Vec<(&str, Total)> {
    let mut merged = BTreeMap::<_, Total>::new();
    totals.into_iter().for_each(|(name, total)| merged.entry(catalog.name(name)).or_default().merge(total));
    let mut sorted = Vec::from_iter(merged);
    sorted.sort_by_key(|(_, total)| Reverse((total.total_ns, total.count)));
    sorted
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RangeSummary {
    pub name: String,
    pub total_ns: i64,
    pub count: u64,
    pub max_ns: i64,
    /// How many of them never ended.
    pub unfinished: u64,
    /// The weight of the CPU-time samples taken inside it.
    pub cpu_ns: Option<i64>,
    /// The summed durations of the GPU work launched, or captured, inside it.
    pub gpu_ns: Option<i64>,
    /// The part of `gpu_ns` that another thread launched, and that was matched to the range by time.
    pub estimated_gpu_ns: Option<i64>,
}

/// GPU time by the ranges open at the launch, and those open at the capture.
pub(crate) type GpuTimeByPath = FxHashMap<[PathId; 2], Total>;

pub(crate) fn ranges(
    recording: &Recording,
    cpu_time: Option<&FxHashMap<PathId, i64>>,
    gpu_time: Option<&GpuTimeByPath>,
) -> Vec<RangeSummary> {
    let (catalog, mut totals) = (recording.catalog(), FxHashMap::<_, Total>::default());
    let mut tasks = BTreeSet::new();
    recording.for_each(&Query::columns(&["name", "duration_ns", "unfinished", "kind"]), |range: Range| {
        if range.kind == RangeKind::Task {
            tasks.insert(catalog.name(range.name));
        }
        totals.entry(range.name).or_default().add_span(range.duration_ns, range.unfinished);
    });

    let mut cpu_by_label = FxHashMap::<&str, i64>::default();
    for (&path, &ns) in cpu_time.into_iter().flatten() {
        let mut seen = BTreeSet::new();
        for label in catalog.labels(path).filter(|label| seen.insert(catalog.name(label.name))) {
            add(cpu_by_label.entry(catalog.name(label.name)).or_default(), ns);
            totals.entry(label.name).or_default();
        }
    }

    let mut gpu_by_label = FxHashMap::<&str, [Total; 2]>::default();
    for (paths, &total) in gpu_time.into_iter().flatten() {
        // A label that is open twice, as in a recursion, gets the time once. Exact beats estimated.
        let mut seen = BTreeSet::new();
        let mut labels: Vec<_> = paths.iter().flat_map(|&path| catalog.labels(path)).collect();
        labels.sort_by_key(|label| label.estimated);
        for label in labels.into_iter().filter(|label| seen.insert(catalog.name(label.name))) {
            gpu_by_label.entry(catalog.name(label.name)).or_default()[usize::from(label.estimated)]
                .merge(total);
            // It may have begun before the recording did, and so have no row.
            totals.entry(label.name).or_default();
        }
    }

    let summarize = |(name, total): (&str, Total)| {
        let [exact, estimated] =
            gpu_by_label.get(name).copied().unwrap_or_default().map(|total| total.total_ns);
        let Total { count, total_ns, max_ns, open: unfinished } = total;
        let (gpu_ns, estimated_gpu_ns) = gpu_time
            .filter(|_| !tasks.contains(name))
            .map(|_| (exact.saturating_add(estimated), estimated))
            .unzip();
        let cpu_ns =
            cpu_time.filter(|_| !tasks.contains(name)).map(|_| cpu_by_label.get(name).copied().unwrap_or(0));
        RangeSummary {
            name: name.into(),
            total_ns,
            count,
            max_ns,
            unfinished,
            cpu_ns,
            gpu_ns,
            estimated_gpu_ns,
        }
    };
    by_text(totals, catalog).into_iter().map(summarize).collect()
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CallSummary {
    pub name: String,
    pub total_ns: i64,
    pub count: u64,
    pub max_ns: i64,
    /// How many of them never returned.
    pub unfinished: u64,
    /// Of MPI's messages.
    pub bytes: Option<i64>,
    /// Whether it is a function of the program's, and then the GPU work that was launched inside it.
    pub instrumented: bool,
    pub gpu_ns: Option<i64>,
}

pub(crate) fn calls(recording: &Recording, bytes: &BTreeMap<&str, Option<i64>>) -> Vec<CallSummary> {
    let mut totals = <[FxHashMap<_, Total>; 2]>::default();
    recording.for_each(&Query::columns(&["name", "duration_ns", "status", "role"]), |call: Call| {
        let totals = &mut totals[usize::from(call.role == Role::Function)];
        totals.entry(call.name).or_default().add_span(call.duration_ns, call.status.is_none());
    });
    let summarize =
        |instrumented: bool, (name, Total { count, total_ns, max_ns, open }): (&str, _)| CallSummary {
            name: name.into(),
            total_ns,
            count,
            max_ns,
            unfinished: open,
            bytes: bytes.get(name).copied().flatten().filter(|_| !instrumented),
            instrumented,
            gpu_ns: None,
        };
    let rows = |(totals, instrumented)| {
        by_text(totals, recording.catalog()).into_iter().map(move |it| summarize(instrumented, it))
    };
    let mut calls = Vec::from_iter(totals.into_iter().zip([false, true]).flat_map(rows));
    calls.sort_by_key(|call| Reverse((call.total_ns, call.count)));
    calls
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MarkSummary {
    pub name: String,
    pub count: u64,
}

pub(crate) fn marks(recording: &Recording) -> Vec<MarkSummary> {
    let mut totals = FxHashMap::<_, Total>::default();
    recording.for_each(&Query::columns(&["name"]), |mark: Mark| totals.entry(mark.name).or_default().add(0));
    let summarize = |(name, total): (&str, Total)| MarkSummary { name: name.into(), count: total.count };
    by_text(totals, recording.catalog()).into_iter().map(summarize).collect()
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CopySummary {
    /// The direction, or `memset`.
    pub name: String,
    pub total_ns: i64,
    pub count: u64,
    pub bytes: Option<i64>,
    pub bytes_per_second: Option<f64>,
    /// One end is host memory that is not pinned.
    pub pageable: bool,
}

#[derive(Default)]
pub(crate) struct Copies(BTreeMap<(&'static str, bool), (Total, Option<i64>)>);

impl Copies {
    pub(crate) fn add_transfer(&mut self, copy: &Transfer) {
        let pageable = [copy.source_memory, copy.target_memory].contains(&MemoryKind::Pageable);
        self.add(copy.direction.label(), pageable, copy.duration_ns, copy.bytes);
    }

    pub(crate) fn add(&mut self, name: &'static str, pageable: bool, ns: i64, bytes: Option<i64>) {
        add_with_bytes(self.0.entry((name, pageable)), ns, bytes);
    }

    pub(crate) fn finish(self) -> Vec<CopySummary> {
        let summarize =
            |((name, pageable), (Total { total_ns, count, .. }, bytes)): (_, (_, Option<i64>))| {
                let bytes_per_second =
                    bytes.filter(|_| total_ns > 0).map(|bytes| bytes as f64 * 1e9 / total_ns as f64);
                CopySummary { name: String::from(name), total_ns, count, bytes, bytes_per_second, pageable }
            };
        let mut copies: Vec<_> = self.0.into_iter().map(summarize).collect();
        copies.sort_by_key(|copy| Reverse(copy.total_ns));
        copies
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CollectiveSummary {
    pub name: String,
    pub total_ns: i64,
    pub count: u64,
    pub bytes: Option<i64>,
}

pub(crate) fn collectives(recording: &Recording) -> Vec<CollectiveSummary> {
    let mut totals = BTreeMap::<_, (Total, Option<i64>)>::new();
    recording.for_each(&Query::columns(&["name", "duration_ns", "bytes"]), |row: Collective| {
        add_with_bytes(totals.entry(recording.catalog().name(row.name)), row.duration_ns, row.bytes);
    });
    let summarize = |(name, (Total { total_ns, count, .. }, bytes)): (&str, _)| CollectiveSummary {
        name: name.into(),
        total_ns,
        count,
        bytes,
    };
    let mut collectives: Vec<_> = totals.into_iter().map(summarize).collect();
    collectives.sort_by_key(|collective| Reverse(collective.total_ns));
    collectives
}

/// The sum of bytes is unknown once any row's is.
fn add_with_bytes<K: Ord>(entry: Entry<K, (Total, Option<i64>)>, ns: i64, bytes: Option<i64>) {
    let (total, sum) = entry.or_insert((Total::default(), Some(0)));
    total.add(ns);
    *sum = sum.zip(bytes).map(|(sum, bytes)| sum.saturating_add(bytes));
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UnfinishedSummary {
    pub name: String,
    /// `unfinished`, `missing` or `unconfirmed`, which is also the order of the list.
    pub state: String,
    pub count: u64,
}

pub(crate) fn unfinished(recording: &Recording) -> Vec<UnfinishedSummary> {
    let mut totals = FxHashMap::<_, FxHashMap<_, Total>>::default();
    recording.for_each(&Query::default(), |launch: UnfinishedLaunch| {
        totals.entry(launch.fate).or_default().entry(launch.name).or_default().add(0);
    });
    let mut summaries = Vec::new();
    for fate in [Fate::Unfinished, Fate::Missing, Fate::Unconfirmed] {
        let summarize = |(name, total): (&str, Total)| UnfinishedSummary {
            name: name.into(),
            state: fate.label().into(),
            count: total.count,
        };
        summaries.extend(
            by_text(totals.remove(&fate).unwrap_or_default(), recording.catalog()).into_iter().map(summarize),
        );
    }
    summaries
}
