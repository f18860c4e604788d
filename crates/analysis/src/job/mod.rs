//! What a recording says of its ranks and their teams of threads.

mod clocks;
mod keys;
mod meetings;
mod ranks;
mod regions;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) use clocks::describe as describe_clocks;
pub use clocks::{HostClock, align_clocks};
pub use keys::{ExchangeKey, ExchangeKeys};
use lanescope_model::communication::write_members;
use lanescope_store::Recording;
pub use meetings::Communication;
pub(crate) use meetings::Meetings;
pub use ranks::{RankSummary, Traffic};
pub(crate) use ranks::{Ranks, Volumes};
pub use regions::RegionSummary;
use serde::{Deserialize, Serialize};

use crate::times::add;
use crate::{Profile, base_name};

/// Their ranks may run where the recorder that wraps them cannot follow.
const LAUNCHERS: [&str; 9] =
    ["mpirun", "mpiexec", "orterun", "prterun", "srun", "aprun", "jsrun", "ibrun", "flux"];
/// A list of ranks in a warning is cut to this many characters.
const LISTED: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    /// How many ranks it has, if it said.
    pub rank_count: Option<i64>,
    /// In order of rank.
    pub ranks: Vec<RankSummary>,
    pub spread: Vec<Spread>,
    pub traffic: Vec<Traffic>,
    pub communication: Option<Communication>,
    pub clocks: Vec<HostClock>,
    pub parallel_regions: Vec<RegionSummary>,
}

impl Job {
    pub fn failures(&self) -> impl Iterator<Item = &RankSummary> {
        self.ranks.iter().filter(|rank| rank.signal.is_some() || rank.exit_code > Some(0))
    }

    pub fn first_failure(&self) -> Option<&RankSummary> {
        /// A launcher ends the other ranks by these, so such an end is the last to be blamed.
        const TERM_AND_KILL: [Option<i64>; 2] = [Some(15), Some(9)];
        self.failures().min_by_key(|rank| (TERM_AND_KILL.contains(&rank.signal), rank.wall_ns))
    }
}

/// A function's own CPU time, or a kernel's time, over the ranks.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spread {
    pub name: String,
    pub total_ns: i64,
    /// Those that have any, and the least and the most among them.
    pub ranks: u64,
    pub min_ns: i64,
    pub max_ns: i64,
    pub max_rank: i64,
}

impl Spread {
    pub(crate) fn merge(&mut self, other: &Self) {
        add(&mut self.total_ns, other.total_ns);
        (self.ranks, self.min_ns) = (self.ranks + other.ranks, self.min_ns.min(other.min_ns));
        if (other.max_ns, Reverse(other.max_rank)) > (self.max_ns, Reverse(self.max_rank)) {
            (self.max_ns, self.max_rank) = (other.max_ns, other.max_rank);
        }
    }
}

impl Job {
    pub(crate) fn read(recording: &Recording, profile: &Profile, ranks: &Ranks, volumes: &Volumes) -> Self {
        let meetings = if recording.is_whole() { Meetings::read(recording) } else { Meetings::default() };
        let tasks = recording.parts().values().filter_map(|part| Some(i64::from(part.task.as_ref()?.of)));
        Self {
            rank_count: ranks.size.max(tasks.max()),
            ranks: ranks::summarize(recording, ranks, volumes, &meetings),
            spread: spread(profile, ranks),
            traffic: volumes.traffic(),
            communication: meetings.summarize(),
            clocks: clocks::describe(recording),
            parallel_regions: regions::summarize(recording),
        }
    }

    pub(crate) fn sort(&mut self) {
        self.ranks.sort_by_key(|row| row.rank);
        self.spread.sort_by_key(|row| Reverse(row.total_ns));
        self.traffic.sort_by_key(|row| (Reverse(row.bytes), row.from, row.to));
        self.parallel_regions.sort_by_key(|row| Reverse(row.total_ns));
    }

    /// For a job whose every part has been read.
    pub(crate) fn warning(&self, command: &[String]) -> Option<String> {
        let present = BTreeSet::from_iter(self.ranks.iter().map(|row| row.rank));
        let count = self.rank_count.unwrap_or(0).clamp(0, 1 << 24);
        let missing =
            Vec::from_iter((0..count).filter(|rank| !present.contains(rank)).map(|rank| rank as u32));
        let program = base_name(command.first().map_or("", String::as_str));
        let is_launcher = LAUNCHERS.contains(&program.split('.').next().unwrap_or_default());
        let remedy = match is_launcher {
            true => format!(
                "only this host's children of {program} can be followed, so run `{program} … lanescope record -- PROGRAM`"
            ),
            false => {
                "they were not started under `lanescope record` with this path, or have not ended".into()
            }
        };
        (!missing.is_empty())
            .then(|| format!("{} of {count} ranks are missing ({}): {remedy}", missing.len(), list(&missing)))
    }
}

/// Of a launcher that was recorded, if none of its ranks was.
pub(crate) fn lone_launcher(recording: &Recording) -> Option<String> {
    let program = base_name(recording.parts().values().next()?.command.first()?);
    let has_ranks = recording
        .catalog()
        .all()
        .any(|it: lanescope_model::rows::Process| it.ranks.is_some() && !it.parent.is_none());
    (LAUNCHERS.contains(&program.split('.').next()?) && !has_ranks)
        .then(|| format!("none of the ranks of {program} ran on this host as its child; run `{program} … lanescope record -- PROGRAM`"))
}

/// Of the recorders whose data has not come from their nodes.
pub(crate) fn stranded(recording: &Recording) -> Option<String> {
    let staged =
        recording.parts().values().filter_map(|part| Some((part, part.task.as_ref()?.staged.as_ref()?)));
    let (part, folder) = staged.clone().next()?;
    Some(format!(
        "{} recorders' data is still on their hosts, such as {} in {}; if the job has ended, run `lanescope collect PATH` on each",
        staged.count(),
        part.host,
        folder.display()
    ))
}

fn list(ranks: &[u32]) -> String {
    let text = write_members(ranks);
    text.get(..LISTED)
        .and_then(|start| start.rsplit_once(','))
        .map_or(text.clone(), |(start, _)| format!("{start},…"))
}

fn spread(profile: &Profile, ranks: &Ranks) -> Vec<Spread> {
    let (mut times, mut rows) = (BTreeMap::new(), Vec::<Spread>::new());
    // A rank that spins in MPI is waiting, and is not the slow one.
    let mut is_in_mpi = vec![false];
    for node in profile.stacks.all() {
        let name = profile.stacks.function(node).name.trim_start_matches('P');
        is_in_mpi.push(is_in_mpi[profile.stacks.parent(node).0] || name.starts_with("MPI_"));
    }
    for (&(track, node), entry) in profile.entries.iter().filter(|((_, node), _)| !is_in_mpi[node.0]) {
        if let Some((rank, ns @ 1..)) =
            ranks.of_track(track).map(|rank| (rank, entry.cpu_ns.saturating_add(entry.gpu_ns)))
        {
            add(times.entry((&profile.stacks.function(node).name, rank)).or_default(), ns);
        }
    }
    for ((name, max_rank), ns) in times {
        let one = Spread { name: name.to_string(), total_ns: ns, ranks: 1, min_ns: ns, max_ns: ns, max_rank };
        match rows.last_mut().filter(|last| last.name == one.name) {
            Some(last) => last.merge(&one),
            None => rows.push(one),
        }
    }
    rows
}
