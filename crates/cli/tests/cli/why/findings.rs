//! Each fault is planted on a made-up machine, and then fixed there.

use lanescope_model::Real;
use lanescope_model::rows::{
    Counter, GpuFunction, Instruction, InstructionCount, MemoryKind, PcSample, Track, Unit, WaitKind,
};
use lanescope_testkit::succeed;
use serde_json::Value;

use super::machine::Deed::{self, *};
use super::machine::{FIRST_LINE, Machine};
use super::{ask, assert_near, kinds, number};
use crate::call_tree::made::{MS, at};

const STEPS: usize = 40;
const GEMM: Deed = Launch(0, "gemm", 4000);

fn judge(machine: Machine, deeds: &[Deed]) -> Value {
    ask(&machine.repeat(STEPS, "step", deeds).finish().0, "out", "")
}

/// The faulty loop has this finding first, at the line of that deed, and predicts the fixed one, which has none.
#[track_caller]
fn assert_found(kind: &str, deed: i64, faulty: &[Deed], fixed: &[Deed]) {
    let [faulty, fixed] = [faulty, fixed].map(|deeds| judge(Machine::new(), deeds));
    let top = &faulty["findings"][0];
    assert!(top["kind"] == kind && top["line"] == FIRST_LINE + deed, "{:#}", faulty["findings"]);
    assert_near(number(&top["predicted_ns"]) / number(&fixed["judged"]["ns"]), 1.0, 0.05);
    assert!(
        kinds(&fixed).iter().all(|left| [kind, left] == ["pageable_copies", "exposed_copies"]),
        "{fixed:#}"
    );
}

#[test]
fn launches() {
    let layer = [Run("dispatch", 30), Launch(0, "relu", 10)];
    let [faulty, fixed] =
        [Machine::new().repeat(50 * STEPS, "", &layer), Machine::new().repeat(STEPS, "", &[Graph(50, 10)])]
            .map(|machine| machine.finish());
    let top = &ask(&faulty.0, "out", "")["findings"][0];
    assert!(top["kind"] == "launch_bound" && top["line"] == FIRST_LINE + 1, "{top:#}");
    assert_near(number(&top["predicted_ns"]) / fixed.1 as f64, 1.0, 0.05);
    assert_eq!(kinds(&ask(&fixed.0, "out", "")), [""; 0]);
}

#[test]
fn a_hidden_synchronisation() {
    let small = [Run("dispatch", 40), Launch(0, "relu", 5)].repeat(50);
    let [faulty, fixed] = [&[AwaitStream(0)][..], &[]].map(|wait| [wait, &small, &[GEMM]].concat());
    assert_found("synchronization", 0, &faulty, &fixed);
}

#[test]
fn a_slow_loader() {
    let transform = "fetch@/venv/site-packages/torch/utils/data/_utils/fetch.py:9|blur@/proj/data.py:10";
    assert_found("input", 0, &[Run(transform, 9000), GEMM], &[GEMM]);
}

#[test]
fn pageable_copies() {
    let [faulty, fixed] =
        [MemoryKind::Pageable, MemoryKind::Pinned].map(|memory| [Upload(memory, 1000), GEMM]);
    // The loop's own pinned copy shows how fast one is.
    let beside = [Upload(MemoryKind::Pinned, 100)];
    assert_found("pageable_copies", 0, &[&faulty[..], &beside].concat(), &[&fixed[..], &beside].concat());
}

#[test]
fn pinned_copies_between_kernels() {
    assert_found("exposed_copies", 0, &[Upload(MemoryKind::Pinned, 2000), GEMM], &[GEMM]);
}

#[test]
fn allocation() {
    assert_found("allocation", 1, &[GEMM, Allocate(6000)], &[GEMM]);
}

#[test]
fn communication() {
    let [faulty, fixed] = [0, 1].map(|stream| [GEMM, Launch(stream, "ncclDevKernel_AllReduce", 2000)]);
    assert_found("communication", 1, &faulty, &fixed);
}

#[test]
fn files() {
    assert_found("file_io", 1, &[GEMM, Wait(WaitKind::File, "fsync", 9000)], &[GEMM]);
}

