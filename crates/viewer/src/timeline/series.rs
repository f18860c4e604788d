//! The counters' tracks: metrics, streamed GPU counters and memory in use.

use std::ops::Range;

use lanescope_analysis::{Selection, metric_steps};
use lanescope_model::rows::{Allocation, CounterSample};
use lanescope_model::{Table, TrackId};
use lanescope_store::{Order, Query, Recording};
use rustc_hash::FxHashMap;

/// Of more readings than this, neighbours share a step. They take 32 bytes each.
const MOST_STEPS: u64 = 4_000_000;

/// The least and the greatest value in a time.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) low: f64,
    pub(crate) high: f64,
}

impl Step {
    fn join(&mut self, next: &Self) {
        (self.end, self.low, self.high) = (next.end, self.low.min(next.low), self.high.max(next.high));
    }
}

#[derive(Default)]
pub(crate) struct Curve {
    steps: Vec<Step>,
    readings: u64,
    /// With 0, which is the base line.
    pub(crate) low: f64,
    pub(crate) high: f64,
}

pub(crate) struct Series(FxHashMap<TrackId, Curve>);

impl Series {
    pub(crate) const TABLES: [Table; 3] = [Table::Metrics, Table::CounterSamples, Table::Allocations];

    pub(crate) fn read(recording: &Recording) -> Self {
        let rows: u64 = Self::TABLES.iter().map(|&table| recording.row_count(table)).sum();
        let (readings_a_step, mut curves) = (rows / MOST_STEPS + 1, FxHashMap::<_, Curve>::default());
        let mut add = |track, span: Range<i64>, value: f64| {
            let (curve, step) = (
                curves.entry(track).or_default(),
                Step { start: span.start, end: span.end, low: value, high: value },
            );
            match curve.steps.last_mut().filter(|_| curve.readings % readings_a_step != 0) {
                Some(last) => last.join(&step),
                None => curve.steps.push(step),
            }
            (curve.readings, curve.low, curve.high) =
                (curve.readings + 1, curve.low.min(value), curve.high.max(value));
        };
        metric_steps(recording, &Selection::default())
            .for_each(|step| add(step.track, step.span, step.value));
        for row in recording.ordered::<CounterSample>(&Query::default(), Order::Forwards) {
            add(row.track, row.start_ns..row.start_ns.saturating_add(row.duration_ns), row.value.get());
        }
        let mut levels = FxHashMap::<TrackId, (i64, i64)>::default();
        for row in recording.ordered::<Allocation>(&Query::default(), Order::Forwards) {
            let (since, bytes) = levels.entry(row.track).or_insert((row.start_ns, 0));
            add(row.track, *since..row.start_ns, *bytes as f64);
            (*since, *bytes) = (row.start_ns, bytes.saturating_add(row.bytes).max(0));
        }
        for (track, (since, bytes)) in levels {
            let end = recording.part_of(track).and_then(|part| part.end_ns).unwrap_or(since);
            add(track, since..end.max(since), bytes as f64);
        }
        Self(curves)
    }

    pub(crate) fn of(&self, track: TrackId) -> Option<&Curve> {
        self.0.get(&track)
    }
}

impl Curve {
    /// Steps that lie within about one `width` are joined.
    pub(crate) fn within(&self, window: &Range<i64>, width: i64) -> Vec<Step> {
        let first = self.steps.partition_point(|step| step.end < window.start);
        let (mut shown, mut joins_until) = (Vec::<Step>::new(), i64::MIN);
        for step in self.steps[first..].iter().take_while(|step| step.start < window.end) {
            match shown.last_mut().filter(|_| step.end < joins_until) {
                Some(last) => last.join(step),
                None => {
                    joins_until = step.start.div_euclid(width).saturating_add(2).saturating_mul(width);
                    shown.push(*step);
                }
            }
        }
        shown
    }
}
