//! Why a run took as long as it did, and what a change would gain. `docs/why.md` has the method and its limits.
//!
//! Unlike the other analyses it holds the events: about 60 bytes for each call, wait and piece of GPU work.

mod build;
mod cores;
mod findings;
mod graph;
mod idle;
mod mixtures;
mod path;
mod places;
mod replay;
mod steps;
mod straggler;
mod walk;
mod what_if;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub use findings::{Fault, Finding, Judged};
pub use idle::{Idle, IdleCause};
use lanescope_model::rows::{Process, Track};
use lanescope_model::{Table, TrackId};
use lanescope_store::{PartInfo, Recording};
pub use path::{PathKind, PathPart, PathRange};
pub use places::{Place, PlaceTime};
use regex_lite::Regex;
use serde::Serialize;
pub use steps::{Excess, StepSource, StepTimes};
pub use straggler::{RankTime, Straggler};
pub use what_if::{Speedup, WhatIf};

use self::findings::Case;
use self::graph::{Graph, NONE};
use self::path::{Path, Trail};
use self::places::Purpose;
use self::replay::{Change, Scope};
use self::steps::Steps;
use self::walk::Part;
use crate::pauses::Pauses;
use crate::{Communication, HostClock, MeasuredKernel, counters, incompleteness, job, metrics_of};

/// The most calls, waits and GPU work that are taken on at once, which is about 12 GB.
const MAX_EVENTS: u64 = 200_000_000;
/// A summary must be quick and small, so of a longer run it looks at this many from its middle.
const SUMMARY_EVENTS: u64 = 400_000;
/// Thirteen days. It keeps sums of times from overflowing, even in a damaged recording.
const MAX_WINDOW_NS: i64 = 1 << 50;

#[derive(Default)]
pub struct Question {
    pub window: Option<Range<i64>>,
    /// From 1.
    pub step: Option<usize>,
    pub step_label: Option<Regex>,
    pub what_if: WhatIf,
}

#[derive(Debug)]
pub enum Refusal {
    NoTimeline,
    TooLarge { most_events: u64 },
    NoSuchStep { steps: usize },
    NoStepLabel,
    NoMatch(String),
}

/// Its field names are the keys of `why --json`.
#[derive(Debug, Serialize)]
pub struct Why {
    /// From the start of the recording.
    pub start_ns: i64,
    pub path_ns: i64,
    pub unprofiled_ns: i64,
    pub predicted_ns: Option<i64>,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub critical_path: Vec<PathPart>,
    pub lines: Vec<PlaceTime>,
    pub ranges: Vec<PathRange>,
    pub inferred_links: u64,
    pub gpu_idle: Vec<Idle>,
    /// The path's time on each rank.
    pub ranks: Vec<RankTime>,
    pub straggler_rank: Option<i64>,
    pub straggler: Option<Straggler>,
    pub communication: Option<Communication>,
    pub clocks: Vec<HostClock>,
    pub warnings: Vec<String>,
}

/// What `report` has too. With no timeline, nothing is judged.
#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    pub judged: Option<Judged>,
    pub steps: Option<StepTimes>,
}

/// A piece of the critical path, on the recording's clock.
pub struct PathSlice<'a> {
    pub track: TrackId,
    pub span: Range<i64>,
    pub kind: PathKind,
    pub name: &'a str,
}

/// The run on one clock, or a part of it.
struct Run {
    window: Range<i64>,
    tracks: BTreeSet<TrackId>,
    notes: Vec<String>,
}

