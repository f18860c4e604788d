//! Takes the calling thread's stack, with Python's frames merged into the native ones.
//!
//! It needs no frame pointers and has no limit on depth. It takes no lock, keeps no state that threads
//! share but for one counter, and calls nothing in libc that does. So it works in a signal handler, given
//! an allocator that does. It never reads an address that it does not know to be mapped.

mod cache;
mod elf;
mod loader;
mod memory;
mod modules;
mod python;
mod rules;
pub mod scaffolding;
mod walker;
mod x86_64;

pub use loader::{
    Library, are_defined_together, find_after_us, is_defined_beside, libraries, loaders_breakpoint,
    while_unloading,
};
pub use memory::{Checked, Memory};
pub use rules::has_unwind_rule;
pub use walker::{Definition, Sink, StackSlot, Walker, walk_every_time};
pub use x86_64::{Origin, was_in_kernel};
