//! The summary, with `report --json`'s keys and the first rows of its lists.

use std::cmp::Reverse;
use std::ops::Range;

use lanescope_analysis::{CodeKind, StandingThread, Summary, base_name};
use lanescope_words::names::{fit, quoted, short_function, short_kernel};
use serde_json::{Value, json};

use super::names::SHORT;
use super::{brief, kernel, top};
use crate::subject::Subject;

pub(crate) const MOST_ROWS: usize = 1000;
const MOST_VARIANTS: usize = 20;
const MOST_STREAMS: usize = 16;
const MOST_FRAMES: usize = 8;
const EVIDENT_STEPS: i64 = 3;

pub(crate) fn answer(
    subject: &Subject,
    summary: &Summary,
    listings: &kernel::Listings,
    most: usize,
) -> Value {
    let of_kernel = |name: &str| json!({ "short": short_kernel(name, SHORT), "key": kernel::key(name) });
    let mut own_lines = Vec::from_iter(&summary.own_lines);
    own_lines.sort_by_key(|line| Reverse((line.times.gpu_ns, line.times.cpu_ns)));
    let own_lines = Vec::from_iter(own_lines.into_iter().map(|line| {
        let times = line.times;
        json!({ "file": line.file, "line": line.line, "function": line.function, "cpu_ns": times.cpu_ns, "wait_ns": times.wait_ns, "gpu_ns": times.gpu_ns })
    }));
    let mut kernels = top(&summary.kernels, most, |kernel| {
        let mut more = of_kernel(&kernel.name);
        more["variant_count"] = kernel.variants.len().into();
        more
    });
    for kernel in kernels["rows"].as_array_mut().into_iter().flatten() {
        kernel["variants"]
            .as_array_mut()
            .into_iter()
            .for_each(|variants| variants.truncate(MOST_VARIANTS.min(most)));
    }
    let failed = |exit_code: Option<i64>, signal: Option<i64>| {
        (signal.is_some() || exit_code > Some(0)).then(|| json!({ "exit_code": exit_code, "signal": signal }))
    };
    let root = summary.processes.iter().find(|process| process.is_root);
    let of_ranks = summary.job.first_failure().and_then(|rank| failed(rank.exit_code, rank.signal));
    brief(json!({
        "command": Vec::from_iter(summary.command.iter().map(|word| quoted(word))).join(" "),
        "formats": summary.imported.as_ref().map(|imported| &imported.formats),
        "snapshot": summary.snapshot,
        "complete": summary.complete,
        "lost_records": summary.lost_records,
        "duration_ns": summary.duration_ns,
        "in_cycles": summary.imported.as_ref().is_some_and(|imported| imported.is_all_in_cycles),
        "paused_ns": summary.paused_ns,
        "cpu_ns": lanescope_analysis::sum_of_known(summary.processes.iter().map(|process| process.usage.cpu_ns)),
        "sampling": summary.sampling,
        "gpu": summary.gpu,
        "judged": summary.verdict.judged,
        "evidence": evidence(subject, summary).map(|span| json!({ "from": span.start, "to": span.end })),
        "failure": of_ranks.or_else(|| failed(root?.exit_code, root?.signal)),
        "standing_threads": top(&summary.standstill.threads, most, |thread| json!({ "stack": null, "frames": frames(thread) })),
        "standing_streams": top(&summary.standstill.streams, MOST_STREAMS.min(most), |stream| of_kernel(&stream.name)),
        "steps": summary.verdict.steps,
        "findings": top(&summary.verdict.findings, usize::MAX, |finding| {
            json!({ "title": finding.kind.title(), "of_kernel": finding.kernel.as_deref().map(of_kernel) })
        })["rows"],
        "warnings": top(&summary.warnings, most, plain),
        "hints": summary.hints,
        "gpus": top(&summary.gpus, most, plain),
        "ranks": top(&summary.job.ranks, most, plain),
        "kernels": kernels,
        "measured_kernels": top(&summary.counters.measured_kernels, most, |kernel| {
            let mut more = of_kernel(&kernel.name);
            more["units"] = Value::from_iter(kernel.figures.metrics.iter().map(|figure| (&figure.name, &*figure.unit)));
            more["counters"] = Value::Null;
            more
        }),
        "listed_kernels": listings.table(most),
        "own_lines": top(&own_lines, most, plain),
        "copies": top(&summary.copies, most, plain),
        "collectives": top(&summary.collectives, most, plain),
        "unfinished": top(&summary.unfinished, most, |launches| of_kernel(&launches.name)),
        "ranges": top(&summary.ranges, most, |range| json!({ "short": fit(&range.name, SHORT) })),
        "functions": top(&summary.functions, most, |function| json!({ "short": short_function(&function.name, SHORT) })),
        "waits": top(&summary.waits, most, plain),
        "calls": top(&summary.calls, most, |call| json!({ "short": short_function(&call.name, SHORT) })),
        "processes": top(&summary.processes, most, |process| json!({ "threads": process.threads.len() })),
    }))
}

/// The middle of what the findings are about, in the timeline's time.
pub(crate) fn evidence(subject: &Subject, summary: &Summary) -> Option<Range<i64>> {
    let judged = summary.verdict.judged.as_ref()?;
    let steps = summary.verdict.steps.as_ref().filter(|_| judged.steps.is_some());
    let length = steps.map_or(judged.ns, |steps| steps.p50_ns.saturating_mul(EVIDENT_STEPS).min(judged.ns));
    let start = subject
        .recording()
        .span_ns()
        .start
        .saturating_add(judged.start_ns)
        .saturating_sub(subject.rows.origin);
    let start = start.saturating_add((judged.ns - length) / 2);
    Some(start..start.saturating_add(length.max(1)))
}

/// The innermost few, and only Python's if it has any.
fn frames(thread: &StandingThread) -> Vec<String> {
    let has_python = thread.stack.iter().any(|frame| frame.kind == CodeKind::Python);
    let shown =
        thread.stack.iter().filter(|frame| !has_python || frame.kind == CodeKind::Python).take(MOST_FRAMES);
    let describe = |frame: &lanescope_analysis::StandingFrame| {
        let place =
            frame.file.as_ref().zip(frame.line).map(|(file, line)| format!(" ({}:{line})", base_name(file)));
        short_function(&frame.function, SHORT) + &place.unwrap_or_default()
    };
    shown.map(describe).collect()
}

fn plain<T>(_: &T) -> Value {
    Value::Null
}
