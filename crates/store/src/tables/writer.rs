//! Writes one table's Parquet file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lanescope_model::{Cell, Column, NameId, Real, Schema, Shape, Table};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use super::{GroupIndex, INDEX_KEY, byte_range, read_footer, read_range};
use crate::group::{Bounds, Columns};

pub(super) struct TableWriter {
    schema: &'static Schema,
    parquet: SerializedFileWriter<File>,
    index: Vec<GroupIndex>,
    path: PathBuf,
}

/// A file has this name until it has its footer, so that no reader of `*.parquet` meets it.
pub(super) fn draft_path(path: &Path) -> PathBuf {
    path.with_extension("tmp")
}

impl TableWriter {
    pub(super) fn create(table: Table, path: PathBuf) -> Result<Self> {
        let schema = table.schema();
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .set_write_batch_size(1 << 14)
            .set_data_page_row_count_limit(usize::MAX);
        let mut fields = String::new();
        for column in schema.columns {
            fields += &format!(
                "{} {} {};",
                if null_of(column).is_some() { "optional" } else { "required" },
                if column.is_real { "double" } else { "int64" },
                column.name
            );
            // The other columns repeat a few values, and get dictionaries. Messages come too fast for those.
            if column.drifts
                || table == Table::Messages
                || matches!(column.name, "track" | "start_ns" | "duration_ns")
            {
                properties = properties
                    .set_column_dictionary_enabled(column.name.into(), false)
                    .set_column_encoding(column.name.into(), Encoding::DELTA_BINARY_PACKED);
            }
        }
        if table == Table::Names {
            fields += "required binary text (STRING);";
            properties = properties.set_dictionary_enabled(false);
        }
        // Other engines skip row groups by these.
        properties = properties.set_column_statistics_enabled("start_ns".into(), EnabledStatistics::Chunk);
        let message = parse_message_type(&format!("message {} {{ {fields} }}", schema.name))?;
        let file =
            File::options().read(true).write(true).create(true).truncate(true).open(draft_path(&path))?;
        let parquet = SerializedFileWriter::new(file, Arc::new(message), Arc::new(properties.build()))?;
        Ok(Self { schema, parquet, index: Vec::new(), path })
    }

    /// Writes one row group, sorted by track and start if the table has those.
    pub(super) fn write_rows(&mut self, columns: &Columns) -> Result<()> {
        let shape = self.schema.shape;
        let (order, bounds) = match shape {
            Shape::Entity => ((0..columns.rows as u32).collect(), Bounds::NONE),
            _ => (sorted_order(columns), Bounds::of(shape, columns)),
        };
        let mut group = self.parquet.next_row_group()?;
        let (mut values, mut levels) = (Vec::with_capacity(columns.rows), Vec::new());
        for (position, column) in self.schema.columns.iter().enumerate() {
            let (cells, null) = (columns.cells(position), null_of(column));
            values.clear();
            levels.clear();
            if null.is_some_and(|null| cells.iter().all(|&cell| cell == null)) {
                levels.resize(columns.rows, 0);
            } else {
                values.extend(order.iter().map(|&row| cells[row as usize]));
                if let Some(null) = null {
                    levels.extend(values.iter().map(|&cell| i16::from(cell != null)));
                    values.retain(|&cell| cell != null);
                }
            }
            let mut writer = next_column(&mut group)?;
            let levels = null.map(|_| &levels[..]);
            if column.is_real {
                let reals = Vec::from_iter(values.iter().map(|&cell| Real::from_cell(cell).get()));
                writer.typed::<DoubleType>().write_batch(&reals, levels, None)?;
            } else {
                writer.typed::<Int64Type>().write_batch(&values, levels, None)?;
            }
            writer.close()?;
        }
        let range = byte_range(&*group.close()?);
        self.add_to_index(range, bounds)
    }

    pub(super) fn write_names(&mut self, names: &[(NameId, Arc<str>)]) -> Result<()> {
        let (ids, texts): (Vec<_>, Vec<_>) =
            names.iter().map(|(id, text)| (id.0, ByteArray::from(&**text))).unzip();
        let mut group = self.parquet.next_row_group()?;
        let mut writer = next_column(&mut group)?;
        writer.typed::<Int64Type>().write_batch(&ids, None, None)?;
        writer.close()?;
        let mut writer = next_column(&mut group)?;
        writer.typed::<ByteArrayType>().write_batch(&texts, None, None)?;
        writer.close()?;
        let range = byte_range(&*group.close()?);
        self.add_to_index(range, Bounds::NONE)
    }

    fn add_to_index(&mut self, range: std::ops::Range<u64>, bounds: Bounds) -> Result<()> {
        self.parquet.flush()?;
        self.index
            .push(GroupIndex { bounds, crc32: crc32fast::hash(&read_range(self.parquet.inner(), range)?) });
        Ok(())
    }

    /// Returns the checksum of the footer.
    pub(super) fn finish(mut self, sync: bool) -> Result<u32> {
        let index = serde_json::to_string(&self.index).map_err(io::Error::from)?;
        self.parquet.append_key_value_metadata(KeyValue::new(INDEX_KEY.into(), index));
        let file = self.parquet.into_inner()?;
        if sync {
            file.sync_data()?;
        }
        fs::rename(draft_path(&self.path), &self.path)?;
        Ok(crc32fast::hash(&read_footer(&file)?))
    }
}

/// The cell that is stored as null. The columns that every row has are required, which reads faster.
fn null_of(column: &Column) -> Option<i64> {
    column.absent.filter(|_| !matches!(column.name, "id" | "track" | "name"))
}

fn next_column<'a>(group: &'a mut SerializedRowGroupWriter<File>) -> Result<SerializedColumnWriter<'a>> {
    Ok(group.next_column()?.ok_or_else(|| io::Error::other("the schema has too few columns"))?)
}

/// Row numbers by track, then start. Spans arrive as they end, so each track's are nearly in order:
/// an insertion sort does it in a pass, unless it finds that it has too far to go.
fn sorted_order(columns: &Columns) -> Vec<u32> {
    let rows = columns.cells(Schema::TRACK).iter().zip(columns.cells(Schema::START)).zip(0..);
    let mut keys: Vec<_> = rows.map(|((&track, &start), index)| (track, start, index)).collect();
    keys.sort_by_key(|&(track, ..)| track);
    let mut moves_left = 8 * keys.len();
    for next in 1..keys.len() {
        let mut at = next;
        while at > 0 && keys[at] < keys[at - 1] && moves_left > 0 {
            keys.swap(at, at - 1);
            (at, moves_left) = (at - 1, moves_left - 1);
        }
    }
    if moves_left == 0 {
        keys.sort_unstable();
    }
    keys.into_iter().map(|(.., index)| index).collect()
}
