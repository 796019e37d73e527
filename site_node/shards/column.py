"""A stretch of one column, held as numbers, times or text."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats, Integers
from dkde.common.columns import Kind, class_name
from dkde.common.errors import DataError
from dkde.site_node.shards.cells import Content, is_missing, read_cell

Flags = NDArray[np.bool_]
# For each row, a position among the names that follow, or -1 if its value is missing.
Named = tuple[Integers, list[str]]

# Cells that vote on what a column of text holds.
_VOTERS = 1_000


def family(content: Content) -> Content:
    """Dates and timestamps may be mixed, so both count as timestamps."""
    return "timestamp" if content == "date" else content


@dataclass(frozen=True)
class Typed:
    """Numbers, booleans or datetime64 values, of which the `absent` ones are missing."""

    values: NDArray[Any]
    absent: Flags | None = None

    @property
    def content(self) -> Kind:
        if self.values.dtype.kind != "M":
            return "number"
        unit, _ = np.datetime_data(self.values.dtype)
        return "date" if unit in ("Y", "M", "W", "D") else "timestamp"

    def take(self, rows: Integers) -> "Typed":
        return Typed(self.values[rows], None if self.absent is None else self.absent[rows])

    def without(self, markers: Sequence[str]) -> "Typed":
        numbers = self.numbers()
        absent = np.isnan(numbers)
        for marker in markers:
            absent |= numbers == self.rounded(read_cell(marker, None)[1])
            absent |= numbers == self.rounded(read_cell(marker, ".")[1])
        return replace(self, absent=absent)

    def rounded(self, number: float) -> float:
        """`number` as this column would store it, so that 0.1 equals a float32's 0.1."""
        with np.errstate(over="ignore"):
            return (
                float(self.values.dtype.type(number)) if self.values.dtype.kind == "f" else number
            )

    def numbers(self) -> Floats:
        if self.values.dtype.kind == "M":
            numbers = (self.values.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(
                1, "D"
            )
        else:
            numbers = self.values.astype(np.float64, copy=False)
        return numbers if self.absent is None else np.where(self.absent, np.nan, numbers)

    def names(self) -> Named:
        present = ~np.isnan(self.numbers())
        distinct = np.unique(self.values[present])
        codes = np.where(present, np.searchsorted(distinct, self.values), -1)
        return codes, [class_name(value) for value in distinct]


@dataclass(frozen=True)
class Text:
    """Rows as positions among distinct `cells`, so that each spelling is read once.

    The last cell is the empty one, and -1 is its position.
    """

    codes: Integers
    cells: Sequence[str]
    mark: str | None = "."
    markers: Sequence[str] = ()

    @cached_property
    def content(self) -> Content:
        """What most of the first cells hold, so that one stray cell does not decide."""
        votes: Counter[Content] = Counter()
        for cell in self.cells:
            if content := self.read(cell)[0]:
                votes[family(content)] += 1
                if votes.total() == _VOTERS:
                    break
        return max(("number", "timestamp", "text"), key=votes.__getitem__) if votes else None

    @cached_property
    def _marked(self) -> set[str | float]:
        numbers = {read_cell(each, mark)[1] for each in self.markers for mark in (None, self.mark)}
        spellings = {marker.strip().casefold() for marker in self.markers}
        return spellings | {number for number in numbers if not math.isnan(number)}

    def read(self, cell: str) -> tuple[Content, float]:
        content, value = read_cell(cell, self.mark)
        if self.markers and (value in self._marked or cell.strip().casefold() in self._marked):
            return None, math.nan
        return content, value

    def take(self, rows: Integers) -> "Text":
        codes = self.codes[rows]
        used = np.zeros(len(self.cells), bool)
        used[codes] = used[-1] = True
        positions = np.cumsum(used) - 1
        positions[-1] = -1
        cells = [self.cells[code] for code in np.flatnonzero(used).tolist()]
        return replace(self, codes=positions[codes], cells=cells)

    def without(self, markers: Sequence[str]) -> "Text":
        return replace(self, markers=markers)

    def names(self) -> Named:
        names: dict[str, int] = {}
        positions = [
            -1 if name is None else names.setdefault(name, len(names))
            for name in map(self._name, self.cells)
        ]
        return np.array(positions)[self.codes], list(names)

    def _name(self, cell: str) -> str | None:
        content, value = self.read(cell) if self.markers or "," in cell else ("text", math.nan)
        if is_missing(cell) or (content is None and self._is_marked(cell)):
            return None
        return class_name(value if content == "number" and "," in cell and value == value else cell)

    def _is_marked(self, cell: str) -> bool:
        return not self._marked.isdisjoint((cell.strip().casefold(), read_cell(cell, self.mark)[1]))


Column = Typed | Text


def from_numpy(name: str, array: NDArray[Any]) -> Column:
    absent = np.ma.getmaskarray(array) if hasattr(array, "mask") else None
    values = np.asarray(array)
    if values.dtype.kind in "biufM":
        return Typed(values, absent)
    if values.dtype.kind not in "OUST":
        raise DataError(f"column {name!r} holds {values.dtype}, not real numbers, times or text")
    items = (values.astype("T") if values.dtype.kind == "S" else values).tolist()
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
