//! Ranks, their traffic, their clocks and their teams of threads.

use std::cmp::Reverse;

use lanescope_analysis::{
    Communication, HostClock, Job, RankSummary, RegionSummary, Spread, Straggler, Summary, Traffic,
};

use super::labels::{placed, source_line};
use super::names::{fit, short_function, short_kernel};
use super::style::{Column, Style, Table};
use super::units::{bytes, count, duration, percent};

type Figure = (&'static str, fn(&RankSummary) -> Option<i64>, fn(i64) -> String);

const FIGURES: [Figure; 9] = [
    ("wall time", |it| it.wall_ns, duration),
    ("CPU time", |it| it.cpu_ns, duration),
    ("outside MPI", |it| it.outside_mpi_ns, duration),
    ("in MPI, without its start and end", |it| it.mpi_ns, duration),
    ("in kernels", |it| it.kernel_ns, duration),
    ("in kernels that wait for other GPUs", |it| it.gpu_waiting_ns, duration),
    ("sent", |it| it.sent_bytes, bytes),
    ("received", |it| it.received_bytes, bytes),
    ("peak RSS", |it| it.peak_rss_bytes, bytes),
];

pub(super) fn ranks(summary: &Summary, style: &Style) -> String {
    let job = &summary.job;
    if job.ranks.len() < 2 {
        return String::new();
    }
    let row = |(name, figure, show): &Figure| {
        let mut values = Vec::from_iter(job.ranks.iter().filter_map(|it| Some((figure(it)?, it.rank))));
        values.sort_unstable();
        let ([least, most], median) = (
            [values.first()?, values.last()?],
            values[(values.len() - 1) / 2].0.midpoint(values[values.len() / 2].0),
        );
        Some((
            *name,
            vec![show(least.0), least.1.to_string(), show(median), show(most.0), most.1.to_string()],
        ))
    };
    let title = format!("Over {} ranks", count(job.ranks.len() as u64));
    let table = Table { title: &title, headings: &["least", "rank", "median", "most", "rank"], shorten: fit };
    let traffic: [Column<Traffic>; 2] =
        [("messages", &|it| Some(count(it.count))), ("bytes", &|it| Some(bytes(it.bytes)))];
    let notes = [failures(job), job.communication.map(communication), clocks(&job.clocks)];
    [
        style.table(&table, usize::MAX, Vec::from_iter(FIGURES.iter().filter_map(row)).into_iter()),
        notes.into_iter().flatten().map(|note| style.hanging("  ", &note)).collect(),
        uneven(summary, style),
        style.columns("Traffic", &traffic, style.rows, &job.traffic, |it, _| {
            format!("rank {} to rank {}", it.from, it.to)
        }),
    ]
    .concat()
}

fn uneven(summary: &Summary, style: &Style) -> String {
    let ranks = summary.job.ranks.len() as i64;
    let excess = |it: &Spread| it.max_ns - it.total_ns / ranks;
    let mut rows =
        Vec::from_iter(summary.job.spread.iter().filter(|it| excess(it) > summary.duration_ns / 50));
    rows.sort_by_key(|it| Reverse(excess(it)));
    let columns: [Column<&Spread>; 4] = [
        ("least", &|it| Some(duration(if it.ranks < ranks as u64 { 0 } else { it.min_ns }))),
        ("mean", &|it| Some(duration(it.total_ns / ranks))),
        ("most", &|it| Some(duration(it.max_ns))),
        ("rank", &|it| Some(it.max_rank.to_string())),
    ];
    style.columns("Uneven over ranks, by own time", &columns, style.rows, &rows, |it, width| {
        short_kernel(&it.name, width)
    })
}

fn failures(job: &Job) -> Option<String> {
    let (first, all) = (job.first_failure()?, count(job.failures().count() as u64));
    let how = first
        .signal
        .map(|it| format!("by signal {it}"))
        .or(first.exit_code.map(|it| format!("with status {it}")))?;
    Some(format!("Failed: {all} of them, such as rank {} on {}, {how}.", first.rank, first.host))
}

pub(super) fn communication(it: Communication) -> String {
    let [waiting, transfer] = [it.waiting_ns, it.transfer_ns].map(duration);
    let text = format!(
        "{} collectives were matched by their order: {waiting} of waiting and {transfer} of transfer, on all GPUs.",
        count(it.matched)
    );
    if it.unmatched_kernels == 0 {
        text
    } else {
        format!("{text} Kernels with no match: {}.", count(it.unmatched_kernels))
    }
}

pub(super) fn clocks(hosts: &[HostClock]) -> Option<String> {
    let (error_ns, all) = (hosts.iter().filter_map(|it| it.error_ns).max()?, hosts.len());
    Some(match hosts.iter().filter(|it| it.error_ns.is_none()).count() {
        0 => format!(
            "The clocks of {all} hosts were aligned by their messages, to within {}.",
            duration(error_ns)
        ),
        loose => format!(
            "Of {all} hosts' clocks, {loose} could be aligned only by the time of day, whose error is unknown."
        ),
    })
}

pub(super) fn straggler(it: &Straggler, whole_ns: i64) -> String {
    let mut text = format!(
        "rank {}. The others lose {} to it ({}).",
        it.rank,
        duration(it.lost_ns),
        percent(it.lost_ns, whole_ns)
    );
    if let Some(cause) = &it.cause {
        let at = it.place.file.as_ref().map(|file| format!(" ({})", source_line(file, it.place.line)));
        let [own, others] = [it.cause_ns, it.others_ns].map(duration);
        text += &format!(
            " It spends {own} in {}{}, and they spend {others}.",
            short_kernel(cause, 48),
            at.unwrap_or_default()
        );
    }
    text
}

pub(super) fn regions(summary: &Summary, style: &Style) -> String {
    let columns: [Column<RegionSummary>; 4] = [
        ("count", &|it| Some(count(it.count))),
        ("total", &|it| Some(duration(it.total_ns))),
        ("threads", &|it| Some(it.threads.to_string())),
        ("waiting", &|it| Some(percent(it.waiting_ns, it.thread_ns))),
    ];
    style.columns("OpenMP regions", &columns, style.rows, &summary.job.parallel_regions, |it, width| {
        placed(&it.function, &source_line(it.file.as_deref().unwrap_or(""), it.line), width, short_function)
    })
}
