//! What threads were doing between their acts, as shares of stacks.

use rustc_hash::FxHashMap;

use super::graph::{Index, NONE};
use crate::NodeId;
use crate::times::add;

/// A mixture of more stacks than this is probably that of many runs, and is divided once for them all.
const SMALL: usize = 8;

#[derive(Default)]
pub(super) struct Mixtures {
    shares: Vec<(Index, f32)>,
    ends: Vec<Index>,
}

impl Mixtures {
    /// The weights need not sum to 1.
    pub(super) fn add(&mut self, weights: &[(NodeId, f64)]) -> Index {
        let sum: f64 = weights.iter().map(|(_, weight)| weight).sum();
        if sum <= 0.0 {
            return NONE;
        }
        let weights = weights.iter().filter(|(_, weight)| *weight > 0.0);
        self.shares.extend(weights.map(|(node, weight)| (node.0 as Index, (weight / sum) as f32)));
        self.ends.push(self.shares.len() as Index);
        self.ends.len() as Index - 1
    }

    pub(super) fn all(&self) -> std::ops::Range<Index> {
        0..self.ends.len() as Index
    }

    pub(super) fn get(&self, mixture: Index) -> impl ExactSizeIterator<Item = (NodeId, f64)> {
        let start = mixture.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        let shares = &self.shares[start as usize..self.ends[mixture as usize] as usize];
        shares.iter().map(|&(node, share)| (NodeId(node as usize), share.into()))
    }

    /// The parts sum to `ns` exactly.
    fn divide(&self, mixture: Index, ns: i64, mut take: impl FnMut(NodeId, i64)) {
        let (shares, mut sum, mut given) = (self.get(mixture), 0.0, 0);
        let count = shares.len();
        for (number, (node, share)) in (1..).zip(shares) {
            sum += share;
            let until = if number == count { ns } else { ((ns as f64 * sum + 0.5) as i64).clamp(given, ns) };
            take(node, until - std::mem::replace(&mut given, until));
        }
    }
}

/// Time by a key, of which there are few, and a stack.
pub(super) struct Tally<K> {
    rows: Vec<(K, Vec<i64>)>,
    /// By row and mixture.
    undivided: FxHashMap<(usize, Index), i64>,
}

fn add_at(times: &mut Vec<i64>, node: NodeId, ns: i64) {
    if times.len() <= node.0 {
        times.resize(node.0 + 1, 0);
    }
    add(&mut times[node.0], ns);
}

impl<K: Copy + Eq> Tally<K> {
    pub(super) fn new() -> Self {
        Self { rows: Vec::new(), undivided: FxHashMap::default() }
    }

    fn row(&mut self, key: K) -> usize {
        self.rows.iter().position(|row| row.0 == key).unwrap_or_else(|| {
            self.rows.push((key, Vec::new()));
            self.rows.len() - 1
        })
    }

    pub(super) fn add(&mut self, key: K, node: NodeId, ns: i64) {
        let row = self.row(key);
        add_at(&mut self.rows[row].1, node, ns);
    }

    pub(super) fn add_mixed(&mut self, key: K, mixtures: &Mixtures, mixture: Index, ns: i64) {
        let row = self.row(key);
        if mixtures.get(mixture).len() > SMALL {
            add(self.undivided.entry((row, mixture)).or_default(), ns);
        } else {
            mixtures.divide(mixture, ns, |node, ns| add_at(&mut self.rows[row].1, node, ns));
        }
    }

    /// In order of stack.
    pub(super) fn finish(mut self, mixtures: &Mixtures) -> Vec<(K, NodeId, i64)> {
        for ((row, mixture), ns) in self.undivided {
            mixtures.divide(mixture, ns, |node, ns| add_at(&mut self.rows[row].1, node, ns));
        }
        let cells =
            |(key, times): (K, Vec<i64>)| (0..).zip(times).map(move |(node, ns)| (key, NodeId(node), ns));
        let mut rows = Vec::from_iter(self.rows.into_iter().flat_map(cells).filter(|row| row.2 > 0));
        rows.sort_by_key(|row| row.1);
        rows
    }
}
