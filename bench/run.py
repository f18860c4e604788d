"""Measures lanescope beside the bare program, the floor and the peers, in interleaved rounds.

A figure is the median over the rounds, with the quartiles in brackets. Ratios and
differences are taken within each round. Suites that need a GPU are left out where there is none.
"""

import argparse
import math
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, WORKLOADS, Harness, Run, Word, has_gpu, python

MIB = 1 << 20
TRAIN_STEP = WORKLOADS / "cuda" / "train_step.py"
IN_PROCESS = ROOT / "bench" / "in_process.py"


@dataclass
class Sample:
    run: Run
    disk_bytes: int = 0
    #: From the start of the program to its end, without the summary.
    recorded_s: float = 0


Variant = Callable[[], Sample]
#: Takes one variant's sample, and all the samples of its round.
Column = Callable[[Sample, Mapping[str, Sample]], float]


def spread(values: Sequence[float], digits: int) -> str:
    quartiles = statistics.quantiles(values, n=4, method="inclusive")
    low, middle, high = (f"{value:.{digits}f}" for value in quartiles)
    return middle if low == high else f"{middle} ({low} to {high})"


def elapsed(sample: Sample) -> float:
    return sample.run.number("elapsed_s")


def times(other: str) -> tuple[Column, int]:
    return lambda sample, peers: elapsed(sample) / elapsed(peers[other]), 3


LOOP: tuple[Column, int] = (lambda sample, _: elapsed(sample), 3)
WALL: tuple[Column, int] = (lambda sample, _: sample.run.wall_s, 2)
RSS: tuple[Column, int] = (lambda sample, _: sample.run.peak_rss_bytes / MIB, 0)
MORE_RSS: tuple[Column, int] = (lambda s, peers: (s.run.peak_rss_bytes - peers["bare"].run.peak_rss_bytes) / MIB, 0)


