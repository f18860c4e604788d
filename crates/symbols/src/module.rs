//! One executable or library, and the order in which its sources of names are asked.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB, SectionType};
use rustc_hash::FxHashMap;

use crate::demangle::function_name;
use crate::dwarf::{Dwarf, Frame, Name};
use crate::elf::Elf;
use crate::patching::{self, Candidate};
use crate::plt::{Plt, Target};
use crate::symbol_table::SymbolTable;
use crate::unwind_table::UnwindTable;
use crate::{Error, debug_files, vdso};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// An executable or library. It keeps a descriptor open for each of its files that is over 1 MiB.
pub struct Module {
    path: Box<Path>,
    binary: Option<Source>,
    debug_file: Option<Source>,
    plt: Plt,
    unwind_table: UnwindTable,
    /// Demangling costs more than the rest of a lookup, and the same functions come up again and again.
    demangled: RefCell<FxHashMap<Box<[u8]>, String>>,
}

impl Module {
    /// `build_id` is the one that the process had in memory; empty if it had none.
    pub fn open(path: &Path, build_id: &[u8]) -> Result<Module, Error> {
        let binary = open_binary(path, build_id);
        let debug_file = match &binary {
            Ok(binary) if binary.has_dwarf() => None,
            Ok(binary) => {
                let found = debug_files::by_build_id(binary.build_id());
                let has_dwarf = found.as_ref().is_some_and(Elf::has_dwarf);
                if has_dwarf { found } else { debug_files::by_debuglink(binary).or(found) }
            }
            Err(_) => debug_files::by_build_id(build_id),
        };
        let binary = if debug_file.is_some() { binary.ok() } else { Some(binary?) };
        Ok(Module {
            path: path.into(),
            binary: binary.map(Source::new),
            debug_file: debug_file.map(Source::new),
            plt: Plt::default(),
            unwind_table: UnwindTable::default(),
            demangled: RefCell::default(),
        })
    }

    /// For a file that no process has loaded.
    pub fn open_as_it_is(path: &Path) -> Result<Module, Error> {
        Self::open(path, Elf::open(path)?.loaded_build_id())
    }

    /// `address` is the ELF virtual address (run-time address minus load bias), already inside the call
    /// instruction for callers.
    ///
    /// Innermost inlined function first, the real function last. Empty only if nothing at all is known.
    pub fn resolve(&self, address: u64) -> Vec<Location> {
        let sources = Sources {
            binary: self.binary.as_ref().filter(|source| source.file.is_intact()),
            debug_file: self.debug_file.as_ref().filter(|source| source.file.is_intact()),
        };
        let mut frames = sources.frames(address);
        let mut real = frames.pop().unwrap_or_default();
        // The symbol wins, so that a function has the same name with and without debug information.
        if let Some(symbol) = sources.find_symbol(|table, file| table.covering(file, address)) {
            real.name = Some(Name::Symbol(symbol));
        }
        let function = match &real.name {
            Some(name) => Some(self.readable(sources, name)),
            None => self.name_without_symbol(sources, address),
        };
        // Lines are worth having even if the function's start is unknown.
        let Some(function) = function.or_else(|| real.file.map(|_| self.name_by_address(address))) else {
            return Vec::new();
        };
        let locate = |function, frame: &Frame| Location {
            function,
            file: frame.file.map(str::to_owned),
            line: frame.line,
        };
        let inlined = frames
            .iter()
            .filter_map(|frame| Some(locate(self.readable(sources, frame.name.as_ref()?), frame)));
        inlined.chain([locate(function, &real)]).collect()
    }

