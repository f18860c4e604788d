//! The summary as a screen or two of text.

use std::path::Path;

use std::cmp::Reverse;

use lanescope_analysis::{
    CallSummary, CollectiveSummary, CopySummary, GpuSummary, ImportSummary, KernelSummary, RangeSummary,
    SamplerName, Summary, sum_of_known,
};

use super::names::{fit, quoted, short_kernel};
use super::style::{Column, Style, Table, or_dash};
use super::units::{bytes, count, duration, durations, percent, rate};
use super::{code, counters, findings, inside_kernels, instrumented, job, processes, standstill};

pub(crate) fn summary(summary: &Summary, style: &Style) -> String {
    let sections = [
        heading,
        sampling,
        verdict,
        job::ranks,
        gpus,
        wall_time,
        kernels,
        code::own_lines,
        copies,
        collectives,
        counters::tables,
        inside_kernels::instructions,
        ranges,
        instrumented::calls,
        job::regions,
        code::own_lines_by_cpu,
        code::functions,
        code::functions_by_wall_time,
        code::waits,
        calls,
        processes::processes,
        processes::counters,
        unfinished,
        standstill::brief,
        notes,
    ];
    sections.map(|section| section(summary, style)).concat()
}

/// The tables that are shown only when asked for.
#[derive(Clone, Copy)]
pub(crate) struct Details {
    pub(crate) lines: bool,
    pub(crate) threads: bool,
    pub(crate) counters: bool,
    pub(crate) stacks: bool,
    pub(crate) coverage: bool,
}

pub(crate) fn details(summary: &Summary, details: Details, style: &Style) -> String {
    let sections = [
        Some(heading(summary, style) + &sampling(summary, style)),
        details.lines.then(|| code::lines(summary, style)),
        details.threads.then(|| processes::threads(summary, style)),
        details.counters.then(|| counters::details(summary, style)),
        details.stacks.then(|| standstill::whole(summary, style)),
        details.coverage.then(|| instrumented::coverage(summary, style)),
        Some(notes(summary, style)),
    ];
    sections.into_iter().flatten().collect()
}

fn heading(summary: &Summary, style: &Style) -> String {
    let command = match summary
        .imported
        .as_ref()
        .map(|imported| &imported.files[..])
        .filter(|_| summary.command.is_empty())
    {
        Some([file]) => vec![file.clone()],
        Some(files @ [first, ..]) => {
            let holds_all = |folder: &&Path| files.iter().all(|file| Path::new(file).starts_with(folder));
            let folder = Path::new(first).ancestors().find(holds_all).filter(|folder| *folder != "");
            vec![format!(
                "{} files in {}",
                count(files.len() as u64),
                folder.unwrap_or(Path::new(".")).display()
            )]
        }
        _ => summary.command.iter().map(|word| quoted(word)).collect(),
    };
    let first = summary.processes.iter().find(|process| process.is_root);
    let failure = summary.job.first_failure().map(|rank| (rank.exit_code, rank.signal));
    let (exit_code, signal) =
        failure.or(first.map(|process| (process.exit_code, process.signal))).unwrap_or_default();
    let cpu_ns = sum_of_known(summary.processes.iter().map(|process| process.usage.cpu_ns));
    let peak = summary.processes.iter().filter_map(|process| process.peak_rss_bytes).max();
    let facts = [
        summary
            .imported
            .as_ref()
            .map(|imported| Vec::from_iter(imported.formats.iter().map(String::as_str)).join(" and ")),
        Some(match &summary.imported {
            Some(imported) if imported.is_all_in_cycles => {
                format!("{} cycles", count(summary.duration_ns.max(0) as u64))
            }
            _ if summary.paused_ns > 0 => {
                format!(
                    "{} recorded of {}",
                    duration(summary.duration_ns - summary.paused_ns),
                    duration(summary.duration_ns)
                )
            }
            _ => format!("{} wall", duration(summary.duration_ns)),
        }),
        cpu_ns.map(|ns| format!("{} CPU", duration(ns))),
        peak.map(|size| format!("{} peak RSS", bytes(size))),
        (summary.processes.len() > 1).then(|| format!("{} processes", count(summary.processes.len() as u64))),
        exit_code.map(|code| format!("exit status {code}")),
        signal.map(|signal| format!("killed by signal {signal}")),
        Some(match (summary.complete, count(summary.lost_records)) {
            (true, lost) => format!("{lost} records lost"),
            (false, _) if summary.lost_records == 0 => "INCOMPLETE".into(),
            (false, lost) => format!("INCOMPLETE, at least {lost} records lost"),
        }),
    ];
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let cause =
        summary.snapshot.iter().map(|cause| style.hanging("", &format!("A snapshot, taken as {cause}")));
    format!(
        "{}\n{}{}",
        style.bold(&fit(&command.join(" "), style.width)),
        style.hanging("", &facts),
        String::from_iter(cause)
    )
}

