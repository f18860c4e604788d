//! What CUPTI gave for `divergent` on an H100, played through the real library, recorder and commands.

use std::collections::BTreeMap;
use std::process::{Command, Output};

use lanescope_testkit::{Cuda, succeed, tool, workspace};
use serde_json::{Value, json};

use super::{annotate, at, code_object, picked};
use crate::harness::{Lab, assert_fails, assert_warns, assert_whole, named, sum};
use crate::replay::{build_player, unpacked};

/// `divergent` prints these.
const HOT_LINE: i64 = 47;
const BRANCH_LINE: i64 = 51;
const INLINED_LINE: i64 = 39;
pub(crate) const CHASE_WARP_LOADS: i64 = 8192 * 256;
const FMA_THREAD_FFMA: i64 = 64 << 26;
/// As CUPTI announced them, in the continuous capture.
pub(crate) const SAMPLES: i64 = 694_871;

/// Takes a launch as the capture writes it.
type Keeps = fn(&str) -> bool;

pub(crate) struct Divergent {
    pub(crate) lab: Lab,
    nvdisasm: std::path::PathBuf,
}

impl Divergent {
    pub(crate) fn new() -> Option<Self> {
        let (cuda, nvdisasm, lab) =
            (Cuda::find("13.0")?, tool("cuda-binary-tools")?.join("nvidia/cu13/bin/nvdisasm"), Lab::new());
        build_player(&cuda, &lab, "replay/inside.c");
        for name in ["divergent_continuous", "divergent_serialized", "divergent_lanes"] {
            lab.write(name, unpacked(name));
        }
        std::fs::copy(code_object("divergent.cubin"), lab.path("divergent.cubin")).unwrap();
        Some(Self { lab, nvdisasm })
    }

    pub(super) fn command(&self, words: &str, way: &str) -> Command {
        let mut command = self.lab.lanescope(&format!("record -o out --force {words}"));
        command.env("LD_LIBRARY_PATH", self.lab.path("")).env("LANESCOPE_CLOCK", "monotonic");
        command.env("LANESCOPE_NVDISASM", &self.nvdisasm).env("STAND_IN", way);
        command
    }

    pub(crate) fn run(&self, words: &str, way: &str) -> Output {
        let output = self.command(words, way).output().unwrap();
        assert_eq!(output.status.code(), Some(if words.ends_with("kill") { 137 } else { 0 }), "{output:?}");
        output
    }

    pub(super) fn record(&self, words: &str, way: &str) -> Value {
        self.run(words, way);
        annotate(&self.lab, "out")
    }

    /// The capture's samples by kernel, offset and reason, for the launches that are kept.
    fn truth(&self, capture: &str, keeps: Keeps) -> BTreeMap<(String, i64, String), i64> {
        let text = std::fs::read_to_string(self.lab.path(capture)).unwrap();
        let rows = |kind| {
            text.lines()
                .filter_map(move |line| line.strip_prefix(kind))
                .map(|rest: &str| Vec::from_iter(rest.split(' ')))
        };
        let reasons = BTreeMap::from_iter(
            rows("reason ").filter_map(|row| Some((row[0], row[1].split_once("stalled_")?.1))),
        );
        let mut truth = BTreeMap::new();
        for row in rows("raw ").filter(|row| keeps(row[4])) {
            let offset =
                i64::from_str_radix(row[3].trim_start_matches("pc=").trim_start_matches("0x"), 16).unwrap();
            for (index, count) in row[5..].iter().map(|pair| pair.split_once(':').unwrap()) {
                if let Some(reason) = reasons.get(index).filter(|reason| !reason.ends_with("_not_issued")) {
                    *truth.entry((row[1][3..].into(), offset, reason.to_string())).or_default() +=
                        count.parse::<i64>().unwrap();
                }
            }
        }
        truth
    }
}

