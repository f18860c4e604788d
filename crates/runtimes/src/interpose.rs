//! Hides a library's functions, whatever their arguments, and finds the ones that their callers meant.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use lanescope_library::Library;

const IN_REGISTERS: usize = 6;

/// A call's arguments, as an `entrance!` lays them out. Those on the stack follow.
#[repr(C)]
pub(crate) struct Frame {
    registers: [usize; IN_REGISTERS],
    padding: usize,
    pub(crate) caller: usize,
}

/// Every wrapped function takes only integers, pointers and structs that go on the stack, and ignores what it is
/// given beyond those. Where C has an `int`, the high half of the word means nothing.
///
/// # Safety
/// `frame` came from an entrance, for a function with `count` words of arguments.
#[inline(always)]
pub(crate) unsafe fn arguments<const N: usize>(frame: *const Frame, count: usize) -> [usize; N] {
    // SAFETY: as the caller promises.
    std::array::from_fn(|place| unsafe {
        match place.checked_sub(IN_REGISTERS) {
            None => (*frame).registers[place],
            Some(on_stack) if place < count => frame.add(1).cast::<usize>().add(on_stack).read(),
            Some(_) => 0,
        }
    })
}

/// # Safety
/// These are arguments for the function at `target`.
#[inline(always)]
pub(crate) unsafe fn call<const N: usize, const ON_STACK: usize>(target: usize, words: &[usize; N]) -> i32 {
    /// C passes a struct of over two words on the stack, just as it would those words.
    #[repr(C)]
    struct Rest<const N: usize>([usize; N]);
    type Function<R> = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, R) -> i32;
    const { assert!(N == IN_REGISTERS + ON_STACK && ON_STACK > 2) };
    let rest = Rest::<ON_STACK>(std::array::from_fn(|place| words[IN_REGISTERS + place]));
    // SAFETY: as the caller promises.
    unsafe {
        let function = std::mem::transmute::<usize, Function<Rest<ON_STACK>>>(target);
        function(words[0], words[1], words[2], words[3], words[4], words[5], rest)
    }
}

/// Defines where exports jump to. It calls the handler with the export's description and a [`Frame`].
macro_rules! entrance {
    ($name:ident => $handler:path) => {
        // SAFETY: it keeps the stack aligned, and the handler has the signature that it assumes.
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc", "sub rsp, 56", ".cfi_def_cfa_offset 64",
                "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx", "mov [rsp + 32], r8", "mov [rsp + 40], r9",
                "mov rdi, r11", "mov rsi, rsp", "call {handler}",
                "add rsp, 56", ".cfi_def_cfa_offset 8", "ret", ".cfi_endproc",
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
        let mut sites = std::iter::successors(follow(list.load(Acquire)), |site| follow(site.next));
        sites.find(|site| site.key == key).map_or_else(|| Self::add(list, key, learn), |site| &site.value)
    }

    #[cold]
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
