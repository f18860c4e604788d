//! One Parquet file for each table of a part.
//!
//! Parquet's own checksums are optional, and this library does not write them. So the footer lists a
//! CRC-32 for each row group, and `part.json` one for the footer: damage is found before it is decoded.

mod convert;
mod reader;
mod writer;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub(crate) use convert::Converter;
use parquet::file::metadata::RowGroupMetaData;
pub(crate) use reader::TableFile;

use crate::group::Bounds;

/// The key in the footer whose value is a JSON list of [`GroupIndex`].
const INDEX_KEY: &str = "lanescope.row_groups";
/// Far above what a row group or a footer of ours takes.
const MAX_READ_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(crate) struct GroupIndex {
    #[serde(flatten)]
    pub(crate) bounds: Bounds,
    crc32: u32,
}

fn byte_range(group: &RowGroupMetaData) -> Range<u64> {
    let ranges = || group.columns().iter().map(|column| column.byte_range());
    let end = ranges().map(|(start, length)| start.saturating_add(length)).max();
    ranges().map(|(start, _)| start).min().unwrap_or(0)..end.unwrap_or(0)
}

fn read_range(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    if range.end > file.metadata()?.len() || range.end - range.start > MAX_READ_BYTES {
        return Err(io::Error::other("the file is cut short"));
    }
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes)
}

/// A Parquet file ends with its footer, the footer's length and `PAR1`.
fn read_footer(file: &File) -> io::Result<Vec<u8>> {
    let no_footer = || io::Error::other("it is cut short, or is not a Parquet file");
    let end = file.metadata()?.len().checked_sub(8).ok_or_else(no_footer)?;
    let [a, b, c, d, b'P', b'A', b'R', b'1'] = read_range(file, end..end + 8)?[..] else {
        return Err(no_footer());
    };
    read_range(file, end.checked_sub(u32::from_le_bytes([a, b, c, d]).into()).ok_or_else(no_footer)?..end)
}
