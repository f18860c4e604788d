//! The timeline's rows: one for each track, in groups for the processes, the most telling first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use lanescope_analysis::{track_label, unit_symbol};
use lanescope_model::rows::{Gpu, Process, Track, TrackKind, Unit};
use lanescope_model::{Catalog, IdSpace, ProcessId, TrackId};
use lanescope_store::{Block, PartInfo, Recording};
use lanescope_words::names::fit;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::Series;

/// Of a process's threads, those that are idle and those after so many are folded away.
const SHOWN_THREADS: usize = 64;
/// Of the busiest thread's CPU time. Pools spin for a while as they start. The second thread needs only a tenth of this.
const IDLE_SHARE: f64 = 0.05;
const LABEL_WIDTH: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RowKind {
    Thread,
    Stream,
    Counter,
    Slot,
}

#[derive(Serialize)]
pub(crate) struct Row {
    #[serde(skip)]
    pub(crate) track: TrackId,
    /// The time on its clock that the page calls 0.
    #[serde(skip)]
    pub(crate) origin: i64,
    pub(crate) group: usize,
    pub(crate) label: String,
    pub(crate) kind: RowKind,
    unit: &'static str,
    pub(crate) is_folded: bool,
}

#[derive(Serialize)]
pub(crate) struct Group {
    label: String,
    /// The critical path and the findings are about one clock, and its times mean nothing on another.
    clock: usize,
    in_cycles: bool,
}

pub(crate) struct Rows {
    pub(crate) rows: Vec<Row>,
    pub(crate) groups: Vec<Group>,
    /// These two are of the clock that ran longest.
    pub(crate) duration: i64,
    pub(crate) origin: i64,
    numbers: FxHashMap<TrackId, usize>,
}

fn is_in_cycles(part: &PartInfo) -> bool {
    part.imported.as_ref().is_some_and(|imported| imported.in_cycles)
}

/// Each part's span on its clock: that of all the parts whose times can be compared with its own.
fn spans(recording: &Recording, blocks: &[Block]) -> BTreeMap<u32, Range<i64>> {
    let clock = |number: u32| {
        let part = recording.parts().get(&number)?;
        Some((recording.clock_of(part), (part.supplement || is_in_cycles(part)).then_some(number)))
    };
    let mut spans = BTreeMap::<_, Range<i64>>::new();
    for (&number, part) in recording.parts().iter().filter(|(_, part)| part.end_ns.is_some()) {
        let span = spans.entry(clock(number)).or_insert(part.start_ns..part.start_ns);
        *span = span.start.min(part.start_ns)..span.end.max(part.end_ns.unwrap_or(span.end));
    }
    for block in blocks {
        if let Some(span) = spans.get_mut(&clock(IdSpace::part_of(*block.tracks.end()))) {
            span.end = span.end.max(*block.times.end());
        }
    }
    let of = |&number: &u32| Some((number, spans.get(&clock(number))?.clone()));
    recording.parts().keys().filter_map(of).collect()
}

