//! The processes and threads of a recording.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_model::rows::{Process, ThreadCounter, Track};
use lanescope_model::{Catalog, IdSpace, ProcessId, TrackId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::code::known;
use crate::times::add;
use crate::{Profile, SamplerName, sum_of_known, threads};

#[derive(Debug, Serialize, Deserialize)]
pub struct ProcessSummary {
    pub pid: i64,
    pub parent_pid: Option<i64>,
    pub command: String,
    pub rank: Option<i64>,
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    #[serde(flatten)]
    pub usage: Usage,
    pub peak_rss_bytes: Option<i64>,
    pub rss_bytes: Option<i64>,
    pub sampler: Option<SamplerName>,
    pub not_followed: Option<String>,
    pub threads: Vec<ThreadSummary>,
    /// It is the one that was started for the recording.
    #[serde(skip)]
    pub is_root: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ThreadSummary {
    pub tid: i64,
    pub name: String,
    #[serde(flatten)]
    pub usage: Usage,
}

/// A process's waits, unattributed time and counters are the sums of its threads'.
#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    pub wall_ns: Option<i64>,
    pub cpu_ns: Option<i64>,
    /// 1 is one core.
    pub utilisation: Option<f64>,
    pub wait_ns: Option<i64>,
    pub unattributed_ns: Option<i64>,
    pub minor_faults: Option<i64>,
    pub major_faults: Option<i64>,
    pub voluntary_switches: Option<i64>,
    pub involuntary_switches: Option<i64>,
    pub counters: Option<Counters>,
}

type Counters = BTreeMap<String, i64>;

pub(crate) fn root(catalog: &Catalog) -> Option<Process> {
    catalog.all::<Process>().find(|process| process.parent.is_none())
}

/// The first of each part that has no parent.
pub(crate) fn roots(catalog: &Catalog) -> impl Iterator<Item = Process> {
    let (orphans, mut last) = (catalog.all::<Process>().filter(|process| process.parent.is_none()), None);
    orphans.filter(move |process| {
        last.replace(IdSpace::part_of(process.id)) != Some(IdSpace::part_of(process.id))
    })
}

pub(crate) fn summarize(profile: &Profile) -> Vec<ProcessSummary> {
    let (catalog, mut counters) = (profile.catalog, FxHashMap::<TrackId, Counters>::default());
    for counter in catalog.all::<ThreadCounter>() {
        let of_thread = counters.entry(counter.track).or_default();
        add(of_thread.entry(catalog.name(counter.name).into()).or_default(), counter.value);
    }
    let mut by_process = FxHashMap::<ProcessId, Vec<_>>::default();
    for track in threads::all(catalog) {
        by_process.entry(track.process).or_default().push(thread(
            &track,
            counters.remove(&track.id),
            profile,
        ));
    }
    let root = root(catalog).map(|root| root.id);
    let summarize = |process: Process| {
        let threads = by_process.remove(&process.id).unwrap_or_default();
        ProcessSummary {
            pid: process.pid,
            parent_pid: catalog.get::<Process>(process.parent).map(|parent| parent.pid),
            command: catalog.name(process.command).into(),
            rank: process.rank,
            exit_code: process.exit_code,
            signal: process.signal,
            usage: usage(&recorded_part(process, &threads, profile), &threads),
            peak_rss_bytes: process.peak_rss_bytes,
            rss_bytes: process.rss_bytes,
            sampler: SamplerName::of(process.sampler),
            not_followed: known(catalog.name(process.not_followed)),
            threads,
            is_root: Some(process.id) == root,
        }
    };
    let mut processes: Vec<_> = catalog.all().map(summarize).collect();
    processes.sort_by_key(|process| Reverse(process.usage.wall_ns));
    processes
}

fn thread(track: &Track, counters: Option<Counters>, profile: &Profile) -> ThreadSummary {
    let (mut wall_ns, catalog, mut track) =
        (threads::wall_ns(track, profile.catalog), profile.catalog, *track);
    let is_partial = profile.pauses.of(track.process).is_some();
    if is_partial {
        // The kernel's counts are of its whole life.
        let life =
            track.start_ns.zip(wall_ns).map(|(start_ns, wall_ns)| start_ns..start_ns.saturating_add(wall_ns));
        wall_ns = life.map(|life| profile.pauses.recorded_ns(track.process, life));
        let sampled_ns = profile.threads.get(&track.id).map(|time| time.sampled_ns);
        let cpu_ns = sampled_ns.or(track.start_ns.map(|_| 0)).filter(|_| profile.measured.cpu);
        track = Track {
            id: track.id,
            process: track.process,
            number: track.number,
            name: track.name,
            cpu_ns,
            ..Track::default()
        };
    }
    let is_followed =
        catalog.get::<Process>(track.process).is_none_or(|process| process.not_followed.is_none());
    let time = profile.threads.get(&track.id).copied().unwrap_or_default();
    let time = Some(time).filter(|time| profile.measured.wait && is_followed || time.wait_ns > 0);
    let usage = Usage {
        wall_ns,
        cpu_ns: track.cpu_ns,
        utilisation: utilisation(track.cpu_ns, wall_ns),
        wait_ns: time.map(|time| time.wait_ns),
        unattributed_ns: time.and_then(|time| Some(time.unattributed_ns(wall_ns?, track.cpu_ns?))),
        minor_faults: track.minor_faults,
        major_faults: track.major_faults,
        voluntary_switches: track.voluntary_switches,
        involuntary_switches: track.involuntary_switches,
        counters: counters.filter(|_| !is_partial),
    };
    ThreadSummary { tid: track.number, name: catalog.name(track.name).into(), usage }
}

/// With the times of only the part of its life that was recorded, and no counts of the whole.
fn recorded_part(process: Process, threads: &[ThreadSummary], profile: &Profile) -> Process {
    if profile.pauses.of(process.id).is_none() {
        return process;
    }
    let end_ns =
        Some(profile.pauses.recorded_ns(process.id, process.start_ns..process.end_ns.unwrap_or(i64::MAX)));
    let cpu_ns = sum_of_known(threads.iter().map(|thread| thread.usage.cpu_ns));
    Process { start_ns: 0, end_ns, cpu_ns, ..Process::default() }
}

fn usage(process: &Process, threads: &[ThreadSummary]) -> Usage {
    let wall_ns = process.end_ns.map(|end| end.saturating_sub(process.start_ns));
    let mut counters = None::<Counters>;
    for (name, &value) in threads.iter().flat_map(|thread| thread.usage.counters.iter().flatten()) {
        add(counters.get_or_insert_default().entry(name.clone()).or_default(), value);
    }
    Usage {
        wall_ns,
        cpu_ns: process.cpu_ns,
        utilisation: utilisation(process.cpu_ns, wall_ns),
        wait_ns: sum_of_known(threads.iter().map(|thread| thread.usage.wait_ns)),
        unattributed_ns: sum_of_known(threads.iter().map(|thread| thread.usage.unattributed_ns)),
        minor_faults: process.minor_faults,
        major_faults: process.major_faults,
        voluntary_switches: process.voluntary_switches,
        involuntary_switches: process.involuntary_switches,
        counters,
    }
}

fn utilisation(cpu_ns: Option<i64>, wall_ns: Option<i64>) -> Option<f64> {
    Some(cpu_ns? as f64 / wall_ns.filter(|&ns| ns > 0)? as f64)
}
