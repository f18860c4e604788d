//! Kernels by name, with their launch configurations inside.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_model::rows::Kernel;
use lanescope_model::{Catalog, NameId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use sketches_ddsketch::{Config, DDSketch};

use crate::totals::Total;

/// The relative error of a quantile.
const ACCURACY: f64 = 0.005;
/// Enough, at that accuracy, for durations from a nanosecond to days.
const MAX_BINS: u32 = 4096;

#[derive(Serialize, Deserialize)]
pub struct KernelSummary {
    pub name: String,
    pub total_ns: i64,
    pub count: u64,
    pub min_ns: i64,
    pub p5_ns: i64,
    pub median_ns: i64,
    pub p95_ns: i64,
    pub max_ns: i64,
    pub variants: Vec<Variant>,
    #[serde(skip)]
    pub(crate) durations: Option<DDSketch>,
}

impl KernelSummary {
    pub(crate) fn merge(&mut self, other: Self) {
        let mut tally = Tally::default();
        for kernel in [&*self, &other] {
            kernel.durations.iter().for_each(|durations| _ = tally.durations.merge(durations));
            for &Variant { total_ns, count, configuration } in &kernel.variants {
                tally.variants.entry(configuration).or_default().merge(Total::of(
                    count,
                    total_ns,
                    kernel.max_ns,
                ));
            }
        }
        *self = tally.summarize(&other.name);
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Variant {
    pub total_ns: i64,
    pub count: u64,
    #[serde(flatten)]
    configuration: Configuration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Configuration {
    grid: [i64; 3],
    block: [i64; 3],
    registers: Option<i64>,
    static_shared_bytes: Option<i64>,
    dynamic_shared_bytes: Option<i64>,
}

struct Tally {
    durations: DDSketch,
    variants: FxHashMap<Configuration, Total>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            durations: DDSketch::new(Config::new(ACCURACY, MAX_BINS, 0.5)),
            variants: FxHashMap::default(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Kernels(FxHashMap<NameId, Tally>);

impl Kernels {
    pub(crate) fn add(&mut self, kernel: &Kernel) {
        let configuration = Configuration {
            grid: [kernel.grid_x, kernel.grid_y, kernel.grid_z],
            block: [kernel.block_x, kernel.block_y, kernel.block_z],
            registers: kernel.registers,
            static_shared_bytes: kernel.static_shared_bytes,
            dynamic_shared_bytes: kernel.dynamic_shared_bytes,
        };
        let tally = self.0.entry(kernel.name).or_default();
        tally.durations.add(kernel.duration_ns as f64);
        tally.variants.entry(configuration).or_default().add(kernel.duration_ns);
    }

    pub(crate) fn finish(self, catalog: &Catalog) -> Vec<KernelSummary> {
        // Each part has its own id for a name.
        let mut by_text = BTreeMap::<&str, Tally>::new();
        for (name, tally) in self.0 {
            let merged = by_text.entry(catalog.name(name)).or_default();
            merged.durations.merge(&tally.durations).expect("all sketches have one configuration");
            tally
                .variants
                .into_iter()
                .for_each(|(key, total)| merged.variants.entry(key).or_default().merge(total));
        }
        let mut kernels: Vec<_> = by_text.into_iter().map(|(name, tally)| tally.summarize(name)).collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.total_ns));
        kernels
    }
}

impl Tally {
    fn summarize(self, name: &str) -> KernelSummary {
        let mut total = Total::default();
        self.variants.values().for_each(|variant| total.merge(*variant));
        let variant =
            |(configuration, Total { total_ns, count, .. })| Variant { total_ns, count, configuration };
        let mut variants: Vec<_> = self.variants.into_iter().map(variant).collect();
        variants.sort_by_key(|variant| (Reverse(variant.total_ns), variant.configuration));
        let (min_ns, max_ns) = (self.durations.min().unwrap_or(0.0) as i64, total.max_ns);
        let quantile = |q: f64| {
            // The nearest rank. The sketch rounds a rank down, which would make the lesser of two their p95.
            let count = total.count as f64;
            let q = (((q * count).ceil() - 0.5) / (count - 1.0)).clamp(0.0, 1.0);
            (self.durations.quantile(q).ok().flatten().unwrap_or(0.0).round() as i64).max(min_ns).min(max_ns)
        };
        let (p5_ns, median_ns, p95_ns) = (quantile(0.05), quantile(0.5), quantile(0.95));
        let Total { total_ns, count, .. } = total;
        KernelSummary {
            name: name.into(),
            total_ns,
            count,
            min_ns,
            p5_ns,
            median_ns,
            p95_ns,
            max_ns,
            variants,
            durations: Some(self.durations),
        }
    }
}

#[cfg(test)]
mod tests {
    use lanescope_model::Batch;

    use super::*;

    #[test]
    fn the_p95_of_two_is_the_greater() {
        let mut kernels = Kernels::default();
        [2000, 5000]
            .into_iter()
            .for_each(|duration_ns| kernels.add(&Kernel { duration_ns, ..Kernel::default() }));
        let kernel = &kernels.finish(&Catalog::default())[0];
        assert!(kernel.p5_ns < 2011 && kernel.p95_ns > 4974);
    }

    #[test]
    fn quantiles_are_within_the_stated_error_across_parts() {
        let (mut names, mut catalog, mut kernels) =
            (Batch::default(), Catalog::default(), Kernels::default());
        names.names.extend([(NameId(1), "k".into()), (NameId(2), "k".into())]);
        catalog.absorb(&names);
        for step in 1..=10_000 {
            kernels.add(&Kernel {
                name: NameId(1 + step % 2),
                duration_ns: step * 100,
                grid_x: step % 3,
                ..Kernel::default()
            });
        }
        let [kernel] = &kernels.finish(&catalog)[..] else { panic!("one name is one kernel") };
        assert_eq!((kernel.count, kernel.total_ns, kernel.variants.len()), (10_000, 5_000_500_000, 3));
        assert_eq!((kernel.min_ns, kernel.max_ns), (100, 1_000_000));
        for (found, truth) in
            [(kernel.p5_ns, 50_000.0), (kernel.median_ns, 500_000.0), (kernel.p95_ns, 950_000.0)]
        {
            assert!((found as f64 / truth - 1.0).abs() <= ACCURACY * 1.01, "{found}");
        }
    }
}
