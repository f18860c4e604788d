//! The processes and threads of a recording.

use std::cmp::Reverse;

use lanescope_model::rows::{Process, Track, TrackKind};
use lanescope_model::{Catalog, ProcessId};
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct ProcessSummary {
    pub pid: i64,
    pub parent_pid: Option<i64>,
    pub command: String,
    pub rank: Option<i64>,
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    pub wall_ns: Option<i64>,
    pub cpu_ns: Option<i64>,
    pub peak_rss_bytes: Option<i64>,
    /// Those that have rows.
    pub threads: Vec<ThreadSummary>,
}

#[derive(Debug, Serialize)]
pub struct ThreadSummary {
    pub tid: i64,
    pub name: String,
    pub wall_ns: Option<i64>,
    pub cpu_ns: Option<i64>,
}

pub(crate) fn summarize(catalog: &Catalog) -> Vec<ProcessSummary> {
    let mut threads = FxHashMap::<ProcessId, Vec<_>>::default();
    for track in catalog.all::<Track>().filter(|track| track.kind == TrackKind::Thread) {
        let thread = ThreadSummary {
            tid: track.number,
            name: catalog.name(track.name).into(),
            wall_ns: None,
            cpu_ns: None,
        };
        threads.entry(track.process).or_default().push(thread);
    }
    let summarize = |process: Process| ProcessSummary {
        pid: process.pid,
        parent_pid: catalog.get::<Process>(process.parent).map(|parent| parent.pid),
        command: catalog.name(process.command).into(),
        rank: process.rank,
        exit_code: process.exit_code,
        signal: process.signal,
        wall_ns: process.end_ns.map(|end| end.saturating_sub(process.start_ns)),
        cpu_ns: process.cpu_ns,
        peak_rss_bytes: process.peak_rss_bytes,
        threads: threads.remove(&process.id).unwrap_or_default(),
    };
    let mut processes: Vec<_> = catalog.all().map(summarize).collect();
    processes.sort_by_key(|process| Reverse(process.wall_ns));
    processes
}
