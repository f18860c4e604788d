"""Checks `why` against what real changes to real programs gain.

`pipeline` needs two idle cores. The others need an NVIDIA GPU and PyTorch, and `language_model` needs transformers.
"""

import statistics
import sys
from typing import Any

from harness import WORKLOADS, Harness, Run, check_on_gpu, expect, has_gpu, python

#: Each stage's units of work, and its percentage of the critical path.
STAGES = {"produce": (3, 37.5), "consume": (3, 37.5), "finish": (2, 25), "decoy": (5, 0)}
ROUNDS = 7
FAULTS = {
    "launches": "launch_bound",
    "item": "synchronization",
    "loader": "input",
    "pageable": "pageable_copies",
    "empty_cache": "allocation",
    "journal": "file_io",
}


class Checks(Harness):
    def pipeline(self) -> str:
        program, units = self.cpu_program(WORKLOADS / "cpu/pipeline.c"), sum(units for units, _ in STAGES.values())

        def length(run: Run, units: float) -> float:
            """In units of work, since a shared core's speed changes from run to run by more than the bound."""
            return run.number("wall_s") / (run.cpu_s / units)

        rounds = []
        for _ in range(ROUNDS):
            self.record("pipeline.lanescope", [program], "--quiet")
            base, figures = length(self.run([program]), units), {}
            for name, (own_units, _) in STAGES.items():
                why = self.why("pipeline.lanescope", f"--speedup=^{name}$=2")
                expect("the sum of the parts", sum(part["ns"] for part in why["critical_path"]), why["path_ns"])
                share = sum(part["ns"] for part in why["critical_path"] if part["name"] == name) / why["path_ns"]
                halved = length(self.run([program, "100", name, "50"]), units - own_units / 2)
                figures[name] = [share, 1 - why["predicted_ns"] / why["unprofiled_ns"], 1 - halved / base]
            rounds.append(figures)
        medians = {name: [100 * statistics.median(it[name][at] for it in rounds) for at in range(3)] for name in STAGES}
        told = "; ".join(f"{name} {it[0]:.1f}%, gain {it[1]:.1f} for {it[2]:.1f}" for name, it in medians.items())
        for name, (share, predicted, real) in medians.items():
            bound = 2 if name == "decoy" else 3
            expect(f"{name}, of {told}", [abs(share - STAGES[name][1]) < bound, abs(predicted - real) <= 3], [True] * 2)
        return told

    def followed(self, name: str, script: str, fix: str) -> tuple[Run, Any, float]:
        """The run, its top finding, and how far that one's time is from the fixed program's."""
        command = python(WORKLOADS / "cuda" / script, name)
        run, fixed = self.record(name, command).checked(), self.run([*command, fix]).checked()
        why = self.why(name)
        top, steps = why["findings"][0], why["judged"]["steps"]
        times = [run.number("step_ns"), why["judged"]["unprofiled_ns"] / steps, top["predicted_ns"] / steps]
        recorded, unprofiled, predicted, real = (ns / 1e6 for ns in [*times, fixed.number("step_ns")])
        print(
            f"        {name}: {top['kind']} at line {top['line']}; ms a step: {recorded:.2f} recorded, "
            f"{unprofiled:.2f} without overhead, {predicted:.2f} predicted, {real:.2f} fixed",
            flush=True,
        )
        return run, top, predicted / real - 1

    def faults(self) -> str:
        errors, wrong = {}, []
        for name, kind in FAULTS.items():
            run, top, errors[name] = self.followed(name, "faults.py", "--fixed")
            self.record(f"{name}-fixed", python(WORKLOADS / "cuda/faults.py", name, "--fixed")).checked()
            remains = kind in [finding["kind"] for finding in self.why(f"{name}-fixed")["findings"]]
            wrong += [name] * (remains or [top["kind"], top["line"]] != [kind, run.number("fault_line")])
        told = ", ".join(f"{name} {error:+.1%}" for name, error in errors.items())
        expect("programs with a wrong finding", wrong, [])
        expect(f"five of {told} are within 10%", sum(abs(error) <= 0.1 for error in errors.values()) >= 5, True)
        return told

    def language_model(self) -> str:
        errors = {}
        for name in ["train", "generate"]:
            _, top, errors[name] = self.followed(name, "language_model.py", "--graphs")
            expect("the finding that --graphs follows", top["kind"], "launch_bound")
        return ", ".join(f"{name} {error:+.1%}" for name, error in errors.items())


if __name__ == "__main__":
    on_gpu = [Checks.faults, Checks.language_model] if has_gpu() else []
    sys.exit(check_on_gpu(__doc__, Checks, [Checks.pipeline, *on_gpu], []))
