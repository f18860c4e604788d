"""Records part of this program, with a recorder of its own for each window."""

import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _command, _core, _ranges
from ._command import Error
from ._recording import Recording, Scratch, Table
from ._schedule import Phase, Schedule
from ._torch import torch_ranges

if TYPE_CHECKING:
    import torch

#: A process can give the GPU's counting hardware to one recording.
_ONCE = ("--counters", "--stream-counters", "--pc-sampling", "--lanes", "--thread-trace")
_STEERING = ("--paused", "--delay", "--duration", "--capture-range", "--keep-last")


class _Window:
    """One recording, while it is made."""

    def __init__(self, recording: Recording, flags: Sequence[str]) -> None:
        self.recording, self._core = recording, _core.load()
        words = [word.replace("\0", "") for word in sys.orig_argv] or ["python"]
        self._recorder = _command.start("record", "--parent", f"--output={recording.path}", *flags, "--", *words)
        assert self._recorder.stdout
        try:
            line = self._recorder.stdout.readline()
            self._session = self._core.join(json.loads(line)) if line else 0
        except BaseException:
            self._end_recorder()
            raise
        if not line:
            raise _command.failure(self._recorder.communicate()[1])

    def close(self) -> None:
        torch = sys.modules.get("torch")
        try:
            # After a fault on the GPU, the program's own exception says more.
            with suppress(RuntimeError):
                if torch and torch.cuda.is_initialized():
                    torch.cuda.synchronize()
        finally:
            self._core.leave(self._session)
            self._end_recorder()

    def _end_recorder(self) -> None:
        # Forked children may hold the pipe open, so closing it would not do.
        said = self._recorder.communicate(b"\n")[1]
        if self._recorder.returncode != 0:
            raise _command.failure(said)


