//! What each format gives.

use lanescope_store::Recording;
use lanescope_testkit::succeed;
use serde_json::json;

use super::{built, trace};
use crate::harness::{Lab, assert_warns, assert_whole, named};

const THE_RUN: [&str; 10] = [
    "pytorch.json",
    "jax.json",
    "rocprof_v1.json",
    "rocprofv3.json",
    "csv",
    "nsys.sql",
    "rocpd.sql",
    "rpd.sql",
    "rocprof_v1.sql",
    "perfetto.textproto",
];

#[test]
fn one_run_gives_the_same_rows_in_every_format() {
    let lab = Lab::new();
    for (name, path) in THE_RUN.iter().filter_map(|name| Some((name, built(&lab, name)?))) {
        let work = "select w.name, w.start_ns, w.duration_ns, w.device, w.pid, w.range_names like 'step%', c.start_ns, c.end_ns, c.tid
            from (select name, start_ns, duration_ns, device, pid, range_names, launch from kernels union all
                  select direction, start_ns, duration_ns, device, pid, range_names, launch from copies) w
            join (select id, start_ns, end_ns, tid from calls union all select id, start_ns, end_ns, tid from ranges) c on c.id = w.launch
            order by 2";
        let expected = json!([
            ["gemm(float*)", 3_000_000, 2_000_000, 1, 100, 1, 2_000_000, 2_500_000, 100],
            ["host_to_device", 6_000_000, 1_000_000, 1, 100, 1, 5_500_000, 8_000_000, 100],
        ]);
        assert_eq!(lab.sql(&path, work), expected, "{name}");
        let sizes = lab.sql(&path, "select grid_x, block_x, (select bytes from copies) from kernels");
        let expected = match *name {
            "csv" | "rocprof_v1.json" => json!([[4, 64, null]]),
            "rocprof_v1.sql" => json!([[0, 0, null]]),
            _ => json!([[4, 64, 4096]]),
        };
        assert_eq!(sizes, expected, "{name}");
        let report = lab.report(&path);
        assert_eq!(
            (&report["complete"], &named(&report["ranges"], "step")["total_ns"]),
            (&json!(true), &json!(8_000_000)),
            "{name}"
        );
    }
}

#[test]
fn no_environment_reaches_a_recording_or_an_export() {
    let lab = Lab::new();
    for path in THE_RUN.iter().filter_map(|name| built(&lab, name)) {
        succeed(lab.lanescope("import --force -o out").arg(&path));
        let names = Recording::open(&lab.path("out")).unwrap().catalog().all_names();
        let mut written =
            format!("{names:?}{}", std::fs::read_to_string(lab.path("out/parts/0/part.json")).unwrap());
        written.extend(
            ["perfetto", "csv", "folded", "firefox"]
                .map(|format| succeed(&mut lab.lanescope(&format!("export out -o - --format {format}")))),
        );
        assert!(
            written.contains("gemm") && !written.contains("hunter2") && !written.contains("API_TOKEN"),
            "{path:?}"
        );
    }
}

#[test]
fn pytorch_gives_stacks_collectives_graphs_and_the_backward_pass_under_its_range() {
    let (lab, path) = (Lab::new(), trace("training.json"));
    let stack = "step;<built-in method run_backward of Engine object>;(thread pt_autograd_0);\
        autograd::engine::evaluate_function: MmBackward0;record_param_comms";
    let kernel =
        lab.sql(&path, "select start_ns, duration_ns, stack_text from kernels where name like 'nccl%'");
    assert_eq!(kernel, json!([[1_712_195_495_519_690_047i64, 30_500, stack]]));
    assert_eq!(
        lab.sql(&path, "select name, bytes, group_size from collectives"),
        json!([["allreduce", 512, 2]])
    );
    assert_eq!(
        lab.sql(&path, "select shapes, types from operator_inputs"),
        json!([["[[8, 4]]", "[\"float\"]"]])
    );
    assert_eq!(lab.sql(&path, "select stream from calls where role = 'synchronize'"), json!([[7]]));

    let report = lab.report(&path);
    let (gpu, backward) = (&report["gpu"], named(&report["ranges"], "backward"));
    assert_eq!(json!([backward["gpu_ns"], backward["estimated_gpu_ns"]]), json!([30_500, 30_500]));
    let figures = [
        "graph_node_count",
        "work_without_launch",
        "compute_ns",
        "exposed_communication_ns",
        "peak_memory_bytes",
    ];
    assert_eq!(json!(figures.map(|key| &gpu[key])), json!([2, 1, 7_000, 30_500, 512]));
    // The line's 1,000 µs hold 20 of `__enter__`, 500 of `run_backward` and 30 of calls, and autograd's thread once.
    let step = named(&report["functions"], "step");
    assert_eq!(
        json!([step["real_time_ns"], step["self_real_time_ns"], step["self_ns"]]),
        json!([1_000_000, 450_000, null])
    );
}

