"""Trains a small model from a DataLoader whose transform has one slow line: `python3 loader.py WORKERS`.

Prints that line's number.
"""

import sys
from pathlib import Path

import torch


class Signals(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 160

    def __getitem__(self, index: int) -> torch.Tensor:
        signal = torch.arange(4096 + 254.0).mul(index + 1).sin()
        smooth = signal.unfold(0, 255, 1).median(1).values  # the slow line
        return smooth - smooth.mean()


def main() -> None:
    torch.set_num_threads(1)
    model = torch.nn.Linear(4096, 16)
    for batch in torch.utils.data.DataLoader(Signals(), 4, num_workers=int(sys.argv[1])):
        model(batch).square().mean().backward()
    lines = Path(__file__).read_text().splitlines()
    print(f"slow_line={next(number for number, text in enumerate(lines, 1) if text.endswith('slow line'))}")


if __name__ == "__main__":
    main()
