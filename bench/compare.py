"""Runs variants of a workload in interleaved rounds, and prints a table of their figures."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, Harness, Run, Word

MIB = 1 << 20
NSYS_FLAGS = ["profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "nsys"]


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
    if any(map(math.isnan, values)):
        return ""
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
    trace: Path | None = None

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

    def recorded(self, command: Sequence[Word], *flags: str, environment: Mapping[str, Word] | None = None) -> Variant:
        def measure() -> Sample:
            run = self.record("recording", command, *flags, environment=environment).checked()
            report = self.report("recording")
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
        def measure() -> Sample:
            # The copy inside Nsight Compute records, and then fails to make a report.
            run = self.run([str(self.nsys), *NSYS_FLAGS, *command])
            if "elapsed_s" not in run.printed:
                raise RuntimeError(f"the program did not finish under nsys:\n{run.output[-2000:]}")
            # The program is not its child, so we cannot see its memory.
            run.peak_rss_bytes = math.nan
            return Sample(run, self.bytes_on_disk("nsys.*"))

        return {"nsys": measure} if self.nsys else {}
