//! What the ranges say before the sweep: the steps, and in a trace with no waits, who waited for whom.

use std::collections::BTreeMap;
use std::ops::Range as Span;

use lanescope_model::rows::{FunctionCall, Range, RangeKind, TrackKind};
use lanescope_model::{NameId, ProcessId, Table};
use lanescope_store::{Order, Query, Recording};
use regex_lite::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Builder;
use crate::diff::{LEAST_STEP_NS, PYTORCH_STEP, is_named_like_a_step};
use crate::why::cores::ahead;
use crate::why::graph::{Graph, Index};
use crate::why::places::is_loader_label;

pub(in crate::why) struct LabelledSteps {
    pub(in crate::why) pattern: String,
    pub(in crate::why) lane: Index,
    pub(in crate::why) spans: Vec<Span<i64>>,
    /// The mark at the end of each.
    pub(in crate::why) ends: Vec<Index>,
}

/// A backward pass, which one thread ran while another stood still.
pub(super) struct Pass {
    pub(super) worker: Index,
    pub(super) client: Index,
    pub(super) idle_since: i64,
    pub(super) span: Span<i64>,
    /// The part of it in operators.
    pub(super) busy_ns: i64,
}

pub(super) struct Outline {
    /// By lane, from the first range or function to the last.
    pub(super) extents: Vec<Option<Span<i64>>>,
    pub(super) passes: Vec<Pass>,
    pub(super) loads: Vec<(Index, Span<i64>, NameId)>,
    pub(super) steps: Option<LabelledSteps>,
}

#[derive(Clone, Copy)]
struct Label {
    pattern: usize,
    is_backward: bool,
    is_loader: bool,
}

/// What one thread has of one pattern, outermost ranges only.
struct Repeats {
    count: i64,
    /// Those that came at least the shortest step's time after the one before.
    long_count: i64,
    total_ns: i64,
    hull: Span<i64>,
}

#[derive(Default)]
struct Labels {
    by_name: FxHashMap<NameId, Label>,
    patterns: BTreeMap<String, usize>,
}

/// A label with `#` for each number, since labels often hold a step's number or a batch's size.
pub(in crate::why) fn pattern(label: &str) -> String {
    let mut pattern = String::new();
    for letter in label.chars().map(|letter| if letter.is_ascii_digit() { '#' } else { letter }) {
        if letter != '#' || !pattern.ends_with('#') {
            pattern.push(letter);
        }
    }
    pattern
}

impl Labels {
    /// With `chosen`, all labels that match it are one pattern, and the others are another.
    fn get(&mut self, name: NameId, text: impl FnOnce() -> String, chosen: Option<&Regex>) -> Label {
        *self.by_name.entry(name).or_insert_with(|| {
            let (text, fresh) = (text(), self.patterns.len());
            let key = match chosen {
                Some(chosen) if chosen.is_match(&text) => chosen.as_str().into(),
                Some(_) => String::new(),
                None => pattern(&text),
            };
            let is_backward = text.starts_with("autograd::engine") || text.contains("Backward");
            Label {
                pattern: *self.patterns.entry(key).or_insert(fresh),
                is_backward,
                is_loader: is_loader_label(&text),
            }
        })
    }
}

fn widen(extent: &mut Option<Span<i64>>, span: &Span<i64>) {
    *extent =
        Some(extent.as_ref().map_or(span.clone(), |old| old.start.min(span.start)..old.end.max(span.end)));
}

impl Outline {
    pub(super) fn read(
        recording: &Recording,
        query: &Query,
        builder: &Builder,
        chosen: Option<&Regex>,
    ) -> Self {
        let (graph, with) = (&builder.graph, |columns| Query { columns: Some(columns), ..query.clone() });
        let mut outline = Self {
            extents: vec![None; graph.lanes.len()],
            passes: Vec::new(),
            loads: Vec::new(),
            steps: None,
        };
        let (mut labels, mut repeats) = (Labels::default(), FxHashMap::<(usize, Index), Repeats>::default());
        let (mut passes, is_imported) = (Passes::default(), recording.is_imported());
        let has_python = recording.row_count(Table::FunctionCalls) > 0;
        let mut busy_until = vec![i64::MIN; graph.lanes.len()];
        let ranges = || recording.ordered::<Range>(&with(&["name", "kind"]), Order::Forwards);
        let see = |range: Range| {
            let Some(lane) = builder.lane_of_kind(range.track, TrackKind::Thread) else { return };
            let span = graph.span(range.start_ns, range.duration_ns);
            let label = labels.get(range.name, || graph.catalog.name(range.name).into(), chosen);
            let fresh = || Repeats { count: 0, long_count: 0, total_ns: 0, hull: span.start..span.start };
            let seen = repeats.entry((label.pattern, lane)).or_insert_with(fresh);
            if span.start >= seen.hull.end {
                seen.long_count += i64::from(span.end - seen.hull.end >= LEAST_STEP_NS);
                (seen.count, seen.hull.end) = (seen.count + 1, span.end);
                seen.total_ns += span.end - span.start;
            }
            if is_imported && range.kind == RangeKind::Stacked {
                widen(&mut outline.extents[lane as usize], &span);
                let is_outermost = span.start >= busy_until[lane as usize];
                busy_until[lane as usize] = busy_until[lane as usize].max(span.end);
                passes.see(builder, lane, &span, is_outermost, label.is_backward);
                outline.loads.extend((label.is_loader && !has_python).then_some((lane, span, range.name)));
            }
        };
        ahead(ranges, |ranges| ranges.for_each(see));
        recording.for_each(&with(&["track", "start_ns", "duration_ns"]), |call: FunctionCall| {
            if let Some(lane) = builder.lane(call.track) {
                widen(&mut outline.extents[lane as usize], &graph.span(call.start_ns, call.duration_ns));
            }
        });
        outline.passes = passes.all;
        outline.steps = choose(&labels, &repeats, graph, chosen.is_some())
            .map(|(pattern, number, lane)| {
                let names = labels.by_name.iter().filter(|(_, label)| label.pattern == number);
                let spans =
                    spans_of(recording, query, builder, lane, &names.map(|(&name, _)| name).collect());
                LabelledSteps { pattern, lane, spans, ends: Vec::new() }
            })
            .filter(|steps| !steps.spans.is_empty());
        outline
    }
}

