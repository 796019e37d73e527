"""Columns that are already in memory: a whole table, or some more beside another shard's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dkde.common.errors import DataError
from dkde.common.protocol.selection import Selection
from dkde.common.tables.raw_shard import RawShard
from dkde.common.tables.reading.column import Column, Use, from_numpy
from dkde.common.tables.reading.raw_rows import RawRows, position_of
from dkde.common.tables.reading.reader import Reader
from dkde.common.tables.shard import BATCH_VALUES


class MemoryShard(RawShard):
    """Named columns of one length. `fetch` gives a numpy or Arrow array by its position."""

    may_change = False

    def __init__(self, names: Sequence[str], length: int, fetch: Callable[[int], Any]) -> None:
        self._names = tuple(names)
        self._length = length
        self._fetch = fetch

    def columns(self) -> tuple[str, ...]:
        return self._names

    def count_rows(self) -> int:
        return self._length

    def arrays(self) -> list[Any]:
        """Every column, as a numpy or Arrow array."""
        return [self._fetch(position) for position in range(len(self._names))]

    def raw_rows(self, uses: Mapping[str, Use], lenient: bool) -> Iterator[RawRows]:
        arrays = {name: self._fetch(position_of(name, self._names)) for name in uses}
        markers = {name: self._markers(name) for name in uses}
        size = BATCH_VALUES // len(arrays)
        for start in range(0, self._length, size):
            stop = min(start + size, self._length)
            columns = {name: _column_of(name, array[start:stop]) for name, array in arrays.items()}
            columns |= {name: columns[name].without(own) for name, own in markers.items() if own}
            yield RawRows(columns, range(start, stop), "row at position {}".format)

    def _markers(self, column: str) -> list[str]:
        """The values that are declared to mean "missing" in a column."""
        return [
            value
            for name, values in self.conventions.missing.items()
            if position_of(name, self._names) == position_of(column, self._names)
            for value in values
        ]


@dataclass(frozen=True)
class ExtendedShard(RawShard):
    """The columns of `base`, and numpy or Arrow `arrays` that have a value for each of its rows."""

    base: RawShard
    arrays: Mapping[str, Any]

    @property
    def may_change(self) -> bool:
        return self.base.may_change

    def reader(self, selection: Selection, lenient: bool) -> Reader:
        return self.base.reader(selection, lenient)

    def columns(self) -> tuple[str, ...]:
        return (*self.base.columns(), *self.arrays)

    def count_rows(self) -> int:
        return self.base.count_rows()

    def raw_rows(self, uses: Mapping[str, Use], lenient: bool) -> Iterator[RawRows]:
        own = {name: use for name, use in uses.items() if name not in self.arrays}
        start = 0
        for rows in self.base.raw_rows(own or {self.base.columns()[0]: "text"}, lenient):
            stop = start + len(rows.positions)
            if any(len(array) < stop for array in self.arrays.values()):
                raise DataError("a file has grown since its rows were counted; fit again")
            added = {name: _column_of(name, each[start:stop]) for name, each in self.arrays.items()}
            yield replace(rows, columns={**rows.columns, **added})
            start = stop


def _column_of(name: str, array: Any) -> Column:
    """Convert a numpy or Arrow array. `name` is used only in errors."""
    if isinstance(array, np.ndarray):
        return from_numpy(name, array)
    from dkde.common.tables.reading.arrow import from_arrow

    return from_arrow(name, array)
