//! The times at which a process is not recorded.

use std::collections::VecDeque;
use std::ops::Range;

use lanescope_model::rows::Pause;
use lanescope_model::{TrackId, wire};

use crate::Output;
use crate::process::Process;
use crate::thread::since;
use crate::timebase::Timebase;

const NO_END: i64 = i64::MAX;
/// Work is told of this long after it began, at most, unless it is long itself.
const REMEMBERED_NS: i64 = 10_000_000_000;

/// The latest pauses of a process.
#[derive(Clone, Default)]
pub(crate) struct LastPause {
    span: Range<i64>,
    earlier: VecDeque<Range<i64>>,
    track: TrackId,
    /// The vendor's id of the first launch that was seen after it.
    pub(crate) first_launch: Option<u64>,
}

impl LastPause {
    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.span.end == NO_END
    }

    pub(crate) fn has_been(&self) -> bool {
        !self.track.is_none()
    }

    pub(crate) fn covers(&self, time_ns: i64) -> bool {
        let earlier = self.earlier.get(self.earlier.partition_point(|span| span.end <= time_ns));
        earlier.unwrap_or(&self.span).contains(&time_ns)
    }

    /// Its row, if it were to end now.
    pub(crate) fn row(&self, now_ns: i64) -> Option<Pause> {
        let (track, start_ns) = (self.track, self.span.start);
        self.is_on().then(|| Pause { track, start_ns, duration_ns: since(start_ns, now_ns) })
    }
}

impl Process {
    /// The recorder and the process each say so, in either order.
    pub(crate) fn set_paused(&mut self, is_paused: bool, now_ns: i64, out: &mut Output) {
        out.has_recorded |= !is_paused;
        match (self.pause.row(now_ns), is_paused) {
            (Some(row), false) => {
                out.batch.push(row);
                self.pause.span.end = now_ns;
            }
            (None, true) => {
                let track = self.tracks.change(self.row.pid as u32, out, |_| {});
                let LastPause { span, mut earlier, .. } = std::mem::take(&mut self.pause);
                while earlier.pop_front_if(|old| now_ns - old.end > REMEMBERED_NS).is_some() {}
                let start_ns = now_ns.max(span.end);
                earlier.push_back(span);
                self.pause = LastPause { span: start_ns..NO_END, earlier, track, first_launch: None };
                let mut threads = std::mem::take(&mut self.threads);
                threads.values_mut().for_each(|thread| self.cut_short(thread, now_ns, out));
                self.threads = threads;
                self.close_free_ranges(now_ns, out);
                self.teams.clear();
            }
            _ => {}
        }
    }

    /// The ends of its calls will not be written, but their work may be.
    pub(crate) fn cut_short(&mut self, thread: &mut crate::thread::Thread, now_ns: i64, out: &mut Output) {
        for launch in thread.calls.iter().filter_map(|call| call.launch) {
            self.gpu.launches.returned(launch, true, 0, now_ns, out);
        }
        thread.close(now_ns, &mut self.awaited, out);
    }

    /// Whether its launch was suppressed, or was not recorded because of a pause.
    pub(crate) fn leaves_out(&mut self, work: &wire::Work, time: &Timebase, out: &mut Output) -> bool {
        match self.gpu.launches.is_hidden(work.correlation) {
            Some(true) => {
                self.gpu.launches.executed(work.correlation, out);
                true
            }
            Some(false) => false,
            // NVIDIA's ids rise, and its kernels' records begin a moment before the callbacks do.
            None => {
                let is_early = self.pause.first_launch.is_none_or(|first| work.correlation < first);
                self.pause.has_been() && (is_early || self.pause.covers(time.ns_of(work.clock, work.start)))
            }
        }
    }
}
