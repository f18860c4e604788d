//! A damaged recording gives what is readable, and says so.

use std::fs;

use lanescope_testkit::succeed;
use serde_json::Value;

use crate::harness::{Lab, assert_fails, assert_warns, source};

fn copy_of(fixture: &str) -> Lab {
    let lab = Lab::new();
    succeed(lab.command("cp").arg("-r").arg(source(&format!("recordings/{fixture}.lanescope"))).arg("out"));
    lab
}

/// The bytes cut, changed or grown in a way that follows from the seed.
fn spoil(bytes: &[u8], seed: u64) -> Vec<u8> {
    let random = (seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (mut bytes, at) = (bytes.to_vec(), (random >> 20) as usize % bytes.len());
    match seed % 4 {
        0 => bytes.truncate(at),
        1 => bytes[at] ^= 1 << (random >> 61),
        2 => bytes[at..].iter_mut().take(64).for_each(|byte| *byte = 0xff),
        _ => drop(bytes.splice(at..at, *b"LSJ1\xff\xff\xff\x7f")),
    }
    bytes
}

#[test]
fn no_damage_panics_or_changes_a_figure_in_silence() {
    let figures = |report: &Value| {
        ["kernels", "copies", "ranges", "calls", "unfinished"].map(|key| report[key].clone())
    };
    for (fixture, seeds) in [("v1-tables", 12), ("v1-journal", 60)] {
        let lab = copy_of(fixture);
        let intact = lab.report("out");
        let files = fs::read_dir(lab.path("out/parts/0")).unwrap().map(|entry| entry.unwrap().path());
        for path in files.chain([lab.path("out/manifest.json")]).collect::<Vec<_>>() {
            let bytes = fs::read(&path).unwrap();
            for seed in 0..seeds {
                fs::write(&path, spoil(&bytes, seed)).unwrap();
                let output = lab.lanescope("report out --json").output().unwrap();
                let Ok(report) = serde_json::from_slice::<Value>(&output.stdout) else {
                    assert!(path.ends_with("manifest.json"), "{path:?}, seed {seed}: {output:?}");
                    assert_fails(&output, 1, "lanescope: error: out");
                    continue;
                };
                assert!(
                    report["complete"] == false || figures(&report) == figures(&intact),
                    "{path:?}, seed {seed}"
                );
                succeed(&mut lab.lanescope("report out"));
                succeed(&mut lab.lanescope("export out --format perfetto -o trace"));
            }
            fs::write(&path, bytes).unwrap();
        }
    }
}

#[test]
fn one_lost_file_costs_only_what_it_held() {
    let files = [
        "calls.parquet",
        "names.parquet",
        "tracks.parquet",
        "gpus.parquet",
        "part.json",
        "../../manifest.json",
    ];
    for file in files {
        let lab = copy_of("v1-tables");
        fs::remove_file(lab.path("out/parts/0").join(file)).unwrap();
        let report = lab.report("out");
        assert!(report["complete"] == false && report["gpu"]["kernel_count"] == 8, "{file}");
        assert_warns(&report, &format!("{} is missing", file.trim_start_matches("../")));
    }
}

#[test]
fn a_journal_is_read_past_a_spoilt_frame() {
    let lab = copy_of("v1-journal");
    let mut bytes = fs::read(lab.path("out/parts/0/journal")).unwrap();
    bytes[20] ^= 1;
    fs::write(lab.path("out/parts/0/journal"), bytes).unwrap();
    let report = lab.report("out");
    assert_eq!(report["gpu"]["kernel_count"], 1000);
    assert_warns(&report, "do not match their checksums");
}
