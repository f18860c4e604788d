//! The source for what happens on the CPU: the program's own annotations, its threads and its exit.

pub mod lifecycle;
pub mod nvtx;
pub mod roctx;
mod strings;
