//! The code that function tracing puts between a caller and its callee, which a walk must see through.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Of all stubs. As far beyond each lies the address that it stands for.
pub const STUBS_BYTES: usize = 4 << 20;
/// Where in its stub a function returns to.
pub const RETURN_OFFSET: usize = 4;

/// 0 until there are stubs. No other value would do, since a walk that has lost its way may read any word.
static STUBS: AtomicUsize = AtomicUsize::new(0);
/// The start and end of each library's trampolines. A free place has an end of 0, and one never used a start of 0 too.
static TRAMPOLINES: [[AtomicUsize; 2]; 1024] = [const { [const { AtomicUsize::new(0) }; 2] }; 1024];

/// # Safety
/// Twice [`STUBS_BYTES`] from `start` are laid out so, for good.
pub unsafe fn set_stubs(start: usize) {
    STUBS.store(start, Relaxed);
}

#[inline(always)]
pub fn is_stub(address: usize) -> bool {
    let start = STUBS.load(Relaxed);
    start != 0 && address.wrapping_sub(start) < STUBS_BYTES
}

#[inline(always)]
pub(crate) fn real_return(address: usize) -> usize {
    if !is_stub(address) {
        return address;
    }
    // SAFETY: as `set_stubs` was promised, and the address is aligned.
    unsafe { AtomicUsize::from_ptr(((address & !15) + STUBS_BYTES) as *mut usize) }.load(Relaxed)
}

/// One thread at a time may call this and [`remove_trampolines`].
pub fn add_trampolines(span: &Range<usize>) {
    if let Some([start, end]) = TRAMPOLINES.iter().find(|[_, end]| end.load(Relaxed) == 0) {
        start.store(span.start, Relaxed);
        end.store(span.end, Relaxed);
    }
}

pub fn remove_trampolines(span: &Range<usize>) {
    let places = TRAMPOLINES.iter().filter(|[start, _]| start.load(Relaxed) == span.start);
    places.for_each(|[_, end]| end.store(0, Relaxed));
}

/// Such code has no tables that a walk could begin with.
pub fn holds(address: usize) -> bool {
    let spans = TRAMPOLINES.iter().map(|[start, end]| start.load(Relaxed)..end.load(Relaxed));
    is_stub(address) || spans.take_while(|span| span.start != 0).any(|span| span.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_stubs_no_word_is_taken_for_one() {
        for word in [0, 6, usize::MAX / 2, (1 << 63) + 6, usize::MAX] {
            assert_eq!((is_stub(word), real_return(word)), (false, word));
        }
    }
}
