//! The critical path, as a track of its own whose slices say where it lay.

use std::io::{self, Write};
use std::ops::Range;

use lanescope_analysis::{PathSlice, critical_path};
use lanescope_model::rows::{Track, TrackKind};
use lanescope_store::Recording;

use super::packets::{Packets, Slice, Value};
use super::span;

/// About 1 GB of memory.
const MOST_EVENTS: u64 = 20_000_000;

pub(super) fn write(
    recording: &Recording,
    window: Option<Range<i64>>,
    packets: &mut Packets<impl Write>,
) -> io::Result<()> {
    let (mut uuid, mut result) = (None, Ok(()));
    let mut write = |piece: PathSlice| {
        let uuid = match uuid {
            Some(uuid) => uuid,
            None => *uuid.insert(packets.track(None, "Critical path", None)?),
        };
        let track = recording.catalog().get::<Track>(piece.track).unwrap_or_default();
        let place = if track.kind == TrackKind::Stream { "stream" } else { "thread" };
        let details =
            vec![("kind", Value::Text(piece.kind.label().into())), (place, Value::Number(track.number))];
        // Slices come the latest first, so an end must not be at the time of the start that was written before it.
        let duration_ns = piece.span.end - piece.span.start - 1;
        packets.slice(
            uuid,
            &Slice { details, ..span("critical path", piece.name, piece.span.start, duration_ns) },
        )
    };
    critical_path(recording, window, MOST_EVENTS, |piece| {
        if result.is_ok() {
            result = write(piece);
        }
    });
    result
}
