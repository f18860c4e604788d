//! Flags, files and messages.

use std::fs;

use lanescope_testkit::{Cuda, succeed};
use serde_json::json;

use crate::harness::{Lab, assert_fails, assert_whole, sum};

#[test]
fn an_existing_recording_is_never_overwritten_unasked() {
    let lab = Lab::with_scenes();
    lab.record("./scenes many 5");
    fs::write(lab.path("out/notes.txt"), "mine").unwrap();
    assert_fails(
        &lab.lanescope("record -o out ./scenes many 6").output().unwrap(),
        1,
        "out already holds a recording",
    );
    assert_fails(
        &lab.lanescope("record -o out --force ./absent").output().unwrap(),
        1,
        "cannot run \"./absent\"",
    );
    assert_eq!(sum(&lab.report("out")["ranges"], "count"), 5);
    assert_eq!(sum(&lab.record("--force ./scenes many 7").1["ranges"], "count"), 7);
    assert_eq!(
        (fs::read_dir(lab.path("out")).unwrap().count(), fs::read(lab.path("out/notes.txt")).unwrap()),
        (3, b"mine".into())
    );

    for other in ["scenes", "cache"] {
        assert_fails(
            &lab.lanescope(&format!("record -o {other} --force true")).output().unwrap(),
            1,
            "is not a recording",
        );
    }
    (1..=2).for_each(|count| drop(succeed(&mut lab.lanescope(&format!("record ./scenes many {count}")))));
    assert_eq!(
        ["scenes.lanescope", "scenes-2.lanescope"].map(|path| sum(&lab.report(path)["ranges"], "count")),
        [1, 2]
    );
}

#[test]
fn bad_input_is_named_with_its_remedy() {
    let lab = Lab::new();
    lab.record("true");
    fs::write(lab.path("trace.json"), "{}").unwrap();
    for (words, status, message) in [
        ("record", 2, "<COMMAND>"),
        ("record --bogus true", 2, "--bogus"),
        ("record --buffer-size 0 true", 2, "--buffer-size"),
        ("record -o new no-such-program", 1, "check the name"),
        ("record -o /proc/none true", 1, "choose a writable place"),
        ("report absent", 1, "absent does not exist"),
        ("report trace.json", 1, "trace.json is not a recording"),
        ("report cache --json", 1, "cache is not a recording"),
        ("export out --format svg -o t", 2, "perfetto"),
        ("export out --format perfetto -o t --from soon", 2, "--from"),
        ("export out --format perfetto -o t --from 1h", 1, "out lasts only"),
        ("export out --format perfetto -o t --from 2us --to 1us", 1, "window is empty"),
        ("export out --format perfetto -o absent/t", 1, "cannot write absent/t"),
        ("export out --format perfetto -o out/manifest.json", 1, "part of the recording"),
    ] {
        assert_fails(&lab.lanescope(words).output().unwrap(), status, message);
    }
    assert!(!lab.path("new").exists() && !lab.path("t").exists());
    fs::write(lab.path("out/manifest.json"), r#"{"format": "lanescope", "version": 99}"#).unwrap();
    assert_fails(&lab.lanescope("report out").output().unwrap(), 1, "upgrade lanescope");
}

#[test]
fn an_empty_recording_has_every_promised_key() {
    let (stdout, report) = Lab::new().record("--rate 0 true");
    assert_whole(&report);
    assert_eq!(stdout, "", "standard output is the program's");
    for key in ["gpus", "kernels", "ranges", "calls", "functions"] {
        assert_eq!(report[key], json!([]));
    }
    for key in ["kernel_count", "kernel_ns", "copy_count", "unfinished_launches"] {
        assert_eq!(report["gpu"][key], 0);
    }
    for key in [
        "pc_samples",
        "span_ns",
        "busy_ns",
        "idle_ns",
        "compute_ns",
        "exposed_communication_ns",
        "exposed_copy_ns",
    ] {
        assert_eq!(report["gpu"].get(key), Some(&json!(null)));
    }
    let process = &report["processes"][0];
    assert!(
        ["pid", "exit_code", "wall_ns", "cpu_ns", "peak_rss_bytes"].iter().all(|key| process[key].is_i64())
    );
    assert!(["rank", "signal", "threads"].iter().all(|key| process.get(key).is_some()));
}

#[test]
fn a_recording_keeps_the_rank_and_no_other_variable() {
    let lab = Lab::new();
    succeed(lab.lanescope("record -o out true").env("RANK", "3").env("API_TOKEN", "hunter2"));
    assert_eq!(lab.report("out")["processes"][0]["rank"], 3);
    let (_, recording) = lab.rows::<lanescope_model::rows::Range>();
    let everything = format!("{:?} {:?}", recording.parts(), recording.catalog());
    assert!(everything.contains(r#""RANK": "3""#) && !everything.contains("hunter2"));
}

#[test]
fn doctor_names_what_is_missing_and_finds_cupti_in_a_python_environment() {
    let lab = Lab::new();
    let page = succeed(
        lab.lanescope("doctor")
            .envs(["CUPTI", "SANITIZER", "NVDISASM"].map(|name| (format!("LANESCOPE_{name}"), "/absent")))
            .env("CUDA_INJECTION64_PATH", "other.so"),
    );
    for line in [
        "ok       recording",
        "missing  CUPTI           LANESCOPE_CUPTI names a library",
        "missing  thread trace    LANESCOPE_SANITIZER names a library",
        "missing  NVIDIA's code   /absent is named",
        "CUDA_INJECTION64_PATH is set",
    ] {
        assert!(page.contains(line), "{page}");
    }
    for version in ["13.0", "13.5"] {
        let Some(cuda) = Cuda::find(version) else { return };
        let site = lab.path(version).join("lib/python3.12/site-packages/nvidia/cu13/lib");
        fs::create_dir_all(&site).unwrap();
        std::os::unix::fs::symlink(cuda.file(&["lib/libcupti.so.13"]), site.join("libcupti.so.13")).unwrap();
        let page = succeed(lab.lanescope("doctor").env("VIRTUAL_ENV", lab.path(version)));
        assert!(page.contains("ok       CUPTI"), "{page}");
    }
}

#[test]
fn bash_completes_commands_and_formats_and_each_command_has_a_manual_page() {
    let lab = Lab::new();
    let script = r#"eval "$($LANESCOPE completions bash)"
        COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _lanescope lanescope "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    let complete =
        |words: &str| succeed(lab.command("bash").args(["-c", script, "-"]).args(words.split(' ')));
    assert_eq!(
        ["lanescope vi", "lanescope export --format ht", "lanescope for"].map(complete),
        ["view\n", "html\n", "\n"]
    );

    assert!(succeed(&mut lab.lanescope("man")).contains(r"lanescope\-record(1)"));
    succeed(&mut lab.lanescope("man pages"));
    assert!(std::fs::read_to_string(lab.path("pages/lanescope-view.1")).unwrap().contains(r"\-\-port"));
    assert!(!lab.path("pages/lanescope-for-library.1").exists());
}
