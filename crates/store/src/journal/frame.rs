//! The bytes of one frame. Tables and columns go by name, so that later versions can add to them.

use std::sync::Arc;

use lanescope_model::{Batch, NULL, NameId, Table};

use crate::group::Columns;

pub(super) const MAGIC: [u8; 4] = *b"LSJ1";
/// The magic, then the payload's length and CRC-32.
pub(super) const HEADER_BYTES: usize = 12;
/// Over a hundred times what the writer puts in a frame. A constant column takes two bytes whatever its
/// length, so the length of the frame does not bound this.
const MAX_CELLS: u64 = 1 << 26;

const BLOCK_ROWS: usize = 128;
const MAX_NUMBER_BYTES: usize = 10;

const CONSTANT: u8 = 0;
const DIFFERENCES: u8 = 1;

/// Where a frame's payload lies in the file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(super) offset: u64,
    pub(super) length: u32,
    pub(super) checksum: u32,
}

impl Place {
    pub(super) fn from_header(header: &[u8; HEADER_BYTES], at: u64) -> Option<Self> {
        let ([magic, length, checksum], _) = header.as_chunks::<4>() else { return None };
        let (length, checksum) = (u32::from_le_bytes(*length), u32::from_le_bytes(*checksum));
        (*magic == MAGIC).then_some(Self { offset: at + HEADER_BYTES as u64, length, checksum })
    }

    pub(super) fn end(&self) -> u64 {
        self.offset + u64::from(self.length)
    }
}

/// One table's rows, on their way into a frame.
pub(super) struct Rows<'a> {
    pub(super) table: Table,
    cells: &'a [i64],
    /// For each column, whether its cells differ. Most do not, and then cost nothing more.
    varies: Vec<bool>,
}

impl<'a> Rows<'a> {
    /// `None` if there are none.
    pub(super) fn of(batch: &'a Batch, table: Table) -> Option<Self> {
        let (cells, width) = (batch.cells(table), table.schema().width());
        // Several rows at a time, so that the compiler vectorises it.
        let first = cells.get(..width)?.repeat(16);
        let mut differences = vec![0; first.len()];
        for rows in cells.chunks(first.len()) {
            differences
                .iter_mut()
                .zip(rows)
                .zip(&first)
                .for_each(|((difference, cell), first)| *difference |= cell ^ first);
        }
        let varies =
            (0..width).map(|at| differences[at..].iter().step_by(width).any(|&difference| difference != 0));
        Some(Self { table, cells, varies: varies.collect() })
    }

    /// A column's cells; just one if they are all the same.
    pub(super) fn distinct(&self, position: usize) -> impl Iterator<Item = i64> {
        let cells = if self.varies[position] { self.cells } else { &self.cells[..self.varies.len()] };
        cells.chunks_exact(self.varies.len()).map(move |row| row[position])
    }
}

/// Replaces `out` with a frame of the rows of `parts`, to be written at `at`. A provisional frame holds
/// what was open when it was written, and counts only if no frame follows it.
pub(super) fn encode(parts: &[Rows], names: &Batch, provisional: bool, at: u64, out: &mut Vec<u8>) -> Place {
    out.clear();
    out.resize(HEADER_BYTES, 0);
    out.push(provisional.into());
    put_number(out, names.names.len() as u64);
    for (id, text) in &names.names {
        put_number(out, id.0 as u64);
        put_text(out, text);
    }
    for Rows { table, cells, varies } in parts {
        let schema = table.schema();
        put_text(out, schema.name);
        put_number(out, (cells.len() / schema.width()) as u64);
        put_number(out, schema.width() as u64);
        for (position, column) in schema.columns.iter().enumerate() {
            put_text(out, column.name);
            put_column(out, cells, schema.width(), position, varies[position]);
        }
    }
    let (length, checksum) = ((out.len() - HEADER_BYTES) as u32, crc32fast::hash(&out[HEADER_BYTES..]));
    out[..HEADER_BYTES].copy_from_slice([MAGIC, length.to_le_bytes(), checksum.to_le_bytes()].as_flattened());
    Place { offset: at + HEADER_BYTES as u64, length, checksum }
}

