//! Watches the profiled processes, the host and the GPUs from outside the program.
//!
//! A [`Watcher`] has a thread for each source that can hang, so that none holds up another or the caller:
//!
//! | thread | reads | most of a core that it takes |
//! |---|---|---|
//! | `poller` | `/proc`, sysfs and CPU clocks | 1.8% |
//! | `counting` | perf events | 0.2%, and what opening them costs |
//! | `gpu` | NVML, and sysfs for AMD's | 1% |
//!
//! Each stretches its intervals to stay within that. None reads a file that takes the program's
//! `mmap_lock`.

mod amd_gpu;
mod counter;
mod counting;
mod descriptors;
mod gpu;
mod gpu_counters;
mod host;
mod pace;
mod parse;
mod poller;
mod process;
mod procfs;
mod quota;
mod reading;
mod series;
mod threads;
mod watcher;

pub use counter::{Counter, check_counters};
pub use gpu::check_nvml;
pub use reading::{Reading, Subject};
pub use watcher::Watcher;
