//! Real captures from an H100, played through the real injected library, recorder and report.

use std::collections::HashMap;
use std::process::Command;

use lanescope_model::rows::{Call, Kernel, Role, Track};
use lanescope_testkit::{Cuda, compiler, succeed};
use serde_json::{Value, json};

use crate::harness::{Lab, assert_warns, assert_whole, named, source, sum};

/// Makes `./play` in the lab, with the stand-in for CUPTI and the driver.
pub(crate) fn build_player(cuda: &Cuda, lab: &Lab, stand_in: &str) {
    let mut library = cuda.compiler();
    library.args(["-shared", "-fPIC", "-Wl,-soname,libcupti.so.13"]);
    lab.build(library, &source(stand_in), "libcupti.so.13");
    std::os::unix::fs::symlink("libcupti.so.13", lab.path("libcuda.so.1")).unwrap();
    std::fs::write(
        lab.path("main.c"),
        "int play(int, char **); int main(int n, char **v) { return play(n, v); }",
    )
    .unwrap();
    succeed(cuda.compiler().current_dir(lab.path("")).args(["main.c", "libcupti.so.13", "-o", "play"]));
}

pub(crate) fn unpacked(capture: &str) -> String {
    succeed(Command::new("gzip").arg("-dc").arg(source(&format!("replay/captures/{capture}.gz"))))
}

struct Replay {
    lab: Lab,
    /// What the program printed, and the kernels' time as NVIDIA's own struct gave it.
    truth: HashMap<String, i64>,
}

impl Replay {
    fn of(capture: &str) -> Option<Self> {
        let (cuda, lab) = (Cuda::find("13.0")?, Lab::new());
        build_player(&cuda, &lab, "replay/stand_in.c");
        let text = unpacked(capture);
        std::fs::write(lab.path("capture"), &text).unwrap();
        let printed = text.lines().next().unwrap().split(' ').filter_map(|word| word.split_once('='));
        let pairs = printed.chain(
            text.lines().filter_map(|line| line.split_once(' ')).filter(|(kind, _)| *kind == "kernel_ns"),
        );
        Some(Self {
            lab,
            truth: pairs.filter_map(|(key, value)| Some((key.into(), value.parse().ok()?))).collect(),
        })
    }

    fn record(&self, words: &str, environment: &[(&str, &str)]) -> Value {
        let mut command = self.lab.lanescope(&format!("record -o out --force {words}"));
        // On this clock the capture's nanoseconds come through exactly.
        command
            .env("LD_LIBRARY_PATH", self.lab.path(""))
            .env("LANESCOPE_CLOCK", "monotonic")
            .envs(environment.iter().copied());
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(if words.ends_with("kill") { 137 } else { 0 }), "{output:?}");
        self.lab.report("out")
    }

    fn assert_totals(&self, report: &Value) {
        let gpu = &report["gpu"];
        let bytes = |name: &str| {
            sum(
                &report["copies"].as_array().unwrap().iter().filter(|c| c["name"] == name).cloned().collect(),
                "bytes",
            )
        };
        for (key, found) in [
            ("kernels", gpu["kernel_count"].as_i64().unwrap()),
            ("kernel_ns", gpu["kernel_ns"].as_i64().unwrap()),
            ("memcpys", gpu["copy_count"].as_i64().unwrap()),
            ("memsets", gpu["memset_count"].as_i64().unwrap()),
            ("nvtx_ranges", sum(&report["ranges"], "count")),
            ("h2d_bytes", bytes("host to device")),
            ("d2h_bytes", bytes("device to host")),
            ("d2d_bytes", bytes("device to device")),
            ("memset_bytes", bytes("memset")),
        ] {
            assert_eq!(found, self.truth.get(key).copied().unwrap_or(0), "{key}");
        }
    }

    /// Exports `out`, and compares what Perfetto's schema, and its engine if we have it, find there.
    fn assert_export_matches(&self, report: &Value) {
        succeed(&mut self.lab.lanescope("export out --format perfetto -o trace"));
        let (kernels, calls) = (sum(&report["kernels"], "count"), sum(&report["calls"], "count"));
        let (ranges, copies) =
            (sum(&report["ranges"], "count"), report["gpu"]["copy_count"].as_i64().unwrap());
        if let Some(trace) = self.lab.other_reader(&["perfetto", "trace"]) {
            let counts = ["kernel", "call", "range", "copy"]
                .map(|category| trace["counts"][category].as_i64().unwrap_or(0));
            assert_eq!(
                (counts, &trace["kernels_with_arrows"]),
                ([kernels, calls, ranges, copies], &json!(kernels))
            );
            assert!(trace["tracks"].to_string().contains("GPU 0 stream"));
        }
        // A program that runs SQL on a trace with Perfetto's trace processor, and prints CSV.
        let Ok(engine) = std::env::var("PERFETTO_QUERY") else { return };
        let of =
            |what, category| format!("(select ifnull({what}, 0) from slice where category = '{category}')");
        let columns = [
            of("count(*)", "kernel"),
            of("count(*)", "call"),
            of("count(*)", "range"),
            of("count(*)", "copy"),
            of("sum(dur)", "kernel"),
        ];
        let errors = "(select count(*) from stats where severity in ('error', 'data_loss') and value > 0)";
        let sql = format!("select {}, {errors}", columns.join(", "));
        let found = succeed(self.lab.command("node").args([&engine, "trace", &sql]));
        assert_eq!(
            found.lines().last().unwrap(),
            format!("{kernels},{calls},{ranges},{copies},{},0", report["gpu"]["kernel_ns"])
        );
    }
}