impl Run {
    fn choose(recording: &Recording, asked: Option<Range<i64>>) -> Option<Self> {
        if crate::counters::replace_timeline(recording) {
            return None;
        }
        let is_undistorted = |part: &&PartInfo| {
            !part.serialized && !part.supplement && part.imported.as_ref().is_none_or(|it| !it.in_cycles)
        };
        let clip = |span: Range<i64>| {
            asked.as_ref().map_or(span.clone(), |it| span.start.max(it.start)..span.end.min(it.end))
        };
        let runs = recording.timed_parts().filter(is_undistorted);
        let runs = Vec::from_iter(
            runs.filter_map(|part| Some((recording.clock_of(part), clip(recording.span_around(part)?)))),
        );
        let (host, whole) =
            runs.iter().rev().max_by_key(|(_, span)| span.end.saturating_sub(span.start))?.clone();
        let is_its = |part: &PartInfo| is_undistorted(&part) && recording.clock_of(part) == host;
        let tracks = recording.catalog().all::<Track>().map(|track| track.id);
        let tracks = tracks.filter(|&track| recording.part_of(track).is_some_and(is_its)).collect();
        let pauses = Pauses::read(recording).of_all;
        let mut window = pauses.longest_outside(whole.clone())?;
        if window != whole {
            // The moments before and after the program are in no pause, and have nothing to explain.
            let lives = || recording.catalog().all::<Process>();
            let start = lives().map(|it| it.start_ns).min().unwrap_or(i64::MIN);
            let end = lives().map(|it| it.end_ns.unwrap_or(i64::MAX)).max().unwrap_or(i64::MAX);
            window = pauses.longest_outside(whole.start.max(start)..whole.end.min(end))?;
        }
        let notes = [
            (
                runs.iter().any(|run| run.0 != host),
                "it has several hosts or ranks, and this is about the longest one's run",
            ),
            (
                window != whole,
                "it was paused, and this is about the longest time between pauses; see --from and --to",
            ),
        ];
        window.end = window.end.min(window.start.saturating_add(MAX_WINDOW_NS));
        Some(Self {
            window,
            tracks,
            notes: notes.iter().filter(|note| note.0).map(|note| note.1.into()).collect(),
        })
    }

    fn at_most(mut self, recording: &Recording, events: u64) -> Self {
        let tables = [&build::TABLES[..], &[Table::Ranges, Table::Samples]].concat();
        self.window = recording.middle(&tables, self.window.clone(), events);
        self
    }
}

struct Study<'a> {
    recording: &'a Recording,
    graph: Graph<'a>,
    purposes: Vec<Purpose>,
    steps: Option<Steps>,
    whole: Scope,
    unprofiled: Change,
}

impl<'a> Study<'a> {
    fn of(recording: &'a Recording, run: &Run, step_label: Option<&Regex>) -> Option<Self> {
        let (graph, labelled) = build::build(recording, run.window.clone(), run.tracks.clone(), step_label);
        graph.last_acts.first()?;
        let (purposes, steps) = (places::purposes(&graph.stacks), Steps::find(&graph, labelled));
        let unprofiled = Change::unprofiled(&graph, &purposes, recording.is_imported());
        let whole = Scope { start: 0, last_acts: graph.last_acts.clone() };
        Some(Self { recording, graph, purposes, steps, whole, unprofiled })
    }

    /// On one step, or else on all after the warm-up, or else on the whole.
    fn verdict(&self, step: Option<&Scope>, measured: &[MeasuredKernel]) -> Verdict {
        let (scope, steps) = match (step, &self.steps) {
            (Some(step), _) => (step.clone(), Some(1)),
            (None, Some(steps)) => (steps.steady(), Some(steps.steady_count())),
            (None, None) => (self.whole.clone(), None),
        };
        let Self { recording, graph, purposes, unprofiled, .. } = self;
        let (findings, judged) =
            findings::find(&Case { recording, graph, purposes, measured, unprofiled, scope: &scope, steps });
        Verdict {
            findings,
            judged: Some(judged),
            steps: self.steps.as_ref().map(|steps| steps.times(graph, purposes)),
        }
    }
}

