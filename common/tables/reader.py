"""From columns to batches: the rules for values, conditions and labels, for files and frames."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import NamedTuple, cast

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Flags, Floats, Integers
from dkde.common.cells import Content, family, is_missing, mixture, plural, read_cell
from dkde.common.columns import Kind, class_name, find_column, joint_kind
from dkde.common.dates import DateOrder, needs_order, proven_order
from dkde.common.errors import DataError
from dkde.common.labels import folded, join_key, spelt_as
from dkde.common.protocol.selection import COMPARISONS, Condition, Selection
from dkde.common.tables import censoring
from dkde.common.tables.column import Column, Named, Text, Typed, renamed
from dkde.common.tables.conventions import Conventions
from dkde.common.tables.shard import Batch, Censored, rows_counted

# From so many distinct cells on, converting them in Arrow repays loading it.
_MANY_CELLS = 10_000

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


class Values(NamedTuple):
    """A column as floats, with NaN where it is missing."""

    numbers: Floats
    sides: Floats | None = None  # of their detection limits; None if every value was measured


class Reader:
    """One pass over a shard. It remembers what each column holds and which classes it has met.

    `whole_column` reads one column of the whole table, in case a later cell settles an earlier.
    """

    def __init__(
        self,
        selection: Selection,
        conventions: Conventions,
        whole_column: Callable[[str], Iterable[RawRows]] = lambda _: (),
    ) -> None:
        self._selection = selection
        self._conventions = conventions
        self._whole_column = whole_column
        self._kinds: dict[str, Kind] = {}
        self._orders: dict[str, DateOrder | None] = {}
        self._classes: set[str] = set()

    def batch(self, rows: RawRows) -> Batch:
        """Apply the selection's conditions, and convert its values, weights and labels."""
        selection = self._selection
        unknown = np.zeros(0, bool)
        unfiltered = rows
        filtered = 0
        if selection.where:
            met, missing = zip(*(self.test(rows, each) for each in selection.where), strict=True)
            wanted = np.logical_and.reduce(np.logical_or(met, missing))
            rows, unknown = rows.keep(wanted), np.any(missing, axis=0)[wanted]
            filtered = self._rows_among(unfiltered, ~wanted)
        columns = [self._values(rows, name) for name in selection.columns]
        for name in selection.columns if rows is not unfiltered else ():
            self._look_for_durations(name, unfiltered.columns[name])
        kinds = tuple(self._kinds.get(name, "number") for name in selection.columns)
        batch = self._assemble(rows, columns, kinds, unknown)
        # Declared classes are few, and the caller leaves out the rows of any other.
        if not selection.classes:
            self._classes.update(batch.classes)
            limits.require_few(", ".join(selection.label_columns), len(self._classes), "classes")
        return censoring.spread(replace(batch, filtered=filtered), selection)

    def test(self, rows: RawRows, condition: Condition) -> tuple[Flags, Flags]:
        """Which rows meet a condition, and which lack the value to tell."""
        name = condition.column
        column = rows.columns[name]
        wanted, value = read_cell(condition.value, ".")
        holds = family(self._kinds.get(name) or self._content(name, column) or wanted)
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
        return compare_values(column, self._values(rows, name), condition)

    def readings(self, name: str, column: Text) -> Sequence[tuple[Content, float, int]]:
        """How each distinct cell of a column is read, as in `Text.readings`."""
        return self._readings(self._in_order(name, column))

    def _assemble(
        self, rows: RawRows, columns: Sequence[Values], kinds: tuple[Kind, ...], unusable: Flags
    ) -> Batch:
        """The batch of these columns, in which the `unusable` rows have no values."""
        selection = self._selection
        values = _side_by_side([column.numbers for column in columns])
        if unusable.any():
            values = np.where(unusable[:, None], np.nan, values)
        censored = None
        if any(column.sides is not None for column in columns):
            sides = [np.zeros(len(values)) if own is None else own for _, own in columns]
            censored = Censored(values, np.array(sides).T)
        weights = self._amounts(rows, selection.weights, "weights")
        counts = self._amounts(rows, selection.counts, "counts")
        labels, classes = self._labels(rows) if selection.label else (None, [])
        return Batch(values, kinds, weights, labels, tuple(classes), counts, censored=censored)

    def _content(self, name: str, column: Column) -> Content:
        if isinstance(column, Typed):
            return column.content
        return _in_bulk(self._in_order(name, column)).content

    def _labels(self, rows: RawRows) -> Named:
        selection = self._selection
        codes, names = combinations([rows.columns[c].names() for c in selection.label_columns])
        known = selection.known_spellings
        return renamed(codes, spelt_as(names, known)) if known else (codes, names)

    def _rows_among(self, rows: RawRows, which: Flags) -> int:
        """How many rows these stand for. They are not used, so a bad count is no error."""
        with suppress(DataError):
            if name := self._selection.counts:
                return int(rows_counted(self._values(rows.keep(which), name).numbers).sum())
        return int(np.count_nonzero(which))

    def _amounts(self, rows: RawRows, name: str | None, purpose: str) -> Floats | None:
        if name is None:
            return None
        numbers, sides = self._values(rows, name)
        if (kind := self._kinds.get(name, "number")) != "number":
            raise DataError(f"column {name!r} holds {plural(kind)}, which cannot be {purpose}")
        if sides is None:
            return numbers
        problem = f"column {name!r} has values beyond a limit, which cannot be {purpose}"
        self._reject(problem, rows.place(rows.positions[int(np.flatnonzero(sides)[0])]))
        return np.where(sides == 0, numbers, np.nan)

    def _look_for_durations(self, name: str, column: Column) -> None:
        """A cell such as 25:30 makes its column one of durations, even if a condition drops it."""
        if self._kinds.get(name) != "clock" or not isinstance(column, Text):
            return
        if any(content == "duration" for content, _, _ in column.readings):
            self._kinds[name] = "duration"

    def _values(self, rows: RawRows, name: str, holds: Content = None) -> Values:
        """A column's values, of the family that it `holds`. By default its cells show which."""
        column = rows.columns[name]
        holds = holds or family(self._kinds.get(name))
        if isinstance(column, Typed):
            return Values(self._read_typed(rows, name, column, holds))
        column = _in_bulk(self._in_order(name, column))
        holds = holds or column.commonest("number", "timestamp", "duration") or "text"
        numbers, sides = self._read_text(rows, name, column, holds)
        if column.parsed is not None:
            parsed = self._read_typed(rows, name, column.parsed, holds)
            numbers = np.where(column.codes < 0, parsed, numbers)
        return Values(numbers, sides)

    def _read_typed(self, rows: RawRows, name: str, column: Typed, holds: Content) -> Floats:
        numbers = column.numbers()
        # Missing values say nothing about what the column holds.
        if not len(numbers) or (math.isnan(numbers[0]) and np.isnan(numbers).all()):
            return numbers
        if holds in (None, family(column.content)):
            self._learn(name, column.content)
            return numbers
        first = rows.positions[int(np.isnan(numbers).argmin())]
        self._reject(f"column {name!r} {mixture(holds, column.content)}", rows.place(first))
        return np.full(len(numbers), np.nan)

    def _read_text(self, rows: RawRows, name: str, column: Text, holds: Content) -> Values:
        contents, values, signs = zip(*self._readings(column), strict=True)
        readable = np.array([family(each) == holds for each in contents]) & ~np.isnan(values)
        faulty = np.array([each is not None for each in contents]) & ~readable
        if faulty.any() and len(bad := np.flatnonzero(faulty[column.codes])):
            cell = column.cells[column.codes[bad[0]]]
            others = f", and {len(bad) - 1:,} more cells" if len(bad) > 1 else ""
            detail = f"{rows.place(rows.positions[bad[0]])}: {cell[:200]!r}{others}"
            fault = self._conventions.fault(cell, column.mark, holds)
            self._reject(f"column {name!r} {fault}", detail)
        for content in dict.fromkeys(compress(contents, readable.tolist())):
            self._learn(name, cast(Kind, content))
        numbers, sides = np.where(readable, values, np.nan), np.where(readable, signs, 0.0)
        return Values(numbers[column.codes], sides[column.codes] if sides.any() else None)

    def _in_order(self, name: str, column: Text) -> Text:
        """The column with the order of its dates, which any cell of the table may prove."""
        if name not in self._orders and any(map(needs_order, column.cells)):
            later = (rows.columns[name] for rows in self._whole_column(name))
            texts = (each for each in chain([column], later) if isinstance(each, Text))
            cells = (cell for each in texts for cell in each.cells if not each.is_marked(cell))
            self._orders[name] = self._conventions.date_order or proven_order(cells)
        order = self._orders.get(name)
        return replace(column, order=order) if order else column

    def _readings(self, column: Text) -> Sequence[tuple[Content, float, int]]:
        return column.readings

    def _reject(self, problem: str, detail: str) -> None:
        """Deal with cells that cannot be used. If this returns, they count as missing."""
        raise DataError(problem, detail)

    def _learn(self, name: str, kind: Kind) -> None:
        """Record that a column holds values of this kind too."""
        held = self._kinds.get(name, kind)
        if (joint := joint_kind(held, kind)) is None:
            raise DataError(f"column {name!r} {mixture(held, kind)}")
        self._kinds[name] = joint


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
    value = condition.value
    if isinstance(column, Typed) and column.labels:
        value = column.labels.get(read_cell(value, ".")[1]) or value
    compare, target = COMPARISONS[condition.comparison], folded(class_name(value))
    # A missing value's code is -1, which picks the final False.
    return np.array([*(compare(folded(name), target) for name in names), False])[codes], codes < 0


def compare_values(column: Column, values: Values, condition: Condition) -> tuple[Flags, Flags]:
    """Which of a column's `values` meet a condition on numbers or times, and which cannot tell."""
    _, value = read_cell(condition.value, ".")
    value = column.rounded(value) if isinstance(column, Typed) else value
    return censoring.compare(*values, condition.comparison, value)


def is_about_text(condition: Condition) -> bool:
    """True if the condition's value is text, or a whole number too long for a float."""
    content, value = read_cell(condition.value, ".")
    is_long = condition.value.strip().removeprefix("-").isdecimal() and abs(value) >= 2**53
    return content in ("text", None) or (is_long and condition.comparison in ("=", "!="))


def _in_bulk(column: Text) -> Text:
    if len(column.cells) < _MANY_CELLS:
        return column
    from dkde.common.tables.bulk import converted

    return converted(column)


def _has_text(column: Column) -> bool:
    return isinstance(column, Text) and column.votes["text"] > 0


def _may_be_names(column: Column, holds: Content) -> bool:
    """Whether the cells could be names, as 24h and 48h, or <5 and >65, can be."""
    if isinstance(column, Typed):
        return bool(column.labels)
    return _has_text(column) or holds == "duration" or any(side for _, _, side in column.readings)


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
