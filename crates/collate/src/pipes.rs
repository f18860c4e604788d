//! Who last read or wrote each pipe and socket. Unlike a lock, one is shared between processes.

use lanescope_model::TrackId;
use lanescope_model::wire::PipeEnd;

/// A use matters only until the thread that it woke has run, so an old one may be overwritten.
const SLOTS: usize = 4096;

#[derive(Clone, Copy, Default)]
struct Use {
    end: PipeEnd,
    track: TrackId,
    at_ns: i64,
}

#[derive(Default)]
pub(crate) struct Pipes(Vec<Use>);

impl Pipes {
    pub(crate) fn note(&mut self, end: PipeEnd, track: TrackId, at_ns: i64) {
        self.0.resize(SLOTS, Use::default());
        self.0[end.0 as usize % SLOTS] = Use { end, track, at_ns };
    }

    /// The thread that used the other end while `waiter` waited, and when.
    pub(crate) fn waker(&self, end: PipeEnd, waiter: TrackId, since_ns: i64) -> Option<(TrackId, i64)> {
        let uses = end
            .others()
            .filter_map(|other| self.0.get(other.0 as usize % SLOTS).filter(|it| it.end == other));
        let latest =
            uses.filter(|it| it.track != waiter && it.at_ns >= since_ns).max_by_key(|it| it.at_ns)?;
        Some((latest.track, latest.at_ns))
    }
}
