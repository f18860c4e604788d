"""Runs train_step.py with something that has to be inside its process.

    in_process.py MODE[,MODE] [train_step.py's arguments]

`torch` and `proton` put those profilers round the timed steps. `turns` times as many steps as each line
of standard input says, so that several processes can share the ups and downs of one host.
"""

import contextlib
import inspect
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "workloads" / "cuda"))
import train_step  # noqa: E402


@contextlib.contextmanager
def under_torch() -> Iterator[None]:
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profile:
        yield
    profile.export_chrome_trace("torch.json")


@contextlib.contextmanager
def under_proton() -> Iterator[None]:
    import triton.profiler as proton

    proton.start("proton", backend="cupti")
    with proton.scope("timed"):
        yield
    proton.finalize()


def time_steps(step: Callable[[], object], steps: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


@contextlib.contextmanager
def taking_turns() -> Iterator[None]:
    step = next(caller.frame.f_locals["step"] for caller in inspect.stack() if caller.function == "main")
    print("block_s=0", flush=True)
    while steps := sys.stdin.readline().strip():
        step()
        print(f"block_s={time_steps(step, int(steps))}", flush=True)
    yield


@contextlib.contextmanager
def all_modes() -> Iterator[None]:
    modes = {"torch": under_torch, "proton": under_proton, "turns": taking_turns}
    with contextlib.ExitStack() as stack:
        for name in sys.argv[1].split(","):
            stack.enter_context(modes[name]())
        yield


if __name__ == "__main__":
    sys.exit(train_step.main(sys.argv[2:], all_modes))
