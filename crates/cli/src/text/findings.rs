//! What to fix first, and the steps.

use lanescope_analysis::{Finding, Judged, PathKind, Place, StepSource, StepTimes, Verdict};

use super::labels::source_line;
use super::names::{fit, short_function, short_kernel};
use super::style::Style;
use super::units::{count, duration, percent};

/// A name in a sentence is cut to this.
const NAME_WIDTH: usize = 48;

/// `train.py:12 in step`.
pub(super) fn place(place: &Place, width: usize) -> Option<String> {
    let function = short_function(place.function.as_deref()?, width.min(NAME_WIDTH));
    Some(match &place.file {
        Some(file) => fit(&format!("{} in {function}", source_line(file, place.line)), width),
        None => function,
    })
}

pub(super) fn findings(verdict: &Verdict, style: &Style) -> String {
    let Some(judged) = &verdict.judged else { return String::new() };
    let scope = match judged.steps {
        Some(1) => "one step".into(),
        Some(steps) if verdict.steps.as_ref().is_some_and(|it| judged.ns / steps as i64 > it.worst_ns) => {
            format!("{} steps and the time between them", count(steps as u64))
        }
        Some(steps) => format!("{} steps", count(steps as u64)),
        None if judged.start_ns > 0 => {
            format!("{} from {} on", duration(judged.ns), duration(judged.start_ns))
        }
        None => "the run".into(),
    };
    if verdict.findings.is_empty() {
        let mut text = format!("nothing stands out in {scope}");
        if let Some((&kind, &ns)) = judged.by_kind.iter().max_by_key(|(_, ns)| **ns) {
            text += &format!("; {} of the critical path is {}", percent(ns, judged.ns), noun(kind));
        }
        return format!("\n{}", style.hanging("Findings: ", &text));
    }
    let items = (1..).zip(&verdict.findings).map(|(number, it)| finding(number, it, judged, style));
    format!("\n{}\n{}", style.bold(&format!("Findings, for {scope}")), String::from_iter(items))
}

fn noun(kind: PathKind) -> &'static str {
    match kind {
        PathKind::Cpu => "CPU time",
        PathKind::Call => "calls of the GPU's driver",
        PathKind::Kernel => "kernels",
        PathKind::Copy => "copies",
        PathKind::Wait => "waiting",
        PathKind::Communication | PathKind::Latency | PathKind::Unexplained => kind.label(),
    }
}

fn finding(number: usize, finding: &Finding, judged: &Judged, style: &Style) -> String {
    let steps = judged.steps.unwrap_or(1) as i64;
    let headline = format!(
        "{}{}{}. Predicted gain {:.0}%: {} to {}{}.",
        finding.kind.title(),
        finding
            .kernel
            .as_ref()
            .map(|name| format!(": {}", short_kernel(name, NAME_WIDTH)))
            .unwrap_or_default(),
        place(&finding.place, 2 * NAME_WIDTH).map(|place| format!(", at {place}")).unwrap_or_default(),
        100.0 * finding.gain,
        duration(judged.unprofiled_ns / steps),
        duration(finding.predicted_ns / steps),
        if judged.steps.is_some() { " a step" } else { "" }
    );
    style.hanging(&format!("  {number}. "), &headline)
        + &style.hanging("     ", &format!("{} {}", finding.evidence, finding.change))
}

pub(super) fn steps(verdict: &Verdict, style: &Style) -> String {
    let Some(steps @ StepTimes { warm_up_count, warm_up_ns, .. }) = &verdict.steps else {
        return String::new();
    };
    let name = fit(&steps.name, NAME_WIDTH);
    let mut text = match steps.found_by {
        StepSource::Label => format!("{} of `{name}`", count(steps.count as u64)),
        StepSource::Graph => format!("{}, by the graph launched at {name}", count(steps.count as u64)),
        StepSource::Launch => format!("{}, by the launch at {name}", count(steps.count as u64)),
    };
    if *warm_up_count > 0 {
        text += &format!(", after {warm_up_count} of warm-up ({})", duration(*warm_up_ns));
    }
    text += &format!(". Median {}", duration(steps.p50_ns));
    if steps.count > 1 {
        text += &format!(
            ", p99 {}, worst {} (step {})",
            duration(steps.p99_ns),
            duration(steps.worst_ns),
            steps.worst_step
        );
    }
    let more = steps
        .worst_has_more
        .iter()
        .map(|it| format!("{} in {}", duration(it.ns), short_kernel(&it.name, NAME_WIDTH)));
    if steps.worst_ns - steps.p50_ns > steps.p50_ns / 10 && !steps.worst_has_more.is_empty() {
        text += &format!(", which spent more: {}", Vec::from_iter(more).join(", "));
    }
    style.hanging("Steps: ", &(text + "."))
}
