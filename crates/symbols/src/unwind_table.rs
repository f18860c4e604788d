//! Finds where functions start from `.eh_frame`, which stripping leaves in place.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, NativeEndian,
    UnwindSection,
};
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::{ProgramHeader, SectionHeader};

use crate::elf::{ENDIAN, Elf};

const ADDRESS_BYTES: u8 = 8;

#[derive(Default)]
pub(crate) struct UnwindTable {
    /// Only for files without the linker's search table, such as static executables.
    scanned: OnceCell<Vec<Range<u64>>>,
}

impl UnwindTable {
    pub(crate) fn function_at(&self, file: &Elf, address: u64) -> Option<Range<u64>> {
        if let Some(header) = file.segments().iter().find(|segment| segment.p_type(ENDIAN) == PT_GNU_EH_FRAME)
        {
            return search(file, header.p_vaddr(ENDIAN), address);
        }
        let functions = self.scanned.get_or_init(|| scan(file).unwrap_or_default());
        let function = functions[..functions.partition_point(|function| function.start <= address)].last()?;
        function.contains(&address).then(|| function.clone())
    }
}

fn search(file: &Elf, header_address: u64, address: u64) -> Option<Range<u64>> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(header_address);
    let header =
        EhFrameHdr::new(file.loaded_from(header_address)?, NativeEndian).parse(&bases, ADDRESS_BYTES).ok()?;
    let frames_address = header.eh_frame_ptr().direct().ok()?;
    let frames = EhFrame::new(file.loaded_from(frames_address)?, NativeEndian);
    let bases = bases.set_eh_frame(frames_address);
    // The library's own lookup subtracts these unchecked.
    let offset = header.table()?.lookup(address, &bases).ok()?.direct().ok()?.checked_sub(frames_address)?;
    let entry = frames.fde_from_offset(&bases, (offset as usize).into(), EhFrame::cie_from_offset).ok()?;
    entry.contains(address).then(|| entry.initial_address()..entry.end_address())
}

fn scan(file: &Elf) -> Option<Vec<Range<u64>>> {
    Some(Frames::of(file)?.entries.iter().map(|entry| entry.initial_address()..entry.end_address()).collect())
}

pub(crate) type Entry<'a> = FrameDescriptionEntry<EndianSlice<'a, NativeEndian>>;

/// The whole of a file's `.eh_frame`.
pub(crate) struct Frames<'a> {
    pub(crate) section: EhFrame<EndianSlice<'a, NativeEndian>>,
    pub(crate) bases: BaseAddresses,
    /// In order of address.
    pub(crate) entries: Vec<Entry<'a>>,
}

impl<'a> Frames<'a> {
    pub(crate) fn of(file: &'a Elf) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame(file.section(".eh_frame")?.sh_addr(ENDIAN));
        let section = EhFrame::new(file.plain_section(".eh_frame")?, NativeEndian);
        let (mut all, mut entries) = (section.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = all.next() {
            if let CieOrFde::Fde(partial) = entry {
                entries.extend(partial.parse(EhFrame::cie_from_offset));
            }
        }
        entries.sort_unstable_by_key(Entry::initial_address);
        Some(Self { section, bases, entries })
    }
}
