"""Checks the importers on a folder of real files from other profilers, against the totals that come with it.

The folder has EXPECTED.tsv, with totals from an independent script, and the profilers' own statistics.
"""

import argparse
import csv
import gzip
import json
import re
import sqlite3
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import ROOT, attempt, expect
from rocprofv3_checks import Rocprofv3Checks

#: TraceLens's names for the parts of a GPU's time.
TRACELENS_PARTS = {
    "computation_time": "compute_ns",
    "exposed_comm_time": "exposed_communication_ns",
    "exposed_memcpy_time": "exposed_copy_ns",
    "busy_time": "busy_ns",
    "idle_time": "idle_ns",
    "total_time": "span_ns",
}
#: TraceLens adds microseconds as doubles.
TRACELENS_ERROR_NS = 52


class Checks(Rocprofv3Checks):
    def rows(self) -> list[dict[str, str]]:
        return list(csv.DictReader((self.data / "EXPECTED.tsv").read_text().splitlines(), delimiter="\t"))

    def of(self, path: str | Path) -> Any:
        return self.report(str(self.data / path))

    def sql(self, path: str | Path, query: str) -> list[list[Any]]:
        output = self.run([self.lanescope, "sql", self.data / path, query, "--json"]).checked().output
        return [list(row.values()) for row in json.JSONDecoder().raw_decode(output)[0]]

    def totals(self) -> str:
        for row in self.rows():
            report = self.of(row["path"])
            found = {
                "kernels": report["gpu"]["kernel_count"],
                "kernel_ns": report["gpu"]["kernel_ns"],
                "top_kernel_ns": report["kernels"][0]["total_ns"] if report["kernels"] else 0,
                "copies": report["gpu"]["copy_count"],
                "pc_samples": report["gpu"]["pc_samples"],
            }
            truth = {key: int(row[key]) for key in found if row[key]}
            expect(row["path"], {key: found[key] for key in truth}, truth)
            expect(
                row["path"], (report["complete"], report["lost_records"], report["imported"]["repairs"]), (True, 0, 0)
            )
        return f"{len(self.rows())} rows"

    def statistics(self) -> str:
        lists = {
            ".stats.csv": "kernels",
            "_kernel_stats.csv": "kernels",
            ".hip_stats.csv": "calls",
            ".hsa_stats.csv": "calls",
        }
        count = 0
        for ending, key in lists.items():
            for path in self.data.rglob(f"*{ending}"):
                found = {row["name"]: (row["count"], row["total_ns"]) for row in self.of(path.parent)[key]}
                for row in csv.DictReader(path.read_text().splitlines()):
                    name = re.sub(r"( \[clone \.kd\]|\.kd)$", "", row["Name"])
                    expect(f"{path.name}: {name}", found.get(name), (int(row["Calls"]), int(row["TotalDurationNs"])))
                    count += 1
        expect("some statistics were found", count > 0, True)
        return f"{count} rows"

    def tracelens(self) -> str:
        worst = 0.0
        for name in ["mi210-gpu_only", "sglang_decode", "vllm_decode_full"]:
            folder = self.data / "kineto" / f"tracelens-{name}"
            gpu = self.of(folder)["gpu"]
            published = csv.DictReader((folder / "published/gpu_timeline.csv").read_text().splitlines())
            times = {row["type"]: float(row["time ms"]) * 1e6 for row in published}
            worst = max(worst, *(abs(gpu[key] - times[part]) for part, key in TRACELENS_PARTS.items()))
        expect(f"the worst of {worst:.0f} ns is within the bound", round(worst) <= TRACELENS_ERROR_NS, True)
        # The published file covers only a part of this trace, so these come from the folder's own script.
        gpu = self.of("kineto/tracelens-mi300-resnet")["gpu"]
        figures = [gpu[key] for key in ["compute_ns", "exposed_communication_ns", "busy_ns", "span_ns"]]
        expect("resnet", figures, [26_174_953, 55_371_257, 84_002_056, 86_567_708])
        return f"within {worst:.0f} ns"

    def thread_traces(self) -> str:
        truths = {"hipkittens-gfx942": [1047312, 8489896, 4238212, 44956], "wave-gfx950": [3552, 69288, 53320, 17412]}
        for name, truth in truths.items():
            folder = self.data / "thread-trace" / name
            for path in [folder, *folder.glob("stats_*.csv")]:
                totals = self.of(path)["thread_trace"]
                expect(
                    str(path), [totals[key] for key in ["hits", "latency_cycles", "stall_cycles", "idle_cycles"]], truth
                )
        for path in self.data.glob("thread-trace/*/*/se0_sm0_sl0_wv0.json*"):
            wave = json.loads(contents(path))["wave"]
            query = """select w.start_ns, w.end_ns, count(*), sum(i.duration_ns), count(i.text),
                (select count(*) from waves o
                 where o.track = w.track and o.start_ns < w.end_ns and o.end_ns > w.start_ns)
                from waves w join wave_instructions i on i.wave = w.id group by w.id"""
            steps = wave["instructions"]
            truth = [wave["begin"], wave["end"], len(steps), sum(step[3] for step in steps), len(steps), 1]
            expect(str(path), self.sql(path.parent, query), [truth])
        return "totals and waves"

    def annotations(self) -> str:
        def annotate(path: Path) -> Any:
            return json.loads(self.run([self.lanescope, "annotate", path, "--json"]).checked().output)

        def rows(path: Path) -> list[dict[str, str]]:
            return list(csv.DictReader(contents(path).decode().splitlines()))

        samples = instructions = 0
        for path in self.data.glob("rocprofv3-pcsampling/**/*pc_sampling*.csv*"):
            annotation, found = annotate(path), Counter[tuple[str, int]]()
            for row in annotation["instructions"]:
                found.update({(row["text"], int(mask, 16)): count for mask, count in row["masks"].items()})
            truth = Counter((row["Instruction"], int(row["Exec_Mask"])) for row in rows(path))
            known = Counter({key: count for key, count in truth.items() if key[0]})
            expect(str(path), (found, annotation["samples"]), (known, truth.total()))
            samples += truth.total()
        for path in self.data.glob("thread-trace/*/stats_*.csv"):
            keys = {"hits": "Hitcount", "latency_cycles": "Latency", "stall_cycles": "Stall", "idle_cycles": "Idle"}
            ours = [(row["text"], *(row[key] for key in keys)) for row in annotate(path.parent)["instructions"]]
            theirs = [(row["Instruction"], *(int(row[key]) for key in keys.values())) for row in rows(path)]
            expect(str(path), Counter(row for row in ours if any(row[1:])), Counter(r for r in theirs if any(r[1:])))
            instructions += sum(any(row[1:]) for row in theirs)
        expect("some of each were found", samples > 0 and instructions > 0, True)
        return f"{samples} samples by instruction and mask, {instructions} traced instructions"

    def one_run_in_two_formats(self) -> str:
        paths = ["rocprofv3-csv/hipcourse-trace", "rocprofv3-pftrace/hipcourse-2026"]
        queries = [
            "select name, start_ns, duration_ns, tid from calls order by 2, 3, 1",
            """select k.name, k.start_ns, k.duration_ns, k.device, c.name, grid_x * grid_y * block_x * block_y
               from kernels k join calls c on c.id = k.launch""",
            """select m.direction, m.start_ns, m.duration_ns, m.device, c.name
               from copies m join calls c on c.id = m.launch""",
        ]
        counts = []
        for query in queries:
            from_csv, from_perfetto = (self.sql(path, query) for path in paths)
            expect(query, from_perfetto, from_csv)
            counts.append(len(from_csv))
        expect("kernels and copies", counts[1:], [1, 3])
        return f"{counts[0]} calls, the kernel and the copies"

    def diff(self) -> str:
        control, test = (self.data / "kineto" / f"hta-trace_diff_{name}" for name in ["control", "test"])
        run = self.run([self.lanescope, "diff", control, test, "--json"]).checked()
        kernels = [change for change in json.loads(run.output)["changes"] if change["kind"] == "kernel"]
        before, after = ({row["name"]: row["total_ns"] for row in self.of(path)["kernels"]} for path in [control, test])
        grown = sorted(after, key=lambda name: before.get(name, 0) - after[name])[:5]
        expect("the kernel that is named first is among those that grew most", kernels[0]["name"] in grown, True)
        same = json.loads(self.run([self.lanescope, "diff", test, test, "--json", "--fail-over=0"]).checked().output)
        expect("against itself", same["changes"], [])
        return f"first is {kernels[0]['name'][:50]}"

    def ranks_are_matched(self) -> str:
        folder = self.data / "kineto/hta-trace_filter"
        lengths = []
        for path in sorted(folder.glob("*.json.gz")):
            kernels = [event for event in json.loads(contents(path))["traceEvents"] if event.get("cat") == "kernel"]
            kernels.sort(key=lambda kernel: kernel["ts"])
            lengths.append([1000 * kernel["dur"] for kernel in kernels if "nccl" in kernel["name"]])
        waits = [
            sum(max(own - other, 0) for own, other in zip(*pair, strict=True)) for pair in [lengths, lengths[::-1]]
        ]
        report, why = self.report(str(folder)), self.why(folder)
        expect("matched", report["communication"]["matched"], len(lengths[0]))
        expect("waiting", [rank["gpu_waiting_ns"] for rank in report["ranks"]], waits)
        expect("the straggler", why["straggler_rank"], waits.index(min(waits)))
        expect("the rank with most of the path", why["ranks"][0]["rank"], why["straggler_rank"])
        return str(report["communication"])

    def path_beside_hta(self) -> str:
        """docs/why.md explains the differences. This shows that there are no others."""
        folder = self.data / "kineto/hta-cp_simple_add"
        events = json.loads(contents(folder / "published/overlaid_critical_path_trace.json.gz"))["traceEvents"]
        why = self.why(next(folder.glob("*.json.gz")))

        def slices(kinds: str, is_critical: bool) -> list[Any]:
            chosen = [event for event in events if event.get("cat") in kinds.split()]
            return [event for event in chosen if bool(event["args"].get("critical")) == is_critical]

        ours = [sum(part["ns"] for part in why["critical_path"] if part["kind"] == kind) for kind in ["copy", "kernel"]]
        copies, kernels = slices("gpu_memcpy", True), slices("kernel gpu_memset", True)
        expect("copies and kernels", ours, [1000 * sum(copy["dur"] for copy in copies), 0])
        begun, ended = min(it["ts"] for it in kernels), max(it["ts"] + it["dur"] for it in kernels)
        waits = [it["ts"] for it in slices("cuda_runtime", True) if "Synchronize" in it["name"] and it["ts"] > begun]
        expect("HTA's kernels had ended before the wait for them began", min(waits) > ended, True)
        others = slices("cpu_op cuda_runtime", False)
        last = max(it["ts"] for it in slices("cpu_op cuda_runtime", True))
        rest = [it for it in others if it["dur"] > 0 and not begun <= it["ts"] <= min(waits) and it["ts"] < last]
        expect("the host's slices that HTA leaves out for no known reason", rest, [])
        return f"{len(copies)} copies agree; {len(kernels)} kernels and {len(others)} of the host's slices differ"

    def paths_of_servers(self) -> str:
        vllm, sglang = (self.data / "kineto" / f"tracelens-{name}" for name in ["vllm_decode_full", "sglang_decode"])
        on_path = {part["name"]: part["ns"] for part in self.why(vllm)["critical_path"] if part["kind"] == "kernel"}
        query = """select k.name, sum(k.duration_ns) from kernels k join calls c on c.id = k.launch
                   where c.name like '%GraphLaunch' group by 1"""
        in_graphs = self.sql(vllm, query)
        share = sum(min(on_path.get(name, 0), ns) for name, ns in in_graphs) / sum(ns for _, ns in in_graphs)
        expect(f"{share:.1%} of the graphs' kernel time is on the path", share > 0.99, True)
        why = self.why(sglang)
        gap = why["gpu_idle"][0]
        expect("the gap", [gap["cause"], gap["ns"] // 10**6, gap["blamed"], why["findings"]], ["unknown", 463, [], []])
        for row in self.rows():
            run = self.run([self.lanescope, "why", self.data / row["path"], "--json", "--speedup=.=1"])
            if "has no timeline" not in run.output:
                why = json.loads(run.checked().output)
                totals = [sum(part["ns"] for part in why["critical_path"]), why["predicted_ns"]]
                expect(f"{row['path']}: the parts, and an unchanged replay", totals, [why["path_ns"]] * 2)
        return f"{share:.1%} of the graphs' kernel time is on the path"

    def cut_files(self) -> str:
        count = 0
        for row in self.rows():
            path = self.data / row["path"]
            if path.is_file():
                for whole in {path.read_bytes(), contents(path)}:
                    # Three bytes on, so as not to fall between two rows or packets by chance.
                    (self.scratch / "cut").write_bytes(whole[: len(whole) * 2 // 3 + 3])
                    report = self.report("cut")
                    kernels = report["gpu"]["kernel_count"] or 0
                    expect(row["path"], (report["complete"], kernels <= int(row["kernels"])), (False, True))
                    count += 1
        return f"{count} files"

    def exports_and_environments(self) -> str:
        secrets = set(environments(self.data))
        expect("the files have environments", len(secrets) > 20, True)
        for row in self.rows():
            self.run([self.lanescope, "import", self.data / row["path"], "-o", "out", "--force"]).checked()
            written = [path.read_bytes() for path in (self.scratch / "out").rglob("*.json")] + [self.names().encode()]
            for name in ["perfetto", "csv", "folded", "pprof", "firefox", "rocpd"]:
                run = self.run([self.lanescope, "export", "out", "--format", name, "-o", "exported"])
                expect(f"{row['path']} as {name}: {run.output}", run.status == 0 or " has no " in run.output, True)
                written.append(contents(self.scratch / "exported"))
            expect(row["path"], [secret for secret in secrets if any(secret.encode() in text for text in written)], [])
        return f"none of {len(secrets)} variables"

    def names(self) -> str:
        """By DuckDB, since the table is compressed."""
        script = "import duckdb; print(duckdb.sql(\"select text from 'out/parts/*/names.parquet'\").fetchall())"
        return self.run([sys.executable, "-c", script], {"PYTHONPATH": ROOT / "target/tools/readers"}).checked().output


def contents(path: Path) -> bytes:
    raw = path.read_bytes()
    return gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw


def environments(data: Path) -> Iterator[str]:
    """The names of the variables that rocpd and nsys have stored, but for those too short to search for."""
    for path in [*data.glob("rocpd/*/*.db"), *data.glob("nsys-sqlite/*/*.sqlite")]:
        database = sqlite3.connect(f"file:{path}?immutable=1", uri=True)
        if path.suffix == ".db":
            names = list(json.loads(database.execute("select environment from rocpd_info_process").fetchone()[0]))
        else:
            query = "select value from META_DATA_CAPTURE where name like '%ENVIRONMENT%'"
            names = [value.split("=")[0] for (value,) in database.execute(query)]
        yield from (name for name in names if len(name) > 7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--lanescope", type=Path, default=ROOT / "target/release/lanescope")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(arguments.lanescope, Path(scratch))
        checks.data = arguments.data.resolve()
        each = [checks.totals, checks.statistics, checks.tracelens, checks.thread_traces, checks.one_run_in_two_formats]
        each += [checks.annotations, checks.diff, checks.cut_files, checks.exports_and_environments]
        each += [checks.csv_sets_written_again, checks.rocpd_written_again, checks.job_files]
        each += [checks.path_beside_hta, checks.paths_of_servers, checks.ranks_are_matched]
        sys.exit(not all([attempt(check.__name__, check) for check in each]))


if __name__ == "__main__":
    main()
