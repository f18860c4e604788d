//! Starts a program with the agent inside it, and writes what the agent sends to a recording.

mod agent_file;
mod amd;
mod asking;
pub mod control;
mod counters;
mod environment;
mod front;
mod gpu_code;
mod guest;
mod launcher;
mod pass;
mod perf_events;
mod planner;
mod program;
mod record;
mod signals;
mod sink;
mod snapshots;
mod steering;
mod symbolizer;
mod trace_decoder;
mod triggers;
mod unfollowed;
mod watching;
mod witness;

pub use agent_file::AgentFile;
pub use environment::INJECTION_VARIABLES;
pub use front::step_behind;
pub use guest::record_parent;
pub use launcher::task;
pub use pass::part_info;
pub use perf_events::PerfEvents;
pub use planner::Instrumentation;
pub use program::Ending;
pub use record::{Error, Outcome, Plan, Run, record, run_unrecorded};
pub use steering::{Flight, Steering};

/// Call it first in `main`. In the processes that a recorder starts to help it, it never returns.
pub fn serve_if_helper() {
    let mut words = std::env::args_os();
    match words.next() {
        Some(name) if name == witness::NAME => witness::serve(),
        Some(name) if name == trace_decoder::NAME => trace_decoder::serve(words.collect()),
        _ => {}
    }
}
