//! The flight recorder, and snapshots.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use lanescope_testkit::{skip, succeed};
use serde_json::{Value, json};

use super::{Steered, lab, lab_with_gpu, labels};
use crate::harness::{LANESCOPE, Lab, assert_fails, assert_whole, named, send, wait_until};

fn await_snapshot(lab: &Lab, number: u32) -> Value {
    let path = format!("out/snapshots/{number}.lanescope");
    wait_until(|| lab.path(&path).join("parts/0/part.json").exists());
    lab.report(path)
}

#[test]
fn a_window_forgets_old_labels_and_threads_and_keeps_those_in_use() {
    let Some(lab) = lab_with_gpu() else { return };
    let mut steered = Steered::start(&lab, "--keep-last 1s");
    steered.order("push serving push slow launch 4200000 pop threads 50 requests 20000");
    wait_until(|| !lab.path("out/parts/0/journal-1").exists() && !lab.path("out/parts/0/journal-0").exists());
    assert_eq!(lab.sql("out", "select count(*) from ranges where name like 'request%'"), json!([[0]]));
    steered.order("sync requests 5000 range slow burn 50");
    let status = steered.ctl("snapshot -o taken");
    assert!(status["keep_last_ns"] == 1_000_000_000 && status["path"].as_str().unwrap().ends_with("/taken"));

    // On a busy machine the window may begin after some of these.
    let report = lab.report("taken");
    assert_whole(&report);
    let oldest = lab.sql(
        "taken",
        "select min(cast(substr(name, 9) as int)), count(*) from ranges where name like 'request%'",
    );
    assert_eq!(oldest[0][0].as_i64().unwrap() + oldest[0][1].as_i64().unwrap(), 25_050);
    assert!(oldest[0][0].as_i64() >= Some(20_050) && !report.to_string().contains("name lost"));
    assert_eq!(lab.sql("taken", "select range_names from kernels"), json!([["serving;slow"]]));
    assert_eq!(named(&report["ranges"], "serving")["unfinished"], 1);
    assert!(named(&report["functions"], "burn")["total_ns"].as_i64() > Some(0));
    assert!(report["processes"][0]["threads"].as_array().unwrap().len() < 5);
    let names = lanescope_store::Recording::open(&lab.path("taken")).unwrap().catalog().all_names().len();
    assert!(names < 6000, "{names}");
    assert_fails(&lab.lanescope("ctl out snapshot -o taken").output().unwrap(), 1, "taken exists");
    assert_whole(&steered.finish());
}

#[test]
fn a_snapshot_of_a_hung_program_has_each_threads_stack_and_each_streams_work() {
    let Some(lab) = lab_with_gpu() else { return };
    let mut steered = Steered::start(&lab, "--keep-last 200ms");
    steered.order("launch 1 push step launch 0 launch 1 launch 1 hang sleep 100");
    steered.tell("sync");
    let snapshot = || lab.report(steered.ctl("snapshot")["path"].as_str().unwrap());
    wait_until(|| snapshot()["standstill"]["threads"][0]["wait"] == "cuCtxSynchronize");
    let standstill = &snapshot()["standstill"];

    let has = |thread: &str, function: &str| {
        named(&standstill["threads"], thread)["stack"].to_string().contains(function)
    };
    assert!(
        has("steered", "obey") && has("lock", "stuck_on_a_lock") && has("loop", "stuck_in_a_loop"),
        "{standstill}"
    );
    // A machine may forbid looking at a thread's system call.
    if std::fs::read(format!("/proc/{}/syscall", steered.program.pid())).is_ok() {
        assert!(has("stdio", "stuck_in_stdio"), "{standstill}");
    }
    let lock = named(&standstill["threads"], "lock");
    assert!(
        lock["wait"] == "pthread_mutex_lock"
            && lock["ranges"] == json!(["locking"])
            && lock["for_ns"].as_i64() > Some(100_000_000)
    );
    let stream = &standstill["streams"][0];
    assert_eq!(
        json!([stream["gpu"], stream["stream"], stream["count"], stream["name"], stream["state"]]),
        json!([0, 7, 3, "spin", "unfinished"])
    );
    let page = succeed(&mut lab.lanescope("report out/snapshots/2.lanescope --stacks"));
    assert!(
        page.contains("has waited in pthread_mutex_lock")
            && page.contains("stuck_on_a_lock (steered.c:")
            && page.contains("Oldest work"),
        "{page}"
    );

    // No call was interrupted, or it would have ended by `abort`.
    send(steered.ctl("status")["pid"].as_i64().unwrap() as i32, libc::SIGKILL);
    assert_eq!(steered.wait().status.code(), Some(137));
}

