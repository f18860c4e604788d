"""Checks time in MPI against real programs' own tables, Dask on a large job, and on a GPU, NCCL.

It needs Debian's lammps, gromacs and libomp5, two cores, what scripts/test installs, and the example make_job.
"""

import json
import sys
from typing import Any

from harness import ROOT, WORKLOADS, Harness, check_on_gpu, expect, has_gpu
from jobs import figure, gromacs, lammps, on_ranks

#: The programs' timers also cover the packing of their messages.
MOST_GAP = 0.03


class Checks(Harness):
    def rows(self, query: str) -> Any:
        return json.loads(self.run([self.lanescope, "sql", "job", query, "--json"]).checked().output)

    def mean_s(self, condition: str) -> float:
        (row,) = self.rows(f"select sum(duration_ns) / 2e9 s from calls where {condition}")
        return float(row["s"])

    def agrees(self, pairs: dict[str, tuple[float, float]], run_s: float) -> str:
        told = ", ".join(f"{name} {ours:.3f} s for {theirs:.3f}" for name, (ours, theirs) in pairs.items())
        gaps = [abs(ours - theirs) / run_s for ours, theirs in pairs.values()]
        expect(f"{told}, within {MOST_GAP:.0%} of {run_s} s", max(gaps) <= MOST_GAP, True)
        return f"{told}, of {run_s:.2f} s"

    def lammps(self) -> str:
        pairs = {}
        for timer, row, condition in [
            ("sync", "Sync", "name = 'MPI_Barrier'"),
            ("nosync", "Comm", "stack_text like '%Comm%'"),
        ]:
            output = self.run(on_ranks(self, 2, lammps(self, timer), "job")).checked().output
            pairs[row] = (
                self.mean_s(f"{condition} and stack_text like '%Verlet::run%'"),
                figure(output, rf"{row} +\| \S+ +\| #"),
            )
        straggler = self.why("job")["straggler"]
        expect(f"the straggler, of {straggler}", [straggler["rank"], "Pair" in straggler["cause"]], [0, True])
        return self.agrees(pairs, figure(output, "Loop time of #"))

    def gromacs(self) -> str:
        self.run(on_ranks(self, 2, gromacs(self, 1), "job")).checked()
        log = (self.scratch / "md.log").read_text()
        callers = {r"Comm. coord.": "dd_move_x(", r"Wait . Comm. F": "dd_move_f(", r"Comm. energies": "global_stat("}
        pairs = {
            row: (self.mean_s(f"stack_text like '%{caller}%'"), figure(log, rf"{row} +2 +1 +\d+ +#"))
            for row, caller in callers.items()
        }
        return self.agrees(pairs, figure(log, r"Time: +\S+ +#"))

    def gromacs_with_threads(self) -> str:
        self.run([*on_ranks(self, 2, gromacs(self, 2), "job"), "-nsteps", "100"], {"KMP_BLOCKTIME": "0"}).checked()
        report = self.report("job")
        regions, threads = report["parallel_regions"], {row["threads"] for row in report["parallel_regions"]}
        expect(
            "ranks, the most threads, and lost", [len(report["ranks"]), max(threads), report["lost_records"]], [2, 2, 0]
        )
        return f"{sum(row['count'] for row in regions)} runs of {len(regions)} regions"

    def dask(self) -> str:
        self.timeout_s = 600
        self.run([self.lanescope.parent / "examples/make_job", "large", "1024", "100000000"]).checked()
        (self.scratch / "expected").write_text(self.run([self.lanescope, "report", "large", "--json"]).checked().output)
        variables = {"RECORDING": "large", "EXPECTED": "expected", "PYTHONPATH": str(ROOT / "python")}
        test = [ROOT / "target/tools/dask/bin/python", ROOT / "python/tests/test_dask.py"]
        run = self.run(test, variables | {"LANESCOPE_COMMAND": str(self.lanescope)}).checked()
        return f"the same JSON in {run.printed['dask_s']} s, and with a worker killed"

    def nccl(self) -> str:
        for ranks in [1, 2]:
            launcher = [
                sys.executable,
                "-m",
                "torch.distributed.run",
                f"--nproc-per-node={ranks}",
                "--master-addr=127.0.0.1",
            ]
            run = self.record("job", [*launcher, WORKLOADS / "cuda/collectives.py"]).checked()
            report, calls = self.report("job"), ranks * run.number("calls")
            found = [(row["name"], row["count"], row["bytes"]) for row in report["collectives"]]
            expect(f"collectives of {ranks} ranks", found, [("ncclAllReduce", calls, calls * run.number("bytes"))])
            print(f"        {found}", flush=True)
        tied = self.rows("select count(*) n from collectives join kernels k using (launch) where k.name like 'nccl%'")
        expect("tied, and matched", [tied[0]["n"], report["communication"]["matched"]], [calls, calls / 2])
        expect("the straggler", self.why("job")["straggler_rank"], 1)
        return str(report["communication"])


if __name__ == "__main__":
    checks = [Checks.lammps, Checks.gromacs, Checks.gromacs_with_threads, Checks.dask]
    sys.exit(check_on_gpu(__doc__, Checks, checks + [Checks.nccl] * has_gpu(), []))
