//! Made-up jobs of more ranks and hosts than can be run here.

#[path = "../../../examples/make_job/job.rs"]
pub(crate) mod job;

use job::{EVENTS_A_STEP, Job, LATENCY_NS, STRAGGLER, clock};
use lanescope_analysis::Frames;
use lanescope_store::Recording;
use lanescope_testkit::{succeed, tool, workspace};
use serde_json::{Value, json};

use super::{DELAYS, why};
use crate::harness::{LANESCOPE, Lab, assert_warns, named};

fn lab(job: &Job) -> Lab {
    let lab = Lab::new();
    job.write(&lab.path("out")).unwrap();
    lab
}

#[test]
fn shares_merge_to_what_the_whole_gives() {
    for has_gpus in [false, true] {
        let lab = lab(&Job { ranks: 80, ranks_on_a_host: 20, steps: 50, functions: 30, has_gpus });
        let (merged, recording) = (lab.report("out"), Recording::open(&lab.path("out")).unwrap());
        let whole = json!(lanescope_analysis::summarize(
            &recording,
            Frames::default(),
            &lanescope_analysis::metrics_of(&recording)
        ));
        // Both then have their floats read from text.
        let whole: Value = serde_json::from_str(&whole.to_string()).unwrap();
        assert!(
            merged["hints"].to_string().contains("in shares")
                && !whole["hints"].to_string().contains("in shares")
        );
        for (key, value) in whole
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| !["hints", "findings", "judged", "steps"].contains(&key.as_str()))
        {
            assert!(
                merged[key] == *value,
                "{key}: {:.600} is not {:.600}",
                merged[key].to_string(),
                value.to_string()
            );
        }
        assert_eq!(named(&merged["calls"], "MPI_Isend")["bytes"], 80 * 50 * 8192);
        std::fs::remove_dir_all(lab.path("out/parts/70")).unwrap();
        assert_warns(&lab.report("out"), "1 of 80 ranks are missing (70)");
    }
}

#[test]
fn drifting_clocks_are_aligned_within_their_stated_error() {
    let job = Job { ranks: 12, ranks_on_a_host: 2, steps: 300, functions: 1, has_gpus: false };
    let lab = lab(&job);
    let tables = ["calls", "messages", "waits", "samples", "ranges"]
        .map(|table| format!("(select count(*) from {table})"));
    assert_eq!(
        lab.sql("out", &format!("select {}", tables.join(" + "))),
        json!([[EVENTS_A_STEP * 12 * 300]])
    );
    let (delays, why) = (lab.sql("out", DELAYS), why(&lab, "out"));
    assert!(delays[0][0] == 12 * 300 && delays[0][1].as_i64() > Some(0), "{delays}");
    for (host, found) in (0..).zip(why["clocks"].as_array().unwrap()) {
        let [offset_ns, error_ns] = ["offset_ns", "error_ns"].map(|key| found[key].as_i64().unwrap());
        assert!(
            (clock(host, 10_000_000) + offset_ns - 10_000_000).abs() <= error_ns
                && error_ns < 10 * LATENCY_NS,
            "{found}"
        );
    }
    let lost_ns = why["straggler"]["lost_ns"].as_f64().unwrap();
    assert!(
        why["straggler_rank"] == STRAGGLER && (lost_ns / (270.0 * 4e6) - 1.0).abs() < 0.01,
        "{}",
        why["straggler"]
    );
    let finding: &Value = &why["findings"][0];
    assert!(
        finding["kind"] == "straggler" && (0.3..0.37).contains(&finding["gain"].as_f64().unwrap()),
        "{finding}"
    );
}

#[test]
fn dask_gives_the_same_json_even_when_a_worker_is_killed() {
    let Some(dask) = tool("dask") else { return };
    let lab = lab(&Job { ranks: 160, ranks_on_a_host: 4, steps: 50, functions: 30, has_gpus: true });
    lab.write("expected", succeed(&mut lab.lanescope("report out --json")));
    let mut python = lab.command(dask.join("bin/python").to_str().unwrap());
    python.env("PYTHONPATH", workspace().join("python")).env("LANESCOPE_COMMAND", LANESCOPE);
    python.env("RECORDING", "out").env("EXPECTED", "expected").env("PYTHONDONTWRITEBYTECODE", "1");
    succeed(python.arg(workspace().join("python/tests/test_dask.py")));
}