#[test]
fn other_chrome_traces_give_ranges_marks_and_counters() {
    let (lab, path) = (Lab::new(), trace("generic.json"));
    let query = "select r.name, r.start_ns / 1000, r.end_ns / 1000, p.name, r.kind, r.unfinished from ranges r left join ranges p on p.id = r.parent order by 2";
    let expected = json!([
        ["outer", 10, 50, null, "stacked", 0],
        ["request", 15, 70, "outer", "free", 0],
        ["inner", 20, 30, "outer", "stacked", 0],
        ["never ends", 60, 70, null, "stacked", 1],
    ]);
    assert_eq!(lab.sql(&path, query), expected);
    let report = lab.report(&path);
    assert_whole(&report);
    assert_eq!(
        json!([report["marks"][0]["name"], named(&report["metrics"], "loss")["max"]]),
        json!(["tick", 0.25])
    );
    assert_eq!(report["imported"]["left_out"], json!({"events of phase `O`": 1}));
    let folded = lanescope_testkit::succeed(lab.lanescope("export --format folded -o -").arg(&path));
    assert!(folded.contains("outer 30000\n") && folded.contains("outer;inner 10000\n"), "{folded}");
}

#[test]
fn counters_and_samples_join_their_kernel_and_a_serialized_pass_has_no_idle_time() {
    let lab = Lab::new();
    for name in ["csv", "rocprofv3.json", "rocpd.sql"] {
        let path = built(&lab, name).unwrap();
        let counters = lab
            .sql(&path, "select kernel, dispatch, value, duration_ns from counters where name = 'SQ_WAVES'");
        assert_eq!(counters, json!([["gemm(float*)", 1, 4.25, 2_000_000]]), "{name}");
        let report = lab.report(&path);
        assert_eq!(
            json!([report["gpu"]["kernel_count"], report["gpu"]["idle_ns"], report["gpus"][0]["name"]]),
            json!([1, null, "Made-up GPU (gfx90a)"])
        );
        assert_warns(&report, "one at a time");
        if name != "rocpd.sql" {
            let samples = lab.sql(&path, "select kernel, text, file, line, mask_high, mask_low, issued, stall, category from pc_samples order by start_ns");
            let expected = json!([
                [
                    "gemm(float*)",
                    "s_waitcnt vmcnt(0)",
                    "/src/gemm.hip",
                    12,
                    1i64 << 31,
                    0,
                    0,
                    "waitcnt",
                    "no_inst"
                ],
                ["gemm(float*)", "v_add_f32 v0, v0, v1", null, null, 0, 255, 1, null, "valu"],
            ]);
            assert_eq!((samples, &report["gpu"]["pc_samples"]), (expected, &json!(2)), "{name}");
        }
    }
    assert_eq!(
        lab.sql(trace("csv"), "select device, bytes from allocations order by start_ns"),
        json!([[1, 4096], [1, -4096]])
    );
    assert_eq!(
        lab.sql(trace("pmc_perf.csv"), "select name, value from counters order by 1"),
        json!([["SQ_WAVES", 4.0], ["TCC_HIT[3]", 2.5]])
    );
    lab.write("edited.csv", std::fs::read_to_string(trace("pmc_perf.csv")).unwrap().replace("2.5", "n/a"));
    assert_eq!(lab.report("edited.csv")["imported"]["left_out"], json!({"counters with no value": 1}));
}

#[test]
fn what_a_file_does_not_measure_is_null() {
    let gpu = &Lab::new().report(trace("csv/100_memory_copy_trace.csv"))["gpu"];
    assert_eq!(json!([gpu["copy_count"], gpu["kernel_count"], gpu["pc_samples"]]), json!([1, null, null]));
}