fn sampling(summary: &Summary, style: &Style) -> String {
    let sampling = &summary.sampling;
    let (Some(samples), Some(whole)) = (sampling.samples, sampling.whole_stacks) else {
        return String::new();
    };
    let name = |sampler: &SamplerName| match sampler {
        SamplerName::PerfEvents => "perf events",
        SamplerName::PosixTimers => "POSIX timers",
    };
    let samplers = sampling.samplers.iter().map(name).collect::<Vec<_>>().join(" and ");
    let has_real_time =
        summary.functions.first().is_some_and(|function| function.time.real_time_ns.is_some());
    let facts = [
        Some(format!("{} CPU sample{}", count(samples), if samples == 1 { "" } else { "s" })),
        (!samplers.is_empty()).then(|| format!(" by {samplers}")),
        // Timers fire only on the scheduler's tick.
        sampling.rate.map(|rate| {
            format!(
                " at {}{rate} Hz",
                if sampling.samplers.contains(&SamplerName::PosixTimers) { "up to " } else { "" }
            )
        }),
        (samples > 0).then(|| format!(", {} with whole stacks", percent(whole as i64, samples as i64))),
        has_real_time.then(|| "; `report --tree` has the real-time samples".into()),
    ];
    style.hanging("", &facts.into_iter().flatten().collect::<String>())
}

fn verdict(summary: &Summary, style: &Style) -> String {
    findings::findings(&summary.verdict, style) + &findings::steps(&summary.verdict, style)
}

fn gpus(summary: &Summary, style: &Style) -> String {
    let mean = |gpu: &GpuSummary, name| gpu.metric(name, &summary.metrics).map(|metric| metric.mean);
    let columns: [Column<GpuSummary>; 5] = [
        ("kernels", &|gpu| Some(or_dash(gpu.figures.kernel_count.map(count)))),
        ("busy", &|gpu| Some(or_dash(gpu.figures.time.busy_ns.map(duration)))),
        ("peak memory", &|gpu| Some(or_dash(gpu.figures.peak_memory_bytes.map(bytes)))),
        ("utilisation", &|gpu| mean(gpu, "utilisation").map(|percent| format!("{percent:.0}%"))),
        ("power", &|gpu| mean(gpu, "power").map(|milliwatts| format!("{:.0} W", milliwatts / 1000.0))),
    ];
    let name = |gpu: &GpuSummary, width| {
        fit(&format!("{}: {}", gpu.ordinal, if gpu.name.is_empty() { "(no name)" } else { &gpu.name }), width)
    };
    // A file of PC samples or waves may say nothing else of its GPU.
    let is_blank = summary.gpu.kernel_count.or(summary.gpu.copy_count).is_none()
        && summary.gpus.iter().all(|gpu| gpu.name.is_empty());
    style.columns("GPUs", &columns, if is_blank { 0 } else { style.rows }, &summary.gpus, name)
}

fn wall_time(summary: &Summary, style: &Style) -> String {
    let time = &summary.gpu.time;
    let (Some(before), Some(span), Some(idle), Some(short)) =
        (time.before_ns, time.span_ns, time.idle_ns, time.idle_in_short_gaps_ns)
    else {
        return String::new();
    };
    // Work that was launched before a pause may run on into it.
    let whole_ns = (summary.duration_ns - summary.paused_ns).max(if summary.paused_ns > 0 {
        before.saturating_add(span)
    } else {
        0
    });
    let parts = [
        ("GPU compute", time.compute_ns.unwrap_or(0)),
        ("communication not hidden by compute", time.exposed_communication_ns.unwrap_or(0)),
        ("copies not hidden by compute", time.exposed_copy_ns.unwrap_or(0)),
        ("GPU idle, in gaps under 1 ms", short),
        ("GPU idle, in longer gaps", idle.saturating_sub(short)),
        ("before the first GPU work", before),
        ("after the last GPU work", whole_ns.saturating_sub(before).saturating_sub(span)),
    ];
    let parts = parts.into_iter().filter(|&(_, ns)| ns > 0);
    let rows: Vec<_> = parts.map(|(name, ns)| (name, vec![duration(ns), percent(ns, whole_ns)])).collect();
    let title = if summary.gpus.len() > 1 { "Wall time, mean over GPUs" } else { "Wall time" };
    style.table(&Table { title, headings: &["time", "share"], shorten: fit }, usize::MAX, rows.into_iter())
}

