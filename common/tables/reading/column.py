"""Consecutive values of one column, held as numbers, times or text."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Flags, Floats, Integers
from dkde.common.cells import Content, family, is_missing, read_cell, read_value
from dkde.common.columns import Kind, class_name
from dkde.common.dates import DateOrder
from dkde.common.durations import clock_text, in_days
from dkde.common.errors import DataError
from dkde.common.labels import folded, join_key

# What a column is wanted for: its numbers or times, its text, or a test for equality with a
# number, which needs the text only if the column has any.
Use = Literal["values", "text", "equality"]
# For each row, a position among the names that follow, or -1 if its value is missing.
Named = tuple[Integers, list[str]]


def renamed(codes: Integers, names: Sequence[str | None]) -> Named:
    """Rows under new `names`, of which equal ones become one, and None is missing."""
    distinct: dict[str, int] = {}
    new = [-1 if name is None else distinct.setdefault(name, len(distinct)) for name in names]
    return np.array([*new, -1])[codes], list(distinct)


def combinations(labels: Sequence[Named]) -> Named:
    """The combinations of values that occur. A row that misses any label has none."""
    if len(labels) == 1:
        return labels[0]
    complete = np.flatnonzero(np.logical_and.reduce([codes >= 0 for codes, _ in labels]))
    joint = firsts = np.zeros(len(complete), np.int64)
    for codes, names in labels:
        pairs = joint * len(names) + codes[complete]
        _, firsts, joint = np.unique(pairs, return_index=True, return_inverse=True)
    keys = [join_key(names[codes[row]] for codes, names in labels) for row in complete[firsts]]
    combined = np.full(len(labels[0][0]), -1)
    combined[complete] = joint
    return combined, keys


@dataclass(frozen=True)
class Typed:
    """Numbers, booleans, datetime64 or timedelta64 values. The `absent` ones are missing."""

    values: NDArray[Any]
    absent: Flags | None = None
    since_midnight: bool = False  # whether timedelta64 values are times of day
    labels: Mapping[float, str] | None = None  # the names of codes, as Stata and SPSS keep them

    @property
    def content(self) -> Kind:
        """Whether the values are numbers, or which kind of time."""
        if self.values.dtype.kind == "m":
            return "time_of_day" if self.since_midnight else "duration"
        if self.values.dtype.kind != "M":
            return "number"
        unit, _ = np.datetime_data(self.values.dtype)
        return "date" if unit in ("Y", "M", "W", "D") else "timestamp"

    def take(self, rows: Integers) -> "Typed":
        """The values at these positions."""
        absent = None if self.absent is None else self.absent[rows]
        return replace(self, values=self.values[rows], absent=absent)

    def without(self, markers: Sequence[str], mark: str | None = None) -> "Typed":
        """The column in which values equal to any of the `markers` are missing."""
        numbers = self.numbers()
        absent = np.isnan(numbers)
        for marker in markers:
            absent |= numbers == self.rounded(_marker_value(marker, mark))
        wanted = {folded(class_name(marker)) for marker in markers}
        for code, label in (self.labels or {}).items():
            if folded(class_name(label)) in wanted:
                absent |= numbers == self.rounded(code)
        return replace(self, absent=absent)

    def rounded(self, number: float) -> float:
        """`number` as this column would store it, so that 0.1 equals a float32's 0.1."""
        if self.values.dtype.kind != "f":
            return number
        with np.errstate(over="ignore"):
            return float(self.values.dtype.type(number))

    def numbers(self) -> Floats:
        """The values as floats, with times in days since 1970 and NaN where missing."""
        if self.values.dtype.kind == "M":
            since_epoch = self.values.astype("M8[us]") - np.datetime64(0, "us")
            numbers = since_epoch / np.timedelta64(1, "D")
        elif self.values.dtype.kind == "m":
            numbers = in_days(self.values)
        else:
            numbers = self.values.astype(np.float64, copy=False)
        return numbers if self.absent is None else np.where(self.absent, np.nan, numbers)

    def names(self) -> Named:
        """The values as class names: each row's code, and the distinct names."""
        present = ~np.isnan(self.numbers())
        distinct = np.unique(self.values[present])
        codes = np.where(present, np.searchsorted(distinct, self.values), -1)
        if distinct.dtype.kind == "m":
            return codes, [clock_text(days, decimals=9) for days in in_days(distinct).tolist()]
        if distinct.dtype.kind == "f":
            # Otherwise one row's -0.0 could stand for every 0.0.
            distinct = distinct + 0
        if not self.labels:
            return codes, [class_name(value) for value in distinct]
        return renamed(codes, [class_name(self.labels.get(float(v)) or v) for v in distinct])


