//! `record --instrument`.

use std::process::Command;

use lanescope_testkit::{compiler, has_program, succeed, tool, workspace};
use serde_json::{Value, json};

use crate::harness::{Lab, assert_fails, assert_warns, assert_whole, named, printed, share, source};
use crate::steering::build_driver;

fn traced(flags: &str) -> Lab {
    let (lab, mut compiler) = (Lab::new(), Command::new("c++"));
    compiler
        .args("-O2 -g -pthread -Wl,-rpath,$ORIGIN/plugins -Wl,--enable-new-dtags".split(' '))
        .args(flags.split_whitespace());
    lab.build(compiler, &source("programs/traced.cpp"), "traced");
    lab
}

/// The program's output must be as it is with no profiler. Gives the calls by name and status.
fn calls_in(lab: &Lab, scene: &str) -> Value {
    let (output, report) = lab.record(&format!("--force --instrument ^t_ ./traced {scene}"));
    assert_eq!(output, succeed(lab.command("./traced").arg(scene)), "{scene}");
    assert_whole(&report);
    lab.sql("out", "select name, status, count(*) from calls group by 1, 2 order by 1, 2")
}

/// Each call and range with its parent's name, in order.
fn nesting(lab: &Lab) -> Value {
    let both = "with both as (select id, parent, name, start_ns from calls union all select id, parent, name, start_ns from ranges)";
    lab.sql("out", &format!("{both} select it.name, up.name from both it left join both up on up.id = it.parent order by it.start_ns"))
}

#[test]
fn an_optimised_function_has_its_exact_count_in_few_bytes() {
    for flags in [&[][..], &["-no-pie", "-fno-pie"], &["-fcf-protection=full"], &["-finstrument-functions"]] {
        let lab = Lab::with(&workspace().join("workloads/cpu/calls.c"), flags);
        let (output, report) = lab.record("--instrument ^tiny$ ./calls 300000");
        assert_whole(&report);
        assert!(output.contains("check=ok"), "{output}");
        assert_eq!(named(&report["calls"], "tiny")["count"], 300_000, "{flags:?}");
        assert!(lab.path("out/parts/0/calls.parquet").metadata().unwrap().len() < 8 * 300_000);
    }
}

#[test]
fn exceptions_and_jumps_end_the_calls_that_they_leave_at_once() {
    for flags in ["", "-static-libgcc -static-libstdc++"] {
        let lab = traced(flags);
        for (scene, outer, inner) in [("throw", "t_catcher", "t_thrower"), ("jump", "t_setter", "t_jumper")] {
            let mut expected = vec![json!([outer, 0, 3]), json!(["t_leaf", 0, 3]), json!([inner, 1, 12])];
            expected.sort_by_key(Value::to_string);
            assert_eq!(calls_in(&lab, scene), json!(expected));
            let overlaps = format!(
                "select count(*) from calls c, waits w where c.name = '{inner}' and w.name = 'usleep' and c.end_ns > w.start_ns and c.start_ns < w.start_ns"
            );
            assert_eq!(lab.sql("out", &overlaps), json!([[0]]));
        }
    }
    assert_eq!(calls_in(&traced(""), "end"), json!([["t_cancelled", 1, 1], ["t_exit", 1, 1]]));
}

#[test]
fn tail_calls_fibers_forks_and_signals_keep_their_counts() {
    let lab = traced("");
    assert_eq!(calls_in(&lab, "tail"), json!([["t_even", 0, 500_001], ["t_odd", 0, 500_000]]));
    assert_eq!(calls_in(&lab, "fork"), json!([["t_fork", 0, 1], ["t_leaf", 0, 2]]));
    assert_eq!(calls_in(&lab, "signal"), json!([["t_leaf", 0, 100]]));
    assert_eq!(calls_in(&lab, "aside"), json!([["t_leaf", 0, 2], ["t_raise", 0, 2]]));
    assert_eq!(lab.record("--force --instrument ^t_leaf ./traced cramped").1["lost_records"], 2);
    calls_in(&lab, "fiber");
    assert_eq!(
        lab.sql("out", "select name, count(*) from calls group by 1"),
        json!([["t_fiber", 1], ["t_resume", 11], ["t_yield", 10]])
    );
}

