"""Compares processes that stay alive and take turns, since a shared host's speed changes within a second.

Each prints `block_s=0` when it is ready, and then the time of each number of steps that it reads.
"""

import random
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from subprocess import PIPE, STDOUT, Popen

from compare import Bench, spread
from harness import Word

TURNS = 48
#: Longer turns let more of the host's drift in.
BLOCK_STEPS = 2


def next_block(name: str, process: "Popen[str]") -> float:
    assert process.stdout
    said = []
    for line in process.stdout:
        if line.startswith("block_s="):
            return float(line.split("=")[1])
        said.append(line)
    raise RuntimeError(f"{name} ended with status {process.wait()}:\n{''.join(said)[-2000:]}")


def total_times(bench: Bench, commands: Mapping[str, Sequence[Word]]) -> dict[str, float]:
    names, totals = list(commands), dict.fromkeys(commands, 0.0)
    # After a failure, closing their pipes ends the others.
    with ExitStack() as stack:
        alive = {}
        for name, words in commands.items():
            limited = bench.limited(words)
            process = Popen(
                limited, cwd=bench.scratch, env=bench.environment, stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True
            )
            alive[name] = stack.enter_context(process)
        for name in names:
            next_block(name, alive[name])
        for turn in range(TURNS):
            for name in random.Random(turn).sample(names, len(names)):
                print(BLOCK_STEPS, file=alive[name].stdin, flush=True)
                totals[name] += next_block(name, alive[name])
        for name, process in alive.items():
            said = process.communicate("\n")[0]
            # The copy of nsys inside Nsight Compute records, and then fails to make a report.
            if process.returncode != 0 and name != "nsys":
                raise RuntimeError(f"{name} ended with status {process.returncode}:\n{said[-2000:]}")
    return totals


def compare_in_turns(
    bench: Bench, title: str, commands: Mapping[str, Sequence[Word]], check: Callable[[], None]
) -> None:
    """`check` looks at what each set of processes has left."""
    sets = []
    for _ in range(bench.rounds):
        totals = total_times(bench, commands)
        sets.append({name: total / totals["bare"] for name, total in totals.items()})
        print({name: round(ratio, 3) for name, ratio in sets[-1].items()}, file=sys.stderr, flush=True)
        check()
    print(f"\n{title}, {bench.rounds} sets of processes that take {TURNS} turns\n\n| | x bare |\n|---|---|")
    for name in commands:
        print(f"| {name} | {spread([ratios[name] for ratios in sets], 3)} |", flush=True)
