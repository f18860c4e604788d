//! `--thread-trace`, with its GPU code run on the CPU by a stand-in.

use std::process::Command;

use lanescope_testkit::{Cuda, succeed, tool, workspace};
use serde_json::{Value, json};

use super::recorded::Divergent;
use super::{annotate, at};
use crate::harness::{Lab, assert_warns, source};

/// Of the stand-in's kernel, in 6 blocks.
pub(crate) const WARPS: i64 = 12;
pub(crate) const STEPS: i64 = 9;

/// It adds `./traced`.
pub(crate) fn stand_in() -> Option<Divergent> {
    let (divergent, cuda) = (Divergent::new()?, Cuda::find("compiler")?);
    let (lab, nvtx) = (&divergent.lab, Cuda::find("13.0")?.file(&["include"]));
    let mut library = cuda.compiler();
    library.args(["-shared", "-fPIC", "-Wl,--no-as-needed", "-lstdc++", "-isystem"]).arg(nvtx);
    lab.build(library, &source("replay/sanitizer.cpp"), "libsanitizer-public.so");
    succeed(cuda.compiler().current_dir(lab.path("")).args([
        "main.c",
        "libsanitizer-public.so",
        "-o",
        "traced",
    ]));
    Some(divergent)
}

fn figures(annotation: &Value, offset: i64) -> Value {
    let row = at(annotation, "chase", offset);
    json!([row["masks"], row["sectors"], row["least_sectors"]])
}

#[test]
fn each_warp_has_its_instructions_in_order_with_their_masks_and_sectors() {
    let Some(divergent) = stand_in() else { return };
    let (annotation, lab) = (divergent.record("--thread-trace ./traced 3", ""), &divergent.lab);
    assert_eq!(figures(&annotation, 0x100), json!([{"0xffffffff": 2 * WARPS}, 64 * WARPS, 8 * WARPS]));
    assert_eq!(figures(&annotation, 0x140), json!([{"0xffffffff": WARPS}, 4 * WARPS, 4 * WARPS]));
    assert_eq!(figures(&annotation, 0x240), json!([{"0xff": WARPS}, WARPS, WARPS]));
    assert_eq!(figures(&annotation, 0x150), json!([{"0xffffff00": WARPS}, null, null]));
    let store = at(&annotation, "chase", 0x240);
    assert_eq!(json!([store["mean_lanes"], store["line"], store["hits"]]), json!([8.0, 52, null]));
    let page = succeed(&mut lab.lanescope("annotate out"));
    assert!(
        page.contains("masks: 100% 0x000000ff") && page.matches("uncoalesced, 8.0 times").count() == 1,
        "{page}"
    );

    let sequences = "select steps, count(*) from (select group_concat(category || ifnull(' ' || sectors, ''), ', ' \
                     order by start_ns) steps from wave_instructions group by wave) group by 1";
    let steps = "global load 32, global load 32, global store 4, barrier, async copy 2, \
                 global atomic 1, exit, global store 1, exit";
    assert_eq!(lab.sql("out", sequences), json!([[steps, WARPS]]));
    let waves = "select count(distinct track), min(processor), max(processor), max(slot), max(duration_ns), name from waves";
    assert_eq!(lab.sql("out", waves), json!([[WARPS, 100, 105, 1, 32 * WARPS * STEPS, "chase"]]));
    let report = lab.report("out");
    assert_eq!(json!([report["thread_trace"]["waves"], report["lost_records"]]), json!([WARPS, 0]));
    assert_eq!(
        json!([report["gpu"]["kernel_count"], report["gpus"][0]["kernel_count"]]),
        json!([null, null])
    );
    assert_warns(&report, "add --replay application");
    assert_warns(&report, "outside their kernels' code");
    succeed(&mut lab.lanescope("export out --format perfetto -o waves"));
    if let Some(found) = lab.other_reader(&["perfetto", "waves"]) {
        assert_eq!(
            json!([found["counts"]["wave"], found["counts"]["instruction"]]),
            json!([WARPS, WARPS * STEPS])
        );
    }
}

