"""Checks the GPU's counters on a real NVIDIA GPU, against the workloads and Nsight Compute.

It needs nvcc, ncu, PyTorch and Triton, and root. `training_under_ncu` takes several minutes by itself.
"""

import csv
import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from harness import WORKLOADS, Harness, Run, Word, check_on_gpu, expect, python

DIVERGENT = ["./divergent", "20"]
ROOFS = python(WORKLOADS / "cuda/roofs.py")
TRAIN_STEP = python(WORKLOADS / "cuda/train_step.py", "--steps", "2", "--warmup", "1")
FMAS = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"
BESIDE_NCU = [
    "smsp__inst_executed.sum",
    "smsp__thread_inst_executed.sum",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "lts__t_bytes.sum",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
]
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def named(rows: Sequence[Any], name: str) -> Any:
    return next(row for row in rows if row["name"] == name)


def within(share: float, pairs: Mapping[str, tuple[float, float]]) -> str:
    """Each pair is a figure and its truth. All are told, even if one is off."""
    errors = {name: found / truth - 1 for name, (found, truth) in pairs.items()}
    told = ", ".join(f"{name} {error:+.2%}" for name, error in errors.items())
    expect(f"{told} within {share:.0%}", all(abs(error) <= share for error in errors.values()), True)
    return told


def ncu(counters: Sequence[str], *flags: str) -> list[Word]:
    """With the clock and the caches left alone, as lanescope leaves them."""
    return ["ncu", "--clock-control=none", "--cache-control=none", f"--metrics={','.join(counters)}", *flags]


