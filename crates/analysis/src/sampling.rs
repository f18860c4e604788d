//! How CPU time was sampled, and whether the samples can be trusted.

use std::collections::BTreeSet;

use lanescope_model::rows::{Process, Sampler};
use serde::{Deserialize, Serialize};

use crate::stacks::Facts;
use crate::times::add;
use crate::{Profile, threads};

const LEAST_COVERAGE: f64 = 0.8;
/// A short program spends most of its time before its sampler starts.
const NOTABLE_GAP_NS: i64 = 100_000_000;
const MOST_TRUNCATED: f64 = 0.1;
/// A share of fewer samples than this is chance.
const NOTABLE_TRUNCATED: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SamplerName {
    PerfEvents,
    PosixTimers,
}

impl SamplerName {
    pub(crate) fn of(sampler: Sampler) -> Option<Self> {
        match sampler {
            Sampler::Off => None,
            Sampler::PerfEvents => Some(Self::PerfEvents),
            Sampler::PosixTimers => Some(Self::PosixTimers),
        }
    }
}

/// Of CPU-time samples.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sampling {
    pub samplers: BTreeSet<SamplerName>,
    /// The highest that a process was asked for, in Hz.
    pub rate: Option<i64>,
    pub samples: Option<u64>,
    pub whole_stacks: Option<u64>,
    pub cpu_ns: Option<i64>,
    /// The part of `cpu_ns` in lanescope's own code.
    pub profiler_ns: Option<i64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct SampleCounts {
    all: u64,
    whole: u64,
    cpu_ns: i64,
    profiler_ns: i64,
}

impl SampleCounts {
    pub(crate) fn add(&mut self, count: u64, ns: i64, facts: Facts) {
        self.all += count;
        self.whole += if facts.is_whole { count } else { 0 };
        add(&mut self.cpu_ns, ns);
        add(&mut self.profiler_ns, if facts.has_profiler { ns } else { 0 });
    }
}

pub(crate) fn summarize(profile: &Profile) -> Sampling {
    let sampled = || profile.catalog.all::<Process>().filter(|process| process.sampler != Sampler::Off);
    let counts = profile.measured.cpu.then_some(profile.samples);
    Sampling {
        samplers: sampled().filter_map(|process| SamplerName::of(process.sampler)).collect(),
        rate: sampled().filter_map(|process| process.sample_rate).max(),
        samples: counts.map(|counts| counts.all),
        whole_stacks: counts.map(|counts| counts.whole),
        cpu_ns: counts.map(|counts| counts.cpu_ns),
        profiler_ns: counts.map(|counts| counts.profiler_ns),
    }
}

/// The profile must be of the whole recording.
pub(crate) fn warnings(profile: &Profile) -> Vec<String> {
    let (catalog, mut warnings) = (profile.catalog, Vec::new());
    let (mut used_ns, mut sampled_ns) = (0, 0);
    for thread in threads::all(catalog) {
        let had_sampler = catalog.get::<Process>(thread.process).is_some_and(|p| p.sampler != Sampler::Off);
        // A thread that we did not see begin is lanescope's own or CUPTI's.
        if let Some(cpu_ns) = thread.cpu_ns.filter(|_| {
            had_sampler && thread.start_ns.is_some() && profile.pauses.of(thread.process).is_none()
        }) {
            add(&mut used_ns, cpu_ns);
            add(&mut sampled_ns, profile.threads.get(&thread.id).map_or(0, |time| time.sampled_ns));
        }
    }
    let coverage = sampled_ns as f64 / used_ns as f64;
    if used_ns - sampled_ns > NOTABLE_GAP_NS && coverage < LEAST_COVERAGE {
        warnings.push(format!(
            "samples cover only {:.0}% of the threads' CPU time. If the program blocks the sampling signal or takes it \
             over, by raw system calls, choose another with `record --cpu-signal`. If it runs in short bursts on a busy \
             machine, they can all fall between the scheduler's ticks; give it a core of its own",
            100.0 * coverage
        ));
    }
    let SampleCounts { all, whole, .. } = profile.samples;
    let truncated = (all - whole) as f64 / all as f64;
    if all - whole >= NOTABLE_TRUNCATED && truncated > MOST_TRUNCATED {
        warnings.push(format!(
            "{:.0}% of the sampled stacks are truncated, so their outer functions' totals are too low; they pass \
             through code with neither unwind tables nor frame pointers, such as a JIT's",
            100.0 * truncated
        ));
    }
    warnings
}
