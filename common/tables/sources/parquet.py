"""Parquet files. Their row groups are decoded on all cores, and small ones are joined."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import groupby
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from dkde.common.errors import DataError
from dkde.common.tables.reading.arrow import from_arrow
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.sources.source import File, Scan, Table
from dkde.common.threads import parallel_map

# Without a buffer, Arrow holds all of a row group's bytes in memory, however many.
_BUFFER_BYTES = 2**20
_RUN_FILES = 256
# A small file costs more to open than to decode. So the values of the last few runs of such files
# are kept for the next round, if they are no more than this many and take no more bytes as stored.
_KEPT_RUNS, _KEPT_VALUES, _KEPT_BYTES = 16, 2**18, 2**22


class ParquetTable(Table):
    """A Parquet file. Opening it reads only the footer."""

    def __init__(self, stored: File) -> None:
        self.place, self._length = str(stored.path), stored.length
        with self._open() as file:
            schema, footer = file.schema_arrow, file.metadata
        # pandas saves the numbers of its rows under such a name.
        self.names = ["" if name.startswith("__index_level_") else name for name in schema.names]
        self._types = schema.types
        self._sizes = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]

    def count_rows(self, skip_empty: bool) -> int:
        return sum(self._sizes)

    def scan(self, scan: Scan) -> Iterator[RawRows]:
        return self.scan_together([self], scan)

    @classmethod
    def scan_together(cls, tables: Iterable[Self], scan: Scan) -> Iterator[RawRows]:
        def kind(table: ParquetTable) -> tuple[bool, list[pa.DataType]]:
            fits = max(table._sizes, default=0) <= 2 * scan.batch_rows
            return fits, [table._types[position] for position in scan.positions]

        for (fits, _), alike in groupby(tables, kind):
            if fits:
                yield from parallel_map(partial(_rows_of, scan), _runs(alike, scan.batch_rows))
            else:
                yield from (rows for table in alike for rows in table._stream(scan))

    def _stream(self, scan: Scan) -> Iterator[RawRows]:
        """Read a file whose row groups are too large to hold."""
        start, whole = 0, (_Piece(self, range(len(self._sizes))),)
        with self._open() as file:
            for batch in file.iter_batches(scan.batch_rows, columns=self._wanted(scan)):
                positions = range(start, start + len(batch))
                yield _raw_rows(batch, positions, whole, scan)
                start = positions.stop

    def _wanted(self, scan: Scan) -> tuple[str, ...]:
        return tuple(sorted({self.names[position] for position in scan.positions}))

    @contextmanager
    def _open(self, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        try:
            with pa.OSFile(self.place) as source:
                if source.size() != self._length:
                    raise DataError("a file has changed while it was read; fit again", self.place)
                yield pq.ParquetFile(
                    source,
                    metadata=footer,
                    buffer_size=_BUFFER_BYTES if self._length > _BUFFER_BYTES else 0,
                    pre_buffer=False,
                    # In nanoseconds, the year 9999 would overflow.
                    coerce_int96_timestamp_unit="us",
                    page_checksum_verification=True,
                )
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                "a Parquet file is cut off, damaged or still being written; export it again",
                f"{self.place}: {error}",
            ) from None


@dataclass(frozen=True)
class _Piece:
    """Consecutive row groups of one file."""

    table: ParquetTable
    groups: range
    # Given if the file has other pieces, so that it is parsed only once.
    footer: pq.FileMetaData | None = field(default=None, compare=False)

    @property
    def rows(self) -> int:
        return sum(self.table._sizes[self.groups.start : self.groups.stop])

    def read(self, columns: Sequence[str]) -> pa.Table:
        with self.table._open(self.footer) as file:
            return file.read_row_groups(self.groups, columns, use_threads=False)


def _runs(tables: Iterable[ParquetTable], most_rows: int) -> Iterator[tuple[_Piece, ...]]:
    """The row groups in order, in runs of about half a batch or more."""
    run: list[_Piece] = []
    rows = 0
    for table in tables:
        first, footer = 0, None
        for stop, size in enumerate(table._sizes, 1):
            rows += size
            is_full, is_last = 2 * rows >= most_rows, stop == len(table._sizes)
            if is_full and not is_last and footer is None:
                with table._open() as file:
                    footer = file.metadata
            if is_full or is_last:
                run.append(_Piece(table, range(first, stop), footer))
                first = stop
            if is_full or len(run) == _RUN_FILES:
                yield tuple(run)
                run, rows = [], 0
    if run:
        yield tuple(run)


def _rows_of(scan: Scan, run: tuple[_Piece, ...]) -> RawRows:
    columns, rows = run[0].table._wanted(scan), sum(piece.rows for piece in run)
    stored = sum(piece.table._length for piece in run)
    is_kept = len(run) > 1 and rows * len(columns) <= _KEPT_VALUES and stored <= _KEPT_BYTES
    values = _decode_kept(run, columns) if is_kept else _decode(run, columns)
    return _raw_rows(values, range(rows), run, scan)


def _decode(run: tuple[_Piece, ...], columns: Sequence[str]) -> pa.Table:
    pieces = [piece.read(columns) for piece in run]
    return pa.concat_tables(pieces, promote_options="default").combine_chunks()


# A file that has changed is opened anew, and so is another key.
_decode_kept = lru_cache(_KEPT_RUNS)(_decode)


def _raw_rows(
    values: pa.Table | pa.RecordBatch, positions: range, run: tuple[_Piece, ...], scan: Scan
) -> RawRows:
    names = run[0].table.names
    columns = {name: from_arrow(name, values[names[at]]) for name, (at, _) in scan.columns.items()}
    return RawRows(columns, positions, partial(_place, run))


def _place(run: tuple[_Piece, ...], row: int) -> str:
    for piece in run:
        if row < piece.rows:
            break
        row -= piece.rows
    return piece.table.row_place(sum(piece.table._sizes[: piece.groups.start]) + row)