#[test]
fn launch_storm_gives_its_totals_with_and_without_the_scan() {
    let Some(replay) = Replay::of("launch_storm") else { return };
    for scan in ["0", "1"] {
        let report = replay.record("./play capture", &[("LANESCOPE_CUPTI_SCAN", scan)]);
        assert_whole(&report);
        replay.assert_totals(&report);
        assert_eq!(
            named(&report["calls"], "cuLaunchKernel")["count"],
            named(&report["kernels"], "tick(unsigned int*)")["count"]
        );
        assert_eq!(
            (&report["gpus"][0]["name"], &report["gpu"]["peak_memory_bytes"]),
            (&json!("NVIDIA H100 80GB HBM3"), &json!(12 << 20))
        );
    }
    let report = replay.lab.report("out");
    replay.assert_export_matches(&report);

    let sql = "select text, count(*), sum(k.duration_ns)::bigint from kernels k join calls c on c.id = k.launch \
               join ranges r on r.id = c.parent join names on names.id = r.name group by text";
    let Some(rows) = replay.lab.other_reader(&["duckdb", "out", sql]) else { return };
    assert_eq!(
        rows,
        json!([["batch", replay.truth["timed_launches"], named(&report["ranges"], "batch")["gpu_ns"]]])
    );
}

/// On the time-stamp counter, launches take a quicker way through the library. Durations then come out scaled.
#[test]
fn the_machines_own_clock_gives_the_same_rows() {
    for capture in ["launch_storm", "features", "graph_nodes"] {
        let Some(replay) = Replay::of(capture) else { return };
        let rows_with = |clock| {
            assert_whole(&replay.record("./play capture", &[("LANESCOPE_CLOCK", clock)]));
            let (calls, recording) = replay.lab.rows::<Call>();
            let catalog = recording.catalog();
            let stream = |call: &Call| catalog.get::<Track>(call.stream).map(|track| track.number);
            let describe = |call: &Call| {
                (catalog.name(call.name).to_owned(), call.status, stream(call), call.graph_node)
            };
            (calls.iter().map(describe).collect::<Vec<_>>(), replay.lab.rows::<Kernel>().0.len())
        };
        assert_eq!(rows_with("counter"), rows_with("monotonic"), "{capture}");
    }
}

#[test]
fn a_time_window_exports_the_events_that_overlap_it() {
    let Some(replay) = Replay::of("launch_storm") else { return };
    replay.record("./play capture", &[]);
    let (kernels, recording) = replay.lab.rows::<Kernel>();
    let (from, to) = (kernels[500].start_ns + 1, kernels[1500].start_ns);
    let expected = kernels
        .iter()
        .filter(|kernel| kernel.start_ns + kernel.duration_ns > from && kernel.start_ns < to)
        .count();
    let [from, to] = [from, to].map(|ns| ns - recording.span_ns().start);
    succeed(
        &mut replay
            .lab
            .lanescope(&format!("export out --format perfetto -o trace --from {from}ns --to {to}ns")),
    );
    let Some(trace) = replay.lab.other_reader(&["perfetto", "trace"]) else { return };
    assert_eq!(trace["counts"]["kernel"], expected);
}

