"""A site's pass over delimited text, against DuckDB's sum over the same files."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import numpy as np

import dkde
from dkde.common.protocol.selection import Selection
from dkde.common.tables.files import FileShard
from dkde.common.tables.lenient import Reading
from tests.support.data import mixture

from .interfaces import write_table
from .timing import Result, race, within

_COLUMNS = ("x0", "x1")


def text_files() -> Iterator[Result]:
    """Many small files, and a private site's reading. `files` times one large file."""
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name, "small"), mixture(10**6, 2)
        folder.mkdir()
        for number, part in enumerate(np.split(rows[:200_000], 2000)):
            np.savetxt(folder / f"{number}.csv", part, "%s", ",", header="x0,x1", comments="")
        # The method exact stops after the first round.
        with dkde.local([folder]) as fed:
            times = race(
                partial(fed.fit, _COLUMNS, method="exact", bandwidth="normal"),
                partial(_sum, folder / "*.csv"),
            )
        yield within("A site's pass over 2,000 CSV files of 100 rows, against DuckDB", *times, 3)

        path = write_table(rows, Path(name, "rows.csv"))
        private = FileShard([str(path)], reading=Reading())
        times = race(
            lambda: list(private.read(Selection(_COLUMNS), lenient=True)), partial(_sum, path)
        )
        yield within("A private site's reading of 10⁶ lines of CSV, against DuckDB", *times, 3)


def _sum(path: Path) -> None:
    duckdb.sql(f"SELECT sum(x0), sum(x1) FROM '{path}'").fetchall()
