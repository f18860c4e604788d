//! How one GPU's time divides. Work overlaps, so each figure is a union of intervals, not a sum.

use lanescope_model::{Catalog, NameId, communication};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Work;
use crate::pauses::Stretches;

/// A gap shorter than this is taken to lie between two launches of one burst of work.
pub(crate) const SHORT_GAP_NS: i64 = 1_000_000;

/// In order of precedence: time counts for a class only where no earlier class covers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Class {
    Compute,
    Communication,
    Copy,
}

impl Class {
    fn of_kernel(name: &str) -> Self {
        if name.starts_with("MEMORY_COPY_") || name.starts_with("__amd_rocclr_copyBuffer") {
            Self::Copy
        } else if communication::is_kernel(name) {
            Self::Communication
        } else {
            Self::Compute
        }
    }
}

/// Remembers each kernel's class.
#[derive(Default)]
pub(crate) struct Classes(FxHashMap<NameId, Class>);

impl Classes {
    pub(crate) fn of(&mut self, work: &Work, catalog: &Catalog) -> Class {
        match work {
            Work::Kernel(kernel) => {
                *self.0.entry(kernel.name).or_insert_with(|| Class::of_kernel(catalog.name(kernel.name)))
            }
            Work::Transfer(_) => Class::Copy,
            Work::Memset(_) | Work::GraphRun(_) => Class::Compute,
        }
    }
}

/// All are `None` where no GPU did any work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuTime {
    /// From the start of the first work to the end of the last.
    pub span_ns: Option<i64>,
    pub busy_ns: Option<i64>,
    pub idle_ns: Option<i64>,
    pub compute_ns: Option<i64>,
    pub exposed_communication_ns: Option<i64>,
    pub exposed_copy_ns: Option<i64>,
    /// The part of `idle_ns` in gaps of under a millisecond.
    pub idle_in_short_gaps_ns: Option<i64>,
    /// From the start of the recording to the first work.
    pub before_ns: Option<i64>,
}

impl GpuTime {
    /// Over the GPUs that did any work.
    pub(crate) fn mean(times: &[Self]) -> Self {
        let mean = |figure: fn(&Self) -> Option<i64>| {
            let values: Vec<_> = times.iter().filter_map(figure).map(i128::from).collect();
            values.iter().sum::<i128>().checked_div(values.len() as i128).map(|mean| mean as i64)
        };
        Self {
            span_ns: mean(|time| time.span_ns),
            busy_ns: mean(|time| time.busy_ns),
            idle_ns: mean(|time| time.idle_ns),
            compute_ns: mean(|time| time.compute_ns),
            exposed_communication_ns: mean(|time| time.exposed_communication_ns),
            exposed_copy_ns: mean(|time| time.exposed_copy_ns),
            idle_in_short_gaps_ns: mean(|time| time.idle_in_short_gaps_ns),
            before_ns: mean(|time| time.before_ns),
        }
    }
}

/// Takes intervals in order of start.
#[derive(Default)]
pub(crate) struct Sweep {
    /// Gaps do not count during these, as work may have run unseen.
    pauses: Stretches,
    paused_ns: i64,
    first_start: Option<i64>,
    /// For each class, the union of that class and those before it: where it ends, and its length.
    unions: [(i64, i64); 3],
    short_gaps: i64,
}

impl Sweep {
    pub(crate) fn outside(pauses: &Stretches) -> Self {
        Self { pauses: pauses.clone(), ..Self::default() }
    }

    pub(crate) fn add(&mut self, class: Class, start: i64, end: i64) {
        if self.first_start.is_none() {
            (self.first_start, self.unions) = (Some(start), [(start, 0); 3]);
        }
        let gap = self.unions[Class::Copy as usize].0..start;
        let paused_ns = self.pauses.overlap_ns(gap.clone());
        let gap = gap.end.saturating_sub(gap.start).saturating_sub(paused_ns);
        self.paused_ns = self.paused_ns.saturating_add(paused_ns);
        if (0..SHORT_GAP_NS).contains(&gap) {
            self.short_gaps += gap;
        }
        for (until, length) in &mut self.unions[class as usize..] {
            *length = length.saturating_add(end.saturating_sub(start.max(*until)).max(0));
            *until = end.max(*until);
        }
    }

    /// Compute, exposed communication, exposed copies and idle time, so far.
    pub(crate) fn parts(&self) -> [i64; 4] {
        let [(_, compute), (_, with_communication), (end, busy)] = self.unions;
        let span =
            self.first_start.map_or(0, |start| end.saturating_sub(start).saturating_sub(self.paused_ns));
        [compute, with_communication - compute, busy - with_communication, span - busy]
    }

    pub(crate) fn finish(self, recording_start: i64) -> GpuTime {
        let Some(start) = self.first_start else { return GpuTime::default() };
        let ([compute, communication, copies, idle], (end, busy)) =
            (self.parts(), self.unions[Class::Copy as usize]);
        GpuTime {
            span_ns: Some(end.saturating_sub(start).saturating_sub(self.paused_ns)),
            busy_ns: Some(busy),
            idle_ns: Some(idle),
            compute_ns: Some(compute),
            exposed_communication_ns: Some(communication),
            exposed_copy_ns: Some(copies),
            idle_in_short_gaps_ns: Some(self.short_gaps),
            before_ns: Some(
                start
                    .saturating_sub(recording_start)
                    .saturating_sub(self.pauses.overlap_ns(recording_start..start))
                    .max(0),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_sweep_agrees_with_looking_at_each_nanosecond(
            mut intervals in prop::collection::vec((0..200i64, 0..40i64, 0..3usize), 1..30),
        ) {
            let classes = [Class::Compute, Class::Communication, Class::Copy];
            intervals.sort();
            let mut sweep = Sweep::default();
            intervals.iter().for_each(|&(start, length, class)| sweep.add(classes[class], start, start + length));
            let time = sweep.finish(0);

            let end = intervals.iter().map(|(start, length, _)| start + length).max().unwrap();
            let winner = |ns| intervals.iter().filter(|(start, length, _)| (*start..start + length).contains(&ns)).map(|i| i.2).min();
            let count = |class| Some((intervals[0].0..end).filter(|&ns| winner(ns) == class).count() as i64);
            prop_assert_eq!(
                [time.compute_ns, time.exposed_communication_ns, time.exposed_copy_ns, time.idle_ns, time.idle_in_short_gaps_ns],
                [count(Some(0)), count(Some(1)), count(Some(2)), count(None), count(None)]
            );
        }
    }

    #[test]
    fn the_mean_leaves_out_a_gpu_that_did_nothing() {
        let busy = |ns| GpuTime { busy_ns: Some(ns), ..GpuTime::default() };
        assert_eq!(GpuTime::mean(&[busy(10), GpuTime::default(), busy(30)]).busy_ns, Some(20));
        assert_eq!(GpuTime::mean(&[]).busy_ns, None);
    }
}
