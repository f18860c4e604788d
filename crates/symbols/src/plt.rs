//! Finds what an x86-64 PLT stub calls: it jumps through a slot, and the slot's relocation has the name.

use std::cell::OnceCell;

use object::elf;
use object::read::elf::{Rela, SectionHeader};
use object::{SectionIndex, SymbolIndex};
use rustc_hash::FxHashMap;

use crate::elf::{ENDIAN, Elf};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const BND: &[u8] = &[0xf2];
const JUMP_THROUGH_SLOT: &[u8] = &[0xff, 0x25];

pub(crate) enum Target<'a> {
    Symbol(&'a [u8]),
    /// The address of an indirect function's resolver, which carries the function's name.
    Resolver(u64),
}

/// What fills a slot.
enum Relocation {
    Symbol { table: SectionIndex, index: SymbolIndex },
    Resolver(u64),
}

#[derive(Default)]
pub(crate) struct Plt {
    slots: OnceCell<FxHashMap<u64, Relocation>>,
}

impl Plt {
    pub(crate) fn target<'a>(&self, file: &'a Elf, address: u64) -> Option<Target<'a>> {
        self.target_of_slot(file, slot_of_stub(file, address)?)
    }

    pub(crate) fn target_of_slot<'a>(&self, file: &'a Elf, slot: u64) -> Option<Target<'a>> {
        match *self.slots.get_or_init(|| slots(file)).get(&slot)? {
            Relocation::Resolver(address) => Some(Target::Resolver(address)),
            Relocation::Symbol { table, index } => {
                let symbols = file.sections().symbol_table_by_index(ENDIAN, file.bytes(), table).ok()?;
                symbols.symbol_name(ENDIAN, symbols.symbol(index).ok()?).ok().map(Target::Symbol)
            }
        }
    }
}

fn slot_of_stub(file: &Elf, address: u64) -> Option<u64> {
    if !file.is_x86_64() {
        return None;
    }
    let (section, offset) = SECTIONS.iter().find_map(|name| {
        let section = file.section(name)?;
        let offset = address.checked_sub(section.sh_addr(ENDIAN))?;
        (offset < section.sh_size(ENDIAN)).then_some((section, offset))
    })?;
    let stub_bytes = if section.sh_entsize(ENDIAN) == 8 { 8 } else { 16 };
    let start = address - offset % stub_bytes;
    let stub = file.loaded_from(start)?;
    let jump = [ENDBR64, BND].iter().fold(stub, |code, prefix| code.strip_prefix(*prefix).unwrap_or(code));
    let (displacement, rest) = jump.strip_prefix(JUMP_THROUGH_SLOT)?.split_first_chunk()?;
    let next_instruction = start.checked_add((stub.len() - rest.len()) as u64)?;
    next_instruction.checked_add_signed(i32::from_le_bytes(*displacement).into())
}

fn slots(file: &Elf) -> FxHashMap<u64, Relocation> {
    let lists = [".rela.plt", ".rela.dyn"].map(|name| file.section(name)?.rela(ENDIAN, file.bytes()).ok()?);
    let mut slots = FxHashMap::default();
    for (relocations, table) in lists.into_iter().flatten() {
        slots.extend(relocations.iter().filter_map(|entry| {
            let relocation = match entry.r_type(ENDIAN, false) {
                elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => {
                    Relocation::Symbol { table, index: entry.symbol(ENDIAN, false)? }
                }
                elf::R_X86_64_IRELATIVE => Relocation::Resolver(entry.r_addend(ENDIAN) as u64),
                _ => return None,
            };
            Some((entry.r_offset(ENDIAN), relocation))
        }));
    }
    slots
}
