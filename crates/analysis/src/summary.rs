//! The summary of a recording. Its field names are the keys of `report --json`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use lanescope_counters::Metrics;
use lanescope_model::rows::{Gpu, Notice, NoticeKind, Track, TrackKind, UnfinishedLaunch};
use lanescope_model::{IdSpace, Table, TrackId};
use lanescope_store::{Query, Recording};
use serde::{Deserialize, Serialize};

use crate::counters::{self, GpuCounters};
use crate::gpu_time::{Classes, Sweep};
use crate::imports::{self, ImportSummary};
use crate::inside_kernels::{self, InstructionSummary, ThreadTrace};
use crate::instrumented::{self, InstrumentedFunction};
use crate::job::{self, Job, Ranks, Volumes};
use crate::kernels::Kernels;
use crate::pauses::Pauses;
use crate::totals::{self, Copies, GpuTimeByPath};
use crate::{
    CallSummary, CollectiveSummary, CopySummary, Frames, FunctionSummary, GpuTime, KernelSummary,
    LineSummary, MarkSummary, MetricSummary, OwnLine, ProcessSummary, Profile, RangeSummary, Sampling,
    Selection, Standstill, UnfinishedSummary, Verdict, WaitSummary, Work, functions, hints, memory, metrics,
    processes, sampling, standstill, waits, warnings, why, work_in_order,
};

/// What these give does not merge.
pub(crate) const DETAILS: [Table; 7] = [
    Table::Counters,
    Table::CounterSamples,
    Table::PcSamples,
    Table::InstructionCounts,
    Table::Waves,
    Table::WaveInstructions,
    Table::Standings,
];

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    totals: Totals,
    pub hints: Vec<String>,
    pub command: Vec<String>,
    pub imported: Option<ImportSummary>,
    /// Why it was taken.
    pub snapshot: Option<String>,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub standstill: Standstill,
    #[serde(flatten)]
    pub counters: GpuCounters,
    pub instructions: Vec<InstructionSummary>,
    pub thread_trace: Option<ThreadTrace>,
}

/// The figures that merge, from the shares of a large job.
#[derive(Serialize, Deserialize)]
pub struct Totals {
    pub complete: bool,
    pub lost_records: u64,
    pub warnings: Vec<String>,
    pub duration_ns: i64,
    pub paused_ns: i64,
    pub gpu: GpuFigures,
    pub gpus: Vec<GpuSummary>,
    pub kernels: Vec<KernelSummary>,
    pub copies: Vec<CopySummary>,
    pub collectives: Vec<CollectiveSummary>,
    pub unfinished: Vec<UnfinishedSummary>,
    pub ranges: Vec<RangeSummary>,
    pub marks: Vec<MarkSummary>,
    pub calls: Vec<CallSummary>,
    pub instrumented: Vec<InstrumentedFunction>,
    pub sampling: Sampling,
    pub functions: Vec<FunctionSummary>,
    pub lines: Vec<LineSummary>,
    pub waits: Vec<WaitSummary>,
    pub processes: Vec<ProcessSummary>,
    pub metrics: Vec<MetricSummary>,
    #[serde(flatten)]
    pub job: Job,
    #[serde(skip)]
    pub own_lines: Vec<OwnLine>,
}

impl Deref for Summary {
    type Target = Totals;

    fn deref(&self) -> &Totals {
        &self.totals
    }
}

/// For several GPUs, counts are sums, times are means, and the peak is the largest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GpuFigures {
    pub kernel_count: Option<u64>,
    pub kernel_ns: Option<i64>,
    pub copy_count: Option<u64>,
    pub memset_count: Option<u64>,
    /// The kernels, copies and memsets that ran as nodes of a graph.
    pub graph_node_count: Option<u64>,
    /// Runs of graphs that were traced whole. Their kernels are in no other figure.
    pub whole_graph_count: Option<u64>,
    pub whole_graph_ns: Option<i64>,
    pub work_without_launch: Option<u64>,
    pub unfinished_launches: Option<u64>,
    pub pc_samples: Option<u64>,
    pub peak_memory_bytes: Option<i64>,
    #[serde(flatten)]
    pub time: GpuTime,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GpuSummary {
    pub name: String,
    pub uuid: String,
    pub ordinal: i64,
    pub memory_bytes: Option<i64>,
    #[serde(flatten)]
    pub figures: GpuFigures,
}

