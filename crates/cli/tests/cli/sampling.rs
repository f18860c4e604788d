//! CPU samples against known truth, and the programs that they must not harm.

use lanescope_testkit::{compiler, skip, workspace};
use serde_json::{Value, json};

use crate::exports::{assert_perfetto_agrees, assert_pprof_agrees, assert_speedscope_agrees};
use crate::harness::{
    LANESCOPE, Lab, Waiting, assert_fails, assert_warns, assert_whole, named, printed, send, share, source,
    wait_until,
};

fn sampled() -> Lab {
    Lab::with(&source("programs/sampled.c"), &[])
}

/// Plays a scene, which must end well and lose nothing, and gives its output and its stacks.
fn play(lab: &Lab, words: &str) -> (String, Vec<(String, i64)>) {
    let (output, report) = lab.record(&format!("--force --rate 1000 {words}"));
    assert_whole(&report);
    assert!(output.ends_with("done\n"));
    (output, lab.folded(""))
}

/// A busy machine upsets the ticks, so this is looser than `bench/check_cpu.py`.
fn assert_split(lab: &Lab, output: &str, report: &Value) {
    assert_whole(report);
    assert_eq!(printed(output, "sleeper_eintr"), 0.0);
    let levels: String = (1..=40).map(|level| format!("level_{level:02};")).collect();
    let stacks = lab.folded("");
    for leaf in ["hot_60", "hot_30;inlined_leaf", "hot_10"] {
        let (found, truth) = (share(&stacks, &format!("main;{levels}{leaf}")), printed(output, &leaf[..6]));
        assert!((found - truth).abs() < 14.0 && found > truth / 4.0, "{leaf}: {found} for {truth}");
    }
    let (sampling, process) = (&report["sampling"], &report["processes"][0]);
    assert!(sampling["whole_stacks"].as_f64().unwrap() >= 0.99 * sampling["samples"].as_f64().unwrap());
    assert!((sampling["cpu_ns"].as_f64().unwrap() / process["cpu_ns"].as_f64().unwrap() - 1.0).abs() < 0.01);
    let (sleeper, wait) = (named(&process["threads"], "sleeper"), named(&report["waits"], "poll"));
    assert_eq!(wait["function"], "sleeper_wait");
    assert!(wait["total_ns"].as_f64().unwrap() > 0.9 * sleeper["wall_ns"].as_f64().unwrap());
}

#[test]
fn split_has_its_shares_with_large_frames_and_other_readers_agree() {
    let lab = Lab::with(&workspace().join("workloads/cpu/split.c"), &["-DFRAME_BYTES=1024"]);
    let (output, report) = lab.record("--rate 1000 ./split 100");
    assert_split(&lab, &output, &report);
    assert_eq!(
        named(
            &report["lines"]
                .as_array()
                .unwrap()
                .iter()
                .map(|line| json!({"name": line["function"], "line": line["line"]}))
                .collect(),
            "hot_60"
        )["line"],
        16
    );
    assert_pprof_agrees(&lab, "out");
    assert_speedscope_agrees(&lab, "out");
    assert_perfetto_agrees(&lab, "out");
    if report["sampling"]["samplers"] != json!(["perf_events"]) {
        return skip("perf events, for the last of its checks");
    }
    let rate = report["sampling"]["samples"].as_f64().unwrap() / printed(&output, "cpu_s");
    assert!((850.0..1100.0).contains(&rate), "{rate}");
}

#[test]
fn where_perf_events_are_forbidden_timers_take_over_and_the_summary_says_so() {
    let lab = sampled();
    let mut compiler = compiler();
    compiler.arg("-g");
    lab.build(compiler, &workspace().join("workloads/cpu/split.c"), "split");
    let run = |words: &str| {
        lab.command("./sampled").args(["refusing", LANESCOPE]).args(words.split(' ')).output().unwrap()
    };
    assert_fails(&run("record --sampler perf true"), 1, "--sampler timer");
    let output = run("record -o out --rate 1000 ./split 100");
    assert!(String::from_utf8_lossy(&output.stderr).contains("by POSIX timers"));
    assert_split(&lab, &String::from_utf8_lossy(&output.stdout), &lab.report("out"));
}

