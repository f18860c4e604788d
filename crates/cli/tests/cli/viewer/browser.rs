//! Runs the scenes of `tests/browser` in Chromium.

use lanescope_testkit::{has_program, succeed, tool, workspace};

use super::{HOSTILE, Viewer, divergent_loop};
use crate::harness::{LANESCOPE, Lab, source};

/// A scene gets addresses, and reads what else it needs from its folder.
fn play(lab: &Lab, scene: &str, addresses: &[&str]) {
    if has_program("chromium") && has_program("node") && tool("playwright").is_some() {
        succeed(lab.command("node").arg(source("browser/scenes.mjs")).arg(scene).args(addresses));
    }
}

/// Writes `report.json` and `page.html`.
fn view(lab: &Lab, path: &str) -> (Viewer, String) {
    lab.write("report.json", lab.report(path).to_string());
    succeed(&mut lab.lanescope(&format!("export {path} --format html -o page.html")));
    (Viewer::start(lab, path), format!("file://{}", lab.path("page.html").display()))
}

fn with_h100_recordings() -> Lab {
    let lab = Lab::new();
    std::os::unix::fs::symlink(source("recordings/h100"), lab.path("h100")).unwrap();
    lab
}

#[test]
fn from_a_finding_to_its_kernel_and_its_line() {
    let lab = divergent_loop("gemm", "step", "x = y[i];");
    let (viewer, file) = view(&lab, "out");
    play(&lab, "findingToLine", &[&viewer.url, &file]);
}

#[test]
fn from_a_finding_on_an_h100_to_its_kernel_and_its_line() {
    let lab = with_h100_recordings();
    lab.write("annotate.json", succeed(&mut lab.lanescope("annotate h100/bound.lanescope --json")));
    let (viewer, file) = view(&lab, "h100/bound.lanescope");
    play(&lab, "measuredFindingToLine", &[&viewer.url, &file]);
}

#[test]
fn a_training_run_from_an_h100_has_the_reports_figures_in_every_view() {
    let lab = with_h100_recordings();
    let (viewer, file) = view(&lab, "h100/train_step.lanescope");
    play(&lab, "training", &[&viewer.url, &file]);
}

#[test]
fn samples_and_counters_from_an_h100() {
    let lab = with_h100_recordings();
    lab.write("annotate.json", succeed(&mut lab.lanescope("annotate h100/divergent.lanescope --json")));
    let viewers = ["divergent", "roofs"].map(|name| Viewer::start(&lab, &format!("h100/{name}.lanescope")));
    play(&lab, "insideKernels", &[&viewers[0].url, &viewers[1].url]);
}

#[test]
fn two_recordings_side_by_side() {
    let (lab, both) = (with_h100_recordings(), "h100/item.lanescope h100/item-fixed.lanescope");
    lab.write("diff.json", succeed(&mut lab.lanescope(&format!("diff {both} --json"))));
    play(&lab, "sideBySide", &[&Viewer::start(&lab, both).url]);
}

#[test]
fn a_name_stays_text_in_the_viewer_the_file_and_a_notebook() {
    let lab = divergent_loop(HOSTILE, HOSTILE, HOSTILE);
    let (viewer, file) = view(&lab, "out");
    let mut python = lab.command("python3");
    python.args([
        "-B",
        "-c",
        "import lanescope; print('<meta charset=utf-8>', lanescope.open('out')._repr_html_())",
    ]);
    lab.write(
        "notebook.html",
        succeed(python.env("PYTHONPATH", workspace().join("python")).env("LANESCOPE_COMMAND", LANESCOPE)),
    );
    play(&lab, "hostileNames", &[&viewer.url, &file, &file.replace("page.html", "notebook.html")]);
}

#[test]
fn an_empty_recording_says_so_in_every_view() {
    let lab = Lab::new();
    crate::call_tree::made::Part::begin(&lab.path("out")).finish();
    let (viewer, file) = view(&lab, "out");
    play(&lab, "empty", &[&viewer.url, &file]);
}
