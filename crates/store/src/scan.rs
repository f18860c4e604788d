//! The one way to read events: a time window of chosen tracks, forwards, backwards or as stored.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;

use lanescope_model::{NULL, Row, Schema, Shape, Table, TrackId};

use crate::group::{Bounds, Columns};
use crate::{PartInfo, Recording};

/// What is left unset selects everything.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Selects the rows that overlap it, whole.
    pub window: Option<Range<i64>>,
    pub tracks: Option<BTreeSet<TrackId>>,
    /// Fewer columns read faster. The other fields of a row are then zero or `None`.
    pub columns: Option<&'static [&'static str]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// By start; of two that start together, the longer first.
    Forwards,
    /// By end, the latest first; of two that end together, the longer first.
    Backwards,
}

/// Rows come in the order of this, the least first. `!` reverses an order and cannot overflow.
type Key = (i64, i64);

impl Order {
    fn key(self, start: i64, end: i64) -> Key {
        match self {
            Self::Forwards => (start, !end),
            Self::Backwards => (!end, start),
        }
    }
}

impl Query {
    pub fn columns(columns: &'static [&'static str]) -> Self {
        Self { columns: Some(columns), ..Self::default() }
    }

    fn narrows(&self) -> bool {
        self.window.is_some() || self.tracks.is_some()
    }

    /// The positions to load, which include the track and times if `with_times`.
    fn positions(&self, schema: &Schema, with_times: bool) -> Vec<usize> {
        let times = if schema.shape == Shape::Span { 0..3 } else { 0..2 };
        let is_asked = |at: usize| self.columns.is_none_or(|names| names.contains(&schema.columns[at].name));
        (0..schema.width()).filter(|at| with_times && times.contains(at) || is_asked(*at)).collect()
    }

    fn overlaps(&self, start: i64, end: i64) -> bool {
        self.window
            .as_ref()
            .is_none_or(|window| start < window.end && (end > window.start || start >= window.start))
    }

    fn may_select_from(&self, bounds: &Bounds) -> bool {
        let has_track = |tracks: &BTreeSet<TrackId>| {
            tracks
                .range(TrackId(bounds.least_track)..)
                .next()
                .is_some_and(|track| track.0 <= bounds.greatest_track)
        };
        self.overlaps(bounds.least_start, bounds.greatest_end.saturating_add(1))
            && self.tracks.as_ref().is_none_or(has_track)
    }

    fn selects(&self, schema: &Schema, row: &[i64]) -> bool {
        self.overlaps(row[Schema::START], schema.end_of(row))
            && self.tracks.as_ref().is_none_or(|tracks| tracks.contains(&TrackId(row[Schema::TRACK])))
    }
}

impl Recording {
    /// Visits rows in no particular order, holding one group at a time.
    pub fn for_each<R: Row>(&self, query: &Query, mut visit: impl FnMut(R)) {
        let (schema, narrows) = (R::TABLE.schema(), query.narrows());
        let positions = query.positions(schema, narrows);
        for (index, _) in self.chosen_groups(R::TABLE, query) {
            let (columns, mut row) = (self.load(R::TABLE, index, &positions), vec![NULL; schema.width()]);
            for index in 0..columns.rows {
                columns.fill(index, &mut row);
                if !narrows || query.selects(schema, &row) {
                    visit(R::from_cells(&row));
                }
            }
        }
    }

    /// Gives rows in order, holding only the groups that overlap the current time.
    pub fn ordered<'a, R: Row + 'a>(
        &'a self,
        query: &Query,
        order: Order,
    ) -> impl Iterator<Item = R> + use<'a, R> {
        let first_key =
            |(index, bounds): (usize, Bounds)| (order.key(bounds.least_start, bounds.greatest_end), index);
        let mut unopened: Vec<_> = self.chosen_groups(R::TABLE, query).map(first_key).collect();
        unopened.sort_unstable_by_key(|&entry| Reverse(entry));
        let (query, row) = (query.clone(), vec![NULL; R::TABLE.schema().width()]);
        let (heads, cursors, last_cursor) = Default::default();
        let mut merge = Merge {
            recording: self,
            table: R::TABLE,
            query,
            order,
            unopened,
            cursors,
            heads,
            last_cursor,
            row,
        };
        std::iter::from_fn(move || merge.next_row().map(R::from_cells))
    }

    /// The rows of any table as cells, in no particular order. Only the columns at `positions` are read.
    pub fn rows(&self, table: Table, query: &Query, positions: &[usize]) -> Rows {
        let schema = table.schema();
        let mut positions = positions.to_vec();
        if query.narrows() && schema.shape != Shape::Entity {
            positions.extend(Query::columns(&[]).positions(schema, true));
        }
        let mut groups = Vec::from_iter(self.chosen_groups(table, query).map(|(index, _)| index));
        groups.reverse();
        let (columns, query, row) = (Columns::default(), query.clone(), vec![NULL; schema.width()]);
        Rows { table, query, positions, groups, columns, next: 0, row }
    }

    /// Finds the damage in these tables, without decoding them.
    pub fn check(&self, tables: &[Table]) {
        for &table in tables {
            (0..self.groups(table).len()).for_each(|index| _ = self.load(table, index, &[]));
        }
    }

    /// Each part's first row, for a table that has no tracks to tell the parts apart by.
    pub fn first_rows<R: Row>(&self) -> impl Iterator<Item = (&PartInfo, R)> {
        let (groups, width) = (self.groups(R::TABLE), R::TABLE.schema().width());
        let firsts =
            (0..groups.len()).filter(|&index| index == 0 || groups[index - 1].part != groups[index].part);
        firsts.filter_map(move |index| {
            let (columns, mut row) =
                (self.load(R::TABLE, index, &Vec::from_iter(0..width)), vec![NULL; width]);
            (columns.rows > 0).then(|| columns.fill(0, &mut row))?;
            Some((self.parts().get(&groups[index].part)?, R::from_cells(&row)))
        })
    }

    /// The middle of `window` by rows, with about `rows` of these tables in it. Only whole groups are counted.
    pub fn middle(&self, tables: &[Table], window: Range<i64>, rows: u64) -> Range<i64> {
        let query = Query { window: Some(window.clone()), ..Query::default() };
        let groups = tables
            .iter()
            .flat_map(|&table| self.groups(table))
            .filter(|it| query.may_select_from(&it.bounds));
        let mut starts = Vec::from_iter(groups.map(|group| (group.bounds.least_start, group.rows as u64)));
        starts.sort_unstable();
        let spare = starts.iter().map(|(_, rows)| rows).sum::<u64>().saturating_sub(rows);
        let after = |skipped: u64| {
            let mut sum = 0;
            let is_past = |&&(_, rows): &&(i64, u64)| {
                sum += rows;
                sum - rows >= skipped
            };
            starts.iter().find(is_past).map_or(window.end, |&(start, _)| start.max(window.start))
        };
        Some(after(spare / 2)..after(spare / 2 + rows))
            .filter(|middle| spare > 0 && !middle.is_empty())
            .unwrap_or(window)
    }

    fn chosen_groups(&self, table: Table, query: &Query) -> impl Iterator<Item = (usize, Bounds)> {
        self.groups(table)
            .iter()
            .map(|group| group.bounds)
            .enumerate()
            .filter(|(_, bounds)| query.may_select_from(bounds))
    }
}

