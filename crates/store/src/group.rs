//! A run of one table's rows: a Parquet row group, or that table's share of a journal frame.

use lanescope_model::Schema;

/// Lets a reader skip a group without loading it.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Bounds {
    pub(crate) least_start: i64,
    pub(crate) greatest_end: i64,
    pub(crate) least_track: i64,
    pub(crate) greatest_track: i64,
}

impl Bounds {
    /// For the rows of an entity table.
    pub(crate) const NONE: Self = Self {
        least_start: i64::MAX,
        greatest_end: i64::MIN,
        least_track: i64::MAX,
        greatest_track: i64::MIN,
    };

    pub(crate) fn of(schema: &Schema, cells: &[i64]) -> Self {
        cells.chunks_exact(schema.width()).fold(Self::NONE, |bounds, row| Self {
            least_start: bounds.least_start.min(row[Schema::START]),
            greatest_end: bounds.greatest_end.max(schema.end_of(row)),
            least_track: bounds.least_track.min(row[Schema::TRACK]),
            greatest_track: bounds.greatest_track.max(row[Schema::TRACK]),
        })
    }
}

/// A loaded group: some of the schema's columns, by their position in it.
#[derive(Default)]
pub(crate) struct Columns {
    pub(crate) rows: usize,
    pub(crate) loaded: Vec<(usize, Vec<i64>)>,
}

impl Columns {
    /// Sets the loaded columns' cells in `row`, and leaves the others.
    #[inline(always)]
    pub(crate) fn fill(&self, index: usize, row: &mut [i64]) {
        for (position, cells) in &self.loaded {
            row[*position] = cells[index];
        }
    }
}
