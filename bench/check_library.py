"""Checks the library, the Python package and steering on a real NVIDIA GPU.

It needs PyTorch. RUST_EXAMPLE names the built example, if that is not in target/release/examples, and WHEEL
the wheel, if that is not the one in target/wheels.
"""

import os
import sys
from pathlib import Path

from harness import ROOT, WORKLOADS, Harness, Word, check_on_gpu, expect, python

TRAIN_STEP = WORKLOADS / "cuda" / "train_step.py"
#: Over the last 80 of the cycles.
MOST_GROWTH_KIB = 2048
IN_PROCESS = f"""
import sys
sys.path.insert(0, {str(TRAIN_STEP.parent)!r})
import lanescope, train_step
sys.exit(train_step.main(["--steps", "20"], lambda: lanescope.profile("inside")))
"""


class Checks(Harness):
    def c_program(self, source: Path) -> str:
        self.run([self.lanescope, "sdk", "sdk"]).checked()
        return self.cpu_program(source, "-Isdk/include")

    def in_each_language(self, mode: str) -> dict[str, str]:
        rust = Path(os.environ.get("RUST_EXAMPLE", ROOT / "target/release/examples/session")).resolve()
        commands: dict[str, list[Word]] = {"C": [self.c_program(ROOT / "examples/session.c")], "Rust": [rust]}
        commands["Python"] = python(ROOT / "examples/session.py")
        environment = {"LANESCOPE_COMMAND": self.lanescope, "PYTHONPATH": ROOT / "python"}
        return {name: self.run([*words, mode], environment).checked().output for name, words in commands.items()}

    def kernels(self) -> str:
        for name, output in self.in_each_language("kernels").items():
            expect(name, output, "launched=20000 kernels=20000 samples=0 lost=0\n")
        run = self.record("beside", ["./session", "kernels"], "-q").checked()
        expect(
            "beside the recorder", [run.number("kernels"), self.report("beside")["gpu"]["kernel_count"]], [20000] * 2
        )
        return "20,000 of 20,000"

    def counter(self) -> str:
        for name, output in self.in_each_language("counter").items():
            expect(name, output.splitlines()[0], "spin: sm__ctas_launched.sum=1024")
        return "1,024 blocks"

    def samples(self) -> str:
        outputs = self.in_each_language("samples")
        for name, output in outputs.items():
            expect(f"{name}'s hottest lines, in {output}", "IMAD" in output and " spin+0x" in output, True)
        return "\n".join(outputs.values())

    def cycles(self) -> str:
        program = self.c_program(ROOT / "bench/cycles.c")
        own, paused = self.run([program, "session"]).checked(), self.record("cycled", [program, "calls"], "--paused")
        report = self.report("cycled")
        found = [own.number("kernels"), own.number("troubles"), report["gpu"]["kernel_count"], report["warnings"]]
        expect("kernels and troubles", found, [own.number("launched"), 0, paused.checked().number("launched"), []])
        grown = [run.number("grown_kib") for run in [own, paused]]
        expect(f"growth of {grown} KiB is small", max(grown) <= MOST_GROWTH_KIB, True)
        return f"{found[0]:.0f} kernels each way; grown by {grown} KiB"

    def sampled_cycles(self) -> str:
        run = self.run([self.c_program(ROOT / "bench/cycles.c"), "samples"]).checked()
        expect("cycles with samples, and troubles", [run.number("sampled_cycles"), run.number("troubles")], [100, 0])
        expect(f"growth of {run.printed['grown_kib']} KiB is small", run.number("grown_kib") <= MOST_GROWTH_KIB, True)
        return run.output

    def captured_steps(self) -> str:
        command = python(TRAIN_STEP, "--steps", "20")
        self.record("steps", command, "--capture-range=^step$", "--occurrences=10-12").checked()
        report = self.report("steps")
        counts = {row["name"]: row["count"] for row in report["ranges"]}
        expect("ranges", counts, dict.fromkeys(["step", "forward", "backward", "optimizer"], 3))
        gpu = report["gpu"]
        expect("strays", [gpu["kernel_count"] % 3, gpu["work_without_launch"], gpu["unfinished_launches"]], [0, 0, 0])
        return f"{gpu['kernel_count']} kernels"

    def hang(self) -> str:
        # With no turns, its count goes round from 2 to the 32nd.
        script = "import gpu, signal; gpu.launch_and_wait(1, 1); signal.alarm(3); gpu.launch_and_wait(2, 0)"
        flags = ["--keep-last=5s", "--gpu-gap=500ms"]
        self.record("hung", [sys.executable, "-c", script], *flags, environment={"PYTHONPATH": ROOT / "examples"})
        report = self.report("hung/snapshots/1.lanescope")
        streams = report["standstill"]["streams"]
        expect(
            "the spinning kernel",
            [(row["name"], row["state"], row["count"]) for row in streams],
            [("spin", "unfinished", 2)],
        )
        return f"{report['snapshot']}; {streams}"

    def wheel(self) -> str:
        wheel = Path(os.environ.get("WHEEL") or max(ROOT.glob("target/wheels/*.whl"))).resolve()
        self.run([sys.executable, "-m", "venv", "--clear", "--without-pip", "clean"]).checked()
        self.run([sys.executable, "-m", "pip", "--python=clean/bin/python", "install", "--no-index", wheel]).checked()
        # PyTorch is borrowed from this environment.
        (site,) = self.scratch.glob("clean/lib/*/site-packages")
        (site / "borrowed.pth").write_text("\n".join(path for path in sys.path if path.endswith("-packages")))
        outside: list[Word] = ["record", "-qo", "outside", "--force", "clean/bin/python", TRAIN_STEP, "--steps", "20"]
        self.run(["clean/bin/lanescope", *outside]).checked()
        self.run(["clean/bin/python", "-c", IN_PROCESS]).checked()
        whole, block = self.report("outside"), self.report("inside")
        counts = [report["gpu"]["kernel_count"] for report in [whole, block]]
        expect("lost", [report["lost_records"] for report in [whole, block]], [0, 0])
        expect(f"{counts}: 20 equal steps of 25", counts[1] % 20 == 0 and 0.75 < counts[1] / counts[0] < 0.81, True)
        return f"{counts} kernels"


if __name__ == "__main__":
    checks = [Checks.kernels, Checks.counter, Checks.samples, Checks.cycles, Checks.captured_steps, Checks.hang]
    sys.exit(check_on_gpu(__doc__, Checks, [*checks, Checks.wheel, Checks.sampled_cycles], []))
