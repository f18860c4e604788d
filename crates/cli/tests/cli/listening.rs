//! What a callback gets from each kind of filter, on the stand-ins: see `programs/listener.c`.

use lanescope_agent::abi::*;
use lanescope_testkit::{compiler, succeed, workspace};
use serde_json::{Value, json};

use crate::counters::recorded::Gpu;
use crate::harness::{LANESCOPE, Lab, assert_fails, source};
use crate::inside_kernels::recorded::{CHASE_WARP_LOADS, Divergent};
use crate::inside_kernels::thread_trace::{STEPS, WARPS, stand_in};
use crate::steering::build_driver;

/// `with` has the stand-in that it plays.
fn build(lab: &Lab, with: &str) {
    succeed(&mut lab.lanescope("sdk sdk"));
    let mut compiler = compiler();
    compiler.current_dir(lab.path("")).args(["-Isdk/include", "-Wl,--no-as-needed", with]);
    compiler.arg("-I").arg(workspace().join("examples"));
    lab.build(compiler, &source("programs/listener.c"), "listener");
}

fn command(lab: &Lab, words: &[&str], filters: &[(u32, u32)]) -> std::process::Command {
    let mut command = lab.command(words[0]);
    let filters = String::from_iter(filters.iter().map(|(kind, flags)| format!("{kind}:{flags} ")));
    command.args(&words[1..]).env("FILTERS", filters).env("LD_LIBRARY_PATH", lab.path(""));
    let library = lab.path("sdk/lib/liblanescope.so.1");
    if words[0] != LANESCOPE {
        command.env("CUDA_INJECTION64_PATH", &library).env("NVTX_INJECTION64_PATH", &library);
    }
    command
}

fn records(lab: &Lab, kind: u32) -> Vec<Value> {
    let text = std::fs::read_to_string(lab.path("records")).unwrap();
    let all = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.inspect(|record| assert_eq!(record["lost"], 0)).filter(|record| record["kind"] == kind).collect()
}

fn sum<'a>(records: impl IntoIterator<Item = &'a Value>, key: &str) -> f64 {
    records.into_iter().map(|record| record[key].as_f64().unwrap()).sum()
}

#[test]
fn calls_and_kernels_have_stacks_and_under_record_there_are_samples_and_waits() {
    let lab = Lab::new();
    let Some(_) = build_driver(&lab, None) else { return };
    build(&lab, "-DOWN_PLAY");
    let traced =
        [FILTER_RANGES, FILTER_API_TRACE, FILTER_TIMESTAMPS, FILTER_CALL_STACKS].map(|kind| (kind, 0));
    succeed(&mut command(&lab, &["./listener"], &traced));
    let (calls, kernels) = (records(&lab, RECORD_CALL), records(&lab, RECORD_KERNEL));
    let names = Vec::from_iter(calls.iter().map(|call| &call["name"]));
    assert_eq!(names, ["cuLaunchKernel", "cuLaunchKernel", "cuLaunchKernel", "cuCtxSynchronize"]);
    assert_eq!(kernels.len(), 3);
    for (kernel, call) in kernels.iter().zip(&calls) {
        assert!(kernel["id"] == call["id"] && kernel["range"] == "work", "{kernel} {call}");
        assert!(kernel["module"].as_str().unwrap().ends_with("/listener"), "{kernel}");
    }

    let sampled = [FILTER_RANGES, FILTER_CPU_SAMPLES, FILTER_WAITS].map(|kind| (kind, 0));
    assert_fails(&command(&lab, &["./listener"], &sampled).output().unwrap(), 1, "lanescope record");
    succeed(&mut command(&lab, &[LANESCOPE, "record", "-qo", "out", "./listener"], &sampled));
    let samples = records(&lab, RECORD_CPU_SAMPLE);
    let in_work = samples.iter().filter(|it| it["range"] == "work" && it["module"] != "");
    assert!(sum(in_work, "ns") > 50e6, "{samples:?}");
    let waits = records(&lab, RECORD_WAIT);
    assert!(
        waits.iter().any(|wait| wait["name"] == "usleep" && wait["ns"].as_f64() >= Some(20e6)),
        "{waits:?}"
    );
}

#[test]
fn exact_samples_have_their_ranges_and_lanes_their_counts() {
    let Some(Divergent { lab, .. }) = Divergent::new() else { return };
    build(&lab, "libcupti.so.13");
    succeed(&mut command(&lab, &["./listener", "3"], &[(FILTER_RANGES, 0), (FILTER_PC_SAMPLING, EXACT)]));
    let samples = records(&lab, RECORD_PC_SAMPLE);
    let of_chase =
        |range| sum(samples.iter().filter(|it| it["name"] == "chase" && it["range"] == range), "count");
    let [in_steps, in_warm_up, outside] = ["step", "warm-up", ""].map(of_chase);
    assert!(
        (1.8..2.2).contains(&(in_steps / in_warm_up)) && outside == 0.0,
        "{in_steps} {in_warm_up} {outside}"
    );
    assert!(samples.iter().all(|it| it["instruction"] == 0 || it["id"] != 0));

    succeed(&mut command(&lab, &["./listener", "3"], &[(FILTER_LANES, 0)]));
    let counts = records(&lab, RECORD_INSTRUCTION_COUNT);
    let has = |key: &str, value: Value| counts.iter().any(|it| it["name"] == "chase" && it[key] == value);
    assert!(has("count", json!(3 * CHASE_WARP_LOADS)) && has("value", json!(8.0)), "{counts:?}");
}

#[test]
fn a_thread_trace_has_each_warp_and_its_masks() {
    let Some(Divergent { lab, .. }) = stand_in() else { return };
    build(&lab, "libsanitizer-public.so");
    succeed(&mut command(&lab, &["./listener", "2"], &[(FILTER_THREAD_TRACE, 0)]));
    let (waves, steps) = (records(&lab, RECORD_WAVE), records(&lab, RECORD_WAVE_STEP));
    assert_eq!([waves.len() as i64, steps.len() as i64], [WARPS, WARPS * STEPS]);
    let stores = steps.iter().filter(|step| step["detail"] == "global store" && step["mask"] == 0xff);
    assert!(stores.count() as i64 == WARPS && waves.iter().all(|wave| wave["name"] == "chase"));
}

#[test]
fn streamed_counters_are_the_captures() {
    let Some(Gpu { lab, cupti }) = Gpu::new() else { return };
    build(&lab, "libcupti.so.13");
    let mut listener = command(&lab, &["./listener", "stream"], &[(FILTER_STREAMING_COUNTERS, 0)]);
    succeed(listener.env("COUNTERS", "dram__bytes_read.sum").env("REAL_CUPTI", cupti));
    let capture = std::fs::read_to_string(lab.path("divergent_stream")).unwrap();
    let samples = capture.lines().filter_map(|line| line.strip_prefix("sample "));
    let read: f64 = samples.map(|line| line.split(' ').nth(2).unwrap().parse::<f64>().unwrap()).sum();
    let found = records(&lab, RECORD_COUNTER_SAMPLE);
    assert!(read > 0.0 && found.iter().all(|it| it["name"] == "dram__bytes_read.sum" && it["ns"] != 0));
    assert_eq!(sum(&found, "value"), read);
}
