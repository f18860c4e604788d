//! The GPU's counters: planned, recorded and imported.

mod imported;
mod planning;
pub(crate) mod recorded;
