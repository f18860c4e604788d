//! Gathers a part's rows into row groups, and those into its Parquet files.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io;
use std::sync::{Mutex, PoisonError};

use lanescope_model::{Batch, Catalog, Shape, Table};

use super::writer::{TableWriter, draft_path};
use crate::both;
use crate::folder::PartFolder;
use crate::group::Columns;
use crate::journal::{Decoded, Place, read_frame};

/// Large enough to compress well and keep the footer short; small enough to load several at once.
const GROUP_ROWS: usize = 1 << 16;
const GROUP_NAMES: usize = 1 << 10;

pub(crate) struct Converter {
    folder: PartFolder,
    waiting: Decoded,
    writers: BTreeMap<Table, TableWriter>,
}

impl Converter {
    pub(crate) fn new(folder: PartFolder) -> Self {
        Self { folder, waiting: Decoded::default(), writers: BTreeMap::new() }
    }

    pub(crate) fn take_frame(&mut self, journal: &File, place: Place) -> io::Result<()> {
        read_frame(journal, place, &mut self.waiting)?;
        self.write_full_groups()
    }

    pub(crate) fn take_batch(&mut self, batch: &Batch) -> io::Result<()> {
        for &table in Table::ALL {
            self.waiting.tables[table as usize].extend(table.schema(), batch.cells(table));
        }
        self.write_full_groups()
    }

    fn write_full_groups(&mut self) -> io::Result<()> {
        // Names and entities are written at the end, in their last state.
        self.waiting.names.clear();
        for &table in Table::ALL {
            if table.schema().shape == Shape::Entity {
                self.waiting.tables[table as usize].clear();
            } else if self.waiting.tables[table as usize].rows >= GROUP_ROWS {
                self.write_waiting(table)?;
            }
        }
        Ok(())
    }

    /// Returns each table that has rows, with the checksum of its footer.
    pub(crate) fn finish(mut self, catalog: &Catalog, sync: bool) -> io::Result<BTreeMap<String, u32>> {
        let left =
            Mutex::new(Vec::from_iter(Table::ALL.iter().map(|&table| (table, self.writers.remove(&table)))));
        let next = || left.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let work = || {
            let finished =
                std::iter::from_fn(next).map(|(table, begun)| self.finish_table(table, begun, catalog, sync));
            finished.filter_map(Result::transpose).collect::<io::Result<Vec<_>>>()
        };
        // In a short run, most rows are still waiting.
        let (own, helpers) = both(work, work);
        Ok(own?.into_iter().chain(helpers?).collect())
    }

    fn finish_table(
        &self,
        table: Table,
        begun: Option<TableWriter>,
        catalog: &Catalog,
        sync: bool,
    ) -> io::Result<Option<(String, u32)>> {
        let (schema, waiting, cells) =
            (table.schema(), &self.waiting.tables[table as usize], catalog.all_cells(table));
        let names = if table == Table::Names { catalog.all_names() } else { Vec::new() };
        let mut writer = match begun {
            Some(writer) => writer,
            None if waiting.rows + cells.len() + names.len() == 0 => return Ok(None),
            None => TableWriter::create(table, self.folder.table(table))?,
        };
        if waiting.rows > 0 {
            writer.write_rows(waiting)?;
        }
        for cells in cells.chunks(GROUP_ROWS * schema.width()) {
            writer.write_rows(&Columns::from_rows(schema, cells))?;
        }
        names.chunks(GROUP_NAMES).try_for_each(|names| writer.write_names(names))?;
        Ok(Some((schema.name.into(), writer.finish(sync)?)))
    }

    fn write_waiting(&mut self, table: Table) -> io::Result<()> {
        let writer = match self.writers.entry(table) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(TableWriter::create(table, self.folder.table(table))?),
        };
        let columns = &mut self.waiting.tables[table as usize];
        writer.write_rows(columns)?;
        columns.clear();
        Ok(())
    }

    /// After a failure the journal stays, and needs the space more than half-made tables do.
    pub(crate) fn remove_files(folder: &PartFolder) {
        for path in Table::ALL.iter().map(|&table| folder.table(table)) {
            let _ = fs::remove_file(draft_path(&path));
            let _ = fs::remove_file(path);
        }
    }
}
