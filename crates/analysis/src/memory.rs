//! The most memory that was allocated on a GPU at once.

use std::collections::BTreeSet;

use lanescope_model::TrackId;
use lanescope_model::rows::{Allocation, Process, Track};
use lanescope_store::{Order, Query, Recording};
use rustc_hash::FxHashMap;

/// Over the memory tracks among `tracks`; `None` if they have no allocations.
pub(crate) fn peak_bytes(recording: &Recording, tracks: &BTreeSet<TrackId>) -> Option<i64> {
    let catalog = recording.catalog();
    let end_of = |&track: &TrackId| {
        Some((catalog.get::<Process>(catalog.get::<Track>(track)?.process)?.end_ns?, track))
    };
    let mut ends: Vec<_> = tracks.iter().filter_map(end_of).collect();
    ends.sort_unstable_by(|a, b| b.cmp(a));

    let (mut held, mut total, mut peak) = (FxHashMap::<TrackId, i64>::default(), 0i64, None);
    let query = Query { tracks: Some(tracks.clone()), ..Query::default() };
    for allocation in recording.ordered::<Allocation>(&query, Order::Forwards) {
        // What a process has not freed is released, with no record, when it ends.
        while let Some((_, track)) = ends.pop_if(|(end_ns, _)| *end_ns < allocation.start_ns) {
            total = total.saturating_sub(held.remove(&track).unwrap_or(0));
        }
        let held = held.entry(allocation.track).or_default();
        // It may free what it allocated before the recording began.
        let change = allocation.bytes.max(-*held);
        (*held, total) = (held.saturating_add(change), total.saturating_add(change));
        peak = peak.max(Some(total));
    }
    peak
}
