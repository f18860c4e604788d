//! The real library, recorder and report, on a stand-in for the GPU: see `replay/counters.c`.

use std::process::Output;

use lanescope_testkit::{Cuda, succeed};
use serde_json::{Value, json};

use crate::harness::{Lab, assert_fails, assert_warns, assert_whole, named, printed};
use crate::inside_kernels::recorded::{Divergent, SAMPLES};
use crate::replay::{build_player, unpacked};

const STREAM: &str = "--stream-counters dram_percent,instructions --stream-interval 100us";

pub(crate) struct Gpu {
    pub(crate) lab: Lab,
    pub(crate) cupti: std::path::PathBuf,
}

impl Gpu {
    pub(crate) fn new() -> Option<Self> {
        let (cuda, lab) = (Cuda::find("13.0")?, Lab::new());
        build_player(&cuda, &lab, "replay/counters.c");
        let cupti = cuda.file(&["lib/libcupti.so.13"]);
        for name in ["libnvperf_host.so", "libnvperf_target.so"] {
            std::os::unix::fs::symlink(cupti.with_file_name(name), lab.path(name)).unwrap();
        }
        lab.write("divergent_stream", unpacked("divergent_stream"));
        Some(Self { lab, cupti })
    }

    fn run(&self, words: &str, way: &str) -> Output {
        let mut command = self.lab.lanescope(&format!("record -o out --force {words}"));
        command.env("LD_LIBRARY_PATH", self.lab.path("")).env("LANESCOPE_CLOCK", "monotonic");
        command.env("REAL_CUPTI", &self.cupti).env("STAND_IN", way).output().unwrap()
    }

    /// What the program printed, and the report.
    pub(crate) fn record(&self, words: &str, way: &str) -> (String, Value) {
        let output = self.run(words, way);
        assert_eq!(output.status.code(), Some(if words.ends_with("kill") { 137 } else { 0 }), "{output:?}");
        (String::from_utf8(output.stdout).unwrap(), self.lab.report("out"))
    }
}

fn assert_near(found: &Value, truth: f64, share: f64) {
    assert!((found.as_f64().unwrap() / truth - 1.0).abs() <= share, "{found} is not {truth}");
}

/// The stand-in's readings, worked out by hand.
fn assert_roofline(report: &Value, launches: u64) {
    let [chase, stream, gemm] =
        ["chase", "fma_stream", "gemm"].map(|name| named(&report["measured_kernels"], name));
    let bound = |kernel: &Value| json!([kernel["bound"]["kind"], kernel["bound"]["roof"]]);
    let expected = [
        json!(["latency", "dram_percent"]),
        json!(["memory", "dram_percent"]),
        json!(["compute", "tensor_percent"]),
    ];
    assert_eq!([chase, stream, gemm].map(bound), expected);
    assert_near(&stream["metrics"]["dram_bandwidth"], (2u64 << 28) as f64 / 200e-6, 1e-9);
    assert_near(&stream["metrics"]["fp32_flops"], (2u64 << 32) as f64, 0.0);
    assert_near(&stream["metrics"]["flops_per_byte"], 16.0, 0.0);
    assert_near(&gemm["metrics"]["flops_per_second"], 2.0 * 8192f64.powi(3) / 1.4e-3, 1e-9);
    assert_eq!(
        gemm["occupancy"],
        json!({"blocks_per_processor": 1, "possible_percent": 12.5, "limit": "registers_and_shared_memory"})
    );
    assert_eq!(
        [&gemm["launches"], &gemm["shared_bytes"], &gemm["grid"]],
        [&json!(2 * launches), &json!(200 << 10), &json!([2048, 1, 1])]
    );
    assert_eq!(
        report["skipped_kernels"][0],
        json!({"name": "ncclDevKernel_AllReduce", "count": launches, "cause": "it may wait for another GPU"})
    );
    assert_eq!(report["lost_records"], 0);
}

