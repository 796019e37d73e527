"""A folder of small files, against DuckDB's sum over the same files."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow
import pyarrow.csv
import pyarrow.parquet

import dkde
from tests.support.data import mixture

from .timing import Result, race, within

_COLUMNS = ["x0", "x1"]
_WRITERS = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}


def many_files() -> Iterator[Result]:
    """2,000 files of 100 rows. `dkde.fit` lists and opens them anew, and a site remembers them."""
    for suffix, write in _WRITERS.items():
        with tempfile.TemporaryDirectory() as folder:
            for number, rows in enumerate(np.split(mixture(200_000, 2), 2000)):
                write(pyarrow.table(list(rows.T), _COLUMNS), Path(folder, f"{number}.{suffix}"))
            query = f"SELECT sum(x0), sum(x1) FROM '{folder}/*.{suffix}'"
            with dkde.local([folder]) as fed:
                first, again, theirs = race(
                    partial(dkde.fit, folder, _COLUMNS, bandwidth="normal"),
                    partial(fed.fit, _COLUMNS, bandwidth="normal"),
                    lambda query=query: duckdb.sql(query).fetchall(),
                )
        yield within(f"A whole fit of 2,000 new .{suffix} files, against DuckDB", first, theirs, 3)
        yield within("  at a site that has read them before", again, theirs, 3)