#[test]
fn a_crash_leaves_the_window_and_so_does_a_killed_recorder() {
    let lab = lab();
    let mut steered = Steered::start(&lab, "--keep-last 1s");
    steered.tell("range old sleep 1200 range new push doomed burn 30 crash");
    assert_eq!(steered.wait().status.code(), Some(139));
    let report = lab.report("out");
    assert_whole(&report);
    assert_eq!(
        (labels(&lab, "out").as_str(), &report["duration_ns"]),
        ("new doomed…", &json!(1_000_000_000))
    );
    assert_eq!(report["standstill"]["threads"][0]["ranges"], json!(["doomed"]));
    assert!(!lab.path("out/parts/0/journal-1").exists());

    let mut steered = Steered::start(&lab, "--keep-last 1h");
    steered.order("range kept");
    wait_until(|| labels(&lab, "out") == "kept");
    send(-steered.program.pid(), libc::SIGKILL);
    steered.wait();
    assert!(lab.report("out")["complete"] == false && labels(&lab, "out") == "kept");
    assert_fails(&lab.lanescope("ctl out status").output().unwrap(), 1, "was killed");
}

#[test]
fn slow_ranges_and_gaps_on_the_gpu_take_snapshots_up_to_a_limit() {
    let Some(lab) = lab_with_gpu() else { return };
    let mut steered = Steered::start(&lab, "--keep-last 1s --slow-range ^request=300ms --max-snapshots 2");
    steered.order("range request-quick push other sleep 400 pop push request-ended sleep 320 pop");
    let report = await_snapshot(&lab, 1);
    assert_eq!(report["snapshot"], "the range `request-ended` ran for over 300ms");
    steered.order("sleep 1100 push request-hung");
    assert_eq!(named(&await_snapshot(&lab, 2)["ranges"], "request-hung")["unfinished"], 1);
    steered.order("sleep 1100 pop push request-third sleep 900 pop sleep 300");
    let said = String::from_utf8(steered.wait().stderr).unwrap();
    assert!(
        said.contains("wrote the snapshot")
            && said.contains("`request-third` ran for over 300ms, but no more"),
        "{said}"
    );
    assert!(!lab.path("out/snapshots/3.lanescope").exists());

    std::fs::remove_dir_all(lab.path("out")).unwrap();
    let mut steered = Steered::start(&lab, "--keep-last 1m --gpu-gap 500ms");
    steered.order(&("sleep 1000 ".to_owned() + &"launch 100000 ".repeat(12) + "sync"));
    assert_eq!(steered.ctl("status")["snapshots"], 0);
    let report = await_snapshot(&lab, 1);
    assert!(
        report["snapshot"] == "GPU 0 finished no work for over 500ms" && report["gpu"]["kernel_count"] == 12,
        "{report}"
    );
    steered.finish();
}

#[test]
fn a_hang_that_begins_just_after_a_snapshot_gets_its_own() {
    let Some(lab) = lab_with_gpu() else { return };
    for (hang, cause) in [
        ("push request-hung", "the range `request-hung` ran for over 100ms"),
        ("launch 100000 sync", "GPU 0 finished no work for over 200ms"),
    ] {
        let mut steered = Steered::start(&lab, "--keep-last 3s --slow-range ^request=100ms --gpu-gap 200ms");
        steered.order("push request-slow sleep 120 pop");
        await_snapshot(&lab, 1);
        steered.order(hang);
        assert_eq!(await_snapshot(&lab, 2)["snapshot"], cause);
        steered.finish();
        std::fs::remove_dir_all(lab.path("out")).unwrap();
    }
}

#[test]
fn a_snapshot_of_an_ordinary_recording_has_all_so_far() {
    let lab = lab();
    let mut steered = Steered::start(&lab, "");
    steered.order("range first push open");
    assert_eq!(steered.ctl("snapshot")["snapshots"], 1);
    steered.order("pop range second");
    assert_whole(&steered.finish());
    assert_whole(&lab.report("out/snapshots/1.lanescope"));
    assert_eq!(
        [labels(&lab, "out/snapshots/1.lanescope"), labels(&lab, "out")],
        ["first open…", "first open second"]
    );
}

#[test]
fn another_user_can_neither_steer_nor_read_it() {
    // SAFETY: it has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        return skip("root, to become another user");
    }
    let lab = lab();
    std::fs::set_permissions(lab.path(""), std::fs::Permissions::from_mode(0o755)).unwrap();
    std::fs::copy(LANESCOPE, lab.path("lanescope")).unwrap();
    let steered = Steered::start(&lab, "--keep-last 1m");
    steered.ctl("snapshot");
    let as_nobody = |words: &str| {
        let mut command = lab.command("./lanescope");
        // Another test's child may still hold the new file open for writing.
        wait_until(|| command.uid(65534).gid(65534).output().is_ok());
        command.args(words.split(' ')).output().unwrap()
    };
    assert_fails(&as_nobody("ctl out stop"), 1, "only the user who started it");
    for path in ["out", "out/snapshots/1.lanescope"] {
        assert_fails(&as_nobody(&format!("report {path}")), 1, "ermission denied");
    }
    // Anyone can list the socket's name, so the recorder must refuse for itself.
    lab.write("copy/parts/control", std::fs::read(lab.path("out/parts/control")).unwrap());
    assert_fails(&as_nobody("ctl copy stop"), 1, "only the user who started it");
    assert_eq!(steered.ctl("status")["recording"], true);
    steered.finish();
}
