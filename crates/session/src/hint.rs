//! A guess at which slot holds the text at some address.

use std::ffi::{CStr, c_char};

use lanescope_model::wire::Slot;

const BYTES: usize = 32;

/// It keeps a copy of a short text, so that checking the guess follows no pointer and calls nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hint {
    bytes: [u8; BYTES],
    /// A bit for each byte of the text and its zero; none if that does not fit.
    mask: u32,
    pub(crate) slot: Slot,
}

impl Hint {
    pub(crate) fn new(text: &CStr, slot: Slot) -> Self {
        let (mut hint, text) = (Self { bytes: [0; BYTES], mask: 0, slot }, text.to_bytes_with_nul());
        if let Some(start) = hint.bytes.get_mut(..text.len()) {
            start.copy_from_slice(text);
            hint.mask = u32::MAX >> (BYTES - text.len());
        }
        hint
    }

    /// True only if `text` is the hint's text. False also if it cannot tell quickly.
    ///
    /// # Safety
    /// `text` is a C string.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(crate) unsafe fn is_surely(&self, text: *const c_char) -> bool {
        use std::arch::x86_64::{__m128i, _mm_cmpeq_epi8, _mm_movemask_epi8};
        const PAGE: usize = 4096;
        if self.mask == 0 || text as usize % PAGE > PAGE - BYTES {
            return false;
        }
        // SAFETY: as `strcmp` does, it reads past the string's end but not past its page, and the mask
        // discards those bytes. Rust allows such a read only in assembly. SSE2 is part of x86-64.
        unsafe {
            let (low, high): (__m128i, __m128i);
            std::arch::asm!(
                "movdqu {low}, [{text}]",
                "movdqu {high}, [{text} + 16]",
                text = in(reg) text,
                low = out(xmm_reg) low,
                high = out(xmm_reg) high,
                options(nostack, readonly, preserves_flags),
            );
            let [known_low, known_high]: [__m128i; 2] = std::mem::transmute(self.bytes);
            let same = |a, b| _mm_movemask_epi8(_mm_cmpeq_epi8(a, b)) as u32;
            !(same(low, known_low) | same(high, known_high) << 16) & self.mask == 0
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use super::*;

    #[test]
    fn only_the_same_short_text_matches() {
        #[repr(align(64))]
        struct Aligned([u8; 64]);
        let matches = |known: &str, text: &str| {
            let mut memory = Aligned([b'#'; 64]);
            memory.0[..=text.len()].copy_from_slice(CString::new(text).unwrap().as_bytes_with_nul());
            // SAFETY: it is a C string.
            unsafe { Hint::new(&CString::new(known).unwrap(), Slot(1)).is_surely(memory.0.as_ptr().cast()) }
        };
        for length in 0..40 {
            let text = "a".repeat(length);
            assert_eq!(matches(&text, &text), length < BYTES);
            assert!(!matches(&text, &format!("{text}a")) && !matches(&format!("{text}a"), &text));
            assert!(!matches(&format!("{text}a"), &format!("{text}b")));
        }
    }
}
