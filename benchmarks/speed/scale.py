"""A shard far larger than the memory that its site uses."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil
import pyarrow
import pyarrow.parquet

import dkde
from dkde.common.arrays import Floats
from tests.support.data import mixture

from .timing import Result, race, within

_PIECE = 10**7


def scale() -> Iterator[Result]:
    """10⁸ 2-D rows in one Parquet file."""
    rows = mixture(_PIECE, 2)
    (tenth, _), (whole, peak) = (fit_parquet(rows, pieces, "normal") for pieces in (1, 10))
    yield Result(
        "A site's peak memory, 10⁸ rows of Parquet", f"{peak:.0f} MB", "< 600 MB", peak < 600
    )
    yield within("That fit, against a tenth of the rows", whole, tenth, 11)


def fit_parquet(rows: Floats, pieces: int, bandwidth: str) -> tuple[float, float]:
    """Seconds to fit a file of shifted copies of the rows, and the site's peak MB, from /proc."""
    schema = pyarrow.schema({f"x{a}": "float64" for a in range(rows.shape[1])})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        with pyarrow.parquet.ParquetWriter(path, schema) as writer:
            for piece in range(pieces):
                writer.write_table(pyarrow.table(list((rows + piece / 1000).T), schema=schema))
        with dkde.local([path]) as fed:
            (time,) = race(partial(fed.fit, schema.names, bandwidth=bandwidth))
            (launcher,) = psutil.Process().children()
            (site,) = launcher.children()
            status = Path(f"/proc/{site.pid}/status").read_text()
    return time, int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
