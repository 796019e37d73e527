"""A Parquet file. Arrow decodes it, because DuckDB would copy every value once more."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from dkde.common.errors import DataError
from dkde.common.tables.arrow import from_arrow
from dkde.common.tables.reader import RawRows
from dkde.common.tables.table import File, Scan, TableFile

# Without a buffer, Arrow holds a whole row group in memory, however large.
_BUFFER_BYTES = 2**20


class ParquetTable(TableFile):
    """A Parquet file. Opening it reads only the schema."""

    def __init__(self, stored: File) -> None:
        self._path = stored.path
        with self._open() as file:
            # pandas saves the numbers of its rows under such a name.
            names = file.schema_arrow.names
            self.names = ["" if name.startswith("__index_level_") else name for name in names]

    def count_rows(self, skip_empty: bool) -> int:
        with self._open() as file:
            return file.metadata.num_rows

    def scan(self, scan: Scan) -> Iterator[RawRows]:
        stored = {name: self.names[position] for name, (position, _) in scan.columns.items()}
        start = 0
        with self._open() as file:
            for batch in file.iter_batches(scan.batch_rows, columns=list({*stored.values()})):
                columns = {name: from_arrow(name, batch[own]) for name, own in stored.items()}
                yield RawRows(columns, range(start, start + len(batch)), self._place)
                start += len(batch)

    def _place(self, row: int) -> str:
        return f"{self._path}, row {row + 1}"

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pa.OSFile(str(self._path)) as source:
                yield pq.ParquetFile(
                    source,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    # In nanoseconds, the year 9999 would overflow.
                    coerce_int96_timestamp_unit="us",
                    page_checksum_verification=True,
                )
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                "a Parquet file is cut off, damaged or still being written; export it again",
                f"{self._path}: {error}",
            ) from None
