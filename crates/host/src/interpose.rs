//! A call of a libc function that this library hides, on its way to the real one.

use std::ffi::CStr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// The definition of a function that ours hides. Its address comes first, for assembly to read.
#[repr(C)]
pub struct Next {
    address: AtomicPtr<()>,
    pub(crate) name: &'static CStr,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self { address: AtomicPtr::new(std::ptr::null_mut()), name }
    }

    /// For one that has no symbol.
    pub const fn at(name: &'static CStr, function: Function) -> Self {
        Self { address: AtomicPtr::new(function as *mut ()), name }
    }

    #[inline(always)]
    pub fn address(&self) -> usize {
        match self.address.load(Relaxed) as usize {
            0 => self.resolve(),
            address => address,
        }
    }

    /// `None` before its first call.
    #[inline(always)]
    pub fn known(&self) -> Option<Function> {
        // SAFETY: it is null or a function, which [`Call`] says how to call.
        unsafe { std::mem::transmute(self.address.load(Relaxed)) }
    }

    #[cold]
    fn resolve(&self) -> usize {
        /// A program that finds our export with `dlsym` may think that its libc has the function.
        extern "C" fn absent() -> isize {
            // SAFETY: it is this thread's `errno`.
            unsafe { *libc::__errno_location() = libc::ENOSYS };
            -1
        }
        let found = self.name.to_str().ok().and_then(lanescope_stacks::find_after_us);
        let address = found.map_or(absent as *const () as usize, |(address, _)| address);
        self.address.store(address as *mut (), Relaxed);
        address
    }
}

/// Every wrapped function takes at most six integers or pointers, and ignores the registers that it does not
/// use. So one signature serves them all. Where C has an `int`, the high half of the word means nothing.
///
/// `pthread_cancel` unwinds through a wrapper, so none holds anything that must be dropped while it proceeds.
#[derive(Clone, Copy)]
pub struct Call {
    pub(crate) next: &'static Next,
    pub(crate) arguments: [usize; 6],
}

impl Call {
    /// # Safety
    /// The arguments are those of a call of `next`, and it goes to the wrapper that is meant for that function.
    #[inline(always)]
    pub unsafe fn new(next: &'static Next, arguments: [usize; 6]) -> Self {
        Self { next, arguments }
    }

    #[inline(always)]
    pub fn proceed(self) -> usize {
        let [a, b, c, d, e, f] = self.arguments;
        // SAFETY: as the maker of the call promised.
        unsafe { std::mem::transmute::<usize, Function>(self.next.address())(a, b, c, d, e, f) }
    }

    pub fn first_argument(&self) -> usize {
        self.arguments[0]
    }

    #[inline(always)]
    pub(crate) fn int(&self, position: usize) -> i32 {
        self.arguments[position] as i32
    }
}

/// Whether the program's calls of libc come to us, as they do if this library was preloaded.
pub(crate) fn is_in_effect() -> bool {
    lanescope_stacks::find_after_us("sigaction").is_some_and(|(_, is_hidden)| is_hidden)
}
