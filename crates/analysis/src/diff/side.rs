//! One run's time by name. It takes about 300 bytes for each name.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use lanescope_model::rows::{Call, Process, Range, RangeKind, Sample, SampleKind, Track, Wait, WaitKind};
use lanescope_model::{Catalog, NameId, PathId, ProcessId, TrackId};
use lanescope_store::{Order, Query, Recording};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ChangeKind;
use super::spread::{Basis, Spread};
use super::steps::{Timetable, without_serial};
use crate::gpu_time::{Classes, Sweep};
use crate::pauses::Pauses;
use crate::summary::tracks_by_gpu;
use crate::times::add;
use crate::{CodeKind, Frames, Stacks, base_name, merge_by_key, work_in_order};

/// In the order of [`Sweep::parts`].
const GPU_PARTS: [&str; 4] =
    ["compute", "communication not hidden by compute", "copies not hidden by compute", "idle"];

#[derive(Clone, Default)]
pub(super) struct Tally {
    pub(super) total: Spread,
    /// Without what is nested in it. Only ranges and calls have anything nested.
    pub(super) own: Spread,
}

impl Tally {
    fn add(&mut self, batch: usize, ns: i64) {
        self.total.add(batch, ns);
        self.own.add(batch, ns);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.total.merge(&other.total);
        self.own.merge(&other.own);
    }
}

pub(super) struct Side<'a> {
    recording: &'a Recording,
    timetable: Option<&'a Timetable>,
    pub(super) basis: Basis,
    pub(super) tallies: BTreeMap<(ChangeKind, String), Tally>,
    /// GPU time by the labels open at its launch, the innermost first.
    pub(super) launched_in: Vec<(Vec<&'a str>, Spread)>,
    /// The names of the waits that are not only idle helpers'.
    pub(super) telling_waits: BTreeSet<String>,
}

impl<'a> Side<'a> {
    pub(super) fn read(
        recording: &'a Recording,
        timetable: Option<&'a Timetable>,
        samples: SampleKind,
    ) -> Self {
        let basis = timetable.map_or(Basis::WholeRun, |timetable| {
            let mut sizes = vec![0.0; timetable.batches];
            timetable.durations().for_each(|(batch, _)| sizes[batch] += 1.0);
            Basis::Steps(sizes)
        });
        let (tallies, launched_in, telling_waits) = Default::default();
        let mut side = Self { recording, timetable, basis, tallies, launched_in, telling_waits };
        side.add_gpu_work();
        side.add_ranges_and_calls();
        side.add_functions(samples);
        side.add_waits();
        side
    }