#[test]
fn stacks_are_whole_at_any_depth_and_through_signal_frames() {
    let lab = sampled();
    let whole = format!("main;deep;{}work", "recurse;".repeat(20_001));
    assert!(share(&play(&lab, "./sampled deep").1, &whole) > 50.0);
    let (_, stacks) = play(&lab, "./sampled signalled");
    let under_main: Vec<_> =
        stacks.iter().filter(|(stack, _)| stack.contains("main;signalled;")).cloned().collect();
    assert!(
        share(&stacks, "main;signalled;") > 80.0 && share(&under_main, ";in_handler;realigned;work") > 90.0
    );
}

#[test]
fn fibers_and_generated_code_are_followed_as_far_as_they_can_be() {
    let lab = sampled();
    lab.record("./sampled fiber");
    assert!(share(&lab.folded(""), "in_fiber;work") > 80.0);
    let (output, report) = lab.record("--force ./sampled generated");
    std::fs::remove_file(format!("/tmp/perf-{}.map", printed(&output, "map"))).unwrap();
    assert_warns(&report, "stacks are truncated");
    let stacks = lab.folded("");
    assert!(
        share(&stacks, ";run_generated;framed;work") > 35.0
            && share(&stacks, "(truncated);spoilt;work") > 35.0
    );
}

#[test]
fn an_address_that_is_used_again_belongs_to_the_library_that_was_there() {
    let lab = sampled();
    for name in ["first", "second"] {
        std::fs::write(
            lab.path("library.c"),
            format!("void {name}(void (*f)(void)) {{ f(); __asm__ volatile(\"\"); }}"),
        )
        .unwrap();
        let mut shared = compiler();
        shared.args(["-shared", "-fPIC"]);
        lab.build(shared, &lab.path("library.c"), &format!("lib{name}.so"));
    }
    let (output, stacks) = play(&lab, "./sampled reloaded");
    assert_eq!(printed(&output, "same_address"), 1.0);
    assert!(share(&stacks, ";first;work") > 35.0 && share(&stacks, ";second;work") > 35.0, "{stacks:?}");
}

#[test]
fn time_in_the_kernel_goes_to_the_call_that_spent_it() {
    let lab = sampled();
    for sampler in ["auto", "timer"] {
        let (_, stacks) = play(&lab, &format!("--sampler {sampler} ./sampled halves"));
        assert!(
            share(&stacks, "in_kernel;read") > 35.0 && share(&stacks, "in_user") > 35.0,
            "{sampler}: {stacks:?}"
        );
    }
}

#[test]
fn a_thread_that_blocks_every_signal_is_sampled_or_the_summary_says_that_it_was_not() {
    let lab = sampled();
    assert!(share(&play(&lab, "./sampled blocked").1, "blocks_all;work") > 80.0);
    assert_warns(&lab.record("--force ./sampled hidden").1, "samples cover only");
}

#[test]
fn a_program_keeps_its_own_handlers_even_for_the_sampling_signal() {
    let lab = sampled();
    for signal in ["URG", "SIGPROF", "40"] {
        assert!(
            share(&play(&lab, &format!("--cpu-signal {signal} ./sampled own_handlers")).1, ";work") > 80.0
        );
    }
    assert_fails(&lab.lanescope("record --cpu-signal KILL true").output().unwrap(), 2, "URG");
}

#[test]
fn a_program_finds_no_descriptor_of_ours_and_may_close_them_all() {
    assert!(share(&play(&sampled(), "./sampled closes_all").1, "after_closing;work") > 35.0);
}

#[test]
fn only_real_time_samples_interrupt_a_call() {
    let lab = sampled();
    // On a busy machine this scene can miss every tick, so its samples need not cover its CPU time.
    let interrupted = |options: &str| {
        printed(&lab.record(&format!("--force --rate 1000 {options} ./sampled restless")).0, "interrupted")
    };
    assert_eq!([interrupted("--sampler auto"), interrupted("--sampler timer")], [0.0; 2]);
    assert!(interrupted("--real-time --real-time-signal WINCH --no-waits") > 0.0);
    assert!(share(&lab.folded("--weight wall"), "short_wait;") > 0.0);
}

