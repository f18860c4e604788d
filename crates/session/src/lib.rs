//! The core inside a profiled process: sessions, their filters and buffers, and each thread's state.
//!
//! Sources call [`Thread::with`] and write records. Each running session's buffers have a *route*,
//! which says what [`Topics`] they take; each thread has a writer of its own for each route.

mod buffer;
mod chooser;
mod consumer;
mod emitter;
mod error;
mod filter;
mod hint;
mod identity;
mod names;
mod naming;
mod narrowing;
mod open_ranges;
pub mod pause;
mod per_process;
mod poller;
mod refusals;
mod rota;
mod routes;
mod session;
mod source;
mod spare_stack;
mod stacks;
mod thread;
mod tls;
mod variants;
mod waiting;

pub use buffer::{Buffer, BufferConfig, Delivery, Policy};
pub use chooser::Chooser;
pub use emitter::Emitter;
pub use error::Error;
pub use filter::{Collection, Filter, Narrowing};
pub use lanescope_channel::clock::nap;
pub use per_process::PerProcess;
pub use poller::Poller;
pub use refusals::{refuse_counters, refuse_inspection};
pub use rota::Turn;
pub use routes::{Topics, now};
pub use session::{ReplayMode, Session};
pub use source::{Demand, Source, await_work, before_exit, register, spawn_internal};
pub use thread::{Domain, Loan, MAX_DEPTH, OpenFunction, Thread, untraced};
pub use variants::{Launch, Variants};
pub use waiting::{MAX_WAIT, lock_within};