class Profile:
    """From `profile`. The methods that read are those of its latest recording."""

    def __init__(
        self,
        output: Path | None,
        schedule: Schedule | None,
        on_trace_ready: Callable[["Profile"], object] | None,
        flags: list[str],
        annotate: Callable[[ExitStack], object],
    ) -> None:
        self._output, self._schedule, self._on_trace_ready = output, schedule, on_trace_ready
        self._flags, self._annotate = flags, annotate
        #: One for each cycle that has ended. With `on_trace_ready` and no `output`, only the latest is kept.
        self.recordings: list[Recording] = []
        #: The calls of `step` so far.
        self.step_num = 0
        self._owner: tuple[int, int] | None = None
        self._place: tuple[Phase, int] = ("wait", 0)
        self._first_step, self._step_began, self._last_step_s = 0, 0.0, 0.0
        self._whole, self._window, self._step = ExitStack(), ExitStack(), ExitStack()

    def __enter__(self) -> "Profile":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._owner:
            raise Error("the profile is running; stop it first")
        if self._output and self._output.exists() and "--force" not in self._flags:
            taken = [self._output / "parts", *self._output.glob("*.lanescope")]
            if any(path.exists() for path in taken):
                raise Error(
                    f'{self._output} has a recording; choose another path, or replace it with flags=["--force"]'
                )
        _core.load()
        # NVTX reads the first at its first use in each library. The second leads to this environment's CUPTI.
        for name, value in {"NVTX_INJECTION64_PATH": _core.path, "LANESCOPE_PREFIX": sys.prefix}.items():
            if value and name not in os.environ:
                os.environ[name] = value
                self._whole.callback(os.environ.pop, name, None)
        self._owner, self.step_num, self._last_step_s = (os.getpid(), threading.get_ident()), 0, 0.0
        try:
            self._begin_step()
        except BaseException:
            self.stop()
            raise

    def step(self) -> None:
        """Call it at the end of each step."""
        if self._is_own():
            self._step.close()
            self.step_num += 1
            self._last_step_s = time.monotonic() - self._step_began
            self._begin_step()

    def stop(self) -> None:
        if self._is_own():
            self._owner = None
            with self._whole:
                self._step.close()
                # The last `step` of a loop may have begun a cycle, which then holds nothing.
                is_brief = time.monotonic() - self._step_began < self._last_step_s / 10
                self._end_window(keeps=not (is_brief and self._first_step == self.step_num))

    def _is_own(self) -> bool:
        """False in a forked child, which has nothing to end."""
        if not self._owner:
            raise Error("the profile is not running")
        if self._owner[0] == os.getpid() and self._owner[1] != threading.get_ident():
            raise Error("a profile is stepped and stopped by the thread that started it")
        return self._owner[0] == os.getpid()

    def _begin_step(self) -> None:
        place = self._schedule._place(self.step_num) if self._schedule else ("active", 0)
        if place != self._place:
            self._end_window()
            self._begin_window(*place)
        if place[0] != "wait" and self._schedule:
            label = f"ProfilerStep#{self.step_num}".encode()
            # `step` may be called inside the user's own ranges.
            self._step.callback(_ranges.end, _ranges.begin(label, "overlapping"))
        self._step_began = time.monotonic()

    def _begin_window(self, phase: Phase, cycle: int) -> None:
        if phase == "wait":
            return
        if self._output is None or phase == "warmup":
            scratch = Scratch()
            recording = Recording(scratch.path / "profile.lanescope", scratch)
        else:
            recording = Recording(self._output / f"{cycle + 1}.lanescope" if self._schedule else self._output)
        window = _Window(recording, self._flags)
        self._window.callback(window.close)
        self._place, self._recording, self._first_step = (phase, cycle), recording, self.step_num
        self._annotate(self._window)

    def _end_window(self, keeps: bool = True) -> None:
        (phase, _), self._place = self._place, ("wait", 0)
        self._window.close()
        if phase == "active" and not keeps:
            shutil.rmtree(self._recording.path, ignore_errors=True)
        elif phase == "active":
            if self._on_trace_ready and self._output is None:
                self.recordings.clear()
            self.recordings.append(self._recording)
            if self._on_trace_ready:
                self._on_trace_ready(self)

    @property
    def recording(self) -> Recording:
        if not self.recordings:
            raise Error("there is no recording yet; leave the `with` block, or take enough steps for the schedule")
        return self.recordings[-1]

    def _repr_html_(self) -> str | None:
        return self.recordings[-1]._repr_html_() if self.recordings else None

    def summary(self, top: int = 5) -> str:
        return self.recording.summary(top)

    def report(self) -> dict[str, Any]:
        return self.recording.report()

    def sql(self, query: str) -> list[dict[str, Any]]:
        return self.recording.sql(query)

    def table(self, name: str) -> Table:
        return self.recording.table(name)

    def export(self, format: str, path: str | os.PathLike[str]) -> None:
        self.recording.export(format, path)


def profile(
    output: str | os.PathLike[str] | None = None,
    *,
    schedule: Schedule | None = None,
    on_trace_ready: Callable[[Profile], object] | None = None,
    operators: bool = False,
    modules: "bool | torch.nn.Module" = False,
    flags: Sequence[str | int] = (),
) -> Profile:
    """Records the `with` block, or the steps of it that `schedule` picks.

    `output` is the folder to record into; with a schedule it gets `1.lanescope`, `2.lanescope` and so on. Without it,
    recordings are temporary. `on_trace_ready` is called as each is finished. `operators` and `modules` are as in
    `torch_ranges`, and `flags` are those of `lanescope record`, such as `["--pc-sampling"]`.
    """
    if isinstance(flags, str):
        raise TypeError('give the flags as a list, such as ["--rate", "1000"]')
    if schedule is not None and not isinstance(schedule, Schedule):
        raise TypeError("give a `lanescope.schedule(...)`, which takes what torch.profiler's does")
    words = [str(flag) for flag in flags]
    for name in (flag.split("=")[0] for flag in words):
        if name in _STEERING:
            raise ValueError(f"{name} is for `lanescope record`; here, use a schedule")
        if name in _ONCE and schedule:
            raise ValueError(f"{name} must begin before the GPU is used, and only once; choose steps with --range")

    def annotate(stack: ExitStack) -> None:
        if operators or modules is not False:
            stack.enter_context(torch_ranges(operators=operators, modules=modules))

    return Profile(None if output is None else Path(output).absolute(), schedule, on_trace_ready, words, annotate)
