"""From columns to batches: the rules for values, conditions and labels, for files and frames."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from typing import cast

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Flags, Floats, Integers
from dkde.common.cells import Content, fault, is_missing, mixture, plural, read_cell
from dkde.common.columns import Kind, class_name, find_column, joint_kind
from dkde.common.errors import DataError
from dkde.common.labels import join_key
from dkde.common.protocol.selection import COMPARISONS, Condition, Selection
from dkde.common.tables.column import Column, Named, Text, Typed, family
from dkde.common.tables.conventions import Conventions
from dkde.common.tables.shard import Batch, rows_counted

_ADVICE = {
    "timestamp": "; write times as YYYY-MM-DD HH:MM:SS",
    "duration": " or times of day; write them as HH:MM:SS",
}


@dataclass(frozen=True)
class RawRows:
    """Rows of a table before conversion, under the names that a request gives the columns."""

    columns: Mapping[str, Column]
    positions: range | Integers  # in the table
    place: Callable[[int], str]  # says where a position is, for the table's owner

    def keep(self, wanted: Flags) -> "RawRows":
        """The rows for which `wanted` is true."""
        if wanted.all():
            return self
        rows = np.flatnonzero(wanted)
        old = self.positions
        positions = rows + old.start if isinstance(old, range) else old[rows]
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, positions=positions)


def position_of(name: str, names: Sequence[str], source: str | None = None) -> int:
    """The index of a column. The other columns' names go only in the error's private detail."""
    found = find_column(name, names)
    if found is not None and names.count(found) == 1:
        return names.index(found)
    detail = f"{source or 'the table'} has the columns {', '.join(map(repr, names))}"
    if found is None:
        raise DataError(f"there is no column {name!r}", detail)
    raise DataError(f"more than one column is named {name!r}; rename one of them", detail)


class Reader:
    """One pass over a shard. It remembers what each column holds and which classes it has met."""

    def __init__(
        self,
        selection: Selection,
        conventions: Conventions | None = None,
        whole_column: Callable[[str], Iterable[RawRows]] = lambda _: (),
    ) -> None:
        self._selection = selection
        self._conventions = conventions or Conventions()
        self._whole_column = whole_column
        self._kinds: dict[str, Kind] = {}
        self._classes: set[str] = set()

    def batch(self, rows: RawRows) -> Batch:
        """Apply the selection's conditions, and convert its values, weights and labels."""
        selection = self._selection
        unknown = None
        unfiltered = rows
        filtered = 0
        if selection.where:
            met, missing = zip(*(self.test(rows, each) for each in selection.where), strict=True)
            wanted = np.logical_and.reduce(np.logical_or(met, missing))
            rows, unknown = rows.keep(wanted), np.any(missing, axis=0)[wanted]
            filtered = self._rows_among(unfiltered, ~wanted)
        values = _side_by_side([self._numbers(rows, name) for name in selection.columns])
        if unknown is not None and unknown.any():
            values = np.where(unknown[:, None], np.nan, values)
        for name in selection.columns if rows is not unfiltered else ():
            self._look_for_durations(name, unfiltered.columns[name])
        kinds = tuple(self._kinds.get(name, "number") for name in selection.columns)
        weights = self._amounts(rows, selection.weights, "weights")
        counts = self._amounts(rows, selection.counts, "counts")
        if selection.label is None:
            return Batch(values, kinds, weights, counts=counts, filtered=filtered)
        labels, classes = self._labels(rows, selection.label_columns)
        return Batch(values, kinds, weights, labels, classes, counts, filtered)

    def test(self, rows: RawRows, condition: Condition) -> tuple[Flags, Flags]:
        """Which rows meet a condition, and which lack the value to tell."""
        name, compare = condition.column, COMPARISONS[condition.comparison]
        column = rows.columns[name]
        wanted, value = read_cell(condition.value, ".")
        holds = family(self._kinds.get(name) or column.content or wanted)
        equality = condition.comparison in ("=", "!=")
        if wanted in ("text", None):
            as_text = holds in ("text", None) or (equality and _may_be_names(column, holds))
            suits = as_text and not is_missing(condition.value)
        else:
            is_name = family(wanted) == "duration" and _has_text(column)
            as_text = equality and (holds == "text" or is_name or is_about_text(condition))
            suits = as_text or (family(wanted) == holds and not math.isnan(value))
        if not suits:
            raise DataError(_unsuited(condition, holds))
        if as_text:
            return compare_names(column, condition)
        numbers = self._numbers(rows, name)
        missing = np.isnan(numbers)
        value = column.rounded(value) if isinstance(column, Typed) else value
        return compare(numbers, value) & ~missing, missing

    def _rows_among(self, rows: RawRows, which: Flags) -> int:
        """How many rows these stand for. They are not used, so a bad count is no error."""
        if self._selection.counts is not None:
            with suppress(DataError):
                return int(
                    rows_counted(self._numbers(rows.keep(which), self._selection.counts)).sum()
                )
        return int(np.count_nonzero(which))

    def _amounts(self, rows: RawRows, name: str | None, purpose: str) -> Floats | None:
        if name is None:
            return None
        numbers = self._numbers(rows, name)
        if (kind := self._kinds.get(name, "number")) != "number":
            raise DataError(f"column {name!r} holds {plural(kind)}, which cannot be {purpose}")
        return numbers

    def _look_for_durations(self, name: str, column: Column) -> None:
        """A cell such as 25:30 makes its column one of durations, even if a condition drops it."""
        if self._kinds.get(name) != "clock" or not isinstance(column, Text):
            return
        if any(content == "duration" for content, _ in column.readings):
            self._kinds[name] = "duration"

    def _numbers(self, rows: RawRows, name: str) -> Floats:
        column = rows.columns[name]
        if isinstance(column, Typed):
            return self._read_typed(rows, name, column)
        commonest = self._kinds.get(name) or column.commonest("number", "timestamp", "duration")
        holds = family(commonest or "text")
        numbers = self._read_text(rows, name, column, holds)
        if column.parsed is None:
            return numbers
        return np.where(column.codes < 0, self._read_typed(rows, name, column.parsed), numbers)

    def _read_typed(self, rows: RawRows, name: str, column: Typed) -> Floats:
        numbers = column.numbers()
        # Missing values say nothing about what the column holds.
        if not len(numbers) or (math.isnan(numbers[0]) and np.isnan(numbers).all()):
            return numbers
        if family(self._kinds.get(name, column.content)) == family(column.content):
            self._learn(name, column.content)
            return numbers
        first = rows.positions[int(np.isnan(numbers).argmin())]
        problem = f"column {name!r} {mixture(self._kinds[name], column.content)}"
        raise DataError(problem, rows.place(first))

    def _read_text(self, rows: RawRows, name: str, column: Text, holds: Content) -> Floats:
        contents, values = zip(*column.readings, strict=True)
        numbers = np.array(values)
        readable = np.array([family(each) == holds for each in contents]) & ~np.isnan(numbers)
        faulty = np.array([each is not None for each in contents]) & ~readable
        if faulty.any():
            bad = np.flatnonzero(faulty[column.codes])
            cell = column.cells[column.codes[bad[0]]]
            others = f", and {len(bad) - 1:,} more cells" if len(bad) > 1 else ""
            detail = f"{rows.place(rows.positions[bad[0]])}: {cell[:200]!r}{others}"
            raise DataError(f"column {name!r} {fault(cell, column.mark, holds)}", detail)
        for content in dict.fromkeys(compress(contents, readable.tolist())):
            self._learn(name, cast(Kind, content))
        return numbers[column.codes]

    def _learn(self, name: str, kind: Kind) -> None:
        """Record that a column holds values of this kind too."""
        held = self._kinds.get(name, kind)
        if (joint := joint_kind(held, kind)) is None:
            raise DataError(f"column {name!r} {mixture(held, kind)}")
        self._kinds[name] = joint

    def _labels(self, rows: RawRows, labels: Sequence[str]) -> tuple[Integers, tuple[str, ...]]:
        codes, names = combinations([rows.columns[name].names() for name in labels])
        # Declared classes are few, and the caller leaves out the rows of any other.
        if not self._selection.classes:
            self._classes.update(names)
        limits.require_few(", ".join(labels), len(self._classes), "classes")
        return codes, tuple(names)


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


