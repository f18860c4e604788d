"""Sums a large job's recording on a Dask cluster, whose workers have lanescope and can read its folder.

python -m lanescope.dask job.lanescope --scheduler tcp://10.0.0.1:8786 > report.json
"""

import argparse
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from . import _command

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["report"]

#: So many results are merged by one task.
_FAN_IN = 8


def _step(words: list[str], *shares: bytes) -> bytes:
    return _command.run("for-library", "share", *words, given=b"".join(shares))


def _report(path: "str | os.PathLike[str]", client: "Client") -> bytes:
    path = os.path.abspath(path)
    shares = [[str(part) for part in parts] for parts in json.loads(_step(["plan", path]))]
    # A path may hold another recording by the next call, so no result is kept for it.
    results = [client.submit(_step, ["reduce", path, *parts], pure=False) for parts in shares]
    while len(results) > 1:
        groups = [results[start : start + _FAN_IN] for start in range(0, len(results), _FAN_IN)]
        results = [client.submit(_step, ["merge"], *group, pure=False) for group in groups]
    first = shares[0] if shares else []
    text: bytes = client.submit(_step, ["finish", path, *first], *results, pure=False).result()
    return text


def report(path: "str | os.PathLike[str]", client: "Client | None" = None) -> dict[str, Any]:
    """What `lanescope report PATH --json` prints. By default it uses the current client."""
    from distributed import get_client

    summary: dict[str, Any] = json.loads(_report(path, client or get_client()))
    return summary


def _main() -> int:
    parser = argparse.ArgumentParser(prog="python -m lanescope.dask", description="Prints a job's report as JSON.")
    parser.add_argument("path", help="the job's recording")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--scheduler", metavar="ADDRESS", help="such as tcp://10.0.0.1:8786")
    where.add_argument("--scheduler-file", metavar="FILE", help="as written by `dask scheduler --scheduler-file`")
    arguments = parser.parse_args()
    try:
        from distributed import Client

        with Client(arguments.scheduler, scheduler_file=arguments.scheduler_file) as client:
            sys.stdout.buffer.write(_report(arguments.path, client))
    except ImportError as error:
        sys.exit(f"lanescope: error: {error}; install lanescope[dask]")
    except (OSError, _command.Error) as error:
        sys.exit(f"lanescope: error: {error}")
    return 0


if __name__ == "__main__":
    sys.exit(_main())
