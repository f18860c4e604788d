//! From counters to rates, and to the roof that is nearest.

use std::collections::BTreeMap;

use lanescope_counters::{Metrics, Scope, rated_dram_bandwidth};
use lanescope_model::Catalog;
use lanescope_model::rows::Gpu;
use serde::{Serialize, Serializer};

/// A unit that is at least this busy is what bounds a kernel.
const BOUNDING_PERCENT: f64 = 60.0;
/// Tensor cores take their operands from shared memory, so L1 is as busy as they are. It bounds only with this lead.
const L1_LEAD_PERCENT: f64 = 10.0;
const ROOFS: [(&str, BoundKind); 8] = [
    ("dram_percent", BoundKind::Memory),
    ("l2_percent", BoundKind::Memory),
    ("l1_percent", BoundKind::Memory),
    ("tensor_percent", BoundKind::Compute),
    ("fp32_percent", BoundKind::Compute),
    ("fp64_percent", BoundKind::Compute),
    ("special_percent", BoundKind::Compute),
    ("issue_percent", BoundKind::Compute),
];

#[derive(Debug, Serialize)]
pub struct Figures {
    pub bound: Option<Bound>,
    #[serde(serialize_with = "by_name")]
    pub metrics: Vec<Figure>,
    pub counters: BTreeMap<String, f64>,
}

#[derive(Debug)]
pub struct Figure {
    pub name: String,
    pub unit: String,
    pub value: f64,
    pub is_users: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BoundKind {
    Memory,
    Compute,
    /// No unit is near its peak.
    Latency,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bound {
    pub kind: BoundKind,
    /// The metric of the busiest unit.
    pub roof: &'static str,
    pub percent: f64,
}

fn by_name<S: Serializer>(figures: &[Figure], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(figures.iter().map(|figure| (&figure.name, figure.value)))
}

pub(super) fn rated_bandwidth(gpu: &Gpu, catalog: &Catalog) -> Option<f64> {
    rated_dram_bandwidth(catalog.name(gpu.name), gpu.processors?)
}

impl Figures {
    pub(super) fn new(scope: &Scope, metrics: &Metrics) -> Self {
        let found = metrics.evaluate(scope).into_iter().map(|(metric, value)| Figure {
            name: metric.name.clone(),
            unit: metric.unit.clone(),
            value,
            is_users: metrics.added().any(|added| added.name == metric.name),
        });
        let read = scope.counters.iter().filter(|(_, value)| !value.is_nan());
        let counters = read.map(|(&name, &value)| (name.into(), value)).collect();
        let figures = Self { bound: None, metrics: found.collect(), counters };
        Self { bound: figures.bound(), ..figures }
    }

    pub fn get(&self, metric: &str) -> Option<f64> {
        self.metrics.iter().find(|figure| figure.name == metric).map(|figure| figure.value)
    }

    fn bound(&self) -> Option<Bound> {
        let measured =
            ROOFS.into_iter().filter_map(|(roof, kind)| Some(Bound { kind, roof, percent: self.get(roof)? }));
        let tensor = self.get("tensor_percent").filter(|&percent| percent >= BOUNDING_PERCENT);
        let only_feeds = |it: &Bound| it.roof == "l1_percent" && tensor > Some(it.percent - L1_LEAD_PERCENT);
        let nearest = measured.filter(|it| !only_feeds(it)).max_by(|a, b| a.percent.total_cmp(&b.percent))?;
        // A unit that was not measured may be the busy one.
        let knows_the_main_ones =
            ["dram_percent", "issue_percent", "tensor_percent"].iter().all(|roof| self.get(roof).is_some());
        match nearest.percent >= BOUNDING_PERCENT {
            true => Some(nearest),
            false => knows_the_main_ones.then_some(Bound { kind: BoundKind::Latency, ..nearest }),
        }
    }
}