#[test]
fn other_work_on_the_host() {
    let why = judge(Machine::new(), &[GEMM, Run("tokenize", 8000)]);
    assert!(kinds(&why) == ["host_work"] && why["findings"][0]["line"] == FIRST_LINE + 1, "{why:#}");
    assert_near(number(&why["findings"][0]["gain"]), 0.5, 0.02);
}

#[test]
fn throttling() {
    let mut machine = Machine::new();
    machine.part.metric(machine.gpu, "throttled by heat", Unit::Percent, &[(0, 100)]);
    machine.part.metric(machine.gpu, "SM clock", Unit::Megahertz, &[(0, 2000), (1, 1500)]);
    let why = judge(machine, &[GEMM]);
    assert_eq!(kinds(&why), ["throttling"]);
    assert_near(number(&why["findings"][0]["gain"]), 0.25, 0.01);
}

#[test]
fn idle_lanes_count_only_for_the_time_that_they_take() {
    for (samples, gain) in [([10, 90], Some(0.675)), ([99, 1], None)] {
        let mut machine = Machine::new();
        let (part, track) = (&mut machine.part, machine.streams[0]);
        let (function, kernel) = (part.id(), part.name("gemm"));
        part.push(GpuFunction { id: function, name: kernel, lanes: Some(32), ..GpuFunction::default() });
        for (count, lanes) in samples.into_iter().zip([32, 8]) {
            let (id, start_ns) = (part.id(), at(0));
            part.push(Instruction { id, kernel, function, address: Some(lanes), ..Instruction::default() });
            part.push(PcSample { track, start_ns, instruction: id, count, ..PcSample::default() });
            let runs = InstructionCount { track, start_ns, instruction: id, hits: 1, ..Default::default() };
            part.push(InstructionCount { active_lanes: Some(lanes), ..runs });
        }
        let why = judge(machine, &[GEMM]);
        assert_eq!(kinds(&why), Vec::from_iter(gain.map(|_| "divergence")));
        gain.inspect(|&gain| assert_near(number(&why["findings"][0]["gain"]), gain, 0.01));
    }
}

#[test]
fn a_kernel_that_is_bound_by_memory() {
    for (percent, expected) in [(90.0, &["memory_bound"][..]), (20.0, &[])] {
        let mut machine = Machine::new();
        let name = machine.part.name("lts__t_sectors.avg.pct_of_peak_sustained_elapsed");
        let (track, kernel, value) = (machine.streams[0], machine.part.name("gemm"), Real::new(percent));
        let reading = Counter { track, start_ns: at(0), name, kernel, value, ..Counter::default() };
        machine.part.push(Counter { dispatch: Some(1), duration_ns: 4 * MS, ..reading });
        assert_eq!(kinds(&judge(machine, &[GEMM])), expected);
    }
}

#[test]
fn a_thread_that_stands_still_is_blamed_on_a_quota_only_if_one_ran_out() {
    for (percent, expected) in [(90, &["cpu_quota"][..]), (0, &[])] {
        let mut machine = Machine::new();
        machine.part.metric(Track::default(), "CPU quota reached", Unit::Percent, &[(0, percent)]);
        let why = judge(machine, &[Run("work", 3000), Stand(1000)]);
        assert_eq!(kinds(&why), expected);
        assert_near(
            number(&why["judged"]["by_kind"]["unexplained"]) / number(&why["judged"]["ns"]),
            0.25,
            0.01,
        );
    }
}

#[test]
fn the_summary_begins_with_the_findings_by_their_gain() {
    let deeds = [GEMM, Allocate(3000), Wait(WaitKind::File, "fsync", 9000), Run("tokenize", 6000)];
    let lab = Machine::new().repeat(STEPS, "step", &deeds).finish().0;
    assert_eq!(kinds(&lab.report("out")), ["file_io", "host_work", "allocation"]);
    let text = succeed(&mut lab.lanescope("report out"));
    let first = "Findings, for 40 steps\n  1. File I/O holds the program up, at train.py:12 in step. Predicted gain 50%";
    assert!(text.find(first).is_some_and(|at| text[..at].lines().count() < 6), "{text}");
}
