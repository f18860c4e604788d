//! Appends frames, adding to each the names and entities that its segment still lacks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use lanescope_model::{Batch, Catalog, NameId, Shape, Table};
use rustc_hash::FxHashSet;

use super::frame::{self, Place, Rows};

const SEGMENT_BYTES: u64 = 16 << 20;

pub(crate) struct JournalWriter {
    file: File,
    length: u64,
    segment_start: u64,
    /// The ids that this segment defines. Within a part, no two tables share an id.
    defined: FxHashSet<i64>,
    frame: Vec<u8>,
}

impl JournalWriter {
    pub(crate) fn new(file: File) -> Self {
        Self { file, length: 0, segment_start: 0, defined: FxHashSet::default(), frame: Vec::new() }
    }

    /// `catalog` has absorbed `batch`. After a failure the file is as it was, and appending may go on.
    pub(crate) fn append(
        &mut self,
        batch: &Batch,
        catalog: &Catalog,
        provisional: bool,
    ) -> io::Result<Place> {
        if self.length - self.segment_start >= SEGMENT_BYTES {
            self.begin_segment();
        }
        let mut parts = rows_in(batch);
        let entities = self.entities_for(&parts, catalog);
        parts.retain(|rows| rows.table.schema().shape != Shape::Entity);
        parts.extend(rows_in(&entities));
        let place = frame::encode(&parts, &entities, provisional, self.length, &mut self.frame);
        if let Err(error) = self.file.write_all_at(&self.frame, self.length) {
            // A torn frame would only be skipped, but its space is better given back.
            let _ = self.file.set_len(self.length);
            self.begin_segment();
            return Err(error);
        }
        self.length = place.end();
        Ok(place)
    }

    fn begin_segment(&mut self) {
        self.segment_start = self.length;
        self.defined.clear();
    }

    /// The entities that `parts` change, and all that they refer to and the segment lacks.
    fn entities_for(&mut self, parts: &[Rows], catalog: &Catalog) -> Batch {
        let mut wanted = Vec::new();
        for rows in parts {
            let (table, schema) = (rows.table, rows.table.schema());
            if schema.shape == Shape::Entity {
                for id in rows.distinct(0) {
                    self.defined.remove(&id);
                    wanted.push((table, id));
                }
                continue;
            }
            // Ids are serial numbers, so their low bits make a cache that spares most rows the hash set.
            let mut recent = [0; 256];
            let references =
                schema.columns.iter().enumerate().filter_map(|(at, column)| Some((at, column.refers_to?)));
            for (position, target) in references {
                for id in rows.distinct(position) {
                    if id != 0 && std::mem::replace(&mut recent[id as u8 as usize], id) != id {
                        wanted.push((target, id));
                    }
                }
            }
        }

        let mut entities = Batch::default();
        while let Some((table, id)) = wanted.pop() {
            if id == 0 || !self.defined.insert(id) {
                continue;
            }
            if table == Table::Names {
                entities.names.extend(catalog.shared_name(NameId(id)).map(|text| (NameId(id), text.clone())));
            } else if let Some(row) = catalog.cells(table, id) {
                entities.cells_mut(table).extend(row);
                let references = table.schema().columns.iter().zip(row).skip(1);
                wanted.extend(references.filter_map(|(column, &id)| Some((column.refers_to?, id))));
            }
        }
        entities
    }
}

fn rows_in(batch: &Batch) -> Vec<Rows<'_>> {
    Table::ALL.iter().filter_map(|&table| Rows::of(batch, table)).collect()
}
