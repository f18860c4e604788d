//! The part of a recording that a question is about.

use std::collections::BTreeSet;
use std::ops::Range;

use lanescope_model::rows::{Call, Process, Track, TrackKind};
use lanescope_model::{Catalog, CorrelationId, TrackId};
use lanescope_store::{Query, Recording};
use rustc_hash::FxHashMap;

/// What is left unset selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub window: Option<Range<i64>>,
    pub pid: Option<i64>,
    pub tid: Option<i64>,
    /// In place of those two.
    pub tracks: Option<BTreeSet<TrackId>>,
}

impl Selection {
    /// With a thread, that is its process's streams and metrics too, and no other thread.
    pub fn query(&self, catalog: &Catalog) -> Query {
        let tracks = (self.pid.is_some() || self.tid.is_some()).then(|| {
            let mut tracks: Vec<_> =
                catalog.all().filter(|track| self.has_process_of(track, catalog)).collect();
            if self.tid.is_some() {
                let is_chosen =
                    |track: &Track| track.kind == TrackKind::Thread && Some(track.number) == self.tid;
                let processes: Vec<_> = tracks.iter().copied().filter(is_chosen).map(|t| t.process).collect();
                tracks.retain(|track| {
                    is_chosen(track) || track.kind != TrackKind::Thread && processes.contains(&track.process)
                });
            }
            tracks.iter().map(|track| track.id).collect()
        });
        Query { window: self.window.clone(), tracks: self.tracks.clone().or(tracks), columns: None }
    }

    /// Tells whether a launch was made by the chosen thread. It holds a few bits for each of that thread's calls.
    pub fn launches(&self, recording: &Recording) -> impl Fn(CorrelationId) -> bool + use<> {
        let ids = self.tid.map(|_| {
            let query = Query { window: None, columns: Some(&["id"]), ..self.query(recording.catalog()) };
            let mut words = FxHashMap::<i64, u64>::default();
            recording
                .for_each(&query, |call: Call| *words.entry(call.id.0 >> 6).or_default() |= bit(call.id));
            words
        });
        move |launch| {
            ids.as_ref().is_none_or(|ids| ids.get(&(launch.0 >> 6)).is_some_and(|w| w & bit(launch) != 0))
        }
    }

    /// The part of a span that lies in the window.
    pub fn clip(&self, span: Range<i64>) -> Range<i64> {
        let window = self.window.clone().unwrap_or(i64::MIN..i64::MAX);
        let start = span.start.max(window.start);
        start..span.end.min(window.end).max(start)
    }

    /// The length of that part.
    pub(crate) fn overlap_ns(&self, start_ns: i64, duration_ns: i64) -> i64 {
        let span = self.clip(start_ns..start_ns.saturating_add(duration_ns));
        span.end.saturating_sub(span.start)
    }

    fn has_process_of(&self, track: &Track, catalog: &Catalog) -> bool {
        self.pid
            .is_none_or(|pid| catalog.get::<Process>(track.process).is_some_and(|process| process.pid == pid))
    }
}

fn bit(id: CorrelationId) -> u64 {
    1 << (id.0 & 63)
}
