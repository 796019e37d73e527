"""Reading delimited text, against DuckDB's sum over the same file."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb

from dkde.common.protocol.selection import Selection
from dkde.common.tables.reading.lenient import Reading
from dkde.common.tables.source_shard import SourceShard
from tests.support.data import mixture

from .interfaces import write_table
from .timing import Result, race, within


def text_files() -> Iterator[Result]:
    """The reading alone. `files` times a site's whole pass, and `many_files` small files."""
    with tempfile.TemporaryDirectory() as folder:
        plain = write_table(mixture(2 * 10**6, 2), Path(folder, "plain.csv"))
        quoted = Path(folder, "quoted.csv")
        duckdb.sql(
            f"COPY (SELECT *, 'north' AS ward FROM '{plain}') TO '{quoted}' (FORCE_QUOTE ward)"
        )
        for work, path, reading, target in (
            ("Reading 2×10⁶ rows of CSV", plain, None, 1.5),
            ("  with a quoted label in each", quoted, None, 2),
            ("  at a private site", plain, Reading(), 2),
        ):
            shard = SourceShard([str(path)], reading=reading)
            times = race(partial(_read, shard), partial(_sum, path))
            yield within(f"{work}, against DuckDB", *times, target)


def _read(shard: SourceShard) -> None:
    for _ in shard.read(Selection(("x0", "x1")), lenient=shard.reading is not None):
        pass


def _sum(path: Path) -> None:
    duckdb.sql(f"SELECT sum(x0), sum(x1) FROM '{path}'").fetchall()