#[test]
fn filters_choose_launches_and_warps() {
    let Some(divergent) = stand_in() else { return };
    for (filters, launches) in [
        ("--dispatches 2-", json!([[2, WARPS], [3, WARPS]])),
        ("--range step --kernel ^ch", json!([[2, WARPS]])),
        ("--warps 4", json!([[1, 4]])),
        ("--kernel other", json!([])),
        ("--gpus 1", json!([])),
    ] {
        divergent.run(&format!("--thread-trace {filters} ./traced 3"), "");
        assert_eq!(
            divergent.lab.sql("out", "select dispatch, count(*) from waves group by 1"),
            launches,
            "{filters}"
        );
    }
    assert_warns(&divergent.lab.report("out"), "no warps were traced");

    divergent.run("--thread-trace ./traced 3", "tuned");
    assert_eq!(divergent.lab.sql("out", "select distinct dispatch from waves"), json!([[1], [3], [5]]));
    assert_warns(&divergent.lab.report("out"), "such as NCCL's, have no thread trace");
}

#[test]
fn what_is_not_traced_is_told() {
    let Some(divergent) = stand_in() else { return };
    let lab = &divergent.lab;
    divergent.run("--thread-trace ./traced 1", "full");
    assert_eq!(lab.report("out")["lost_records"], WARPS * (STEPS + 1) - 10);
    assert_warns(&lab.report("out"), "choose fewer --warps");
    assert_eq!(divergent.run("--thread-trace ./traced 2", "no_memory").stdout, b"played\n");
    assert_warns(&lab.report("out"), "sanitizerAlloc gave an error");
    for (fault, lost) in [("no_copies", 3), ("unpatched", 4)] {
        divergent.run("--thread-trace --dispatches 1- ./traced 3", fault);
        assert_eq!(lab.report("out")["lost_records"], lost, "{fault}");
    }
    succeed(divergent.command("--thread-trace ./traced 1", "").env("LANESCOPE_SANITIZER", "/nowhere"));
    assert_warns(&lab.report("out"), "there are no thread traces: LANESCOPE_SANITIZER names");
}

#[test]
fn a_run_for_each_gives_samples_counts_and_masks_of_one_instruction() {
    let Some(divergent) = stand_in() else { return };
    let lab = &divergent.lab;
    lab.write("runs", "echo >>count; [ $(wc -l <count) = $1 ] && exec ./traced 1; exec ./play 20");
    let annotation =
        divergent.record("--thread-trace --lanes --pc-sampling --replay application sh runs 3", "");
    let (store, report) = (at(&annotation, "chase", 0x240), lab.report("out"));
    assert_eq!(
        json!([store["masks"], store["hits"], store["traced_hits"]]),
        json!([{"0xff": WARPS}, 8192 * 20, WARPS])
    );
    assert!(at(&annotation, "chase", 0xf0)["samples"].as_i64() > Some(0));
    assert!(report["complete"] == true && report["lost_records"] == 0);
    assert_eq!(json!([report["gpu"]["kernel_count"], report["gpus"][1]]), json!([41, null]));

    lab.write("count", "");
    divergent.run("--thread-trace --replay application sh runs 2", "");
    assert!(!lab.report("out")["warnings"].to_string().contains("--replay"));
    assert_eq!(annotate(lab, "out")["kernels"][0]["count"], 20);
    succeed(&mut lab.lanescope("export out --format perfetto -o waves"));
    if let Some(found) = lab.other_reader(&["perfetto", "waves"]) {
        assert_eq!(json!([found["counts"]["wave"], found["counts"]["kernel"]]), json!([WARPS, 41]));
    }
}

#[test]
fn the_patch_that_is_kept_is_what_its_source_compiles_to() {
    let (Some(_), lab) = (tool("cuda-compiler"), Lab::new()) else { return };
    succeed(Command::new(workspace().join("scripts/build-patch")).arg(lab.path("built")));
    let kept = workspace().join("crates/cuda/src/inside_kernels/thread_trace/patch.fatbin");
    assert!(
        std::fs::read(kept).unwrap() == std::fs::read(lab.path("built")).unwrap(),
        "run scripts/build-patch"
    );
}
