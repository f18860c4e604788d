"""Sums a million floats ten times with NCCL: `torchrun --nproc-per-node N collectives.py`. The last rank is late."""

import os
import time

import torch
import torch.distributed as dist

ELEMENTS, TURNS = 1_000_000, 10


def main() -> None:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if ranks > torch.cuda.device_count():
        # NCCL lets ranks share a GPU only if it takes them for different hosts.
        os.environ |= {"NCCL_HOSTID": str(rank), "NCCL_SOCKET_IFNAME": "lo"}
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("nccl")
    values = torch.ones(ELEMENTS, device="cuda")
    for _ in range(TURNS):
        time.sleep(0.1 if rank == ranks - 1 else 0)
        dist.all_reduce(values)
        torch.cuda.synchronize()
    is_right = values[-1].item() == ranks**TURNS
    print(f"calls={TURNS} bytes={4 * ELEMENTS} check={'ok' if is_right else 'failed'}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
