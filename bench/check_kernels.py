"""Checks PC samples, lanes and thread traces on a real NVIDIA GPU, against the workloads and Nsight Compute.

It needs nvcc, ncu, PyTorch and Triton.
"""

import csv
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import NCU, NVCC, WORKLOADS, Harness, Run, Word, check_on_gpu, expect, python

FRAMEWORKS = WORKLOADS / "cuda/frameworks.py"
DIVERGENT = ["./divergent", "20"]
INSTRUCTION_BYTES = 16


def instructions(annotation: Any, kernel: str, part: str = "") -> list[Any]:
    return [row for row in annotation["instructions"] if row["kernel"] == kernel and part in (row["text"] or "")]


def total(rows: Sequence[Any], key: str) -> int:
    return sum(row[key] or 0 for row in rows)


class Checks(Harness):
    def annotated(self, name: str, command: Sequence[Word], *flags: str) -> tuple[Run, Any]:
        run = self.record(name, command, *flags).checked()
        expect(f"records lost, after {run.output[-600:]}", self.report(name)["lost_records"], 0)
        return run, self.annotation(name)

    def column(self, name: str, query: str) -> list[int]:
        lines = self.run([self.lanescope, "sql", name, query, "--format=csv"]).checked().output.splitlines()
        return [int(line) for line in lines if line.isdigit()]

    def samples(self) -> str:
        run, found = self.annotated("samples", DIVERGENT, "--pc-sampling")
        lines, hottest = found["kernels"][0]["lines"], found["instructions"][0]
        expect("the hottest line", lines[0]["line"], run.number("hot_line"))
        expect("its stall", max(hottest["stalls"], key=hottest["stalls"].get), "long_scoreboard")
        inlined = next(line for line in lines if line["line"] == run.number("inlined_line"))
        expect("the inlined line's call", inlined["inlined_at"][0]["line"], run.number("branch_line"))
        expect("samples", total(found["instructions"], "samples") + found["unknown_samples"], found["samples"])
        share = found["samples"] / found["expected_samples"]
        expect(f"{share:.3f} of the prediction is within 10%", abs(share - 1) <= 0.1, True)
        return f"{found['samples']} samples, {share:.1%} of the prediction"

    def ncu(self) -> str:
        chase = instructions(self.annotated("beside_ncu", DIVERGENT, "--pc-sampling")[1], "chase")
        ours = {row["offset"]: row["samples"] / total(chase, "samples") for row in chase[:3]}
        self.run([*NCU, "--kernel-name", "chase", "--launch-count", "1", *DIVERGENT]).checked()
        lines = self.run(["ncu", "--import", "ncu.ncu-rep", "--page", "source", "--csv"]).checked().output.splitlines()
        table = csv.DictReader(lines[next(at for at, line in enumerate(lines) if line.startswith('"Address"')) :])
        counts = [int(row["# Samples"].replace(",", "")) for row in table if row["Address"].startswith("0x")]
        hottest = sorted(range(len(counts)), key=counts.__getitem__, reverse=True)[:3]
        theirs = {INSTRUCTION_BYTES * at: counts[at] / sum(counts) for at in hottest}
        expect(f"the hottest offsets, of {ours} and {theirs}", set(ours), set(theirs))
        gap = max(abs(ours[offset] - theirs[offset]) for offset in ours)
        expect(f"a gap of {gap:.3f} is within 3 points", gap <= 0.03, True)
        return f"shares differ by {100 * gap:.2f} points at most"

    def exact(self) -> str:
        _, found = self.annotated("exact", DIVERGENT, "--pc-sampling=exact", "--kernel", "chase", "--dispatches", "2-4")
        launches = self.column("exact", "select count(distinct launch) launches from pc_samples")
        expect("kernels and launches", ([kernel["name"] for kernel in found["kernels"]], launches), (["chase"], [3]))
        return f"{found['samples']} samples"

    def overflow(self) -> str:
        self.record("overflow", ["./divergent", "1000"], "--pc-sampling", "--pc-period", "32").checked()
        sized = [text for text in self.report("overflow")["warnings"] if re.search(r"\d.* (missing|dropped)", text)]
        expect("the loss is told", bool(sized), True)
        return str(sized)

    def lanes(self) -> str:
        for launches, flags in [(20, []), (2, ["--dispatches", "3,5"])]:
            run, found = self.annotated("lanes", DIVERGENT, "--lanes", *flags)
            loads, fmas = instructions(found, "chase", "LDG"), instructions(found, "fma_stream", "FFMA")
            expect("loads", total(loads, "hits"), launches * run.number("chase_warp_loads"))
            expect("multiply-adds", 32 * total(fmas, "hits"), launches * run.number("fma_thread_ffma"))
            branch = [row for row in instructions(found, "chase") if row["line"] == run.number("inlined_line")]
            expect("the branch's lanes", {row["mean_lanes"] for row in branch}, {run.number("branch_lanes")})
        return "the counts are the printed ones"

    def busy_threads(self) -> str:
        """A flush of CUPTI's that meets a launch would hang it."""
        run, found = self.annotated("busy", ["./busy_threads", "all", "4"], "--lanes")
        kernels = [found["instructions"][0]["hits"], self.report("busy")["gpu"]["kernel_count"]]
        expect("runs of an instruction, and kernels", kernels, [run.number("kernels")] * 2)
        return f"{kernels[0]} launches beside threads that end, copy, wait and allocate"

    def masks(self) -> str:
        run, found = self.annotated("masks", DIVERGENT, "--thread-trace")
        (load,), stores = instructions(found, "chase", "LDG"), instructions(found, "chase", "STG")
        in_branch = max(stores, key=lambda row: row["line"])
        expect(
            "masks",
            [load["masks"], list(in_branch["masks"])],
            [{"0xffffffff": run.number("chase_warp_loads")}, ["0xff"]],
        )
        stream = instructions(found, "fma_stream", "LDG")[0]
        expect("a stream's sectors", stream["sectors"], stream["least_sectors"])
        excess = load["sectors"] / load["least_sectors"]
        expect(f"{excess:.2f} times the sectors is a chase's", excess > 7, True)
        return f"the chase takes {excess:.2f} times the sectors that it needs"

    def triton(self) -> str:
        run, found = self.annotated("triton", python(FRAMEWORKS, "triton_tuned"), "--pc-sampling")
        variants = [kernel for kernel in found["kernels"] if kernel["name"] == "gather"]
        expect("the hottest line", [Path(variants[0]["lines"][0]["file"]), len(variants)], [FRAMEWORKS, 3])
        expect("its text", "tl.load" in variants[0]["lines"][0]["source"], True)
        # A larger block gives each thread more to load.
        loads = [sum(row["variant"] == number for row in instructions(found, "gather", "LDG")) for number in (1, 2, 3)]
        expect(
            f"the first variant, by {loads} loads", [128, 512, 4096][sorted(loads).index(loads[0])], run.number("block")
        )
        return f"block {run.printed['block']} comes first"

    def graphs(self) -> str:
        self.record("captured", ["./graph_replay", "10"], "--thread-trace").checked()
        expect("records lost", self.report("captured")["lost_records"], 0)
        # Beside counts of lanes, CUPTI gives the graph's 49 kernels no times.
        for flag, lost in [("--thread-trace", 0), ("--pc-sampling=exact", 0), ("--lanes", 49)]:
            self.record("graphs", python(FRAMEWORKS, "torch_graph"), flag).checked()
            report = self.report("graphs")
            expect(f"lost, with {report['warnings']}", report["lost_records"], lost)
        expect("runs of 4 warps", self.annotation("graphs")["instructions"][0]["hits"], 50 * 4)
        return "captures and replays give their results"

    def pytorch(self) -> str:
        command = python(WORKLOADS / "cuda/train_step.py", "--size", "large", "--steps", "3", "--warmup", "1")
        _, found = self.annotated("pytorch", command, "--pc-sampling")
        expect("samples with no text", total([row for row in found["instructions"] if not row["text"]], "samples"), 0)
        expect("there are kernels", len(found["kernels"]) > 10, True)
        return f"{len(found['kernels'])} kernels, with {self.bytes_on_disk('pytorch/parts/code') >> 20} MiB of code"

    def reloads(self) -> str:
        for build in "12":
            self.run(
                [*NVCC, "--cubin", f"-DBUILD={build}", WORKLOADS / "cuda/reloads.cu", "-o", f"{build}.cubin"]
            ).checked()
        _, found = self.annotated("reloaded", ["./reloads", "1.cubin", "2.cubin"], "--pc-sampling")
        numbered = "select duration_ns, row_number() over (order by start_ns) number from kernels"
        second_ns, first_ns = self.column("reloaded", f"select sum(duration_ns) from ({numbered}) group by number % 2")
        second, first = found["kernels"]
        expect("the sines' variant", {row["variant"] for row in instructions(found, "spin", "MUFU")}, {1})
        skew = second["samples"] / first["samples"] / (second_ns / first_ns)
        expect(f"samples follow the builds' times, at {skew:.3f}", abs(skew - 1) < 0.05, True)
        return f"{first['samples']} and {second['samples']} samples"


CHECKS = [
    Checks.samples,
    Checks.ncu,
    Checks.exact,
    Checks.overflow,
    Checks.lanes,
    Checks.busy_threads,
    Checks.masks,
    Checks.triton,
    Checks.graphs,
    Checks.pytorch,
    Checks.reloads,
]

if __name__ == "__main__":
    sys.exit(check_on_gpu(__doc__, Checks, CHECKS, ["busy_threads", "divergent", "graph_replay", "reloads"]))
