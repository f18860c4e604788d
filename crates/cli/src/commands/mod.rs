//! One module for each command.

pub(crate) mod annotate;
pub(crate) mod causal;
pub(crate) mod counters;
mod counting;
pub(crate) mod ctl;
mod destination;
pub(crate) mod diff;
pub(crate) mod doctor;
pub(crate) mod export;
pub(crate) mod for_library;
pub(crate) mod import;
mod inspection;
mod instrumentation;
pub(crate) mod job;
pub(crate) mod manual;
pub(crate) mod record;
pub(crate) mod report;
pub(crate) mod rocprofv3;
mod runs;
mod sampling;
pub(crate) mod sdk;
mod self_test;
mod shares;
pub(crate) mod sql;
mod steering;
pub(crate) mod view;
pub(crate) mod why;
