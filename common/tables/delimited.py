"""A CSV or TSV file, plain or gzipped, read in blocks of rows on all cores."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby, islice
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from dkde.common.cells import read_cell
from dkde.common.errors import DataError
from dkde.common.tables.arrow import text_from_arrow
from dkde.common.tables.column import Column
from dkde.common.tables.layout import PUNCTUATED, CsvLayout, find_layout, header_layout, is_value
from dkde.common.tables.lines import LONGEST_ROW, Block, Joined, first_lines, read_blocks
from dkde.common.tables.plain import values_from_text
from dkde.common.tables.reader import RawRows
from dkde.common.tables.splitting import NOT_UTF8, TOO_LONG, Splitter, cells_of
from dkde.common.tables.table import File, Scan, TableFile, Use
from dkde.common.threads import parallel_map, slices

_SAMPLE_LINES = 200
# Enough text to hide the cost of a call to Arrow.
_GROUP_BYTES = 2**20
_TOTALS = re.compile(
    rb'(?<![^\r\n\t,;|])("?)(?:grand )?(?P<word>totals?|sum):?\1(?![^\r\n\t,;|])', re.IGNORECASE
)

_Group = list[tuple["DelimitedTable", Block]]


class DelimitedTable(TableFile):
    """A delimited text file. Opening it reads the first lines, to find the layout.

    If the file's `header_line` is declared, the layout depends on no row below the header.
    """

    def __init__(self, file: File) -> None:
        self._file = file
        lines = first_lines(file, (file.header_line or 0) + _SAMPLE_LINES)
        self._layout = _layout_of(file, lines)
        self._header_bytes = sum(map(len, lines[: self._layout.header_lines[-1]]))
        self._marks = dict[int, str | None](self._layout.marks)
        self.usual_mark = "," if self._layout.delimiter == ";" else "."
        self.names = self._layout.names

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
        positions = [position for position, _ in scan.columns.values()]
        for _, alike in groupby(tables, lambda table: table._layout.dialect(positions)):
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
        cells = splitter.split(block, [position for position, _ in scan.columns.values()])
        marks: dict[str, str | None] = {}
        for name, (position, _) in scan.columns.items():
            if scan.lenient:
                marks[name] = scan.marks.get(name) or table.usual_mark
                continue
            marks[name] = table._layout.marks.get(position)
            if marks[name] is None and len(_punctuated(cells[str(position)])):
                if len(group) > 1:
                    # Each file settles its own decimal mark.
                    return [rows for each in group for rows in cls._read(scan, [each])]
                marks[name] = table._mark(position)
        batches, places = [], _Places(splitter, block, len(cells))
        for rows in slices(len(cells), scan.batch_rows):
            columns = {
                name: _column(cells[str(position)][rows], use, marks[name], scan.lenient)
                for name, (position, use) in scan.columns.items()
            }
            positions = range(rows.start, rows.stop)
            batches.append(RawRows(columns, positions, places))
        return batches

    def _mark(self, position: int) -> str | None:
        """A column's decimal mark, for which the whole of it may be searched."""
        if position not in self._marks:
            splitter = self._splitter()
            columns = (splitter.split(block, [position])[0] for block in self._blocks(splitter))
            marks = (self._layout.settle_mark(_punctuated(each).to_pylist()) for each in columns)
            self._marks[position] = next(filter(None, marks), None)
        return self._marks[position]

    def _without_totals(self, blocks: Iterable[Block], scan: Scan) -> Iterator[Block]:
        """The blocks, unless they end with a spreadsheet's row of totals."""
        block = None
        for block in blocks:
            yield block
        text = block.data.rstrip(b" \t\r\n,;|") if block else b""
        start = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if not (block and (label := _TOTALS.search(text, start))):
            return
        again = self._blocks(self._splitter())
        labels = (found for each in again for found in _TOTALS.finditer(each.data))
        if any(islice(labels, 1, None)):
            return
        # Sum is also a surname.
        positions = [position for position, use in scan.columns.values() if use == "values"]
        if label["word"].lower() != b"sum" or any(map(self._ends_with_sum, positions)):
            raise DataError("a file ends with a row of totals; remove that row", block.quote(start))

    def _ends_with_sum(self, position: int) -> bool:
        """Whether a column's last number is the sum of the others, as far as rounding allows."""
        splitter, above, last = self._splitter(skip_empty=True), 0.0, math.nan
        for block in self._blocks(splitter):
            for cell in splitter.split(block, [position])[0].to_pylist():
                above += 0 if math.isnan(last) else last
                last = read_cell(cell or "", self._mark(position))[1]
        return last != 0 and math.isclose(last, above, rel_tol=0.01)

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


def _layout_of(file: File, lines: list[bytes]) -> CsvLayout:
    """The layout that a file's first lines show."""
    first = file.header_line or 1
    start = b"".join(lines[first - 1 :]).decode("utf-8-sig", "replace")
    start = start.replace("\r\n", "\n").replace("\r", "\n")
    if not start.strip(' \t\n,;|"'):
        raise DataError("a file is empty; it needs at least a header", str(file.path))
    if b"\0" in lines[0]:
        raise DataError(NOT_UTF8, str(file.path))
    if len(lines[0]) == LONGEST_ROW:
        raise DataError(TOO_LONG, f"{file.path}, line 1")
    if file.header_line:
        return header_layout(start, file.path, first)
    return find_layout(start, file.path)


def _column(cells: pa.ChunkedArray, use: Use, mark: str | None, lenient: bool) -> Column:
    """Some cells, with the plain ones converted unless their text is needed."""
    # A test for equality needs the text if any cell is a name, which a lenient read may not ask.
    if use == "values" or (use == "equality" and not lenient):
        column = values_from_text(cells.chunk(0), mark)
        is_plain = len(column.cells) == 1
        # Values alone are quicker to read, but they forget the mark that a missing code may need.
        if is_plain and column.parsed and mark != "," and not lenient:
            return column.parsed
        if is_plain or use == "values":
            return column
    return replace(text_from_arrow(cells), mark=mark)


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
