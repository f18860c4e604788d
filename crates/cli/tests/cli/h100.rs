//! Recordings of `workloads/cuda` that were made on an H100, without the samples and waits of Python's start.

use lanescope_testkit::succeed;
use serde_json::{Value, json};

use crate::harness::{Lab, source};

/// The workload, its finding and line, and the nanoseconds that a step of the fixed program took with no profiler.
const FAULTS: [(&str, &str, u32, f64); 6] = [
    ("launches", "launch_bound", 54, 687_888.0),
    ("item", "synchronization", 75, 13_232_750.0),
    ("loader", "input", 89, 8_053_801.0),
    ("pageable", "pageable_copies", 106, 8_503_238.0),
    ("empty_cache", "allocation", 119, 7_938_203.0),
    ("journal", "file_io", 135, 7_982_693.0),
];

fn report(name: &str) -> Value {
    Lab::new().report(source(&format!("recordings/h100/{name}.lanescope")))
}

fn share_off(found: &Value, truth: f64) -> f64 {
    (found.as_f64().unwrap() / truth - 1.0).abs()
}

#[test]
fn each_planted_fault_is_the_top_finding_and_its_fix_is_predicted() {
    for (name, kind, line, fixed_step_ns) in FAULTS {
        let (faulty, fixed) = (report(name), report(&format!("{name}-fixed")));
        let (top, steps) = (&faulty["findings"][0], faulty["judged"]["steps"].as_f64().unwrap());
        assert_eq!(json!([top["kind"], top["line"]]), json!([kind, line]), "{name}");
        let off = share_off(&top["predicted_ns"], steps * fixed_step_ns);
        assert!(off < 0.1, "{name} is {off} off");
        assert!(fixed["findings"].as_array().unwrap().iter().all(|it| it["kind"] != kind), "{name}");
    }
}

#[test]
fn a_steps_range_holds_its_backward_pass_which_another_thread_runs() {
    let mut command = Lab::new().lanescope("why --json --step 11");
    let printed = succeed(command.current_dir(source("recordings/h100")).arg("item.lanescope"));
    let why: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(why["ranges"][0], json!({ "name": "step", "ns": why["path_ns"] }));
}

/// The truths are the sizes that `roofs.py` printed, over its own times with no profiler.
#[test]
fn a_product_is_bound_by_compute_though_shared_memory_is_as_busy() {
    let report = report("roofs");
    let [product, copy] = &report["measured_kernels"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(json!([product["bound"]["kind"], copy["bound"]["kind"]]), json!(["compute", "memory"]));
    assert!(product["metrics"]["l1_percent"].as_f64() > product["bound"]["percent"].as_f64());
    assert!(share_off(&product["metrics"]["flops_per_second"], 1_099_511_627_776.0 / 1.415616e-3) < 0.05);
    assert!(share_off(&copy["metrics"]["dram_bandwidth"], 2_147_483_648.0 / 0.712032e-3) < 0.05);
}

/// Two ranks of `collectives.py` share the GPU, and the second is late.
#[test]
fn nccls_sums_have_their_sizes_and_their_straggler() {
    let report = report("collectives");
    let (sums, communication) = (&report["collectives"][0], &report["communication"]);
    assert_eq!(json!([sums["name"], sums["count"], sums["bytes"]]), json!(["ncclAllReduce", 20, 80_000_000]));
    assert_eq!(json!([communication["matched"], communication["unmatched_kernels"]]), json!([10, 0]));
    let waiting_ns = |rank: usize| report["ranks"][rank]["gpu_waiting_ns"].as_u64().unwrap();
    assert!(waiting_ns(0) > 10 * waiting_ns(1));
}