    fn catalog(&self) -> &'a Catalog {
        self.recording.catalog()
    }

    /// `None` outside the steps.
    fn batch(&self, track: TrackId, at_ns: i64) -> Option<usize> {
        self.timetable.map_or(Some(0), |steps| {
            steps.batch(self.catalog().get::<Track>(track).unwrap_or_default().process, at_ns)
        })
    }

    fn absorb(&mut self, kind: ChangeKind, name: &str, tally: &Tally) {
        self.tallies.entry((kind, name.into())).or_default().merge(tally);
    }

    fn add_gpu_work(&mut self) {
        let (catalog, mut classes) = (self.catalog(), Classes::default());
        let (mut by_name, mut parts) = (FxHashMap::<_, Tally>::default(), <[Tally; 4]>::default());
        let (mut by_path, mut by_labels) = (FxHashMap::<[PathId; 2], usize>::default(), FxHashMap::default());
        let is_serialized = self.recording.parts().values().any(|part| part.serialized);
        let pauses = Pauses::read(self.recording);
        for (_, tracks) in tracks_by_gpu(self.recording) {
            let mut sweep = Sweep::outside(&pauses.of_all);
            for work in work_in_order(self.recording, &Query { tracks: Some(tracks), ..Query::default() }) {
                let Some(batch) = self.batch(work.track(), work.start_ns()) else { continue };
                by_name.entry((work.kind(), work.name())).or_default().add(batch, work.duration_ns());
                let before = sweep.parts();
                sweep.add(classes.of(&work, catalog), work.start_ns(), work.end_ns());
                let grown = parts
                    .iter_mut()
                    .zip(sweep.parts().into_iter().zip(before))
                    .filter(|(_, (now, before))| now != before);
                grown
                    .filter(|_| !is_serialized)
                    .for_each(|(part, (now, before))| part.add(batch, now.saturating_sub(before)));
                let paths = [work.capture_path(), work.range_path()];
                let index = *by_path.entry(paths).or_insert_with(|| {
                    let (open, mut seen) =
                        (paths.into_iter().flat_map(|path| catalog.labels(path)), BTreeSet::new());
                    let labels = Vec::from_iter(
                        open.map(|label| without_serial(catalog.name(label.name)))
                            .filter(|label| seen.insert(*label)),
                    );
                    *by_labels.entry(labels.clone()).or_insert_with(|| {
                        self.launched_in.push((labels, Spread::default()));
                        self.launched_in.len() - 1
                    })
                });
                self.launched_in[index].1.add(batch, work.duration_ns());
            }
        }
        for ((kind, name), tally) in by_name {
            let change_kind = if matches!(kind, CodeKind::Copy | CodeKind::Memset) {
                ChangeKind::Copy
            } else {
                ChangeKind::Kernel
            };
            self.absorb(change_kind, kind.name_of_work(catalog.name(name)), &tally);
        }
        GPU_PARTS.into_iter().zip(parts).for_each(|(name, tally)| self.absorb(ChangeKind::Gpu, name, &tally));
    }

    fn add_ranges_and_calls(&mut self) {
        struct Span {
            track: TrackId,
            start_ns: i64,
            end_ns: i64,
            key: (ChangeKind, NameId),
            nests: bool,
        }
        let span = |track, start_ns: i64, ns, key, nests| Span {
            track,
            start_ns,
            end_ns: start_ns.saturating_add(ns),
            key,
            nests,
        };
        let query = Query::columns(&["name", "kind"]);
        let ranges = self.recording.ordered(&query, Order::Forwards);
        let ranges = ranges.map(|it: Range| {
            span(
                it.track,
                it.start_ns,
                it.duration_ns,
                (ChangeKind::Range, it.name),
                it.kind == RangeKind::Stacked,
            )
        });
        let calls = self.recording.ordered(&query, Order::Forwards);
        let calls = calls
            .map(|it: Call| span(it.track, it.start_ns, it.duration_ns, (ChangeKind::Call, it.name), true));

        // Labels with serial numbers are many, so they share a tally from the start.
        let (catalog, mut indexes, mut by_text, mut tallies) =
            (self.catalog(), FxHashMap::default(), FxHashMap::default(), Vec::new());
        // Each thread's open spans: the end, the tally, the batch and the own time so far.
        let mut open = FxHashMap::<TrackId, Vec<(i64, usize, Option<usize>, i64)>>::default();
        let close = |(_, index, batch, own_ns): (_, usize, Option<_>, i64), tallies: &mut Vec<Tally>| {
            batch.into_iter().for_each(|batch| tallies[index].own.add(batch, own_ns.max(0)));
        };
        for Span { track, start_ns, end_ns, key, nests } in
            merge_by_key(ranges, calls, |span| (span.start_ns, Reverse(span.end_ns)))
        {
            let index = *indexes.entry(key).or_insert_with(|| {
                let fresh = by_text.len();
                *by_text.entry((key.0, without_serial(catalog.name(key.1)))).or_insert(fresh)
            });
            tallies.resize_with(by_text.len(), Tally::default);
            let (batch, ns, open) = (
                self.batch(track, start_ns),
                end_ns.saturating_sub(start_ns),
                open.entry(track).or_default(),
            );
            batch.into_iter().for_each(|batch| tallies[index].total.add(batch, ns));
            if !nests {
                close((end_ns, index, batch, ns), &mut tallies);
                continue;
            }
            while let Some(ended) = open.pop_if(|outer| outer.0 <= start_ns) {
                close(ended, &mut tallies);
            }
            if let Some((outer_end_ns, .., own_ns)) = open.last_mut() {
                *own_ns = own_ns.saturating_sub(end_ns.min(*outer_end_ns).saturating_sub(start_ns));
            }
            open.push((end_ns, index, batch, ns));
        }
        open.into_values().flatten().for_each(|ended| close(ended, &mut tallies));
        by_text.into_iter().for_each(|((kind, name), index)| self.absorb(kind, name, &tallies[index]));
    }

    fn add_functions(&mut self, kind: SampleKind) {
        let mut stacks = Stacks::new(self.catalog(), Frames::Telling);
        let (mut functions, mut tallies) = (FxHashMap::default(), FxHashMap::<_, Tally>::default());
        self.recording.for_each(&Query::default(), |sample: Sample| {
            if let Some(batch) = self.batch(sample.track, sample.start_ns).filter(|_| sample.kind == kind) {
                let function = *functions.entry(sample.stack).or_insert_with(|| {
                    let node = stacks.resolve(sample.stack);
                    stacks.site(node).function
                });
                tallies.entry(function).or_default().add(batch, sample.weight_ns);
            }
        });
        for (id, tally) in tallies {
            let function = stacks.function_by_id(id);
            let is_listed = |kind| self.tallies.contains_key(&(kind, without_serial(&function.name).into()));
            match function.kind {
                CodeKind::Traced if is_listed(ChangeKind::Range) || is_listed(ChangeKind::Call) => {}
                CodeKind::Python => self.absorb(
                    ChangeKind::Function,
                    &format!("{} ({})", function.name, base_name(function.file)),
                    &tally,
                ),
                _ => self.absorb(ChangeKind::Function, &function.name, &tally),
            }
        }
    }

    /// Only main threads', as a pool's idle threads wait as long as the run lasts. Waits for a GPU are calls too.
    fn add_waits(&mut self) {
        let catalog = self.catalog();
        let process_of_main = |track: Track| {
            let process = catalog.get::<Process>(track.process)?;
            (process.pid == track.number).then_some((track.id, process))
        };
        let processes = BTreeMap::from_iter(catalog.all().filter_map(process_of_main));
        let query = Query { tracks: Some(processes.keys().copied().collect()), ..Query::default() };
        let mut tallies = FxHashMap::<_, (Tally, FxHashSet<TrackId>)>::default();
        let mut reaping_ns = FxHashMap::default();
        self.recording.for_each(&query, |wait: Wait| {
            if wait.kind == WaitKind::Child
                && let Some(process) = processes.get(&wait.track)
            {
                add(reaping_ns.entry(process.id).or_default(), wait.duration_ns);
            }
            if let Some(batch) = self.batch(wait.track, wait.start_ns).filter(|_| !wait.kind.may_spin()) {
                let (tally, waiters) = tallies.entry((wait.name, wait.stack)).or_default();
                tally.add(batch, wait.duration_ns);
                waiters.insert(wait.track);
            }
        });
        let is_idle =
            |track| processes.get(&track).is_some_and(|process| is_idle_helper(process, &reaping_ns));
        let mut stacks = Stacks::new(catalog, Frames::Telling);
        for ((name, stack), (tally, waiters)) in tallies {
            let node = stacks.resolve(stack);
            let label = format!("{} in {}", catalog.name(name), stacks.function(stacks.origin(node)).name);
            self.absorb(ChangeKind::Wait, &label, &tally);
            if !waiters.into_iter().all(is_idle) {
                self.telling_waits.insert(label);
            }
        }
    }
}

/// A child that runs for under a tenth of its life, while its parent does something else than wait for children.
fn is_idle_helper(process: &Process, reaping_ns: &FxHashMap<ProcessId, i64>) -> bool {
    let life_ns = process.end_ns.map_or(0, |end_ns| end_ns.saturating_sub(process.start_ns));
    !process.parent.is_none()
        && process.cpu_ns.is_some_and(|cpu_ns| cpu_ns < life_ns / 10)
        && reaping_ns.get(&process.parent).is_none_or(|&ns| ns < life_ns / 2)
}
