//! Works out how hosts' clocks stand to each other, from the rule that nothing arrives before it was sent.
//!
//! Each message between two hosts bounds their offset on one side. A host gets the drift that leaves the most room
//! between its bounds. Within that room it gets the offset at which ranks leave collectives together, or else the middle.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_model::rows::{ClockSnapshot, Message, MessageKind, Track};
use lanescope_model::{Table, TrackId};
use lanescope_store::{Query, Recording, Shift, Shifts};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{ExchangeKeys, Meetings};

/// Of more messages than this, every so many are taken.
const MOST_MESSAGES: u64 = 4_000_000;
/// The hosts in a collective are compared with this many of the others.
const COMPARED_HOSTS: usize = 8;
/// Twice what two crystals may differ by.
const MOST_DRIFT: f64 = 200e-6;
/// A shorter run says less about drift than about chance.
const LEAST_DRIFTING_NS: f64 = 1e9;
const SWEEPS: usize = 32;

#[derive(Debug, Serialize, Deserialize)]
pub struct HostClock {
    pub host: String,
    /// What was added to its times, at their start.
    pub offset_ns: i64,
    pub drift_ppm: f64,
    /// Null where only the hosts' times of day could be compared.
    pub error_ns: Option<i64>,
}

pub(crate) fn describe(recording: &Recording) -> Vec<HostClock> {
    let describe = |(host, shift): (&String, &Shift)| HostClock {
        host: host.clone(),
        offset_ns: shift.offset_ns,
        drift_ppm: shift.drift * 1e6,
        error_ns: shift.error_ns,
    };
    recording.shifts().iter().map(describe).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Relation {
    NotAfter,
    NotBefore,
    /// About the same moment.
    Beside,
}

/// How a moment on one host stands to one on another.
#[derive(Clone, Copy)]
struct Tie {
    own_ns: i64,
    relation: Relation,
    other: usize,
    other_ns: i64,
}

/// One side of an exchange: its host, its start and its end.
type Side = (usize, i64, i64);

struct Hosts {
    shifts: Vec<Shift>,
    ties: Vec<Vec<Tie>>,
    is_placed: Vec<bool>,
}

/// Puts a recording of several hosts on its first host's clock.
pub fn align_clocks(recording: &mut Recording) {
    let parts = || recording.parts().values().filter(|part| part.imported.is_none() && part.end_ns.is_some());
    let (mut names, mut numbers) = (Vec::new(), BTreeMap::new());
    for part in parts() {
        numbers.entry(part.host.as_str()).or_insert_with(|| {
            names.push((part.host.clone(), part.start_ns));
            names.len() - 1
        });
    }
    if names.len() < 2 {
        return;
    }
    let host = |track: TrackId| numbers.get(recording.part_of(track)?.host.as_str()).copied();
    let hosts =
        FxHashMap::from_iter(recording.catalog().all().filter_map(|it: Track| Some((it.id, host(it.id)?))));
    let shifts = by_time_of_day(recording, &names);
    let mut all =
        Hosts { ties: vec![Vec::new(); shifts.len()], is_placed: vec![false; shifts.len()], shifts };
    all.tie_messages(recording, &hosts);
    for kernels in Meetings::read(recording).each().filter(|kernels| kernels[0].synchronizes) {
        all.tie_meeting(
            kernels.iter().filter_map(|it| Some((*hosts.get(&it.track)?, it.start_ns, it.end_ns))),
        );
    }
    all.solve();
    recording.align(Shifts::from_iter(names.into_iter().map(|(name, _)| name).zip(all.shifts)));
}

fn by_time_of_day(recording: &Recording, hosts: &[(String, i64)]) -> Vec<Shift> {
    let mut leads = BTreeMap::new();
    for (part, snapshot) in recording.first_rows::<ClockSnapshot>() {
        leads.entry(&part.host).or_insert(snapshot.realtime_ns.saturating_sub(snapshot.start_ns));
    }
    let (first, first_start_ns) = &hosts[0];
    let shift = |(host, start_ns): &(String, i64)| {
        let by_day = leads.get(host).zip(leads.get(first)).map(|(own, first)| own.saturating_sub(*first));
        let offset_ns = by_day.unwrap_or(first_start_ns.saturating_sub(*start_ns));
        Shift { at_ns: *start_ns, offset_ns, drift: 0.0, error_ns: (host == first).then_some(0) }
    };
    hosts.iter().map(shift).collect()
}

impl Hosts {
    fn tie(&mut self, (host, own_ns): (usize, i64), relation: Relation, (other, other_ns): (usize, i64)) {
        if host != other {
            self.ties[host].push(Tie { own_ns, relation, other, other_ns });
            let relation = if relation == Relation::Beside { relation } else { Relation::NotBefore };
            self.ties[other].push(Tie { own_ns: other_ns, relation, other: host, other_ns: own_ns });
        }
    }

    fn tie_messages(&mut self, recording: &Recording, hosts: &FxHashMap<TrackId, usize>) {
        let (keys, mut sides) = (ExchangeKeys::new(recording.catalog()), Vec::new());
        // An odd number, so that no short cycle of collectives always gives the same one.
        let stride = (recording.row_count(Table::Messages).div_ceil(MOST_MESSAGES) | 1) as i64;
        let columns = &[
            "track",
            "start_ns",
            "duration_ns",
            "kind",
            "communicator",
            "peer",
            "tag",
            "sequence",
            "completed_by",
        ];
        recording.for_each(&Query::columns(columns), |it: Message| {
            let is_telling = it.kind == MessageKind::Send
                || matches!(it.kind, MessageKind::Receive | MessageKind::Synchronizing)
                    && !it.completed_by.is_none();
            if is_telling && it.sequence.is_some_and(|sequence| sequence % stride == 0) {
                let side = hosts
                    .get(&it.track)
                    .map(|&host| (host, it.start_ns, it.start_ns.saturating_add(it.duration_ns)));
                sides.extend(keys.of(&it).zip(side).map(|((key, _), side)| (key, it.kind, side)));
            }
        });
        sides.sort_unstable();
        for exchange in sides.chunk_by(|a, b| a.0 == b.0) {
            match *exchange {
                [
                    (_, MessageKind::Send, (from, sent_ns, _)),
                    (_, MessageKind::Receive, (to, _, arrived_ns)),
                ] => self.tie((from, sent_ns), Relation::NotAfter, (to, arrived_ns)),
                [(_, MessageKind::Synchronizing, _), ..] => {
                    self.tie_meeting(exchange.iter().map(|side| side.2))
                }
                _ => {}
            }
        }
    }

    /// No one leaves before all have come.
    fn tie_meeting(&mut self, sides: impl Iterator<Item = Side>) {
        let mut by_host = BTreeMap::new();
        for (host, start_ns, end_ns) in sides {
            let (last_start, first_end) = by_host.entry(host).or_insert((start_ns, end_ns));
            (*last_start, *first_end) = (start_ns.max(*last_start), end_ns.min(*first_end));
        }
        for (place, (&host, &(start_ns, end_ns))) in by_host.iter().enumerate() {
            for (&other, &(other_start_ns, other_end_ns)) in by_host.iter().take(place.min(COMPARED_HOSTS)) {
                self.tie((host, start_ns), Relation::NotAfter, (other, other_end_ns));
                self.tie((other, other_start_ns), Relation::NotAfter, (host, end_ns));
                self.tie((host, end_ns), Relation::Beside, (other, other_end_ns));
            }
        }
    }

    /// Hosts are placed outwards from the first. Those that then break a bound move, until none does.
    fn solve(&mut self) {
        for first in 0..self.shifts.len() {
            let mut next = BTreeSet::from_iter((!self.is_placed[first]).then_some(first));
            while let Some(host) = next.pop_first() {
                self.place(host, false);
                self.is_placed[host] = true;
                next.extend(
                    self.ties[host].iter().map(|tie| tie.other).filter(|&other| !self.is_placed[other]),
                );
            }
        }
        for _ in 0..SWEEPS {
            if (1..self.shifts.len()).filter(|&host| self.place(host, true)).count() == 0 {
                break;
            }
        }
    }

    /// Whether it has moved the host.
    fn place(&mut self, host: usize, only_if_broken: bool) -> bool {
        let shift = self.shifts[host];
        // When, how much must be added then, and how far the other host may itself be off.
        let points = |relation| {
            let ties =
                self.ties[host].iter().filter(|tie| tie.relation == relation && self.is_placed[tie.other]);
            Vec::from_iter(ties.map(|tie| {
                let other = &self.shifts[tie.other];
                let gap_ns = other.apply(tie.other_ns).saturating_sub(shift.apply(tie.own_ns));
                [
                    tie.own_ns.saturating_sub(shift.at_ns) as f64,
                    gap_ns as f64,
                    other.error_ns.map_or(f64::INFINITY, |ns| ns as f64),
                ]
            }))
        };
        let [floors, ceilings, mut besides] =
            [Relation::NotBefore, Relation::NotAfter, Relation::Beside].map(points);
        let room = |drift: f64, is_doubting: bool| {
            let doubt = |ns: f64| if is_doubting { ns } else { 0.0 };
            let low = floors
                .iter()
                .map(|[at, gap, error]| gap - drift * at - doubt(*error))
                .fold(f64::NEG_INFINITY, f64::max);
            (
                low,
                ceilings
                    .iter()
                    .map(|[at, gap, error]| gap - drift * at + doubt(*error))
                    .fold(f64::INFINITY, f64::min),
            )
        };
        let (low, high) = room(0.0, false);
        if only_if_broken && low <= 0.0 && high >= 0.0 {
            return false;
        }
        let spread = |points: &[[f64; 3]]| {
            points.iter().fold(f64::MIN, |last, it| last.max(it[0]))
                - points.iter().fold(f64::MAX, |first, it| first.min(it[0]))
        };
        let may_drift = low > high || spread(&floors).min(spread(&ceilings)) >= LEAST_DRIFTING_NS;
        let width = |drift| Some(room(drift, false)).map_or(0.0, |(low, high)| high - low);
        let drift =
            if may_drift { best(-MOST_DRIFT - shift.drift, MOST_DRIFT - shift.drift, width) } else { 0.0 };
        let (low, high) = room(drift, false);
        besides.iter_mut().for_each(|[at, gap, _]| *gap -= drift * *at);
        besides.sort_unstable_by(|a, b| a[1].total_cmp(&b[1]));
        let middle = Some((low + high) / 2.0).filter(|middle| middle.is_finite());
        let guess = besides.get(besides.len() / 2).map(|median| median[1]).or(middle).unwrap_or(0.0);
        // Two nanoseconds allow for rounding.
        let added =
            middle.filter(|_| low + 4.0 > high).unwrap_or_else(|| guess.max(low + 2.0).min(high - 2.0));
        let (low, high) = room(drift, true);
        let error_ns = Some((added - low).abs().max((high - added).abs()))
            .filter(|ns| ns.is_finite())
            .map(|ns| ns.ceil() as i64);
        let offset_ns = shift.offset_ns.saturating_add(added.round() as i64);
        let error_ns = if host == 0 { Some(0) } else { error_ns };
        self.shifts[host] = Shift { offset_ns, drift: shift.drift + drift, error_ns, ..shift };
        true
    }
}

/// Where a concave function is greatest.
fn best(mut low: f64, mut high: f64, function: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..48 {
        let (left, right) = (low + (high - low) / 3.0, high - (high - low) / 3.0);
        if function(left) < function(right) { low = left } else { high = right }
    }
    (low + high) / 2.0
}
