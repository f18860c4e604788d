//! Which processes are ranks, and what each of them did.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_model::rows::{Call, Gpu, Kernel, Message, MessageKind, Process, Role, Track, TrackKind};
use lanescope_model::{Catalog, NameId, ProcessId, TrackId};
use lanescope_store::{Query, Recording};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Meetings;
use crate::sum_of_known;
use crate::times::add;

/// It is empty unless there are several.
#[derive(Default)]
pub(crate) struct Ranks {
    /// How many the job has, if it said.
    pub(crate) size: Option<i64>,
    by_process: FxHashMap<ProcessId, i64>,
    by_track: FxHashMap<TrackId, i64>,
}

impl Ranks {
    pub(crate) fn of(catalog: &Catalog) -> Self {
        let size = catalog.all::<Process>().filter_map(|process| process.ranks).max();
        // A launcher has a rank from the one that started it, in a job of another size.
        let ranked = catalog.all::<Process>().filter(|process| process.ranks == size);
        let mut by_process =
            FxHashMap::from_iter(ranked.filter_map(|process| Some((process.id, process.rank?))));
        if by_process.is_empty() {
            by_process = by_gpu(catalog);
        }
        if size.unwrap_or(BTreeSet::from_iter(by_process.values()).len() as i64) < 2 {
            return Self::default();
        }
        let tracks =
            catalog.all::<Track>().filter_map(|track| Some((track.id, *by_process.get(&track.process)?)));
        Self { size, by_track: tracks.collect(), by_process }
    }

    pub(crate) fn of_track(&self, track: TrackId) -> Option<i64> {
        self.by_track.get(&track).copied()
    }
}

/// Processes that each have a GPU to themselves are ranks, in the order of those.
fn by_gpu(catalog: &Catalog) -> FxHashMap<ProcessId, i64> {
    let streams = catalog.all::<Track>().filter(|track| track.kind == TrackKind::Stream);
    let describe = |gpu: Gpu| (gpu.ordinal, catalog.name(gpu.uuid));
    let uses = BTreeSet::from_iter(
        streams.filter_map(|track| Some((describe(catalog.get(track.gpu)?), track.process))),
    );
    let gpus = BTreeSet::from_iter(uses.iter().map(|(gpu, _)| gpu));
    let ranks = FxHashMap::from_iter(uses.iter().map(|&(_, process)| process).zip(0..));
    if gpus.len() == uses.len() && ranks.len() == uses.len() { ranks } else { FxHashMap::default() }
}

/// Its times and sizes are sums over its processes, but for the first process's own.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RankSummary {
    pub rank: i64,
    pub host: String,
    pub pid: i64,
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    pub wall_ns: Option<i64>,
    pub cpu_ns: Option<i64>,
    pub peak_rss_bytes: Option<i64>,
    /// Without `MPI_Init` and `MPI_Finalize`.
    pub mpi_ns: Option<i64>,
    /// The wall time that is in no call of MPI.
    pub outside_mpi_ns: Option<i64>,
    pub kernel_ns: Option<i64>,
    /// The part of that in which communication kernels waited for other GPUs.
    pub gpu_waiting_ns: Option<i64>,
    /// From point to point.
    pub sent_bytes: Option<i64>,
    pub received_bytes: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub from: i64,
    pub to: i64,
    pub bytes: i64,
    pub count: u64,
}

/// What the messages add up to.
#[derive(Default)]
pub(crate) struct Volumes {
    /// By rank and peer: the bytes sent, and their count.
    traffic: FxHashMap<(i64, i64), (i64, u64)>,
    /// By rank and by function: what was sent, what was received, and all else.
    by_rank: FxHashMap<Option<i64>, [Option<i64>; 3]>,
    by_name: FxHashMap<NameId, [Option<i64>; 3]>,
}

