"""Small programs for each framework: `python3 frameworks.py NAME`.

Each runs the kernel that it is known by RUNS times, and prints a part of that kernel's name. The compiled ones
run RUNS steps, of as many kernels as the compiler makes.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable

RUNS = 50


def triton_add() -> str:
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def add_one(pointer, block: tl.constexpr):  # type: ignore[no-untyped-def]
        offsets = tl.arange(0, block)
        tl.store(pointer + offsets, tl.load(pointer + offsets) + 1)

    data = torch.zeros(1024, device="cuda")
    for _ in range(RUNS):
        add_one[(1,)](data, block=1024)
    assert data[0].item() == RUNS
    return "add_one"


def triton_tuned() -> str:
    """The tuner's own launches come first. It prints the size that it chose."""
    import torch
    import triton
    import triton.language as tl

    @triton.autotune([triton.Config({"block": block}) for block in (128, 512, 4096)], key=[])
    @triton.jit
    def gather(source, indexes, out, block: tl.constexpr):  # type: ignore[no-untyped-def]
        offsets = tl.program_id(0) * block + tl.arange(0, block)
        tl.store(out + offsets, tl.load(source + tl.load(indexes + offsets)))

    size = 1 << 25
    source, indexes = torch.rand(size, device="cuda"), torch.randperm(size, device="cuda")
    out = torch.empty_like(source)
    for _ in range(RUNS):
        gather[lambda chosen: (size // chosen["block"],)](source, indexes, out)
    assert torch.equal(out, source[indexes])
    print(f"block={gather.best_config.kwargs['block']}")
    return "gather"


def jax_tanh() -> str:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    step, data = jax.jit(jax.numpy.tanh), jax.numpy.ones(1 << 20)
    for _ in range(RUNS):
        data = step(data)
    assert 0 < float(data[0]) < 1
    return "tanh"


def cupy_square() -> str:
    import cupy

    square = cupy.ElementwiseKernel("float64 x", "float64 y", "y = x * x", "squared")
    data = cupy.ones(1 << 20)
    for _ in range(RUNS):
        data = square(data)
    assert float(data[0]) == 1
    return "squared"


def torch_sines(runs: int = RUNS) -> str:
    import torch

    data = torch.ones(1024, device="cuda")
    for _ in range(runs):
        data.sin_()
    torch.cuda.synchronize()
    return "sin_kernel"


def torch_graph() -> str:
    import torch

    data, graph = torch.ones(1024, device="cuda"), torch.cuda.CUDAGraph()

    def forward() -> None:
        data.sin_()

    forward()
    with torch.cuda.graph(graph), torch.cuda.nvtx.range("model"):
        forward()
    for _ in range(RUNS - 1):
        graph.replay()
    torch.cuda.synchronize()
    return "sin_kernel"


def torch_ranges() -> str:
    """Autograd's thread launches a cosine inside `backward`, and `started` is not on any thread's stack."""
    import torch
    from torch.cuda import nvtx

    data = torch.ones(1024, device="cuda", requires_grad=True)
    for _ in range(RUNS):
        total = data.sin().sum()
        with nvtx.range("backward"):
            total.backward()
        started = nvtx.range_start("started")
        data.tanh()
        nvtx.range_end(started)
    torch.cuda.synchronize()
    return "sin_kernel"


def torch_compiled(mode: str = "default") -> str:
    import torch

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.linear = torch.nn.Linear(256, 256)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.linear(x).cos().square()

    model, data = torch.compile(Model().cuda(), mode=mode), torch.ones(64, 256, device="cuda")
    for _ in range(RUNS):
        torch.compiler.cudagraph_mark_step_begin()
        model(data).sum().backward()
        model.zero_grad()
    torch.cuda.synchronize()
    return "triton"


def torch_compiled_graphs() -> str:
    return torch_compiled("reduce-overhead")


def torch_profiler_first() -> str:
    import torch

    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profile:
        name = torch_sines()
    print(f"torch_got={sum(name in event.name for event in profile.events())}")
    return name


def torch_profiler_later() -> str:
    import torch

    torch.ones(1, device="cuda")
    return torch_profiler_first()


def forked_workers() -> str:
    """The workers end with `_exit`, which runs no exit handlers."""
    import torch  # noqa: F401

    workers = [multiprocessing.get_context("fork").Process(target=torch_sines, args=(RUNS // 2,)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    return "sin_kernel"


def fork_after_cuda() -> str:
    """As a DataLoader does: the child never uses the GPU."""
    torch_sines(RUNS // 2)
    if os.fork() == 0:
        os._exit(0)
    assert os.wait()[1] == 0
    return torch_sines(RUNS // 2)


PROGRAMS: list[Callable[[], str]] = [
    triton_add,
    triton_tuned,
    jax_tanh,
    cupy_square,
    torch_graph,
    torch_ranges,
    torch_compiled,
    torch_compiled_graphs,
    torch_profiler_first,
    torch_profiler_later,
    forked_workers,
    fork_after_cuda,
]

if __name__ == "__main__":
    program = next(program for program in PROGRAMS if program.__name__ == sys.argv[1])
    print(f"kernel={program()} runs={RUNS} check=ok")