fn samples(annotation: &Value) -> BTreeMap<(String, i64, String), i64> {
    let of_instruction =
        |row: &Value| {
            let stalls =
                row["stalls"].as_object().unwrap().iter().map(|(reason, count)| (reason.as_str(), count));
            let key = |reason: &str| {
                (row["kernel"].as_str().unwrap().into(), row["offset"].as_i64().unwrap(), reason.into())
            };
            let counts = stalls.chain([("selected", &row["issued"])]);
            Vec::from_iter(counts.filter_map(|(reason, count)| {
                Some((key(reason), count.as_i64().filter(|&count| count > 0)?))
            }))
        };
    annotation["instructions"].as_array().unwrap().iter().flat_map(of_instruction).collect()
}

#[test]
fn samples_land_on_the_hot_line_and_point_at_its_load() {
    let Some(divergent) = Divergent::new() else { return };
    for way in ["", "polled"] {
        let annotation = divergent.record("--pc-sampling ./play 20", way);
        assert_whole(&divergent.lab.report("out"));
        assert_eq!(samples(&annotation), divergent.truth("divergent_continuous", |_| true));
        assert_eq!(
            (&annotation["samples"], sum(&annotation["instructions"], "samples")),
            (&json!(SAMPLES), SAMPLES)
        );
        let share = SAMPLES as f64 / annotation["expected_samples"].as_f64().unwrap();
        assert!((0.9..1.0).contains(&share), "{share}");
    }
    let annotation = annotate(&divergent.lab, "out");
    let (hottest, chase) = (&annotation["instructions"][0], &annotation["kernels"][0]);
    assert_eq!(
        json!([hottest["kernel"], hottest["line"], hottest["waits_for"]]),
        json!(["chase", HOT_LINE, 0x100])
    );
    let load = at(&annotation, "chase", 0x100);
    assert!(load["text"].as_str().unwrap().starts_with("LDG"));
    assert!(load["awaited_samples"].as_i64() >= hottest["stalls"]["long_scoreboard"].as_i64());
    assert_eq!(
        json!([chase["lines"][0]["line"], chase["registers"], chase["count"]]),
        json!([HOT_LINE, 14, 20])
    );
    let inlined =
        chase["lines"].as_array().unwrap().iter().find(|line| line["line"] == INLINED_LINE).unwrap();
    assert_eq!(inlined["inlined_at"][0]["line"], BRANCH_LINE);

    let sources = workspace().join("workloads/cuda");
    let page = succeed(divergent.lab.lanescope("annotate out --kernel ^ch --source-dir").arg(sources));
    for part in [
        "i = next[i];  // the hot line",
        "100% waiting for global or local memory",
        "needs the load at 0x0100",
        "inlined at divergent.cu:51",
    ] {
        assert!(page.contains(part), "{part}\n{page}");
    }
    assert!(!page.contains("fma_stream") && page.lines().all(|line| line.chars().count() <= 100), "{page}");
    assert_fails(
        &divergent.lab.lanescope("annotate out --kernel nope").output().unwrap(),
        1,
        "matches 'nope'",
    );
}

#[test]
fn the_call_tree_goes_on_into_lines_and_keeps_its_total() {
    let Some(divergent) = Divergent::new() else { return };
    let chase = &divergent.record("--pc-sampling ./play 20", "")["kernels"][0];
    let folded = succeed(&mut divergent.lab.lanescope("export out --format folded --weight gpu -o -"));
    let ns_under = |part: &str| -> f64 {
        let lines = folded.lines().filter(|line| line.contains(part));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    };
    let share = chase["lines"][0]["samples"].as_f64().unwrap() / chase["samples"].as_f64().unwrap();
    assert!((ns_under(";chase;divergent.cu:47") / ns_under(";chase") - share).abs() < 1e-3, "{folded}");
    assert!(ns_under(";chase;divergent.cu:51;divergent.cu:39 in mix") > 0.0, "{folded}");
    let tree: Value =
        serde_json::from_str(&succeed(&mut divergent.lab.lanescope("report out --tree --json"))).unwrap();
    let kernels = tree["tree"].as_array().unwrap().iter().filter(|node| node["kind"] == "kernel");
    assert_eq!(divergent.lab.report("out")["gpu"]["kernel_ns"], sum(&kernels.cloned().collect(), "gpu_ns"));
}