pub fn why(recording: &Recording, question: &Question) -> Result<Why, Refusal> {
    let run = Run::choose(recording, question.window.clone()).ok_or(Refusal::NoTimeline)?;
    if recording.middle(&build::TABLES, run.window.clone(), MAX_EVENTS) != run.window {
        return Err(Refusal::TooLarge { most_events: MAX_EVENTS });
    }
    let study = Study::of(recording, &run, question.step_label.as_ref()).ok_or(Refusal::NoTimeline)?;
    let Study { graph, purposes, steps, unprofiled, .. } = &study;
    if question.step_label.is_some() && !steps.as_ref().is_some_and(Steps::are_labelled) {
        return Err(Refusal::NoStepLabel);
    }
    let step = question.step.map(|number| {
        let scope = steps.as_ref().and_then(|steps| steps.scope_of(number.checked_sub(1)?));
        scope.ok_or(Refusal::NoSuchStep { steps: steps.as_ref().map_or(0, Steps::count) })
    });
    let step = step.transpose()?;
    let scope = step.as_ref().unwrap_or(&study.whole);
    let (span, predicted_ns) =
        (scope.span(graph), question.what_if.predict(graph, scope, unprofiled.clone())?);
    let describe = || {
        let (mut trail, mut by_rank) = (Trail::default(), BTreeMap::new());
        let path = Path::of(graph, scope, purposes, |piece| {
            trail.add(graph, piece);
            graph.lane_of(piece.act).rank.inspect(|&rank| *by_rank.entry(rank).or_default() += piece.ns());
        });
        let mut ranks = Vec::from_iter(by_rank.into_iter().map(|(rank, ns)| RankTime { rank, ns }));
        ranks.sort_by_key(|row| Reverse(row.ns));
        let ranges = trail.ranges(graph, recording, steps.as_ref().map(|steps| &*steps.name));
        (
            path,
            ranges,
            ranks,
            idle::Idleness::of(graph, span.clone(), purposes).rows(graph),
            replay::unprofiled_ns(graph, scope, unprofiled),
        )
    };
    let judge = || study.verdict(step.as_ref(), &counters::measured(recording, &metrics_of(recording)));
    let (verdict, (path, ranges, ranks, gpu_idle, unprofiled_ns)) = lanescope_store::both(judge, describe);
    let explained = path.times.iter().filter(|row| row.0.0 != PathKind::Unexplained);
    let mut lines = places::by_own_place(&graph.stacks, explained.map(|&(_, node, ns)| (node, ns)));
    lines.retain(|line| line.place.file.is_some());
    let straggler = straggler::find(graph, purposes, span.clone(), recording.is_imported());
    Ok(Why {
        start_ns: (graph.window.start + span.start).saturating_sub(recording.span_ns().start),
        path_ns: span.end - span.start,
        unprofiled_ns,
        predicted_ns,
        verdict,
        critical_path: path.parts(graph, false),
        lines,
        ranges,
        inferred_links: path.inferred_links,
        gpu_idle,
        ranks,
        straggler_rank: straggler.as_ref().map(|it| it.rank),
        straggler,
        communication: graph.communication,
        clocks: job::describe_clocks(recording),
        warnings: [incompleteness(recording), run.notes].concat(),
    })
}

pub(crate) fn verdict(recording: &Recording, measured: &[MeasuredKernel]) -> Verdict {
    let run = Run::choose(recording, None).map(|run| run.at_most(recording, SUMMARY_EVENTS));
    let study = run.and_then(|run| Study::of(recording, &run, None));
    study.map(|study| study.verdict(None, measured)).unwrap_or_default()
}

/// Visits the pieces, the latest first. A thread's run is named after what took most of it. Of a window with over
/// `most_events`, it takes the middle.
pub fn critical_path(
    recording: &Recording,
    window: Option<Range<i64>>,
    most_events: u64,
    mut visit: impl FnMut(PathSlice),
) {
    let run = Run::choose(recording, window).map(|run| run.at_most(recording, most_events));
    let Some(Study { graph, whole, purposes, .. }) = run.and_then(|run| Study::of(recording, &run, None))
    else {
        return;
    };
    let Some(last) = graph.latest(&whole.last_acts) else { return };
    walk::walk(&graph, last, whole.span(&graph), |piece| {
        let mixture = Some(piece.act.detail).filter(|&it| it != NONE && matches!(piece.part, Part::Run));
        let largest = mixture.and_then(|it| graph.mixtures.get(it).max_by(|a, b| a.1.total_cmp(&b.1)));
        let node = largest.map_or(graph.traits_of(piece.act).node, |(node, _)| node);
        let (kind, name) = path::refine(path::sort(&graph, &piece), purposes[node.0]);
        let span = graph.window.start + piece.span.start..graph.window.start + piece.span.end;
        let name = name.unwrap_or(&graph.stacks.function(node).name);
        visit(PathSlice { track: graph.lane_of(piece.act).track.id, span, kind, name });
    });
}