    /// The addresses of the function, or of the piece of it, that holds this one.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.unwind_table.function_at(&self.binary.as_ref().filter(|it| it.file.is_intact())?.file, address)
    }

    /// The functions that `is_chosen` takes by their name and size, in order of address, with how to trace each.
    pub fn candidates(&self, is_chosen: impl Fn(&str, u64) -> bool) -> Vec<Candidate> {
        let Some(binary) = self.binary.as_ref().filter(|source| source.file.is_intact()) else {
            return Vec::new();
        };
        let mut symbols = BTreeMap::new();
        for Source { file, symbol_tables, .. } in self.debug_file.iter().chain([binary]) {
            for (kind, table) in symbol_tables {
                for (start, size, name) in table.get_or_init(|| SymbolTable::new(file, *kind)).all(file) {
                    symbols.entry(start).or_insert((size, name));
                }
            }
        }
        patching::candidates(&binary.file, &symbols, |start| self.name_by_address(start), is_chosen)
    }

    fn name_without_symbol(&self, sources: Sources, address: u64) -> Option<String> {
        let binary = &sources.binary?.file;
        let symbol_at = |start| sources.find_symbol(|table, file| table.starting_at(file, start));
        let callee = self.plt.target(binary, address).and_then(|target| match target {
            Target::Symbol(symbol) => Some(symbol),
            Target::Resolver(start) => symbol_at(start),
        });
        if let Some(callee) = callee {
            return Some(self.demangle(callee) + "@plt");
        }
        let start = self.unwind_table.function_at(binary, address)?.start;
        // Assembly that omits `.size` has a symbol that covers nothing.
        Some(match sources.find_symbol(|table, file| table.unsized_at(file, start)) {
            Some(symbol) => self.demangle(symbol),
            None => self.name_by_address(start),
        })
    }

    fn name_by_address(&self, start: u64) -> String {
        format!("{}+{start:#x}", self.path.file_name().unwrap_or_default().display())
    }

    fn readable(&self, sources: Sources, name: &Name) -> String {
        match name {
            Name::Qualified(name) => name.to_string(),
            Name::Symbol(symbol) => self.demangle(
                sources.find_symbol(|table, file| table.public_alias(file, symbol)).unwrap_or(symbol),
            ),
        }
    }

    fn demangle(&self, symbol: &[u8]) -> String {
        let mut demangled = self.demangled.borrow_mut();
        if let Some(name) = demangled.get(symbol) {
            return name.clone();
        }
        let name = function_name(symbol);
        demangled.insert(symbol.into(), name.clone());
        name
    }
}

/// A build id, as a recording has it.
pub fn from_hex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map_while(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok()).collect()
}

fn open_binary(path: &Path, build_id: &[u8]) -> Result<Elf, Error> {
    let binary = if path == Path::new(vdso::PATH) { vdso::open() } else { Elf::open(path) }?;
    if binary.loaded_build_id() == build_id { Ok(binary) } else { Err(Error::Replaced(path.to_owned())) }
}

/// A file, and the indexes that lookups have needed so far.
struct Source {
    file: Rc<Elf>,
    dwarf: OnceCell<Option<Dwarf>>,
    symbol_tables: [(SectionType, OnceCell<SymbolTable>); 2],
}

impl Source {
    fn new(file: Elf) -> Self {
        let symbol_tables = [SHT_SYMTAB, SHT_DYNSYM].map(|kind| (kind, OnceCell::new()));
        Self { file: Rc::new(file), dwarf: OnceCell::new(), symbol_tables }
    }
}

/// The files that are safe to read during one lookup.
#[derive(Clone, Copy)]
struct Sources<'a> {
    binary: Option<&'a Source>,
    debug_file: Option<&'a Source>,
}

impl<'a> Sources<'a> {
    fn best_first(self) -> impl Iterator<Item = &'a Source> {
        self.debug_file.into_iter().chain(self.binary)
    }

    fn frames(self, address: u64) -> Vec<Frame<'a>> {
        let dwarf = self
            .best_first()
            .find_map(|source| source.dwarf.get_or_init(|| Dwarf::load(&source.file)).as_ref());
        dwarf.map(|dwarf| dwarf.frames(address)).unwrap_or_default()
    }

    fn find_symbol(self, find: impl Fn(&SymbolTable, &'a Elf) -> Option<&'a [u8]>) -> Option<&'a [u8]> {
        self.best_first().find_map(|Source { file, symbol_tables, .. }| {
            symbol_tables
                .iter()
                .find_map(|(kind, table)| find(table.get_or_init(|| SymbolTable::new(file, *kind)), file))
        })
    }
}