class Checks(Harness):
    def counted(self, name: str, command: Sequence[Word], *flags: str) -> tuple[Run, Any]:
        run = self.record(name, command, *flags).checked()
        report = self.report(name)
        expect(f"records lost, with {report['warnings']}", report["lost_records"], 0)
        return run, report

    def rows(self, name: str, query: str) -> Any:
        return json.loads(self.run([self.lanescope, "sql", name, query, "--format=json"]).checked().output)

    def ncu_means(self, counters: Sequence[str]) -> dict[str, float]:
        """Of `fma_stream`."""
        flags = ["--kernel-name=fma_stream", "--launch-count=3", "--csv", "--print-units=base"]
        lines = self.run([*ncu(counters, *flags), *DIVERGENT]).checked().output.splitlines()
        table = list(csv.DictReader(line for line in lines if line.startswith('"')))
        values = [(row["Metric Name"], float(row["Metric Value"].replace(",", ""))) for row in table]
        return {name: statistics.mean(value for it, value in values if it == name) for name in counters}

    def replayed(self, mode: str, share: float) -> str:
        run, report = self.counted(mode, DIVERGENT, "--counters=roofline", f"--replay={mode}")
        stream = named(report["measured_kernels"], "fma_stream")
        expect("multiply-adds", stream["counters"][FMAS], run.number("fma_thread_ffma"))
        ways = ["read", "write"]
        return within(share, {w: (stream["metrics"][f"dram_{w}_bytes"], run.number(f"fma_{w}_bytes")) for w in ways})

    def kernel_replay(self) -> str:
        return self.replayed("kernel", 0.02)

    def application_replay(self) -> str:
        """The kernel's last writes stay in L2 until the next one runs, so only the two together come within 2%."""
        told, kernels = self.replayed("application", 0.1), self.report("application")["measured_kernels"]
        chase, stream = (named(kernels, name)["metrics"] for name in ["chase", "fma_stream"])
        truth, (theirs,) = self.run(DIVERGENT), self.ncu_means(["dram__bytes_write.sum"]).values()
        pairs = {
            "read": (stream["dram_read_bytes"], truth.number("fma_read_bytes")),
            "with the next": (stream["dram_write_bytes"] + chase["dram_write_bytes"], truth.number("fma_write_bytes")),
        }
        return f"{told}, ncu's write {theirs / truth.number('fma_write_bytes') - 1:+.2%}; {within(0.02, pairs)}"

    def user_replay(self) -> str:
        return self.replayed("user", 0.1)

    def beside_ncu(self) -> str:
        report = self.counted("beside_ncu", DIVERGENT, f"--counters={','.join(BESIDE_NCU)}")[1]
        ours = named(report["measured_kernels"], "fma_stream")["counters"]
        theirs = self.ncu_means(BESIDE_NCU)
        return within(0.02, {name: (ours[name], theirs[name]) for name in BESIDE_NCU})

    def roofs(self) -> str:
        bare = self.run(ROOFS).checked()
        report = self.counted("roofs", ROOFS, "--counters=roofline", "--range=copy|product")[1]
        copy = named(report["measured_kernels"], "copy")
        product = next(kernel for kernel in report["measured_kernels"] if kernel is not copy)
        bounds = [copy["bound"], product["bound"]]
        expect(f"bounds, of {bounds}", [bound["kind"] for bound in bounds], ["memory", "compute"])

        def by_hand(size: str, time: str) -> float:
            return 1e9 * bare.number(size) / bare.number(time)

        rates = {
            "copy": (copy["metrics"]["dram_bandwidth"], by_hand("copy_bytes", "copy_ns")),
            "product": (product["metrics"]["flops_per_second"], by_hand("product_flops", "product_ns")),
        }
        return within(0.05, rates)

    def streamed(self) -> str:
        """With one load a thread, `chase` reads little, and that can be worked out."""
        flags = ["--stream-counters=dram_bytes", "--stream-interval=100us"]
        run, report = self.counted("streamed", ["./divergent", "5000", "1", "1"], *flags)
        gaps = "select start_ns - lag(end_ns) over (partition by track order by start_ns) gap from counter_samples"
        (found,) = self.rows("streamed", f"select count(*) samples, sum(abs(gap) > 10000) gaps from ({gaps})")
        expect(f"gaps among {found['samples']} samples", found["gaps"], 0)
        within(0.01, {"interval": (report["streamed"]["interval_ns"], 100_000)})
        moved, runs = report["streamed"]["gpus"][0]["metrics"], run.number("reps")
        # Each of chase's loads fetches 64 bytes, and it fills two arrays. `init` fills two large ones.
        threads, array = 32 * run.number("chase_warp_loads"), run.number("fma_write_bytes")
        read, written = runs * (run.number("fma_read_bytes") + 64 * threads), runs * (array + 5 * threads) + 2 * array
        # With the samples' clock off, a kernel would have its neighbours' bytes.
        stream = named(report["streamed"]["kernels"], "fma_stream")["metrics"]["dram_read_bytes"]
        within(0.1, {"fma_stream's reads": (stream, runs * run.number("fma_read_bytes"))})
        return within(0.03, {"read": (moved["dram_read_bytes"], read), "write": (moved["dram_write_bytes"], written)})

    def polled(self) -> str:
        report = self.counted("polled", ["./divergent", "10000", "1", "1"], "--poll-counters=200ms")[1]
        loads = {name: named(report["metrics"], f"polled {name}_percent")["max"] for name in ["active", "dram"]}
        expect(f"{loads} are a busy GPU's, with {report['warnings']}", min(loads.values()) > 30, True)
        return str(loads)

    def training(self) -> str:
        bare = self.run(TRAIN_STEP).checked()
        traced = {kernel["name"] for kernel in self.counted("traced", TRAIN_STEP)[1]["kernels"]}
        run, report = self.counted("training", TRAIN_STEP, "--counters=roofline")
        bounded = {kernel["name"] for kernel in report["measured_kernels"] if kernel["bound"]}
        expect("kernels with no roofline", traced - bounded, set())
        expect("the loss", run.printed["last_loss"], bare.printed["last_loss"])
        return f"{len(traced)} kernels in {run.wall_s:.1f} s, and a loss of {run.printed['last_loss']}"

    def training_under_ncu(self) -> str:
        """ncu would take hours, so it is given only enough of the launches to settle the question."""
        self.timeout_s, command = 480, python(WORKLOADS / "cuda/train_step.py")
        bare = self.run(command).checked()
        run, report = self.counted("training", command, "--counters=roofline")
        counters, kernels = [counter["name"] for counter in report["counters"]], report["measured_kernels"]
        measured, launches = (sum(kernel[key] for kernel in kernels) for key in ["dispatches", "launches"])

        def ncu_s(count: int) -> float:
            flags = ["--force-overwrite", "--export=ncu", f"--launch-count={count}"]
            return self.run([*ncu(counters, *flags), *command]).checked().wall_s

        # ncu cannot be told which launches we chose. Its cost is by the launch, so it gets equally many.
        few_s, losses = ncu_s(measured), [it.printed["last_loss"] for it in [run, bare]]
        told = f"{run.wall_s:.1f} s for {measured} of {launches} launches, and ncu {few_s:.1f} s on as many"
        print(f"        {told}; bare {bare.wall_s:.1f} s; losses {losses}", flush=True)
        enough = round(measured * 6 * run.wall_s / (few_s - bare.wall_s))
        many_s = ncu_s(enough)
        expect(f"ncu's {many_s:.1f} s for {enough} launches is five times ours", many_s >= 5 * run.wall_s, True)
        return f"{run.wall_s / many_s:.3f} of ncu's {many_s:.1f} s for only {enough} launches"

    def graphs(self) -> str:
        for mode in ["kernel", "user"]:
            _, report = self.counted("graphs", ["./graph_replay", "100"], "--counters=roofline", f"--replay={mode}")
            expect("launches in the capture", [kernel["count"] for kernel in report["skipped_kernels"]], [101, 100])
        self.counted("graphs", python(WORKLOADS / "cuda/frameworks.py", "torch_graph"), "--counters=roofline")
        return "captures and replays give their results"

    def ranges(self) -> str:
        command = python(WORKLOADS / "cuda/frameworks.py", "torch_ranges")
        report = self.counted("ranges", command, "--counters=dram_bytes", "--range=backward|started")[1]
        names = " ".join(kernel["name"] for kernel in report["measured_kernels"])
        measured = [name for name in ["sin", "cos", "tanh"] if f"{name}_kernel" in names]
        expect(f"the kernels measured, of {names}", measured, ["cos", "tanh"])
        return "autograd's thread and a started range count"

    def all_modes(self) -> str:
        flags = ["--pc-sampling", "--lanes", "--counters=occupancy", "--stream-counters=dram_bytes"]
        report = self.counted("all_modes", DIVERGENT, *flags, "--replay=application")[1]
        chase, moved = self.annotation("all_modes")["kernels"][0], report["streamed"]["gpus"][0]["metrics"]
        occupancy = named(report["measured_kernels"], "chase")["metrics"]["occupancy_percent"]
        figures = [report["gpu"]["kernel_count"], chase["samples"], chase["mean_lanes"], moved["dram_bytes"], occupancy]
        expect(f"each of {figures} is there", all(figures), True)
        return str(figures)

    def unprivileged(self) -> str:
        """What it shows depends on the driver's NVreg_RestrictProfilingToAdminUsers."""
        self.scratch.chmod(0o777)
        self.run(["cp", self.lanescope, "copy"]).checked()
        record: list[Word] = ["./copy", "record", "--force", "-o", "unprivileged", "--counters=roofline", *DIVERGENT]
        self.run([*NOBODY, *record], {"HOME": self.scratch}).checked()
        report = self.report("unprivileged")
        if report["counters"]:
            return "NOT SHOWN, as this driver lets every user profile"
        expect(f"the remedy, in {report['warnings']}", "NVreg_RestrictProfiling" in str(report["warnings"]), True)
        expect("kernels", report["gpu"]["kernel_count"], 41)
        return "the remedy, and a timeline"


CHECKS = [
    Checks.kernel_replay,
    Checks.application_replay,
    Checks.user_replay,
    Checks.beside_ncu,
    Checks.roofs,
    Checks.streamed,
    Checks.polled,
    Checks.training,
    Checks.graphs,
    Checks.ranges,
    Checks.all_modes,
    Checks.unprivileged,
    Checks.training_under_ncu,
]

if __name__ == "__main__":
    sys.exit(check_on_gpu(__doc__, Checks, CHECKS, ["divergent", "graph_replay"]))
