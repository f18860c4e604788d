"""Runs the flight recorder on a million ranges a second, takes snapshots, and checks them and what it holds."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from harness import ROOT, Harness, expect

MIB = 1 << 20
SNAPSHOT_EVERY_S = 30
#: The last third may hold this much more than the first.
FLAT = 1.1
#: It has a fixed size, and a backlog makes the program reach further into it.
CHANNEL = "program's MiB of the channel"
REQUESTS = """select count(*) as count, max(number) - min(number) + 1 as span
    from (select cast(substr(name, 9) as int) as number from ranges where name glob 'request [0-9]*')"""
UNNAMED = """select
    (select count(*) from ranges where name is null or name != 'stage' and name not glob 'request [0-9]*')
    + (select count(*) from samples where stack_text is null or stack_text like '%lost)%' or range_names like '%lost)%'
       or stack_text not like '%;main%' and stack_text not like '(%') as count"""


def rss_mib(pid: int) -> tuple[float, float]:
    """What the process holds by itself, and what it has touched of the channel."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    parts = {line.split(":")[0]: int(line.split()[1]) / 1024 for line in lines if line.startswith("Rss")}
    return parts["RssAnon"] + parts["RssFile"], parts["RssShmem"]


def check_snapshot(bench: Harness, name: str) -> str:
    took_s = bench.run([bench.lanescope, "ctl", "flight", "snapshot", "-o", name]).checked().wall_s
    (requests,), (unnamed,) = (
        json.loads(bench.run([bench.lanescope, "sql", "--json", name, query]).checked().output)
        for query in [REQUESTS, UNNAMED]
    )
    report = bench.report(name)
    expect("complete, lost, unnamed", [report["complete"], report["lost_records"], unnamed["count"]], [True, 0, 0])
    expect("requests with no gap", requests["count"], requests["span"])
    expect("five seconds of them", requests["count"] >= 490_000, True)
    size, samples = bench.bytes_on_disk(name) / MIB, report["sampling"]["samples"]
    return f"{requests['count']} requests, {samples} samples, {size:.1f} MiB, in {took_s:.1f} s"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--lanescope", type=Path, default=ROOT / "target/release/lanescope")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Harness(arguments.lanescope, Path(scratch))
        command = ["record", "-qo", "flight", "--keep-last=5s", bench.server(), str(arguments.seconds)]
        held: dict[str, list[float]] = {"recorder's MiB": [], "program's MiB": [], CHANNEL: [], "MiB on disk": []}
        with subprocess.Popen([bench.lanescope, *command], cwd=scratch) as recorder:
            start = due = time.monotonic()
            time.sleep(10)
            pid = json.loads(bench.run([bench.lanescope, "ctl", "flight", "status", "--json"]).output)["pid"]
            while (now := time.monotonic()) < start + arguments.seconds - 2:
                # A segment may go while it is being measured.
                with suppress(FileNotFoundError):
                    readings = [sum(rss_mib(recorder.pid)), *rss_mib(pid), bench.bytes_on_disk("flight") / MIB]
                    for values, reading in zip(held.values(), readings, strict=True):
                        values.append(reading)
                if now >= due and now < start + arguments.seconds - 10:
                    due = now + SNAPSHOT_EVERY_S
                    print(f"{now - start:4.0f} s: {check_snapshot(bench, f'at-{now - start:.0f}')}", flush=True)
                time.sleep(0.5)
        report = bench.report("flight")
        expect("status, lost", [recorder.returncode, report["lost_records"]], [0, 0])
        print(f"warnings: {report['warnings']}")
    is_flat = True
    for name, values in held.items():
        thirds = [values[len(values) * third // 3 : len(values) * (third + 1) // 3] for third in range(3)]
        first, middle, last = map(statistics.median, thirds)
        print(f"{name}, the median of each third: {first:.0f}, {middle:.0f}, {last:.0f}; at most {max(values):.0f}")
        is_flat &= name == CHANNEL or last <= FLAT * first
    return 0 if is_flat else 1


if __name__ == "__main__":
    sys.exit(main())