#[test]
fn exact_samples_have_their_launch_and_can_be_chosen() {
    let Some(divergent) = Divergent::new() else { return };
    let annotation = divergent.record("--pc-sampling=exact ./play 3", "");
    assert_eq!(samples(&annotation), divergent.truth("divergent_serialized", |_| true));
    assert_eq!(json!([annotation["samples"], annotation["unknown_samples"]]), json!([107_791, 5143]));
    let query = "select k.name, sum(s.count) from pc_samples s join kernels k using (launch) \
                 where s.stack = k.stack and s.range_name = 'warm-up' and s.kernel = 'chase' group by 1";
    assert_eq!(divergent.lab.sql("out", query), json!([["chase", 28_858 - 3]]));
    let report = divergent.lab.report("out");
    assert_warns(&report, "one at a time");
    assert_eq!(report["gpu"]["idle_ns"], json!(null));

    let cases: [(_, Keeps); 3] = [
        ("--kernel chase --dispatches 2-", |launch| ["corr=11", "corr=13"].contains(&launch)),
        ("--range warm", |launch| ["corr=9", "corr=10"].contains(&launch)),
        ("--range step --dispatches 2 --gpus 0", |launch| ["corr=13", "corr=14"].contains(&launch)),
    ];
    for (filters, keeps) in cases {
        let annotation = divergent.record(&format!("--pc-sampling=exact {filters} ./play 3"), "");
        assert_eq!(samples(&annotation), divergent.truth("divergent_serialized", keeps), "{filters}");
        assert_eq!(annotation["unknown_samples"], 0);
    }
    divergent.run("--pc-sampling --gpus 1 ./play 1", "");
    assert_warns(&divergent.lab.report("out"), "no PC samples came");
    assert!(!divergent.lab.path("out/parts/code").exists(), "only code that samples need is kept");
}

#[test]
fn lanes_are_exact_and_join_the_samples_of_another_pass() {
    let Some(divergent) = Divergent::new() else { return };
    let assert_counts = |annotation: &Value, launches: i64| {
        let (load, mixed) = (at(annotation, "chase", 0x100), at(annotation, "chase", 0x240));
        assert_eq!(
            json!([load["hits"], load["mean_lanes"], mixed["mean_lanes"]]),
            json!([CHASE_WARP_LOADS * launches, 32.0, 8.0])
        );
        let is_fma = |row: &&Value| row["text"].as_str().unwrap().starts_with("FFMA");
        let fmas = annotation["instructions"].as_array().unwrap().iter().filter(is_fma);
        assert_eq!(32 * sum(&fmas.cloned().collect(), "hits"), FMA_THREAD_FFMA * launches);
    };
    let annotation = divergent.record("--lanes ./play 3", "");
    assert_counts(&annotation, 3);
    assert_eq!(annotation["samples"], json!(null));
    assert_warns(&divergent.lab.report("out"), "their times are too long");
    assert_counts(&divergent.record("--lanes --dispatches 2,3 ./play 4", ""), 2);

    let output = divergent.run("--pc-sampling --lanes --replay application ./play 20", "");
    assert_eq!(output.stdout, b"played\nplayed\n");
    let (annotation, report) = (annotate(&divergent.lab, "out"), divergent.lab.report("out"));
    assert_counts(&annotation, 20);
    assert_eq!(samples(&annotation), divergent.truth("divergent_continuous", |_| true));
    assert_whole(&report);
    assert_eq!(
        json!([report["gpu"]["kernel_count"], report["processes"][1], report["gpus"][1]]),
        json!([41, null, null])
    );
    assert_eq!(named(&report["ranges"], "step")["count"], 19);
    assert_eq!(std::fs::read_dir(divergent.lab.path("out/parts/code")).unwrap().count(), 1);
}

