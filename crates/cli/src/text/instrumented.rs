//! The functions that `--instrument` chose.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_analysis::{CallSummary, InstrumentedFunction, Summary, base_name};

use super::names::{fit, short_function};
use super::style::{Column, Style};
use super::units::{count, duration, percent};

pub(super) fn calls(summary: &Summary, style: &Style) -> String {
    let calls = Vec::from_iter(summary.calls.iter().filter(|call| call.instrumented));
    let columns: [Column<&CallSummary>; 5] = [
        ("count", &|call| Some(count(call.count))),
        ("total", &|call| Some(duration(call.total_ns))),
        ("mean", &|call| call.total_ns.checked_div(call.count as i64).map(duration)),
        ("max", &|call| Some(duration(call.max_ns))),
        ("GPU time", &|call| call.gpu_ns.map(duration)),
    ];
    let has_short = summary.instrumented.iter().any(|function| function.short_calls > 0);
    let title = if has_short { "Instrumented functions, long calls" } else { "Instrumented functions" };
    let table =
        style.columns(title, &columns, style.rows, &calls, |call, width| short_function(&call.name, width));
    if summary.instrumented.is_empty() {
        return table;
    }
    let [chosen, ran, skipped] = tally(summary.instrumented.iter()).map(count);
    let short: i64 =
        summary.instrumented.iter().map(|function| function.short_calls).fold(0, i64::saturating_add);
    let short = (short > 0).then(|| format!(" Calls too short to keep: {}.", count(short as u64)));
    let note = format!(
        "Chosen: {chosen}; ran: {ran}; could not be patched: {skipped}.{}",
        short.unwrap_or_default()
    );
    if table.is_empty() {
        format!("\n{}", style.hanging("Instrumented functions. ", &note))
    } else {
        table + &style.hanging("  ", &note)
    }
}

/// How many were chosen, ran and were skipped.
fn tally<'a>(functions: impl Iterator<Item = &'a InstrumentedFunction>) -> [u64; 3] {
    functions.fold([0; 3], |[chosen, ran, skipped], it| {
        [chosen + 1, ran + u64::from(it.calls > Some(0)), skipped + u64::from(it.calls.is_none())]
    })
}

pub(super) fn coverage(summary: &Summary, style: &Style) -> String {
    if summary.instrumented.is_empty() {
        return "\nNo function was instrumented; record with --instrument REGEX.\n".into();
    }
    let python = BTreeSet::from_iter(
        summary.instrumented.iter().filter(|it| it.address.is_none()).map(|it| &it.module),
    );
    let mut by_module = BTreeMap::<_, Vec<_>>::new();
    summary
        .instrumented
        .iter()
        .for_each(|function| by_module.entry(&function.module).or_default().push(function));
    let mut modules =
        Vec::from_iter(by_module.into_iter().map(|(module, all)| (module, tally(all.into_iter()))));
    modules.sort_by_key(|&(_, [_, ran, _])| std::cmp::Reverse(ran));
    let columns: [Column<(&String, [u64; 3])>; 4] = [
        ("chosen", &|(_, [chosen, ..])| Some(count(*chosen))),
        ("skipped", &|(_, [.., skipped])| Some(count(*skipped))),
        ("ran", &|(_, [_, ran, _])| Some(count(*ran))),
        ("of the traced", &|&(module, [chosen, ran, skipped])| {
            // Python's functions are known only once they have run.
            (chosen > skipped && !python.contains(module))
                .then(|| percent(ran as i64, (chosen - skipped) as i64))
        }),
    ];
    let page = style.columns("Coverage", &columns, style.rows, &modules, |(module, _), width| {
        fit(base_name(module), width)
    });
    let list = |title, is_listed: fn(Option<i64>) -> bool| {
        let columns: [Column<&InstrumentedFunction>; 3] = [
            ("calls", &|it| it.calls.filter(|&calls| calls > 0).map(|calls| count(calls as u64))),
            ("because", &|it| it.skip_cause.as_ref().map(|cause| fit(cause, 48))),
            ("in", &|it| Some(fit(base_name(&it.module), 20))),
        ];
        let functions = Vec::from_iter(summary.instrumented.iter().filter(|it| is_listed(it.calls)));
        style.columns(title, &columns, style.rows, &functions, |it, width| short_function(&it.name, width))
    };
    page + &list("Ran", |calls| calls > Some(0))
        + &list("Did not run", |calls| calls == Some(0))
        + &list("Skipped", |calls| calls.is_none())
}
