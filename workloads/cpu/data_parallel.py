"""Trains a small model on several ranks, of which rank 1 is slow: `torchrun --nproc-per-node 2 data_parallel.py`."""

import os
import time

import torch
import torch.distributed as dist


def slow_augment(seconds: float) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def main() -> None:
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(40):
        if dist.get_rank() == 1:
            slow_augment(0.03)
        model(torch.ones(8, 256)).sum().backward()
        optimizer.step()
    print(f"rank={dist.get_rank()} check=ok", flush=True)
    dist.barrier()
    # A thread of Gloo's may still need the GIL. In PyTorch 2.13 an orderly exit then hangs or aborts now and then.
    os._exit(0)


if __name__ == "__main__":
    main()