fn put_column(out: &mut Vec<u8>, cells: &[i64], width: usize, position: usize, varies: bool) {
    if !varies {
        out.push(CONSTANT);
        return put_number(out, zigzag(cells[position]));
    }
    out.push(DIFFERENCES);
    // Filling a block and copying it is twice as quick as pushing each byte.
    let (mut block, mut previous) = ([0; BLOCK_ROWS * MAX_NUMBER_BYTES], 0i64);
    for rows in cells.chunks(BLOCK_ROWS * width) {
        let mut length = 0;
        for row in rows.chunks_exact(width) {
            length = write_number(&mut block, length, zigzag(row[position].wrapping_sub(previous)));
            previous = row[position];
        }
        out.extend_from_slice(&block[..length]);
    }
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

/// Returns the position after it.
#[inline(always)]
fn write_number(bytes: &mut [u8], mut at: usize, mut value: u64) -> usize {
    while value >= 0x80 {
        bytes[at] = value as u8 | 0x80;
        (at, value) = (at + 1, value >> 7);
    }
    bytes[at] = value as u8;
    at + 1
}

fn put_number(out: &mut Vec<u8>, value: u64) {
    let mut bytes = [0; MAX_NUMBER_BYTES];
    let length = write_number(&mut bytes, 0, value);
    out.extend_from_slice(&bytes[..length]);
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    put_number(out, text.len() as u64);
    out.extend_from_slice(text.as_bytes());
}

/// The rows of one or more frames.
pub(crate) struct Decoded {
    pub(crate) names: Vec<(NameId, Arc<str>)>,
    /// By table, with every column.
    pub(crate) tables: Vec<Columns>,
}

impl Default for Decoded {
    fn default() -> Self {
        Self {
            names: Vec::new(),
            tables: Table::ALL.iter().map(|table| Columns::empty(table.schema())).collect(),
        }
    }
}

/// Adds a payload's rows to `decoded`, and says whether it is provisional. `None` if it is malformed.
pub(super) fn decode(payload: &[u8], decoded: &mut Decoded) -> Option<bool> {
    let mut input = Input(payload);
    let provisional = input.byte()? == 1;
    for _ in 0..input.number()? {
        decoded.names.push((NameId(input.number()? as i64), input.text()?.into()));
    }
    let mut budget = MAX_CELLS;
    while !input.0.is_empty() {
        let table = Table::named(input.text()?).filter(|&table| table != Table::Names);
        let (rows, columns) = (input.number()?, input.number()?);
        let mut unknown = Columns::default();
        let target = table.map_or(&mut unknown, |table| &mut decoded.tables[table as usize]);
        budget = budget.checked_sub(rows.checked_mul(columns.max(target.loaded.len() as u64).max(1))?)?;
        for _ in 0..columns {
            let name = input.text()?;
            match table.and_then(|table| table.schema().position(name)) {
                Some(position) => input.column(rows as usize, &mut target.loaded[position].1)?,
                None => input.column(rows as usize, &mut Vec::new())?,
            }
        }
        target.rows += rows as usize;
        target.loaded.iter_mut().for_each(|(_, cells)| cells.resize(target.rows, NULL));
    }
    Some(provisional)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    fn number(&mut self) -> Option<u64> {
        let (mut value, mut shift) = (0, 0);
        while shift < 64 {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
            shift += 7;
        }
        None
    }

    #[inline(always)]
    fn signed(&mut self) -> Option<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn text(&mut self) -> Option<&'a str> {
        let length = usize::try_from(self.number()?).ok()?;
        str::from_utf8(self.0.split_off(..length)?).ok()
    }

    fn column(&mut self, rows: usize, cells: &mut Vec<i64>) -> Option<()> {
        let start = cells.len();
        match self.byte()? {
            CONSTANT => cells.resize(start + rows, self.signed()?),
            DIFFERENCES => {
                cells.resize(start + rows, 0);
                // A local copy stays in registers.
                let (mut input, mut value) = (Input(self.0), 0i64);
                for cell in &mut cells[start..] {
                    value = value.wrapping_add(input.signed()?);
                    *cell = value;
                }
                *self = input;
            }
            _ => return None,
        }
        Some(())
    }
}
