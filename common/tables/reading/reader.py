"""From raw rows to batches, by the same rules for every source."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress
from typing import NamedTuple, cast

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Flags, Floats
from dkde.common.cells import Content, family, mixture, plural, read_cell
from dkde.common.columns import Kind, joint_kind
from dkde.common.dates import DateOrder, needs_order, proven_order
from dkde.common.errors import DataError
from dkde.common.labels import spelt_as
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables.reading import censoring
from dkde.common.tables.reading.column import Column, Named, Text, Typed, combinations, renamed
from dkde.common.tables.reading.conditions import compare_names, compare_values, is_tested_by_name
from dkde.common.tables.reading.conventions import Conventions
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.shard import Batch, Censored, rows_counted

# From so many distinct cells on, converting them in Arrow repays loading it.
_MANY_CELLS = 10_000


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
        holds = self._kinds.get(name) or self._prepared(name, column).content
        if is_tested_by_name(condition, column, holds):
            return compare_names(column, condition)
        return self._test_values(rows, condition)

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

    def _test_values(
        self, rows: RawRows, condition: Condition, holds: Content = None
    ) -> tuple[Flags, Flags]:
        column, (_, value) = rows.columns[condition.column], read_cell(condition.value, ".")
        if isinstance(column, Typed):
            value = column.rounded(value)
        numbers, sides = self._values(rows, condition.column, holds)
        return compare_values(numbers, sides, condition.comparison, value)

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
        column = self._prepared(name, rows.columns[name])
        holds = holds or family(self._kinds.get(name))
        if isinstance(column, Typed):
            return Values(self._read_typed(rows, name, column, holds))
        holds = holds or column.commonest("number", "timestamp", "duration") or "text"
        numbers, sides = self._read_text(rows, name, column, holds)
        if column.parsed is not None:
            parsed = self._read_typed(rows, name, column.parsed, holds)
            numbers = np.where(column.codes < 0, parsed, numbers)
        return Values(numbers, sides)

    def _prepared(self, name: str, column: Column) -> Column:
        """The column with the order of its dates, and with as little text left as is worthwhile."""
        if isinstance(column, Typed):
            return column
        column = self._in_order(name, column)
        if len(column.cells) >= _MANY_CELLS:
            from dkde.common.tables.reading.plain import with_plain_cells_parsed

            column = with_plain_cells_parsed(column)
        return column.parsed if column.parsed and len(column.cells) == 1 else column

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