#[test]
fn a_killed_program_keeps_the_call_that_it_was_in() {
    let lab = traced("");
    assert_eq!(
        lab.lanescope("record -qo out --instrument ^t_ ./traced die").status().unwrap().code(),
        Some(137)
    );
    assert_eq!(
        lab.sql("out", "select name, status from calls order by 1"),
        json!([["t_die", null], ["t_leaf", 0]])
    );
}

#[test]
fn samples_and_backtraces_see_through_the_stubs() {
    let lab = traced("");
    calls_in(&lab, "spin");
    assert!(share(&lab.folded("--weight cpu"), "main;t_spinner;t_spin") > 80.0);
    assert_eq!(calls_in(&lab, "look"), json!([["t_depth", 0, 1]]));
    assert_eq!(
        named(&lab.report("out")["instrumented"], "t_whence")["skip_cause"],
        "it looks at its return address"
    );
}

#[test]
fn a_library_is_patched_before_its_constructor_each_time_that_it_is_loaded() {
    let lab = traced("");
    let code = "__attribute__((noipa)) long t_plugin(long n) { return n * 1000 + 1; }\n__attribute__((constructor)) void begin(void) { t_plugin(0); }";
    lab.write("plugin.c", code);
    std::fs::create_dir(lab.path("plugins")).unwrap();
    succeed(
        compiler()
            .current_dir(lab.path(""))
            .args("-shared -fPIC plugin.c -o plugins/libplugin.so".split(' ')),
    );
    assert_eq!(calls_in(&lab, "load"), json!([["t_leaf", 0, 3], ["t_plugin", 0, 6]]));
    assert_eq!(
        named(&lab.report("out")["instrumented"], "t_load")["skip_cause"],
        "it passes its caller on to the loader"
    );
    let report = lab
        .record("--force --instrument ^t_ --exclude-module plugin --exclude-function leaf ./traced load")
        .1;
    assert!(report["calls"] == json!([]) && !report["instrumented"].to_string().contains("t_leaf"));
}

#[test]
fn first_instructions_are_moved_or_refused_and_every_register_is_kept() {
    if !is_x86_feature_detected!("avx") {
        return lanescope_testkit::skip("AVX");
    }
    let lab = Lab::with(&source("programs/shapes.c"), &[]);
    let (output, report) = lab.record("--instrument ^[sx]_ ./shapes");
    assert_eq!(output, succeed(&mut lab.command("./shapes")));
    assert_eq!(printed(&output, "changed"), 0.0);
    let outcomes = json!([
        ["s_branch", 2],
        ["s_call", 2],
        ["s_far_branch", 2],
        ["s_immediate", 2],
        ["s_load", 2],
        ["s_nothing", 100_000],
        ["s_padded", 2],
        ["s_plain", 9],
        ["s_pointer", 2],
        ["s_tail", 2],
        ["x_count", "its first instructions cannot be moved"],
        ["x_crowded", "it is shorter than a jump"],
        ["x_inner", "a jump leads into its first bytes"],
        ["x_loop", "a loop begins at its first byte"],
        ["x_switch", "a jump leads into its first bytes"],
    ]);
    assert_eq!(
        lab.sql("out", "select name, iif(skip_cause != '', skip_cause, calls) from instrumented order by 1"),
        outcomes
    );
    assert_eq!(named(&report["instrumented"], "x_loop")["calls"], json!(null));
    let page = succeed(&mut lab.lanescope("report out --coverage"));
    assert!(page.contains("100,000") && page.contains("it is shorter than a jump"), "{page}");
    let listed =
        succeed(&mut lab.lanescope(
            "record --instrument ^(s_tail|x_loop|s_padded)$ --min-size 4 --list-functions ./shapes",
        ));
    let fields = |line: &str| line.split('\t').step_by(3).collect::<Vec<_>>().join(" ");
    assert_eq!(
        Vec::from_iter(listed.lines().map(fields)),
        ["s_tail patched", "x_loop skipped: a loop begins at its first byte"]
    );
}

#[test]
fn calls_nest_with_ranges_and_short_ones_are_only_counted() {
    let lab = traced("");
    lab.record("--instrument ^t_ ./traced ranges");
    let [outer, ranged, inner] =
        [json!(["outer", null]), json!(["t_ranged", "outer"]), json!(["inner", "t_ranged"])];
    assert_eq!(nesting(&lab), json!([outer, ranged, inner, ["t_leaf", "inner"], ["t_leaf", "outer"]]));
    let report = lab.record("--force --instrument ^t_ --min-duration 10s ./traced ranges").1;
    assert_eq!(nesting(&lab), json!([outer, ranged, inner]));
    let [leaf, unused] = ["t_leaf", "t_spin"].map(|name| named(&report["instrumented"], name));
    assert_eq!(json!([leaf["calls"], leaf["short_calls"], unused["calls"]]), json!([2, 2, 0]));
    for command in ["why out", "export out --format perfetto -o trace", "diff out out"] {
        succeed(&mut lab.lanescope(command));
    }
}

