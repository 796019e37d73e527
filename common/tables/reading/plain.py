"""The one shortcut past `read_cell`: Arrow converts plain numbers and ISO times.

It gives the values that `read_cell` would, and leaves every other spelling to that.
"""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkde.common.dates import needs_order
from dkde.common.tables.reading.arrow import from_arrow, text_from_arrow
from dkde.common.tables.reading.column import Text, Typed, Use

# Exactly the finite numbers that Arrow converts.
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
# Days that exist in every year, and are near enough to 1970 for a float to count microseconds.
_DAY = (
    r"(1[7-9]|2[01])[0-9]{2}-"
    r"((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
)
_MINUTE = r"([01][0-9]|2[0-3]):[0-5][0-9]"
_MOMENT = rf"{_DAY}[ T]{_MINUTE}(:[0-5][0-9](\.[0-9]{{1,6}})?)?"
_TIMES = {
    rf"^{_DAY}$": pa.date32(),
    rf"^{_MOMENT}$": pa.timestamp("us"),
    rf"^{_MOMENT}(Z|[+-]([01][0-9]|2[0-3])(:?[0-5][0-9])?)$": pa.timestamp("us", "UTC"),
}
# Arrow's patterns cannot refer back to a separator, so each has its own groups.
_DAY_AND_MONTH = r"^(?:(\d\d)/(\d\d)/|(\d\d)\.(\d\d)\.|(\d\d)-(\d\d)-)(\d{4})"
_AS_ISO = {"dmy": r"\7-\2\4\6-\1\3\5", "mdy": r"\7-\1\3\5-\2\4\6"}
# By decimal mark, what turns it into a point, and turns a point into what Arrow does not convert.
_TO_POINT = {",": bytes.maketrans(b",.", b".,"), None: bytes.maketrans(b".", b",")}

# The values that were converted, and the other cells. Each is None if there are none.
_Converted = tuple[Typed | None, pa.StringArray | None]


def text_column(cells: pa.StringArray, use: Use, mark: str | None) -> Text:
    """The column of these cells, with the plain ones parsed unless their text is needed."""
    if use != "text":
        column = values_from_text(cells, mark)
        if use == "values" or len(column.cells) == 1:
            return column
    return replace(text_from_arrow(cells), mark=mark)


def with_plain_cells_parsed(column: Text) -> Text:
    """The same values, for a column that came as text, or whose order of dates is now known."""
    # A marker such as 01/02/1900 is known only by its text.
    if column.parsed is not None or any(map(needs_order, column.markers)):
        return column
    cells = pa.array([cell if cell.isascii() else None for cell in column.cells], pa.string())
    if column.order:
        cells = pc.replace_substring_regex(cells, _DAY_AND_MONTH, _AS_ISO[column.order])
    plain = values_from_text(cells, column.mark).parsed
    if plain is None:
        return column
    codes = np.where(np.isnan(plain.numbers())[column.codes], column.codes, -1)
    rest = replace(column, codes=codes, parsed=plain.take(column.codes))
    return rest.take(np.arange(len(codes))).without(column.markers)


def values_from_text(cells: pa.StringArray, mark: str | None) -> Text:
    """Convert text that is wanted for its numbers or times, with its decimal `mark` if known."""
    if cells.null_count == len(cells):
        return replace(text_from_arrow(cells), mark=mark)
    parsed, rest = _numbers(cells, mark)
    if parsed is None:
        first = _first(cells)
        for pattern, kind in _TIMES.items():
            if re.match(pattern, first):
                parsed, rest = _convert(cells, cells, pattern, kind)
    text = text_from_arrow(pa.nulls(len(cells)) if rest is None else rest)
    return replace(text, mark=mark, parsed=parsed)


def _numbers(cells: pa.StringArray, mark: str | None) -> _Converted:
    pointed = _with_points(cells, mark)
    # A cast that succeeds is far quicker than the pattern, and one that fails often is far slower.
    if re.match(_NUMBER, _first(pointed)):
        with suppress(pa.ArrowInvalid):
            numbers = _typed(pointed.cast(pa.float64()))
            if np.isfinite(numbers.values).all():
                return numbers, None
    return _convert(cells, pointed, _NUMBER, pa.float64())


def _convert(
    cells: pa.StringArray, source: pa.StringArray, pattern: str, kind: pa.DataType
) -> _Converted:
    """Convert the rows of `source` that match, and keep the other `cells`."""
    matches, nulls = pc.match_substring_regex(source, pattern), pa.nulls(len(cells), cells.type)
    if not matches.true_count:
        return None, cells
    if not matches.false_count:
        return _typed(source.cast(kind)), None
    return _typed(pc.if_else(matches, source, nulls).cast(kind)), pc.if_else(matches, nulls, cells)


def _first(cells: pa.StringArray) -> str:
    """The first cell that is not missing."""
    cell = cells[0] if cells[0].is_valid else cells.drop_null()[0]
    return cell.as_buffer().to_pybytes().decode(errors="replace")


def _with_points(cells: pa.StringArray, mark: str | None) -> pa.StringArray:
    if mark == ".":
        return cells
    valid, offsets, text = cells.buffers()
    pointed = pa.py_buffer(text.to_pybytes().translate(_TO_POINT[mark]))
    return pa.Array.from_buffers(
        cells.type, len(cells), [valid, offsets, pointed], -1, cells.offset
    )


def _typed(values: pa.Array) -> Typed:
    column = from_arrow("", values)
    assert isinstance(column, Typed)
    return column