#[test]
fn ten_thousand_short_threads_are_all_there_with_their_time() {
    let lab = sampled();
    let (_, stacks) = play(&lab, "./sampled short_threads");
    let report = lab.report("out");
    let threads = report["processes"][0]["threads"].as_array().unwrap();
    assert_eq!(
        threads
            .iter()
            .filter(|thread| thread["cpu_ns"].as_i64() > Some(0) && thread["wall_ns"].is_i64())
            .count(),
        10_001
    );
    assert!(share(&stacks, "brief") > 20.0);
}

#[test]
fn a_thread_that_outlives_the_main_one_has_its_names_and_one_row() {
    let lab = sampled();
    let stacks = play(&lab, "--no-waits ./sampled orphaned").1;
    assert!(share(&stacks, "outlives_main;work") > 50.0, "{stacks:?}");
    assert_eq!(lab.report("out")["processes"][0]["threads"].as_array().unwrap().len(), 2);
}

#[test]
fn a_session_that_is_started_again_has_its_stacks_and_none_of_the_time_between() {
    let lab = sampled();
    lab.record("--rate 1000 ./sampled restarted");
    let stacks = lab.folded("");
    let running_ns: i64 = stacks
        .iter()
        .filter(|(stack, _)| stack.contains("restarted;while_running;work"))
        .map(|it| it.1)
        .sum();
    assert!(
        (180_000_000..220_000_000).contains(&running_ns) && share(&stacks, "while_stopped") == 0.0,
        "{stacks:?}"
    );
    assert_eq!(named(&lab.report("out")["waits"], "usleep")["count"], 2);
}

#[test]
fn samples_have_their_names_after_the_recorder_is_killed_too() {
    let lab = sampled();
    let scene = Waiting::start(lab.lanescope("record -o out ./sampled endless"));
    let is_named =
        |report: &Value| report["functions"].as_array().unwrap().iter().any(|it| it["name"] == "work");
    wait_until(|| is_named(&lab.report("out")));
    send(-scene.pid(), libc::SIGKILL);
    scene.finish();
    std::fs::remove_file(lab.path("sampled")).unwrap();
    assert!(lab.report("out")["complete"] == false && share(&lab.folded(""), "work") > 50.0);
}

#[test]
fn a_filter_that_kills_for_perf_events_kills_neither_the_program_nor_the_recorder() {
    let lab = sampled();
    let words = ["killing", LANESCOPE, "record", "-o", "out", "./sampled", "fiber"];
    assert!(lab.command("./sampled").args(words).output().unwrap().status.success());
    assert_eq!(lab.report("out")["sampling"]["samplers"], json!(["posix_timers"]));
    if lanescope_channel::sys::is_under_seccomp() {
        return skip("a machine with no seccomp filter, for the last of its checks");
    }
    lab.record("--force ./sampled killing ./sampled fiber");
    assert!(share(&lab.folded(""), "in_fiber;work") > 50.0);
}

#[test]
fn wrappers_fit_on_a_small_fiber_and_on_a_small_stack_for_signals() {
    let lab = Lab::with(&source("programs/sampled.c"), &["-Wl,-z,now"]);
    let output = lab.lanescope("record -q -o out --rate 1000 ./sampled cramped").output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"late "[..]));
}

#[test]
fn a_stack_that_takes_longer_than_a_period_to_walk_is_sampled_less_often() {
    let (_, report) = sampled().record("--rate 10000 ./sampled abyss");
    assert!(named(&report["functions"], "descend")["total_ns"].as_i64() > Some(30_000_000));
}

#[test]
fn the_lowest_descriptor_stays_the_programs_while_other_threads_are_sampled() {
    play(&sampled(), "./sampled lowest_descriptor");
}

#[test]
fn a_sampling_signal_that_the_program_has_blocked_waits_for_it() {
    let lab = sampled();
    for flags in ["--rate 1000", "--real-time"] {
        assert_eq!(
            lab.record(&format!("--force {flags} ./sampled held_back")).0,
            "SigBlk:\t0000000000400000\n"
        );
    }
}
