"""Rows as a table gives them, before any rule is applied."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dkde.common.arrays import Flags, Integers
from dkde.common.columns import find_column
from dkde.common.errors import DataError
from dkde.common.tables.reading.column import Column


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
