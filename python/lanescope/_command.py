"""Finds and runs the `lanescope` command, which does all the reading and writing."""

import functools
import os
import shutil
import subprocess
import warnings
from pathlib import Path


class Error(Exception):
    """Its text names the cause and the remedy."""


@functools.cache
def find() -> str:
    if named := os.environ.get("LANESCOPE_COMMAND"):
        return named
    # That of this installation comes first, whatever is on PATH: beside `lib/pythonX/site-packages`, or in a --target.
    packages = Path(__file__).absolute().parent.parent
    prefixes = [packages, *packages.parents[2:3]]
    folders = [*(str(prefix / "bin") for prefix in prefixes), os.environ.get("PATH", "")]
    if found := shutil.which("lanescope", path=os.pathsep.join(folders)):
        return found
    raise Error("the `lanescope` command was not found; install the wheel again, or set LANESCOPE_COMMAND")


def failure(said: bytes) -> Error:
    text = said.decode(errors="replace").strip().split("\n\n")[0]
    return Error(text.removeprefix("lanescope: ").removeprefix("error: ") or "the `lanescope` command was killed")


def start(*words: str | Path) -> "subprocess.Popen[bytes]":
    pipe = subprocess.PIPE
    try:
        # Ctrl-C is the program's to handle, and it ends the recording in good order.
        return subprocess.Popen([find(), *words], stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    except OSError as error:
        raise Error(f"cannot run {find()}: {error}") from None


def run(*words: str | Path, given: str | bytes = "") -> bytes:
    with start(*words) as process:
        try:
            output, said = process.communicate(given.encode() if isinstance(given, str) else given)
        except BaseException:
            process.terminate()
            raise
    if process.returncode != 0:
        raise failure(said)
    for line in said.decode(errors="replace").splitlines():
        if line.startswith("lanescope: warning: "):
            warnings.warn(line.removeprefix("lanescope: warning: "), stacklevel=3)
    return output
