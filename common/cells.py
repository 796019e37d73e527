"""What the text of one cell means."""

import math
import re
from collections.abc import Iterable
from string import ascii_lowercase
from typing import Literal

from dkde.common.columns import FAMILIES, PLURALS, Kind
from dkde.common.dates import DateOrder, read_date
from dkde.common.durations import read_duration

# What a cell, or most of a column, holds. None means that every value is missing.
Content = Kind | Literal["text"] | None

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "#null!", "\\n", "?"})
# These could be the name of a class, so they are missing only among numbers and times.
NO_NUMBER = frozenset({"none", "nil", "n.a.", "-", "--", "–", "—", ".", "._"}).union(
    f".{letter}"
    for letter in ascii_lowercase  # as Stata and SAS write them
)

_BOOLEANS = {"false": 0.0, "true": 1.0}
_INFINITY = re.compile(r"[+-]?inf(inity)?")
_GROUPED = r"[1-9]\d{{0,2}}(?P<gap>[{gap} '’\u00a0\u202f\u2009])\d{{3}}(?:(?P=gap)\d{{3}})*"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(?:\d*|{_GROUPED.format(gap=gap)})(?:[{mark}]\d*)?(?:e[+-]?\d+)?"
    )
    for mark, gap in (".,", ",.")
}
_LIMIT = re.compile(r"(<=?|>=?|[≤≥]) *(.+)")


def _number(text: str, mark: str) -> float | None:
    if match := _NUMBER[mark].fullmatch(text):
        digits = text.replace(match["gap"], "") if match["gap"] else text
        return float(digits.replace(mark, "."))
    return None


def _plain(cell: str) -> str:
    return cell.strip().casefold().replace("−", "-")


def family(content: Content) -> Content:
    """The content, with the kinds that are on one scale counted as one."""
    return content if content == "text" or content is None else FAMILIES[content]


def is_missing(cell: str) -> bool:
    """True if the cell means "missing" in a column of any kind."""
    return _plain(cell) in MISSING


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove. 1,5 proves the comma; 1,234 proves neither."""
    marks = set()
    for text in (_plain(cell).lstrip("<>=≤≥ ") for cell in cells):
        possible = [mark for mark in _NUMBER if _NUMBER[mark].fullmatch(text)]
        if len(possible) == 1:
            marks.add(possible[0])
    return marks


def is_ambiguous(cell: str) -> bool:
    """Whether the cell is a number such as 1,234, whose value depends on the decimal mark."""
    content, value, _ = read_value(cell, None)
    return content == "number" and math.isnan(value)


def read_cell(cell: str, mark: str | None, order: DateOrder | None = None) -> tuple[Content, float]:
    """What a cell holds, and its value. The value is NaN if the cell is missing or unreadable.

    `mark` is the decimal mark, and `order` that of dates. Without them, a cell is read only if its
    spelling leaves no doubt.
    """
    text = _plain(cell)
    if text in MISSING or text in NO_NUMBER:
        return None, math.nan
    if mark and (number := _number(text, mark)) is not None:
        return "number", number
    if readings := {value for each in _NUMBER if (value := _number(text, each)) is not None}:
        is_certain = not mark and len(readings) == 1
        return "number", readings.pop() if is_certain else math.nan
    if time := read_date(text, order) or read_duration(text):
        return time
    if text in _BOOLEANS:
        return "number", _BOOLEANS[text]
    if _INFINITY.fullmatch(text):
        return "number", float(text)
    return "text", math.nan


def read_value(
    cell: str, mark: str | None, order: DateOrder | None = None
) -> tuple[Content, float, int]:
    """As `read_cell`, but <5 is the greatest number below 5. Also gives its side: -1, 0 or 1."""
    content, value = read_cell(cell, mark, order)
    if content != "text" or not (limit := _LIMIT.fullmatch(_plain(cell))):
        return content, value, 0
    content, value = read_cell(limit[2], mark)
    if content != "number" or math.isinf(value):
        return "text", math.nan, 0
    side = -1 if limit[1][0] in "<≤" else 1
    is_strict = limit[1] in ("<", ">")
    return content, math.nextafter(value, side * math.inf) if is_strict else value, side


def plural(content: Content) -> str:
    """What such values are called in a message."""
    return "text" if content == "text" or content is None else PLURALS[content]


def mixture(first: Content, second: Content) -> str:
    """The fault of a column that holds both."""
    return f"mixes {' and '.join(sorted((plural(first), plural(second))))}"
