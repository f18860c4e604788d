"""Checks lanescope on a real NVIDIA GPU against what the workloads say that they did.

It needs nvcc, PyTorch, Triton, JAX, CuPy and pyarrow. With --captures it also makes the files that the
tests replay.
"""

import argparse
import csv
import gzip
import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from harness import ROOT, WORKLOADS, Run, Word, attempt, expect, python
from tables import KernelStack, Tables

TRAIN_STEP = WORKLOADS / "cuda" / "train_step.py"
FRAMEWORKS = ["triton_add", "jax_tanh", "cupy_square", "torch_graph", "forked_workers", "fork_after_cuda"]
COPY_NAMES = {"h2d": "host to device", "d2h": "device to host", "d2d": "device to device", "memset": "memset"}


def named(rows: Sequence[Any], part: str) -> Any:
    return next(row for row in rows if part in row["name"])


class Checks(Tables):
    def whole(
        self, name: str, command: Sequence[Word], *flags: str, environment: Mapping[str, Word] | None = None
    ) -> tuple[Run, Any]:
        run, report = self.record(name, command, *flags, environment=environment).checked(), self.report(name)
        # Triton and CuPy run `ldconfig`, which is static.
        expect("warnings", [warning for warning in report["warnings"] if "ldconfig" not in warning], [])
        expect("work without a launch", report["gpu"]["work_without_launch"], 0)
        return run, report

    def totals(
        self, name: str, command: Sequence[Word], *flags: str, environment: Mapping[str, Word] | None = None
    ) -> str:
        run, report = self.whole(name, command, *flags, environment=environment)
        found = {"kernels": report["gpu"]["kernel_count"], "memcpys": report["gpu"]["copy_count"]}
        found |= {"memsets": report["gpu"]["memset_count"], "nvtx_ranges": sum(r["count"] for r in report["ranges"])}
        for key, label in COPY_NAMES.items():
            found[f"{key}_bytes"] = sum(copy["bytes"] for copy in report["copies"] if copy["name"] == label)
        expect("totals", found, {key: int(run.printed.get(key, 0)) for key in found})
        return str(found)

    def rocprofv3(self) -> str:
        shutil.rmtree(self.scratch / "v3", ignore_errors=True)
        flags = ["--runtime-trace", "--stats", "-f", "csv", "-d", "v3"]
        run = self.run([self.lanescope, "rocprofv3", *flags, "--", "./launch_storm", "50000", "2"]).checked()
        paths = {path.stem.split("_", 1)[1]: path for path in self.scratch.glob("v3/*/*.csv")}
        files = {name: list(csv.DictReader(path.read_text().splitlines())) for name, path in paths.items()}
        domains = ["hip_api", "kernel", "marker_api", "memory_allocation", "memory_copy"]
        names = [f"{domain}_{kind}" for domain in domains for kind in ["stats", "trace"]]
        expect("files", sorted(files), ["agent_info", "domain_stats", *names])
        for domain, key in {"kernel": "kernels", "memory_copy": "memcpys", "marker_api": "nvtx_ranges"}.items():
            rows, totals = files[f"{domain}_trace"], files[f"{domain}_stats"]
            expect(domain, [len(rows), sum(int(row["Calls"]) for row in totals)], [run.number(key)] * 2)
            time_ns = sum(int(row["End_Timestamp"]) - int(row["Start_Timestamp"]) for row in rows)
            expect(f"the time of {domain}", sum(int(row["TotalDurationNs"]) for row in totals), time_ns)
        calls = {row["Correlation_Id"]: row for row in files["hip_api_trace"]}
        launches = [(calls[row["Correlation_Id"]], row["Thread_Id"]) for row in files["kernel_trace"]]
        found = {
            (call["Domain"], "LaunchKernel" in call["Function"], call["Thread_Id"] == tid) for call, tid in launches
        }
        expect("each kernel has its launch in the runtime", found, {("CUDA_RUNTIME_API", True, True)})
        return f"{len(files)} files, {len(launches)} kernels"

    def causality(self) -> str:
        self.whole("causality", ["./launch_storm", "50000"])
        launched = {call["id"]: call["start_ns"] for call in self.table("causality", "calls")}
        lead = min(kernel["start_ns"] - launched[kernel["launch"]] for kernel in self.table("causality", "kernels"))
        expect("every kernel starts after its launch", lead > 0, True)
        return f"least lead {lead} ns"

    def graphs(self) -> str:
        totals = self.totals("nodes", ["./graph_replay"])
        expect(
            "the cheaper mode is named", any("--graphs whole" in hint for hint in self.report("nodes")["hints"]), True
        )
        run, report = self.whole("graphs", ["./graph_replay"], "--graphs", "whole")
        expect("graph runs", report["gpu"]["whole_graph_count"], run.number("graph_launches"))
        return totals

    def features(self, name: str, environment: Mapping[str, Word] | None = None) -> str:
        run, report = self.whole(name, ["./features"], environment=environment)
        expect("kernels", report["gpu"]["kernel_count"], run.number("kernels"))
        expect(
            "copies and memsets",
            sum(c["count"] for c in report["copies"]),
            run.number("memcpys") + run.number("memsets"),
        )
        shaped = named(report["kernels"], "shaped")["variants"][0]
        shape = [shaped[key] for key in ["grid", "block", "static_shared_bytes", "dynamic_shared_bytes"]]
        expect("launch configuration", shape, [[2, 3, 4], [32, 2, 1], 1024, 2048])
        expect(
            "time of the capture",
            named(report["ranges"], "capture")["gpu_ns"],
            named(report["kernels"], "captured")["total_ns"],
        )
        calls = self.table(name, "calls")
        streams = {call["id"]: call["stream"] for call in calls}
        plain = [kernel for kernel in self.table(name, "kernels") if kernel["graph"] is None]
        expect(
            "streams of launches",
            [streams[kernel["launch"]] for kernel in plain],
            [kernel["track"] for kernel in plain],
        )
        events = [(call["role"], call["event"]) for call in calls if call["event"]]
        expect("record, wait, synchronize", events, [(8, 1), (9, 1), (7, 1)])
        expect("peak memory", report["gpu"]["peak_memory_bytes"], run.number("peak_bytes"))
        return "streams, events, graph, clusters, memory, reset"

    def peers(self, owner: str) -> str:
        run, report = self.whole(f"peers-{owner}", ["./peers", owner])
        copies = {copy["name"]: copy["bytes"] for copy in report["copies"]}
        found = [report["gpu"]["copy_count"], sum(copies.values())]
        expect("copies and their bytes", found, [run.number("memcpys"), run.number("bytes")])
        return str(copies)

    def killed(self, mode: str) -> str:
        run, report = self.record(mode, ["./killed", mode]), self.report(mode)
        expect("status", run.status, 137)
        timed, launches = report["gpu"]["kernel_count"], run.number("launches")
        expect("launches", named(report["calls"], "cuLaunchKernel")["count"], launches)
        expect("timed and untimed", timed + report["gpu"]["unfinished_launches"], launches)
        expect(
            "all that ended 250 ms before",
            run.number("ended_250ms_before") <= timed <= run.number("ended_at_kill"),
            True,
        )
        states = [(row["name"].split("(")[0], row["state"], row["count"]) for row in report["unfinished"]]
        if mode == "spin":
            expect("states", states, [("spinner", "unfinished", 1), ("work", "unconfirmed", 10)])
        return f"{run.printed}, timed {timed}, {states}"

    def train_step(self) -> str:
        run, report = self.whole("train_step", python(TRAIN_STEP, "--steps", "20"))
        expect("ranges", sum(row["count"] for row in report["ranges"]), run.number("nvtx_ranges"))
        parts = sum(named(report["ranges"], part)["gpu_ns"] for part in ["forward", "backward", "optimizer"])
        expect("the parts of a step", parts, named(report["ranges"], "step")["gpu_ns"])
        expect("mangled names", [row["name"] for row in report["kernels"] if row["name"].startswith("_Z")], [])
        return f"{report['gpu']['kernel_count']} kernels, each with its launch\n{run.output}"

    def lines_of_train_step(self) -> str:
        _, report = self.whole("lines", python(TRAIN_STEP, "--steps", "20"))
        kernels, source = self.kernel_stacks("lines"), TRAIN_STEP.read_text().splitlines()
        causes = {"forward": "F.cross_entropy(", "backward": "loss.backward()", "optimizer": "optimizer.step()"}
        for kernel in kernels:
            lines = [source[frame.place - 1] for frame in kernel.frames if frame.file == TRAIN_STEP.name]
            for cause in [causes[label] for label in kernel.labels[1:]]:
                expect(f"{cause} in the lines of {kernel}", any(cause in line for line in lines), True)
            expect(
                f"a line of the user's, and a whole stack, for {kernel}", (bool(lines), kernel.is_whole()), (True, True)
            )
            expect(f"the range of {kernel}", kernel.labels == ("step", "backward") or not kernel.is_autograds(), True)
        expect("estimated time", sum(row["estimated_gpu_ns"] for row in report["ranges"]), 0)
        tree = json.loads(self.run([self.lanescope, "report", "lines", "--tree", "--json"]).checked().output)["tree"]
        in_tree = sum(node["gpu_ns"] for node in tree if node["kind"] == "kernel")
        expect("the kernels' time in the tree", in_tree, report["gpu"]["kernel_ns"])
        expect("GPU metrics", {"utilisation", "power", "SM clock"} - {row["name"] for row in report["metrics"]}, set())

        self.whole("walked", python(TRAIN_STEP, "--steps", "20"), environment={"LANESCOPE_STACK_CACHE": "0"})
        cached, walked = (Counter(map(KernelStack.own, some)) for some in [kernels, self.kernel_stacks("walked")])
        expect("stacks that differ from full walks", (cached - walked).total(), 0)
        share = sum(kernel.is_autograds() for kernel in kernels) / len(kernels)
        return f"{len(kernels)} kernels, {share:.0%} from autograd, {len(cached)} pairs of a kernel and a stack"

    def reaches_the_model(self, name: str, part: str) -> str:
        self.whole(f"{name}-stacks", python(WORKLOADS / "cuda/frameworks.py", name))
        reached: Counter[str] = Counter()
        for kernel in self.kernel_stacks(f"{name}-stacks"):
            own = [frame.function.split(".")[-1] for frame in kernel.frames if frame.file == "frameworks.py"]
            expect(f"a line of the user's for {kernel}", bool(own), True)
            if part in kernel.name:
                reached["forward" if "forward" in own else "backward" if kernel.is_backward() else own[0]] += 1
        expect(f"each step's kernels under forward, in {reached}", reached["forward"] >= 50, True)
        return str(dict(reached))

    def framework(self, name: str) -> str:
        run, report = self.whole(name, python(WORKLOADS / "cuda/frameworks.py", name))
        expect("runs", named(report["kernels"], run.printed["kernel"])["count"], run.number("runs"))
        return f"{report['gpu']['kernel_count']} kernels in {len(report['processes'])} processes"

    def rival(self, name: str) -> str:
        run, report = self.record(name, python(WORKLOADS / "cuda/frameworks.py", name)).checked(), self.report(name)
        ours = sum(row["count"] for row in report["kernels"] if run.printed["kernel"] in row["name"])
        expect("kernels that one or the other got", sorted([ours, run.number("torch_got")]), [0, run.number("runs")])
        winner = "lanescope got them" if ours else "subscribed to CUPTI first and got the GPU records"
        expect(f"the warning in {report['warnings']}", [winner in warning for warning in report["warnings"]], [True])
        return str(report["warnings"][0])

    def capture(self, folder: Path) -> str:
        library = self.cupti_library(ROOT / "crates/cli/tests/replay/capture.c")
        programs: dict[str, Sequence[Word]] = {
            "launch_storm": ["./launch_storm", "2500", "2"],
            "graph_nodes": ["./graph_replay", "20", "100"],
            "graph_whole": ["./graph_replay", "20", "100"],
            "features": ["./features"],
            "killed_spin": ["./killed", "spin"],
            "train_step": python(TRAIN_STEP, "--steps", "2", "--warmup", "1"),
        }
        for name, command in programs.items():
            environment: dict[str, Word] = {
                "CUDA_INJECTION64_PATH": library,
                "NVTX_INJECTION64_PATH": library,
                "CAPTURE": "log",
            }
            run = self.run(command, environment | ({"CAPTURE_WHOLE_GRAPHS": "1"} if name == "graph_whole" else {}))
            expect(f"status of {name}, which printed {run.output}", run.status, -9 if name == "killed_spin" else 0)
            truth = " ".join(f"{key}={value}" for key, value in run.printed.items())
            (folder / f"{name}.gz").write_bytes(
                gzip.compress(f"truth {truth}\n".encode() + (self.scratch / "log").read_bytes(), mtime=0)
            )
        return str(folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lanescope", type=Path, default=ROOT / "target/release/lanescope")
    parser.add_argument("--cupti", type=Path, nargs="*", default=[], help="other versions of libcupti.so to try")
    parser.add_argument("--captures", type=Path, help="a folder to write the captures to")
    parser.add_argument("--keep", type=Path, help="a folder to work in, and to leave the recordings in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        gpu = Checks(arguments.lanescope, arguments.keep or Path(scratch))
        gpu.cuda_programs(["launch_storm", "graph_replay", "killed", "features", "peers"])
        alone: dict[str, Callable[[], str]] = {
            "launch_storm": partial(gpu.totals, "storm", ["./launch_storm"]),
            "launch_storm, 4 threads": partial(gpu.totals, "threads", ["./launch_storm", "500000", "4"]),
            "launch_storm, all calls": partial(gpu.totals, "all", ["./launch_storm", "20000", "2"], "--api", "all"),
            "launch_storm, plain flushes": partial(
                gpu.totals, "plain", ["./launch_storm", "100000"], environment={"LANESCOPE_CUPTI_SCAN": "0"}
            ),
            "launch_storm, no preload": partial(gpu.totals, "unloaded", ["./launch_storm", "1000"], "--no-preload"),
            "launch_storm, as rocprofv3": gpu.rocprofv3,
            "clocks": gpu.causality,
            "graph_replay": gpu.graphs,
            "features": partial(gpu.features, "features.lanescope"),
            "another context's memory": partial(gpu.peers, "context"),
            "another process's memory": partial(gpu.peers, "process"),
            "killed, deep queue": partial(gpu.killed, "queue"),
            "killed, spinning kernel": partial(gpu.killed, "spin"),
        }
        for number, library in enumerate(arguments.cupti):
            other = {"LANESCOPE_CUPTI": library.resolve()}
            alone[f"{library}, launch_storm"] = partial(
                gpu.totals, f"storm{number}", ["./launch_storm", "50000", "2"], environment=other
            )
            alone[f"{library}, features"] = partial(gpu.features, f"features{number}", other)
        together: dict[str, Callable[[], str]] = {"train_step": gpu.train_step, "lines": gpu.lines_of_train_step}
        for name, part in {
            "torch_graph": "sin_kernel",
            "torch_compiled": "triton",
            "torch_compiled_graphs": "triton",
        }.items():
            together[f"{name}, stacks"] = partial(gpu.reaches_the_model, name, part)
        together |= {name: partial(gpu.framework, name) for name in FRAMEWORKS}
        together |= {name: partial(gpu.rival, name) for name in ["torch_profiler_first", "torch_profiler_later"]}
        with ThreadPoolExecutor(len(together)) as pool:
            passed = [*map(attempt, alone, alone.values()), *pool.map(attempt, together, together.values())]
        if arguments.captures:
            passed.append(attempt("captures", partial(gpu.capture, arguments.captures)))
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
