"""A CSV or TSV file, plain or gzipped, read in blocks of rows on all cores."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from dkde.common.cells import read_cell
from dkde.common.errors import DataError
from dkde.common.tables.reading.plain import text_column
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.sources.source import File, Scan, Table
from dkde.common.tables.sources.totals import are_totals
from dkde.common.tables.text.decimal_marks import PUNCTUATED, DecimalMarks
from dkde.common.tables.text.layout import find_layout, is_value
from dkde.common.tables.text.lines import Block, Joined, first_lines, read_blocks
from dkde.common.tables.text.splitting import Splitter, cells_of
from dkde.common.threads import parallel_map, slices

_SAMPLE_LINES = 200
# Enough text to hide the cost of a call to Arrow.
_GROUP_BYTES = 2**20

_Group = list[tuple["DelimitedTable", Block]]


class DelimitedTable(Table):
    """A delimited text file. Opening it reads the first lines, to find the layout.

    If the file's `header_line` is declared, the layout depends on no row below the header.
    """

    def __init__(self, file: File) -> None:
        self._file, self.place = file, str(file.path)
        lines = first_lines(file, (file.header_line or 0) + _SAMPLE_LINES)
        self._layout, sample = find_layout(file, lines)
        self.names = self._layout.names
        self._header_bytes = sum(map(len, lines[: self._layout.header_lines[-1]]))
        self._first_marks = DecimalMarks(self._layout.delimiter, sample)
        self._later_marks: dict[int, str | None] = {}

    def check_lines(self, header_line: int) -> None:
        """Raise unless the header is on that line, and each line below it is one row."""
        path, found = self._file.path, self._layout.header_lines[0]
        if found != header_line:
            raise DataError(
                f"a file's header is not on line {header_line}; give its --header-line",
                f"{path}, line {found}",
            )
        if self.names != DelimitedTable(replace(self._file, header_line=header_line)).names:
            raise DataError(
                "a file's header does not show how its rows are split; quote the names in it",
                str(path),
            )
        if place := self._first_spanning_row():
            raise DataError(
                "a quoted cell spans lines, so its row could count as several; "
                "remove the line breaks, or save the table as Parquet",
                place,
            )

    def count_rows(self, skip_empty: bool) -> int:
        splitter = self._splitter(skip_empty=skip_empty)
        return sum(parallel_map(splitter.count, self._blocks(splitter)))

    def scan(self, scan: Scan) -> Iterator[RawRows]:
        return self.scan_together([self], scan)

    @classmethod
    def scan_together(cls, tables: Iterable[Self], scan: Scan) -> Iterator[RawRows]:
        """Stream files that have the same names. Small ones are split as one text."""
        for batches in parallel_map(partial(cls._read, scan), cls._groups(tables, scan)):
            yield from batches

    @staticmethod
    def _groups(tables: Iterable["DelimitedTable"], scan: Scan) -> Iterator[_Group]:
        """The blocks, with short ones together if their files are written alike."""

        def dialect(table: DelimitedTable) -> tuple[str | None, ...]:
            return table._layout.delimiter, *map(table._first_marks.by_position.get, scan.positions)

        for _, alike in groupby(tables, dialect):
            group, size = [], 0
            for table in alike:
                splitter = table._splitter(scan.lenient, scan.skip_empty)
                blocks = table._blocks(splitter)
                for block in blocks if scan.lenient else table._without_totals(blocks, scan):
                    group.append((table, block))
                    if (size := size + len(block.data)) >= _GROUP_BYTES:
                        yield group
                        group, size = [], 0
            if group:
                yield group

    @classmethod
    def _read(cls, scan: Scan, group: _Group) -> list[RawRows]:
        table, _ = group[0]
        splitter = table._splitter(scan.lenient, scan.skip_empty)
        block = Joined.of([block for _, block in group])
        cells = splitter.split(block, scan.positions)
        marks: dict[str, str | None] = {}
        for name, (position, _) in scan.columns.items():
            if scan.lenient:
                marks[name] = scan.marks.get(name) or table._first_marks.usual or "."
                continue
            marks[name] = table._first_marks.by_position.get(position)
            if marks[name] is None and _punctuated(cells[str(position)]):
                if len(group) > 1:
                    # Each file settles its own decimal mark.
                    return [rows for each in group for rows in cls._read(scan, [each])]
                marks[name] = table._mark(position)
        batches, places = [], _Places(splitter, block, len(cells))
        for rows in slices(len(cells), scan.batch_rows):
            columns = {
                name: text_column(cells[str(position)][rows].chunk(0), use, marks[name])
                for name, (position, use) in scan.columns.items()
            }
            batches.append(RawRows(columns, range(rows.start, rows.stop), places))
        return batches

    def _mark(self, position: int) -> str | None:
        """A column's decimal mark, from the first block that settles it."""
        if position not in self._later_marks:
            numbers = (_punctuated(cells).to_pylist() for cells in self._column(position))
            marks = map(self._first_marks.settle, numbers)
            self._later_marks[position] = next(filter(None, marks), None)
        return self._later_marks[position]

    def _without_totals(self, blocks: Iterable[Block], scan: Scan) -> Iterator[Block]:
        """The blocks, unless they end with a spreadsheet's row of totals."""
        block = None
        for block in blocks:
            yield block
        if block is None:
            return
        text = block.data.rstrip(b" \t\r\n,;|")
        start = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        last_row = cells_of(text[start:].decode(errors="replace"), self._layout.delimiter)
        if are_totals(last_row, self._cells, map(self._numbers, scan.value_positions)):
            raise DataError("a file ends with a row of totals; remove that row", block.quote(start))

    def _column(self, position: int) -> Iterator[pa.ChunkedArray]:
        """A pass of its own over one column, block by block."""
        splitter = self._splitter()
        return (splitter.split(block, [position])[0] for block in self._blocks(splitter))

    def _cells(self, position: int) -> Iterator[str]:
        return (cell or "" for cells in self._column(position) for cell in cells.to_pylist())

    def _numbers(self, position: int) -> Iterator[float]:
        return (read_cell(cell, self._mark(position))[1] for cell in self._cells(position))

    def _first_spanning_row(self) -> str | None:
        """The place of the first row that spans lines, above any that is damaged."""
        splitter = self._splitter()
        with suppress(DataError):
            for block in self._blocks(splitter):
                for row in splitter.rows(block) if b'"' in block.data else ():
                    if len((row["cells"] or b"").splitlines()) > 1:
                        return block.place(row.start())
        return None

    def _splitter(self, lenient: bool = False, skip_empty: bool = False) -> Splitter:
        return Splitter(self._layout.delimiter, len(self.names), lenient, skip_empty)

    def _blocks(self, splitter: Splitter) -> Iterator[Block]:
        """The rows below the header."""
        first_line = self._layout.header_lines.stop
        return splitter.whole_rows(read_blocks(self._file, self._header_bytes, first_line))


@dataclass(frozen=True)
class _Places:
    """Says where each of a block's rows is, for an error's detail."""

    splitter: Splitter
    block: Block
    row_count: int

    def __call__(self, row: int) -> str:
        start, end = self._starts[row : row + 2]
        text = self.block.data[start:end].decode(errors="replace").strip("\r\n")
        has_values = any(map(is_value, cells_of(text, self.splitter.delimiter)))
        return self.block.place(start) + ("" if has_values else " (a row of units or names?)")

    @cached_property
    def _starts(self) -> list[int]:
        if self.row_count == self.block.line_count:
            return self.block.line_starts.tolist()
        return [*(row.start() for row in self.splitter.rows(self.block)), len(self.block.data)]


def _punctuated(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells that are numbers with a point or a comma."""
    text = b"".join(chunk.buffers()[2] for chunk in cells.chunks)
    if b"." not in text and b"," not in text:
        return cells[:0]
    return cells.filter(pc.match_substring_regex(cells, PUNCTUATED.pattern))
