//! Puts a track's pieces into lanes, each under those that enclose it.

use super::piece::Piece;

/// What lies deeper gets the lane after these, which is not drawn.
pub(crate) const MOST_LANES: usize = 128;

/// Pieces come in their order. A cluster takes the lanes from its own down, and leaves them free for others. On a stream
/// nothing nests, so events that overlap take any lane that is free.
pub(crate) fn assign(pieces: &[Piece], nests: bool) -> impl Iterator<Item = (usize, &Piece)> {
    let mut ends = Vec::<i64>::new();
    pieces.iter().map(move |piece| {
        // A cluster may reach a little past either end of a parent from another block.
        let middle = piece.start.saturating_add(piece.length() / 2);
        let (from, to) = if piece.is_cluster() { (middle, middle) } else { (piece.start, piece.end) };
        while ends.pop_if(|end| *end <= piece.start).is_some() {}
        let parent = ends.iter().rposition(|&end| nests && end >= to && end > from);
        let first = parent.map_or(0, |lane| lane + 1);
        let lane = (first..ends.len()).find(|&lane| ends[lane] <= from).unwrap_or(ends.len());
        if !piece.is_cluster() && lane < MOST_LANES {
            ends.resize(ends.len().max(lane + 1), i64::MIN);
            ends[lane] = piece.end;
        }
        (lane, piece)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lanes(spans: &[(i64, i64)], nests: bool) -> Vec<usize> {
        let pieces = Vec::from_iter(spans.iter().map(|&(start, end)| Piece::event(0, 0, start, end - start)));
        assign(&pieces, nests).map(|(lane, _)| lane).collect()
    }

    #[test]
    fn a_child_lies_under_its_parent_and_what_overlaps_lies_apart() {
        assert_eq!(
            lanes(&[(0, 100), (0, 50), (10, 20), (20, 50), (50, 60), (100, 100)], true),
            [0, 1, 2, 2, 1, 0]
        );
        let overlapping = [(0, 10), (5, 30), (12, 20), (25, 40)];
        assert_eq!(lanes(&overlapping, true), [0, 1, 2, 0]);
        assert_eq!(lanes(&overlapping, false), [0, 1, 0, 0]);
    }

    #[test]
    fn any_depth_is_bounded() {
        let spans = Vec::from_iter((0..1000).map(|depth| (depth, 5000 - depth)));
        assert_eq!(lanes(&spans, true).last(), Some(&MOST_LANES));
    }
}
