"""A shard with further columns, which the caller gave as arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from dkde.common.errors import DataError
from dkde.common.protocol.selection import Selection
from dkde.common.tables.memory import column_of
from dkde.common.tables.reader import RawRows, Reader
from dkde.common.tables.table import RawShard, Use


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
            added = {name: column_of(name, each[start:stop]) for name, each in self.arrays.items()}
            yield replace(rows, columns={**rows.columns, **added})
            start = stop
