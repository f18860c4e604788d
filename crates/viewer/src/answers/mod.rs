//! One module for each of the page's questions. `web/types.d.ts` has the shapes of the answers.

pub(crate) mod changes;
pub(crate) mod event;
pub(crate) mod flame;
pub(crate) mod kernel;
mod names;
pub(crate) mod path;
pub(crate) mod picture;
pub(crate) mod scan;
pub(crate) mod summary;

use std::collections::BTreeMap;

use lanescope_analysis::incompleteness;
use lanescope_words::names::fit;
pub(crate) use path::Path;
use serde_json::{Value, json};

use crate::source::FIRST_RANKS;
use crate::subject::Subject;
use crate::timeline::{KINDS, Row};

/// A name may have a megabyte.
const LONGEST_TEXT: usize = 2000;

/// What the page needs before it can show anything.
pub(crate) fn opening(sides: Vec<Value>) -> Value {
    json!({ "version": env!("CARGO_PKG_VERSION"), "kinds": KINDS.map(|kind| kind.label), "sides": sides })
}

/// `first` has the summary, and `subject` the ranks that are shown.
pub(crate) fn side(first: &Subject, subject: &Subject, rows: &[(usize, &Row)]) -> Value {
    let groups = rows.iter().map(|(_, row)| (row.group, &subject.rows.groups[row.group]));
    json!({
        "name": fit(&subject.source.name, LONGEST_TEXT),
        "duration": subject.rows.duration,
        "events": subject.timeline.event_count(),
        "is_large": subject.is_large(),
        "summary_takes_long": first.summary_takes_long(),
        "job": first.source.job.as_ref().map(|job| json!({ "ranks": job.ranks, "first": format!("0-{}", FIRST_RANKS.min(job.ranks) - 1) })),
        "warnings": brief(json!(incompleteness(subject.recording()))),
        "row_count": subject.rows.rows.len(),
        "groups": BTreeMap::from_iter(groups),
        "rows": BTreeMap::from_iter(rows.iter().copied()),
    })
}

/// With every text cut to a length that can be read, and its control characters spelt out.
fn brief(mut value: Value) -> Value {
    let mut pending = vec![&mut value];
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => *text = fit(text, LONGEST_TEXT),
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values_mut()),
            _ => {}
        }
    }
    value
}

/// The first of a list, each with its fields and some `more`, and how many there are in all.
fn top<T: serde::Serialize>(list: &[T], most: usize, more: impl Fn(&T) -> Value) -> Value {
    let row = |item: &T| {
        let (mut row, more) = (json!(item), more(item));
        if let (Value::Object(fields), Value::Object(more)) = (&mut row, more) {
            fields.extend(more);
        }
        row
    };
    json!({ "count": list.len(), "rows": Vec::from_iter(list.iter().take(most).map(row)) })
}
