//! Puts several hosts' times on one clock, as they are read.

use std::collections::BTreeMap;

use lanescope_model::{NULL, Schema, Shape};

use crate::group::Columns;

/// The columns that hold a moment.
const TIMES: [&str; 5] = ["start_ns", "end_ns", "woken_ns", "since_ns", "launched_ns"];

/// From one host's clock to the first host's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shift {
    /// When, on the host's own clock, the offset is exactly `offset_ns`.
    pub at_ns: i64,
    pub offset_ns: i64,
    /// What the offset gains in a nanosecond.
    pub drift: f64,
    /// The most that it can be off by, if anything bounds that.
    pub error_ns: Option<i64>,
}

/// By host.
pub type Shifts = BTreeMap<String, Shift>;

impl Shift {
    pub fn apply(&self, ns: i64) -> i64 {
        ns.saturating_add(self.offset_ns)
            .saturating_add((ns.saturating_sub(self.at_ns) as f64 * self.drift) as i64)
    }

    pub(crate) fn apply_to_cell(&self, schema: &Schema, position: usize, cell: &mut i64) {
        if *cell != NULL && TIMES.contains(&schema.columns[position].name) {
            *cell = self.apply(*cell);
        }
    }

    /// Spans' durations follow from their ends, which keeps them nested. That needs their starts.
    pub(crate) fn apply_to_columns(&self, schema: &Schema, columns: &mut Columns) {
        let find = |wanted| columns.loaded.iter().position(|(position, _)| *position == wanted);
        let both = find(Schema::START).zip(find(Schema::DURATION)).filter(|_| schema.shape == Shape::Span);
        if let Some([(_, starts), (_, durations)]) =
            both.and_then(|(a, b)| columns.loaded.get_disjoint_mut([a, b]).ok())
        {
            for (&start, duration) in starts.iter().zip(durations) {
                *duration = self.apply(start.saturating_add(*duration)).saturating_sub(self.apply(start));
            }
        }
        for (_, cells) in
            columns.loaded.iter_mut().filter(|(position, _)| TIMES.contains(&schema.columns[*position].name))
        {
            cells.iter_mut().filter(|cell| **cell != NULL).for_each(|cell| *cell = self.apply(*cell));
        }
    }
}
