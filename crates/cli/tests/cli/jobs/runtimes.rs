//! OpenMP, Kokkos, NCCL and PyTorch's launcher.

use std::path::Path;

use lanescope_testkit::{compiler, has_file, succeed, tool, workspace};
use serde_json::{Value, json};

use super::{column, why};
use crate::harness::{Lab, assert_warns, assert_whole, named, source};
use crate::steering::build_driver;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn openmps_regions_have_their_waits_and_the_path_goes_through_the_slow_thread() {
    let runtime = succeed(compiler().arg("-print-file-name=libomp.so.5"));
    if !has_file(Path::new(runtime.trim()), "libomp5") {
        return;
    }
    let lab = Lab::with(&source("programs/teams.c"), &["-fopenmp"]);
    succeed(lab.lanescope("record -o out ./teams").env("LD_PRELOAD", "libomp.so.5"));
    let report = lab.report("out");
    assert_whole(&report);
    let region = |name| {
        report["parallel_regions"].as_array().unwrap().iter().find(|it| it["function"] == name).unwrap()
    };
    let waiting = |name| number(&region(name)["waiting_ns"]) / number(&region(name)["thread_ns"]);
    assert_eq!([&region("uneven")["count"], &region("uneven")["threads"]], [5, 2]);
    // A thread that runs tasks at a barrier is not waiting.
    assert!(
        (0.4..0.7).contains(&waiting("uneven")) && waiting("tasks") < 0.3,
        "{}",
        report["parallel_regions"]
    );
    let query = "select name, count(*) from waits where kind = 'open_mp' and waker is not null and tid = pid and duration_ns > 15e6";
    assert!(number(&lab.sql("out", query)[0][1]) >= 8.0);
    let why = why(&lab, "out");
    let slow = why["lines"].as_array().unwrap().iter().find(|it| it["function"] == "slow_half").unwrap();
    assert!(number(&slow["ns"]) >= 200e6, "{why}");

    succeed(
        lab.lanescope("record -o out --force ./teams")
            .env("LD_PRELOAD", "libomp.so.5")
            .env("OMP_TOOL_LIBRARIES", "other.so"),
    );
    assert_warns(&lab.report("out"), "another tool");
    let report = lab.record("--force ./teams busy").1;
    assert!(report["hints"].to_string().contains("libomp.so.5") && report["parallel_regions"] == json!([]));
}

#[test]
fn kokkoss_kernels_are_ranges_inside_its_regions() {
    if !has_file(Path::new("/usr/include/trilinos/Kokkos_Core.hpp"), "libtrilinos-kokkos-dev") {
        return;
    }
    let lab = Lab::new();
    succeed(
        lab.command("c++")
            .arg(source("programs/kokkos.cpp"))
            .args(["-I/usr/include/trilinos", "-ltrilinos_kokkoscore"]),
    );
    let output = lab.lanescope("record -qo out ./a.out").output().unwrap();
    assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"sum=3000\n"[..], &b""[..]));
    let query = "select it.name, count(*) from ranges it join ranges outer_one on it.parent = outer_one.id \
                 where outer_one.name = 'solve' and it.domain = 'Kokkos' group by 1";
    assert_eq!(lab.sql("out", query), json!([["fill", 3], ["sum", 1]]));
    assert_eq!(lab.record("--force --no-runtimes ./a.out").1["ranges"], json!([]));
}