impl Volumes {
    pub(crate) fn read(recording: &Recording, ranks: &Ranks) -> Self {
        let mut volumes = Self::default();
        recording.for_each(
            &Query::columns(&["track", "name", "kind", "peer", "bytes"]),
            |message: Message| {
                let (rank, Some(bytes)) = (ranks.of_track(message.track), message.bytes) else { return };
                let way = match message.kind {
                    MessageKind::Probe => return,
                    MessageKind::Send => 0,
                    MessageKind::Receive => 1,
                    _ => 2,
                };
                for sums in [
                    volumes.by_rank.entry(rank).or_default(),
                    volumes.by_name.entry(message.name).or_default(),
                ] {
                    add(sums[way].get_or_insert(0), bytes);
                }
                if let Some(pair) = rank.zip(message.peer).filter(|_| way == 0) {
                    let (sum, count) = volumes.traffic.entry(pair).or_default();
                    add(sum, bytes);
                    *count += 1;
                }
            },
        );
        volumes
    }

    /// By function. One that both sends and receives has what it sent.
    pub(crate) fn by_name<'a>(&self, catalog: &'a Catalog) -> BTreeMap<&'a str, Option<i64>> {
        let mut sums = BTreeMap::new();
        for (&name, &[sent, received, other]) in &self.by_name {
            let sum = sums.entry(catalog.name(name)).or_default();
            *sum = sum_of_known([*sum, sent.or(received), other]);
        }
        sums
    }

    pub(super) fn traffic(&self) -> Vec<Traffic> {
        self.traffic.iter().map(|(&(from, to), &(bytes, count))| Traffic { from, to, bytes, count }).collect()
    }
}

pub(super) fn summarize(
    recording: &Recording,
    ranks: &Ranks,
    volumes: &Volumes,
    meetings: &Meetings,
) -> Vec<RankSummary> {
    let mut rows = BTreeMap::<i64, RankSummary>::new();
    let is_timed = |process: &Process| recording.part_of(process.id).is_none_or(|part| !part.supplement);
    for process in recording.catalog().all::<Process>().filter(is_timed) {
        let Some(&rank) = ranks.by_process.get(&process.id) else { continue };
        let row = rows.entry(rank).or_insert_with(|| {
            let [sent_bytes, received_bytes, _] =
                volumes.by_rank.get(&Some(rank)).copied().unwrap_or_default();
            let Process { pid, exit_code, signal, .. } = process;
            let host = recording.part_of(process.id).map(|part| part.host.clone()).unwrap_or_default();
            let wall_ns = process.end_ns.map(|end_ns| end_ns.saturating_sub(process.start_ns));
            RankSummary {
                rank,
                host,
                pid,
                exit_code,
                signal,
                wall_ns,
                sent_bytes,
                received_bytes,
                ..RankSummary::default()
            }
        });
        row.cpu_ns = sum_of_known([row.cpu_ns, process.cpu_ns]);
        row.peak_rss_bytes = sum_of_known([row.peak_rss_bytes, process.peak_rss_bytes]);
    }
    if rows.is_empty() {
        return Vec::new();
    }
    // By track: the time in kernels, in MPI, and in starting and ending it.
    let mut times = FxHashMap::<TrackId, [Option<i64>; 3]>::default();
    let mut count =
        |track, column: usize, ns| add(times.entry(track).or_default()[column].get_or_insert(0), ns);
    recording.for_each(&Query::columns(&["track", "duration_ns"]), |it: Kernel| {
        count(it.track, 0, it.duration_ns)
    });
    recording.for_each(&Query::columns(&["track", "duration_ns", "role"]), |call: Call| {
        if call.role.is_mpi() {
            count(call.track, 1 + usize::from(call.role == Role::StartOrEnd), call.duration_ns);
        }
    });
    for (track, [kernel_ns, mpi_ns, start_and_end_ns]) in times {
        let Some(row) = ranks.of_track(track).and_then(|rank| rows.get_mut(&rank)) else { continue };
        (row.kernel_ns, row.mpi_ns) =
            (sum_of_known([row.kernel_ns, kernel_ns]), sum_of_known([row.mpi_ns, mpi_ns]));
        if let Some((rest_ns, ns)) =
            row.outside_mpi_ns.or(row.wall_ns).zip(sum_of_known([mpi_ns, start_and_end_ns]))
        {
            row.outside_mpi_ns = Some(rest_ns.saturating_sub(ns).max(0));
        }
    }
    for kernel in &meetings.kernels {
        let row = ranks.of_track(kernel.track).and_then(|rank| rows.get_mut(&rank));
        row.into_iter().for_each(|row| add(row.gpu_waiting_ns.get_or_insert(0), kernel.waiting_ns));
    }
    rows.into_values().collect()
}
