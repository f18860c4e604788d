//! The times at which processes were not recorded.

use std::ops::Range;

use lanescope_model::ProcessId;
use lanescope_model::rows::{Pause, Process, Track, TrackKind};
use lanescope_store::{Query, Recording};
use rustc_hash::{FxHashMap, FxHashSet};

/// Stretches of time that do not overlap, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stretches(Vec<Range<i64>>);

impl Stretches {
    fn union(mut spans: Vec<Range<i64>>) -> Self {
        spans.sort_unstable_by_key(|span| span.start);
        let mut merged = Vec::<Range<i64>>::new();
        for span in spans.into_iter().filter(|span| !span.is_empty()) {
            match merged.last_mut().filter(|last| span.start <= last.end) {
                Some(last) => last.end = last.end.max(span.end),
                None => merged.push(span),
            }
        }
        Self(merged)
    }

    /// The rest of `within`.
    fn complement(&self, within: Range<i64>) -> Vec<Range<i64>> {
        let starts = [i64::MIN].into_iter().chain(self.0.iter().map(|span| span.end));
        let ends = self.0.iter().map(|span| span.start).chain([i64::MAX]);
        starts.zip(ends).map(|(start, end)| start.max(within.start)..end.min(within.end)).collect()
    }

    pub(crate) fn longest_outside(&self, within: Range<i64>) -> Option<Range<i64>> {
        let rest = self.complement(within).into_iter().filter(|span| !span.is_empty());
        rest.max_by_key(|span| span.end.saturating_sub(span.start))
    }

    fn overlapping(&self, span: Range<i64>) -> impl Iterator<Item = Range<i64>> {
        let later = &self.0[self.0.partition_point(|own| own.end <= span.start)..];
        later
            .iter()
            .map(move |own| own.start.max(span.start)..own.end.min(span.end))
            .take_while(|both| !both.is_empty())
    }

    pub(crate) fn overlap_ns(&self, span: Range<i64>) -> i64 {
        self.overlapping(span).fold(0, |ns, both| ns.saturating_add(both.end.saturating_sub(both.start)))
    }

    pub(crate) fn first_in(&self, span: Range<i64>) -> Option<i64> {
        self.overlapping(span).next().map(|both| both.start)
    }
}

#[derive(Default)]
pub(crate) struct Pauses {
    /// Only of those that were not recorded throughout. It includes the times before and after the part.
    by_process: FxHashMap<ProcessId, Stretches>,
    /// When some process was paused, and none that ever paused or used a GPU was being recorded. A launcher or a
    /// data loader is not what a program's own pause is about.
    pub(crate) of_all: Stretches,
}

impl Pauses {
    pub(crate) fn read(recording: &Recording) -> Self {
        let (catalog, mut spans) = (recording.catalog(), FxHashMap::<_, Vec<_>>::default());
        recording.for_each(&Query::default(), |pause: Pause| {
            let process = catalog.get::<Track>(pause.track).unwrap_or_default().process;
            spans
                .entry(process)
                .or_default()
                .push(pause.start_ns..pause.start_ns.saturating_add(pause.duration_ns));
        });
        let any_paused = Stretches::union(spans.values().flatten().cloned().collect());
        let mut recorded = any_paused.complement(i64::MIN..i64::MAX);
        let streams = catalog.all::<Track>().filter(|track| track.kind == TrackKind::Stream);
        let gpu_users = FxHashSet::from_iter(streams.map(|track| track.process));
        for process in catalog.all::<Process>() {
            if spans.contains_key(&process.id) || gpu_users.contains(&process.id) {
                let life = process.start_ns..process.end_ns.unwrap_or(i64::MAX);
                recorded.extend(
                    Stretches::union(spans.get(&process.id).cloned().unwrap_or_default()).complement(life),
                );
            }
            if let Some(part) =
                recording.part_of(process.id).filter(|part| part.excerpt || spans.contains_key(&process.id))
            {
                let outside = [i64::MIN..part.start_ns, part.end_ns.unwrap_or(i64::MAX)..i64::MAX];
                spans.entry(process.id).or_default().extend(outside);
            }
        }
        let of_all = Stretches::union(recorded).complement(recording.span_ns());
        let by_process = spans.into_iter().map(|(process, own)| (process, Stretches::union(own))).collect();
        Self { by_process, of_all: Stretches::union(of_all) }
    }

    pub(crate) fn of(&self, process: ProcessId) -> Option<&Stretches> {
        self.by_process.get(&process)
    }

    /// How much of `span` the process was recorded for.
    pub(crate) fn recorded_ns(&self, process: ProcessId, span: Range<i64>) -> i64 {
        let paused_ns = self.of(process).map_or(0, |own| own.overlap_ns(span.clone()));
        span.end.saturating_sub(span.start).saturating_sub(paused_ns).max(0)
    }

    pub(crate) fn total_ns(&self) -> i64 {
        self.of_all.overlap_ns(i64::MIN..i64::MAX)
    }
}

pub(crate) fn recorded_ns(recording: &Recording) -> i64 {
    recording.duration_ns().saturating_sub(Pauses::read(recording).total_ns())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn stretches_agree_with_looking_at_each_nanosecond(
            spans in prop::collection::vec((0..100i64, 0..100i64), 0..6), (start, end) in (0..100i64, 0..100i64),
        ) {
            let stretches = Stretches::union(spans.iter().map(|&(start, end)| start..end).collect());
            let inside = Vec::from_iter((start..end).filter(|ns| spans.iter().any(|span| (span.0..span.1).contains(ns))));
            prop_assert_eq!(stretches.overlap_ns(start..end), inside.len() as i64);
            prop_assert_eq!(stretches.first_in(start..end), inside.first().copied());
            let rest = Stretches::union(stretches.complement(start..end)).overlap_ns(0..100);
            prop_assert_eq!(rest, (end - start).max(0) - inside.len() as i64);
        }
    }
}
