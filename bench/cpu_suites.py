"""The benchmarks that need no GPU."""

import math
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from compare import RSS, Bench, Column, Sample, Variant
from harness import ROOT, WORKLOADS, Word, expect


def over_bare(key: str, digits: int = 3) -> tuple[Column, int]:
    return lambda sample, peers: sample.run.number(key) / peers["bare"].run.number(key), digits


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
        reports[f"{millions} million ranges"] = bench.recorded(
            [bench.lanescope, "report", name], "--rate=0", "--no-waits"
        )
    # A process's peak RSS starts at its parent's, and the recorder is a smaller parent than Python.
    columns = {"wall s": (lambda s, _: s.recorded_s, 3), "peak RSS MiB": RSS}
    bench.compare("`report`", reports, columns, times_more=3)


def idle_ranges(bench: Bench) -> None:
    example = ROOT / "target/release/examples/idle_cost"
    if not example.exists():
        print("\nidle_ranges: left out; `cargo build --release -p lanescope-api --examples` builds what it needs")
        return
    variants = {"C, push and pop": bench.plain([bench.server(), "idle"])}
    ways = {"`range!`": "plain", "`range!` with a format": "format", "push and pop": "push"}
    variants |= {f"Rust, {name}": bench.plain([example, way]) for name, way in ways.items()}
    columns: dict[str, tuple[Column, int]] = {
        "ns a turn, with a range": (lambda s, _: s.run.number("range_ns"), 2),
        "floor: without": (lambda s, _: s.run.number("loop_ns"), 2),
    }
    bench.compare("A loop of ranges that nobody listens to", variants, columns, times_more=2)


def split(bench: Bench) -> None:
    command = [bench.cpu_program(WORKLOADS / "cpu/split.c"), "100"]

    def with_report(record: Sequence[Word], report: Sequence[Word], pattern: str, rate: int) -> Variant:
        def measure() -> Sample:
            shutil.rmtree(bench.scratch / "recording", ignore_errors=True)
            run = bench.run([*record, *command]).checked()
            run.cpu_s += bench.run(report).checked().cpu_s
            run.printed["samples"] = str(rate * run.number("cpu_s"))
            return Sample(run, bench.bytes_on_disk(pattern))

        return measure

    def ours(rate: int, *flags: str) -> Variant:
        record: list[Word] = [bench.lanescope, "record", "-q", "-o", "recording", *flags]
        return with_report(record, [bench.lanescope, "report", "recording"], "recording", rate)

    variants = {"bare": bench.plain(command), "lanescope": ours(0), "--rate 1000": ours(1000, "--rate=1000")}
    variants["--rate 1000 --sampler timer"] = ours(0, "--rate=1000", "--sampler=timer")
    if shutil.which("perf"):
        record = ["perf", "record", "-q", "-N", "-ecpu-clock", "-F1000", "--call-graph=dwarf", "-operf.data"]
        variants["perf, 1 kHz"] = with_report(record, ["perf", "report", "--stdio", "-iperf.data"], "perf.data", 1000)
    columns: dict[str, tuple[Column, int]] = {
        "x bare": over_bare("wall_s"),
        "CPU s, with the report": (lambda s, _: s.run.cpu_s, 2),
        "bytes a sample": (lambda s, _: s.disk_bytes / (float(s.run.printed.get("samples", 0)) or math.nan), 1),
    }
    bench.compare("`split 100`", variants, columns, times_more=4)


def mixed(bench: Bench) -> None:
    def slowdown(sample: Sample, peers: Mapping[str, Sample]) -> float:
        """Its phases run to a deadline, so a slowdown shows in the time that a call takes."""
        own, bare = (
            [float(word.split("=")[1]) for word in one.run.output.split() if word.startswith("ns_per_call=")]
            for one in [sample, peers["bare"]]
        )
        return sum(share * slow / fast for share, slow, fast in zip([0.5, 0.3, 0.2], own, bare, strict=True))

    for version, (python, environment) in bench.pythons_with_numpy().items():
        command: list[Word] = [python, WORKLOADS / "cpu/mixed.py", "20"]
        variants = {
            "bare": bench.plain(command, environment),
            "--rate 1000": bench.recorded(command, "--rate=1000", environment=environment),
        }
        columns: dict[str, tuple[Column, int]] = {"x bare": (slowdown, 3), "wall s": (lambda s, _: s.run.wall_s, 2)}
        bench.compare(f"`mixed.py 20`, {version}", variants, columns, times_more=2)


def wrappers(bench: Bench) -> None:
    command = [bench.cpu_program(ROOT / "bench/wrapped.c")]

    def ns(key: str) -> tuple[Column, int]:
        return lambda sample, _: sample.run.number(key), 1

    columns = {
        key.replace("_", " "): ns(key) for key in ["lock_ns", "read_ns", "handover_ns", "thread_us", "process_us"]
    }
    bench.compare("Wrapped calls", {"bare": bench.plain(command), "lanescope": bench.recorded(command)}, columns, 2)


def calls(bench: Bench) -> None:
    command = [bench.cpu_program(WORKLOADS / "cpu/calls.c"), "5000000"]

    def ours() -> Sample:
        run = bench.record("traced", command, "--quiet", "--instrument=^tiny$").checked()
        expect("calls", [row["count"] for row in bench.report("traced")["calls"]], [5_000_000])
        return Sample(run, bench.bytes_on_disk("traced"))

    def uftrace() -> Sample:
        run = bench.run(["uftrace", "record", "--no-libcall", "--no-event", "-d", "theirs", "-P", "tiny", *command])
        return Sample(run.checked(), bench.bytes_on_disk("theirs"))

    variants = {"bare": bench.plain(command), "lanescope": ours} | (
        {"uftrace": uftrace} if shutil.which("uftrace") else {}
    )
    columns: dict[str, tuple[Column, int]] = {
        "ns a call": (lambda s, _: s.run.number("ns_per_call"), 1),
        "with the recorder's CPU": (lambda s, _: s.run.cpu_s * 200, 0),
        "bytes a call": (lambda s, _: s.disk_bytes / 5e6, 1),
    }
    bench.compare("`calls`, 5 million", variants, columns, times_more=3)


SUITES = [startup, ranges, idle_ranges, calls, split, mixed, wrappers]
