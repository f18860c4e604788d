"""Reads a recording."""

import html
import importlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._command import Error, run

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow


class Scratch:
    """A temporary folder that lasts as long as this object. A forked child leaves it alone."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="lanescope-"))
        weakref.finalize(self, self._remove, self.path, os.getpid())

    @staticmethod
    def _remove(path: Path, owner: int) -> None:
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)


class Recording:
    """From `open` or `profile`. Its tables are those of `lanescope sql`."""

    def __init__(self, path: Path, scratch: Scratch | None = None) -> None:
        self.path, self._scratch = path.absolute(), scratch

    def __repr__(self) -> str:
        return f"<lanescope.Recording {self.path}>"

    def _repr_html_(self) -> str:
        """For notebooks. In a sandbox, the page can reach nothing of the notebook's."""
        page = html.escape(run("export", self.path, "--format=html", "--output=-").decode())
        return (
            f'<iframe sandbox="allow-scripts" style="width: 100%; height: 640px; border: 0" srcdoc="{page}"></iframe>'
        )

    def summary(self, top: int = 5) -> str:
        """The text of `lanescope report`, with `top` rows in each table."""
        return run("report", self.path, f"--top={top}").decode()

    def report(self) -> dict[str, Any]:
        """The whole of `lanescope report --json`."""
        return dict(json.loads(run("report", self.path, "--json")))

    def annotation(self) -> dict[str, Any]:
        """The whole of `lanescope annotate --json`: each GPU instruction with its samples."""
        return dict(json.loads(run("annotate", self.path, "--json")))

    def sql(self, query: str) -> list[dict[str, Any]]:
        """The rows of one statement in SQLite's dialect."""
        return list(json.loads(run("sql", "--json", self.path, "-", given=query)))

    def table(self, name: str) -> "Table":
        """Such as `kernels`, `ranges`, `calls` or `samples`."""
        return Table(self, name)

    def export(self, format: str, path: str | os.PathLike[str]) -> None:
        """As `lanescope export` does: `html`, `perfetto`, `folded`, `pprof` and so on."""
        run("export", self.path, f"--format={format}", f"--output={os.path.abspath(path)}")


class Table:
    """One table of a recording, with text for its names. Each method reads it whole."""

    def __init__(self, recording: Recording, name: str) -> None:
        self._recording, self.name = recording, name

    def __repr__(self) -> str:
        return f"<lanescope.Table {self.name} of {self._recording.path}>"

    def to_arrow(self) -> "pyarrow.Table":
        parquet = _need("pyarrow.parquet", "arrow")
        with self._as_file() as path:
            return parquet.read_table(path)

    def to_pandas(self) -> "pandas.DataFrame":
        # Nanoseconds do not fit the floats that pandas would use for a column with nulls.
        whole = {_need("pyarrow", "pandas").int64(): _need("pandas", "pandas").Int64Dtype()}
        return self.to_arrow().to_pandas(types_mapper=whole.get)

    def to_polars(self) -> "polars.DataFrame":
        polars = _need("polars", "polars")
        with self._as_file() as path:
            return polars.read_parquet(path)

    @contextmanager
    def _as_file(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="lanescope-") as folder:
            path = Path(folder, "table.parquet")
            run("export", self._recording.path, "--format=parquet", f"--table={self.name}", f"--output={path}")
            yield path


def _need(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"{error}; run `pip install {module.split('.')[0]}`, or install lanescope[{extra}]") from error


def open(path: str | os.PathLike[str]) -> Recording:
    """A recording, or another profiler's file or folder, which is imported once into a temporary folder."""
    path = Path(path).absolute()
    if (path / "parts").is_dir():
        return Recording(path)
    scratch = Scratch()
    run("import", path, f"--output={scratch.path / 'recording'}")
    return Recording(scratch.path / "recording", scratch)
