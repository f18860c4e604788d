//! Hides a library's functions, whatever their arguments, and finds the ones that their callers meant.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::{MaybeUninit, transmute};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use lanescope_library::Library;

const IN_REGISTERS: usize = 6;
/// The most arguments that a function has, but for a struct.
pub(crate) const WORDS: usize = 12;

/// A call, as an `entrance!` lays it out. The arguments that were on the stack follow it.
///
/// Every wrapped function takes only integers, pointers and structs that go on the stack, and ignores what it is
/// given beyond those. Where C has an `int`, the high half of the word means nothing.
#[repr(C)]
pub(crate) struct Frame {
    words: [MaybeUninit<usize>; WORDS],
    padding: MaybeUninit<usize>,
    pub(crate) caller: usize,
}

/// # Safety
/// `frame` came from an entrance, for a function with `count` words of arguments.
#[inline(always)]
pub(crate) unsafe fn arguments<'a>(frame: *mut Frame, count: usize) -> &'a [Cell<usize>; WORDS] {
    // SAFETY: as the caller promises; and the entrance has filled the other words. They are moved one by one, since
    // a wider load of words that have just been stored would stall.
    unsafe {
        for place in IN_REGISTERS..WORDS {
            let word =
                if place < count { on_stack(frame).add(place - IN_REGISTERS).read_volatile() } else { 0 };
            (*frame).words[place].write(word);
        }
        &*frame.cast()
    }
}

pub(crate) fn on_stack(frame: *const Frame) -> *const usize {
    frame.wrapping_add(1).cast()
}

/// # Safety
/// These are arguments for the function at `target`.
#[inline(always)]
pub(crate) unsafe fn call(target: usize, words: &[Cell<usize>; WORDS], count: usize) -> i32 {
    type W = usize;
    type Short = unsafe extern "C-unwind" fn(W, W, W, W, W, W) -> i32;
    type Long = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W) -> i32;
    let [a, b, c, d, e, f, g, h, i, j, k, l] = words.each_ref().map(Cell::get);
    // SAFETY: as the caller promises.
    unsafe {
        if count <= IN_REGISTERS {
            transmute::<usize, Short>(target)(a, b, c, d, e, f)
        } else {
            transmute::<usize, Long>(target)(a, b, c, d, e, f, g, h, i, j, k, l)
        }
    }
}

/// Defines where exports jump to. It calls the handler with the export's description and a [`Frame`].
macro_rules! entrance {
    ($name:ident => $handler:path) => {
        // SAFETY: it keeps the stack aligned, and the handler has the signature that it assumes.
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc", "sub rsp, 104", ".cfi_def_cfa_offset 112",
                "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx", "mov [rsp + 32], r8", "mov [rsp + 40], r9",
                "mov rdi, r11", "mov rsi, rsp", "call {handler}",
                "add rsp, 104", ".cfi_def_cfa_offset 8", "ret", ".cfi_endproc",
                handler = sym $handler,
            )
        }
    };
}

/// Exports a symbol, which takes 12 bytes of code.
macro_rules! export {
    ($symbol:expr, $entrance:path, $type:ty = $description:expr) => {
        const _: () = {
            static DESCRIPTION: $type = $description;
            // SAFETY: it changes only `r11`, which holds no argument.
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn stub() {
                std::arch::naked_asm!(
                    "lea r11, [rip + {description}]", "jmp {entrance}",
                    description = sym DESCRIPTION, entrance = sym $entrance,
                )
            }
        };
    };
}
pub(crate) use {entrance, export};

pub(crate) const fn c_name(with_nul: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(with_nul.as_bytes()) {
        Ok(name) => name,
        Err(_) => unreachable!(),
    }
}

/// The definition that the loader would have given this caller, were ours not there. Python's modules may each
/// bring their own, such as a real MPI and a stub.
pub(crate) fn definition(symbol: &CStr, caller: usize) -> Option<usize> {
    let within = |library: Option<Library>| Some(library?.symbol(symbol).ok()?.as_ptr() as usize);
    let is_other = |&address: &usize| !lanescope_stacks::is_defined_beside(address, "lanescope_core");
    within(Library::after_us())
        .or_else(|| within(Library::holding(caller)).filter(is_other))
        // A tail call leaves no trace of its caller.
        .or_else(|| Some(lanescope_stacks::find_after_us(symbol.to_str().ok()?)?.0))
}

struct Site<T> {
    key: [usize; 2],
    value: T,
    next: *mut Self,
}

/// What is known of each place that calls an export. The lists only grow, so they need no lock.
pub(crate) struct Sites<T>([AtomicPtr<Site<T>>; 256]);

impl<T: 'static> Sites<T> {
    pub(crate) const fn new() -> Self {
        Self([const { AtomicPtr::new(null_mut()) }; 256])
    }

    #[inline(always)]
    pub(crate) fn get<E>(&self, export: &'static E, caller: usize, learn: impl FnOnce() -> T) -> &'static T {
        let (key, list) = ([export as *const E as usize, caller], &self.0[(caller ^ caller >> 8) % 256]);
        // SAFETY: a site is complete before it is published, and is never changed or freed afterwards.
        let follow = |site: *mut Site<T>| unsafe { site.as_ref::<'static>() };
        let mut next = list.load(Acquire);
        while let Some(site) = follow(next) {
            if site.key[0] == key[0] && site.key[1] == key[1] {
                return &site.value;
            }
            next = site.next;
        }
        Self::add(list, key, learn)
    }

    #[cold]
    #[inline(never)]
    fn add(list: &AtomicPtr<Site<T>>, key: [usize; 2], learn: impl FnOnce() -> T) -> &'static T {
        // SAFETY: `errno` is this thread's own, and the site is ours alone until it is published.
        unsafe {
            let errno = *libc::__errno_location();
            let site = Box::into_raw(Box::new(Site { key, value: learn(), next: list.load(Acquire) }));
            while let Err(head) = list.compare_exchange((*site).next, site, AcqRel, Acquire) {
                (*site).next = head;
            }
            *libc::__errno_location() = errno;
            &(*site).value
        }
    }
}