@dataclass(frozen=True)
class Text:
    """Rows as positions among distinct `cells`, so that each spelling is read once.

    The last cell is the empty one, and -1 is its position. Such a row is missing, unless its value
    is among those that are already `parsed`.
    """

    codes: Integers
    cells: Sequence[str]
    mark: str | None = "."
    markers: Sequence[str] = ()
    parsed: Typed | None = None
    order: DateOrder | None = None

    @cached_property
    def readings(self) -> list[tuple[Content, float, int]]:
        """What each of the cells holds, its value, and its side of any detection limit."""
        return [
            (None, math.nan, 0) if self.is_marked(cell) else read_value(cell, self.mark, self.order)
            for cell in self.cells
        ]

    @cached_property
    def counts(self) -> list[int]:
        """How many rows hold each of the cells. None is counted for the last."""
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.cells)).tolist()

    @cached_property
    def votes(self) -> Counter[Content]:
        """How many rows hold numbers, times and text."""
        votes: Counter[Content] = Counter()
        for (content, _, _), count in zip(self.readings, self.counts, strict=True):
            votes[family(content)] += count
        if self.parsed:
            votes[family(self.parsed.content)] += int((~np.isnan(self.parsed.numbers())).sum())
        return votes

    def commonest(self, *contents: Content) -> Content:
        """The one of `contents` that most rows hold, or None if no row holds any."""
        winner = max(contents, key=self.votes.__getitem__)
        return winner if self.votes[winner] else None

    @property
    def content(self) -> Content:
        """What most rows hold, so that one stray cell does not decide."""
        return self.commonest("number", "timestamp", "duration", "text")

    def take(self, rows: Integers) -> "Text":
        """The values at these positions, with only the cells that they use."""
        codes = self.codes[rows]
        used = np.zeros(len(self.cells), bool)
        used[codes] = used[-1] = True
        positions = np.cumsum(used) - 1
        positions[-1] = -1
        cells = [self.cells[code] for code in np.flatnonzero(used).tolist()]
        parsed = self.parsed.take(rows) if self.parsed else None
        return replace(self, codes=positions[codes], cells=cells, parsed=parsed)

    def without(self, markers: Sequence[str]) -> "Text":
        """The column in which cells that match any of the `markers` are missing."""
        parsed = self.parsed.without(markers, self.mark) if self.parsed else None
        return replace(self, markers=markers, parsed=parsed)

    def names(self) -> Named:
        """The values as class names: each row's code, and the distinct names."""
        assert self.parsed is None, "a column that is wanted for its text is not parsed"
        return renamed(self.codes, list(map(self._name, self.cells)))

    def _name(self, cell: str) -> str | None:
        if is_missing(cell) or self.is_marked(cell):
            return None
        if self.mark == "," and "," in cell:
            _, value = read_cell(cell, ",")
            if not math.isnan(value):
                return class_name(value)
        return class_name(cell)

    def is_marked(self, cell: str) -> bool:
        """Whether a cell is one of the operator's spellings of a missing value."""
        if not self.markers:
            return False
        spellings, values = self._marked
        value = read_cell(cell, self.mark, self.order)[1]
        return cell.strip().casefold() in spellings or (value in values and not math.isnan(value))

    @cached_property
    def _marked(self) -> tuple[set[str], set[float]]:
        values = {_marker_value(marker, self.mark) for marker in self.markers}
        return {marker.strip().casefold() for marker in self.markers}, values


def _marker_value(marker: str, mark: str | None) -> float:
    """A marker may have either decimal mark. The column's decides only 1,234."""
    value = read_cell(marker, "." if "." in marker else None)[1]
    return read_cell(marker, mark)[1] if math.isnan(value) else value


Column = Typed | Text


def from_numpy(name: str, array: NDArray[Any]) -> Column:
    """Convert a numpy array, which may be masked. `name` is used only in errors."""
    absent = np.ma.getmaskarray(array) if hasattr(array, "mask") else None
    values = np.asarray(array)
    if values.dtype.kind in "biufmM":
        return Typed(values, absent)
    if values.dtype.kind not in "OUST":
        raise DataError(f"column {name!r} holds {values.dtype}, not real numbers, times or text")
    items = (values.astype("T") if values.dtype.kind == "S" else values).tolist()
    if values.dtype.kind == "O" and (durations := _durations(items)):
        return replace(durations, absent=absent)
    positions: dict[str, int] = {}
    codes = np.array(
        [-1 if item is None else positions.setdefault(str(item), len(positions)) for item in items],
        np.int64,
    )
    column = Text(codes, [*positions, ""])
    if absent is None:
        return column
    codes[absent] = -1
    return column.take(np.arange(len(codes)))


def _durations(items: list[Any]) -> Typed | None:
    """Python's times of day or timedeltas, whose text would not tell the one from the other."""
    present = (item for item in items if not _is_absent(item))
    first = next(present, None)
    kind = time if isinstance(first, time) else timedelta
    for item in chain([first], present):
        if not isinstance(item, kind) or getattr(item, "tzinfo", None):
            return None
    spans = [_as_span(item) if isinstance(item, kind) else None for item in items]
    return Typed(np.array(spans, "m8[us]"), since_midnight=kind is time)


def _as_span(item: Any) -> timedelta:
    return datetime.combine(datetime.min, item) - datetime.min if isinstance(item, time) else item


def _is_absent(item: object) -> bool:
    return item is None or is_missing(str(item))