#[test]
fn lanes_stay_exact_beside_captures_unloads_and_other_threads() {
    let Some(divergent) = Divergent::new() else { return };
    let launches = |words: &str, way| {
        let annotation = divergent.record(&format!("--lanes {words}"), way);
        let loads = annotation["instructions"].as_array().unwrap().iter();
        let loads = loads.filter(|row| row["kernel"] == "chase" && row["offset"] == 0x100);
        sum(&loads.cloned().collect(), "hits") as f64 / CHASE_WARP_LOADS as f64
    };
    assert_eq!(launches("./play 3", "reloading"), 3.0);
    assert_eq!(launches("--dispatches 1-2 ./play 3", "capturing"), 2.0);
    assert_eq!(launches("./play 3", "capturing"), 3.0);
    assert_warns(&divergent.lab.report("out"), "1 modules were unloaded during a graph capture");
    assert_eq!(launches("--range step ./play 12", "threads"), 11.0);
    assert_eq!(launches("--range step ./play 4", "started"), 3.0);
    assert_eq!(launches("--range step ./play 4", "backward"), 6.0);
}

#[test]
fn no_flush_meets_a_launch_while_lanes_are_counted() {
    let Some(divergent) = Divergent::new() else { return };
    // The stand-in aborts if one does, and this is long enough for several.
    divergent.record("--lanes ./play 150", "threads");
    let report = divergent.lab.report("out");
    assert_eq!(json!([report["gpu"]["kernel_count"], report["lost_records"]]), json!([451, 0]));
}

#[test]
fn lanes_by_launch_leave_out_communication_unless_it_is_named() {
    let Some(divergent) = Divergent::new() else { return };
    let has_nccl = |words: &str| {
        let annotation = divergent.record(&format!("--lanes {words} ./play 2"), "nccl");
        annotation["kernels"].to_string().contains("ncclDevKernel")
    };
    assert!(has_nccl("--gpus 0") && has_nccl("--range step --kernel nccl") && !has_nccl("--range step"));
    assert_warns(&divergent.lab.report("out"), "such as NCCL's, have no counts of lanes");
}

#[test]
fn each_loss_of_samples_is_told_with_its_size() {
    let Some(divergent) = Divergent::new() else { return };
    let report = |words, way| {
        divergent.run(words, way);
        divergent.lab.report("out")
    };
    assert_warns(&report("--pc-sampling ./play 80", ""), "are missing (77%); they were lost");
    let overflowed = report("--pc-sampling ./play 30", "overflow");
    assert_warns(&overflowed, "the GPU's buffer overflowed");
    assert_warns(&overflowed, "are missing (38%)");
    let dropped = report("--pc-sampling ./play 20", "dropped");
    assert_eq!(json!([dropped["lost_records"], dropped["gpu"]["pc_samples"]]), json!([1000, SAMPLES]));
    for words in ["--pc-sampling ./play 2", "--lanes ./play 2"] {
        let forbidden = report(words, "forbidden");
        assert_warns(&forbidden, "NVreg_RestrictProfilingToAdminUsers");
        assert_eq!(
            json!([forbidden["gpu"]["kernel_count"], forbidden["gpu"]["pc_samples"]]),
            json!([5, null])
        );
    }
    assert_eq!(divergent.record("--pc-sampling ./play 20 kill", "polled")["samples"], SAMPLES);
}

#[test]
fn modules_that_replace_each_other_stay_apart_with_the_last_first() {
    let Some(divergent) = Divergent::new() else { return };
    let of_one =
        divergent.record("--pc-sampling --kernel chase ./play 1", "reloading")["samples"].as_i64().unwrap();
    let annotation = divergent.record("--pc-sampling --kernel chase ./play 4", "reloading");
    let variants = picked(&annotation["kernels"], &["name", "variant", "samples"]);
    assert_eq!(variants, json!([["chase", 1, 2 * of_one], ["chase", 2, 2 * of_one]]));
    let code = |variant: usize| {
        let digest = annotation["kernels"][variant]["code"].as_str().unwrap();
        std::fs::read(divergent.lab.path(&format!("out/parts/code/{digest}"))).unwrap()
    };
    let original = std::fs::read(code_object("divergent.cubin")).unwrap();
    assert!(code(0) != original && code(1) == original);
}