impl GpuSummary {
    pub fn metric<'a>(&self, name: &str, metrics: &'a [MetricSummary]) -> Option<&'a MetricSummary> {
        metrics.iter().find(|metric| metric.name == name && metric.gpu_uuid.as_ref() == Some(&self.uuid))
    }
}

/// Sums that are kept for each GPU and for all.
#[derive(Clone, Copy, Default)]
struct Counts {
    kernels: totals::Total,
    whole_graphs: totals::Total,
    copies: u64,
    memsets: u64,
    graph_nodes: u64,
    without_launch: u64,
}

impl Counts {
    fn add(&mut self, work: &Work) {
        match work {
            Work::Kernel(kernel) => self.kernels.add(kernel.duration_ns),
            Work::GraphRun(run) => self.whole_graphs.add(run.duration_ns),
            Work::Transfer(_) => self.copies += 1,
            Work::Memset(_) => self.memsets += 1,
        }
        self.graph_nodes += u64::from(work.graph().is_some() && !matches!(work, Work::GraphRun(_)));
        self.without_launch += u64::from(work.launch().is_none());
    }

    /// What is not counted here is left unset.
    fn figures(&self, recording: &Recording) -> GpuFigures {
        let [kernels, copies, memsets] = [Table::Kernels, Table::Copies, Table::Memsets]
            .map(|table| imports::is_measured(recording, table));
        GpuFigures {
            kernel_count: kernels.then_some(self.kernels.count),
            kernel_ns: kernels.then_some(self.kernels.total_ns),
            copy_count: copies.then_some(self.copies),
            memset_count: memsets.then_some(self.memsets),
            graph_node_count: kernels.then_some(self.graph_nodes),
            whole_graph_count: kernels.then_some(self.whole_graphs.count),
            whole_graph_ns: kernels.then_some(self.whole_graphs.total_ns),
            work_without_launch: (kernels || copies).then_some(self.without_launch),
            ..GpuFigures::default()
        }
    }
}

/// What is gathered from the work of all GPUs.
#[derive(Default)]
struct AllWork {
    counts: Counts,
    kernels: Kernels,
    copies: Copies,
    by_path: GpuTimeByPath,
    classes: Classes,
}

impl AllWork {
    fn add(&mut self, work: &Work) {
        self.counts.add(work);
        self.by_path.entry([work.range_path(), work.capture_path()]).or_default().add(work.duration_ns());
        match work {
            Work::Kernel(kernel) => self.kernels.add(kernel),
            Work::Transfer(copy) => self.copies.add_transfer(copy),
            Work::Memset(memset) => self.copies.add("memset", false, memset.duration_ns, memset.bytes),
            Work::GraphRun(_) => {}
        }
    }
}

/// Memory grows with the distinct names, stacks and launch configurations, not with the length of the run.
pub fn summarize(recording: &Recording, frames: Frames, counter_metrics: &Metrics) -> Summary {
    conclude(totals(recording, frames), recording, frames, counter_metrics, Extent::All)
}

/// How much of what some totals cover a recording is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    All,
    FirstShare { has_details: bool },
}

