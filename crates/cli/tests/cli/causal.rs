//! `causal`. How near its gains come to the truth is for `bench/check_functions.py`, which needs idle cores.

use lanescope_testkit::{succeed, tool};
use serde_json::{Value, json};

use crate::harness::{Lab, assert_fails, source};

fn ask(lab: &Lab, words: &str) -> Value {
    serde_json::from_str(&succeed(
        &mut lab.lanescope(&format!("causal --json --max-time 1s --coz out.coz {words}")),
    ))
    .unwrap()
}

fn tried(outcome: &Value, key: &str) -> Value {
    let mut found = Vec::from_iter(outcome["functions"].as_array().unwrap().iter().map(|it| it[key].clone()));
    found.sort_by_key(Value::to_string);
    found.into()
}

/// The samples of each trial that sped up a place which ends so.
fn samples(lab: &Lab, place: &str) -> Vec<u64> {
    let text = std::fs::read_to_string(lab.path("out.coz")).unwrap();
    let trials = text
        .lines()
        .filter(|line| line.contains(&format!("{place}\tspeedup=")) && !line.contains("speedup=0.00"));
    trials.map(|line| line.rsplit_once("selected-samples=").unwrap().1.parse().unwrap()).collect()
}

#[test]
fn whole_runs_try_each_function_on_its_own_samples() {
    let lab = Lab::with(&source("programs/stages.c"), &["-pthread"]);
    let outcome = ask(&lab, "--function ^(critical|beside)$ ./stages 21");
    assert_eq!(
        json!([tried(&outcome, "name"), tried(&outcome, "trials"), outcome["runs"]]),
        json!([["beside", "critical"], [3, 3], 11])
    );
    for gain in outcome["functions"].as_array().unwrap() {
        assert!(
            gain["low"].as_f64() < gain["gain"].as_f64() && gain["gain"].as_f64() < gain["high"].as_f64()
        );
        assert_eq!(gain["curve"].as_array().unwrap().len(), 2);
    }
    // They use 80 and 60 ms of CPU time, and a sample stands for 1 to 10 ms.
    for (place, most) in [("stages.c:16", 100), ("stages.c:17", 80)] {
        let found = samples(&lab, place);
        assert!(
            found.len() == 3 && found.iter().all(|count| (4..most).contains(count)),
            "{place}: {found:?}"
        );
    }
}

#[test]
fn a_progress_range_gives_all_trials_in_one_run_of_a_program_that_never_ends() {
    let lab = Lab::with(&source("programs/stages.c"), &["-pthread"]);
    let outcome = ask(&lab, "--progress ^turn$ --lines --function ^critical$ ./stages 0");
    assert_eq!(json!([tried(&outcome, "line"), outcome["runs"], outcome["trials"]]), json!([[16], 2, 7]));
    assert!(
        outcome["baseline_ns"].as_u64() >= Some(8_000_000)
            && samples(&lab, "stages.c:16").iter().all(|&count| count > 0)
    );
}

#[test]
fn a_line_of_python_can_be_tried() {
    let (lab, Some(python)) = (Lab::new(), tool("python-3.12")) else { return };
    lab.write(
        "busy.py",
        "def work():\n    total = 0\n    total += sum(range(6_000_000))\n    return total\nwork()\n",
    );
    let page = succeed(&mut lab.lanescope(&format!(
        "causal --lines --top 1 --max-time 1s --coz out.coz {}/bin/python -S busy.py",
        python.display()
    )));
    assert!(
        page.contains("work (busy.py:3)") && page.contains("95% interval") && page.contains("90%"),
        "{page}"
    );
    assert!(samples(&lab, "busy.py:3").iter().all(|&count| count > 0));
}

#[test]
fn what_cannot_be_tried_is_refused_with_its_cause() {
    let lab = Lab::with(&source("programs/stages.c"), &["-pthread"]);
    for (words, cause) in [
        ("false", "it must succeed each time"),
        ("true", "too little CPU time"),
        ("./absent", "cannot run"),
        ("--function nothing ./stages 40", "--function matched nothing"),
        ("--progress nothing --max-time 1s ./stages 0", "no range of the program matches"),
        ("--progress turn ./stages 9", "begins fewer than 11 times"),
        ("--coz no/folder true", "cannot write no/folder"),
    ] {
        assert_fails(&lab.lanescope(&format!("causal {words}")).output().unwrap(), 1, cause);
    }
}