def compare_names(column: Column, condition: Condition) -> tuple[Flags, Flags]:
    """Which rows meet a condition when values are compared as class names, and which lack one."""
    codes, names = column.names()
    compare, target = COMPARISONS[condition.comparison], class_name(condition.value)
    # A missing value's code is -1, which picks the final False.
    return np.array([*(compare(name, target) for name in names), False])[codes], codes < 0


def is_about_text(condition: Condition) -> bool:
    """True if the condition's value is text, or a whole number too long for a float."""
    content, value = read_cell(condition.value, ".")
    is_long = condition.value.strip().removeprefix("-").isdecimal() and abs(value) >= 2**53
    return content in ("text", None) or (is_long and condition.comparison in ("=", "!="))


def _has_text(column: Column) -> bool:
    return isinstance(column, Text) and column.votes["text"] > 0


def _may_be_names(column: Column, holds: Content) -> bool:
    """Whether the cells could be names, as 24h and 48h are beside `control`."""
    return _has_text(column) or (holds == "duration" and isinstance(column, Text))


def _unsuited(condition: Condition, holds: Content) -> str:
    """The message for a condition that cannot be tested on a column that `holds` this."""
    start = f"the condition {str(condition)!r}"
    if holds is None or is_missing(condition.value):
        return f"{start} compares with a missing value, which no row can meet"
    advice = _ADVICE.get(holds, "")
    return f"{start} does not suit column {condition.column!r}, which holds {plural(holds)}{advice}"


def _side_by_side(columns: Sequence[Floats]) -> Floats:
    """The columns as one (n, d) array, which is a view if they lie evenly spaced in one array."""
    first = columns[0]
    if len(columns) == 1:
        return first[:, None]
    if first.base is not None and all(
        column.base is first.base and column.strides == first.strides for column in columns
    ):
        starts = [column.ctypes.data for column in columns]
        step = starts[1] - starts[0]
        if all(start == starts[0] + index * step for index, start in enumerate(starts)):
            shape, strides = (len(first), len(columns)), (first.strides[0], step)
            return np.lib.stride_tricks.as_strided(first, shape, strides)
    return np.array(columns).T
