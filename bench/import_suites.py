"""The benchmarks of reading other profilers' files."""

import importlib.util
import sys

from compare import RSS, WALL, Bench, Column, Sample
from harness import ROOT, expect

HTA_LOAD = """
import sys, time
from hta.trace_analysis import TraceAnalysis
start = time.perf_counter()
TraceAnalysis(trace_dir=sys.argv[1])
print(f"elapsed_s={time.perf_counter() - start}")
"""


def first_report(bench: Bench) -> None:
    if not bench.trace or not importlib.util.find_spec("hta"):
        print("\nfirst_report: left out; it needs --trace, and `pip install HolisticTraceAnalysis`")
        return
    variants = {
        "HolisticTraceAnalysis, to load it": bench.plain([sys.executable, "-c", HTA_LOAD, bench.trace.resolve()]),
        "lanescope report": bench.plain([bench.lanescope, "report", bench.trace.resolve()]),
    }

    def seconds(sample: Sample) -> float:
        return float(sample.run.printed.get("elapsed_s", sample.run.wall_s))

    columns: dict[str, tuple[Column, int]] = {
        "s": (lambda sample, _: seconds(sample), 3),
        "x lanescope": (lambda sample, peers: seconds(sample) / seconds(peers["lanescope report"]), 1),
        "peak RSS MiB": RSS,
    }
    bench.compare(bench.trace.name, variants, columns, times_more=2)


def large_import(bench: Bench) -> None:
    truth = bench.run([bench.cpu_program(ROOT / "bench/make_trace.c"), "large.json", "5000"]).checked()
    size = bench.bytes_on_disk("large.json")

    def imported() -> Sample:
        run = bench.run([bench.lanescope, "import", "large.json", "-o", "imported", "--force"]).checked()
        gpu = bench.report("imported")["gpu"]
        found = [gpu["kernel_count"], gpu["kernel_ns"], gpu["work_without_launch"]]
        expect("totals", found, [truth.number("kernels"), truth.number("kernel_ns"), 0])
        return Sample(run, bench.bytes_on_disk("imported"))

    variants = {"floor: `wc -l`": bench.plain(["wc", "-l", "large.json"]), "lanescope import": imported}
    columns: dict[str, tuple[Column, int]] = {
        "wall s": WALL,
        "MB/s": (lambda sample, _: size / 1e6 / sample.run.wall_s, 0),
        "peak RSS MiB": RSS,
        "times smaller": (lambda sample, _: size / sample.disk_bytes if sample.disk_bytes else float("nan"), 1),
    }
    bench.compare(f"A generated trace of {size / 1e9:.2f} GB", variants, columns)


def large_why(bench: Bench) -> None:
    """Each launch is four events: two operators, a call and a kernel."""
    variants, maker = {}, bench.cpu_program(ROOT / "bench/make_trace.c")
    for millions in [1, 10]:
        bench.run([maker, "large.json", str(425 * millions)]).checked()
        bench.run([bench.lanescope, "import", "large.json", "-o", f"{millions}.lanescope"]).checked()
        variants[f"`why`, {millions} million"] = bench.plain([bench.lanescope, "why", f"{millions}.lanescope"])
    variants["`report`, 10 million"] = bench.plain([bench.lanescope, "report", "10.lanescope"])
    bench.compare("Generated traces, by their events", variants, {"wall s": WALL, "peak RSS MiB": RSS})


SUITES = [first_report, large_import, large_why]
