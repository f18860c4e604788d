//! The timeline of a recording of any size.
//!
//! Each stored block has a [`Digest`], which is made alone, so all cores can make them in any order. A picture takes its
//! pieces from the digests, and reads a block's events only where a cluster would be wider than a few pixels.

mod digest;
mod lanes;
mod piece;
mod rows;
mod series;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

pub(crate) use digest::{Digest, Events, Level};
pub(crate) use lanes::{MOST_LANES, assign};
use lanescope_analysis::on_cores;
use lanescope_model::{Table, TrackId};
use lanescope_store::{Block, Recording};
pub(crate) use piece::{Piece, coarsen};
pub(crate) use rows::{Row, RowKind, Rows};
use rustc_hash::FxHashMap;
pub(crate) use series::Series;

use crate::threads::lock;

/// The events that were read last stay, up to 64 MB of them.
const KEPT_EVENTS: usize = 2_000_000;
/// A cluster may be this many times as wide as was asked for.
const TOLERANCE: i64 = 2;

pub(crate) struct Kind {
    pub(crate) table: Table,
    pub(crate) label: &'static str,
    /// The column that an event is known by.
    pub(crate) named_by: &'static str,
}

/// Of two events with the same times, the earlier kind encloses the other.
pub(crate) const KINDS: [Kind; 17] = {
    const fn kind(table: Table, label: &'static str, named_by: &'static str) -> Kind {
        Kind { table, label, named_by }
    }
    [
        kind(Table::Pauses, "pause", ""),
        kind(Table::FunctionCalls, "function", "name"),
        kind(Table::Ranges, "range", "name"),
        kind(Table::ParallelRegions, "omp parallel", ""),
        kind(Table::Calls, "call", "name"),
        kind(Table::Waits, "wait", "name"),
        kind(Table::Marks, "mark", "name"),
        kind(Table::Unfinished, "unfinished", "name"),
        kind(Table::Graphs, "graph", ""),
        kind(Table::Kernels, "kernel", "name"),
        kind(Table::Copies, "copy", "name"),
        kind(Table::Memsets, "memset", ""),
        kind(Table::MemoryOperations, "memory operation", "name"),
        kind(Table::Waves, "wave", "name"),
        kind(Table::WaveInstructions, "instruction", "instruction"),
        kind(Table::Samples, "sample", "stack"),
        kind(Table::PcSamples, "PC sample", "instruction"),
    ]
};

impl Kind {
    /// Those are drawn in a strip of their own.
    pub(crate) fn is_sample(&self) -> bool {
        matches!(self.table, Table::Samples | Table::PcSamples)
    }
}

pub(crate) struct Timeline {
    recording: Arc<Recording>,
    pub(crate) blocks: Vec<Block>,
    pub(crate) digests: Vec<OnceLock<Digest>>,
    /// By block, the latest last.
    kept: Mutex<VecDeque<(usize, Arc<Events>)>>,
}

/// A window on each track, on that track's clock.
pub(crate) type Windows = FxHashMap<TrackId, Range<i64>>;

#[derive(Default)]
pub(crate) struct Picture {
    /// In no order.
    pub(crate) pieces: FxHashMap<TrackId, Vec<Piece>>,
    /// The blocks for which time ran out: those that are missing, and those that are coarser than was asked for.
    pub(crate) missing: usize,
    pub(crate) coarse: usize,
}

pub(crate) fn overlaps(piece: &Piece, window: &Range<i64>) -> bool {
    piece.start < window.end && (piece.end > window.start || piece.start >= window.start)
}

pub(crate) fn touches(block: &Block, windows: &Windows) -> bool {
    windows.iter().any(|(track, window)| {
        block.tracks.contains(track)
            && *block.times.start() < window.end
            && *block.times.end() >= window.start
    })
}

impl Timeline {
    pub(crate) fn of(recording: Arc<Recording>) -> Self {
        let blocks = Vec::from_iter(KINDS.iter().flat_map(|kind| recording.blocks(kind.table)));
        Self {
            recording,
            digests: blocks.iter().map(|_| OnceLock::new()).collect(),
            blocks,
            kept: Mutex::default(),
        }
    }

    pub(crate) fn event_count(&self) -> u64 {
        self.blocks.iter().map(|block| block.rows as u64).sum()
    }

    pub(crate) fn digest_all(&self) {
        on_cores(&Vec::from_iter(0..self.blocks.len()), |(), &block| _ = self.digest(block));
    }

    fn digest(&self, block: usize) -> &Digest {
        self.digests[block].get_or_init(|| Digest::of(&Events::read(&self.recording, &self.blocks[block])))
    }

    /// No block is read after the deadline, so a further call gets further.
    pub(crate) fn picture(&self, windows: &Windows, width: i64, deadline: Option<Instant>) -> Picture {
        let mut chosen =
            Vec::from_iter((0..self.blocks.len()).filter(|&it| touches(&self.blocks[it], windows)));
        // What has been read so far is then spread over the whole picture.
        chosen.sort_by_key(|block| block.reverse_bits());
        let has_time = || deadline.is_none_or(|deadline| Instant::now() < deadline);
        let parts = on_cores(&chosen, |picture: &mut Picture, &block| {
            if self.digests[block].get().is_none() && !has_time() {
                return picture.missing += 1;
            }
            let Some(level) = self.digest(block).level(width) else { return };
            let shown =
                || level.tracks().filter_map(|(track, pieces)| Some((track, pieces, windows.get(&track)?)));
            let is_too_wide =
                |piece: &Piece| piece.is_cluster() && piece.length() > width.saturating_mul(TOLERANCE);
            let is_coarse = level.width > width
                && shown().any(|(_, pieces, window)| {
                    pieces.iter().any(|it| overlaps(it, window) && is_too_wide(it))
                });
            match is_coarse.then(|| self.events(block, has_time())).flatten() {
                Some(events) => {
                    for (track, pieces) in events.tracks() {
                        windows.get(&track).inspect(|window| picture.add(track, pieces, window, width));
                    }
                }
                None => {
                    picture.coarse += usize::from(is_coarse);
                    shown().for_each(|(track, pieces, window)| {
                        picture.add(track, pieces.iter().copied(), window, width)
                    });
                }
            }
        });
        let merge = |mut all: Picture, part: Picture| {
            part.pieces
                .into_iter()
                .for_each(|(track, pieces)| all.pieces.entry(track).or_default().extend(pieces));
            Picture { missing: all.missing + part.missing, coarse: all.coarse + part.coarse, ..all }
        };
        parts.into_iter().reduce(merge).unwrap_or_default()
    }

    fn events(&self, block: usize, may_read: bool) -> Option<Arc<Events>> {
        let known = {
            let mut kept = lock(&self.kept);
            kept.iter().position(|entry| entry.0 == block).and_then(|place| kept.remove(place))
        };
        let read = || may_read.then(|| Arc::new(Events::read(&self.recording, &self.blocks[block])));
        let events = known.map(|(_, events)| events).or_else(read)?;
        let mut kept = lock(&self.kept);
        kept.push_back((block, events.clone()));
        while kept.iter().map(|(_, events)| events.len()).sum::<usize>() > KEPT_EVENTS {
            kept.pop_front();
        }
        Some(events)
    }
}

impl Picture {
    fn add(&mut self, track: TrackId, pieces: impl Iterator<Item = Piece>, window: &Range<i64>, width: i64) {
        let shown =
            pieces.take_while(|piece| piece.start < window.end).filter(|piece| overlaps(piece, window));
        coarsen(shown, width, true, self.pieces.entry(track).or_default());
    }
}
