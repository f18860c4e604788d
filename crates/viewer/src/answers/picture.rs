//! What to draw on some rows of the timeline.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use lanescope_model::NULL;
use serde::Serialize;
use serde_json::Value;

use super::names::{self, Numbered};
use crate::subject::Subject;
use crate::timeline::{KINDS, MOST_LANES, Piece, Row, RowKind, Windows, assign, coarsen};

#[derive(Serialize)]
pub(crate) struct Picture {
    /// Each with its kind and its tag.
    names: Vec<(String, u16, u32)>,
    rows: BTreeMap<usize, Drawn>,
    /// The blocks that are still to be read, and those that are coarser than they should be.
    missing: usize,
    coarse: usize,
    lacks_curves: bool,
    /// A block is checked only when it is read.
    damaged_files: usize,
}

#[derive(Default, Serialize)]
struct Drawn {
    /// Seven numbers each: its start less the one before, length, name, lane, height, count, and the tenths that are busy.
    slices: Vec<i64>,
    samples: Vec<i64>,
    /// The lanes that it needs, which may be more than were sent.
    depth: usize,
    /// Four each: start, length, least and greatest. The scale is that of the whole run.
    steps: Vec<f64>,
    scale: [f64; 2],
}

pub(crate) fn answer(
    subject: &Subject,
    rows: &[(usize, &Row)],
    window: &Range<i64>,
    width: i64,
    lanes: usize,
    deadline: Option<Instant>,
) -> Picture {
    let with_events = rows.iter().filter(|(_, row)| row.kind != RowKind::Counter);
    let windows = Windows::from_iter(with_events.map(|(_, row)| (row.track, row.window(window))));
    let (mut found, mut names) = (subject.timeline.picture(&windows, width, deadline), Numbered::new());
    let draw = |&(number, row): &(usize, &Row)| {
        let (mut drawn, mut pieces) = (Drawn::default(), found.pieces.remove(&row.track).unwrap_or_default());
        // A stable sort merges the runs that the blocks already form.
        pieces.sort_by_key(Piece::order);
        for (is_sample, out) in [(false, &mut drawn.slices), (true, &mut drawn.samples)] {
            let (mut joined, mut last_start) = (Vec::new(), row.origin);
            let of_strip =
                pieces.iter().filter(|piece| KINDS[usize::from(piece.kind)].is_sample() == is_sample);
            let (width, nests) =
                (width.saturating_mul(if is_sample { 2 } else { 1 }), row.kind != RowKind::Stream);
            coarsen(of_strip.copied(), width, nests, &mut joined);
            for (lane, piece) in assign(&joined, nests) {
                let height = if is_sample { 0 } else { usize::from(piece.height) };
                drawn.depth = drawn.depth.max((lane + height).min(MOST_LANES));
                if lane < lanes.min(MOST_LANES) {
                    // No sample stands for its neighbours, and naming thousands takes time.
                    let named = Piece {
                        name: if is_sample && piece.is_cluster() { NULL } else { piece.name },
                        ..*piece
                    };
                    let piece = &named;
                    let name =
                        || (names::short(piece, subject.recording().catalog()), piece.kind, piece.tag());
                    let name = names.place((piece.kind, piece.name), name);
                    let busy = (10.0 * piece.busy / piece.length().max(1) as f32).round() as i64;
                    let since = piece.start.saturating_sub(std::mem::replace(&mut last_start, piece.start));
                    out.extend([since, piece.length(), name as i64, lane as i64, height as i64]);
                    out.extend([piece.count.into(), busy]);
                }
            }
        }
        if let Some(curve) = subject.series.get().and_then(|series| series.of(row.track)) {
            drawn.scale = [curve.low, curve.high];
            for step in
                curve.within(&row.window(window), width).into_iter().filter(|step| step.high.is_finite())
            {
                drawn.steps.extend([
                    row.shown(step.start) as f64,
                    step.end.saturating_sub(step.start) as f64,
                    step.low,
                    step.high,
                ]);
            }
        }
        (number, drawn)
    };
    let lacks_curves =
        subject.series.get().is_none() && rows.iter().any(|(_, row)| row.kind == RowKind::Counter);
    let rows = rows.iter().map(draw).collect();
    Picture {
        rows,
        names: names.list,
        missing: found.missing,
        coarse: found.coarse,
        lacks_curves,
        damaged_files: subject.recording().damage().len(),
    }
}

impl Picture {
    /// For a page that cannot ask for more.
    pub(crate) fn without_lanes_from(mut self, lanes: usize) -> Self {
        self.rows.values_mut().for_each(|row| row.depth = row.depth.min(lanes));
        self
    }
}

/// From then on, pictures have the counters.
pub(crate) fn await_curves(subject: &Subject) -> Value {
    subject.series();
    Value::Null
}
