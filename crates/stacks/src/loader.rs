//! The dynamic loader's list of what is loaded, which is the address map for host code.
//!
//! Reading the loader's own list, rather than keeping a copy, follows `dlopen` without wrapping it. A
//! wrapper would change which `RUNPATH` it searches.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::elf::Image;
use crate::memory::{Checked, Memory};

/// Ends a walk of the list that an unload has led astray.
const MAX_IMAGES: usize = 1 << 16;
const ONE_DONE: u64 = 1 << 32;

/// Calls of `dlclose`: those that have returned in the high half, those that are running in the low.
static UNLOADS: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" {
    /// A version, the first `link_map`, and the function at which debuggers stop.
    static _r_debug: [usize; 3];
}

pub(crate) struct Found {
    pub(crate) image: Image,
    pub(crate) span: Range<usize>,
    /// Its `.eh_frame_hdr`, or 0.
    pub(crate) unwind_index: usize,
}

/// Runs `dlclose`, so that every thread forgets what it knew of addresses.
pub fn while_unloading<R>(dlclose: impl FnOnce() -> R) -> R {
    UNLOADS.fetch_add(1, SeqCst);
    let result = dlclose();
    UNLOADS.fetch_add(ONE_DONE - 1, SeqCst);
    result
}

/// What was learnt of addresses holds while this stays the same. `None` during an unload.
#[inline(always)]
pub(crate) fn epoch() -> Option<u64> {
    Some(UNLOADS.load(Relaxed)).filter(|unloads| unloads % ONE_DONE == 0)
}

pub(crate) fn images(memory: &impl Memory) -> impl Iterator<Item = Image> {
    // SAFETY: the loader sets it before any other code runs.
    let first = memory.read(unsafe { _r_debug[1] });
    std::iter::successors(first, |image: &Image| memory.read(image.next)).take(MAX_IMAGES)
}

/// The empty function that the loader calls when its list has changed, before any new library's code runs.
pub fn loaders_breakpoint() -> usize {
    // SAFETY: the loader sets it before any other code runs.
    unsafe { _r_debug[2] }
}

/// A library or the executable. It is good while the loader's list stays as it is.
pub struct Library {
    image: Image,
    pub bias: usize,
    pub span: Range<usize>,
}

impl Library {
    pub fn path(&self) -> Vec<u8> {
        crate::modules::path_of(Checked::default().c_string(self.image.name).unwrap_or_default())
    }

    pub fn build_id(&self) -> Vec<u8> {
        self.image.build_id(&Checked::default()).unwrap_or_default().into()
    }
}

/// Those that are wholly mapped.
pub fn libraries() -> Vec<Library> {
    let memory = Checked::default();
    let describe = |image: Image| {
        let spans = image.spans(libc::PT_LOAD, &memory);
        Some(Library { image, bias: image.bias, span: spans.reduce(|first, last| first.start..last.end)? })
    };
    images(&memory).filter_map(describe).collect()
}

/// The address of the definition that ours of that name hides, and whether ours does hide it: it does not if
/// this library was loaded late. It is safe in a signal handler and inside an allocator.
pub fn find_after_us(name: &str) -> Option<(usize, bool)> {
    unsafe extern "C" {
        static _DYNAMIC: u8;
    }
    let memory = Checked::default();
    let is_other = |image: &Image| image.dynamic != &raw const _DYNAMIC as usize;
    let define = |image: Image| image.symbol(name.as_bytes(), &memory);
    let later = images(&memory).skip_while(is_other).skip(1).find_map(define);
    later
        .map(|address| (address, true))
        .or_else(|| Some((images(&memory).filter(is_other).find_map(define)?, false)))
}

/// Whether one library, or the executable, defines them all.
pub fn are_defined_together(names: &[&str]) -> bool {
    let memory = Checked::default();
    images(&memory).any(|image| names.iter().all(|name| image.variable(name.as_bytes(), &memory).is_some()))
}

/// Whether the library that holds `address` defines it, itself.
pub fn is_defined_beside(address: usize, name: &str) -> bool {
    let memory = Checked::default();
    find(address, &memory).is_some_and(|found| found.image.variable(name.as_bytes(), &memory).is_some())
}

pub(crate) fn find(address: usize, memory: &impl Memory) -> Option<Found> {
    const UNRESOLVED: usize = 1;
    static FIND_OBJECT: AtomicUsize = AtomicUsize::new(UNRESOLVED);
    if FIND_OBJECT.load(Relaxed) == UNRESOLVED {
        FIND_OBJECT.store(find_after_us("_dl_find_object").map_or(0, |found| found.0), Relaxed);
    }
    // SAFETY: the address is null or that of `_dl_find_object`, which has this signature.
    let find_object: Option<extern "C" fn(usize, &mut [usize; 12]) -> i32> =
        unsafe { std::mem::transmute(FIND_OBJECT.load(Relaxed)) };
    let Some(find_object) = find_object else { return search_list(address, memory) };
    let mut answer = [0; 12];
    (find_object(address, &mut answer) == 0).then_some(())?;
    let [_flags, start, end, image, unwind_index, ..] = answer;
    Some(Found { image: memory.read(image)?, span: start..end, unwind_index })
}

/// Before 2.35, glibc has no search that is safe in a signal handler.
fn search_list(address: usize, memory: &impl Memory) -> Option<Found> {
    let image = images(memory).filter(|image| image.bias <= address).max_by_key(|image| image.bias)?;
    let span = image.spans(libc::PT_LOAD, memory).find(|span| span.contains(&address))?;
    let unwind_index = image.spans(libc::PT_GNU_EH_FRAME, memory).next().map_or(0, |span| span.start);
    Some(Found { image, span, unwind_index })
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use super::*;

    #[test]
    fn symbols_are_those_that_dlsym_finds() {
        // One with an older version too, one chosen at run time, and one that is nowhere.
        for name in ["pthread_cond_wait", "strlen", "read", "no_such_function"] {
            // SAFETY: the name is a C string.
            let expected = unsafe { libc::dlsym(libc::RTLD_NEXT, CString::new(name).unwrap().as_ptr()) };
            assert_eq!(find_after_us(name).map_or(0, |found| found.0), expected as usize, "{name}");
        }
    }

    #[test]
    fn the_search_for_older_glibc_agrees_with_the_loaders_own() {
        // SAFETY: it only searches the vector that the kernel passed.
        let vdso = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
        let (memory, heap) = (Checked::default(), Box::new(0));
        let facts = |found: Option<Found>| found.map(|found| (found.image.bias, found.unwind_index));
        for address in [find_after_us("read").unwrap().0, epoch as *const () as usize, vdso] {
            assert!(facts(search_list(address, &memory)).is_some_and(|(_, index)| index != 0));
            assert_eq!(facts(search_list(address, &memory)), facts(find(address, &memory)));
        }
        assert!(search_list(&raw const *heap as usize, &memory).is_none());
    }
}
