"""The benchmarks of jobs. They run only when named."""

import json

from compare import RSS, WALL, Bench, Column, Sample, Variant
from harness import ROOT, Word, expect
from jobs import LAUNCHERS, figure, gromacs, lammps, on_ranks


def recorded(bench: Bench, command: list[Word]) -> Variant:
    def measure() -> Sample:
        run, report = bench.run(command).checked(), bench.report("job")
        expect("complete, and lost", [report["complete"], report["lost_records"]], [True, 0])
        return Sample(run, bench.bytes_on_disk("job"))

    return measure


def mpi_calls(bench: Bench) -> None:
    def added(key: str) -> tuple[Column, int]:
        return lambda sample, peers: sample.run.number(key) - peers["bare"].run.number(key), 0

    for mpi in LAUNCHERS:
        bench.run([f"mpicc.{mpi}", "-O2", "-g", ROOT / "bench/messages.c", "-o", "messages"]).checked()
        variants = {"bare": bench.plain(on_ranks(bench, 1, ["./messages"], mpi=mpi))}
        variants["lanescope"] = recorded(bench, on_ranks(bench, 1, ["./messages"], "job", mpi))
        columns = {name: added(f"{name}_ns") for name in ["allreduce", "sendrecv", "requests", "probe", "flood"]}
        columns["floor: two `rdtsc`"] = (lambda sample, _: sample.run.number("clocks_ns"), 0)
        columns["bytes a call"] = (lambda sample, _: sample.disk_bytes / 6e6, 1)
        bench.compare(f"{mpi}, ns more a call", variants, columns)


def applications(bench: Bench) -> None:
    def slowdown(pattern: str) -> Column:
        return lambda sample, peers: figure(sample.run.output, pattern) / figure(peers["bare"].run.output, pattern)

    for title, ranks, command, pattern in [
        ("LAMMPS, 2 ranks", 2, lammps(bench), "Loop time of #"),
        ("GROMACS, 2 ranks", 2, gromacs(bench, 1), r"Time: +\S+ +#"),
        ("GROMACS, 2 threads", 1, gromacs(bench, 2), r"Time: +\S+ +#"),
    ]:
        variants = {"bare": bench.plain(on_ranks(bench, ranks, command))}
        variants["lanescope"] = recorded(bench, on_ranks(bench, ranks, command, "job"))
        bench.compare(title, variants, {"its own timer, x bare": (slowdown(pattern), 3), "wall s": WALL})


def large_job(bench: Bench) -> None:
    """It needs `cargo build --release -p lanescope --example make_job`."""
    made = bench.run([bench.lanescope.parent / "examples/make_job", "large", "1024", "100000000"]).checked()

    def reported() -> Sample:
        run = bench.run([bench.lanescope, "report", "large", "--json"]).checked()
        expect("calls", 10 * sum(call["count"] for call in json.loads(run.output)["calls"]), 4 * made.number("events"))
        return Sample(run)

    variants = {"floor: reading its files": bench.plain(["sh", "-c", "find large -type f -exec cat {} + >/dev/null"])}
    columns: dict[str, tuple[Column, int]] = {"wall s": WALL, "CPU s": (lambda sample, _: sample.run.cpu_s, 1)}
    title = f"1,024 ranks, {made.number('events'):,.0f} events, {bench.bytes_on_disk('large') / 1e6:.0f} MB"
    bench.compare(title, variants | {"lanescope report": reported}, columns | {"peak RSS MiB": RSS})


SUITES = [mpi_calls, applications, large_job]