#[test]
fn with_no_disassembler_there_are_lines_and_a_later_one_gives_the_rest() {
    let Some(divergent) = Divergent::new() else { return };
    let lab = &divergent.lab;
    succeed(divergent.command("--pc-sampling ./play 20", "").env("LANESCOPE_NVDISASM", "/nowhere"));
    let hottest = |nvdisasm: &std::path::Path| {
        let printed = succeed(lab.lanescope("annotate out --json").env("LANESCOPE_NVDISASM", nvdisasm));
        let annotation: Value = serde_json::from_str(&printed).unwrap();
        let row = &annotation["instructions"][0];
        (json!([row["offset"], row["line"], row["text"].is_string()]), annotation["warnings"].to_string())
    };
    let (row, warnings) = hottest("/nowhere".as_ref());
    assert!(
        row == json!([0xf0, HOT_LINE, false]) && warnings.contains("LANESCOPE_NVDISASM"),
        "{row} {warnings}"
    );
    let (row, warnings) = hottest(&divergent.nvdisasm);
    assert!(row == json!([0xf0, HOT_LINE, true]) && !warnings.contains("no text"), "{row} {warnings}");

    let code = std::fs::read_dir(lab.path("out/parts/code")).unwrap().next().unwrap().unwrap().path();
    std::fs::write(code, "damaged").unwrap();
    let (row, warnings) = hottest(&divergent.nvdisasm);
    assert!(
        row == json!([0xf0, HOT_LINE, false]) && warnings.contains("does not match its digest"),
        "{row} {warnings}"
    );
}

#[test]
fn source_lines_are_kept_unless_they_are_not_wanted() {
    let Some(divergent) = Divergent::new() else { return };
    let (lab, text) =
        (&divergent.lab, std::fs::read(workspace().join("workloads/cuda/divergent.cu")).unwrap());
    // The cubin's folder becomes as many bytes that lead to the lab.
    let file = divergent.record("--pc-sampling ./play 1", "")["instructions"][0]["file"].clone();
    let folder = file.as_str().unwrap().strip_suffix("/divergent.cu").unwrap().as_bytes();
    let mut cubin = std::fs::read(lab.path("divergent.cubin")).unwrap();
    while let Some(at) = cubin.windows(folder.len()).position(|bytes| bytes == folder) {
        cubin[at..at + folder.len()].fill(b'/');
        cubin[at] = b'.';
    }
    lab.write("divergent.cubin", cubin);
    for (flag, is_kept) in [("--", true), ("--no-source", false)] {
        lab.write("divergent.cu", &text);
        divergent.run(&format!("--pc-sampling {flag} ./play 1"), "");
        std::fs::remove_file(lab.path("divergent.cu")).unwrap();
        assert_eq!(
            annotate(lab, "out")["instructions"][0]["source"].to_string().contains("the hot line"),
            is_kept
        );
        let others = lab.sql("out", "select count(*) from source_lines where text like '%cudaMalloc%'");
        assert_eq!(others, json!([[0]]));
    }
}

#[test]
fn what_cannot_work_is_refused_before_the_program_runs() {
    let lab = Lab::new();
    for (flags, status, message) in [
        (
            "--pc-sampling --lanes",
            1,
            "--pc-sampling and --lanes cannot share a run; add --replay application",
        ),
        ("--thread-trace --lanes", 1, "--lanes and --thread-trace cannot share a run"),
        ("--thread-trace --warps 1000", 2, "a power of two"),
        ("--pc-sampling --range step", 1, "need --pc-sampling=exact"),
        ("--pc-sampling --pc-period 1000", 2, "a power of two"),
        ("--lanes --dispatches 0-3", 2, "counted from 1"),
        ("--lanes --kernel (", 2, "--kernel"),
        ("--kernel gemm", 2, "--pc-sampling"),
    ] {
        assert_fails(
            &lab.lanescope(&format!("record -o out {flags} -- touch ran")).output().unwrap(),
            status,
            message,
        );
        assert!(!lab.path("ran").exists() && !lab.path("out").exists());
    }
    let output =
        lab.lanescope("record -o out --pc-sampling --lanes --replay application -- false").output().unwrap();
    assert_fails(&output, 1, "was not run again");
    assert_warns(&lab.report("out"), "no PC samples came: no kernel ran");
    assert_fails(&lab.lanescope("annotate out").output().unwrap(), 1, "record with --pc-sampling, --lanes");
}
