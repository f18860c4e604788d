//! Recognises a stack that the thread has walked before, without walking it.
//!
//! From a given origin, a walk is a function of the words that it reads: each one decides where the next is.
//! So the cache keeps those words as a tree, and a stack that has all the words on one path is that stack.
//! Two callers at equal depth differ in a return address, and so part ways there.

use rustc_hash::FxHashMap;

use crate::Origin;

/// 512 KiB, for about a thousand of PyTorch's stacks.
const MAX_CHECKS: usize = 1 << 16;

/// A word's distance from the origin's stack pointer, in words, above the value that it must have.
#[derive(Clone, Copy)]
struct Check(u64);

impl Check {
    const VALUE_BITS: u32 = 48;
    /// The distance that ends a path. The value is then the answer.
    const END: usize = 0xffff;

    fn new(distance: usize, value: usize) -> Self {
        Self((distance << Self::VALUE_BITS | value) as u64)
    }

    #[inline(always)]
    fn parts(self) -> (usize, usize) {
        (self.0 as usize >> Self::VALUE_BITS, self.0 as usize & ((1 << Self::VALUE_BITS) - 1))
    }
}

#[derive(Default)]
pub(crate) struct Cache {
    /// Paths, each from where it left an older one.
    checks: Vec<Check>,
    /// The first check for an origin's `ip` and `sp`.
    roots: FxHashMap<(usize, usize), u32>,
    last_root: ((usize, usize), u32),
    /// Where to go on if a check finds this other value.
    branches: FxHashMap<(u32, usize), u32>,
}

impl Cache {
    /// The answer stored for the stack as it is now.
    #[inline(always)]
    pub(crate) fn find(&mut self, origin: &Origin) -> Option<u32> {
        // An array would be compared by one wide load of two words just stored, which stalls.
        let key = (origin.ip, origin.sp);
        if self.last_root.0 != key {
            self.last_root = (key, *self.roots.get(&key)?);
        }
        let mut index = self.last_root.1;
        loop {
            let (distance, expected) = self.checks.get(index as usize)?.parts();
            if distance == Check::END {
                return Some(expected as u32);
            }
            // SAFETY: `insert` takes only words of the thread's own stack, above this stack pointer.
            let found = unsafe { (origin.sp as *const usize).add(distance).read_volatile() };
            index = if found == expected { index + 1 } else { *self.branches.get(&(index, found))? };
        }
    }

    /// `reads` are the addresses and values that a walk from `origin` read, in order.
    ///
    /// # Safety
    /// They are all on the thread's own stack, and [`Self::find`] has just failed.
    pub(crate) unsafe fn insert(&mut self, origin: &Origin, reads: &[(usize, usize)], answer: u32) {
        let distance = |address: usize| address.wrapping_sub(origin.sp) / 8;
        let fits = |&(address, value): &(usize, usize)| {
            address % 8 == 0 && distance(address) < Check::END && value >> Check::VALUE_BITS == 0
        };
        if !reads.iter().all(fits) {
            return;
        }
        if self.checks.len() + reads.len() >= MAX_CHECKS {
            *self = Self::default();
        }
        let (new_path, mut rest) = (self.checks.len() as u32, reads);
        let mut index = *self.roots.entry((origin.ip, origin.sp)).or_insert(new_path);
        while index != new_path {
            let (known_distance, expected) = self.checks[index as usize].parts();
            let Some(&(_, value)) = rest.split_off_first().filter(|read| distance(read.0) == known_distance)
            else {
                // The same words led elsewhere before, so code has been replaced unseen.
                return *self = Self::default();
            };
            index = if value == expected {
                index + 1
            } else {
                *self.branches.entry((index, value)).or_insert(new_path)
            };
        }
        self.checks.extend(rest.iter().map(|&(address, value)| Check::new(distance(address), value)));
        self.checks.push(Check::new(Check::END, answer as usize));
    }
}
