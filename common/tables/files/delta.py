"""One version of a Delta table, which `deltalake` reads without its deleted rows."""

import json
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from dkde.common.errors import DataError
from dkde.common.extras import import_extra
from dkde.common.tables.files.paths import Found
from dkde.common.tables.reading.arrow import from_arrow
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.sources.source import Scan, Table

# A fit goes on with its version though rows are deleted. After so long, they are served no more.
FIT_SECONDS = 3600


@dataclass(frozen=True)
class DeltaVersion:
    """A Delta table after one of its commits."""

    found: Found
    version: int
    identity: int  # differs if the table is made anew in the same folder
    taken: int  # seconds since 1970

    @classmethod
    def now(cls, found: Found) -> Self:
        """The table's latest version."""
        if found.part is not None:
            raise DataError("nothing can follow a # after a Delta table", str(found.path))
        with _opened(found.path) as table:
            identity = zlib.crc32(str(table.metadata().id).encode())
            return cls(found, table.version(), identity, int(time.time()))

    @classmethod
    def restored(cls, found: Found, mark: tuple[int, ...]) -> Self | None:
        """The version that has this `mark`, if it is recent or rows have only been added since."""
        latest, earlier = cls.now(found), cls(found, *mark)
        if earlier.identity != latest.identity or earlier.version > latest.version:
            return None
        is_recent = latest.taken - earlier.taken < FIT_SECONDS
        since = range(earlier.version + 1, latest.version + 1)
        return earlier if is_recent or all(map(earlier._only_adds, since)) else None

    @property
    def mark(self) -> tuple[int, ...]:
        """What tells this version from others."""
        return self.version, self.identity, self.taken

    def table(self, header_line: int | None) -> Table:
        """The table, opened."""
        return _DeltaRows(self.found.path, self.version)

    def _only_adds(self, version: int) -> bool:
        try:
            with (self.found.path / "_delta_log" / f"{version:020}.json").open("rb") as commit:
                return not any("remove" in json.loads(action) for action in commit)
        except (OSError, ValueError):
            return False


class _DeltaRows(Table):
    def __init__(self, path: Path, version: int) -> None:
        self._path, self._version = path, version
        self.place = f"{path}, version {version}"
        with _opened(path, version) as table:
            self.names = [field.name for field in table.schema().fields]

    def count_rows(self, skip_empty: bool) -> int:
        return sum(map(len, self._batches(self.names[:1], 2**20)))

    def scan(self, scan: Scan) -> Iterator[RawRows]:
        stored = {name: self.names[position] for name, (position, _) in scan.columns.items()}
        start = 0
        for batch in self._batches(sorted({*stored.values()}), scan.batch_rows):
            columns = {name: from_arrow(name, batch[own]) for name, own in stored.items()}
            yield RawRows(columns, range(start, start + len(batch)), self.row_place)
            start += len(batch)

    def _batches(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        # With one partition the rows always come in the same order.
        settings = {
            "datafusion.execution.target_partitions": 1,
            "datafusion.execution.batch_size": rows,
        }
        with _opened(self._path, self._version) as table:
            yield from pa.RecordBatchReader.from_stream(
                table.scan(columns, session_config=settings)
            )


@contextmanager
def _opened(path: Path, version: int | None = None) -> Iterator[Any]:
    deltalake = import_extra("deltalake", "delta", "reading a Delta table")
    try:
        yield deltalake.DeltaTable(path, version)
    # Many of its errors are of the class Exception itself.
    except Exception as error:
        raise DataError(
            "a Delta table is damaged, or uses a feature that the package deltalake lacks",
            f"{path}: {error}",
        ) from None
