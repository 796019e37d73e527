"""A shard that is kept in files or in a database."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Self

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Flags
from dkde.common.columns import column_key, find_column
from dkde.common.errors import DataError
from dkde.common.labels import commonest_spellings
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables.joining import join_small
from dkde.common.tables.locations import open_source
from dkde.common.tables.raw_shard import RawShard
from dkde.common.tables.reading.column import Column, Text, Use
from dkde.common.tables.reading.conditions import compare_names
from dkde.common.tables.reading.conventions import Conventions
from dkde.common.tables.reading.lenient import Reading
from dkde.common.tables.reading.raw_rows import RawRows, position_of
from dkde.common.tables.reading.reader import Reader
from dkde.common.tables.shard import BATCH_VALUES, Batch
from dkde.common.tables.sources.source import Scan, Source, StoredShard, Table


@dataclass(frozen=True)
class _Alike:
    """Consecutive tables that have the same format and columns."""

    tables: list[Table]
    names: list[str]  # as served: those of their rows, then those of their constants
    markers: Mapping[int, Sequence[str]]  # the operator's spellings of a missing value


@dataclass(frozen=True)
class SourceShard(RawShard, StoredShard):
    """The rows of a source, or of the source at some places: paths, patterns or a URL.

    `conventions` give further missing values and the order of dates, and `rename` the name under
    which a file's column is served. Rows that fail a condition of `only` are not part of the
    shard. With `skip_empty`, nor are lines that hold nothing but delimiters. A `reading` declares
    what a lenient read may not learn from the rows.
    """

    places: Sequence[str] | Source
    conventions: Conventions = field(default_factory=Conventions)
    rename: Mapping[str, str] = field(default_factory=dict)
    only: Sequence[Condition] = ()
    skip_empty: bool = False
    reading: Reading | None = None
    _part_of: Source | None = field(default=None, repr=False)

    may_change = True

    def __post_init__(self) -> None:
        if not isinstance(self.places, Source):
            object.__setattr__(self, "places", open_source(self.places))

    @property
    def source(self) -> Source:
        assert isinstance(self.places, Source)
        return self.places

    def reading_from(self, snapshot: Source) -> Self:
        return replace(self, places=snapshot)

    def columns(self) -> tuple[str, ...]:
        """The columns that every file has, as the first spells them."""
        first, *others = [alike.names for alike in self._alike()]
        shared = set(map(column_key, first)).intersection(*(map(column_key, x) for x in others))
        return tuple(name for name in first if name and column_key(name) in shared)

    def count_rows(self) -> int:
        if self.only:
            return sum(len(rows.positions) for rows in self.raw_rows({}, lenient=False))
        return sum(table.count_rows(self.skip_empty) for table in self._tables())

    def parts(self) -> list["SourceShard"]:
        """A shard for each file. Together, in order, they give this shard's rows."""
        return list(map(self.part, self.source.split()))

    def part(self, source: Source) -> "SourceShard":
        """The shard of one of the sources into which its own splits."""
        return replace(self, places=source, _part_of=self.source)

    def whole_column(self, name: str) -> Iterator[RawRows]:
        whole = replace(self, places=self._part_of or self.source, only=(), _part_of=None)
        return whole.raw_rows({name: "values"}, lenient=False)

    def distinct(self, column: str) -> tuple[str, ...]:
        """A column's values in sorted order. Each picks out its rows as `=` in `only`."""
        found = Counter[str]()
        for rows in replace(self, skip_empty=True).raw_rows({column: "text"}, lenient=False):
            codes, names = rows.columns[column].names()
            if (codes < 0).any():
                raise DataError(
                    f"column {column!r} has a missing value, so its row belongs to no site",
                    rows.place(rows.positions[int(codes.argmin())]),
                )
            found.update(
                dict(zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True))
            )
            limits.require_few(column, len(found), "values")
        return tuple(sorted(set(commonest_spellings(found).values())))

    def read(self, selection: Selection, *, lenient: bool = False) -> Iterator[Batch]:
        return join_small(super().read(selection, lenient=lenient))

    def raw_rows(self, uses: Mapping[str, Use], lenient: bool) -> Iterator[RawRows]:
        uses = {**uses, **{condition.column: "text" for condition in self.only}}
        if lenient:
            # How a cell is spelt must not be lost, or kept, because of the other cells.
            declared = self.reading or Reading()
            for name, use in uses.items():
                if use == "equality" or declared.of(name)[0] == "text":
                    uses[name] = "text"
        reader = self.reader(Selection(tuple(uses)[:1]), lenient)
        for alike in self._alike():
            for rows in self._scan(alike, uses, lenient):
                for condition in self.only:
                    rows = rows.keep(_meets(reader, rows, condition))
                yield rows

    def _scan(self, alike: _Alike, uses: Mapping[str, Use], lenient: bool) -> Iterator[RawRows]:
        """The tables' rows, with their constants and the operator's missing values."""
        first, reading = alike.tables[0], self.reading or Reading()
        positions = {name: position_of(name, alike.names, first.place) for name in uses}
        width, keys = len(first.names), list(first.constants)
        stored = {name: (at, uses[name]) for name, at in positions.items() if at < width}
        added = {name: keys[at - width] for name, at in positions.items() if at >= width}
        marks = {name: mark for name in uses if (mark := reading.of(name)[1])}
        scan = Scan(stored, BATCH_VALUES // len(uses), lenient, self.skip_empty, marks)

        def constants_of(table: Table) -> dict[str, str]:
            return {name: table.constants[key] for name, key in added.items()}

        def as_declared(name: str, column: Column) -> Column:
            if name in marks and isinstance(column, Text):
                column = replace(column, mark=marks[name])
            markers = alike.markers.get(positions[name])
            return column.without(markers) if markers else column

        for constants, tables in groupby(alike.tables, constants_of):
            for rows in first.scan_together(tables, scan):
                columns = dict(rows.columns)
                for name, value in constants.items():
                    columns[name] = Text(np.zeros(len(rows.positions), np.int64), [value, ""])
                columns = {name: as_declared(name, column) for name, column in columns.items()}
                yield replace(rows, columns=columns)

    def _tables(self) -> Iterable[Table]:
        return self.source.tables(self.reading.header_line if self.reading else None)

    def _alike(self) -> Iterator[_Alike]:
        def form(table: Table) -> tuple[list[str], object]:
            return [*table.names, *table.constants], (type(table), len(table.names))

        unmatched = {*self.rename, *self.conventions.missing}
        for (own, _), tables in groupby(self._tables(), form):
            served = {find_column(old, own): new for old, new in self.rename.items()}
            names = [served.get(name, name) for name in own]
            unmatched -= {old for old in self.rename if find_column(old, own)}
            markers: dict[int, list[str]] = {}
            for name, values in self.conventions.missing.items():
                among = names if find_column(name, names) else own
                if found := find_column(name, among):
                    markers.setdefault(among.index(found), []).extend(values)
                    unmatched.discard(name)
            yield _Alike(list(tables), names, markers)
        if unmatched and self._part_of is None:
            raise DataError(
                "a missing value or a new name is declared for a column that no file has",
                ", ".join(map(repr, sorted(unmatched))),
            )


def _meets(reader: Reader, rows: RawRows, condition: Condition) -> Flags:
    """Which rows meet one of the operator's conditions."""
    if condition.comparison != "=":
        return reader.test(rows, condition)[0]
    # By name, as `distinct` tells values apart: 007 is not 7, and codes may mix digits and letters.
    return compare_names(rows.columns[condition.column], condition)[0]
