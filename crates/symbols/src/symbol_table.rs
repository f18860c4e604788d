//! Looks addresses up in `.symtab` or `.dynsym`.

use std::cell::OnceCell;

use object::elf::{self, SectionType};
use object::read::elf::Sym;
use object::{NativeEndian, SymbolIndex};
use rustc_hash::FxHashMap;

use crate::demangle::{is_mangled, without_suffixes};
use crate::elf::{ENDIAN, Elf, Header};

/// How many symbols that start inside a function (entry points in assembly) a lookup steps over.
const MAX_NESTED: usize = 16;

type Symbols<'a> = object::read::elf::SymbolTable<'a, Header>;
type Symbol = elf::Sym64<NativeEndian>;

/// Its methods take the file that it was made from.
pub(crate) struct SymbolTable {
    kind: SectionType,
    /// Sorted by start. Names stay in the file, so that only the pages that are needed get read.
    entries: Vec<Entry>,
    /// From an internal name to an address that it shares with other names.
    aliased: OnceCell<FxHashMap<Box<[u8]>, u64>>,
}

struct Entry {
    start: u64,
    size: u32,
    index: u32,
}

impl SymbolTable {
    pub(crate) fn new(file: &Elf, kind: SectionType) -> Self {
        let symbols = symbols(file, kind);
        let mut entries = Vec::with_capacity(symbols.len());
        entries.extend((0..).zip(symbols.iter()).filter(|(_, symbol)| is_code(symbol)).filter_map(
            |(index, symbol)| {
                Some(Entry {
                    start: symbol.st_value(ENDIAN),
                    size: symbol.st_size(ENDIAN).try_into().ok()?,
                    index,
                })
            },
        ));
        entries.sort_unstable_by_key(|entry| entry.start);
        Self { kind, entries, aliased: OnceCell::new() }
    }

    pub(crate) fn covering<'a>(&self, file: &'a Elf, address: u64) -> Option<&'a [u8]> {
        let covers = |entry: &&Entry| address - entry.start < u64::from(entry.size);
        let earlier = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let mut groups = earlier.chunk_by(|a, b| a.start == b.start).rev().take(MAX_NESTED);
        let aliases = groups.find(|aliases| aliases.iter().any(|entry| covers(&entry)))?;
        self.most_public(file, aliases.iter().filter(covers))
    }

    /// The start, the size and the name of each.
    pub(crate) fn all<'a>(&self, file: &'a Elf) -> impl Iterator<Item = (u64, u64, &'a [u8])> {
        self.entries.chunk_by(|a, b| a.start == b.start).filter_map(|aliases| {
            let size = aliases.iter().map(|entry| entry.size).max()?;
            Some((aliases[0].start, size.into(), self.most_public(file, aliases.iter())?))
        })
    }

    pub(crate) fn starting_at<'a>(&self, file: &'a Elf, start: u64) -> Option<&'a [u8]> {
        self.most_public(file, self.entries_at(start))
    }

    pub(crate) fn unsized_at<'a>(&self, file: &'a Elf, start: u64) -> Option<&'a [u8]> {
        self.most_public(file, self.entries_at(start).filter(|entry| entry.size == 0))
    }

    /// `read` for `__libc_read` and `__libc_read.cold`: pieces and inlined copies have no aliases themselves.
    pub(crate) fn public_alias<'a>(&self, file: &'a Elf, name: &[u8]) -> Option<&'a [u8]> {
        if !is_internal(name) {
            return None;
        }
        let name = without_suffixes(str::from_utf8(name).ok()?);
        let start = self.aliased.get_or_init(|| self.find_aliased(file)).get(name.as_bytes())?;
        self.starting_at(file, *start)
    }

    fn entries_at(&self, start: u64) -> impl Iterator<Item = &Entry> {
        let later = &self.entries[self.entries.partition_point(|entry| entry.start < start)..];
        later.iter().take_while(move |entry| entry.start == start)
    }

    fn find_aliased(&self, file: &Elf) -> FxHashMap<Box<[u8]>, u64> {
        let symbols = symbols(file, self.kind);
        (self.entries.chunk_by(|a, b| a.start == b.start).filter(|aliases| aliases.len() > 1).flatten())
            .filter_map(|entry| {
                let (_, name) = entry.read(&symbols)?;
                is_internal(name).then(|| (name.into(), entry.start))
            })
            .collect()
    }

    fn most_public<'a, 'e>(
        &self,
        file: &'a Elf,
        aliases: impl Iterator<Item = &'e Entry>,
    ) -> Option<&'a [u8]> {
        let symbols = symbols(file, self.kind);
        let ranked = aliases.filter_map(|entry| entry.read(&symbols)).map(|(symbol, name)| {
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (symbol.is_local(), underscores, name.len(), name)
        });
        ranked.min().map(|(.., name)| name)
    }
}

impl Entry {
    /// The name comes without its version.
    fn read<'a>(&self, symbols: &Symbols<'a>) -> Option<(&'a Symbol, &'a [u8])> {
        let symbol = symbols.symbol(SymbolIndex(self.index as usize)).ok()?;
        let name = symbols.symbol_name(ENDIAN, symbol).ok()?.split(|&byte| byte == b'@').next()?;
        (!name.is_empty()).then_some((symbol, name))
    }
}

fn symbols(file: &Elf, kind: SectionType) -> Symbols<'_> {
    file.sections().symbols(ENDIAN, file.bytes(), kind).unwrap_or_default()
}

fn is_code(symbol: &Symbol) -> bool {
    !symbol.is_undefined(ENDIAN)
        && match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
            // Assembly often leaves the type out. Without a size as well, it is only a label.
            elf::STT_NOTYPE => symbol.st_size(ENDIAN) > 0,
            _ => false,
        }
}

fn is_internal(name: &[u8]) -> bool {
    name.starts_with(b"_") && !is_mangled(name)
}
