//! Matches communication kernels across GPUs, by their order. It holds 40 bytes for each.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_model::rows::{Collective, Kernel};
use lanescope_model::{NameId, TrackId, communication};
use lanescope_store::{Query, Recording};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::summary::tracks_by_gpu;
use crate::times::add;

/// No rank's part in these can end until all have begun.
const SYNCHRONIZING: [&str; 3] = ["allreduce", "allgather", "reducescatter"];

#[derive(Clone, Copy)]
pub(crate) struct Attendance {
    pub(crate) track: TrackId,
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
    /// Its time beyond the shortest of its meeting, whose GPU came last and so only transferred.
    pub(crate) waiting_ns: i64,
    pub(crate) meeting: u32,
    pub(crate) synchronizes: bool,
}

#[derive(Default)]
pub(crate) struct Meetings {
    /// In order of meeting.
    pub(crate) kernels: Vec<Attendance>,
    unmatched: u64,
}

/// Times are sums over GPUs.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Communication {
    /// Sets of kernels, one on each GPU.
    pub matched: u64,
    pub unmatched_kernels: u64,
    pub waiting_ns: i64,
    pub transfer_ns: i64,
}

impl Meetings {
    pub(crate) fn read(recording: &Recording) -> Self {
        let (catalog, mut meetings) = (recording.catalog(), Self::default());
        // Processes that share a GPU still meet, and a further run's kernels meet no one.
        let mut owners = BTreeMap::new();
        for (number, (_, tracks)) in tracks_by_gpu(recording).into_iter().enumerate() {
            let is_timed =
                |&track: &TrackId| recording.part_of(track).is_some_and(|it| !it.serialized && it.pass == 0);
            let process =
                |track| catalog.get::<lanescope_model::rows::Track>(track).unwrap_or_default().process;
            owners.extend(tracks.into_iter().filter(is_timed).map(|track| (track, (number, process(track)))));
        }
        if BTreeSet::from_iter(owners.values()).len() < 2 {
            return meetings;
        }
        let mut groups = FxHashMap::default();
        recording.for_each(
            &Query::columns(&["track", "start_ns", "name", "group_name", "group_ranks"]),
            |it: Collective| {
                let name = catalog.name(it.name).to_ascii_lowercase().replace('_', "");
                // Sends and receives are between two of a group's ranks, and would put its order out of step.
                let is_for_all = !it.group_name.is_none()
                    && !["send", "recv", "group"].iter().any(|word| name.contains(word));
                let synchronizes = SYNCHRONIZING.iter().any(|word| name.contains(word));
                groups.extend(
                    is_for_all.then_some((
                        (it.track, it.start_ns),
                        ([it.group_name, it.group_ranks], synchronizes),
                    )),
                );
            },
        );
        let (mut communicates, mut series) =
            (FxHashMap::default(), BTreeMap::<_, BTreeMap<_, Vec<_>>>::new());
        recording.for_each(
            &Query::columns(&["track", "start_ns", "duration_ns", "name"]),
            |kernel: Kernel| {
                let Kernel { track, start_ns, duration_ns, name, .. } = kernel;
                let communicates =
                    communicates.entry(name).or_insert_with(|| communication::is_kernel(catalog.name(name)));
                let Some(&owner) = owners.get(&track).filter(|_| *communicates) else { return };
                let (key, synchronizes) =
                    groups.get(&(track, start_ns)).copied().unwrap_or(([NameId::NONE, name], false));
                let end_ns = start_ns.saturating_add(duration_ns.max(0));
                let kernel = Attendance { track, start_ns, end_ns, waiting_ns: 0, meeting: 0, synchronizes };
                series
                    .entry(key.map(|name| catalog.name(name)))
                    .or_default()
                    .entry(owner)
                    .or_default()
                    .push(kernel);
            },
        );
        series.into_values().for_each(|by_gpu| meetings.add(by_gpu.into_values().collect(), recording));
        meetings
    }

    fn add(&mut self, mut by_gpu: Vec<Vec<Attendance>>, recording: &Recording) {
        by_gpu.iter_mut().for_each(|kernels| kernels.sort_unstable_by_key(|kernel| kernel.start_ns));
        self.unmatched += by_gpu.iter().map(|kernels| kernels.len() as u64).sum::<u64>();
        let clock = |kernels: &Vec<Attendance>| {
            recording.part_of(kernels[0].track).map(|part| recording.clock_of(part))
        };
        // Where counts differ, some GPUs' recordings began later or ended sooner. Times can tell which.
        if by_gpu.iter().any(|it| it.len() != by_gpu[0].len())
            && by_gpu.iter().all(|it| clock(it) == clock(&by_gpu[0]))
        {
            let last_start = by_gpu.iter().map(|kernels| kernels[0].start_ns).max().unwrap_or(0);
            by_gpu.iter_mut().for_each(|kernels| kernels.retain(|kernel| kernel.end_ns >= last_start));
        }
        for turn in 0..by_gpu.iter().map(Vec::len).min().filter(|_| by_gpu.len() > 1).unwrap_or(0) {
            let length = |kernel: &Attendance| kernel.end_ns.saturating_sub(kernel.start_ns);
            let shortest = by_gpu.iter().map(|kernels| length(&kernels[turn])).min().unwrap_or(0);
            let meeting = self.kernels.last().map_or(0, |last| last.meeting + 1);
            let kernels = by_gpu.iter().map(|kernels| kernels[turn]);
            self.kernels.extend(kernels.map(|it| Attendance {
                waiting_ns: length(&it) - shortest,
                meeting,
                ..it
            }));
            self.unmatched -= by_gpu.len() as u64;
        }
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = &[Attendance]> {
        self.kernels.chunk_by(|a, b| a.meeting == b.meeting)
    }

    pub(crate) fn summarize(&self) -> Option<Communication> {
        let matched = u64::from(self.kernels.last()?.meeting) + 1;
        let mut sums =
            Communication { matched, unmatched_kernels: self.unmatched, ..Communication::default() };
        for kernel in &self.kernels {
            add(&mut sums.waiting_ns, kernel.waiting_ns);
            add(&mut sums.transfer_ns, kernel.end_ns.saturating_sub(kernel.start_ns) - kernel.waiting_ns);
        }
        Some(sums)
    }
}
