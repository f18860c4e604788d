//! PC samples, counts of lanes, thread traces, and `annotate`.

mod imported;
pub(crate) mod recorded;
pub(crate) mod thread_trace;

use std::path::PathBuf;

use lanescope_testkit::{succeed, workspace};
use serde_json::Value;

use crate::harness::Lab;

pub(crate) fn code_object(name: &str) -> PathBuf {
    workspace().join("crates/symbols/tests/code").join(name)
}

fn annotate(lab: &Lab, words: &str) -> Value {
    serde_json::from_str(&succeed(&mut lab.lanescope(&format!("annotate --json {words}")))).unwrap()
}

/// Of the first variant that has it.
fn at<'a>(annotation: &'a Value, kernel: &str, offset: i64) -> &'a Value {
    let instructions = annotation["instructions"].as_array().unwrap();
    instructions.iter().find(|row| row["kernel"] == kernel && row["offset"] == offset).unwrap()
}

/// The values of these keys, for each item of a list.
fn picked(list: &Value, keys: &[&str]) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| Value::from_iter(keys.iter().map(|&key| item[key].clone())))
        .collect()
}
