"""A CSV or TSV file, plain or gzipped, scanned by DuckDB.

DuckDB converts the cells that are plain numbers or timestamps, and hands over the text of the rest
for the rules in `cells`. No text from the file enters the SQL: columns are numbered, and the path
is a variable.
"""

import csv
import glob
import gzip
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

import duckdb
import pyarrow as pa

from dkde.common.cells import decimal_marks, is_ambiguous
from dkde.common.errors import DataError
from dkde.common.tables.arrow import from_arrow, text_from_arrow
from dkde.common.tables.column import Column, Text, Typed
from dkde.common.tables.layout import CsvLayout, find_layout, fits, header_layout
from dkde.common.tables.lines import first_spanning_row, scan_lines
from dkde.common.tables.reader import RawRows
from dkde.common.tables.shard import BATCH_VALUES
from dkde.common.tables.table import Scan, TableFile, Use
from dkde.common.threads import CORES

_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 2**20
# Counting lines up to a bad cell takes about a second for each million.
_COUNTED_ROWS = 5_000_000

# A larger file is not searched for underscores: it may leave the page cache before the scan.
_SEARCHED_BYTES, _SEARCH_BLOCK = 2**31, 2**18
_TAIL_BYTES = 2**16
_TOTALS = re.compile(r'(^|[\t,;|])"?(grand )?(totals?|sum):?"?($|[\t,;|])', re.IGNORECASE)

_NOT_UTF8 = "a file is not UTF-8 text; save it as CSV in UTF-8, or as Parquet"
_CUT_OFF = "a gzip file is cut off or damaged; copy it again"
_BAD_QUOTES = "a row has a quotation mark that is not closed or not doubled; correct the row"
_RAGGED = "a row is ragged: it has {} cells than the header; correct the row"
_ROW_FAULTS = {
    "MISSING COLUMNS": _RAGGED.format("fewer"),
    "TOO MANY COLUMNS": _RAGGED.format("more") + ", or quote the cells that hold the delimiter",
    "INVALID ENCODING": _NOT_UTF8,
    "LINE SIZE OVER MAXIMUM": "a row is longer than 2 MB; look for an unclosed quotation mark",
}

# By decimal mark. DuckDB would read 1_2 as 12.
_NUMBER_SQL = {
    ".": "CASE WHEN NOT contains({0}, '_') THEN TRY_CAST({0} AS DOUBLE) END",
    ",": "CASE WHEN NOT contains({0}, '_') AND NOT contains({0}, '.')"
    " THEN TRY_CAST(replace({0}, ',', '.') AS DOUBLE) END",
    None: "CASE WHEN NOT contains({0}, '_') AND NOT contains({0}, '.')"
    " THEN TRY_CAST({0} AS DOUBLE) END",
}
# DuckDB would read 01-02-03 as a day in the year 1.
_TIMESTAMP_SQL = "CASE WHEN {0} LIKE '____-__-__%' THEN TRY_CAST({0} AS TIMESTAMPTZ) END"
# Through Arrow, DuckDB's errors arrive as OSError.
_FAILURES = (duckdb.Error, pa.ArrowException, OSError)


@cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "python_enable_replacements": False,
            "temp_directory": "",
            "threads": CORES,
        }
    )
    return database.execute("SET GLOBAL TimeZone = 'UTC'")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the database but not its threads.
    os.register_at_fork(after_in_child=_database.cache_clear)


