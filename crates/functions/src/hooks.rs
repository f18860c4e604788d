//! The functions that a build with `-finstrument-functions` calls, also where it has inlined.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use lanescope_model::instrumentation::Patch;

use crate::calls;

/// The list only grows, so that a hook needs no lock.
static TABLES: AtomicPtr<Table> = AtomicPtr::new(null_mut());

/// One library's chosen functions, by address.
struct Table {
    functions: Vec<(usize, u32)>,
    is_loaded: AtomicBool,
    next: Option<&'static Table>,
}

/// It lasts as long as its library is loaded.
pub(crate) struct Hooked(&'static Table);

fn first_table() -> Option<&'static Table> {
    // SAFETY: a table is whole before it is published, and is never freed.
    unsafe { TABLES.load(Acquire).as_ref() }
}

impl Hooked {
    /// One thread at a time may call it.
    pub(crate) fn add(patches: &[Patch], bias: usize) -> Self {
        let functions =
            patches.iter().map(|it| (bias.wrapping_add(it.address as usize), it.function)).collect();
        let table = Box::leak(Box::new(Table { functions, is_loaded: true.into(), next: first_table() }));
        TABLES.store(table, Release);
        Self(table)
    }
}

impl Drop for Hooked {
    fn drop(&mut self) {
        self.0.is_loaded.store(false, Relaxed);
    }
}

fn number_of(address: usize) -> Option<u32> {
    let tables = std::iter::successors(first_table(), |table| table.next);
    tables.filter(|table| table.is_loaded.load(Relaxed)).find_map(|Table { functions, .. }| {
        Some(functions[functions.binary_search_by_key(&address, |it| it.0).ok()?].1)
    })
}

/// To the hook that ours hides: libc's empty one, or another tool's.
fn pass_on(next: &AtomicUsize, name: &str, function: usize, site: usize) {
    if next.load(Relaxed) == 0 {
        next.store(lanescope_stacks::find_after_us(name).map_or(0, |found| found.0), Relaxed);
    }
    // SAFETY: it is null, or a function of that name.
    let hook: Option<extern "C" fn(usize, usize)> = unsafe { std::mem::transmute(next.load(Relaxed)) };
    hook.inspect(|hook| hook(function, site));
}

// SAFETY: `rdx` holds no argument, and gets the caller's stack pointer.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn __cyg_profile_func_enter() {
    extern "C" fn enter(function: usize, site: usize, stack: usize) {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        pass_on(&NEXT, "__cyg_profile_func_enter", function, site);
        number_of(function).inspect(|&number| calls::announce_start(number, stack));
    }
    std::arch::naked_asm!(".cfi_startproc", "lea rdx, [rsp + 8]", "jmp {enter}", ".cfi_endproc", enter = sym enter)
}

#[unsafe(no_mangle)]
extern "C" fn __cyg_profile_func_exit(function: usize, site: usize) {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    number_of(function).inspect(|&number| calls::announce_end(number, true));
    pass_on(&NEXT, "__cyg_profile_func_exit", function, site);
}