#[test]
fn nsys_gives_samples_whole_graphs_and_operators_without_their_serial_numbers() {
    let lab = Lab::new();
    let path = built(&lab, "nsys.sql").unwrap();
    assert_eq!(
        lab.sql(&path, "select stack_text, weight_ns, range_name from samples where kind = 'cpu'"),
        json!([["main;spin", 1_000_000, "step"]])
    );
    let ranges = lab.sql(&path, "select name, domain, external_id, unfinished from ranges order by start_ns");
    assert_eq!(
        ranges,
        json!([["step", "mine", null, 0], ["aten::mm", "operator", 12, 0], ["never ends", null, null, 1]])
    );
    let report = lab.report(&path);
    assert_eq!(
        json!([report["gpu"]["whole_graph_ns"], named(&report["calls"], "cudaLaunchKernel")["count"]]),
        json!([300_000, 1])
    );
    assert_eq!(report["gpus"].as_array().unwrap().len(), 1, "a synchronisation's GPU is its stream's");
    assert_eq!(report["imported"]["left_out"], json!({"rows of `SCHED_EVENTS`": 2}));
}

#[test]
fn omnitraces_stray_zero_costs_nothing() {
    let lab = Lab::new();
    let Some(path) = built(&lab, "perfetto.textproto") else { return };
    let whole = std::fs::read(&path).unwrap();
    lab.write("stray", [&whole[..], &[0], b"\x0a\x02\x50\x01"].concat());
    let report = lab.report("stray");
    assert_whole(&report);
    assert_eq!(
        json!([report["gpu"]["kernel_count"], named(&report["metrics"], "GPU Power (watts)")["max"]]),
        json!([1, 0.5])
    );
}

#[test]
fn a_thread_trace_gives_totals_and_exports_as_a_timeline_of_waves() {
    let lab = Lab::new();
    // One of its files stands for the folder.
    for path in [trace("thread_trace"), trace("thread_trace/ui_output_agent_1_dispatch_7/code.json")] {
        let report = lab.report(&path);
        assert_eq!(
            report["thread_trace"],
            json!({"waves": 2, "hits": 4, "latency_cycles": 98, "stall_cycles": 80, "idle_cycles": 4})
        );
        assert_eq!(
            report["imported"]["left_out"],
            json!({"traced waves whose files are not in the folder": 1})
        );
        let query =
            "select w.name, w.dispatch, w.start_ns, w.processor, i.text, i.line, i.category, i.stall_cycles
            from waves w left join wave_instructions i on i.wave = w.id order by 3, i.start_ns";
        let expected = json!([
            ["gemm(float*)", 7, 100, 3, "s_waitcnt vmcnt(0)", 12, "immediate", 40],
            ["gemm(float*)", 7, 100, 3, "s_endpgm", null, "message", 0],
            ["gemm(float*)", 7, 300, 3, null, null, null, null],
        ]);
        assert_eq!(lab.sql(&path, query), expected);
    }
    succeed(lab.lanescope("export --format perfetto -o waves").arg(trace("thread_trace")));
    if let Some(found) = lab.other_reader(&["perfetto", "waves"]) {
        assert_eq!(
            json!([found["counts"], found["tracks"]]),
            json!([{"wave": 2, "instruction": 2}, ["SE 00 CU 03 SIMD 1 slot 02", "dispatch 7"]])
        );
    }
}

/// The recording is of a real training run on an H100.
#[test]
fn our_own_perfetto_export_comes_back_with_the_same_kernels() {
    let (lab, recording) = (Lab::new(), crate::harness::source("recordings/v1-stacks.lanescope"));
    succeed(lab.lanescope("export --format perfetto -o exported").arg(&recording));
    let query = "select k.name, k.start_ns, k.duration_ns, k.stream, c.name from kernels k join calls c on c.id = k.launch order by 2";
    let kernels = lab.sql(&recording, query);
    assert!(kernels.as_array().unwrap().len() > 500 && kernels == lab.sql("exported", query));
}

#[test]
fn gpu_work_that_comes_before_its_gpus_name_is_warned_of() {
    let lab = Lab::new();
    let mut file: serde_json::Value = serde_json::from_str(&super::text_of("rocprof_v1.json")).unwrap();
    file["traceEvents"].as_array_mut().unwrap().sort_by_key(|event| event["ph"] == "M");
    lab.write("late.json", file.to_string());
    assert_warns(&lab.report("late.json"), "some GPU work is shown as host ranges");
}