pub(crate) fn conclude(
    mut totals: Totals,
    recording: &Recording,
    frames: Frames,
    counter_metrics: &Metrics,
    extent: Extent,
) -> Summary {
    let counters = GpuCounters::read(recording, counter_metrics);
    let verdict = (extent == Extent::All).then(|| why::verdict(recording, &counters.measured_kernels));
    let (instructions, thread_trace) = inside_kernels::instructions(recording);
    let standstill = standstill::read(recording, frames);
    let command = recording.parts().values().next().map(|part| part.command.clone()).unwrap_or_default();
    totals.warnings.extend(counters.warnings(recording, counter_metrics));
    if extent != Extent::All || recording.is_whole() {
        totals.warnings.extend(totals.job.warning(&command).or_else(|| job::lone_launcher(recording)));
    }
    if extent == (Extent::FirstShare { has_details: true }) {
        let count = recording.parts().len();
        totals.warnings.push(format!(
            "GPU counters, instructions and standing threads are those of the first {count} ranks alone"
        ));
    }
    let used = totals.gpus.iter().filter(|gpu| gpu.figures.time.span_ns.is_some()).count();
    let in_shares = "a job of this size is summed in shares, which gives no findings; see `lanescope why`, and `report --rank N`";
    Summary {
        hints: [
            hints::hints(
                &totals.gpu,
                used,
                totals.duration_ns.saturating_sub(totals.paused_ns),
                recording.is_imported(),
            ),
            hints::throttling(&totals.gpus, &totals.metrics),
            hints::unnamed_code(&totals.functions),
            hints::gnu_openmp(&totals.functions),
            Vec::from_iter(verdict.is_none().then(|| in_shares.into())),
        ]
        .concat(),
        totals,
        command,
        imported: imports::summarize_import(recording),
        snapshot: recording.parts().values().find_map(|part| part.snapshot.clone()),
        verdict: verdict.unwrap_or_default(),
        standstill,
        counters,
        instructions,
        thread_trace,
    }
}

pub(crate) fn totals(recording: &Recording, frames: Frames) -> Totals {
    let (catalog, duration_ns, mut all) = (recording.catalog(), recording.duration_ns(), AllWork::default());
    let profile = Profile::read(recording, &Selection::default(), frames);
    let (paused_ns, metrics) = (profile.pauses.total_ns(), metrics::summarize(recording));
    let mut gpus: Vec<_> = tracks_by_gpu(recording)
        .into_iter()
        .map(|(gpu, tracks)| one_gpu(recording, gpu, tracks, &profile.pauses, &mut all))
        .collect();
    gpus.sort_by_key(|gpu| Reverse(gpu.figures.kernel_ns));

    let times: Vec<_> =
        gpus.iter().map(|gpu| gpu.figures.time).filter(|time| time.span_ns.is_some()).collect();
    let peak = gpus.iter().filter_map(|gpu| gpu.figures.peak_memory_bytes).max();
    let unfinished = totals::unfinished(recording);
    let was_untraced = times.is_empty()
        && catalog.all::<Notice>().any(|notice| notice.kind == NoticeKind::GpuNotTraced)
        || counters::replace_timeline(recording);
    let gpu = if was_untraced {
        gpus.iter_mut().for_each(|gpu| gpu.figures = GpuFigures::default());
        GpuFigures::default()
    } else {
        GpuFigures {
            unfinished_launches: (!recording.is_imported())
                .then(|| unfinished.iter().map(|launches| launches.count).sum()),
            pc_samples: inside_kernels::sample_count(recording, &Query::default()),
            peak_memory_bytes: peak,
            time: GpuTime::mean(&times),
            ..all.counts.figures(recording)
        }
    };

    let cpu_by_path = profile.measured.cpu.then_some(&profile.cpu_by_path);
    let mut ranges =
        totals::ranges(recording, cpu_by_path, Some(&all.by_path).filter(|paths| !paths.is_empty()));
    let ranks = Ranks::of(catalog);
    let volumes = Volumes::read(recording, &ranks);
    let (marks, mut calls) = (totals::marks(recording), totals::calls(recording, &volumes.by_name(catalog)));
    let instrumented = instrumented::read(catalog);
    instrumented::claim_gpu_time(&instrumented, &mut ranges, &mut calls);
    let (collectives, mut job) =
        (totals::collectives(recording), Job::read(recording, &profile, &ranks, &volumes));
    job.sort();
    // Many files list only kernels, and then no launch is missed.
    let expects_launches = !recording.is_imported() || !ranges.is_empty();
    // Reading is what finds damage, and these are read later.
    recording.check(&DETAILS);
    let gaps =
        warnings::gaps(recording, &unfinished, if expects_launches { all.counts.without_launch } else { 0 });
    Totals {
        complete: gaps.complete,
        lost_records: gaps.lost_records,
        warnings: [gaps.warnings, sampling::warnings(&profile)].concat(),
        duration_ns,
        paused_ns,
        gpu,
        gpus,
        kernels: all.kernels.finish(catalog),
        copies: all.copies.finish(),
        collectives,
        unfinished,
        ranges,
        marks,
        calls,
        instrumented,
        sampling: sampling::summarize(&profile),
        functions: functions::functions(&profile),
        lines: functions::lines(&profile),
        waits: waits::summarize(&profile),
        processes: processes::summarize(&profile),
        metrics,
        job,
        own_lines: functions::own_lines(&profile),
    }
}

