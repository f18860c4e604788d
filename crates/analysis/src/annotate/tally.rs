//! What was seen at an instruction, or at several together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_model::rows::{InstructionCount, PcSample, WaveInstruction};
use lanescope_model::{Catalog, InstructionId};
use lanescope_store::{Query, Recording};
use rustc_hash::FxHashMap;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::times::add;
use crate::{Cycles, sum_of_known};

/// The reasons that mean a wait for a load's result, on either vendor.
const LOAD_STALLS: [&str; 3] = ["long_scoreboard", "short_scoreboard", "waitcnt"];

#[derive(Clone, Debug, Default)]
pub struct Tally<'a> {
    pub samples: Option<i64>,
    pub issued: Option<i64>,
    pub stalls: BTreeMap<&'a str, i64>,
    pub masks: BTreeMap<u64, i64>,
    pub cycles: Cycles,
    /// These three are of the waves whose masks were traced.
    pub traced_hits: Option<i64>,
    pub sectors: Option<i64>,
    pub least_sectors: Option<i64>,
    /// The traced hits that have sectors.
    pub global_hits: i64,
    /// Sums over the `counted_hits`.
    active_lanes: i64,
    enabled_lanes: i64,
    counted_hits: i64,
    pub(super) last_sample_ns: Option<i64>,
}

impl<'a> Tally<'a> {
    /// Exact where instructions were counted, and otherwise from the masks.
    pub fn mean_lanes(&self) -> Option<f64> {
        let of_masks = || {
            let lanes = self.masks.iter().map(|(mask, &count)| f64::from(mask.count_ones()) * count as f64);
            let samples: f64 = self.masks.values().map(|&count| count as f64).sum();
            (samples > 0.0).then(|| lanes.sum::<f64>() / samples)
        };
        self.per_hit(self.active_lanes).or_else(of_masks)
    }

    /// What sorts lists: samples, then cycles, then hits.
    pub fn weights(&self) -> [i64; 3] {
        [self.samples, self.cycles.latency_cycles, self.hits()].map(|weight| weight.unwrap_or(0))
    }

    /// Of all waves, where they were counted.
    pub fn hits(&self) -> Option<i64> {
        self.cycles.hits.or(self.traced_hits)
    }

    /// The commonest first.
    pub fn top_stalls(&self) -> Vec<(&'a str, i64)> {
        largest_first(&self.stalls)
    }

    pub fn top_masks(&self) -> Vec<(u64, i64)> {
        largest_first(&self.masks)
    }

    /// The samples that waited for a load.
    pub fn load_stalls(&self) -> Option<i64> {
        sum_of_known(LOAD_STALLS.map(|reason| self.stalls.get(reason).copied()))
    }

    /// Older decoders give no stalls, and a wait's latency is nearly all stall.
    pub fn waiting_cycles(&self) -> Option<i64> {
        self.cycles.stall_cycles.or(self.cycles.latency_cycles)
    }

    pub fn merge(&mut self, other: &Self) {
        self.samples = sum_of_known([self.samples, other.samples]);
        self.issued = sum_of_known([self.issued, other.issued]);
        other.stalls.iter().for_each(|(reason, &count)| add(self.stalls.entry(reason).or_default(), count));
        other.masks.iter().for_each(|(&mask, &count)| add(self.masks.entry(mask).or_default(), count));
        self.cycles.add(other.cycles);
        self.traced_hits = sum_of_known([self.traced_hits, other.traced_hits]);
        self.sectors = sum_of_known([self.sectors, other.sectors]);
        self.least_sectors = sum_of_known([self.least_sectors, other.least_sectors]);
        add(&mut self.active_lanes, other.active_lanes);
        add(&mut self.enabled_lanes, other.enabled_lanes);
        add(&mut self.counted_hits, other.counted_hits);
        add(&mut self.global_hits, other.global_hits);
        self.last_sample_ns = self.last_sample_ns.max(other.last_sample_ns);
    }

    /// In a kernel where something was measured, an instruction with none of it has 0.
    pub(super) fn measured_like(&mut self, whole: &Self) {
        for (own, of_whole) in
            [(&mut self.samples, whole.samples), (&mut self.cycles.hits, whole.cycles.hits)]
        {
            *own = own.or(of_whole.map(|_| 0));
        }
    }