/// A place in a table. It does not borrow the recording, so that SQLite can hold it.
pub struct Rows {
    table: Table,
    query: Query,
    positions: Vec<usize>,
    /// Those still to be read, the next one last.
    groups: Vec<usize>,
    columns: Columns,
    next: usize,
    row: Vec<i64>,
}

impl Rows {
    /// Moves to the next row of the recording that made it. False at the end.
    pub fn advance(&mut self, recording: &Recording) -> bool {
        let schema = self.table.schema();
        if schema.shape == Shape::Entity {
            let row = recording.catalog().all_cells(self.table).chunks_exact(schema.width()).nth(self.next);
            self.next += 1;
            return row.map(|row| self.row.copy_from_slice(row)).is_some();
        }
        loop {
            while self.next >= self.columns.rows {
                let Some(group) = self.groups.pop() else { return false };
                (self.columns, self.next) = (recording.load(self.table, group, &self.positions), 0);
                self.row.fill(NULL);
            }
            self.columns.fill(self.next, &mut self.row);
            self.next += 1;
            if !self.query.narrows() || self.query.selects(schema, &self.row) {
                return true;
            }
        }
    }

    /// Those that are read.
    pub fn positions(&self) -> &[usize] {
        &self.positions
    }

    pub fn row(&self) -> &[i64] {
        &self.row
    }
}

#[derive(Default)]
struct Cursor {
    columns: Columns,
    /// The selected rows that are still to come, the next one last.
    remaining: Vec<(Key, usize)>,
}

struct Merge<'a> {
    recording: &'a Recording,
    table: Table,
    query: Query,
    order: Order,
    /// Groups, each with a key that none of its rows is below; the least last.
    unopened: Vec<(Key, usize)>,
    cursors: Vec<Cursor>,
    heads: BinaryHeap<Reverse<(Key, usize)>>,
    last_cursor: Option<usize>,
    row: Vec<i64>,
}

impl Merge<'_> {
    fn next_row(&mut self) -> Option<&[i64]> {
        while let Some((_, group)) =
            self.unopened.pop_if(|(key, _)| self.heads.peek().is_none_or(|head| *key <= head.0.0))
        {
            self.open(group);
        }
        let mut head = self.heads.peek_mut()?;
        let cursor = &mut self.cursors[head.0.1];
        // Another group may have had columns that this one lacks.
        if self.last_cursor.replace(head.0.1) != Some(head.0.1) {
            self.row.fill(NULL);
        }
        cursor.columns.fill(cursor.remaining.pop()?.1, &mut self.row);
        match cursor.remaining.last() {
            Some(&(key, _)) => head.0.0 = key,
            None => {
                *cursor = Cursor::default();
                PeekMut::pop(head);
            }
        }
        Some(&self.row)
    }

    fn open(&mut self, group: usize) {
        let schema = self.table.schema();
        let mut columns = self.recording.load(self.table, group, &self.query.positions(schema, true));
        let (mut remaining, mut times) = (Vec::with_capacity(columns.rows), [NULL; 3]);
        let timing = Vec::from_iter(columns.loaded.iter().filter(|(position, _)| *position < times.len()));
        for index in (0..columns.rows).rev() {
            timing.iter().for_each(|(position, cells)| times[*position] = cells[index]);
            if self.query.selects(schema, &times) {
                remaining.push((self.order.key(times[Schema::START], schema.end_of(&times)), index));
            }
        }
        // A stable sort, because it merges the runs that the tracks already form.
        remaining.sort_by_key(|&(key, _)| Reverse(key));
        // A short window on a job of many ranks has a group of each open.
        if remaining.len() < columns.rows / 2 {
            columns
                .loaded
                .iter_mut()
                .for_each(|(_, cells)| *cells = remaining.iter().map(|&(_, index)| cells[index]).collect());
            remaining = (0..).zip(&remaining).map(|(index, &(key, _))| (key, index)).collect();
        }
        if let Some(&(key, _)) = remaining.last() {
            self.heads.push(Reverse((key, self.cursors.len())));
            self.cursors.push(Cursor { columns, remaining });
        }
    }
}
