//! The source for NVIDIA GPUs.
//!
//! Calls are written by the calling thread as they happen (`calls`), so they survive a kill. The times
//! of GPU work come in CUPTI's buffers, which a thread of ours flushes, reads and recycles (`activity`).

mod activity;
mod buffers;
mod calls;
mod counters;
mod decode;
mod inside_kernels;
mod memory;
mod peers;
mod resources;
pub mod roles;
mod scan;
mod source;
mod turnstile;

pub use source::{SOURCE, attach, has_driver, subscribe_for};
