//! Turns code addresses into function names and source lines, outside the profiled process.
//!
//! A run touches a few thousand addresses in libraries of up to a gigabyte, so nothing is parsed or
//! copied before an address needs it. Files may be damaged, or may change during the run: that costs
//! names, and never gives the names of another build.

mod contents;
mod debug_files;
mod demangle;
mod dwarf;
mod elf;
mod error;
mod expand;
pub mod gpu;
mod module;
mod patching;
mod perf_map;
mod plt;
mod symbol_table;
mod unwind_table;
mod vdso;

pub use demangle::demangle;
pub use error::Error;
pub use module::{Location, Module, from_hex};
pub use patching::{Candidate, Tracing};
pub use perf_map::PerfMap;
