//! Turns the records in a channel into rows. The recorder and a callback buffer both use it, so there
//! is one implementation of parents, range attribution, reconciliation and retirement.
//!
//! Streams are merged by the time at which each record was written. A cause is therefore always seen
//! before its effect, whichever threads wrote them: a launch before its kernel, a start before its stop.

mod amd_code;
mod calls;
mod collator;
mod collectives;
mod counters;
mod decoded;
mod family;
mod forgetting;
mod functions;
mod gpu;
mod gpu_code;
mod host;
mod launches;
mod ledger;
mod matching;
mod memory;
mod merge;
mod messages;
mod output;
mod outside;
mod pause;
mod pipes;
mod process;
mod ranges;
mod slots;
mod stacks;
mod teams;
mod thread;
mod timebase;
mod tracks;
mod waits;

pub use amd_code::Symbol;
pub use collator::{Collator, Options};
pub use decoded::{Decoding, Step, TracedWave};
pub use family::{Pid, Reaping};
pub use functions::{Chosen, Functions};
pub use ledger::Retirement;
pub use matching::{Difference, Likeness, Match, Matcher};
pub use output::Output;
pub use outside::{Arrival, Subject};
pub use stacks::{Code, Place, Unresolved};
