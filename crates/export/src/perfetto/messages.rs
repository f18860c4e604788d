//! MPI's messages, with an arrow from each send to its receive.

use std::hash::BuildHasher;
use std::io::{self, Write};

use lanescope_analysis::ExchangeKeys;
use lanescope_model::rows::{Message, MessageKind};
use lanescope_store::{Order, Query, Recording};
use rustc_hash::FxBuildHasher;

use super::layout::Layout;
use super::packets::{Arrow, Slice};
use super::{instant, number};

pub(super) fn write(
    recording: &Recording,
    query: &Query,
    layout: &mut Layout<impl Write>,
    progress: &mut impl FnMut(),
) -> io::Result<()> {
    let keys = ExchangeKeys::new(recording.catalog());
    for message in recording.ordered::<Message>(query, Order::Forwards) {
        progress();
        // Those of calls and wake-ups are smaller.
        let id = keys.of(&message).map(|(key, _)| (FxBuildHasher.hash_one(key) >> 2 | 1 << 62) as i64);
        let end_ns = message.start_ns.saturating_add(message.duration_ns.max(0));
        let (name, at_ns, arrow) = match message.kind {
            MessageKind::Send => ("sends", message.start_ns, id.map(Arrow::Through)),
            MessageKind::Receive => ("receives", end_ns, id.map(Arrow::Ends)),
            MessageKind::Probe => continue,
            _ if message.bytes > Some(0) => ("transfers", message.start_ns, None),
            _ => continue,
        };
        let details =
            [number("peer", message.peer), number("tag", message.tag), number("bytes", message.bytes)];
        let details = details.into_iter().flatten().collect();
        layout.nested(message.track, &Slice { arrow, details, ..instant("message", name, at_ns) })?;
    }
    Ok(())
}
