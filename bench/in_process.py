"""Runs train_step.py with something that has to be inside its process.

    in_process.py torch|proton|alternate [train_step.py's arguments]

`alternate` runs under `lanescope record`, and times blocks of steps with recording on and off in turn.
That takes out the differences between one process and the next, which are larger than the overhead.
"""

import contextlib
import ctypes
import inspect
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "workloads" / "cuda"))
import train_step  # noqa: E402

PAIRS = 30
BLOCK_S = 0.15


class Core(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("set_recording", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int))]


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
def after_alternating() -> Iterator[None]:
    step = next(caller.frame.f_locals["step"] for caller in inspect.stack() if caller.function == "main")
    find_core = ctypes.CDLL(None).lanescope_core
    find_core.restype = ctypes.POINTER(Core)
    core, steps = find_core(1).contents, max(1, round(BLOCK_S / time_steps(step, 1)))

    def block(recording: bool) -> float:
        assert core.set_recording(recording)
        step()
        return time_steps(step, steps)

    ratios = [1 / block(False) * block(True) for _ in range(PAIRS)]
    low, middle, high = statistics.quantiles(ratios, n=4)
    print(f"pairs={PAIRS} ratio={middle:.4f} low={low:.4f} high={high:.4f}")
    yield


if __name__ == "__main__":
    modes = {"torch": under_torch, "proton": under_proton, "alternate": after_alternating}
    sys.exit(train_step.main(sys.argv[2:], modes[sys.argv[1]]))
