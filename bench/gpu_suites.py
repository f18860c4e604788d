"""The benchmarks that need an NVIDIA GPU."""

from subprocess import PIPE, STDOUT, Popen
from typing import Any

from compare import LOOP, MORE_RSS, NSYS_FLAGS, WALL, Bench, Column, Sample, Variant, elapsed, spread, times
from harness import NCU, ROOT, WORKLOADS, Word, python

TRAIN_STEP = WORKLOADS / "cuda" / "train_step.py"
IN_PROCESS = ROOT / "bench" / "in_process.py"
TURNS = 12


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
    """A shared host's speed changes within a second, by more than the overhead. Here the variants take turns."""
    turns = python(IN_PROCESS, "turns", "--steps", "1")
    floor = ["env", f"CUDA_INJECTION64_PATH={bench.cupti_library(ROOT / 'bench/floor.c')}"]

    def recorded(name: str, *flags: str) -> list[Word]:
        return [bench.lanescope, "record", "-q", "--force", "-o", name, *flags, *turns]

    commands: dict[str, list[Word]] = {"bare": turns, "floor": [*floor, *turns], "lanescope": recorded("all")}
    commands["lanescope, GPU alone"] = recorded("gpu", "--rate=0", "--no-waits", "--no-launch-stacks")
    commands["lanescope, paused"] = recorded("paused", "--paused")
    commands["lanescope, paused after a window"] = recorded("window", "--capture-range=^step$", "--occurrences=2-4")
    commands["proton"] = python(IN_PROCESS, "proton,turns", "--steps", "1")
    commands |= {"nsys": [bench.nsys, *NSYS_FLAGS, *turns]} if bench.nsys else {}

    def next_block(process: "Popen[str]") -> float:
        assert process.stdout
        return next(float(line.split("=")[1]) for line in process.stdout if line.startswith("block_s="))

    def turn(process: "Popen[str]") -> float:
        print("go", file=process.stdin, flush=True)
        return next_block(process)

    ratios: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(bench.rounds):
        pipes: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT, "text": True}
        alive = {
            name: Popen(words, cwd=bench.scratch, env=bench.environment, **pipes) for name, words in commands.items()
        }
        list(map(next_block, alive.values()))
        blocks = [{name: turn(process) for name, process in alive.items()} for _ in range(TURNS)]
        for name, process in alive.items():
            process.communicate("\n")
            ratios[name].append(sum(block[name] for block in blocks) / sum(block["bare"] for block in blocks))
        if bench.report("all")["lost_records"] or bench.report("all")["gpu"]["kernel_count"] < TURNS * 2500:
            raise RuntimeError("the recording is not whole")
    print(f"\n`train_step.py`, {bench.rounds} sets of processes that take {TURNS} turns\n\n| | x bare |\n|---|---|")
    for name, values in ratios.items():
        print(f"| {name} | {spread(values, 3)} |", flush=True)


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
    both = f'"$0" record --force -o both {flags} ./divergent 20 && "$0" annotate both | grep "lanes active"'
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
    launch_stacks,
    pc_sampling,
    first_annotation,
    streamed_counters,
]
