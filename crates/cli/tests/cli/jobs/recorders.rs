//! How the recorders of a job share a recording. The test is their launcher.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use lanescope_testkit::succeed;
use serde_json::json;

use super::column;
use crate::harness::{LANESCOPE, Lab, Waiting, assert_fails, assert_warns, assert_whole, send, wait_until};

/// As `srun` would start it.
fn rank(lab: &Lab, step: u32, rank: u32, flags: &str, script: &str) -> Command {
    let mut command = lab.lanescope(format!("record --stage node {flags}").trim());
    std::fs::create_dir_all(lab.path("node")).unwrap();
    let variables = [("SLURM_STEP_ID", step), ("SLURM_PROCID", rank), ("SLURM_STEP_NUM_TASKS", 3)];
    command.envs(variables.map(|(name, value)| (name, value.to_string()))).args(["sh", "-c", script]);
    command
}

fn run(lab: &Lab, step: u32, ranks: u32, flags: &str, script: &str) -> Vec<Output> {
    let start = |number| {
        let mut command = rank(lab, step, number, flags, script);
        std::thread::spawn(move || command.output().unwrap())
    };
    Vec::from_iter((0..ranks).map(start)).into_iter().map(|thread| thread.join().unwrap()).collect()
}

fn count_files(lab: &Lab, folder: &str) -> usize {
    std::fs::read_dir(lab.path(folder)).unwrap().count()
}

#[test]
fn ranks_write_one_recording_and_one_summary_and_keep_their_statuses() {
    let lab = Lab::new();
    let outputs = run(&lab, 0, 3, "", "exit $SLURM_PROCID");
    assert_eq!(Vec::from_iter(outputs.iter().map(|it| it.status.code().unwrap())), [0, 1, 2]);
    let summaries = outputs.iter().filter(|it| String::from_utf8_lossy(&it.stderr).contains("Over 3 ranks"));
    assert_eq!((summaries.count(), count_files(&lab, "node")), (1, 0));
    let report = lab.report("sh.lanescope");
    assert_whole(&report);
    assert_eq!(column(&report["ranks"], "exit_code"), json!([0, 1, 2]));
    let one = succeed(&mut lab.lanescope("report sh.lanescope --rank 2 --json"));
    assert_eq!(
        column(&serde_json::from_str::<serde_json::Value>(&one).unwrap()["processes"], "rank"),
        json!([2])
    );
    assert_fails(&lab.lanescope("report sh.lanescope --rank 3").output().unwrap(), 1, "has no rank 3");
}

#[test]
fn a_flight_recording_and_its_snapshots_stay_the_owners_once_they_are_copied() {
    let lab = Lab::new();
    let script = format!("{LANESCOPE} ctl node/lanescope-rank-$SLURM_PROCID-* snapshot");
    assert!(run(&lab, 0, 3, "-qo out --keep-last 1m", &script).iter().all(|it| it.status.success()));
    for path in ["out/parts", "out/snapshots/rank-2-1.lanescope"] {
        assert_eq!(lab.path(path).metadata().unwrap().permissions().mode() & 0o777, 0o700, "{path}");
    }
    assert_whole(&lab.report("out"));
}

#[test]
fn a_later_job_never_joins_an_earlier_one_even_with_the_same_id() {
    let lab = Lab::new();
    let codes = |path| column(&lab.report(path)["ranks"], "exit_code");
    for (step, script) in [(0, "exit 1"), (1, "exit 2"), (1, "exit 3")] {
        run(&lab, step, 3, "-q", script);
    }
    let paths = ["sh.lanescope", "sh-2.lanescope", "sh-3.lanescope"];
    assert_eq!(json!(paths.map(codes)), json!([[1, 1, 1], [2, 2, 2], [3, 3, 3]]));
    run(&lab, 2, 3, "-o sh.lanescope", "true").iter().for_each(|output| assert_fails(output, 1, "--force"));
    for code in [4, 5] {
        run(&lab, 2, 3, "-qo sh.lanescope --force", &format!("exit {code}"));
        assert_eq!(codes("sh.lanescope"), json!([code, code, code]));
    }
    assert_eq!([count_files(&lab, "sh.lanescope"), count_files(&lab, "node")], [3, 0]);
}

#[test]
fn missing_ranks_are_named_and_so_is_a_launcher_whose_ranks_ran_elsewhere() {
    let lab = Lab::new();
    let outputs = run(&lab, 0, 1, "-o out", "true");
    assert!(String::from_utf8_lossy(&outputs[0].stderr).contains("2 of 3 ranks are missing (1-2)"));
    std::os::unix::fs::symlink("/bin/env", lab.path("mpirun")).unwrap();
    assert_warns(&lab.record("--force ./mpirun true").1, "none of the ranks of mpirun");
    let report = lab.record("--force ./mpirun PMI_RANK=0 PMI_SIZE=8 true").1;
    assert_warns(&report, "7 of 8 ranks are missing (1-7): only this host's children of mpirun");
}

#[test]
fn a_signal_for_the_group_or_for_the_recorder_reaches_the_program_once() {
    let (lab, script) = (Lab::new(), "trap 'echo got' USR1; echo ready; until read line; do :; done");
    for sign in [1, -1] {
        let program = Waiting::start(rank(&lab, 0, 0, "-q", script));
        send(sign * program.pid(), libc::SIGUSR1);
        std::thread::sleep(std::time::Duration::from_millis(500));
        assert_eq!(program.finish().stdout, b"got\n");
    }
}

#[test]
fn what_a_killed_recorder_left_on_its_node_is_found_and_collected() {
    let lab = Lab::new();
    let mut program =
        Waiting::start(rank(&lab, 0, 0, "-o out", "echo $PPID >recorder; echo ready; read line"));
    wait_until(|| lab.report("out")["ranks"][0]["rank"] == 0);
    send(std::fs::read_to_string(lab.path("recorder")).unwrap().trim().parse().unwrap(), libc::SIGKILL);
    program.child.wait().unwrap();
    std::fs::rename(lab.path("node"), lab.path("away")).unwrap();
    assert_warns(&lab.report("out"), "lanescope collect");
    std::fs::rename(lab.path("away"), lab.path("node")).unwrap();
    succeed(&mut lab.lanescope("collect out"));
    assert_eq!((count_files(&lab, "node"), &lab.report("out")["ranks"][0]["rank"]), (0, &json!(0)));
}
