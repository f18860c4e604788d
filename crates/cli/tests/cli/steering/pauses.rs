//! What is recorded, and what the figures are, when the recorder or the program pauses.

use std::io::{BufRead, BufReader};

use serde_json::json;

use super::{Steered, lab, lab_with_gpu, labels, record};
use crate::harness::{assert_fails, assert_warns, assert_whole, named, wait_until};

const MS: i64 = 1_000_000;

#[test]
fn ctl_opens_and_closes_windows_for_the_program_and_its_children() {
    let lab = lab();
    let mut steered = Steered::start(&lab, "--paused");
    steered.order("range before push outer fork spawn burn 300");
    assert_eq!([&steered.ctl("status")["recording"], &steered.ctl("start")["recording"]], [false, true]);
    steered.order("range first fork spawn burn 100 push cut");
    assert_eq!(steered.ctl("stop")["recording"], false);
    steered.order("range between burn 300 pop");
    steered.ctl("start");
    steered.order("pop push second");
    steered.ctl("start");
    steered.order("burn 10 pop");
    let report = steered.finish();

    assert_whole(&report);
    assert_eq!(labels(&lab, "out"), "first forked spawned cut… second");
    assert!(report["paused_ns"].as_i64() > Some(600 * MS), "{}", report["paused_ns"]);
    let program = report["processes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|process| process["exit_code"] == 7 && process["parent_pid"].is_null());
    for cpu_ns in [&named(&report["functions"], "burn")["total_ns"], &program.unwrap()["cpu_ns"]] {
        assert!((50 * MS..200 * MS).contains(&cpu_ns.as_i64().unwrap()), "{cpu_ns}");
    }
    assert!(
        named(&report["ranges"], "first")["count"] == 1
            && lab.sql("out", "select count(*) > 0 from samples where range_name = 'outer'") == json!([[1]])
    );
    assert_fails(&lab.lanescope("ctl out status").output().unwrap(), 1, "no longer being recorded");
    assert_fails(&lab.lanescope("ctl nowhere stop").output().unwrap(), 1, "nowhere is not a recording");
}

#[test]
fn chosen_occurrences_of_a_range_are_recorded_with_the_work_that_outlasts_them() {
    let Some(lab) = lab_with_gpu() else { return };
    let steps = String::from_iter(
        (1..=8)
            .map(|step| format!("push step{step} launch 20000 launch 1 pop range gap{step} sync sleep 60 ")),
    );
    let mut steered = Steered::start(&lab, "--capture-range ^step --occurrences 3-4,7");
    assert_eq!(steered.order(&format!("push epoch hooked {steps} hooked")), "hooked=0 hooked=0");
    let report = steered.finish();
    assert_whole(&report);
    assert_eq!(labels(&lab, "out"), "step3 gap3 step4 step7");
    let kernels = lab
        .sql("out", "select range_names, count(*), min(stack_text like '%launch%') from kernels group by 1");
    assert_eq!(kernels, json!([["epoch;step3", 2, 1], ["epoch;step4", 2, 1], ["epoch;step7", 2, 1]]));
    // Of the three sleeps between steps 4 and 7, none is idle time.
    let between = lab.sql("out", "select min(start_ns) - (select max(end_ns) from kernels where range_name = 'step3') from kernels where range_name = 'step4'");
    let idle_ns = report["gpu"]["idle_ns"].as_i64().unwrap() - between[0][0].as_i64().unwrap();
    assert!((0..100 * MS).contains(&idle_ns) && report["gpu"]["peak_memory_bytes"].is_null(), "{idle_ns}");

    assert_warns(
        &record(&lab, "--capture-range other", "range step"),
        "no chosen occurrence of a range that matches `other`",
    );
    assert_fails(&lab.lanescope("why out").output().unwrap(), 1, "a pause has none");
    record(&lab, "--capture-range step", "range step");
    assert!(lab.lanescope("why out").output().unwrap().status.success(), "however short its window");
}

#[test]
fn a_hundred_windows_that_the_program_opens_have_exactly_their_kernels() {
    let Some(lab) = lab_with_gpu() else { return };
    let cycle =
        "launch 1 profiler_start push in launch 50 launch 1 launch 1 pop profiler_stop range out launch 1 ";
    let report = record(&lab, "--paused", &(cycle.repeat(100) + "sync"));
    assert_whole(&report);
    assert_eq!(lab.sql("out", "select range_name, count(*) from kernels group by 1"), json!([["in", 300]]));
    assert_eq!(lab.sql("out", "select name, count(*) from ranges group by 1"), json!([["in", 100]]));
    assert_eq!(record(&lab, "--ignore-pauses", &(cycle.repeat(3) + "sync"))["gpu"]["kernel_count"], 15);
}

#[test]
fn the_gpus_hooks_follow_ctl_while_the_program_calls_nothing_of_ours() {
    let Some(lab) = lab_with_gpu() else { return };
    let mut steered = Steered::start(&lab, "--paused --rate 0 --no-waits");
    assert_eq!(steered.order("launch 1 hooked"), "hooked=0");
    steered.ctl("start");
    steered.order("await_hooks 1 launch 1 launch 1 sync");
    steered.ctl("stop");
    steered.order("await_hooks 0 launch 1 sync");
    let report = steered.finish();
    assert_whole(&report);
    assert_eq!(report["gpu"]["kernel_count"], 2);
}

#[test]
fn a_long_pause_stops_the_signals_and_its_time_stays_out_of_the_next_window() {
    let Some(lab) = lab_with_gpu() else { return };
    let mut steered = Steered::start(&lab, "--paused");
    // Until it uses the GPU, only a signal can tell it of `ctl start`.
    assert_eq!(steered.order("burn 300 timers launch 1 burn 300 timers"), "timers=1 timers=0");
    steered.ctl("start");
    assert_eq!(steered.order("await_hooks 1 sleep 50 push by_ctl burn 200 pop timers"), "timers=1");
    steered.ctl("stop");
    assert_eq!(steered.order("burn 400 fork timers"), "timers=0");
    assert_eq!(steered.order("profiler_start push asked burn 200 pop timers profiler_stop"), "timers=1");
    assert_eq!(steered.order("burn 400 timers profiler_start"), "timers=0");
    let report = steered.finish();
    assert_whole(&report);
    for range in ["by_ctl", "asked"] {
        let cpu_ns = named(&report["ranges"], range)["cpu_ns"].as_i64().unwrap();
        assert!((150 * MS..250 * MS).contains(&cpu_ns), "{range}: {cpu_ns}");
    }
    assert!(named(&report["functions"], "burn")["total_ns"].as_i64() < Some(500 * MS));

    let mut steered = Steered::start(&lab, "--paused --rate 2000");
    assert_eq!(steered.order("launch 1 burn 300 timers"), "timers=1", "ticks cannot keep that rate");
    steered.finish();
}

#[test]
fn roctx_pauses_and_a_suppressed_scope_leave_their_stretches_out() {
    let Some(lab) = lab_with_gpu() else { return };
    let words = "range a roctx_pause range b fork roctx_resume push c suppress range d launch 1 suppress unsuppress range e \
                 unsuppress launch 1 pop sync";
    let report = record(&lab, "", words);
    assert_whole(&report);
    assert_eq!((labels(&lab, "out").as_str(), &report["gpu"]["kernel_count"]), ("a c", &json!(1)));
    assert_eq!(named(&report["calls"], "cuLaunchKernel")["count"], 1);
}

#[test]
fn a_process_that_pauses_itself_does_not_pause_the_one_after_it() {
    let script = "echo roctx_pause | ./steered; echo sleep 500 | ./steered; true";
    let lab = lab();
    lanescope_testkit::succeed(lab.lanescope("record -o out sh -c").arg(script));
    let report = lab.report("out");
    let paused_ns = report["paused_ns"].as_i64().unwrap();
    assert!(paused_ns > 0 && report["duration_ns"].as_i64().unwrap() - paused_ns >= 500 * MS, "{paused_ns}");
}

#[test]
fn a_delay_and_a_duration_finish_the_recording_while_the_program_runs_on() {
    let lab = lab();
    let mut steered = Steered::start(&lab, "--delay 1h --duration 1s");
    assert_eq!(steered.order("range early timers"), "timers=1");
    steered.ctl("start");
    steered.order("range kept");
    let said = BufReader::new(steered.program.child.stderr.take().unwrap());
    assert!(said.lines().any(|line| line.unwrap().contains("the program runs on")));
    assert_whole(&lab.report("out"));
    assert_eq!(steered.order("requests 1000000 range late burn 30 timers"), "timers=0");
    let report = steered.finish();
    assert_eq!(labels(&lab, "out"), "kept");
    assert!(report["duration_ns"].as_i64().unwrap() - report["paused_ns"].as_i64().unwrap() >= 1000 * MS);

    let mut steered = Steered::start(&lab, "--delay 200ms");
    wait_until(|| steered.ctl("status")["recording"] == true);
    steered.order("range after");
    assert!(steered.finish()["paused_ns"].as_i64() >= Some(190 * MS) && labels(&lab, "out") == "after");
    assert_warns(&record(&lab, "--delay 1h", ""), "the program ended before the delay did");
}

#[test]
fn flags_that_cannot_go_together_are_refused_by_name() {
    let lab = lab();
    for (flags, status, words) in [
        ("--paused --delay 1s", 2, "cannot be used with"),
        ("--duration 0s", 2, "above zero"),
        ("--delay 5", 2, "with its unit"),
        ("--gpu-gap 1s", 2, "--keep-last"),
        ("--keep-last 1s --slow-range step", 2, "a pattern and a limit"),
        ("--capture-range a --occurrences 0", 2, "counted from 1"),
        ("--paused --pc-sampling", 1, "--pc-sampling=exact"),
        ("--keep-last 1s --lanes", 1, "--keep-last cannot go with"),
    ] {
        assert_fails(
            &lab.lanescope(&format!("record -o out {flags} echo ran")).output().unwrap(),
            status,
            words,
        );
        assert!(!lab.path("out").exists());
    }
}