fn kernels(summary: &Summary, style: &Style) -> String {
    let all_ns = summary.gpu.kernel_ns.unwrap_or(0);
    // A narrow terminal needs the room for the names.
    let columns = if style.width < 100 { 4 } else { 5 };
    let row = |kernel: &KernelSummary| {
        let spread = durations(kernel.p5_ns, kernel.p95_ns);
        let cells = [
            count(kernel.count),
            duration(kernel.total_ns),
            duration(kernel.median_ns),
            spread,
            percent(kernel.total_ns, all_ns),
        ];
        cells[..columns].to_vec()
    };
    let headings = &["count", "total", "median", "p5–p95", "share"][..columns];
    let rows = summary.kernels.iter().map(|kernel| (&kernel.name, row(kernel)));
    let mut page =
        style.table(&Table { title: "Kernels", headings, shorten: short_kernel }, style.rows, rows);
    if let (Some(runs @ 1..), Some(ns)) = (summary.gpu.whole_graph_count, summary.gpu.whole_graph_ns) {
        let row = (
            "all graphs; their kernels are not listed",
            vec![count(runs), duration(ns), duration(ns / runs as i64)],
        );
        let table =
            Table { title: "Graphs traced whole", headings: &["count", "total", "mean"], shorten: fit };
        page += &style.table(&table, 1, std::iter::once(row));
    }
    page
}

fn copies(summary: &Summary, style: &Style) -> String {
    let row = |copy: &CopySummary| {
        let name = format!("{}{}", copy.name, if copy.pageable { " (pageable)" } else { "" });
        let (size, speed) = (or_dash(copy.bytes.map(bytes)), or_dash(copy.bytes_per_second.map(rate)));
        (name, vec![count(copy.count), duration(copy.total_ns), size, speed])
    };
    let table = Table { title: "Copies", headings: &["count", "total", "bytes", "bandwidth"], shorten: fit };
    style.table(&table, style.rows, summary.copies.iter().map(row))
}

fn collectives(summary: &Summary, style: &Style) -> String {
    let columns: [Column<CollectiveSummary>; 3] = [
        ("count", &|row| Some(count(row.count))),
        ("total", &|row| Some(duration(row.total_ns))),
        ("bytes", &|row| row.bytes.map(bytes)),
    ];
    style.columns("Collectives", &columns, style.rows, &summary.collectives, |row, width| {
        fit(&row.name, width)
    })
}

/// PyTorch numbers its steps, which would fill the table.
fn with_steps_as_one(ranges: &[RangeSummary]) -> Vec<RangeSummary> {
    let (steps, mut others): (Vec<_>, Vec<_>) =
        ranges.iter().cloned().partition(|range| range.name.starts_with("ProfilerStep#"));
    others.extend(steps.into_iter().reduce(|all, step| RangeSummary {
        name: "ProfilerStep#…".into(),
        total_ns: all.total_ns.saturating_add(step.total_ns),
        count: all.count + step.count,
        max_ns: all.max_ns.max(step.max_ns),
        unfinished: all.unfinished + step.unfinished,
        cpu_ns: sum_of_known([all.cpu_ns, step.cpu_ns]),
        gpu_ns: sum_of_known([all.gpu_ns, step.gpu_ns]),
        estimated_gpu_ns: sum_of_known([all.estimated_gpu_ns, step.estimated_gpu_ns]),
    }));
    others
}

fn timing(name: &str, runs: u64, total_ns: i64, max_ns: i64, unfinished: u64) -> (String, Vec<String>) {
    let name = if name.is_empty() { "(no label)" } else { name };
    let name =
        if unfinished > 0 { format!("{name} ({} unfinished)", count(unfinished)) } else { name.into() };
    let mean = or_dash(total_ns.checked_div(runs as i64).map(duration));
    (name, vec![count(runs), duration(total_ns), mean, duration(max_ns)])
}