class Bench(Harness):
    rounds = 5
    nsys: str | None = None

    def compare(
        self,
        title: str,
        variants: Mapping[str, Variant],
        columns: Mapping[str, tuple[Column, int]],
        times_more: int = 1,
    ) -> None:
        names = list(variants)
        # Each round starts one variant further on, so that none always follows the same one.
        turns = [turn % len(names) for turn in range(self.rounds * times_more)]
        rounds = [{name: variants[name]() for name in names[turn:] + names[:turn]} for turn in turns]
        print(f"\n{title}, {len(rounds)} rounds\n\n| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
        for name in names:
            cells = [spread([f(peers[name], peers) for peers in rounds], digits) for f, digits in columns.values()]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)

    def plain(self, command: Sequence[Word], environment: Mapping[str, Word] | None = None) -> Variant:
        return lambda: Sample(self.run(command, environment).checked())

    def recorded(self, command: Sequence[Word], *flags: str) -> Variant:
        def measure() -> Sample:
            run, report = self.record("recording", command, *flags).checked(), self.report("recording")
            lacking = report["lost_records"] or report["gpu"]["unfinished_launches"] != 0 or not report["complete"]
            # A cheap run that recorded too little must not pass for a result.
            if lacking or "elapsed_s" in run.printed and not report["gpu"]["busy_ns"]:
                raise RuntimeError(f"the recording is not whole: {report['warnings']}")
            run.peak_rss_bytes = max(process["peak_rss_bytes"] or 0 for process in report["processes"])
            return Sample(run, self.bytes_on_disk("recording"), report["duration_ns"] / 1e9)

        return measure

    def floor(self, command: Sequence[Word], **environment: str) -> Variant:
        library = self.cupti_library(ROOT / "bench" / "floor.c")
        return self.plain(command, {"CUDA_INJECTION64_PATH": library, **environment})

    def under_nsys(self, command: Sequence[Word]) -> dict[str, Variant]:
        flags = ["profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "nsys"]

        def measure() -> Sample:
            # The copy inside Nsight Compute records, and then fails to make a report.
            run = self.run([str(self.nsys), *flags, *command])
            # The program is not its child, so we cannot see its memory.
            run.peak_rss_bytes = math.nan
            return Sample(run, self.bytes_on_disk("nsys.*"))

        return {"nsys": measure} if self.nsys else {}


def startup(bench: Bench) -> None:
    variants = {"bare": bench.plain(["true"]), "lanescope": bench.recorded(["true"])}
    bench.compare("`true`, to the printed summary", variants, {"wall ms": (lambda s, _: s.run.wall_s * 1e3, 1)})


def ranges(bench: Bench) -> None:
    sites = [*map(Path, sys.path), ROOT / "target/tools/cuda-13.0"]
    headers = [path for site in sites for path in site.glob("nvidia/*/include/nvtx3")]
    if not headers:
        print("\nranges: left out; `pip install nvidia-nvtx` brings the headers that it needs")
        return
    bench.run(["cc", "-O2", f"-I{headers[0].parent}", WORKLOADS / "cpu/ranges.c", "-o", "ranges", "-ldl"]).checked()
    bench.run(["cc", "-O2", ROOT / "bench/ticks.c", "-o", "ticks"]).checked()
    variants = {"two rdtsc": bench.plain(["./ticks"]), "lanescope": bench.recorded(["./ranges"])}
    columns: dict[str, tuple[Column, int]] = {
        "CPU ns a range": (lambda s, _: s.run.number("ns_per_pair"), 1),
        "over two rdtsc": (
            lambda s, peers: s.run.number("ns_per_pair") - peers["two rdtsc"].run.number("ns_per_pair"),
            1,
        ),
        "wall ns a range": (lambda s, _: (s.recorded_s or s.run.wall_s) * 100, 0),
        "bytes a range": (lambda s, _: s.disk_bytes / 1e7, 1),
    }
    bench.compare("`ranges`, 10 million", variants, columns, times_more=4)

    reports = {}
    for millions in [10, 100]:
        name, count = f"ranges-{millions}", millions * 1_000_000
        bench.record(name, ["./ranges", str(count)], "--quiet").checked()
        if sum(row["count"] for row in bench.report(name)["ranges"]) != count:
            raise RuntimeError(f"{name} lacks some ranges")
        reports[f"{millions} million ranges"] = bench.recorded([bench.lanescope, "report", name], "--no-preload")
    # A process's peak RSS starts at its parent's, and the recorder is a smaller parent than Python.
    columns = {"wall s": (lambda s, _: s.recorded_s, 3), "peak RSS MiB": RSS}
    bench.compare("`report`", reports, columns, times_more=3)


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


def train_large(bench: Bench) -> None:
    command = python(TRAIN_STEP, "--size", "large", "--steps", "10", "--warmup", "2")
    variants = {"bare": bench.plain(command), "lanescope": bench.recorded(command)}
    bench.compare(
        "`train_step.py --size large`", variants, {"loop s": LOOP, "x bare": times("bare"), "MiB more RSS": MORE_RSS}
    )


def alternate(bench: Bench) -> None:
    run = bench.recorded(python(IN_PROCESS, "alternate", "--steps", "5"))().run
    pairs, ratio, low, high = (run.printed[key] for key in ["pairs", "ratio", "low", "high"])
    print(f"\n`train_step.py`, {pairs} pairs of blocks in one process: on / off = {ratio} (quartiles {low} and {high})")


CPU_SUITES = [startup, ranges]
GPU_SUITES = [launch_storm, graph_replay, train_step, train_large, alternate]


def main() -> None:
    suites = {suite.__name__: suite for suite in CPU_SUITES + GPU_SUITES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="*", help=f"any of {', '.join(suites)}; by default all that can run here")
    parser.add_argument("--rounds", type=int, default=Bench.rounds)
    parser.add_argument("--lanescope", type=Path, default=ROOT / "target/release/lanescope")
    parser.add_argument("--nsys", default=shutil.which("nsys"), help="by default the one on PATH, if any")
    arguments = parser.parse_args()
    if unknown := set(arguments.suite) - set(suites):
        parser.error(f"no such suite: {', '.join(unknown)}")
    if arguments.rounds < 2:
        parser.error("a spread needs at least 2 rounds")
    if not os.access(arguments.lanescope, os.X_OK):
        parser.error(f"{arguments.lanescope} is not there; run `cargo build --release`")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.lanescope, Path(scratch))
        bench.rounds, bench.nsys = arguments.rounds, arguments.nsys
        for suite in [suites[name] for name in arguments.suite] or CPU_SUITES + (GPU_SUITES if has_gpu() else []):
            suite(bench)


if __name__ == "__main__":
    main()
