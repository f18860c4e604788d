//! Notices, in the rows as they are written, what a flight recorder is to take a snapshot of.

use std::time::{Duration, Instant};

use lanescope_model::rows::{Gpu, Range, Track};
use lanescope_model::{Batch, Catalog, CorrelationId, GpuId, Schema, Table, TrackId};
use regex_lite::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Flight;

/// By now, the rows of all the work that had ended have come.
const WORK_DELAY_NS: i64 = 400_000_000;

#[derive(Default)]
pub(crate) struct Triggers {
    ranges: Vec<(Regex, Duration)>,
    /// The open ranges that have already been a cause.
    overdue: FxHashSet<CorrelationId>,
    gap: Option<Duration>,
    gpus: FxHashMap<GpuId, Busy>,
    cause: Option<String>,
    /// Slow requests come in bursts, and one snapshot of a burst is enough.
    rest: Duration,
    last_taken: Option<Instant>,
}

#[derive(Default)]
struct Busy {
    /// The starts and ends of the work that has not been looked at.
    recent: Vec<(i64, i64)>,
    /// The end of the work before that. `None` before any, and in a gap that has been a cause.
    until_ns: Option<i64>,
}

impl Triggers {
    pub(crate) fn of(flight: &Flight) -> Self {
        Self {
            ranges: flight.slow_ranges.clone(),
            gap: flight.gpu_gap,
            rest: flight.window,
            ..Self::default()
        }
    }

    /// The first since the last call.
    pub(crate) fn take_cause(&mut self) -> Option<String> {
        self.cause.take().inspect(|_| self.last_taken = Some(Instant::now()))
    }

    /// What ends in a rest is no cause. What outlasts it, as a hang does, is one afterwards.
    fn is_resting(&self) -> bool {
        self.last_taken.is_some_and(|last| last.elapsed() < self.rest)
    }

    pub(crate) fn look_at_ended(&mut self, rows: &Batch, catalog: &Catalog) {
        if !self.ranges.is_empty() && !self.is_resting() {
            rows.rows::<Range>().for_each(|range| _ = self.is_slow(&range, catalog));
        }
        for table in [Table::Kernels, Table::Copies, Table::Memsets, Table::Graphs]
            .into_iter()
            .filter(|_| self.gap.is_some())
        {
            for row in rows.cells(table).chunks_exact(table.schema().width()) {
                let gpu = catalog.get::<Track>(TrackId(row[Schema::TRACK])).unwrap_or_default().gpu;
                self.gpus
                    .entry(gpu)
                    .or_default()
                    .recent
                    .push((row[Schema::START], table.schema().end_of(row)));
            }
        }
    }

    pub(crate) fn look_at_open(&mut self, rows: &Batch, catalog: &Catalog, now_ns: i64) {
        let is_resting = self.is_resting();
        if !is_resting {
            self.overdue = rows
                .rows::<Range>()
                .filter(|range| self.is_slow(range, catalog))
                .map(|range| range.id)
                .collect();
        }
        let Some(limit) = self.gap else { return };
        let is_paused = !rows.cells(Table::Pauses).is_empty();
        for (&gpu, busy) in &mut self.gpus {
            let (horizon_ns, limit_ns) = (now_ns - WORK_DELAY_NS, limit.as_nanos() as i64);
            let had_gap = busy.had_gap(horizon_ns, limit_ns);
            let enters_gap = !is_resting && busy.enters_gap(horizon_ns, limit_ns);
            if (had_gap || enters_gap) && !is_resting && !is_paused {
                let ordinal = catalog.get::<Gpu>(gpu).unwrap_or_default().ordinal;
                self.cause
                    .get_or_insert_with(|| format!("GPU {ordinal} finished no work for over {limit:?}"));
            }
            busy.until_ns.take_if(|_| is_paused);
        }
    }

    fn is_slow(&mut self, range: &Range, catalog: &Catalog) -> bool {
        let is_over = |(label, limit): &&(Regex, Duration)| {
            range.duration_ns > limit.as_nanos() as i64 && label.is_match(catalog.name(range.name))
        };
        let Some((_, limit)) = self.ranges.iter().find(is_over) else { return false };
        if !self.overdue.contains(&range.id) {
            self.cause.get_or_insert_with(|| {
                format!("the range `{}` ran for over {limit:?}", catalog.name(range.name))
            });
        }
        true
    }
}

impl Busy {
    /// Looks at the work that began by `horizon_ns`.
    fn had_gap(&mut self, horizon_ns: i64, limit_ns: i64) -> bool {
        self.recent.sort_unstable();
        let mut had_gap = false;
        for (start_ns, end_ns) in self.recent.extract_if(.., |(start_ns, _)| *start_ns <= horizon_ns) {
            had_gap |= self.until_ns.is_some_and(|until_ns| start_ns - until_ns > limit_ns);
            self.until_ns = self.until_ns.max(Some(end_ns));
        }
        had_gap
    }

    /// True once for a gap that has not ended.
    fn enters_gap(&mut self, horizon_ns: i64, limit_ns: i64) -> bool {
        self.until_ns.take_if(|until_ns| horizon_ns - *until_ns > limit_ns).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_counts_once_whether_it_has_ended_or_not_and_other_streams_fill_it() {
        let mut busy = Busy::default();
        let mut after = |work: &[(i64, i64)], horizon| {
            busy.recent.extend(work);
            busy.had_gap(horizon, 10) | busy.enters_gap(horizon, 10)
        };
        assert!(!after(&[], 100), "before the first work");
        assert!(!after(&[(150, 155), (100, 105), (101, 145)], 160));
        assert!(after(&[(170, 175)], 180), "one that has ended");
        assert!(after(&[(300, 305)], 200), "one that goes on");
        assert!(!after(&[], 250) && !after(&[], 310), "the same one");
    }
}
