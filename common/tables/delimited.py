"""A CSV or TSV file, plain or gzipped, read in blocks of rows on all cores."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from dkde.common.cells import read_cell
from dkde.common.errors import DataError
from dkde.common.tables.arrow import text_from_arrow
from dkde.common.tables.column import Column, Typed
from dkde.common.tables.layout import PUNCTUATED, CsvLayout, find_layout, header_layout, is_value
from dkde.common.tables.lines import LONGEST_ROW, Block, first_lines, read_blocks
from dkde.common.tables.plain import values_from_text
from dkde.common.tables.reader import RawRows
from dkde.common.tables.splitting import NOT_UTF8, TOO_LONG, Splitter, cells_of
from dkde.common.tables.table import File, Scan, TableFile, Use
from dkde.common.threads import parallel_map, slices

_SAMPLE_LINES = 200
_TOTALS = re.compile(
    rb'(?<![^\r\n\t,;|])("?)(?:grand )?(?P<word>totals?|sum):?\1(?![^\r\n\t,;|])', re.IGNORECASE
)


class DelimitedTable(TableFile):
    """A delimited text file. Opening it reads the first lines, to find the layout.

    If the file's `header_line` is declared, the layout depends on no row below the header.
    """

    def __init__(self, file: File) -> None:
        self._file = file
        lines = first_lines(file, (file.header_line or 0) + _SAMPLE_LINES)
        self._layout = _layout_of(file, lines)
        self._header_bytes = sum(map(len, lines[: self._layout.header_lines[-1]]))
        self._marks = {at: mark for at, mark in enumerate(self._layout.marks) if mark}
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
        splitter = self._splitter(scan.lenient, scan.skip_empty)
        blocks = self._blocks(splitter) if scan.lenient else self._without_totals(splitter, scan)
        for batches in parallel_map(partial(self._read, splitter, scan), blocks):
            yield from batches

    def _read(self, splitter: Splitter, scan: Scan, block: Block) -> list[RawRows]:
        table = splitter.split(block, [position for position, _ in scan.columns.values()])
        batches = []
        for rows in slices(len(table), scan.batch_rows):
            columns = {
                name: self._column(table[str(at)][rows].combine_chunks(), name, at, use, scan)
                for name, (at, use) in scan.columns.items()
            }
            positions = range(rows.start, rows.stop)
            batches.append(RawRows(columns, positions, partial(self._place, splitter, block)))
        return batches

    def _place(self, splitter: Splitter, block: Block, row: int) -> str:
        """The file and line of one of a block's rows, for an error's detail."""
        match = next(islice(splitter.rows(block), row, None))
        is_first = row == 0 and block.first_line == self._layout.header_lines.stop
        if is_first and not any(
            map(is_value, cells_of(match[0].decode(errors="replace"), splitter.delimiter))
        ):
            return f"{block.place(match.start())} (a row of units?)"
        return block.place(match.start())

    def _column(self, cells: pa.Array, name: str, position: int, use: Use, scan: Scan) -> Column:
        if scan.lenient:
            return text_from_arrow(cells)
        mark = self._mark(position, cells)
        if use != "text":
            values = values_from_text(cells, mark)
            if use == "values" or isinstance(values, Typed) or len(values.cells) == 1:
                return values
        return replace(text_from_arrow(cells), mark=mark)

    def _mark(self, position: int, cells: pa.Array) -> str | None:
        """A column's decimal mark. If these cells need one, the whole column may be searched."""
        if position not in self._marks and _punctuated(cells):
            splitter = self._splitter()
            columns = (splitter.split(block, [position])[0] for block in self._blocks(splitter))
            marks = (
                self._layout.settle_mark(_punctuated(each.combine_chunks())) for each in columns
            )
            self._marks[position] = next(filter(None, marks), "")
        return self._marks.get(position) or None

    def _without_totals(self, splitter: Splitter, scan: Scan) -> Iterator[Block]:
        """The blocks, unless they end with a spreadsheet's row of totals."""
        block = None
        for block in self._blocks(splitter):
            yield block
        text = block.data.rstrip(b" \t\r\n,;|") if block else b""
        start = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if not (block and (label := _TOTALS.search(text, start))):
            return
        labels = (found for each in self._blocks(splitter) for found in _TOTALS.finditer(each.data))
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
            cells = splitter.split(block, [position])[0].combine_chunks()
            mark = self._mark(position, cells)
            for cell in cells.to_pylist():
                above += 0 if math.isnan(last) else last
                last = read_cell(cell or "", mark)[1]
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
    content = io.BytesIO(b"".join(lines[first - 1 :]))
    start = io.TextIOWrapper(content, "utf-8-sig", "replace").read()
    if not start.strip(' \t\n,;|"'):
        raise DataError("a file is empty; it needs at least a header", str(file.path))
    if b"\0" in lines[0]:
        raise DataError(NOT_UTF8, str(file.path))
    if len(lines[0]) == LONGEST_ROW:
        raise DataError(TOO_LONG, f"{file.path}, line 1")
    if file.header_line:
        return header_layout(start, file.path, first)
    return find_layout(start, file.path)


def _punctuated(cells: pa.Array) -> list[str]:
    """The cells that are numbers with a point or a comma."""
    text = cells.buffers()[2].to_pybytes()
    if b"." not in text and b"," not in text:
        return []
    return cells.filter(pc.match_substring_regex(cells, PUNCTUATED.pattern)).to_pylist()
