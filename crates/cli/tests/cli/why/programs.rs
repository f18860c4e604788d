//! Paths through real threads and processes. Their shares depend on the machine, so `bench/check_why.py` has those.

use lanescope_testkit::{succeed, tool, workspace};

use super::{ask, kinds, percent};
use crate::harness::{Lab, printed, source};

#[test]
fn the_path_goes_through_conditions_barriers_and_joins() {
    let lab = Lab::with(&workspace().join("workloads/cpu/pipeline.c"), &[]);
    // It fails its own check on a busy machine. With less to do, `decoy` is then still never the last.
    lab.lanescope("record -o out ./pipeline 20 decoy 90").output().unwrap();
    let why = ask(&lab, "out", "");
    let [produce, consume, finish, decoy] =
        ["produce", "consume", "finish", "decoy"].map(|name| percent(&why, "critical_path", "name", name));
    assert!(produce.min(consume).min(finish) > decoy, "{}", why["critical_path"]);
}

#[test]
fn the_path_goes_through_children_pipes_queues_and_the_gil() {
    let lab = Lab::new();
    for how in ["child", "pipe", "socket", "process_queue", "thread_queue", "asyncio", "monitor"] {
        succeed(
            lab.lanescope("record --force -o out python3").arg(source("programs/handing_over.py")).arg(how),
        );
        let why = ask(&lab, "out", "");
        let share = |function| percent(&why, "lines", "function", function);
        assert!(
            share("needed") > 0.0 && share("needless") + share("receive") < share("needed") / 4.0,
            "{how}: {}",
            why["lines"]
        );
    }
}

#[test]
fn threads_that_queue_for_a_lock_or_the_gil_are_a_finding() {
    let lab = Lab::new();
    for (how, kind) in [("lock", "lock_contention"), ("gil", "gil")] {
        let output = succeed(
            lab.lanescope("record --force -o out python3").arg(source("programs/handing_over.py")).arg(how),
        );
        let why = ask(&lab, "out", "");
        // A lock's last holder woke the waiter, and not one before it.
        assert!(
            how == "gil" || percent(&why, "critical_path", "name", "(waking a thread)") < 25.0,
            "{why:#}"
        );
        assert!(
            kinds(&why).first() == Some(&kind)
                && why["findings"][0]["line"] == printed(&output, "line") as i64,
            "{:#}",
            why["findings"]
        );
    }
}

#[test]
fn a_loaders_slow_transform_is_named_by_its_line_even_in_a_worker() {
    let (lab, Some(torch)) = (Lab::new(), tool("torch")) else { return };
    for workers in ["0", "4"] {
        let mut record = lab.lanescope("record --force -o out");
        let output = succeed(
            record
                .arg(torch.join("bin/python"))
                .arg(workspace().join("workloads/cpu/loader.py"))
                .arg(workers),
        );
        let why = ask(&lab, "out", "");
        let top = &why["findings"][0];
        assert!(
            top["kind"] == "input" && top["line"] == printed(&output, "slow_line") as i64,
            "{:#}",
            why["findings"]
        );
        assert_eq!(top["evidence"].to_string().contains("with workers"), workers != "0");
    }
}
