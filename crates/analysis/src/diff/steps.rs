//! The steps of two runs: a range that both repeat.

use std::collections::BTreeMap;
use std::ops::Range as Span;

use lanescope_model::rows::{Range, RangeKind, Track};
use lanescope_model::{NameId, ProcessId, TrackId};
use lanescope_store::{Order, Query, Recording};
use rustc_hash::FxHashMap;

use crate::pauses::{self, Pauses, Stretches};
use crate::work::for_each_work;

/// Steps are pooled into this many batches at most. That bounds memory, and slow drift then counts as noise.
pub(super) const MAX_BATCHES: usize = 16;
/// With this many steps, the first is left out as warm-up.
const ENOUGH_TO_SPARE_ONE: usize = 5;
/// A range that is not named like a step is taken for one only if it is longer than this.
pub(crate) const LEAST_STEP_NS: i64 = 100_000;
pub(crate) const PYTORCH_STEP: &str = "ProfilerStep";

#[derive(Clone, Copy)]
pub enum StepChoice<'a> {
    Automatic,
    Label(&'a str),
    WholeRun,
}

/// A label without the number at its end, if that follows a space or `#`: `step 7` and `step 8` are one range,
/// and `layer1` and `layer2` are two.
pub(super) fn without_serial(label: &str) -> &str {
    let stem = label.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let is_step = || is_named_like_a_step(stem) && stem.ends_with(['_', '-', ':', '=']);
    match stem.len() < label.len() && (stem.ends_with([' ', '#']) || is_step()) {
        true => stem.trim_end_matches([' ', '#', '_', '-', ':', '=']),
        false => label,
    }
}

pub(crate) fn is_named_like_a_step(label: &str) -> bool {
    let last_word = label
        .rsplit(|letter: char| !letter.is_alphabetic())
        .find(|word| !word.is_empty())
        .unwrap_or_default();
    label == PYTORCH_STEP || ["step", "iter", "iteration", "batch"].contains(&&*last_word.to_lowercase())
}

/// One recording's steps.
pub(super) struct Timetable {
    /// Each runs to the start of the next, so that what lies between them counts. None is empty.
    by_process: BTreeMap<ProcessId, Vec<Span<i64>>>,
    pub(super) batches: usize,
    pub(super) skips_first: bool,
}

impl Timetable {
    pub(super) fn durations(&self) -> impl Iterator<Item = (usize, i64)> {
        self.by_process.values().flat_map(move |steps| {
            steps.iter().enumerate().map(move |(index, step)| {
                (index * self.batches / steps.len(), step.end.saturating_sub(step.start))
            })
        })
    }

    /// The batch of the step that a time lies in. A process with no steps keeps those of the first that has.
    pub(super) fn batch(&self, process: ProcessId, at_ns: i64) -> Option<usize> {
        let steps = self.by_process.get(&process).or(self.by_process.values().next())?;
        let index = steps.partition_point(|step| step.start <= at_ns).checked_sub(1)?;
        (at_ns < steps[index].end).then_some(index * self.batches / steps.len())
    }
}

/// What one thread has of one label.
#[derive(Clone, Copy, Default)]
struct Repeats {
    count: u64,
    total_ns: i64,
}

type Candidates<'a> = BTreeMap<&'a str, BTreeMap<TrackId, Repeats>>;

fn candidates(recording: &Recording) -> Candidates<'_> {
    let mut by_id = FxHashMap::<(NameId, TrackId), Repeats>::default();
    recording.for_each(&Query::columns(&["name", "track", "duration_ns", "unfinished"]), |range: Range| {
        let repeats = by_id.entry((range.name, range.track)).or_default();
        repeats.count += u64::from(!range.unfinished);
        repeats.total_ns = repeats.total_ns.saturating_add(range.duration_ns);
    });
    let mut candidates = Candidates::new();
    for ((name, track), more) in by_id {
        let repeats = candidates
            .entry(without_serial(recording.catalog().name(name)))
            .or_default()
            .entry(track)
            .or_default();
        (repeats.count, repeats.total_ns) =
            (repeats.count + more.count, repeats.total_ns.saturating_add(more.total_ns));
    }
    candidates
}

/// The label and each run's steps; or else why there are none, if that is worth saying.
pub(super) fn find(
    recordings: [&Recording; 2],
    choice: StepChoice,
) -> Result<(String, [Timetable; 2]), Option<String>> {
    let candidates = match choice {
        StepChoice::WholeRun => return Err(None),
        _ => recordings.map(candidates),
    };
    let label = match choice {
        StepChoice::Label(label) => without_serial(label).into(),
        _ => guess(recordings, &candidates).ok_or(None)?,
    };
    let mut steps = [0, 1].map(|side| steps_of(recordings[side], &label, &candidates[side]));
    if steps.iter().any(BTreeMap::is_empty) {
        return Err(Some(format!("a run has no range named `{label}`")));
    }
    if matches!(choice, StepChoice::Automatic)
        && (0..2).any(|side| gpu_falls_behind(recordings[side], &label, &steps[side]))
    {
        return Err(Some(format!(
            "the host's `{label}` ranges end long before the GPU's work does, so whole runs are compared"
        )));
    }
    let fewest = |steps: &BTreeMap<_, Vec<_>>| steps.values().map(Vec::len).min().unwrap_or(0);
    let skips_first = steps.iter().all(|steps| fewest(steps) >= ENOUGH_TO_SPARE_ONE);
    steps
        .iter_mut()
        .flat_map(BTreeMap::values_mut)
        .filter(|_| skips_first)
        .for_each(|steps| _ = steps.remove(0));
    let timetable =
        |by_process| Timetable { batches: fewest(&by_process).min(MAX_BATCHES), by_process, skips_first };
    Ok((label, steps.map(timetable)))
}