#[test]
fn kernel_replay_measures_a_few_launches_of_each_kernel_and_says_what_bounds_it() {
    let Some(gpu) = Gpu::new() else { return };
    let (output, report) = gpu.record("--counters roofline,gib=dram_bytes/(1024*1024*1024) ./play 10", "");
    assert_eq!(output, "measured=9 replayed=9\n");
    assert_roofline(&report, 10);
    assert_eq!(named(&report["measured_kernels"], "fma_stream")["metrics"]["gib"], 0.5);
    assert!(
        report["gpu"]["kernel_count"].is_null()
            && report["gpu"]["idle_ns"].is_null()
            && report["unfinished"] == json!([])
    );
    assert_warns(&report, "the GPU has no timeline; add --replay application");
    assert!(report["judged"].is_null() && report["steps"].is_null());
    let query = "select dispatch, range_name, value from counters c where kernel = 'fma_stream' and c.name like '%ffma_pred_on.sum' \
                 and launch in (select id from calls)";
    let count = (1u64 << 32) as f64;
    assert_eq!(
        gpu.lab.sql("out", query),
        json!([[2, "warm-up", count], [6, "step", count], [9, "step", count]])
    );

    let page = succeed(&mut gpu.lab.lanescope("report out"))
        + &succeed(&mut gpu.lab.lanescope("report out --counters"));
    let page = Vec::from_iter(page.split_whitespace()).join(" ");
    for words in [
        "fma_stream 200 µs 2.68 TB/s 42.9 T memory DRAM 80% 12% of 100%",
        "Your metrics gib gemm 0.745",
        "Bound: by compute: the tensor cores, at 91% of the peak",
        "only with fewer registers and less shared memory",
    ] {
        assert!(page.contains(words), "no {words} in {page}");
    }
    assert_roofline(&gpu.record("--counters roofline ./play 10 kill", "").1, 10);
    assert_roofline(&gpu.record("--counters roofline ./play 10", "nested").1, 10);
}

#[test]
fn application_replay_runs_no_kernel_twice_and_joins_the_runs_by_dispatch() {
    let Some(gpu) = Gpu::new() else { return };
    let (output, report) = gpu.record("--counters roofline --replay application ./play 4", "");
    let runs = Vec::from_iter(output.lines());
    assert!(
        runs.len() > 4
            && runs[0] == "measured=0 replayed=0"
            && runs[1..].iter().all(|run| *run == "measured=9 replayed=0"),
        "{runs:?}"
    );
    assert_roofline(&report, 4);
    assert_whole(&report);
    assert_eq!(report["gpu"]["kernel_count"], 20);
    let query = "select count(*), min(names), max(names), max(kernels) from \
                 (select count(distinct name) names, count(distinct kernel) kernels from counters group by dispatch)";
    let names = report["counters"].as_array().unwrap().len();
    assert_eq!(gpu.lab.sql("out", query), json!([[9, names, names, 1]]));

    let report = gpu.record("--counters fp32_flops --replay application ./play 4", "growing").1;
    assert_warns(&report, "the program's runs differed");
    assert_warns(&report, "the launches of chase went from 6 to 7");
}

#[test]
fn user_replay_takes_each_pass_from_another_launch_or_range() {
    let Some(gpu) = Gpu::new() else { return };
    let (output, report) = gpu.record("--counters roofline --replay user ./play 40", "");
    assert_eq!(printed(&output, "replayed"), 0.0);
    assert_roofline(&report, 40);
    assert_eq!(named(&report["measured_kernels"], "chase")["dispatches"], 3);
    // In rocprofv3's files, each of those launches is a dispatch.
    lanescope_testkit::succeed(&mut gpu.lab.lanescope("export out --format rocpd -o out.db"));
    assert_eq!(
        crate::rocprofv3::query(gpu.lab.path("out.db"), "select count(distinct dispatch_id) from kernels"),
        gpu.lab.sql("out", "select count(distinct launch) from counters")
    );

    // The patched counters need a pass, and the time another.
    let report = gpu.record("--counters fp32_percent --replay user --range step ./play 5", "").1;
    let dispatches = |name| &named(&report["measured_kernels"], name)["dispatches"];
    assert_eq!([dispatches("fma_stream"), dispatches("gemm")], [1, 2]);
    assert_eq!(gpu.lab.sql("out", "select distinct range_name from counters"), json!([["step"]]));

    let report = gpu.record("--counters roofline --replay user ./play 1", "").1;
    assert_warns(&report, "did not run in every pass");
    assert!(named(&report["measured_kernels"], "chase")["metrics"]["flops_per_second"].is_null());
    // Its first two passes have one kind of the tensor cores' operations, which is not their sum.
    let metrics = &named(&report["measured_kernels"], "gemm")["metrics"];
    assert!(metrics["tensor_fp8_flops"] == 0.0 && metrics["tensor_flops"].is_null(), "{metrics}");
}