#[test]
fn graphs_are_traced_node_by_node_or_whole() {
    let (Some(nodes), Some(whole)) = (Replay::of("graph_nodes"), Replay::of("graph_whole")) else { return };
    let report = nodes.record("./play capture", &[]);
    assert_whole(&report);
    nodes.assert_totals(&report);
    nodes.assert_export_matches(&report);
    assert!(report["hints"].to_string().contains("--graphs whole"));
    let captured: Vec<_> = nodes.lab.rows::<Call>().0.iter().filter_map(|call| call.graph_node).collect();
    assert!(
        captured.len() == 100
            && nodes
                .lab
                .rows::<Kernel>()
                .0
                .iter()
                .all(|kernel| captured.contains(&kernel.graph_node.unwrap()))
    );

    let report = whole.record("--graphs whole ./play capture", &[]);
    assert_whole(&report);
    assert_eq!(
        (&report["gpu"]["whole_graph_count"], report["hints"].to_string().contains("--graphs")),
        (&json!(whole.truth["graph_launches"]), false)
    );
}

#[test]
fn streams_events_captures_and_memory_are_followed() {
    let Some(replay) = Replay::of("features") else { return };
    let report = replay.record("./play capture", &[]);
    assert_whole(&report);
    replay.assert_totals(&report);
    assert_eq!(report["gpu"]["peak_memory_bytes"], replay.truth["peak_bytes"]);
    assert_eq!(
        named(&report["ranges"], "capture")["gpu_ns"],
        named(&report["kernels"], "captured()")["total_ns"]
    );
    assert_eq!(named(&report["copies"], "host to device")["pageable"], true);
    let shaped = &named(&report["kernels"], "shaped(float*)")["variants"][0];
    let shape = ["grid", "block", "static_shared_bytes", "dynamic_shared_bytes"].map(|key| &shaped[key]);
    assert_eq!(json!(shape), json!([[2, 3, 4], [32, 2, 1], 1024, 2048]));

    let (calls, recording) = replay.lab.rows::<Call>();
    let stream = |call: &Call| recording.catalog().get::<Track>(call.stream).map(|track| track.number);
    let with_events: Vec<_> =
        calls.iter().filter(|call| call.event == Some(1)).map(|call| (call.role, stream(call))).collect();
    assert_eq!(
        with_events,
        [(Role::RecordEvent, Some(13)), (Role::WaitEvent, Some(14)), (Role::Synchronize, None)]
    );
    assert_eq!(
        calls.iter().filter(|call| call.status != Some(0)).count(),
        1,
        "one launch fails, and awaits no kernel"
    );

    let all = replay.record("--api all ./play capture", &[]);
    assert!(
        named(&all["calls"], "cuStreamCreate")["count"] == 2
            && !report["calls"].to_string().contains("cuStreamCreate")
    );
}

#[test]
fn pytorch_fits_a_page_and_its_backward_pass_is_attributed() {
    let Some(replay) = Replay::of("train_step") else { return };
    let report = replay.record("./play capture", &[("STAND_IN_THREAD_NAME", "pt_autograd_0")]);
    assert_whole(&report);
    assert_eq!(report["gpu"]["kernel_ns"], replay.truth["kernel_ns"]);
    let gpu_ns = |name, key| named(&report["ranges"], name)[key].as_i64().unwrap();
    assert_eq!(
        ["forward", "backward", "optimizer"].map(|name| gpu_ns(name, "gpu_ns")).iter().sum::<i64>(),
        gpu_ns("step", "gpu_ns")
    );
    assert!(
        gpu_ns("backward", "estimated_gpu_ns") > gpu_ns("forward", "gpu_ns")
            && gpu_ns("forward", "estimated_gpu_ns") == 0
    );
    assert!(!report["kernels"].to_string().contains("\"_Z"), "every name is demangled");
    assert_eq!(report["steps"]["name"], "step");
    let page = succeed(&mut replay.lab.lanescope("report out"));
    assert!(page.lines().count() <= 65 && page.lines().all(|line| line.chars().count() <= 100), "{page}");
    replay.assert_export_matches(&report);
}

