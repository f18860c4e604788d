"""Six PyTorch loops, each with one planted fault and a switch that fixes it. No downloads.

    python3 faults.py launches|item|loader|pageable|empty_cache|journal [--fixed] [--steps N]

Prints one line: the time of a step, and the line of this file that is at fault.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

Step = Callable[[], object]
WARM_UP = 5


def perceptron(width: int, layers: int) -> nn.Module:
    blocks = [nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(layers)]
    return nn.Sequential(*blocks).to("cuda", torch.bfloat16)


def trainer(model: nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
    """Teaches the model to give its input back."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def train(batch: torch.Tensor) -> torch.Tensor:
        loss = F.mse_loss(model(batch), batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return train


def noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def launches(is_fixed: bool) -> Step:
    """A recurrent encoder, whose kernels are shorter than their launches."""
    cell, tokens = nn.GRUCell(1024, 1024).to("cuda", torch.bfloat16).requires_grad_(False), noise(48, 256, 1024)

    def encode() -> torch.Tensor:
        state = torch.zeros_like(tokens[0])
        for token in tokens:
            state = cell(token, state)  # fault: launches
        return state

    if not is_fixed:
        return encode
    encode()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        encode()
    return lambda: graph.replay()


def item(is_fixed: bool) -> Step:
    """Training that logs each gradient's norm."""
    model, batch = perceptron(2048, 32), noise(8192, 2048)
    optimizer, norms = torch.optim.SGD(model.parameters(), lr=1e-3), list[object]()

    def step() -> None:
        F.mse_loss(model(batch), batch).backward()
        for parameter in model.parameters():
            norm = parameter.grad.square().sum().sqrt()
            norms.append(norm if is_fixed else norm.item())  # fault: item
        optimizer.step()
        optimizer.zero_grad()

    return step


class Signals(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 1 << 16

    def __getitem__(self, index: int) -> torch.Tensor:
        signal = np.sin(np.arange(4096 + 62, dtype=np.float32) * (index + 1))
        windows = np.lib.stride_tricks.sliding_window_view(signal, 63)
        smooth = np.median(windows, axis=1)  # fault: loader
        return torch.from_numpy(smooth)


def loader(is_fixed: bool) -> Step:
    """Training on signals that are smoothed as they are loaded."""
    batches = iter(torch.utils.data.DataLoader(Signals(), 8, num_workers=8 * is_fixed, pin_memory=True))
    train, views = trainer(perceptron(4096, 6)), noise(1024, 1, 4096)
    return lambda: train((next(batches).to("cuda", non_blocking=True).bfloat16() * views).flatten(0, 1))


def pageable(is_fixed: bool) -> Step:
    """Training on large batches that are already in the host's memory."""
    train = trainer(perceptron(4096, 6))
    batch = torch.ones((8192, 4096), dtype=torch.bfloat16, pin_memory=is_fixed)

    def step() -> None:
        on_gpu = batch.to("cuda", non_blocking=True)  # fault: pageable
        train(on_gpu)

    return step


def empty_cache(is_fixed: bool) -> Step:
    """Training that gives its memory back after each step."""
    train, batch = trainer(perceptron(4096, 6)), noise(8192, 4096)

    def step() -> None:
        train(batch)
        if not is_fixed:
            torch.cuda.empty_cache()  # fault: empty_cache

    return step


def journal(is_fixed: bool) -> Step:
    """Training that saves its sampler's state after each step, so that it can resume exactly."""
    train, batch = trainer(perceptron(4096, 6)), noise(8192, 4096)
    folder, order, steps = tempfile.TemporaryDirectory(dir="."), np.arange(4 << 20), iter(range(1 << 30))

    def step() -> None:
        train(batch)
        if next(steps) % (1000 if is_fixed else 1) == 0:
            with open(
                Path(folder.name, "order"), "wb", opener=lambda path, how: os.open(path, how | os.O_SYNC)
            ) as file:
                file.write(order.data)  # fault: journal

    return step


def main() -> None:
    programs = {program.__name__: program for program in [launches, item, loader, pageable, empty_cache, journal]}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program", choices=programs)
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    step = programs[arguments.program](arguments.fixed)
    for steps in [WARM_UP, arguments.steps]:
        start = time.perf_counter()
        for _ in range(steps):
            with torch.cuda.nvtx.range("step"):
                step()
        torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
    lines = Path(__file__).read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if text.endswith(f"# fault: {arguments.program}"))
    print(f"elapsed_s={elapsed:.6f} step_ns={elapsed / arguments.steps * 1e9:.0f} fault_line={line}")


if __name__ == "__main__":
    main()
