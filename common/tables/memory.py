"""A table that is already in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dkde.common.tables.column import Column, from_numpy
from dkde.common.tables.reader import RawRows, position_of
from dkde.common.tables.shard import BATCH_VALUES
from dkde.common.tables.table import RawShard, Use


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
            columns = {name: column_of(name, array[start:stop]) for name, array in arrays.items()}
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


def column_of(name: str, array: Any) -> Column:
    """Convert a numpy or Arrow array. `name` is used only in errors."""
    if isinstance(array, np.ndarray):
        return from_numpy(name, array)
    from dkde.common.tables.arrow import from_arrow

    return from_arrow(name, array)