fn ranges(summary: &Summary, style: &Style) -> String {
    let is_estimate = |range: &RangeSummary| range.estimated_gpu_ns > Some(0);
    let mut ranges = with_steps_as_one(&summary.ranges);
    ranges.sort_by_key(|range| Reverse(range.total_ns.max(range.gpu_ns.unwrap_or(0))));
    // A narrow terminal needs the room for the labels.
    let has_gpu_time = ranges.iter().any(|range| range.gpu_ns.is_some());
    let has_cpu_time =
        ranges.iter().any(|range| range.cpu_ns > Some(0)) && (style.width >= 80 || !has_gpu_time);
    let row = |range: &RangeSummary| {
        let (name, mut cells) =
            timing(&range.name, range.count, range.total_ns, range.max_ns, range.unfinished);
        let gpu_time =
            range.gpu_ns.map(|ns| format!("{}{}", if is_estimate(range) { "~" } else { "" }, duration(ns)));
        cells.extend(has_cpu_time.then(|| or_dash(range.cpu_ns.map(duration))));
        cells.extend(has_gpu_time.then(|| or_dash(gpu_time)));
        (name, cells)
    };
    let mut headings = vec!["count", "total", "mean", "max"];
    headings.extend(has_cpu_time.then_some("CPU time").into_iter().chain(has_gpu_time.then_some("GPU time")));
    let mut page = style.table(
        &Table { title: "Ranges", headings: &headings, shorten: fit },
        style.rows,
        ranges.iter().map(row),
    );
    if ranges.iter().take(style.rows).any(is_estimate) {
        page += "  ~ includes another thread's launches, matched to the range by time\n";
    }
    page
}

fn calls(summary: &Summary, style: &Style) -> String {
    let calls = Vec::from_iter(summary.calls.iter().filter(|call| !call.instrumented));
    let has_bytes = calls.iter().take(style.rows).any(|call| call.bytes.is_some());
    let row = |call: &CallSummary| {
        let (name, mut cells) = timing(&call.name, call.count, call.total_ns, call.max_ns, call.unfinished);
        cells.extend(has_bytes.then(|| or_dash(call.bytes.map(bytes))));
        (name, cells)
    };
    let headings = &["count", "total", "mean", "max", "bytes"][..4 + usize::from(has_bytes)];
    style.table(&Table { title: "API calls", headings, shorten: fit }, style.rows, calls.into_iter().map(row))
}

fn unfinished(summary: &Summary, style: &Style) -> String {
    let rows = summary
        .unfinished
        .iter()
        .map(|launches| (&launches.name, vec![count(launches.count), launches.state.clone()]));
    style.table(
        &Table { title: "Launches with no times", headings: &["count", "state"], shorten: short_kernel },
        style.rows,
        rows,
    )
}

fn notes(summary: &Summary, style: &Style) -> String {
    let mut page = String::new();
    let has_figures = !(summary.gpus.is_empty()
        && summary.functions.is_empty()
        && summary.ranges.is_empty()
        && summary.calls.is_empty());
    if !has_figures && summary.warnings.is_empty() {
        let note = match summary.sampling.samples {
            _ if summary.imported.is_some() => {
                "it has no range, call or GPU work; `lanescope sql PATH` lists its tables"
            }
            _ if summary.paused_ns > 0 || summary.snapshot.is_some() => {
                "nothing ran while it was being recorded; it was paused, or its threads were blocked (see `report --stacks`)"
            }
            Some(_) => {
                "the program ran too briefly for a sample; give it more work, or raise `record --rate`"
            }
            None => "CPU time was not sampled, and no wait, range or GPU work was seen",
        };
        page += &style.hanging("Note: ", note);
    }
    page.extend(summary.imported.as_ref().and_then(left_out).map(|list| style.hanging("Left out: ", &list)));
    page.extend(summary.hints.iter().map(|hint| style.hanging("Hint: ", hint)));
    page.extend(summary.warnings.iter().map(|warning| style.hanging("Warning: ", warning)));
    if page.is_empty() { page } else { format!("\n{page}") }
}

pub(crate) fn left_out(imported: &ImportSummary) -> Option<String> {
    let items =
        Vec::from_iter(imported.left_out.iter().map(|(what, &number)| format!("{what} ({})", count(number))));
    (!items.is_empty()).then(|| items.join(", "))
}
