//! What changed between two runs, and whether it is more than noise. Field names are the keys of `diff --json`.

mod counters;
mod side;
mod spread;
mod steps;

use std::collections::BTreeSet;

pub use counters::CounterChange;
use lanescope_model::Table;
use lanescope_model::rows::{Process, Sample, SampleKind};
use lanescope_store::{Query, Recording};
use serde::Serialize;
use side::{Side, Tally};
use spread::{Estimate, Spread};
pub use steps::StepChoice;
use steps::Timetable;
pub(crate) use steps::{LEAST_STEP_NS, PYTORCH_STEP, is_named_like_a_step};

use crate::counters::replace_timeline;
use crate::incompleteness;
use crate::pauses;
use crate::warnings::is_complete;

/// Below this share of either run's kernel time, the kernels that both have say too little.
const LEAST_SHARED_KERNELS: f64 = 0.5;
/// A change smaller than this share of a step, or of the run, is not worth a row.
const LEAST_NOTABLE_SHARE: f64 = 0.001;
/// But one in GPU work is, from this share of that work, however idle the GPU is.
const LEAST_NOTABLE_GPU_SHARE: f64 = 0.01;
/// A change that is this share of the run's own is worth a row even if it is within its noise.
const LEAST_EXPLAINING_SHARE: f64 = 0.1;
const MOST_EXCUSED_PERCENT: f64 = 25.0;

