//! Events as they are stored, for a reader that keeps an index of its own.

use std::ops::RangeInclusive;

use lanescope_model::{NULL, Table, TrackId};

use crate::Recording;

/// Some of one part's rows of a table. In a finished recording they are sorted by track and start.
#[derive(Clone, Debug)]
pub struct Block {
    pub table: Table,
    pub rows: usize,
    /// From the first start to the last end.
    pub times: RangeInclusive<i64>,
    pub tracks: RangeInclusive<TrackId>,
    index: usize,
}

impl Recording {
    pub fn blocks(&self, table: Table) -> impl Iterator<Item = Block> {
        self.groups(table).iter().enumerate().map(move |(index, group)| Block {
            table,
            rows: group.rows,
            times: group.bounds.least_start..=group.bounds.greatest_end,
            tracks: TrackId(group.bounds.least_track)..=TrackId(group.bounds.greatest_track),
            index,
        })
    }

    /// The columns with these names, all of one length. One that the table lacks is null, and a damaged block is empty.
    pub fn columns<const N: usize>(&self, block: &Block, names: [&str; N]) -> [Vec<i64>; N] {
        let positions = names.map(|name| block.table.schema().position(name));
        let mut columns =
            self.load(block.table, block.index, &Vec::from_iter(positions.into_iter().flatten()));
        positions.map(|wanted| {
            match columns.loaded.iter_mut().find(|(position, _)| Some(*position) == wanted) {
                Some((_, cells)) => std::mem::take(cells),
                None => vec![NULL; columns.rows],
            }
        })
    }
}
