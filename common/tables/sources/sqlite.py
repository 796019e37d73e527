"""A table or a query of a SQLite file, which is opened read-only.

Python's own module reads it, because it keeps each cell's type. Arrow's drivers take a column's
type from its first rows. The SQL names columns as the database itself does, so no text of a
request enters it.
"""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import NoneType

import numpy as np

from dkde.common.errors import DataError
from dkde.common.tables.reading.column import Column, Typed
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.sources.mixed_cells import needs_text, spell_float, spelled_column
from dkde.common.tables.sources.parts import choose, is_query, quoted, subquery
from dkde.common.tables.sources.source import Scan, Source, Table, Transaction

Cell = int | float | str | bytes | None

# Cells arrive as Python objects, which are ten times the size of a batch's floats.
_BATCH_ROWS = 2**16
_WAIT_FOR_WRITER_SECONDS = 20
# Enough of a blob to tell identifiers apart.
_BLOB_BYTES = 64
_TABLES = """
SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'
ORDER BY name
"""


@dataclass(frozen=True)
class Sqlite(Source):
    """The table or query `part` of the database at `path`."""

    path: Path
    part: str | None

    def tables(self, header_line: int | None) -> list[Table]:
        return [SqliteTable(self.path, self.part)]

    def snapshot(self) -> Source:
        table = SqliteTable(self.path, self.part)
        table.freeze()
        return Transaction(table, table.close)


class SqliteTable(Table):
    """The rows of a table or a query, on one connection that threads may share."""

    def __init__(self, path: Path, part: str | None) -> None:
        self.place = str(path)
        with self._errors():
            self._connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?mode=ro",
                uri=True,
                timeout=_WAIT_FOR_WRITER_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=0,  # threads would share them
            )
            self.close = weakref.finalize(self, self._connection.close)
            self._connection.text_factory = lambda stored: stored.decode(errors="replace")
            self._from = self._find(part)
            header = self._connection.execute(f"{self._select('*')} LIMIT 0")
            self.names = [column[0] for column in header.description]

    def freeze(self) -> None:
        """Keep giving the present rows until `close`, without making a writer wait."""
        with self._errors():
            if self._connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                self._connection.execute("BEGIN")
                self._connection.execute(_TABLES).fetchall()
            else:
                # In the other modes an open transaction would lock writers out.
                self._connection.execute(f"CREATE TEMP TABLE frozen AS {self._select('*')}")
                self._from = "temp.frozen AS t"

    def count_rows(self, skip_empty: bool) -> int:
        with self._errors():
            return self._connection.execute(self._select("count(*)")).fetchone()[0]

    def scan(self, scan: Scan) -> Iterator[RawRows]:
        selected = ", ".join(f"t.{quoted(self.names[at])}" for at in scan.positions)
        start = 0
        with self._errors():
            cursor = self._connection.execute(self._select(selected or "NULL"))
            while rows := cursor.fetchmany(min(scan.batch_rows, _BATCH_ROWS)):
                columns = {
                    name: _column([row[number] for row in rows], name, scan)
                    for number, name in enumerate(scan.columns)
                }
                yield RawRows(columns, range(start, start + len(rows)), self.row_place)
                start += len(rows)

    def _find(self, part: str | None) -> str:
        """The SQL for the table or query."""
        if part and is_query(part):
            return f"{subquery(part)} AS t"
        tables = [name for (name,) in self._connection.execute(_TABLES)]
        name = choose("table", part, tables, self.place)
        # An index would give the rows in another order for each choice of columns.
        return f"main.{quoted(name)} AS t NOT INDEXED"

    def _select(self, selected: str) -> str:
        return f"SELECT {selected} FROM {self._from}"

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise DataError(
                "a SQLite database cannot be read, or its query failed", f"{self.place}: {error}"
            ) from None


def _column(cells: list[Cell], name: str, scan: Scan) -> Column:
    if needs_text(name, scan) or not set(map(type, cells)) <= {int, float, NoneType}:
        return spelled_column(list(map(_spell, cells)), name, scan)
    return Typed(np.array(cells, np.float64))


def _spell(cell: Cell) -> str | None:
    if isinstance(cell, float):
        return spell_float(cell)
    if isinstance(cell, bytes):
        return f"x'{cell[:_BLOB_BYTES].hex()}'"
    return None if cell is None else str(cell)
