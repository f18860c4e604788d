"""The benchmarks that need an NVIDIA GPU."""

import sys
from collections.abc import Mapping

from compare import LOOP, MORE_RSS, NSYS_FLAGS, WALL, Bench, Column, Sample, Variant, elapsed, times
from harness import NCU, ROOT, WORKLOADS, Word, python
from turns import BLOCK_STEPS, TURNS, compare_in_turns

TRAIN_STEP = WORKLOADS / "cuda" / "train_step.py"
IN_PROCESS = ROOT / "bench" / "in_process.py"
TAKING_TURNS = python(IN_PROCESS, "turns", "--steps", "1")
#: A step has a few more.
STEP_KERNELS = 250
GPU_ALONE = ["--rate=0", "--no-waits", "--no-launch-stacks"]


def launch_storm(bench: Bench) -> None:
    def microseconds(sample: Sample) -> float:
        return elapsed(sample) / sample.run.number("timed_launches") * 1e6

    bench.cuda_programs(["launch_storm"])
    costs: dict[str, tuple[Column, int]] = {
        "µs a launch": (lambda s, _: microseconds(s), 2),
        "µs over the floor": (lambda s, peers: microseconds(s) - microseconds(peers["floor"]), 2),
    }
    command = ["./launch_storm", "500000"]
    variants = {"bare": bench.plain(command), "floor": bench.floor(command), "lanescope": bench.recorded(command)}
    columns = costs | {"wall s": WALL, "bytes a launch": (lambda s, _: s.disk_bytes / 500_000, 1)}
    bench.compare("`launch_storm`, 500,000 launches", variants | bench.under_nsys(command), columns)

    # One process differs from the next by as much as lanescope adds, however long it runs. So run many.
    command = ["./launch_storm", "100000"]
    variants = {"floor": bench.floor(command), "lanescope": bench.recorded(command)}
    variants["lanescope, GPU alone"] = bench.recorded(command, *GPU_ALONE)
    bench.compare("`launch_storm`, 100,000 launches", variants, costs, times_more=8)


def graph_replay(bench: Bench) -> None:
    bench.cuda_programs(["graph_replay"])
    command = ["./graph_replay"]
    for mode, environment in [("nodes", {}), ("whole", {"FLOOR_WHOLE_GRAPHS": "1"})]:
        variants = {
            "bare": bench.plain(command),
            "floor": bench.floor(command, **environment),
            "lanescope": bench.recorded(command, "--graphs", mode),
        }
        columns = {"loop s": LOOP, "x bare": times("bare"), "x floor": times("floor")}
        bench.compare(f"`graph_replay`, `--graphs {mode}`", variants, columns)


def train_step(bench: Bench) -> None:
    command = python(TRAIN_STEP, "--steps", "100")
    bench.run(python(TRAIN_STEP, "--steps", "5")).checked()
    variants = {"bare": bench.plain(command), "floor": bench.floor(command), "lanescope": bench.recorded(command)}
    variants |= bench.under_nsys(command)
    variants["proton"] = bench.plain(python(IN_PROCESS, "proton", "--steps", "100"))
    variants["torch.profiler"] = bench.plain(python(IN_PROCESS, "torch", "--steps", "100"))
    columns = {"loop s": LOOP, "x bare": times("bare"), "wall s": WALL, "MiB more RSS": MORE_RSS}
    bench.compare("`train_step.py`, 100 steps", variants, columns)


def launch_stacks(bench: Bench) -> None:
    """Processes differ by more than a stack costs, so this takes it from lanescope's samples of its own code."""
    command = python(TRAIN_STEP, "--steps", "300")

    def variant(*flags: str, **environment: str) -> Variant:
        def measure() -> Sample:
            run = bench.record("recording", command, "--rate=2000", "--no-waits", *flags, environment=environment)
            report = bench.report("recording")
            run.printed["own_us"] = str(report["sampling"]["profiler_ns"] / report["gpu"]["kernel_count"] / 1e3)
            return Sample(run.checked())

        return measure

    variants = {"no stacks": variant("--no-launch-stacks"), "cached": variant()}
    variants["walked each time"] = variant(LANESCOPE_STACK_CACHE="0")
    columns: dict[str, tuple[Column, int]] = {
        "µs a launch in lanescope": (lambda s, _: s.run.number("own_us"), 2),
        "for stacks": (lambda s, peers: s.run.number("own_us") - peers["no stacks"].run.number("own_us"), 2),
    }
    bench.compare("`train_step.py`, 300 steps", variants, columns)


