"""Finds out which of Python's compressors suits some files: `python3 compress.py [FOLDER]`.

By default it tries them on the start of Python's own library. Each step is a ROCTx range, which lanescope
records with no GPU and nothing installed. NVTX, as in `torch.cuda.nvtx.range`, works the same way.
"""

import bz2
import contextlib
import ctypes
import lzma
import sys
import sysconfig
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"zlib": zlib.compress, "bz2": bz2.compress, "lzma": lzma.compress}
MOST_FILES = 150
PROCESS = ctypes.CDLL(None)


@contextlib.contextmanager
def traced(label: str) -> Iterator[None]:
    """Does nothing unless a profiler has put ROCTx into the process."""
    listening = hasattr(PROCESS, "roctxRangePushA")
    if listening:
        PROCESS.roctxRangePushA(label.encode())
    try:
        yield
    finally:
        if listening:
            PROCESS.roctxRangePop()


def sizes(path: Path) -> dict[str, int]:
    with traced("read"):
        data = path.read_bytes()
    result = {"plain": len(data)}
    for name, compress in COMPRESSORS.items():
        with traced(name):
            result[name] = len(compress(data))
    return result


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else sysconfig.get_path("stdlib"))
    paths = sorted(path for path in folder.iterdir() if path.is_file())[:MOST_FILES]
    with traced("all files"), ThreadPoolExecutor(2) as pool:
        results = list(pool.map(sizes, paths))
    for name in ["plain", *COMPRESSORS]:
        print(f"{name:>6} {sum(result[name] for result in results):>12,} bytes")


if __name__ == "__main__":
    main()
