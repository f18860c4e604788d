"""Builds and runs the workloads, for the benchmark and for the checks on a GPU."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "workloads"
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))

#: How much of each command's output is kept in the scratch folder's `commands.log`.
LOGGED = 20_000

Word = str | Path
Checks = TypeVar("Checks", bound="Harness")

NVCC: list[Word] = [CUDA / "bin/nvcc", "-O2", "-arch=native", "-lineinfo"]
NCU = ["ncu", "--clock-control", "none", "--section", "SourceCounters", "--force-overwrite", "--export", "ncu"]


@dataclass
class Run:
    status: int
    wall_s: float
    #: With that of the children that it waited for.
    cpu_s: float
    peak_rss_bytes: float
    #: The `key=value` words that the program printed.
    printed: dict[str, str]
    output: str

    def number(self, key: str) -> float:
        return float(self.printed[key])

    def checked(self) -> "Run":
        if self.status != 0 or self.printed.get("check", "ok") != "ok":
            raise RuntimeError(f"status {self.status}:\n{self.output[-2000:]}")
        return self


class Harness:
    timeout_s = 120

    def __init__(self, lanescope: Path, scratch: Path) -> None:
        self.lanescope, self.scratch = lanescope.resolve(), scratch.resolve()
        self.scratch.mkdir(parents=True, exist_ok=True)
        # Without a bytecode cache, importing PyTorch takes three times as long.
        self.environment = {"PYTHONPYCACHEPREFIX": str(self.scratch), **os.environ}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def limited(self, command: Sequence[Word]) -> list[Word]:
        return ["timeout", "--kill-after=5", str(self.timeout_s), *command]

    def run(self, command: Sequence[Word], environment: Mapping[str, Word] | None = None) -> Run:
        start = time.perf_counter()
        with subprocess.Popen(
            self.limited(command),
            cwd=self.scratch,
            env={**self.environment, **(environment or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            assert process.stdout
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        printed = dict(word.split("=", 1) for word in output.split() if "=" in word)
        wall_s, cpu_s = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        run = Run(os.waitstatus_to_exitcode(status), wall_s, cpu_s, usage.ru_maxrss * 1024, printed, output)
        with (self.scratch / "commands.log").open("a") as log:
            log.write(f"$ {shlex.join(map(str, command))}\n{output[:LOGGED]}\n[status {run.status}, {wall_s:.2f} s]\n")
        return run

    def record(
        self, name: str, command: Sequence[Word], *flags: str, environment: Mapping[str, Word] | None = None
    ) -> Run:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        return self.run([self.lanescope, "record", "-o", name, *flags, "--", *command], environment)

    def report(self, name: str) -> Any:
        return json.loads(self.run([self.lanescope, "report", name, "--json"]).checked().output)

    def annotation(self, name: str) -> Any:
        return json.loads(self.run([self.lanescope, "annotate", name, "--json"]).checked().output)

    def why(self, name: Word, *flags: str) -> Any:
        return json.loads(self.run([self.lanescope, "why", name, "--json", *flags]).checked().output)

    def bytes_on_disk(self, pattern: str) -> int:
        found = [path for top in self.scratch.glob(pattern) for path in [top, *top.rglob("*")]]
        return sum(path.stat().st_size for path in found if path.is_file())

    def cpu_program(self, source: Path, *flags: str, name: str = "") -> str:
        name = name or source.stem
        self.run(["cc", "-O2", "-g", "-fomit-frame-pointer", "-pthread", *flags, source, "-o", name]).checked()
        return f"./{name}"

    def server(self) -> str:
        return self.cpu_program(ROOT / "bench/server.c", f"-I{ROOT}/crates/agent/include")

    def pythons_with_numpy(self) -> dict[str, tuple[Path, dict[str, Word]]]:
        """By version, those that scripts/test has installed, each with the environment in which it finds NumPy."""
        found: dict[str, tuple[Path, dict[str, Word]]] = {}
        for interpreter in sorted(ROOT.glob("target/tools/python-3.1[0-4]/bin/python")):
            site = interpreter.parent.parent / "numpy"
            if not site.exists():
                self.run([interpreter, "-m", "pip", "install", "--quiet", "--target", site, "numpy"]).checked()
            found[site.parent.name] = (interpreter, {"PYTHONPATH": site})
        return found

    def cuda_programs(self, names: Iterable[str]) -> None:
        def build(name: str) -> None:
            source, stubs = WORKLOADS / "cuda" / f"{name}.cu", f"-L{CUDA}/lib64/stubs"
            self.run([*NVCC, source, "-o", name, stubs, "-lcuda", "-ldl"]).checked()

        with ThreadPoolExecutor() as pool:
            list(pool.map(build, [name for name in names if not (self.scratch / name).exists()]))

    def cupti_library(self, source: Path) -> Path:
        library = self.scratch / f"{source.stem}.so"
        includes = [f"-I{CUDA}/{folder}" for folder in ["include", "extras/CUPTI/include"]]
        folders = [f"{CUDA}/lib64", f"{CUDA}/extras/CUPTI/lib64"]
        links = [flag for folder in folders for flag in [f"-L{folder}", f"-Wl,-rpath,{folder}"]]
        links += [f"-L{CUDA}/lib64/stubs", "-lcupti", "-lcuda"]
        self.run(["cc", "-O2", "-shared", "-fPIC", *includes, source, "-o", library, *links]).checked()
        return library


def python(script: Path, *arguments: str) -> list[Word]:
    return [sys.executable, script, *arguments]


def has_gpu() -> bool:
    return (
        bool(shutil.which("nvidia-smi")) and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
    )


def expect(what: str, found: object, truth: object) -> None:
    if found != truth:
        raise AssertionError(f"{what}: found {found}, expected {truth}")


def attempt(name: str, check: Callable[[], str]) -> bool:
    try:
        print(f"ok      {name}: {check()}", flush=True)
    except Exception:
        print(f"FAILED  {name}: {traceback.format_exc(limit=-1)[:2000]}", flush=True)
        return False
    return True


def check_on_gpu(
    about: str | None, kind: type[Checks], checks: Sequence[Callable[[Checks], str]], programs: Iterable[str]
) -> int:
    """Runs the checks that the command line names, and gives the exit status."""
    by_name = {check.__name__: check for check in checks}
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("check", nargs="*", help=f"any of {', '.join(by_name)}; by default all")
    parser.add_argument("--lanescope", type=Path, default=ROOT / "target/release/lanescope")
    parser.add_argument("--keep", type=Path, help="a folder to work in, and to leave the recordings in")
    parser.add_argument("--timeout", type=int, default=kind.timeout_s, help="the seconds that each command gets")
    arguments = parser.parse_args()
    if unknown := set(arguments.check) - set(by_name):
        parser.error(f"no such check: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        gpu = kind(arguments.lanescope, arguments.keep or Path(scratch))
        gpu.timeout_s = arguments.timeout
        gpu.cuda_programs(programs)
        passed = [attempt(name, partial(by_name[name], gpu)) for name in arguments.check or by_name]
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    return 0 if all(passed) else 1
