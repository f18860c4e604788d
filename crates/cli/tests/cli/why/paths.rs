//! Paths, causes of idleness, steps and predictions, on a made-up machine.

use lanescope_model::rows::{MemoryKind, WaitKind};
use lanescope_testkit::succeed;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::machine::Deed::{self, *};
use super::machine::{FIRST_LINE, Machine, US};
use super::{ask, assert_near, kinds, number, percent};
use crate::harness::{Lab, assert_fails, named};

fn looped(turns: usize, deeds: &[Deed]) -> Lab {
    Machine::new().repeat(turns, "step", deeds).finish().0
}

/// The commonest cause, its percentage of the path, and the number of the deed that is blamed most.
fn idleness(why: &Value) -> (&str, f64, Option<i64>) {
    let (idle, line) = (&why["gpu_idle"][0], why["gpu_idle"][0]["blamed"][0]["line"].as_i64());
    let percent = 100.0 * number(&idle["ns"]) / number(&why["path_ns"]);
    (idle["cause"].as_str().unwrap(), percent.round(), line.map(|line| line - FIRST_LINE))
}

fn deed() -> impl Strategy<Value = Deed> {
    let (us, stream, event) = (|| (5..40i64).prop_map(|it| 100 * it), || 0..3usize, || 0..2i64);
    let one_of = |names: [&'static str; 2]| prop::sample::select(Vec::from(names));
    prop_oneof![
        2 => (one_of(["prepare", "other"]), us()).prop_map(|(name, us)| Run(name, us)),
        5 => (stream(), one_of(["gemm", "relu"]), us()).prop_map(|(stream, name, us)| Launch(stream, name, us)),
        1 => (2..5usize, us()).prop_map(|(nodes, us)| Graph(nodes, us)),
        2 => (event(), stream()).prop_map(|(event, stream)| Record { event, stream }),
        2 => (event(), stream()).prop_map(|(event, stream)| Hold { event, stream }),
        1 => event().prop_map(AwaitEvent),
        1 => stream().prop_map(AwaitStream),
        1 => Just(AwaitAll),
        1 => us().prop_map(|us| Wait(WaitKind::File, "read", us)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), cases: 150, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_prediction_is_what_the_changed_program_takes(
        mut deeds in prop::collection::vec(deed(), 1..14),
        factors in [0..3usize, 0..3usize],
    ) {
        deeds.extend([Run("prepare", 500), Launch(0, "gemm", 500)]);
        let [host, gpu] = factors.map(|it| [0.5, 1.0, 4.0][it]);
        let changed = Vec::from_iter(deeds.iter().map(|&deed| match deed {
            Run(name @ "prepare", us) => Run(name, (us as f64 / host) as i64),
            Launch(stream, name @ "gemm", us) => Launch(stream, name, (us as f64 / gpu) as i64),
            other => other,
        }));
        let [(lab, ns), (_, changed_ns)] = [deeds, changed].map(|deeds| Machine::new().repeat(3, "", &deeds).finish());
        let why = ask(&lab, "out", &format!("--speedup prepare={host} --speedup gemm={gpu}"));
        prop_assert_eq!(&why["path_ns"], ns);
        prop_assert!(percent(&why, "critical_path", "kind", "unexplained") < 0.1, "{}", why["critical_path"]);
        let error = number(&why["predicted_ns"]) / changed_ns as f64 - 1.0;
        prop_assert!(error.abs() < 0.01, "off by {error}");
    }
}

#[test]
fn the_path_follows_events_across_streams_and_leaves_out_what_is_hidden() {
    let lab = looped(
        10,
        &[
            Run("prepare", 1000),
            Launch(0, "first", 2000),
            Launch(2, "hidden", 6000),
            Record { event: 0, stream: 0 },
            Hold { event: 0, stream: 1 },
            Launch(1, "second", 7000),
            Run("overlapped", 3000),
            AwaitAll,
        ],
    );
    for flags in ["", "--step 4"] {
        let why = ask(&lab, "out", flags);
        for (name, truth) in
            [("prepare", 10.0), ("first", 20.0), ("second", 70.0), ("hidden", 0.0), ("overlapped", 0.0)]
        {
            assert_near(percent(&why, "critical_path", "name", name), truth, 0.3);
        }
        assert_eq!([&why["lines"][0]["line"], &why["inferred_links"]], [FIRST_LINE + 5, 0]);
    }
    assert_near(number(&ask(&lab, "out", "--step 4")["path_ns"]), 1e7, 3e4);
    assert_near(number(&ask(&lab, "out", "--from 20ms --to 50ms")["path_ns"]), 3e7, 3e4);
}

#[test]
fn each_cause_of_an_idle_gpu_is_told_apart_and_blamed_on_its_line() {
    let loading = "__next__@/venv/site-packages/torch/utils/data/dataloader.py:9";
    let cases = [
        (Run("tokenize", 3000), "host_work"),
        (Run(loading, 3000), "input"),
        (Wait(WaitKind::File, "read", 3000), "input"),
        (Allocate(3000), "allocation"),
        (Run("MPI_Allreduce", 3000), "another_rank"),
        (Wait(WaitKind::Sleep, "nanosleep", 3000), "host_wait"),
        (Wait(WaitKind::Poll, "epoll_wait", 3000), "no_requests"),
    ];
    for (deed, cause) in cases {
        let why = ask(&looped(100, &[Launch(0, "gemm", 1000), AwaitAll, deed]), "out", "");
        assert_eq!(idleness(&why), (cause, 74.0, Some(2)));
    }
    let why = ask(&looped(100, &[Run("dispatch", 97), Launch(0, "relu", 20)]), "out", "");
    assert_eq!(idleness(&why), ("launch_bound", 79.0, Some(0)));
    let why = ask(&looped(100, &[Run("dispatch", 189), Launch(0, "relu", 200), AwaitStream(0)]), "out", "");
    assert_eq!(idleness(&why), ("synchronization", 49.0, Some(0)));
}

#[test]
fn a_server_with_no_requests_has_nothing_to_fix_and_gains_nothing() {
    let lab = looped(20, &[Wait(WaitKind::Poll, "epoll_wait", 9000), Launch(0, "gemm", 1000), AwaitAll]);
    let why = ask(&lab, "out", "--speedup gemm=10");
    assert_eq!(kinds(&why), [""; 0]);
    assert_near(number(&why["predicted_ns"]) / number(&why["path_ns"]), 1.0, 0.01);
}

#[test]
fn work_that_was_queued_or_not_recorded_is_never_the_hosts_fault() {
    let queued = [Launch(0, "gemm", 500), Unseen(9000), Launch(0, "gemm", 500), Run("other", 9500), AwaitAll];
    let awaited = [Launch(0, "gemm", 1000), Unseen(9000), AwaitAll];
    for deeds in [&queued[..], &awaited] {
        let lab = looped(50, deeds);
        let why = ask(&lab, "out", "--free-launches");
        let (cause, idle, line) = idleness(&why);
        assert!((cause, line) == ("unknown", None) && idle > 85.0, "{}", why["gpu_idle"]);
        assert_near(percent(&why, "critical_path", "kind", "unexplained"), 90.0, 0.5);
        assert_near(number(&why["predicted_ns"]) / number(&why["path_ns"]), 1.0, 0.01);
        assert!(number(&why["lines"][0]["ns"]) < 0.11 * number(&why["path_ns"]));
        let text = succeed(&mut lab.lanescope("report out"));
        assert!(
            text.contains("nothing stands out in 50 steps; 89.9% of the critical path is unexp"),
            "{text}"
        );
        let text = succeed(&mut lab.lanescope("why out --free-launches"));
        assert!(
            Vec::from_iter(text.split_whitespace()).join(" ").contains("89.9% of the path is waits"),
            "{text}"
        );
    }
}

#[test]
fn free_launches_and_overlap_give_what_a_graph_and_a_second_stream_do() {
    let launches = [Run("dispatch", 30), Launch(0, "relu", 10)].repeat(100);
    let exposed = [Launch(0, "gemm", 3000), Launch(0, "ncclDevKernel_AllReduce", 1000)];
    let hidden = [Launch(0, "gemm", 3000), Launch(1, "ncclDevKernel_AllReduce", 1000)];
    let cases: [(&[Deed], &[Deed], _); 2] =
        [(&launches, &[Graph(100, 10)], "--free-launches"), (&exposed, &hidden, "--overlap-communication")];
    for (deeds, fixed, flag) in cases {
        let truth = Machine::new().repeat(10, "", fixed).finish().1 as f64;
        assert_near(number(&ask(&looped(10, deeds), "out", flag)["predicted_ns"]) / truth, 1.0, 0.03);
    }
}

#[test]
fn the_profilers_own_time_is_taken_out_before_a_prediction() {
    let lab = looped(10, &[Run("work", 6000), Run("(lanescope)", 2000), Run("other", 2000)]);
    let why = ask(&lab, "out", "--speedup work=2");
    let ms = ["path_ns", "unprofiled_ns", "predicted_ns"].map(|key| (number(&why[key]) / 1e6).round());
    assert_eq!(ms, [100.0, 80.0, 50.0]);
}

#[test]
fn spinning_is_waiting() {
    let why = ask(&looped(5, &[Run("work", 1000), Run("pthread_spin_lock", 3000)]), "out", "");
    assert_near(percent(&why, "critical_path", "kind", "wait"), 75.0, 0.1);
}

#[test]
fn steps_are_timed_to_the_end_of_their_work_with_the_warm_up_apart() {
    let usual = [Upload(MemoryKind::Pinned, 1000), Launch(0, "gemm", 4000)];
    let (label, slow) = ("decode[batch=#]", [&usual[..], &[Launch(0, "evaluate", 7000)]].concat());
    let machine = Machine::new().repeat(2, label, &[Allocate(30_000), usual[0], usual[1], AwaitAll]);
    let lab = machine.repeat(150, label, &usual).repeat(1, label, &slow).repeat(49, label, &usual).finish().0;
    let steps = &lab.report("out")["steps"];
    let figures = ["found_by", "name", "warm_up_count", "count", "worst_step"].map(|key| &steps[key]);
    assert_eq!(json!(figures), json!(["label", "decode[batch=#]", 2, 200, 153]));
    let times = ["p50_ns", "p99_ns", "worst_ns"].map(|key| steps[key].as_i64().unwrap() / US);
    assert_eq!(times, [5002, 5002, 12_003]);
    assert_eq!(steps["worst_has_more"], json!([{"name": "evaluate", "kind": "kernel", "ns": 7000 * US}]));
}

#[test]
fn with_no_label_a_graph_or_a_launch_marks_the_steps_and_an_operator_never_does() {
    let cases: [(&str, &[Deed], _); 3] = [
        ("", &[Launch(0, "relu", 100), Graph(9, 100), AwaitAll], "graph"),
        ("", &[Launch(0, "gemm", 1000), AwaitAll], "launch"),
        ("aten::conv2d", &[Launch(0, "gemm", 1000), AwaitAll], "launch"),
    ];
    for (label, deeds, found_by) in cases {
        let steps = &ask(&Machine::new().repeat(21, label, deeds).finish().0, "out", "")["steps"];
        assert_eq!(json!([steps["found_by"], steps["count"]]), json!([found_by, 20]));
        assert_near(number(&steps["p50_ns"]), 1.01e6, 2e4);
    }
    let lab = Machine::new().repeat(21, "aten::conv2d", cases[2].1).finish().0;
    assert_eq!(ask(&lab, "out", "--step-label conv")["steps"]["count"], 21);
    let growing = (1..9).flat_map(|turn| [vec![Launch(0, "gemm", 1000)], vec![Launch(0, "relu", 9); turn]]);
    let unlike = growing
        .fold(Machine::new(), |machine, deeds| machine.repeat(1, "", &[&deeds[..], &[AwaitAll]].concat()));
    assert_eq!(ask(&unlike.finish().0, "out", "")["steps"], Value::Null);
}

#[test]
fn ranges_hold_the_time_of_the_path_that_lies_in_them() {
    let machine = Machine::new().repeat(1, "load", &[Run("parse", 3000)]);
    let why = ask(&machine.repeat(7, "step #", &[Run("work", 1000)]).finish().0, "out", "");
    assert_eq!(
        [&named(&why["ranges"], "step #")["ns"], &named(&why["ranges"], "load")["ns"]],
        [7000 * US, 3000 * US]
    );
}

#[test]
fn a_question_that_cannot_be_answered_says_what_to_do() {
    let lab = looped(5, &[Launch(0, "gemm", 1000), AwaitAll]);
    let cases = [
        ("--step 6", 1, "out has only 5 steps"),
        ("--step 0", 2, "--step"),
        ("--step-label epoch", 1, "no whole range that matches"),
        ("--speedup conv=2", 1, "no function, call or kernel that matches `conv`"),
        ("--speedup gemm", 2, "as in 'gemm=2'"),
        ("--speedup gemm=nan", 2, "a number from 0.01 up"),
        ("--speedup (=2", 2, "--speedup"),
        ("--from 1s", 1, "give an earlier --from"),
    ];
    for (flags, status, words) in cases {
        assert_fails(&lab.lanescope(&format!("why out {flags}")).output().unwrap(), status, words);
    }
}