/// PyTorch's steps; or else the longest label that is named like a step, or that fills both runs equally often.
fn guess(recordings: [&Recording; 2], candidates: &[Candidates; 2]) -> Option<String> {
    let busiest = |side: usize, label| {
        candidates[side].get(label)?.values().max_by_key(|repeats| repeats.total_ns).copied()
    };
    let recorded_ns = recordings.map(pauses::recorded_ns);
    let rank = |label| {
        let both = [busiest(0, label)?, busiest(1, label)?];
        let fills = |share: i64| (0..2).all(|side| both[side].total_ns >= recorded_ns[side] / share);
        let is_repeated =
            both.iter().all(|it| it.count >= 3 && it.total_ns / it.count as i64 >= LEAST_STEP_NS);
        let is_fit = is_repeated
            && (is_named_like_a_step(label) && fills(20) || both[0].count == both[1].count && fills(2));
        (label == PYTORCH_STEP || is_fit).then_some((label == PYTORCH_STEP, both[0].total_ns, label))
    };
    candidates[0].keys().filter_map(|label| rank(*label)).max().map(|(.., label)| label.into())
}

/// Of each process, on the thread that spends the longest in them.
fn steps_of(
    recording: &Recording,
    label: &str,
    candidates: &Candidates,
) -> BTreeMap<ProcessId, Vec<Span<i64>>> {
    let (catalog, mut threads) =
        (recording.catalog(), Vec::from_iter(candidates.get(label).into_iter().flatten()));
    let process = |track| catalog.get::<Track>(track).unwrap_or_default().process;
    threads.sort_by_key(|(_, repeats)| repeats.total_ns);
    let busiest = BTreeMap::from_iter(threads.into_iter().map(|(&track, _)| (process(track), track)));
    let query = Query {
        tracks: Some(busiest.into_values().collect()),
        ..Query::columns(&["name", "unfinished", "kind"])
    };
    let (mut is_step, mut by_process) = (FxHashMap::default(), BTreeMap::<_, Vec<Span<i64>>>::new());
    for range in recording.ordered::<Range>(&query, Order::Forwards).filter(|range| !range.unfinished) {
        if *is_step.entry(range.name).or_insert_with(|| without_serial(catalog.name(range.name)) == label) {
            let steps = by_process.entry(process(range.track)).or_default();
            if range.kind != RangeKind::Stacked || steps.last().is_none_or(|last| last.end <= range.start_ns)
            {
                steps.push(range.start_ns..range.start_ns.saturating_add(range.duration_ns));
            }
        }
    }
    let pauses = Pauses::read(recording);
    by_process.iter_mut().for_each(|(&process, steps)| close_gaps(steps, pauses.of(process)));
    by_process
}

/// The last step has no next one to run to, so it is kept only if it is like the others without that.
fn close_gaps(steps: &mut Vec<Span<i64>>, pauses: Option<&Stretches>) {
    let length = |step: &Span<i64>| step.end.saturating_sub(step.start) as f64;
    let (earlier, mut own_ns, mut shortest_ns) = (steps.len() - 1, 0.0, f64::INFINITY);
    for index in 0..earlier {
        (own_ns, shortest_ns) = (own_ns + length(&steps[index]), shortest_ns.min(length(&steps[index])));
        let gap = steps[index].end..steps[index + 1].start;
        steps[index].end = pauses.and_then(|pauses| pauses.first_in(gap.clone())).unwrap_or(gap.end);
    }
    // A profiler that stops inside a step leaves a stump.
    if earlier > 0
        && (own_ns < 0.9 * steps[..earlier].iter().map(length).sum::<f64>()
            || length(&steps[earlier]) < 0.5 * shortest_ns)
    {
        steps.pop();
    }
}

/// If the host only queues each step's work, its steps say nothing of the GPU's speed.
fn gpu_falls_behind(recording: &Recording, label: &str, steps: &BTreeMap<ProcessId, Vec<Span<i64>>>) -> bool {
    let (catalog, all) = (recording.catalog(), || steps.values().flatten());
    let (start_ns, end_ns) =
        (all().map(|step| step.start).min().unwrap_or(0), all().map(|step| step.end).max().unwrap_or(0));
    let longest_ns = all().map(|step| step.end.saturating_sub(step.start)).max().unwrap_or(0);
    // One step may have been dropped, and the GPU may be one behind.
    let slack_ns = (end_ns.saturating_sub(start_ns) / 10).max(longest_ns.saturating_mul(2));
    let query =
        Query { window: Some(end_ns.saturating_add(slack_ns)..i64::MAX), ..Query::columns(&["range_path"]) };
    let mut is_behind = false;
    for_each_work(recording, &query, |work| {
        is_behind = is_behind
            || catalog.labels(work.range_path()).any(|open| without_serial(catalog.name(open.name)) == label);
    });
    is_behind
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serial_number_is_dropped_and_a_layers_is_kept() {
        let labels = ["ProfilerStep#12", "step 7", "train_iter_3", "layer1", "layer_2", "conv2d", "42"];
        assert_eq!(
            labels.map(without_serial),
            ["ProfilerStep", "step", "train_iter", "layer1", "layer_2", "conv2d", "42"]
        );
    }
}
