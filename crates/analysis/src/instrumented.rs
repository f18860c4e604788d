//! The functions that `--instrument` chose, and which of them ran.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use lanescope_model::Catalog;
use lanescope_model::rows::Instrumented;
use serde::{Deserialize, Serialize};

use crate::code::known;
use crate::{CallSummary, RangeSummary};

#[derive(Debug, Serialize, Deserialize)]
pub struct InstrumentedFunction {
    pub name: String,
    pub module: String,
    pub address: Option<i64>,
    pub bytes: Option<i64>,
    pub skip_cause: Option<String>,
    /// Null if it was skipped.
    pub calls: Option<i64>,
    pub short_calls: i64,
}

pub(crate) fn read(catalog: &Catalog) -> Vec<InstrumentedFunction> {
    let describe = |row: Instrumented| InstrumentedFunction {
        name: catalog.name(row.name).into(),
        module: catalog.name(row.module).into(),
        address: row.address,
        bytes: row.bytes,
        skip_cause: known(catalog.name(row.skip_cause)),
        calls: row.skip_cause.is_none().then_some(row.calls),
        short_calls: row.short_calls,
    };
    let mut functions = Vec::from_iter(catalog.all().map(describe));
    combine(&mut functions);
    functions
}

/// Each part has its own row for a function.
pub(crate) fn combine(functions: &mut Vec<InstrumentedFunction>) {
    functions.sort_by(|a, b| (&a.module, a.address, &a.name).cmp(&(&b.module, b.address, &b.name)));
    functions.dedup_by(|next, sum| {
        let is_same = (&next.module, next.address, &next.name) == (&sum.module, sum.address, &sum.name);
        if is_same {
            sum.calls = crate::sum_of_known([sum.calls, next.calls]);
            sum.short_calls = sum.short_calls.saturating_add(next.short_calls);
        }
        is_same
    });
    functions.sort_by_key(|function| Reverse(function.calls));
}

/// A function labels GPU work as a range does, so its time has been summed among the ranges'.
pub(crate) fn claim_gpu_time(
    functions: &[InstrumentedFunction],
    ranges: &mut Vec<RangeSummary>,
    calls: &mut [CallSummary],
) {
    let (names, has_gpu_time) = (
        BTreeSet::from_iter(functions.iter().map(|it| &it.name)),
        ranges.iter().any(|it| it.gpu_ns.is_some()),
    );
    let labels =
        ranges.iter().filter(|range| names.contains(&range.name)).map(|range| (&range.name, range.gpu_ns));
    let labels = rustc_hash::FxHashMap::from_iter(labels);
    for call in calls.iter_mut().filter(|call| call.instrumented) {
        call.gpu_ns = labels.get(&call.name).copied().flatten().or(has_gpu_time.then_some(0));
    }
    ranges.retain(|range| range.count > 0 || !names.contains(&range.name));
}
