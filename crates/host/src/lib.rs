//! The source for what happens on the CPU: samples, waits, threads, processes and the program's annotations.
//!
//! All of it may run in a signal handler, inside the program's allocator, or in a child of `fork` or `vfork`.
//! It needs a Rust allocator that can too.

pub mod experiment;
mod interpose;
mod local;
pub mod nvtx;
pub mod processes;
pub mod roctx;
pub mod sampling;
mod source;
mod strings;
pub mod threads;
mod usage;
pub mod waits;

pub use interpose::{Call, Next};
pub use source::SOURCE;
