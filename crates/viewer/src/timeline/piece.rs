//! Events at less than full detail.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use bytemuck::{Pod, Zeroable};

/// One event, or a cluster of short ones that lie close together on one track.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Piece {
    pub(crate) start: i64,
    pub(crate) end: i64,
    /// This and `kind` are those of its longest event, which took `longest` nanoseconds.
    pub(crate) name: i64,
    pub(crate) longest: f32,
    /// The nanoseconds that its events cover.
    pub(crate) busy: f32,
    pub(crate) count: u32,
    /// How deep its events nest.
    pub(crate) height: u16,
    /// A place in [`super::KINDS`].
    pub(crate) kind: u16,
}

impl Piece {
    #[inline]
    pub(crate) fn event(kind: u16, name: i64, start: i64, duration: i64) -> Self {
        let duration = duration.max(0);
        let (end, busy) = (start.saturating_add(duration), duration as f32);
        Self { start, end, name, longest: busy, busy, count: 1, height: 1, kind }
    }

    #[inline]
    pub(crate) fn length(&self) -> i64 {
        self.end.saturating_sub(self.start)
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.count > 1
    }

    /// Where pieces nest, `depth` is that of the other's deepest event in this cluster.
    #[inline]
    fn join(&mut self, other: &Self, depth: Option<u64>) {
        let beyond = other.end.saturating_sub(self.end).max(0) as f32;
        self.busy += if depth.is_some() { other.busy.min(beyond) } else { other.busy };
        (self.end, self.count) = (self.end.max(other.end), self.count.saturating_add(other.count));
        self.height =
            self.height.max(depth.map_or(other.height, |depth| depth.try_into().unwrap_or(u16::MAX)));
        if other.longest > self.longest {
            (self.longest, self.name, self.kind) = (other.longest, other.name, other.kind);
        }
    }

    /// Tells two events with the same times apart. A whole id has more digits than JavaScript's numbers.
    pub(crate) fn tag(&self) -> u32 {
        self.name as u32
    }

    /// Sorts one that encloses another first.
    pub(crate) fn order(&self) -> (i64, i64, u16) {
        (self.start, !self.end, self.kind)
    }
}

/// Joins the pieces that are shorter than `width` into clusters of at most twice that. A cluster never crosses either end
/// of a longer piece, so it has one parent. Pieces come in order of start, and leave so. If they do not nest, those that
/// overlap are taken to be clusters whose events alternate, as a stream's kernels and copies do.
pub(crate) fn coarsen(pieces: impl Iterator<Item = Piece>, width: i64, nests: bool, out: &mut Vec<Piece>) {
    // The ends of the long pieces that are open, and of the cluster's own with their heights.
    let (mut long_ends, mut open) = (BinaryHeap::new(), BinaryHeap::<Reverse<(i64, u16)>>::new());
    let (mut joins_until, mut depth) = (i64::MIN, 0u64);
    for piece in pieces {
        let is_long = piece.length() >= width;
        if let Some(cluster) = out.last_mut().filter(|_| !is_long && piece.start < joins_until) {
            while let Some(&Reverse((_, height))) = open.peek().filter(|nearest| nearest.0.0 <= piece.start) {
                open.pop();
                depth -= u64::from(height);
            }
            depth += u64::from(piece.height);
            cluster.join(&piece, nests.then_some(depth));
        } else {
            while long_ends.peek().is_some_and(|&Reverse(end)| end <= piece.start) {
                long_ends.pop();
            }
            out.push(piece);
            if is_long {
                long_ends.push(Reverse(piece.end));
                joins_until = i64::MIN;
                continue;
            }
            // On a grid, so that clusters stay put as the picture is panned.
            let next_line = piece.start.div_euclid(width).saturating_add(1).saturating_mul(width);
            joins_until = long_ends.peek().map_or(next_line, |&Reverse(end)| end.min(next_line));
            open.clear();
            depth = piece.height.into();
        }
        open.push(Reverse((piece.end, piece.height)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn coarsened(pieces: &[Piece], width: i64) -> Vec<Piece> {
        let mut out = Vec::new();
        coarsen(pieces.iter().copied(), width, true, &mut out);
        out
    }

    #[test]
    fn a_cluster_has_its_depth_its_cover_and_its_longest_name() {
        let events =
            [(1, 0, 500), (2, 10, 30), (3, 12, 5), (4, 13, 1), (5, 50, 10), (6, 495, 5), (7, 500, 5)];
        let events = events.map(|(name, start, duration)| Piece::event(0, name, start, duration));
        let cluster = Piece { end: 60, busy: 40.0, count: 4, height: 3, ..events[1] };
        assert_eq!(coarsened(&events, 120), [events[0], cluster, events[5], events[6]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_event_is_lost_or_moved(spans in prop::collection::vec((-500..500i64, 0..8u32), 0..200), width in 1..64i64) {
            let mut events = Vec::from_iter(spans.iter().map(|&(start, scale)| Piece::event(0, 0, start, (1 << scale) - 1)));
            events.sort_by_key(Piece::order);
            for (pieces, width) in [(coarsened(&events, width), width), (coarsened(&coarsened(&events, width), 8 * width), 8 * width)] {
                prop_assert_eq!(pieces.iter().map(|piece| piece.count as usize).sum::<usize>(), events.len());
                prop_assert!(pieces.iter().all(|piece| !piece.is_cluster() || piece.length() < 2 * width));
                for event in &events {
                    let covers = |piece: &Piece| piece.start <= event.start && event.end <= piece.end;
                    prop_assert!(pieces.iter().any(covers) && (event.length() < width || pieces.contains(event)));
                }
            }
        }
    }
}
