"""A sheet of a workbook, read by fastexcel.

Left to itself, fastexcel takes a column's type from its first cells and drops those that differ.
So the sheet is read once for each type, and each cell is spelled by the type that it has.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from dkde.common.arrays import Flags, Integers
from dkde.common.durations import clock_text
from dkde.common.errors import DataError
from dkde.common.extras import import_extra
from dkde.common.tables.reading.arrow import from_arrow
from dkde.common.tables.reading.column import Column
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.sources.mixed_cells import needs_text, spell_float, spelled_column
from dkde.common.tables.sources.parts import choose
from dkde.common.tables.sources.source import File, Scan, Table
from dkde.common.tables.sources.totals import are_totals

fastexcel = import_extra("fastexcel", "excel", "reading an Excel workbook")

_DAY_MS = 86_400_000
# Excel holds a time of day or a duration as a moment in the first year of its calendar.
_FIRST_YEAR_MS = 366 * _DAY_MS
_TITLE_ROWS = 30


class ExcelTable(Table):
    """The rows below a sheet's header. Empty rows are skipped, like blank lines."""

    def __init__(self, file: File) -> None:
        self.file, self.place = file, str(file.path)
        sheet = _load(self)
        self._header = file.header_line - 1 if file.header_line else sheet.find_header()
        if self._header >= sheet.texts.num_rows:
            raise DataError("a sheet has no header", sheet.place)
        self.names = [(each[self._header].as_py() or "").strip() for each in sheet.texts.columns]

    def count_rows(self, skip_empty: bool) -> int:
        return len(_load(self).rows_below(self._header))

    def scan(self, scan: Scan) -> Iterator[RawRows]:
        sheet = _load(self)
        below = sheet.rows_below(self._header)
        if not scan.lenient and len(below) > 1 and sheet.ends_with_totals(below, scan):
            place = f"{sheet.place}, row {below[-1] + 1}"
            raise DataError("a sheet ends with a row of totals; remove that row", place)
        for start in range(0, len(below), scan.batch_rows):
            rows = below[start : start + scan.batch_rows]
            columns = {
                name: sheet.column(position, rows, name, scan)
                for name, (position, _) in scan.columns.items()
            }
            yield RawRows(columns, rows, lambda row: f"{sheet.place}, row {row + 1}")


@dataclass(frozen=True)
class _Sheet:
    """Every cell from the first row on, as each of the types that it can be read as."""

    place: str
    texts: pa.RecordBatch  # numbers are rounded here
    floats: pa.RecordBatch  # also of text that looks like a number
    booleans: pa.RecordBatch  # only of numbers and booleans
    durations: pa.RecordBatch  # only of dates and times, since the start of the calendar

    def rows_below(self, header: int) -> Integers:
        """The positions of the rows that are not empty."""
        filled = np.any([_present(column) for column in self.texts.columns], axis=0)
        return np.flatnonzero(filled[header + 1 :]) + header + 1

    def column(self, position: int, rows: Integers, name: str, scan: Scan) -> Column:
        """Part of a column: as floats if all its cells are numbers, and otherwise as text."""
        views = (self.texts, self.floats, self.booleans, self.durations)
        texts, floats, booleans, durations = (view[position].take(rows) for view in views)
        if not needs_text(name, scan) and booleans.null_count == texts.null_count:
            return from_arrow(name, floats)
        readings = (each.to_pylist() for each in (texts, floats, booleans, durations.cast("int64")))
        return spelled_column(list(map(_spell, *readings)), name, scan)

    def ends_with_totals(self, rows: Integers, scan: Scan) -> bool:
        """Whether the last of these rows is one of totals."""
        last = [column[rows[-1]].as_py() for column in self.texts.columns]
        in_use = (self.floats[at].take(rows).to_pylist() for at in scan.value_positions)
        return are_totals(last, lambda at: self.texts[at].take(rows).to_pylist(), in_use)

    def find_header(self) -> int:
        """Of the rows above the first number or date, the fullest. Those above it are a title."""

        def count(view: pa.RecordBatch) -> Integers:
            return np.sum([_present(column[:_TITLE_ROWS]) for column in view.columns], axis=0)

        filled = count(self.texts)
        is_above_values = np.cumsum(count(self.booleans) + count(self.durations)) == 0
        candidates = filled * is_above_values
        return int(candidates.argmax() if candidates.any() else (filled > 0).argmax())


# A file that has changed is opened anew, and so is another key.
@lru_cache(maxsize=1)
def _load(table: ExcelTable) -> _Sheet:
    path, wanted = table.file.path, table.file.part
    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        names = workbook.sheet_names
        if wanted is None and len(names) > 1:
            names = [name for name in names if _has_cells(workbook, name)]
        name = choose("sheet", wanted, names, str(path))
        views = [
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_arrow()
            for dtype in ("string", "float", "boolean", "duration")
        ]
    except fastexcel.FastExcelError as error:
        raise DataError(
            "a file is a zip archive or a damaged Excel workbook; unpack it, or save it again",
            f"{path}: {str(error).splitlines()[0]}",
        ) from None
    if not views[0].num_columns:
        raise DataError("a sheet is empty", f"{path}#{name}")
    return _Sheet(f"{path}#{name}", *views)


def _has_cells(workbook: Any, sheet: str) -> bool:
    return workbook.load_sheet(sheet, header_row=None, dtypes="null").width > 0


def _present(column: pa.Array) -> Flags:
    return column.is_valid().to_numpy(zero_copy_only=False)


def _spell(text: str | None, number: float, boolean: bool | None, span: int | None) -> str | None:
    if text is None:
        return None
    if boolean is not None:
        return text if number.is_integer() else spell_float(number)
    if span is None:
        return text
    return clock_text(span / _DAY_MS) if span < _FIRST_YEAR_MS else text.removesuffix(" 00:00:00")