class DelimitedTable(TableFile):
    """A delimited text file. Opening it reads the first lines, to find the layout.

    Given the number of the `header_line`, it reads no line below that. Given a `length`, it reads
    the file as if it ended after that many bytes.
    """

    def __init__(
        self, path: Path, gzipped: bool, header_line: int | None = None, length: int | None = None
    ) -> None:
        if length is not None and length < path.stat().st_size:
            self._folder = TemporaryDirectory()
            with path.open("rb") as file:
                path = Path(self._folder.name, path.name)
                path.write_bytes(file.read(length))
        self._path = path
        self._gzipped = gzipped
        lines = self._first_lines(header_line or _SAMPLE_LINES)
        if not any(line.strip(' \t\r\n,;|"') for line in lines):
            raise DataError("a file is empty; it needs at least a header", str(path))
        if header_line:
            self._layout = header_layout(lines[-1], header_line - 1)
        else:
            self._layout = _layout_of(lines, path)
        self.usual_mark = "," if self._layout.delimiter == ";" else "."
        self.names = self._layout.names
        if {"\0", "\ufffd"} & set("".join(self.names)):
            raise DataError(_NOT_UTF8, str(path))
        if not (header_line or self._layout.has_header):
            raise DataError(
                "a file has no header; add a first line that names the columns",
                f"{path}, line {self._layout.skip + 1}: {self._layout.header!r:.200}",
            )

    def check_lines(self, header_line: int) -> None:
        """Raise unless the header is on that line, and each line below it is one row."""
        found, declared = self._layout, DelimitedTable(self._path, self._gzipped, header_line)
        if found.skip + 1 != header_line:
            raise DataError(
                f"a file's header is not on line {header_line}; give its --header-line",
                f"{self._path}, line {found.skip + 1}",
            )
        if found.names != declared.names:
            raise DataError(
                "a file's header does not show how its rows are split; quote the names in it",
                str(self._path),
            )
        with self._open() as file:
            if line := first_spanning_row(file, found):
                raise DataError(
                    "a quoted cell spans lines, so its row could count as several; "
                    "remove the line breaks, or save the table as Parquet",
                    f"{self._path}, line {line}",
                )

    def count_rows(self, skip_empty: bool) -> int:
        with self._cursor() as cursor:
            [(rows,)] = cursor.sql(f"SELECT count(*) {self._source(skip_empty)}").fetchall()
            return rows + self._bad_rows(cursor)[0]

    def scan(self, scan: Scan) -> Iterator[RawRows]:
        if scan.lenient:
            with self._open() as file:
                yield from scan_lines(file, self._path, self._layout, scan)
            return
        self._refuse_totals()
        marks = {name: self._layout.mark(at)[0] for name, (at, _) in scan.columns.items()}
        start = 0
        with self._cursor() as cursor:
            for batch in self._converted(cursor, scan):
                columns = {}
                for index, (name, (position, _)) in enumerate(scan.columns.items()):
                    converted, text = _part(batch, f"v{index}"), _part(batch, f"t{index}")
                    rest = text_from_arrow(text)
                    if marks[name] is None and any(map(is_ambiguous, rest.cells)):
                        marks[name] = self._settle_mark(position)
                    columns[name] = _join(name, converted, replace(rest, mark=marks[name]))
                positions = range(start, start + len(batch))
                yield RawRows(columns, positions, lambda row: self._place(row, scan.skip_empty))
                start += len(batch)
            _, error = self._bad_rows(cursor)
        if error:
            raise error
        if not start and any(any(row) for row in self._layout.sample):
            # A stray quotation mark in a title hides every row from DuckDB.
            raise DataError(_BAD_QUOTES, f"{self._path}, above the header")

    def _converted(self, cursor: duckdb.DuckDBPyConnection, scan: Scan) -> Iterator[pa.Table]:
        """For each column, the cells that DuckDB converts (v0) and the text of the others (t0).

        DuckDB is a third quicker if it need not keep a number's text. So columns that start with
        plain numbers are declared as numbers, up to the first batch in which that fails.
        """
        numeric, done = self._plain_columns(scan), 0
        if numeric:
            source = self._source(False, numeric)
            with suppress(*_FAILURES):
                for batch in _batches(cursor, self._terms(scan, numeric), source, scan.batch_rows):
                    # An empty cell may be a blank line, which only a scan of the text can skip.
                    skips_blanks = scan.skip_empty or self._layout.width == 1
                    if skips_blanks and any(batch[f"v{i}"].null_count for i in numeric.values()):
                        break
                    yield batch
                    done += 1
                else:
                    return
        source = self._source(scan.skip_empty)
        yield from islice(_batches(cursor, self._terms(scan), source, scan.batch_rows), done, None)

    def _terms(self, scan: Scan, numeric: Collection[int] = ()) -> Iterator[str]:
        """The SELECT list that gives the columns of `_converted`."""
        for index, (position, use) in enumerate(scan.columns.values()):
            cell = f"c{position}"
            if position in numeric:
                yield f"{cell} AS v{index}"
            elif conversion := self._conversion(position, use):
                yield f"{conversion.format(cell)} AS v{index}"
                yield f"CASE WHEN v{index} IS NULL THEN {cell} END AS t{index}"
            else:
                yield f"{cell} AS t{index}"

    def _plain_columns(self, scan: Scan) -> dict[int, int]:
        """By position in the file, the index in the scan of each column that may be a DOUBLE."""
        positions = [position for position, _ in scan.columns.values()]
        plain = {
            position: index
            for index, (position, use) in enumerate(scan.columns.values())
            if positions.count(position) == 1
            and self._conversion(position, use) == _NUMBER_SQL["."]
            and self._layout.is_plain(position)
        }
        return plain if plain and self._lacks_underscores() else {}

    def _lacks_underscores(self) -> bool:
        """True if no cell below the header holds an underscore. DuckDB would read 1_2 as 12.

        A file that would be slow to search gives False.
        """
        if self._gzipped or self._path.stat().st_size > _SEARCHED_BYTES:
            return False
        with self._path.open("rb") as file:
            if file.read(_SEARCH_BLOCK).count(b"_") != "".join(self._layout.header).count("_"):
                return False
            while block := file.read(_SEARCH_BLOCK):
                if b"_" in block:
                    return False
        return True

    def _refuse_totals(self) -> None:
        """Raise if the file ends with a spreadsheet's row of totals, which would count as data."""
        if self._gzipped:
            return
        with self._path.open("rb") as file:
            file.seek(max(0, self._path.stat().st_size - _TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
        rows = [line for line in lines if line.strip(" \t,;|")][1:]
        if rows and _TOTALS.search(rows[-1]) and not any(map(_TOTALS.search, rows[:-1])):
            raise DataError(
                "a file ends with a row of totals; remove that row",
                f"{self._path}, last line: {rows[-1][:200]!r}",
            )

    def _conversion(self, position: int, use: Use) -> str | None:
        """The SQL that converts a column's cells, or None if they are wanted as text."""
        contents = self._layout.contents(position)
        if use == "text" or (use == "equality" and "text" in contents):
            return None
        if "timestamp" in contents:
            return _TIMESTAMP_SQL
        return _NUMBER_SQL[self._layout.mark(position)[1]]

    def _settle_mark(self, position: int) -> str:
        """Look through a column for a cell that proves its decimal mark; "" if none does."""
        with self._cursor() as cursor:
            source = self._source(False)
            for batch in _batches(cursor, [f"c{position}"], source, BATCH_VALUES // 64):
                if marks := decimal_marks(text_from_arrow(batch[0]).cells):
                    return max(marks)
        return ""

    def _source(self, skip_empty: bool, numeric: Collection[int] = ()) -> str:
        """The query's FROM clause. A cell that does not fit a `numeric` column makes it fail."""
        layout = self._layout
        names = [f"c{position}" for position in range(layout.width)]
        types = ", ".join(
            f"{name}: '{'DOUBLE' if position in numeric else 'VARCHAR'}'"
            for position, name in enumerate(names)
        )
        source = f"""FROM read_csv(
            getvariable('path'), auto_detect = false, hive_partitioning = false,
            compression = '{"gzip" if self._gzipped else "none"}',
            delim = '{layout.delimiter}', quote = '"', escape = '"', allow_quoted_nulls = false,
            skip = {layout.skip}, header = true, columns = {{{types}}},
            store_rejects = {not numeric}
        )"""
        if skip_empty:
            return f"{source} WHERE trim(concat({', '.join(names)})) != ''"
        # With one column, DuckDB takes a blank line for a row.
        filled = "NOT starts_with(c0, ' ') OR trim(c0) != ''"
        return f"{source} WHERE {filled}" if layout.width == 1 and not numeric else source

    def _bad_rows(self, cursor: duckdb.DuckDBPyConnection) -> tuple[int, DataError | None]:
        """How many rows the finished scan could not split into cells, and the first of them."""
        if not cursor.sql("FROM duckdb_tables() WHERE table_name = 'reject_errors'").fetchall():
            return 0, None
        found = cursor.sql(
            """SELECT count(DISTINCT line), min((line, error_type::TEXT, csv_line))
            FROM reject_errors WHERE NOT regexp_full_match(csv_line, '[\\s,;|\\x1a]*')"""
        )
        [(count, first)] = found.fetchall()
        if not count:
            return 0, None
        line, kind, text = first
        others = f", and {count - 1:,} more rows" if count > 1 else ""
        detail = f"{self._path}, line {line}: {text.strip()[:200]!r}{others}"
        return count, DataError(_ROW_FAULTS.get(kind, _BAD_QUOTES), detail)

    def _place(self, row: int, skip_empty: bool) -> str:
        """The file and line of a row, for an error's detail."""
        layout = self._layout
        if row < _COUNTED_ROWS:
            with self._open() as file:
                reader = csv.reader(file, delimiter=layout.delimiter)
                lines = (
                    reader.line_num
                    for cells in islice(reader, layout.skip + 1, None)
                    if fits(cells, layout.width) and (not skip_empty or "".join(cells).strip())
                )
                with suppress(csv.Error, StopIteration):
                    return f"{self._path}, line {next(islice(lines, row, None))}"
        return f"{self._path}, row {row + 1} below the header"

    def _first_lines(self, count: int) -> list[str]:
        lines: list[str] = []
        room = _SAMPLE_CHARACTERS
        with self._open() as file:
            while len(lines) < count and (line := file.readline(room)):
                lines.append(line)
                room -= len(line)
        if lines and "\0" in lines[0]:
            raise DataError(_NOT_UTF8, str(self._path))
        return lines

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        opener = gzip.open if self._gzipped else open
        try:
            with opener(
                self._path, "rt", encoding="utf-8-sig", errors="replace", newline=""
            ) as file:
                yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(_CUT_OFF, f"{self._path}: {error}") from None

    @contextmanager
    def _cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with _database().cursor() as cursor:
                cursor.execute("SET enable_progress_bar = false")
                cursor.execute("SET VARIABLE path = ?", [glob.escape(str(self._path))])
                yield cursor
        except _FAILURES as error:
            cause = str(error).partition("\n")[0]
            message = "a file mixes kinds of line end, or has a stray quotation mark; save it again"
            raise DataError(
                _CUT_OFF if "gzip" in cause.lower() else message, f"{self._path}: {cause}"
            ) from None


def _layout_of(lines: list[str], path: Path) -> CsvLayout:
    """The layout of as many of the lines as can be parsed. The scan reports a bad line."""
    try:
        return find_layout(lines)
    except csv.Error as error:
        if len(lines) == 1:
            raise DataError(_BAD_QUOTES, f"{path}: {error}") from None
        return _layout_of(lines[: len(lines) // 2], path)


def _batches(
    cursor: duckdb.DuckDBPyConnection, terms: Iterable[str], source: str, rows: int
) -> Iterator[pa.Table]:
    # DuckDB also ends a batch where a thread's share of the file ends, so they are cut again.
    held: list[pa.RecordBatch] = []
    room = rows
    query = f"SELECT {', '.join(terms) or 'NULL'} {source}"
    with cursor.sql(query).to_arrow_reader(rows) as reader:
        for batch in reader:
            while len(batch) >= room:
                yield pa.Table.from_batches([*held, batch[:room]])
                batch, held, room = batch[room:], [], rows
            held.append(batch)
            room -= len(batch)
    if room < rows:
        yield pa.Table.from_batches(held)


def _part(batch: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
    """A column of the batch, or nulls if the query left it out. DuckDB is slow to send nulls."""
    return batch[name] if name in batch.column_names else pa.nulls(len(batch))


def _join(name: str, converted: pa.Array | pa.ChunkedArray, rest: Text) -> Column:
    """One column from the cells that DuckDB converted and the text of the others."""
    if converted.null_count == len(converted):
        return rest
    values = from_arrow(name, converted)
    assert isinstance(values, Typed)
    return replace(rest, parsed=values) if len(rest.cells) > 1 else values
