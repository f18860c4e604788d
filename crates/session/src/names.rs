//! A thread's table of texts. A text that it has seen before costs one string comparison.

use std::ffi::{CStr, c_char};
use std::rc::Rc;

use lanescope_model::wire::Slot;
use rustc_hash::FxHashMap;

use crate::hint::Hint;

/// The table starts again when it has grown this much, so that a label for each request cannot
/// grow the program.
const GROWTH_TEXTS: usize = 4096;
const GROWTH_BYTES: usize = 1 << 20;
const HINTS: usize = u128::BITS as usize;

pub(crate) struct Entry {
    pub(crate) text: Rc<CStr>,
    /// A bit for each route whose stream has been sent the text.
    pub(crate) sent: u8,
    /// By [`Question`], once that has been asked.
    pub(crate) verdicts: [Option<bool>; 2],
}

/// About a range's label.
pub(crate) enum Question {
    /// It is to be captured or watched.
    IsTrigger,
    /// Its launches are to be looked into.
    IsChosen,
}

pub(crate) struct Names {
    /// By slot. The first is [`Slot::NONE`], the empty text.
    pub(crate) entries: Vec<Entry>,
    slots: FxHashMap<Rc<CStr>, Slot>,
    /// The slot last found for a hash of the text's address. Programs reuse addresses, so it is a hint.
    /// They are boxed to keep them off the stack, which may be as small as 16 KiB.
    hints: Box<[Hint; HINTS]>,
    /// A bit for each hint that may name a text which has not been sent.
    unchecked_hints: u128,
    added_texts: usize,
    added_bytes: usize,
}

impl Names {
    pub(crate) fn new() -> Self {
        let empty = Rc::<CStr>::from(c"");
        Self {
            entries: vec![Entry { text: empty.clone(), sent: u8::MAX, verdicts: [None; 2] }],
            slots: [(empty, Slot::NONE)].into_iter().collect(),
            hints: vec![Hint::new(c"", Slot::NONE); HINTS].try_into().expect("the lengths agree"),
            unchecked_hints: 0,
            added_texts: 0,
            added_bytes: 0,
        }
    }

    /// # Safety
    /// `text` is null or a C string.
    #[inline(always)]
    pub(crate) unsafe fn intern_raw(&mut self, text: *const c_char) -> Slot {
        // SAFETY: the caller's promise is the same; and null is always recalled.
        unsafe { self.recall_long(text).unwrap_or_else(|| self.look_up(text)) }
    }

    /// The slot of a short text that was at this address last time. It calls nothing.
    ///
    /// # Safety
    /// `text` is null or a C string.
    #[inline(always)]
    pub(crate) unsafe fn recall(&self, text: *const c_char) -> Option<Slot> {
        if text.is_null() {
            return Some(Slot::NONE);
        }
        let hint = &self.hints[place_of(text)];
        // SAFETY: as the caller promises.
        unsafe { hint.is_surely(text) }.then_some(hint.slot)
    }

    /// As [`Self::recall`], for a text of any length.
    ///
    /// # Safety
    /// `text` is null or a C string.
    #[inline(always)]
    pub(crate) unsafe fn recall_long(&self, text: *const c_char) -> Option<Slot> {
        // SAFETY: as the caller promises; and null is always recalled.
        unsafe {
            self.recall(text).or_else(|| {
                let hinted = self.hints[place_of(text)].slot;
                (libc::strcmp(self.entries.get(usize::from(hinted.0))?.text.as_ptr(), text) == 0)
                    .then_some(hinted)
            })
        }
    }

    /// # Safety
    /// `text` is a C string.
    #[inline(never)]
    unsafe fn look_up(&mut self, text: *const c_char) -> Slot {
        // SAFETY: as the caller promises.
        let (place, text) = (place_of(text), unsafe { CStr::from_ptr(text) });
        self.hints[place] = Hint::new(text, self.intern(text));
        self.unchecked_hints |= 1 << place;
        self.hints[place].slot
    }

    #[inline(never)]
    pub(crate) fn intern(&mut self, text: &CStr) -> Slot {
        self.slots.get(text).copied().unwrap_or_else(|| self.adopt(text.into()))
    }

    fn adopt(&mut self, text: Rc<CStr>) -> Slot {
        if let Some(&slot) = self.slots.get(&text) {
            return slot;
        }
        let slot = Slot(self.entries.len() as u16);
        self.added_texts += 1;
        self.added_bytes += text.count_bytes();
        self.slots.insert(text.clone(), slot);
        self.entries.push(Entry { text, sent: 0, verdicts: [None; 2] });
        slot
    }

    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.added_texts >= GROWTH_TEXTS || self.added_bytes >= GROWTH_BYTES
    }

    /// Empties the table, but for the texts of `in_use`, which get new slots.
    #[cold]
    pub(crate) fn restart<'a>(&mut self, in_use: impl Iterator<Item = &'a mut Slot>) {
        let old = std::mem::replace(self, Self::new());
        // Each keeps its address, which the program may have been given.
        in_use.for_each(|slot| *slot = self.adopt(old.entries[usize::from(slot.0)].text.clone()));
        (self.added_texts, self.added_bytes) = (0, 0);
    }

    /// Afterwards, a text that [`Self::recall`] finds has been sent on this route.
    #[inline(always)]
    pub(crate) fn drop_unsent_hints(&mut self, route_bit: u8) {
        while self.unchecked_hints != 0 {
            let hint = &mut self.hints[self.unchecked_hints.trailing_zeros() as usize];
            if self.entries[usize::from(hint.slot.0)].sent & route_bit == 0 {
                *hint = Hint::new(c"", Slot::NONE);
            }
            self.unchecked_hints &= self.unchecked_hints - 1;
        }
    }

    /// The routes have changed.
    pub(crate) fn doubt_hints(&mut self) {
        self.unchecked_hints = u128::MAX;
    }

    /// A route has a new stream, which knows no text.
    pub(crate) fn unsend(&mut self, route_bit: u8) {
        self.entries[1..].iter_mut().for_each(|entry| entry.sent &= !route_bit);
    }
}

#[inline(always)]
fn place_of(text: *const c_char) -> usize {
    (text as usize).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - HINTS.ilog2())
}
