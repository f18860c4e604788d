//! The changes that a user can ask about.

use regex_lite::Regex;

use super::Refusal;
use super::graph::{Deed, Graph};
use super::replay::{Change, Scope, replay};
use crate::gpu_time::Class;

#[derive(Clone, Debug)]
pub struct Speedup {
    /// For the names of functions, calls and kernels.
    pub pattern: Regex,
    pub factor: f64,
}

#[derive(Clone, Debug, Default)]
pub struct WhatIf {
    pub speedups: Vec<Speedup>,
    pub free_launches: bool,
    pub overlap_communication: bool,
}

impl WhatIf {
    /// `None` if nothing is asked.
    pub(super) fn predict(
        &self,
        graph: &Graph,
        scope: &Scope,
        mut change: Change,
    ) -> Result<Option<i64>, Refusal> {
        if self.speedups.is_empty() && !self.free_launches && !self.overlap_communication {
            return Ok(None);
        }
        for speedup in &self.speedups {
            let is_sped = matches(graph, &speedup.pattern)
                .ok_or_else(|| Refusal::NoMatch(speedup.pattern.to_string()))?;
            let factor = |node: usize| if is_sped[node] { speedup.factor } else { 1.0 };
            change.keeps.iter_mut().enumerate().for_each(|(node, keeps)| *keeps /= factor(node));
            change
                .effects
                .iter_mut()
                .zip(&graph.traits)
                .for_each(|(effect, traits)| effect.keeps /= factor(traits.node.0));
        }
        change.has_free_launches = self.free_launches;
        let mut least_ns = 0;
        if self.overlap_communication {
            let mut keeps: f64 = 0.0;
            for (effect, traits) in change.effects.iter_mut().zip(&graph.traits) {
                if traits.deed == Deed::Work(Class::Communication) {
                    keeps = keeps.max(std::mem::take(&mut effect.keeps));
                }
            }
            // Hidden or not, it takes as long.
            least_ns = (graph.busiest_communication_ns(scope.span(graph)) as f64 * keeps) as i64;
        }
        Ok(Some(replay(graph, scope, &change).max(least_ns)))
    }
}

/// By node. A function takes all that it calls with it, but not the GPU work that it launches.
fn matches(graph: &Graph, pattern: &Regex) -> Option<Vec<bool>> {
    let (stacks, mut by_function, mut by_node) =
        (&graph.stacks, rustc_hash::FxHashMap::default(), vec![false]);
    for node in stacks.all() {
        let function = stacks.function(node);
        let is_match = *by_function
            .entry(stacks.site(node).function)
            .or_insert_with(|| pattern.is_match(&function.name));
        by_node.push(is_match || by_node[stacks.parent(node).0] && !function.kind.is_gpu_work());
    }
    by_node.contains(&true).then_some(by_node)
}
