//! Real programs that use ROCTx, which needs no GPU.

use std::process::Output;

use lanescope_testkit::succeed;
use serde_json::json;

use super::{column, files, query, rows};
use crate::harness::{LANESCOPE, Lab, printed, source};

fn lab() -> Lab {
    Lab::with(&source("programs/marked.c"), &[])
}

fn run(lab: &Lab, words: &str) -> Output {
    let output = lab.lanescope(&format!("rocprofv3 --marker-trace {words}")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output
}

fn pids(output: &Output) -> [f64; 2] {
    ["pid", "child"].map(|key| printed(&String::from_utf8_lossy(&output.stdout), key))
}

fn labels(lab: &Lab, flags: &str) -> Vec<String> {
    run(lab, &format!("-f csv -o out {flags}-- ./marked"));
    column(&rows(lab.path("out_marker_api_trace.csv")), "Function")
}

#[test]
fn through_a_link_each_process_leaves_a_database_and_the_status_is_the_programs() {
    let lab = lab();
    std::os::unix::fs::symlink(LANESCOPE, lab.path("rocprofv3")).unwrap();
    std::fs::create_dir(lab.path("temporary")).unwrap();
    let mut command = lab.command(lab.path("rocprofv3").to_str().unwrap());
    command.args(["-r", "-d", "out", "--", "./marked"]).env("STATUS", "7").env("API_TOKEN", "hunter2");
    let output = command.env("TMPDIR", lab.path("temporary")).output().unwrap();
    let ([pid, child], host) = (pids(&output), std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap());
    assert_eq!((output.status.code(), output.stdout), (Some(7), format!("pid={pid} child={child}\n").into()));
    let mut names = [pid, child].map(|pid| format!("{}/{pid}_results.db", host.trim()));
    let database = lab.path("out").join(&names[0]);
    names.sort();
    assert_eq!((files(&lab.path("out")), files(&lab.path("temporary"))), (names.into(), Vec::new()));
    let all =
        "select extdata ->> 'message', count(*) from regions_and_samples group by 1 order by min(start)";
    assert_eq!(query(&database, all), json!([["first", 1], ["resumed", 2], ["mark", 1]]));
    assert!(!String::from_utf8_lossy(&std::fs::read(database).unwrap()).contains("hunter2"));
}

#[test]
fn pauses_selected_regions_and_periods_choose_what_is_kept() {
    let lab = lab();
    let all = ["first", "resumed", "resumed", "mark", "child"];
    assert_eq!(labels(&lab, ""), all);
    assert_eq!(labels(&lab, "--selected-regions "), ["resumed", "resumed", "mark"]);
    assert_eq!(labels(&lab, "-P 0:1:1 --collection-period-unit hour "), all);
    let late = run(&lab, "-f csv -o late -P 1:1:0 --collection-period-unit hour -- ./marked");
    let told = String::from_utf8_lossy(&late.stderr);
    assert!(told.contains("no record fits") && told.contains("no GPU was seen"), "{told}");
    assert!(!lab.path("late_marker_api_trace.csv").exists());
}

#[test]
fn placeholders_name_the_files_and_their_values_stay_text() {
    let lab = lab();
    let words = "rocprofv3 --marker-trace --selected-regions -f csv -d out/%env{PLACE}%/{tag}-%job% \
                 -o %rank%of%s-%nid%/%arg1%-%arg9%-%q{UNSET}%p-%unknown% -- ./marked ../%pid%";
    let mut command = lab.lanescope(words);
    command.env("PLACE", "/a b/%h").env("SLURM_JOB_ID", "55").env("OMPI_COMM_WORLD_RANK", "3");
    let [pid, _] =
        pids(&command.env("OMPI_COMM_WORLD_SIZE", "8").env_remove("SLURM_PROCID").output().unwrap());
    assert_eq!(
        files(&lab.path("out")),
        [format!("a_b_%h/marked-55/3of8-3/%pid%-{pid}-%unknown%_marker_api_trace.csv")]
    );
}

#[test]
fn summaries_go_where_they_are_sent_and_show_no_control_characters() {
    let lab = lab();
    let output = run(&lab, "-o out -S -D --summary-groups MARKER.*|X MARKER -u usec -- ./marked \x1b[2J");
    let text = String::from_utf8(output.stderr).unwrap();
    let titles = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("    ROCPROFV3 ")));
    assert_eq!(titles, ["MARKER_API SUMMARY:", "MARKER_API SUMMARY:", "SUMMARY:"]);
    assert!(text.contains("DURATION (usec)") && !text.contains('\x1b'), "{text}");
    assert!(text.contains("--summary-groups MARKER matches none of MARKER_API"), "{text}");

    run(&lab, "-o out -S --summary-output-file totals -- ./marked");
    let text = std::fs::read_to_string(lab.path("out_totals.txt")).unwrap();
    let row = text.lines().find(|line| line.starts_with("| resumed")).unwrap();
    assert_eq!(Vec::from_iter(row.split('|').map(str::trim))[1..4], ["resumed", "MARKER_API", "2"]);
}

#[test]
fn each_job_is_a_run_with_the_same_signals_and_the_last_failure_is_the_status() {
    let lab = lab();
    lab.write("jobs.yaml", "jobs: [{output_format: csv}, {output_format: pftrace}, {}]");
    lab.write("script", "grep SigBlk /proc/self/status >>masks; ./marked; exit $(($(wc -l <masks) % 3))");
    let output =
        lab.lanescope("rocprofv3 --marker-trace -i jobs.yaml -d out -o a -- bash script").output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    assert_eq!(
        files(&lab.path("out")),
        ["pass_1/a_marker_api_trace.csv", "pass_2/a_results.pftrace", "pass_3/a_results.db"]
    );
    let masks = std::fs::read_to_string(lab.path("masks")).unwrap();
    assert_eq!(masks, masks.split_inclusive('\n').next().unwrap().repeat(3));
}

#[test]
fn a_recording_whose_files_cannot_be_written_is_kept() {
    let lab = lab();
    let mut command = lab.lanescope("rocprofv3 --marker-trace -o marked/out -- ./marked");
    let output = command.env("TMPDIR", lab.path("")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("cannot write ./marked/out_*"), "{said}");
    let advice = said.split("`lanescope ").nth(1).unwrap().split('`').next().unwrap();
    assert_eq!(lab.report(advice.split(' ').nth(1).unwrap())["ranges"].as_array().unwrap().len(), 4);
    succeed(&mut lab.lanescope(advice));
    assert!(files(&lab.path("FOLDER")).iter().any(|name| name.ends_with("_marker_api_trace.csv")));
}