#[test]
fn filters_choose_launches_and_what_is_skipped_is_listed() {
    let Some(gpu) = Gpu::new() else { return };
    let (output, report) = gpu.record("--counters dram_bytes --kernel fma --dispatches 2- ./play 10", "");
    assert_eq!((printed(&output, "measured"), &report["skipped_kernels"]), (9.0, &json!([])));
    assert_warns(&gpu.record("--counters dram_bytes --gpus 1 ./play 2", "").1, "no launch was measured");

    let report = gpu.record("--counters dram_bytes ./play 2", "graphs").1;
    let skipped = |name| {
        json!([
            named(&report["skipped_kernels"], name)["count"],
            named(&report["skipped_kernels"], name)["cause"]
        ])
    };
    assert_eq!(skipped("gemm"), json!([1, "a graph was being captured"]));
    assert_eq!(skipped("(graphs)"), json!([2, "a graph's kernels cannot be measured"]));
    assert_eq!(named(&report["measured_kernels"], "gemm")["launches"], 4);

    let (output, report) = gpu.record("--counters dram_bytes ./play 0", "shapes");
    assert_eq!((printed(&output, "measured"), &report["skipped_kernels"][0]["count"]), (64.0, &json!(6)));
}

#[test]
fn no_other_threads_launch_comes_into_a_measurement() {
    let Some(gpu) = Gpu::new() else { return };
    let (output, report) =
        gpu.record("--counters dram_bytes --kernel fma|gemm --dispatches 1- ./play 40", "threads");
    assert_eq!((printed(&output, "measured"), &report["skipped_kernels"]), (120.0, &json!([])));
}

#[test]
fn with_no_permission_there_is_the_remedy_and_a_timeline() {
    let Some(gpu) = Gpu::new() else { return };
    for flags in ["--counters roofline", STREAM] {
        let report = gpu.record(&format!("{flags} ./play 3"), "forbidden").1;
        assert_warns(&report, "NVreg_RestrictProfilingToAdminUsers=0");
        assert!(!report["warnings"].to_string().contains("filters"), "{report}");
        assert!(
            report["gpu"]["kernel_count"] == 15
                && report["gpu"]["idle_ns"].is_i64()
                && report["unfinished"] == json!([]),
            "{report}"
        );
    }
}

#[test]
fn each_pair_that_cannot_share_a_run_is_refused_by_name_before_the_program_runs() {
    let Some(gpu) = Gpu::new() else { return };
    let flags =
        ["--pc-sampling", "--lanes", "--thread-trace", "--counters=memory", "--stream-counters=memory"];
    for (index, first) in flags.iter().enumerate() {
        for second in &flags[index + 1..] {
            let [a, b] = [first, second].map(|flag| flag.split('=').next().unwrap());
            assert_fails(
                &gpu.run(&format!("{first} {second} ./play 1"), ""),
                1,
                &format!("{a} and {b} cannot share a run"),
            );
        }
    }
    assert_fails(&gpu.run("--lanes --replay user ./play 1", ""), 1, "are for --counters");
    assert_fails(
        &gpu.run("--counters dram__bytes_red.sum ./play 1", ""),
        2,
        "did you mean dram__bytes_read.sum?",
    );
    assert_fails(
        &gpu.run("--stream-counters memory --stream-interval 10us ./play 1", ""),
        2,
        "from 100us to 100ms",
    );

    let (output, report) = gpu.record("--stream-counters dram_bytes --stream-interval 100us --counters occupancy --replay application ./play stream", "");
    assert!(
        output.lines().count() == 2
            && report["streamed"].is_object()
            && report["measured_kernels"][0].is_object(),
        "{output}"
    );
}

