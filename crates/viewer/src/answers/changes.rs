//! What `diff` says of the two recordings.

use lanescope_analysis::{ChangeKind, StepChoice, diff};
use lanescope_words::names::{fit, short_function, short_kernel};
use serde_json::{Value, json};

use super::names::SHORT;
use super::summary::MOST_ROWS;
use super::{brief, kernel, top};
use crate::subject::Subject;
use crate::threads::lock;

pub(crate) fn answer(a: &Subject, b: &Subject) -> Value {
    let _turn = lock(&a.turn);
    let diff = match diff([a.recording(), b.recording()], StepChoice::Automatic) {
        Ok(diff) => diff,
        Err(reason) => return brief(json!({ "refusal": reason.to_string() })),
    };
    let changes = top(
        &Vec::from_iter(diff.changes.iter().filter(|change| change.is_shown)),
        MOST_ROWS,
        |change| {
            let shorten = match change.kind {
                ChangeKind::Kernel => short_kernel,
                ChangeKind::Function if !change.name.contains(".py)") => short_function,
                _ => fit,
            };
            json!({ "short": shorten(&change.name, SHORT), "key": (change.kind == ChangeKind::Kernel).then(|| kernel::key(&change.name)) })
        },
    );
    brief(json!({ "time": diff.time, "steps": diff.steps, "changes": changes, "warnings": diff.warnings }))
}