#[test]
fn a_function_owns_the_gpu_work_that_it_launches() {
    let lab = Lab::new();
    let Some(_) = build_driver(&lab, None) else { return };
    let code = "#include \"gpu.h\"\n__attribute__((noipa)) void many(Gpu gpu) { launch(gpu, 5, 1); }\n\
                int main(void) { Gpu gpu = open_gpu(); many(gpu), launch(gpu, 3, 1), wait_for(gpu); }";
    lab.write("launcher.c", code);
    succeed(
        compiler()
            .arg("-I")
            .arg(workspace().join("examples"))
            .current_dir(lab.path(""))
            .args(["launcher.c", "-ldl"]),
    );
    succeed(lab.lanescope("record -o out --instrument ^many$ ./a.out").env("LD_LIBRARY_PATH", lab.path("")));
    let report = lab.report("out");
    let inside = "select count(*), sum(k.duration_ns) from kernels k join calls c on c.id = k.launch join calls f on f.id = c.parent";
    assert_eq!(lab.sql("out", inside), json!([[5, named(&report["calls"], "many")["gpu_ns"]]]));
    assert_eq!(json!([report["gpu"]["kernel_count"], report["ranges"]]), json!([8, []]));
}

#[test]
fn a_build_with_hooks_gives_its_inlined_functions_too() {
    let lab = Lab::new();
    lab.write("inlined.c", "static inline int twice(int n) { return 2 * n; }\nint main(void) { return twice(1) + twice(2) - 6; }");
    succeed(compiler().current_dir(lab.path("")).args(["-finstrument-functions", "inlined.c"]));
    lab.record("--instrument ^(twice|main)$ ./a.out");
    assert_eq!(nesting(&lab), json!([["main", null], ["twice", "main"], ["twice", "main"]]));
    let report = lab.record("--force --instrument ^absent$ ./a.out").1;
    assert_warns(&report, "--instrument matched no function");
    assert_fails(&lab.lanescope("record --instrument ( true").output().unwrap(), 2, "--instrument");
}

#[test]
fn chosen_python_functions_are_traced_on_every_thread() {
    for python in ["3.10", "3.11", "3.12", "3.13", "3.14"]
        .into_iter()
        .filter_map(|version| tool(&format!("python-{version}")))
    {
        let lab = Lab::new();
        let mut command =
            lab.lanescope("record -o out --instrument leaf|fails|numbers|forward --module traced.py");
        assert_eq!(succeed(command.arg(python.join("bin/python")).arg(source("programs/traced.py"))), "6\n");
        assert_whole(&lab.report("out"));
        let query = "select replace(it.name, 'Model.', ''), it.status, replace(up.name, 'Model.', ''), count(*), count(distinct it.tid) \
                     from calls it left join calls up on up.id = it.parent group by 1, 2, 3 order by 1, 3";
        let expected = json!([
            ["fails", 1, "forward", 2, 2],
            ["forward", 0, null, 2, 2],
            ["leaf", 0, "fails", 2, 2],
            ["leaf", 0, "numbers", 6, 2],
            ["numbers", 0, "forward", 8, 2],
        ]);
        assert_eq!(lab.sql("out", query), expected, "{python:?}");
    }
}

#[test]
fn a_compiler_with_every_function_patched_gives_the_same_code() {
    if !has_program("c++") {
        return;
    }
    let lab = Lab::new();
    lab.write("wrong.cpp", "template <int n> int f() { return n * f<n - 1>(); }\ntemplate <> int f<0>() { return 1; }\nint g = f<5>();\n");
    let (output, report) = lab.record("--instrument . --min-duration 1ms -- c++ -O1 -S -o - wrong.cpp");
    assert_eq!(output, succeed(lab.command("c++").args("-O1 -S -o - wrong.cpp".split(' '))));
    assert_whole(&report);
    let ran = report["instrumented"].as_array().unwrap().iter().filter(|it| it["calls"].as_u64() > Some(0));
    assert!(ran.count() > 3000);
}
