//! Recordings that earlier versions wrote open whole, and the format's document lists what there is.

use lanescope_model::Table;
use lanescope_store::FORMAT_VERSION;
use lanescope_testkit::workspace;
use serde_json::{Value, json};

use crate::exports::{assert_pprof_agrees, assert_speedscope_agrees};
use crate::harness::{Lab, assert_whole, named, source, sum};

/// Each was recorded on an H100: `features` to its end, and `killed spin` with the recorder killed too.
#[test]
fn each_format_version_opens_as_tables_and_as_a_journal() {
    let lab = Lab::new();
    for version in 1..=FORMAT_VERSION {
        let report = lab.report(source(&format!("recordings/v{version}-tables.lanescope")));
        assert_whole(&report);
        let figures = ["kernel_count", "copy_count", "memset_count", "peak_memory_bytes"]
            .map(|key| &report["gpu"][key]);
        assert_eq!(json!(figures), json!([8, 4, 3, 60 << 20]));
        assert_eq!(
            named(&report["ranges"], "capture")["gpu_ns"],
            named(&report["kernels"], "captured()")["total_ns"]
        );

        let report = lab.report(source(&format!("recordings/v{version}-journal.lanescope")));
        let figures =
            [&report["complete"], &report["gpu"]["kernel_count"], &report["gpu"]["unfinished_launches"]];
        assert_eq!(json!(figures), json!([false, 1000, 11]));
        assert_eq!(named(&report["unfinished"], "spinner(unsigned int*)")["state"], "unfinished");
    }
}

/// Three steps of `train_step.py` on an H100, whose lines 71, 73 and 75 are the three parts of a step.
#[test]
fn a_real_training_run_has_each_part_of_a_step_under_its_line() {
    let (lab, path) = (Lab::new(), source("recordings/v1-stacks.lanescope"));
    let report = lab.report(&path);
    assert_whole(&report);
    let is_users = |line: &&Value| line["file"].as_str().unwrap().ends_with("/train_step.py");
    let lines = Vec::from_iter(report["lines"].as_array().unwrap().iter().filter(is_users));
    let gpu_ns = |number: i64| &lines.iter().find(|line| line["line"] == number).unwrap()["gpu_ns"];
    for (range, line) in [("forward", 71), ("backward", 73), ("optimizer", 75)] {
        let range = named(&report["ranges"], range);
        assert_eq!((&range["gpu_ns"], &range["estimated_gpu_ns"]), (gpu_ns(line), &json!(0)));
    }
    let all_ns = sum(&report["kernels"], "total_ns") + sum(&report["copies"], "total_ns");
    assert_eq!(gpu_ns(100), all_ns);
    std::os::unix::fs::symlink(path, lab.path("out")).unwrap();
    assert_pprof_agrees(&lab, "out");
    assert_speedscope_agrees(&lab, "out");
}

/// An import of `traces/csv`, `traces/thread_trace`, `traces/pytorch.json` and `divergent.cubin`.
#[test]
fn an_import_keeps_its_counters_waves_and_code() {
    let (lab, path) = (Lab::new(), source("recordings/v1-imported.lanescope"));
    let report = lab.report(&path);
    let figures = [
        &report["complete"],
        &report["gpu"]["kernel_count"],
        &named(&report["counters"], "SQ_WAVES")["total"],
    ];
    assert_eq!(json!(figures), json!([true, 2, 4.25]));
    assert_eq!(report["thread_trace"], lab.report(source("traces/thread_trace"))["thread_trace"]);
    let query = "select i.text, i.line, f.code from instructions i join gpu_functions f on f.id = i.function
        where f.name = 'chase' and i.address = 256";
    let load = &lab.sql(&path, query)[0];
    assert_eq!(json!([load[0], load[1]]), json!(["LDG.E R11, desc[UR6][R2.64]", 47]));
    assert!(lanescope_store::CodeFolder::of(&path).load(load[2].as_str().unwrap()).is_ok());
}

/// Two runs of `replay/counters.c`: an H100's streamed counters, and then made-up ones at launches.
#[test]
fn counters_keep_their_variants_samples_and_the_users_metrics() {
    let report = Lab::new().report(source("recordings/v1-counters.lanescope"));
    assert_whole(&report);
    let kernel = named(&report["measured_kernels"], "fma_stream");
    let figures =
        [&kernel["launches"], &kernel["dispatches"], &kernel["registers"], &kernel["metrics"]["gib"]];
    assert_eq!(json!(figures), json!([4, 3, 16, 0.5]));
    assert_eq!(named(&report["skipped_kernels"], "ncclDevKernel_AllReduce")["count"], 4);
    assert_eq!(report["streamed"]["gpus"][0]["metrics"]["dram_read_bytes"], 86_528_666_624.0);
}

/// `programs/steered.c` on the stand-in: paused once, hung in a kernel, and killed with its flight recorder.
#[test]
fn a_flight_recorders_segments_keep_its_pause_and_its_standstill() {
    let (lab, path) = (Lab::new(), source("recordings/v1-flight.lanescope"));
    let report = lab.report(&path);
    let (thread, stream) = (&report["standstill"]["threads"][0], &report["standstill"]["streams"][0]);
    assert_eq!(json!([report["paused_ns"], report["gpu"]["kernel_count"]]), json!([106_659_838, 1]));
    assert_eq!(
        json!([
            thread["wait"],
            thread["ranges"],
            thread["stack"][1]["function"],
            stream["name"],
            stream["count"]
        ]),
        json!(["cuCtxSynchronize", ["step"], "obey", "spin", 2])
    );
    assert_eq!(
        json!(lab.sql(&path, "select name from ranges order by start_ns")),
        json!([["before"], ["step"]])
    );
}

/// `workloads/cpu/ring.c` on four ranks, under Slurm and MPICH.
#[test]
fn a_jobs_recording_keeps_its_ranks_and_their_messages() {
    let report = Lab::new().report(source("recordings/v1-job.lanescope"));
    assert_eq!(json!([report["rank_count"], report["findings"][0]["kind"]]), json!([4, "straggler"]));
    assert_eq!(report["traffic"][3], json!({"from": 3, "to": 0, "bytes": 409_600, "count": 50}));
}

#[test]
fn the_document_lists_every_table_and_column() {
    let document = std::fs::read_to_string(workspace().join("docs/format.md")).unwrap();
    for schema in Table::ALL.iter().map(|table| table.schema()) {
        let line = document
            .lines()
            .find(|line| line.starts_with(&format!("| `{}` |", schema.name)))
            .expect(schema.name);
        let is_listed = |name: &&str| {
            line.contains(&format!("`{name}`")) || ["id", "track", "start_ns", "duration_ns"].contains(name)
        };
        let unlisted: Vec<_> =
            schema.columns.iter().map(|column| column.name).filter(|name| !is_listed(name)).collect();
        assert_eq!(unlisted, [""; 0], "{}", schema.name);
    }
}
