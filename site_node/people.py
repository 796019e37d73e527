"""A shard in which each person has only a few rows, so that noise can hide all of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dkde.common.arrays import Flags, Integers
from dkde.common.labels import folded
from dkde.common.protocol.selection import Selection
from dkde.common.tables.raw_shard import RawShard, uses_of
from dkde.common.tables.shard import Batch, Shard
from dkde.site_node.rows import unusable


@dataclass(frozen=True)
class PeopleShard(Shard):
    """Of each value of the column `person`, the first `cap` rows that a selection can use.

    Which rows are kept depends on that person's rows alone, so adding or removing a person changes
    no one else's. A row without a person is left out. Reading is always lenient.
    """

    base: RawShard
    person: str
    cap: int

    @property
    def may_change(self) -> bool:
        return self.base.may_change

    def columns(self) -> tuple[str, ...]:
        return self.base.columns()

    def count_rows(self) -> int:
        return self.base.count_rows()

    def read(self, selection: Selection, *, lenient: bool = False) -> Iterator[Batch]:
        reader, seen = self.base.reader(selection, lenient=True), Counter[str]()
        for rows in self.base.raw_rows({**uses_of(selection), self.person: "text"}, lenient=True):
            batch, (codes, names) = reader.batch(rows), rows.columns[self.person].names()
            kept = self._within_cap(np.where(unusable(batch, selection), -1, codes), names, seen)
            yield replace(batch, values=np.where(kept[:, None], batch.values, np.nan))

    def _within_cap(self, codes: Integers, names: list[str], seen: Counter[str]) -> Flags:
        """Which rows to keep, given the rows `seen` so far, to which these are added."""
        kept, people = np.zeros(len(codes), bool), list(map(folded, names))
        for row, code in enumerate(codes.tolist()):
            if code >= 0:
                seen[people[code]] += 1
                kept[row] = seen[people[code]] <= self.cap
        return kept