/// PyTorch's steps; or else the longest pattern that is named like a step, or that repeats with little in between.
fn choose(
    labels: &Labels,
    repeats: &FxHashMap<(usize, Index), Repeats>,
    graph: &Graph,
    is_chosen: bool,
) -> Option<(String, usize, Index)> {
    let whole_ns = graph.window.end - graph.window.start;
    let has_gpu = graph.lanes.iter().any(|lane| lane.track.kind == TrackKind::Stream);
    let texts = FxHashMap::from_iter(labels.patterns.iter().map(|(text, &number)| (number, text)));
    let rank = |(&(number, lane), seen): (&(usize, Index), &Repeats)| {
        let (text, hull_ns) = (texts[&number], seen.hull.end - seen.hull.start);
        let is_pytorchs = text.trim_end_matches('#') == PYTORCH_STEP;
        let is_named = text.split(|letter: char| !letter.is_alphabetic()).take(2).any(is_named_like_a_step);
        // One long range, as for an operator's first call, must not pass for many steps.
        let is_long = seen.long_count >= 3.max(seen.count / 2) && hull_ns >= whole_ns / 50;
        // A host that runs ahead of its GPU spends little time in a step.
        let is_repeated = is_long || is_named && has_gpu && seen.count >= 3;
        let is_operator = text.contains("::") && !is_named;
        // A part of each step, such as the optimizer's, leaves most of the time out.
        let fills = seen.total_ns >= hull_ns / 10 * if is_named { 5 } else { 8 };
        let is_fit =
            if is_chosen { !text.is_empty() } else { is_pytorchs || is_repeated && fills && !is_operator };
        is_fit.then_some((is_pytorchs, is_named, seen.total_ns, text, number, lane))
    };
    repeats.iter().filter_map(rank).max().map(|(.., text, number, lane)| (text.clone(), number, lane))
}

/// The outermost of those that lie whole in the window.
fn spans_of(
    recording: &Recording,
    query: &Query,
    builder: &Builder,
    lane: Index,
    names: &FxHashSet<NameId>,
) -> Vec<Span<i64>> {
    let (window, tracks) = (&builder.graph.window, Some([builder.track(lane).id].into()));
    let mut spans = Vec::new();
    recording.for_each(
        &Query { tracks, columns: Some(&["name", "unfinished"]), ..query.clone() },
        |range: Range| {
            let is_whole = range.start_ns >= window.start
                && range.start_ns.saturating_add(range.duration_ns) <= window.end;
            if names.contains(&range.name) && is_whole && !range.unfinished && range.duration_ns > 0 {
                spans.push(builder.graph.span(range.start_ns, range.duration_ns));
            }
        },
    );
    spans.sort_by_key(|span| (span.start, !span.end));
    spans.dedup_by(|later, earlier| later.start < earlier.end);
    spans
}

/// Autograd's thread works for the main one, or else for the last to begin a range, until that begins another.
#[derive(Default)]
struct Passes {
    all: Vec<Pass>,
    clients: FxHashMap<ProcessId, (Index, bool)>,
    /// By worker, its last pass, and whether that may still grow.
    last: FxHashMap<Index, (usize, bool)>,
}

impl Passes {
    fn see(
        &mut self,
        builder: &Builder,
        lane: Index,
        span: &Span<i64>,
        is_outermost: bool,
        is_backward: bool,
    ) {
        let process = builder.track(lane).process;
        let client = self.clients.get(&process).copied();
        if client.is_some_and(|(client, _)| client == lane) {
            self.last
                .values_mut()
                .filter(|(pass, _)| self.all[*pass].client == lane)
                .for_each(|last| last.1 = false);
            return;
        } else if !is_outermost {
            return;
        }
        let is_main = builder.is_main(lane);
        if is_main || !is_backward && !self.last.contains_key(&lane) {
            if is_main || client.is_none_or(|(_, is_main)| !is_main) {
                self.clients.insert(process, (lane, is_main));
            }
            return;
        }
        let (Some((client, _)), busy_ns) = (client, span.end - span.start) else { return };
        match self.last.get(&lane) {
            Some(&(pass, true)) => {
                self.all[pass].span.end = span.end;
                self.all[pass].busy_ns += busy_ns;
            }
            last => {
                let idle_since = last.map_or(span.start, |&(pass, _)| self.all[pass].span.end);
                self.last.insert(lane, (self.all.len(), true));
                self.all.push(Pass { worker: lane, client, idle_since, span: span.clone(), busy_ns });
            }
        }
    }
}
