//! The summary as one screen of text.

use std::cmp::Reverse;

use lanescope_analysis::{CallSummary, CopySummary, KernelSummary, RangeSummary, Summary};

use super::names::{fit, quoted, short_kernel};
use super::style::{Style, Table};
use super::units::{bytes, count, duration, durations, percent, rate};

pub(crate) fn summary(summary: &Summary, style: &Style) -> String {
    let sections = [heading, gpus, wall_time, kernels, copies, ranges, calls, unfinished, notes];
    sections.map(|section| section(summary, style)).concat()
}

fn or_dash(value: Option<String>) -> String {
    value.unwrap_or_else(|| "-".into())
}

fn heading(summary: &Summary, style: &Style) -> String {
    let command: Vec<_> = summary.command.iter().map(|word| quoted(word)).collect();
    let first = summary.processes.iter().find(|process| process.cpu_ns.is_some());
    let facts = [
        Some(format!("{} wall", duration(summary.duration_ns))),
        first.and_then(|process| process.cpu_ns).map(|ns| format!("{} CPU", duration(ns))),
        first.and_then(|process| process.peak_rss_bytes).map(|size| format!("{} peak RSS", bytes(size))),
        (summary.processes.len() > 1).then(|| format!("{} processes", count(summary.processes.len() as u64))),
        first.and_then(|process| process.exit_code).map(|code| format!("exit status {code}")),
        first.and_then(|process| process.signal).map(|signal| format!("killed by signal {signal}")),
        Some(match (summary.complete, count(summary.lost_records)) {
            (true, lost) => format!("{lost} records lost"),
            (false, _) if summary.lost_records == 0 => "INCOMPLETE".into(),
            (false, lost) => format!("INCOMPLETE, at least {lost} records lost"),
        }),
    ];
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    format!("{}\n{}", style.bold(&fit(&command.join(" "), style.width)), style.hanging("", &facts))
}

fn gpus(summary: &Summary, style: &Style) -> String {
    let rows = summary.gpus.iter().map(|gpu| {
        let figures = &gpu.figures;
        let cells = [
            figures.kernel_count.map(count),
            figures.time.busy_ns.map(duration),
            figures.peak_memory_bytes.map(bytes),
        ];
        (format!("{}: {}", gpu.ordinal, gpu.name), cells.map(or_dash).into())
    });
    style.table(
        &Table { title: "GPUs", headings: &["kernels", "busy", "peak memory"], shorten: fit },
        style.rows,
        rows,
    )
}

fn wall_time(summary: &Summary, style: &Style) -> String {
    let time = &summary.gpu.time;
    let (Some(before), Some(span), Some(idle), Some(short)) =
        (time.before_ns, time.span_ns, time.idle_ns, time.idle_in_short_gaps_ns)
    else {
        return String::new();
    };
    let parts = [
        ("GPU compute", time.compute_ns.unwrap_or(0)),
        ("communication not hidden by compute", time.exposed_communication_ns.unwrap_or(0)),
        ("copies not hidden by compute", time.exposed_copy_ns.unwrap_or(0)),
        ("GPU idle, in gaps under 1 ms", short),
        ("GPU idle, in longer gaps", idle.saturating_sub(short)),
        ("before the first GPU work", before),
        ("after the last GPU work", summary.duration_ns.saturating_sub(before).saturating_sub(span)),
    ];
    let parts = parts.into_iter().filter(|&(_, ns)| ns > 0);
    let rows: Vec<_> =
        parts.map(|(name, ns)| (name, vec![duration(ns), percent(ns, summary.duration_ns)])).collect();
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

fn timing(name: &str, runs: u64, total_ns: i64, max_ns: i64, unfinished: u64) -> (String, Vec<String>) {
    let name = if name.is_empty() { "(no label)" } else { name };
    let name =
        if unfinished > 0 { format!("{name} ({} unfinished)", count(unfinished)) } else { name.into() };
    let mean = or_dash(total_ns.checked_div(runs as i64).map(duration));
    (name, vec![count(runs), duration(total_ns), mean, duration(max_ns)])
}

fn ranges(summary: &Summary, style: &Style) -> String {
    let is_estimate = |range: &RangeSummary| range.estimated_gpu_ns > Some(0);
    let mut ranges: Vec<_> = summary.ranges.iter().collect();
    ranges.sort_by_key(|range| Reverse(range.total_ns.max(range.gpu_ns.unwrap_or(0))));
    let row = |range: &&RangeSummary| {
        let (name, mut cells) =
            timing(&range.name, range.count, range.total_ns, range.max_ns, range.unfinished);
        cells.extend(
            range.gpu_ns.map(|ns| format!("{}{}", if is_estimate(range) { "~" } else { "" }, duration(ns))),
        );
        (name, cells)
    };
    let has_gpu_time = ranges.iter().any(|range| range.gpu_ns.is_some());
    let headings = &["count", "total", "mean", "max", "GPU time"][..if has_gpu_time { 5 } else { 4 }];
    let mut page =
        style.table(&Table { title: "Ranges", headings, shorten: fit }, style.rows, ranges.iter().map(row));
    if ranges.iter().take(style.rows).any(|range| is_estimate(range)) {
        page += "  ~ includes autograd's launches, matched to the range by time\n";
    }
    page
}

fn calls(summary: &Summary, style: &Style) -> String {
    let row =
        |call: &CallSummary| timing(&call.name, call.count, call.total_ns, call.max_ns, call.unfinished);
    let table = Table { title: "API calls", headings: &["count", "total", "mean", "max"], shorten: fit };
    style.table(&table, style.rows, summary.calls.iter().map(row))
}

fn unfinished(summary: &Summary, style: &Style) -> String {
    let rows = summary
        .unfinished
        .iter()
        .map(|launches| (&launches.name, vec![count(launches.count), launches.state.into()]));
    style.table(
        &Table { title: "Launches with no times", headings: &["count", "state"], shorten: short_kernel },
        style.rows,
        rows,
    )
}

fn notes(summary: &Summary, style: &Style) -> String {
    let mut page = String::new();
    let is_empty = summary.gpus.is_empty() && summary.ranges.is_empty() && summary.calls.is_empty();
    if is_empty && summary.warnings.is_empty() {
        page += &style
            .hanging("Note: ", "no NVIDIA GPU work and no NVTX or ROCTx range was seen. If the program has some, they are in a process \
             that was not followed: one that is static, runs as another user, or has a cleared environment");
    }
    page.extend(summary.hints.iter().map(|hint| style.hanging("Hint: ", hint)));
    page.extend(summary.warnings.iter().map(|warning| style.hanging("Warning: ", warning)));
    if page.is_empty() { page } else { format!("\n{page}") }
}
