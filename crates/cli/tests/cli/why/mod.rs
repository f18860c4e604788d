//! The critical path, idle GPUs, predictions, findings and steps.

mod findings;
pub(crate) mod machine;
mod paths;
mod programs;

use std::path::Path;

use lanescope_testkit::succeed;
use serde_json::Value;

use crate::harness::{Lab, sum};

fn ask(lab: &Lab, path: impl AsRef<Path>, flags: &str) -> Value {
    let mut command = lab.lanescope(format!("why --json {flags}").trim());
    let why: Value = serde_json::from_str(&succeed(command.arg(path.as_ref()))).unwrap();
    assert_eq!(sum(&why["critical_path"], "ns"), why["path_ns"], "the parts make up the whole");
    why
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The percentage of the path in the rows of `list` whose `key` is `value`.
fn percent(why: &Value, list: &str, key: &str, value: &str) -> f64 {
    let rows = why[list].as_array().unwrap().iter().filter(|row| row[key] == value);
    100.0 * rows.map(|row| number(&row["ns"])).sum::<f64>() / number(&why["path_ns"])
}

fn kinds(why: &Value) -> Vec<&str> {
    why["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_near(found: f64, truth: f64, within: f64) {
    assert!((found - truth).abs() <= within, "{found} is not within {within} of {truth}");
}