impl Rows {
    pub(crate) fn of(recording: &Recording, blocks: &[Block]) -> Self {
        let (catalog, spans) = (recording.catalog(), spans(recording, blocks));
        let mut extents = Vec::from_iter(blocks.iter().map(|block| block.tracks.clone()));
        extents.extend(
            Series::TABLES.into_iter().flat_map(|table| recording.blocks(table)).map(|block| block.tracks),
        );
        let mut by_part = FxHashMap::<_, (TrackId, TrackId)>::default();
        for (least, greatest) in extents.into_iter().map(|extent| extent.into_inner()) {
            let known = by_part.entry(IdSpace::part_of(greatest)).or_insert((least, greatest));
            *known = (known.0.min(least), known.1.max(greatest));
        }
        let may_have_events = |track: &Track| {
            by_part.get(&IdSpace::part_of(track.id)).is_some_and(|it| (it.0..=it.1).contains(&track.id))
        };
        let mut by_process = BTreeMap::<(u32, ProcessId), Vec<Track>>::new();
        // Each recorder on a host has read the host's metrics.
        let mut read = FxHashSet::default();
        let mut is_new = |track: &Track| {
            let number = IdSpace::part_of(track.id);
            let is_hosts =
                track.kind == TrackKind::Metric && track.process.is_none() && track.unit != Unit::Plain;
            let host = recording
                .parts()
                .get(&number)
                .filter(|part| is_hosts && part.task.is_some())
                .map(|part| &part.host);
            let gpu = catalog.get::<Gpu>(track.gpu).map(|gpu| catalog.name(gpu.uuid));
            host.is_none() || read.insert((host, gpu, catalog.name(track.name)))
        };
        for track in catalog.all().filter(|track| may_have_events(track) && is_new(track)) {
            by_process.entry((IdSpace::part_of(track.id), track.process)).or_default().push(track);
        }
        let mut owners = Vec::from_iter(
            by_process.into_iter().map(|((part, id), tracks)| (part, catalog.get::<Process>(id), tracks)),
        );
        owners.sort_by_cached_key(|(part, process, tracks)| {
            let is_supplement = recording.parts().get(part).is_some_and(|part| part.supplement);
            let (rank, cpu_ns) = process.map(|it| (it.rank, it.cpu_ns)).unwrap_or_default();
            let has_stream = tracks.iter().any(|track| track.kind == TrackKind::Stream);
            (is_supplement, process.is_none(), rank.is_none(), rank, !has_stream, Reverse(cpu_ns))
        });

        let (mut rows, mut groups, mut origins) = (Vec::new(), Vec::new(), FxHashMap::default());
        for (number, process, mut tracks) in owners {
            let (part, origin) =
                (recording.parts().get(&number), spans.get(&number).map_or(0, |span| span.start));
            let is_main = |track: &Track| process.is_some_and(|process| process.pid == track.number);
            tracks.sort_by_key(|track| {
                (
                    kind_of(track),
                    !is_main(track),
                    Reverse(track.cpu_ns),
                    track.gpu,
                    (track.kind == TrackKind::Slot).then(|| catalog.name(track.name)),
                )
            });
            let busiest_ns = tracks.iter().filter_map(|track| track.cpu_ns).max().unwrap_or(0);
            let mut shown = Vec::from_iter((0..).zip(&tracks).map(|(place, track)| {
                let is_idle = track.cpu_ns.is_some_and(|ns| {
                    ns as f64 * (if place == 1 { 10.0 } else { 1.0 }) < IDLE_SHARE * busiest_ns as f64
                });
                let is_folded = match track.kind {
                    TrackKind::Thread => place > 0 && (is_idle || place >= SHOWN_THREADS),
                    TrackKind::Metric => {
                        let is_telling = track.unit == Unit::Plain
                            || ["utilisation", "power"].contains(&catalog.name(track.name));
                        track.gpu.is_none() || !is_telling
                    }
                    _ => false,
                };
                let unit = unit_of(track, catalog.name(track.name));
                let (label, kind) = (fit(&track_label(track, catalog), LABEL_WIDTH), kind_of(track));
                (place, Row { track: track.id, origin, group: groups.len(), label, kind, unit, is_folded })
            }));
            // Streams come right under the threads that most likely feed them.
            shown.sort_by_key(|(place, row)| {
                (
                    row.is_folded,
                    if *place < 2 {
                        RowKind::Thread
                    } else if row.kind == RowKind::Thread {
                        RowKind::Counter
                    } else {
                        row.kind
                    },
                )
            });
            rows.extend(shown.into_iter().map(|(_, row)| row));
            let known = origins.len();
            groups.push(Group {
                label: fit(&group_label(process, part, catalog), LABEL_WIDTH),
                clock: *origins.entry(origin).or_insert(known),
                in_cycles: part.is_some_and(is_in_cycles),
            });
        }
        let (duration, origin) = spans
            .values()
            .map(|span| (span.end.saturating_sub(span.start), span.start))
            .max()
            .unwrap_or_default();
        Self { numbers: rows.iter().map(|row| row.track).zip(0..).collect(), rows, groups, duration, origin }
    }

    pub(crate) fn number_of(&self, track: TrackId) -> Option<usize> {
        self.numbers.get(&track).copied()
    }

    pub(crate) fn of_track(&self, track: TrackId) -> Option<&Row> {
        self.rows.get(self.number_of(track)?)
    }
}

impl Row {
    /// From the page's time to its clock's.
    pub(crate) fn window(&self, shown: &Range<i64>) -> Range<i64> {
        self.origin.saturating_add(shown.start)..self.origin.saturating_add(shown.end)
    }

    pub(crate) fn shown(&self, ns: i64) -> i64 {
        ns.saturating_sub(self.origin)
    }
}

fn kind_of(track: &Track) -> RowKind {
    match track.kind {
        TrackKind::Thread => RowKind::Thread,
        TrackKind::Stream => RowKind::Stream,
        TrackKind::Memory | TrackKind::Metric => RowKind::Counter,
        TrackKind::Slot => RowKind::Slot,
    }
}

/// A GPU's counter is stored with none, but its vendor's name tells.
fn unit_of(track: &Track, name: &str) -> &'static str {
    match (track.kind, track.unit) {
        (TrackKind::Memory, _) => "B",
        (_, Unit::Plain) if name.contains("_bytes") && name.ends_with(".sum") => "B",
        (_, Unit::Plain) if name.contains(".pct") => "%",
        (_, unit) => unit_symbol(unit),
    }
}

fn group_label(process: Option<Process>, part: Option<&PartInfo>, catalog: &Catalog) -> String {
    let Some(process) = process else {
        return format!("Host {}", part.map_or("", |part| &part.host)).trim().into();
    };
    let (program, arguments) =
        catalog.name(process.command).split_once(' ').unwrap_or((catalog.name(process.command), ""));
    let facts = [
        process.rank.map(|rank| format!("Rank {rank}")),
        Some(format!("{} {arguments}", lanescope_analysis::base_name(program)).trim().into()),
        (process.pid != 0).then(|| format!("pid {}", process.pid)),
        part.filter(|part| part.supplement).map(|_| "a further run".into()),
        part.filter(|part| part.serialized || part.patched)
            .map(|_| "its kernels' times are distorted".into()),
        part.filter(|part| is_in_cycles(part)).map(|_| "in cycles".into()),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten().filter(|fact| !fact.is_empty()));
    if facts.is_empty() { "Process".into() } else { facts.join(" · ") }
}