#[test]
fn nccls_calls_give_their_sizes_to_their_kernels() {
    let lab = Lab::new();
    let Some(_) = build_driver(&lab, None) else { return };
    for flags in ["-shared -fPIC -DLIBRARY -o libnccl.so", "-o rank libnccl.so"] {
        succeed(
            lab.command("cc")
                .arg(source("programs/collectives.c"))
                .args(flags.split(' '))
                .arg("libcupti.so.13"),
        );
    }
    let output = |words: &[&str]| {
        let mut command = lab.command(crate::harness::LANESCOPE);
        command.env("LD_LIBRARY_PATH", lab.path("")).env("LANESCOPE_CLOCK", "monotonic");
        succeed(command.env("LANESCOPE_COMMUNICATION_KERNELS", "other, SPIN").args(words))
    };
    output(&[
        "record",
        "-o",
        "out",
        "sh",
        "-c",
        "export WORLD_SIZE=2; RANK=0 ./rank & RANK=1 ./rank && wait $!",
    ]);
    let query = "select c.name, element_type, bytes, group_size, count(*), count(k.name), count(distinct group_name) from collectives c \
                 left join kernels k on k.launch = c.launch group by 1, 2, 3, 4";
    let expected = json!([
        ["ncclAllReduce", "BFloat16", 32, 1, 2, 0, 2],
        ["ncclAllReduce", "Float", 4000, 2, 6, 6, 1],
        ["ncclGroup", "Float", 200, 2, 2, 2, 1]
    ]);
    assert_eq!(lab.sql("out", query), expected);
    let report: Value = serde_json::from_str(&output(&["report", "out", "--json"])).unwrap();
    assert_eq!(
        report["communication"],
        json!({"matched": 4, "unmatched_kernels": 0, "waiting_ns": 9_000_000, "transfer_ns": 6_200_000})
    );
    assert_eq!(
        [column(&report["ranks"], "gpu_waiting_ns"), column(&report["traffic"], "bytes")],
        [json!([9_000_000, 0]), json!([200, 200])]
    );
    assert_eq!(named(&report["collectives"], "ncclAllReduce")["bytes"], 24_064);
}

/// In each step rank 1 computes for 9 ms and rank 0 for 4, and the transfer takes 1.
#[test]
fn the_path_goes_through_the_gpu_that_comes_last_to_each_collective() {
    let lab = Lab::new();
    for (rank, compute_us) in [(0, 4000), (1, 9000)] {
        let kernel = |name, ts: i64, dur: i64| json!({"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": ts, "dur": dur, "args": {"device": rank, "stream": 7}});
        let step = |at| {
            [
                kernel("gemm", at, compute_us),
                kernel("vllm::cross_device_reduce_1stage", at + compute_us, 10_000 - compute_us),
            ]
        };
        // One rank's profiler began a step later.
        let events = Vec::from_iter((rank..11).flat_map(|number| step(1_000_000 + number * 10_000)));
        lab.write(
            &format!("in/{rank}.json"),
            json!({"schemaVersion": 1, "distributedInfo": {"rank": rank}, "traceEvents": events}).to_string(),
        );
    }
    let why = why(&lab, "in --speedup gemm=2");
    assert_eq!(
        why["communication"],
        json!({"matched": 10, "unmatched_kernels": 1, "waiting_ns": 50_000_000, "transfer_ns": 20_000_000})
    );
    assert_eq!(
        json!([why["straggler_rank"], why["straggler"]["lost_ns"], why["straggler"]["cause"]]),
        json!([1, 50_000_000, "gemm"])
    );
    assert_eq!(named(&why["critical_path"], "gemm")["ns"], 90_000_000);
    assert!((number(&why["predicted_ns"]) - 65e6).abs() < 0.1e6, "{why}");
    assert_eq!(
        json!([why["gpu_idle"][0]["cause"], why["gpu_idle"][0]["ns"]]),
        json!(["another_rank", 25_000_000])
    );
}

#[test]
fn torchrun_gives_one_recording_that_names_the_slow_rank() {
    let Some(torch) = tool("torch") else { return };
    let (lab, script) = (Lab::new(), workspace().join("workloads/cpu/data_parallel.py"));
    let mut command = lab.lanescope("record -o out");
    command.arg(torch.join("bin/torchrun")).args([
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]);
    assert_eq!(succeed(command.arg(script).env("GLOO_SOCKET_IFNAME", "lo")).matches("check=ok").count(), 2);
    assert_eq!(column(&lab.report("out")["ranks"], "exit_code"), json!([0, 0]));
    let straggler = &why(&lab, "out")["straggler"];
    assert_eq!(json!([straggler["rank"], straggler["cause"]]), json!([1, "slow_augment"]));
}
