"""What a site would make of its own rows. It quotes cells, so it is only for the operator."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, cast

import numpy as np

from dkde.common.cells import Content, family, is_missing, mixture
from dkde.common.columns import Kind, joint_kind
from dkde.common.errors import DataError
from dkde.common.protocol.selection import Selection
from dkde.common.tables.reading.column import Column, Text, Typed, Use
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.source_shard import SourceShard


@dataclass
class ColumnContents:
    """How many of a column's cells hold each thing."""

    name: str
    declared: Content = None  # by a private site's --read
    readable: Counter[Content] = field(default_factory=Counter)
    invalid: Counter[Content] = field(default_factory=Counter)  # such as the date 2024-02-30
    empty: int = 0
    placeholders: int = 0  # such as "none", which is missing among numbers but could be a class
    problem: str | None = None  # why the column cannot be read at all

    @property
    def holds(self) -> Content:
        """The family that is declared, or else that most cells belong to."""
        votes = Counter[Content]()
        for content, count in (self.readable + self.invalid).items():
            votes[family(content)] += count
        return self.declared or max(votes, key=votes.__getitem__, default=None)

    @property
    def kind(self) -> Content:
        """What a fit would take the column for."""
        kinds = [cast(Kind, each) for each in +self.readable if family(each) == self.holds]
        if self.holds == "text" or not kinds:
            return self.holds
        return reduce(lambda first, second: joint_kind(first, second) or "duration", kinds)

    @property
    def values(self) -> int:
        """The number of cells that can be used."""
        if self.holds == "text":
            return self.readable.total() + self.invalid.total() + self.placeholders
        return sum(count for each, count in self.readable.items() if family(each) == self.holds)

    @property
    def missing(self) -> int:
        """The number of cells that say that there is no value."""
        return self.empty if self.holds == "text" else self.empty + self.placeholders

    @property
    def unreadable(self) -> int:
        """The number of all other cells."""
        cells = self.readable.total() + self.invalid.total() + self.empty + self.placeholders
        return cells - self.values - self.missing


class BadCell(NamedTuple):
    """A cell that cannot be read."""

    place: str
    column: str
    text: str
    fault: str


class Inspection:
    """Reads some columns of a shard by the rules of the site's level."""

    def __init__(self, shard: SourceShard, names: Sequence[str]) -> None:
        self._shard, self._lenient = shard, shard.reading is not None
        self._reader = shard.reader(Selection(tuple(names[:1])), self._lenient)
        try:
            self.columns = self._count(names)
        except DataError:
            # One column of a type that cannot be read should not hide the others.
            self.columns = list(map(self._count_alone, names))
            if all(column.problem for column in self.columns):
                raise

    @property
    def rows(self) -> int:
        """The number of rows that would be served."""
        return max(each.values + each.missing + each.unreadable for each in self.columns)

    def bad_cells(self) -> Iterator[BadCell]:
        """Every cell that cannot be read, as it is written. This takes a second pass."""
        faulty = [column for column in self.columns if column.unreadable]
        for rows in self._read([column.name for column in faulty], "text") if faulty else ():
            found = [
                (row, column.name, text, fault)
                for column in faulty
                for row, text, fault in self._faults(column, rows.columns[column.name])
            ]
            for row, name, text, fault in sorted(found):
                yield BadCell(rows.place(rows.positions[row]), name, text, fault)

    def _read(self, names: Sequence[str], use: Use) -> Iterator[RawRows]:
        return self._shard.raw_rows(dict.fromkeys(names, use), self._lenient)

    def _count(self, names: Sequence[str]) -> list[ColumnContents]:
        reading = self._shard.reading
        columns = [ColumnContents(name, reading.of(name)[0] if reading else None) for name in names]
        for rows in self._read(names, "values"):
            for contents in columns:
                self._add(contents, rows.columns[contents.name], len(rows.positions))
        return columns

    def _count_alone(self, name: str) -> ColumnContents:
        try:
            return self._count([name])[0]
        except DataError as error:
            return ColumnContents(name, problem=str(error.with_detail()))

    def _add(self, contents: ColumnContents, column: Column, rows: int) -> None:
        """Count the cells of one batch."""
        if typed := _typed_part(column):
            present = int(np.count_nonzero(~np.isnan(typed.numbers())))
            contents.readable[typed.content] += present
            rows -= present
        if isinstance(column, Text):
            readings = self._reader.readings(contents.name, column)
            for code, (content, value, _) in enumerate(readings):
                cell, count = column.cells[code], column.counts[code]
                if content is not None:
                    tally = contents.invalid if math.isnan(value) else contents.readable
                    tally[content] += count
                elif not (is_missing(cell) or column.is_marked(cell)):
                    contents.placeholders += count
                else:
                    continue
                rows -= count
        contents.empty += rows

    def _faults(self, contents: ColumnContents, column: Column) -> Iterator[tuple[int, str, str]]:
        """The row, text and fault of each of a batch's cells that does not suit its column."""
        holds = contents.holds
        if (typed := _typed_part(column)) and family(typed.content) != holds:
            for row in np.flatnonzero(~np.isnan(typed.numbers())).tolist():
                yield row, str(typed.values[row]), mixture(holds, typed.content)
        if isinstance(column, Text):
            readings = self._reader.readings(contents.name, column)
            faults = {
                code: self._shard.conventions.fault(column.cells[code], column.mark, holds)
                for code, (content, value, _) in enumerate(readings)
                if content is not None and (family(content) != holds or math.isnan(value))
            }
            for row in np.flatnonzero(np.isin(column.codes, list(faults))).tolist():
                yield row, column.cells[column.codes[row]], faults[column.codes[row]]


def _typed_part(column: Column) -> Typed | None:
    return column.parsed if isinstance(column, Text) else column