#[test]
fn a_kill_behind_a_spinning_kernel_keeps_what_had_ended() {
    let Some(replay) = Replay::of("killed_spin") else { return };
    let states = |report: &Value| {
        Value::from_iter(
            report["unfinished"].as_array().unwrap().iter().map(|row| json!([row["state"], row["count"]])),
        )
    };
    let report = replay.record("./play capture kill", &[]);
    assert_eq!(
        (&report["gpu"]["kernel_count"], states(&report)),
        (&json!(1000), json!([["unfinished", 1], ["unconfirmed", 10]]))
    );
    assert_eq!(report["unfinished"][0]["name"], "spinner(unsigned int*)");

    for (variable, value) in [("LANESCOPE_CUPTI_SCAN", "0"), ("STAND_IN", "raw_times")] {
        let report = replay.record("./play capture kill", &[(variable, value)]);
        assert_eq!(
            (&report["gpu"]["kernel_count"], states(&report)),
            (&json!(0), json!([["unconfirmed", 1010], ["unconfirmed", 1]]))
        );
    }
}

#[test]
fn a_cupti_that_behaves_otherwise_is_noticed() {
    let Some(replay) = Replay::of("launch_storm") else { return };
    let with = |fault| replay.record("./play capture", &[("STAND_IN", fault)]);
    let report = with("raw_times");
    assert_warns(&report, "a time outside the run");
    replay.assert_totals(&report);
    assert_warns(&with("moving_times"), "times that changed afterwards");
    assert_eq!(with("dropping")["lost_records"], 17);

    let report = with("rival");
    assert_warns(&report, "lanescope got them");
    replay.assert_totals(&report);
    let report = with("taken");
    assert_warns(&report, "subscribed to CUPTI first and got the GPU records");
    assert_eq!(report["gpu"]["kernel_count"], json!(null), "not measured is not zero");
}

#[test]
fn two_processes_on_two_gpus_add_up() {
    let Some(replay) = Replay::of("launch_storm") else { return };
    std::fs::write(replay.lab.path("both"), "./play capture & ./play capture; wait").unwrap();
    let report = replay.record("sh both", &[("STAND_IN", "second_gpu")]);
    assert_whole(&report);
    let gpus = &report["gpus"];
    assert_eq!(json!([gpus[0]["kernel_count"], gpus[1]["kernel_count"], gpus[2]]), json!([2502, 2502, null]));
    assert_eq!(
        (&report["gpu"]["kernel_ns"], &report["gpu"]["busy_ns"]),
        (&json!(2 * replay.truth["kernel_ns"]), &json!(sum(gpus, "busy_ns") / 2))
    );
}

#[test]
fn copies_between_gpus_are_asked_for_only_where_one_could_be_made() {
    let Some(replay) = Replay::of("graph_nodes") else { return };
    let capture = unpacked("graph_nodes");
    let are_asked_for = |capture: String, fault| {
        replay.lab.write("changed", &capture);
        let mut command = replay.lab.lanescope("record -qo out --force ./play changed");
        command.env("LD_LIBRARY_PATH", replay.lab.path("")).env("STAND_IN", fault);
        succeed(&mut command).contains("peer_copies=1")
    };
    assert!(!are_asked_for(capture.clone(), ""));
    assert!(are_asked_for(capture.clone(), "idle_gpu"));
    let context = capture.lines().find(|line| line.starts_with("resource")).unwrap();
    assert!(are_asked_for(capture.replace(context, &format!("{context}\n{context}")), ""));
    for import in ["cuIpcOpenMemHandle_v2", "cuMemImportFromShareableHandle", "cuMemPoolImportPointer"] {
        assert!(are_asked_for(capture.replace("cuDeviceTotalMem_v2", import), ""), "{import}");
    }
}

#[test]
fn polled_counters_reach_the_report() {
    let Some(replay) = Replay::of("launch_storm") else { return };
    let mut library = compiler();
    library.args(["-shared", "-fPIC"]);
    replay.lab.build(library, &source("../../system/tests/programs/nvml.c"), "libnvidia-ml.so.1");
    let until_seen = r#"./play capture
        for try in $(seq 300); do "$LANESCOPE" report out --json | grep -q "polled occupancy" && break; sleep 0.1; done"#;
    replay.lab.write("until_seen", until_seen);

    let report = replay.record("--poll-counters=200ms sh until_seen", &[]);
    assert_whole(&report);
    let most = |name| named(&report["metrics"], name)["max"].as_i64().unwrap();
    assert!(most("polled active_percent") >= 20 && most("polled occupancy_percent") >= 30, "{report}");
}
