"""Measures lanescope beside the bare program, the floor and the peers, in interleaved rounds.

A figure is the median over the rounds, with the quartiles in brackets. Ratios and
differences are taken within each round. Suites that need a GPU are left out where there is none.
"""

import argparse
import os
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from compare import Bench
from cpu_suites import SUITES as CPU_SUITES
from gpu_suites import SUITES as GPU_SUITES
from harness import ROOT, has_gpu
from import_suites import SUITES as IMPORT_SUITES
from job_suites import SUITES as JOB_SUITES
from view_suites import SUITES as VIEW_SUITES


def main() -> int:
    suites = {suite.__name__: suite for suite in CPU_SUITES + GPU_SUITES + IMPORT_SUITES + JOB_SUITES + VIEW_SUITES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suite", nargs="*", help=f"any of {', '.join(suites)}; by default those for the CPU and any GPU"
    )
    parser.add_argument("--rounds", type=int, default=Bench.rounds)
    parser.add_argument("--lanescope", type=Path, default=ROOT / "target/release/lanescope")
    parser.add_argument("--nsys", default=shutil.which("nsys"), help="by default the one on PATH, if any")
    parser.add_argument("--trace", type=Path, help="for `first_report`: a folder with a trace from torch.profiler")
    parser.add_argument("--keep", type=Path, help="a folder to work in, and to leave `commands.log` in")
    arguments = parser.parse_args()
    if unknown := set(arguments.suite) - set(suites):
        parser.error(f"no such suite: {', '.join(unknown)}")
    if arguments.rounds < 2:
        parser.error("a spread needs at least 2 rounds")
    if not os.access(arguments.lanescope, os.X_OK):
        parser.error(f"{arguments.lanescope} is not there; run `cargo build --release`")
    status = 0
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.lanescope, arguments.keep or Path(scratch))
        bench.rounds, bench.nsys, bench.trace = arguments.rounds, arguments.nsys, arguments.trace
        for suite in [suites[name] for name in arguments.suite] or CPU_SUITES + (GPU_SUITES if has_gpu() else []):
            try:
                suite(bench)
            except Exception:
                print(f"\nFAILED {suite.__name__}: {traceback.format_exc(limit=-1)}", flush=True)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