/// `divergent` prints that `fma_stream` reads and writes this much.
const ARRAY_BYTES: f64 = (256 << 20) as f64;

#[test]
fn an_h100s_streamed_counters_give_each_kernel_and_range_its_bytes() {
    let Some(gpu) = Gpu::new() else { return };
    let report = gpu
        .record(
            &format!("{} ./play stream", STREAM.replace("instructions", "sm__inst_executed_realtime.sum")),
            "",
        )
        .1;
    assert_whole(&report);
    let capture = std::fs::read_to_string(gpu.lab.path("divergent_stream")).unwrap();
    let samples = Vec::from_iter(capture.lines().filter(|line| line.starts_with("sample")).skip(1));
    let read: f64 = samples.iter().map(|line| line.split(' ').nth(3).unwrap().parse::<f64>().unwrap()).sum();
    let streamed = &report["streamed"];
    assert_near(&streamed["gpus"][0]["metrics"]["dram_read_bytes"], read, 0.0);
    assert_near(&streamed["interval_ns"], 100_000.0, 0.01);
    let query =
        "select count(*), sum(value) from counter_samples where name = 'dram__bytes_read.sum' and device = 0";
    assert_eq!(gpu.lab.sql("out", query), json!([[samples.len(), read]]));

    // It is four intervals long, and has a neighbour's share at each end.
    let stream = named(&streamed["kernels"], "fma_stream");
    assert_near(&stream["metrics"]["dram_read_bytes"], 20.0 * ARRAY_BYTES, 0.15);
    assert_near(&stream["metrics"]["dram_write_bytes"], 20.0 * ARRAY_BYTES, 0.15);
    assert_eq!([&stream["estimated"], &named(&streamed["kernels"], "chase")["estimated"]], [true, false]);
    assert_eq!(stream["total_ns"], named(&report["kernels"], "fma_stream")["total_ns"]);
    let in_ranges = ["set-up", "step"]
        .map(|name| named(&streamed["ranges"], name)["metrics"]["dram_read_bytes"].as_f64().unwrap());
    assert_near(&json!(in_ranges[0] + in_ranges[1]), read, 0.001);

    succeed(&mut gpu.lab.lanescope("export out --format perfetto -o trace"));
    if let Some(trace) = gpu.lab.other_reader(&["perfetto", "trace"]) {
        assert!(trace["tracks"].to_string().contains("GPU 0 dram__bytes_read.sum"), "{trace}");
    }
}

#[test]
fn streamed_samples_that_are_lost_are_counted() {
    let Some(gpu) = Gpu::new() else { return };
    let report =
        gpu.record("--stream-counters dram_bytes --stream-interval 100us ./play stream", "overflow").1;
    assert_eq!(report["lost_records"], 100);
    assert_warns(&report, "give a longer --stream-interval");
}

#[test]
fn samples_from_a_further_run_are_set_against_the_first_runs_kernels() {
    let (Some(gpu), Some(sampled)) = (Gpu::new(), Divergent::new()) else { return };
    let second = format!("cd {} && LD_LIBRARY_PATH=$PWD exec ./play 20", sampled.lab.path("").display());
    gpu.lab.write("runs", format!("mkdir ran 2>/dev/null && exec ./play stream; {second}"));
    let flags = "--pc-sampling --stream-counters dram_bytes --stream-interval 100us --replay application";
    let report = gpu.record(&format!("{flags} sh runs"), "").1;
    assert_whole(&report);
    assert_eq!([&report["gpu"]["kernel_count"], &report["gpu"]["pc_samples"]], [41, SAMPLES]);
    assert!(named(&report["streamed"]["kernels"], "chase")["metrics"]["dram_bytes"].as_f64() > Some(0.0));
    let annotation = succeed(&mut gpu.lab.lanescope("annotate out --json"));
    assert_near(
        &serde_json::from_str::<Value>(&annotation).unwrap()["expected_samples"],
        SAMPLES as f64,
        0.1,
    );
}