def train_turns(bench: Bench) -> None:
    commands: dict[str, list[Word]] = {"bare": TAKING_TURNS, "floor": floor_turns(bench)}
    commands["lanescope"] = recorded_turns(bench, "all")
    commands["lanescope, GPU alone"] = recorded_turns(bench, "gpu", *GPU_ALONE)
    commands["proton"] = python(IN_PROCESS, "proton,turns", "--steps", "1")
    commands |= {"nsys": [bench.nsys, *NSYS_FLAGS, *TAKING_TURNS]} if bench.nsys else {}
    whole = range(TURNS * BLOCK_STEPS * STEP_KERNELS, sys.maxsize)
    compare_in_turns(bench, "`train_step.py`", commands, lambda: check_kernels(bench, {"all": whole, "gpu": whole}))


def pause_turns(bench: Bench) -> None:
    """The second bare process shows how far two that are alike differ."""
    commands: dict[str, list[Word]] = {"bare": TAKING_TURNS, "bare again": TAKING_TURNS}
    commands["paused"] = recorded_turns(bench, "paused", "--paused")
    commands["paused after a window"] = recorded_turns(bench, "window", "--capture-range=^step$", "--occurrences=2-4")
    commands["floor after a window"] = floor_turns(bench, "FLOOR_WINDOW=1")
    counts = {"paused": range(1), "window": range(3 * STEP_KERNELS, 4 * STEP_KERNELS)}
    compare_in_turns(bench, "`train_step.py`", commands, lambda: check_kernels(bench, counts))


def floor_turns(bench: Bench, *variables: str) -> list[Word]:
    return ["env", f"CUDA_INJECTION64_PATH={bench.cupti_library(ROOT / 'bench/floor.c')}", *variables, *TAKING_TURNS]


def recorded_turns(bench: Bench, name: str, *flags: str) -> list[Word]:
    return [bench.lanescope, "record", "-q", "--force", "-o", name, *flags, *TAKING_TURNS]


def check_kernels(bench: Bench, counts: Mapping[str, range]) -> None:
    for name, expected in counts.items():
        report = bench.report(name)
        if report["lost_records"] or (report["gpu"]["kernel_count"] or 0) not in expected:
            raise RuntimeError(f"{name} has {report['gpu']['kernel_count']} kernels, and says {report['warnings']}")


def pc_sampling(bench: Bench) -> None:
    bench.cuda_programs(["divergent"])
    large = python(TRAIN_STEP, "--size", "large", "--steps", "10", "--warmup", "2")
    commands: dict[str, list[Word]] = {"`divergent`": ["./divergent"], "`train_step.py --size large`": large}
    for title, command in commands.items():
        variants = {"bare": bench.plain(command), "lanescope": bench.recorded(command)}
        variants["--pc-sampling"] = bench.recorded(command, "--pc-sampling")
        bench.compare(title, variants, {"x bare": times("bare"), "x lanescope": times("lanescope"), "wall s": WALL})


def streamed_counters(bench: Bench) -> None:
    bench.cuda_programs(["divergent"])
    command, flags = ["./divergent", "1000"], ["--stream-counters=dram_bytes", "--stream-interval=100us"]
    variants = {"lanescope": bench.recorded(command), "--stream-counters": bench.recorded(command, *flags)}
    bench.compare("`divergent 1000`", variants, {"loop s": LOOP, "x lanescope": times("lanescope"), "wall s": WALL})


def first_annotation(bench: Bench) -> None:
    bench.cuda_programs(["divergent"])
    flags = "--pc-sampling --lanes --replay application"
    both = f'"$0" record --force -o both {flags} ./divergent 20 && "$0" annotate both >page'
    both += ' && grep "lanes active" page && grep "Stalls:" page'
    variants = {
        "ncu": bench.plain([*NCU, "./divergent", "20"]),
        "lanescope": bench.plain(["sh", "-c", both, bench.lanescope]),
    }
    share: tuple[Column, int] = (lambda sample, peers: sample.run.wall_s / peers["ncu"].run.wall_s, 3)
    bench.compare("Samples and lanes of `divergent 20`", variants, {"wall s": WALL, "x ncu": share})


SUITES = [
    launch_storm,
    graph_replay,
    train_step,
    train_turns,
    pause_turns,
    launch_stacks,
    pc_sampling,
    first_annotation,
    streamed_counters,
]
