//! What is kept in memory of one block: its events at a few levels of detail.

use std::ops::Range;

use lanescope_model::TrackId;
use lanescope_store::{Block, Recording};

use super::KINDS;
use super::piece::{Piece, coarsen};

/// The finest level has about so many clusters on each track, so a picture needs the events of few blocks.
const CLUSTERS: i64 = 1024;
/// But no more than one piece for so many rows, which bounds the memory.
const ROWS_A_PIECE: usize = 48;
const LEAST_PIECES: usize = 1280;
const STEP: i64 = 4;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Level {
    /// Events of this length or more are there as they are.
    pub(crate) width: i64,
    /// Each track, and where its pieces end.
    pub(crate) runs: Vec<[i64; 2]>,
    pub(crate) pieces: Vec<Piece>,
}

impl Level {
    pub(crate) fn tracks(&self) -> impl Iterator<Item = (TrackId, &[Piece])> {
        let starts = [0].into_iter().chain(self.runs.iter().map(|run| run[1]));
        let pieces = |start, end| self.pieces.get(start as usize..end as usize).unwrap_or_default();
        starts.zip(&self.runs).map(move |(start, &[track, end])| (TrackId(track), pieces(start, end)))
    }

    fn of<I: Iterator<Item = Piece>>(tracks: impl Iterator<Item = (TrackId, I)>, width: i64) -> Self {
        let mut level = Self { width, ..Self::default() };
        for (track, pieces) in tracks {
            coarsen(pieces, width, true, &mut level.pieces);
            level.runs.push([track.0, level.pieces.len() as i64]);
        }
        level.pieces.shrink_to_fit();
        level
    }

    fn coarser(&self, factor: i64) -> Self {
        let tracks = self.tracks().map(|(track, pieces)| (track, pieces.iter().copied()));
        Self::of(tracks, self.width.saturating_mul(factor))
    }
}

/// The finest level first.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Digest(pub(crate) Vec<Level>);

impl Digest {
    pub(crate) fn of(events: &Events) -> Self {
        let most = (events.tracks.len() / ROWS_A_PIECE).max(LEAST_PIECES);
        let mut finest = events.at((events.usual_span() / CLUSTERS).max(1));
        while finest.pieces.len() > most.max(2 * finest.runs.len()) && finest.width < i64::MAX {
            finest = finest.coarser(2);
        }
        let mut levels = vec![finest];
        while let Some(last) =
            levels.last().filter(|it| it.pieces.len() > 2 * it.runs.len() && it.width < i64::MAX)
        {
            let mut next = last.coarser(STEP);
            while next.pieces.len() > last.pieces.len() / 2 && next.width < i64::MAX {
                next = next.coarser(STEP);
            }
            levels.push(next);
        }
        Self(levels)
    }

    /// The coarsest that has no more than this width, or else the finest.
    pub(crate) fn level(&self, width: i64) -> Option<&Level> {
        self.0.iter().rfind(|level| level.width <= width).or(self.0.first())
    }
}

/// A block's rows, by track and start.
pub(crate) struct Events {
    kind: u16,
    tracks: Vec<i64>,
    starts: Vec<i64>,
    durations: Vec<i64>,
    names: Vec<i64>,
}

impl Events {
    pub(crate) fn read(recording: &Recording, block: &Block) -> Self {
        let kind = KINDS.iter().position(|kind| kind.table == block.table).unwrap_or_default();
        let mut columns =
            recording.columns(block, ["track", "start_ns", "duration_ns", KINDS[kind].named_by]);
        // A journal has them as they came.
        if !columns[0].iter().zip(&columns[1]).is_sorted() {
            let mut order = Vec::from_iter(0..columns[0].len());
            order.sort_by_key(|&row| (columns[0][row], columns[1][row]));
            columns = columns.map(|cells| order.iter().map(|&row| cells[row]).collect());
        }
        let [tracks, starts, durations, names] = columns;
        Self { kind: kind as u16, tracks, starts, durations, names }
    }

    pub(crate) fn len(&self) -> usize {
        self.tracks.len()
    }

    pub(crate) fn tracks(&self) -> impl Iterator<Item = (TrackId, impl Iterator<Item = Piece>)> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let (start, &track) = (end, self.tracks.get(end)?);
            end += self.tracks[start..].partition_point(|&other| other == track);
            Some((TrackId(track), self.pieces(start..end)))
        })
    }

    fn pieces(&self, rows: Range<usize>) -> impl Iterator<Item = Piece> {
        let times = self.starts[rows.clone()].iter().zip(&self.durations[rows.clone()]);
        times
            .zip(&self.names[rows])
            .map(|((&start, &duration), &name)| Piece::event(self.kind, name, start, duration))
    }

    fn at(&self, width: i64) -> Level {
        Level::of(self.tracks(), width)
    }

    /// Without the few long events that began well before the others.
    fn usual_span(&self) -> i64 {
        let mut starts = Vec::from_iter(self.starts.iter().copied().step_by(self.len() / 64 + 1));
        starts.sort_unstable();
        starts.last().map_or(0, |last| last.saturating_sub(starts[starts.len() / 8]))
    }
}