#[derive(Debug, Serialize)]
pub struct Diff {
    /// Of the mean step if there are steps, and otherwise of the whole run.
    pub time: Comparison,
    pub steps: Option<Steps>,
    pub whole_run: Comparison,
    /// False if most kernel time has names that only one run has. Kernels are then not compared.
    pub kernels_match: bool,
    /// Whether both runs are whole, have events, and ended alike.
    pub complete: bool,
    /// Those worth a row first, and of them those that go the way of the run's own change.
    pub changes: Vec<Change>,
    pub counter_changes: Vec<CounterChange>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Steps {
    pub name: String,
    pub a_count: usize,
    pub b_count: usize,
    pub skips_first: bool,
    pub median: Comparison,
    /// The mean without each run's slowest step, if it has some to spare.
    #[serde(skip)]
    trimmed: Comparison,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Comparison {
    pub a_ns: i64,
    pub b_ns: i64,
    pub change_ns: i64,
    /// Of `a_ns`; `None` if that is 0.
    pub percent: Option<f64>,
    /// `None` if the runs have no spread to tell it from.
    pub noise_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// A part of the GPUs' time, such as idling.
    Gpu,
    Kernel,
    Copy,
    /// The GPU time launched inside a range.
    RangeGpu,
    Range,
    Call,
    Function,
    Wait,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub kind: ChangeKind,
    pub name: String,
    /// It is beyond the noise, and not tiny.
    pub significant: bool,
    /// It is significant, or a good part of a change in the run that is.
    #[serde(skip)]
    pub is_shown: bool,
    /// Without what is nested in it, which is what explains the run's change.
    #[serde(flatten)]
    pub own: Comparison,
    pub total: Comparison,
    pub a_count: f64,
    pub b_count: f64,
}

impl ChangeKind {
    fn is_gpu_work(self) -> bool {
        matches!(self, Self::Kernel | Self::Copy | Self::RangeGpu)
    }
}

impl Comparison {
    fn of(estimates: [Estimate; 2]) -> Self {
        Self::with_noise(estimates, Estimate::noise(estimates[0], estimates[1]))
    }

    fn of_spreads(spreads: [&Spread; 2], sides: &[Side; 2], is_sampled: bool) -> Self {
        let (estimates, noise) =
            Spread::compare(spreads, sides.each_ref().map(|side| &side.basis), is_sampled);
        Self::with_noise(estimates, noise)
    }

    fn with_noise([a, b]: [Estimate; 2], noise: Option<f64>) -> Self {
        let [a_ns, b_ns] = [a.value, b.value].map(|ns| ns.round() as i64);
        let (change_ns, noise_ns) = (b_ns.saturating_sub(a_ns), noise.map(|ns| ns.round() as i64));
        Self {
            a_ns,
            b_ns,
            change_ns,
            percent: (a_ns != 0).then(|| 100.0 * change_ns as f64 / a_ns as f64),
            noise_ns,
        }
    }

    pub fn is_beyond_noise(&self) -> bool {
        self.change_ns.saturating_abs() > self.noise_ns.unwrap_or(0)
    }

    fn is_over(&self, percent: f64) -> bool {
        self.percent > Some(percent) && self.is_beyond_noise()
    }
}

impl Diff {
    /// A few slow steps move the mean, and drown it in noise; then the median tells. Slow steps that come back
    /// are noise to both, so there is a limit to what noise can excuse.
    pub fn is_slower_by_over(&self, percent: f64) -> bool {
        let by_steps = |steps: &Steps| {
            steps.median.noise_ns.is_some() && steps.median.is_over(percent)
                || steps.trimmed.percent > Some(percent + MOST_EXCUSED_PERCENT)
        };
        self.time.is_over(percent) || self.steps.as_ref().is_some_and(by_steps)
    }
}

/// The error says why a range that was asked for gives no steps.
pub fn diff(recordings: [&Recording; 2], choice: StepChoice) -> Result<Diff, String> {
    let (found, mut warnings) = match (steps::find(recordings, choice), choice) {
        (Ok(found), _) => (Some(found), Vec::new()),
        (Err(reason), StepChoice::Label(_)) => return Err(reason.unwrap_or_default()),
        (Err(reason), _) => (None, Vec::from_iter(reason)),
    };
    let samples =
        if recordings.into_iter().any(has_cpu_samples) { SampleKind::Cpu } else { SampleKind::RealTime };
    let timetables = found.as_ref().map(|(_, timetables)| timetables);
    let mut sides =
        [0, 1].map(|side| Side::read(recordings[side], timetables.map(|both| &both[side]), samples));
    add_gpu_time_by_range(&mut sides);
    let kernels_match = match_kernels(&mut sides);
    drop_what_one_lacks(&mut sides, &mut warnings);
    drop_idle_waits(&mut sides);

    let whole_run =
        Comparison::of(recordings.map(|recording| Estimate::exactly(pauses::recorded_ns(recording) as f64)));
    let time = timetables.map_or(whole_run, |both| {
        Comparison::of_spreads(both.each_ref().map(step_times).each_ref(), &sides, false)
    });
    let steps = found.as_ref().map(|(name, both)| {
        let durations =
            both.each_ref().map(|timetable| Vec::from_iter(timetable.durations().map(|(_, ns)| ns as f64)));
        let [a_count, b_count] = durations.each_ref().map(Vec::len);
        Steps {
            name: name.clone(),
            a_count,
            b_count,
            skips_first: both[0].skips_first,
            trimmed: Comparison::of(durations.each_ref().map(|durations| Estimate::trimmed_mean(durations))),
            median: Comparison::of(durations.map(Estimate::median)),
        }
    });
    let changes = changes(&sides, &time);
    for (label, recording) in ["A", "B"].into_iter().zip(recordings) {
        warnings.extend(incompleteness(recording).into_iter().map(|warning| format!("{label}: {warning}")));
    }
    let endings = ending(recordings[0]).zip(ending(recordings[1])).filter(|(a, b)| a != b);
    let complete = endings.is_none()
        && recordings
            .into_iter()
            .all(|recording| pauses::recorded_ns(recording) > 0 && is_complete(recording));
    warnings.extend(endings.map(|(a, b)| format!("the programs ended differently: A {a}, and B {b}")));
    if recordings.iter().any(|recording| {
        recording.row_count(Table::PcSamples) + recording.row_count(Table::InstructionCounts) > 0
    }) {
        warnings.push("the instructions inside kernels are not compared".into());
    }
    if recordings.iter().any(|recording| recording.row_count(Table::CounterSamples) > 0) {
        warnings.push("streamed counters are not compared".into());
    }
    if recordings.into_iter().any(replace_timeline) {
        warnings.push(
            "--counters slows a run, so only its kernels' counters and times are worth comparing".into(),
        );
    }
    let counter_changes = counters::changes(recordings);
    Ok(Diff { time, steps, whole_run, kernels_match, complete, changes, counter_changes, warnings })
}

/// How the program ended, if that is known.
fn ending(recording: &Recording) -> Option<String> {
    let root = recording.catalog().all::<Process>().find(|process| process.parent.is_none())?;
    let killed = root.signal.map(|signal| format!("was killed by signal {signal}"));
    killed.or(root.exit_code.map(|code| format!("exited with status {code}")))
}

fn has_cpu_samples(recording: &Recording) -> bool {
    let mut has_any = false;
    recording
        .for_each(&Query::columns(&["kind"]), |sample: Sample| has_any |= sample.kind == SampleKind::Cpu);
    has_any
}

fn step_times(timetable: &Timetable) -> Spread {
    let mut spread = Spread::default();
    timetable.durations().for_each(|(batch, ns)| spread.add(batch, ns));
    spread
}

/// Work is the own time of the innermost range that both runs have. So `aten::cudnn_convolution` and
/// `aten::miopen_convolution` both count for `aten::_convolution`.
fn add_gpu_time_by_range(sides: &mut [Side; 2]) {
    let [in_a, in_b] = sides
        .each_ref()
        .map(|side| BTreeSet::from_iter(side.launched_in.iter().flat_map(|(labels, _)| labels).copied()));
    for side in sides {
        for (labels, spread) in std::mem::take(&mut side.launched_in) {
            let owner =
                labels.iter().find(|label| in_a.contains(*label) && in_b.contains(*label)).or(labels.first());
            for label in &labels {
                let own = if Some(label) == owner { spread.clone() } else { Spread::default() };
                side.tallies
                    .entry((ChangeKind::RangeGpu, (*label).into()))
                    .or_default()
                    .merge(&Tally { total: spread.clone(), own });
            }
        }
    }
}

/// If they do not match, it takes the kernels out, and gives CUDA's and HIP's calls one name.
fn match_kernels(sides: &mut [Side; 2]) -> bool {
    let share = |own: &Side, other: &Side| {
        let kernels = || own.tallies.iter().filter(|(key, _)| key.0 == ChangeKind::Kernel);
        let time = |(_, tally): (_, &Tally)| tally.total.total();
        kernels().filter(|(key, _)| other.tallies.contains_key(*key)).map(time).sum::<f64>()
            / kernels().map(time).sum::<f64>()
    };
    let is_unlike = share(&sides[0], &sides[1]) < LEAST_SHARED_KERNELS
        && share(&sides[1], &sides[0]) < LEAST_SHARED_KERNELS;
    let uses_hip = |side: &Side| {
        side.tallies.keys().any(|(kind, name)| *kind == ChangeKind::Call && name.starts_with("hip"))
    };
    let has_ranges = |side: &Side| side.tallies.keys().any(|key| key.0 == ChangeKind::RangeGpu);
    // With no ranges to compare by, unlike kernels still say more than nothing.
    let (drops_kernels, joins_calls) =
        (is_unlike && sides.iter().all(has_ranges), uses_hip(&sides[0]) != uses_hip(&sides[1]));
    for side in sides {
        for ((kind, name), tally) in std::mem::take(&mut side.tallies) {
            let verb = name
                .strip_prefix("hip")
                .or(name.strip_prefix("cuda"))
                .filter(|_| joins_calls && kind == ChangeKind::Call);
            if kind != ChangeKind::Kernel || !drops_kernels {
                side.tallies
                    .entry((kind, verb.map_or(name.clone(), |verb| format!("(cuda|hip){verb}"))))
                    .or_default()
                    .merge(&tally);
            }
        }
    }
    !drops_kernels
}

/// What one profiler did not record has not gone away.
fn drop_what_one_lacks(sides: &mut [Side; 2], warnings: &mut Vec<String>) {
    for (kind, what) in
        [(ChangeKind::Function, "functions"), (ChangeKind::Call, "calls"), (ChangeKind::Range, "ranges")]
    {
        let [in_a, in_b] = sides.each_ref().map(|side| side.tallies.keys().any(|key| key.0 == kind));
        if in_a != in_b {
            warnings
                .push(format!("only {} has {what}, so those are not compared", if in_a { "A" } else { "B" }));
            let is_kept = |other| other != kind && (kind, other) != (ChangeKind::Range, ChangeKind::RangeGpu);
            sides.iter_mut().for_each(|side| side.tallies.retain(|key, _| is_kept(key.0)));
        }
    }
}

/// Idle helpers wait as long as the run lasts, whatever makes it long. A process may be idle in only one of the runs.
fn drop_idle_waits(sides: &mut [Side; 2]) {
    let telling = &sides[0].telling_waits | &sides[1].telling_waits;
    for side in sides {
        side.tallies.retain(|(kind, name), _| *kind != ChangeKind::Wait || telling.contains(name));
    }
}

fn changes(sides: &[Side; 2], time: &Comparison) -> Vec<Change> {
    let (nothing, least_ns) = (Tally::default(), time.a_ns.max(time.b_ns) as f64 * LEAST_NOTABLE_SHARE);
    let gpu_ns = sides.iter().map(|side| {
        // Ranges count the same time again.
        let has_kernels = side.tallies.keys().any(|key| key.0 == ChangeKind::Kernel);
        let work = side
            .tallies
            .iter()
            .filter(|(key, _)| key.0.is_gpu_work() && (key.0 == ChangeKind::RangeGpu) != has_kernels);
        work.map(|(_, tally)| tally.own.total()).sum::<f64>() / side.basis.units()
    });
    let least_gpu_ns = least_ns.min(gpu_ns.fold(0.0, f64::max) * LEAST_NOTABLE_GPU_SHARE);
    let change = |key: &(ChangeKind, String)| {
        let least_ns = if key.0.is_gpu_work() { least_gpu_ns } else { least_ns };
        let tallies = sides.each_ref().map(|side| side.tallies.get(key).unwrap_or(&nothing));
        let compare = |spread: fn(&Tally) -> &Spread| {
            Comparison::of_spreads(tallies.map(spread), sides, key.0 == ChangeKind::Function)
        };
        let (own, total) = (compare(|tally| &tally.own), compare(|tally| &tally.total));
        let [a_count, b_count] = [0, 1].map(|side| tallies[side].total.count / sides[side].basis.units());
        let significant = own.is_beyond_noise() && (own.change_ns as f64).abs() >= least_ns;
        let explains =
            time.is_beyond_noise() && own.change_ns as f64 / time.change_ns as f64 >= LEAST_EXPLAINING_SHARE;
        let is_shown =
            significant || explains && own.change_ns as f64 / least_ns.copysign(time.change_ns as f64) >= 1.0;
        let has_changed = own.change_ns != 0 || total.change_ns != 0 || a_count != b_count;
        has_changed.then(|| Change {
            kind: key.0,
            name: key.1.clone(),
            significant,
            is_shown,
            own,
            total,
            a_count,
            b_count,
        })
    };
    let keys = BTreeSet::from_iter(sides.iter().flat_map(|side| side.tallies.keys()));
    let mut changes = Vec::from_iter(keys.into_iter().filter_map(change));
    let is_against =
        |change: &Change| time.is_beyond_noise() && change.own.change_ns.signum() != time.change_ns.signum();
    changes.sort_by_key(|change| {
        (!change.is_shown, is_against(change), std::cmp::Reverse(change.own.change_ns.unsigned_abs()))
    });
    changes
}