    fn per_hit(&self, lanes: i64) -> Option<f64> {
        (self.counted_hits > 0).then(|| lanes as f64 / self.counted_hits as f64)
    }

    fn add_samples(&mut self, sample: &PcSample, catalog: &'a Catalog) {
        add(self.samples.get_or_insert(0), sample.count);
        if let Some(issued) = sample.issued {
            add(self.issued.get_or_insert(0), if issued == 1 { sample.count } else { 0 });
        }
        if !sample.stall.is_none() {
            add(self.stalls.entry(catalog.name(sample.stall)).or_default(), sample.count);
        }
        if let Some(mask) = mask(sample.mask_low, sample.mask_high) {
            add(self.masks.entry(mask).or_default(), sample.count);
        }
        self.last_sample_ns = self.last_sample_ns.max(Some(sample.start_ns));
    }

    fn add_step(&mut self, step: &WaveInstruction, mask: u64) {
        add(self.traced_hits.get_or_insert(0), 1);
        add(&mut self.global_hits, step.sectors.is_some().into());
        add(self.masks.entry(mask).or_default(), 1);
        self.sectors = sum_of_known([self.sectors, step.sectors]);
        self.least_sectors = sum_of_known([self.least_sectors, step.least_sectors]);
    }

    fn add_counts(&mut self, row: &InstructionCount) {
        self.cycles.add(Cycles::of(row));
        if let Some(active_lanes) = row.active_lanes {
            add(&mut self.active_lanes, active_lanes);
            add(&mut self.enabled_lanes, row.enabled_lanes.unwrap_or(active_lanes));
            add(&mut self.counted_hits, row.hits);
        }
    }
}

fn mask(low: Option<i64>, high: Option<i64>) -> Option<u64> {
    Some(low? as u64 | (high.unwrap_or(0) as u64) << 32)
}

fn largest_first<K: Copy>(counts: &BTreeMap<K, i64>) -> Vec<(K, i64)> {
    let mut counts = Vec::from_iter(counts.iter().map(|(&key, &count)| (key, count)));
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts
}

impl Serialize for Tally<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let masks = BTreeMap::from_iter(self.masks.iter().map(|(mask, count)| (format!("{mask:#x}"), count)));
        let Cycles { hits, latency_cycles, stall_cycles, idle_cycles } = self.cycles;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("samples", &self.samples)?;
        map.serialize_entry("issued", &self.issued)?;
        map.serialize_entry("stalls", &self.stalls)?;
        map.serialize_entry("masks", &masks)?;
        map.serialize_entry("mean_lanes", &self.mean_lanes())?;
        map.serialize_entry("mean_enabled_lanes", &self.per_hit(self.enabled_lanes))?;
        let counts = ["hits", "latency_cycles", "stall_cycles", "idle_cycles"];
        for (key, count) in counts.into_iter().zip([hits, latency_cycles, stall_cycles, idle_cycles]) {
            map.serialize_entry(key, &count)?;
        }
        map.serialize_entry("traced_hits", &self.traced_hits)?;
        map.serialize_entry("sectors", &self.sectors)?;
        map.serialize_entry("least_sectors", &self.least_sectors)?;
        map.end()
    }
}

pub(super) fn by_instruction(recording: &Recording) -> FxHashMap<InstructionId, Tally<'_>> {
    let mut tallies = FxHashMap::<_, Tally>::default();
    recording.for_each(&Query::default(), |sample: PcSample| {
        tallies.entry(sample.instruction).or_default().add_samples(&sample, recording.catalog());
    });
    recording.for_each(&Query::default(), |row: InstructionCount| {
        tallies.entry(row.instruction).or_default().add_counts(&row);
    });
    let columns = &["instruction", "mask_low", "mask_high", "sectors", "least_sectors"];
    recording.for_each(&Query::columns(columns), |step: WaveInstruction| {
        if let Some(mask) = mask(step.mask_low, step.mask_high) {
            tallies.entry(step.instruction).or_default().add_step(&step, mask);
        }
    });
    tallies
}