/// Each part has its own row for a GPU, so they are joined by UUID. Where damage has taken the rows that
/// say which GPU a track is on, its work goes to a GPU with no name.
pub(crate) fn tracks_by_gpu(recording: &Recording) -> Vec<(Gpu, BTreeSet<TrackId>)> {
    let catalog = recording.catalog();
    // Metrics are read from GPUs that the program never used, too.
    let is_use = |track: &Track| !track.gpu.is_none() && track.kind != TrackKind::Metric;
    let mut tracks: BTreeSet<_> = catalog.all().filter(is_use).map(|track| track.id).collect();
    if !recording.damage().is_empty() {
        tracks.extend(work_in_order(recording, &Query::columns(&[])).map(|work| work.track()));
    }
    let mut gpus = BTreeMap::<_, (Gpu, BTreeSet<_>)>::new();
    for track in tracks {
        let gpu =
            catalog.get::<Track>(track).and_then(|track| catalog.get::<Gpu>(track.gpu)).unwrap_or_default();
        let key = catalog.shared_name(gpu.uuid).ok_or(gpu.id);
        gpus.entry(key).or_insert((gpu, BTreeSet::new())).1.insert(track);
    }
    gpus.into_values().collect()
}

fn one_gpu(
    recording: &Recording,
    gpu: Gpu,
    tracks: BTreeSet<TrackId>,
    pauses: &Pauses,
    all: &mut AllWork,
) -> GpuSummary {
    let catalog = recording.catalog();
    // What was allocated or freed during a pause is not known.
    let is_whole = tracks
        .iter()
        .filter_map(|&track| catalog.get::<Track>(track))
        .all(|track| pauses.of(track.process).is_none());
    let (peak, mut unfinished) = (is_whole.then(|| memory::peak_bytes(recording, &tracks)).flatten(), 0);
    if recording.row_count(Table::Unfinished) > 0 {
        let count = |launch: UnfinishedLaunch| unfinished += u64::from(tracks.contains(&launch.stream));
        recording.for_each(&Query::columns(&["stream"]), count);
    }
    let (mut counts, mut sweep) = (Counts::default(), Sweep::outside(&pauses.of_all));
    let serialized = BTreeSet::from_iter(
        recording.parts().iter().filter(|(_, part)| part.serialized).map(|(&number, _)| number),
    );
    let run = recording.part_of(gpu.id).and_then(|part| recording.span_around(part));
    let query = Query { tracks: Some(tracks), ..Query::default() };
    for work in work_in_order(recording, &query) {
        counts.add(&work);
        all.add(&work);
        if !serialized.contains(&IdSpace::part_of(work.track())) {
            sweep.add(all.classes.of(&work, catalog), work.start_ns(), work.end_ns());
        }
    }
    GpuSummary {
        name: catalog.name(gpu.name).into(),
        uuid: catalog.name(gpu.uuid).into(),
        ordinal: gpu.ordinal,
        memory_bytes: gpu.memory_bytes,
        figures: GpuFigures {
            unfinished_launches: (!recording.is_imported()).then_some(unfinished),
            pc_samples: inside_kernels::sample_count(recording, &query),
            peak_memory_bytes: peak,
            time: sweep.finish(run.unwrap_or_else(|| recording.span_ns()).start),
            ..counts.figures(recording)
        },
    }
}
