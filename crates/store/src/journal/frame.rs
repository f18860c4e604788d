//! The bytes of one frame. Tables and columns go by name, so that later versions can add to them.

use lanescope_model::{Batch, NULL, NameId, Table};

pub(super) const MAGIC: [u8; 4] = *b"LSJ1";
/// The magic, then the payload's length and CRC-32.
pub(super) const HEADER_BYTES: usize = 12;
/// Over a hundred times what the writer puts in a frame. A constant column takes two bytes whatever its
/// length, so the length of the frame does not bound this.
const MAX_CELLS: u64 = 1 << 26;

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

/// Replaces `out` with a frame of the rows of `parts`, to be written at `at`. A provisional frame holds
/// what was open when it was written, and counts only if no frame follows it.
pub(super) fn encode(
    parts: &[(&Batch, Table)],
    names: &Batch,
    provisional: bool,
    at: u64,
    out: &mut Vec<u8>,
) -> Place {
    out.clear();
    out.resize(HEADER_BYTES, 0);
    out.push(provisional.into());
    put_number(out, names.names.len() as u64);
    for (id, text) in &names.names {
        put_number(out, id.0 as u64);
        put_text(out, text);
    }
    for &(batch, table) in parts {
        let (schema, cells) = (table.schema(), batch.cells(table));
        put_text(out, schema.name);
        put_number(out, (cells.len() / schema.width()) as u64);
        put_number(out, schema.width() as u64);
        for (position, column) in schema.columns.iter().enumerate() {
            put_text(out, column.name);
            put_column(out, cells[position..].iter().step_by(schema.width()).copied());
        }
    }
    let (length, checksum) = ((out.len() - HEADER_BYTES) as u32, crc32fast::hash(&out[HEADER_BYTES..]));
    out[..HEADER_BYTES].copy_from_slice([MAGIC, length.to_le_bytes(), checksum.to_le_bytes()].as_flattened());
    Place { offset: at + HEADER_BYTES as u64, length, checksum }
}

fn put_column(out: &mut Vec<u8>, cells: impl Iterator<Item = i64> + Clone) {
    let first = cells.clone().next().unwrap_or(0);
    if cells.clone().all(|cell| cell == first) {
        out.push(CONSTANT);
        return put_signed(out, first);
    }
    out.push(DIFFERENCES);
    cells.fold(0, |previous: i64, cell| {
        put_signed(out, cell.wrapping_sub(previous));
        cell
    });
}

#[inline(always)]
fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_number(out, ((value << 1) ^ (value >> 63)) as u64);
}

#[inline(always)]
fn put_number(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    put_number(out, text.len() as u64);
    out.extend_from_slice(text.as_bytes());
}

/// Adds a payload's rows to `batch`, and says whether it is provisional. `None` if it is malformed.
pub(super) fn decode(payload: &[u8], batch: &mut Batch) -> Option<bool> {
    let mut input = Input(payload);
    let provisional = input.byte()? == 1;
    for _ in 0..input.number()? {
        batch.names.push((NameId(input.number()? as i64), input.text()?.into()));
    }
    let mut budget = MAX_CELLS;
    while !input.0.is_empty() {
        let table = Table::named(input.text()?).filter(|&table| table != Table::Names);
        let (rows, columns) = (input.number()?, input.number()?);
        let width = table.map_or(1, |table| table.schema().width());
        budget = budget.checked_sub(rows.checked_mul(columns.max(width as u64))?)?;
        let mut unknown = Vec::new();
        let cells = table.map_or(&mut unknown, |table| batch.cells_mut(table));
        let base = cells.len();
        cells.resize(base + rows as usize * width, NULL);
        for _ in 0..columns {
            let name = input.text()?;
            match table.and_then(|table| table.schema().position(name)) {
                Some(position) => input.column(cells[base..].iter_mut().skip(position).step_by(width))?,
                None => input.column(vec![0; rows as usize].iter_mut())?,
            }
        }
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

    fn column<'c>(&mut self, cells: impl Iterator<Item = &'c mut i64>) -> Option<()> {
        match self.byte()? {
            CONSTANT => {
                let value = self.signed()?;
                cells.for_each(|cell| *cell = value);
            }
            DIFFERENCES => {
                let mut value = 0i64;
                for cell in cells {
                    value = value.wrapping_add(self.signed()?);
                    *cell = value;
                }
            }
            _ => return None,
        }
        Some(())
    }
}
