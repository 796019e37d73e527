"""The check of a declared reading against the rows. Only the operator may see its result."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dkde.common.cells import Content, decimal_marks, family, is_ambiguous, plural
from dkde.common.dates import DATE_ORDERS, needs_order, proven_order
from dkde.common.errors import DataError
from dkde.common.tables.reading.column import Column, Text
from dkde.common.tables.reading.conventions import Conventions
from dkde.common.tables.reading.lenient import FORMS, Reading
from dkde.common.tables.source_shard import SourceShard
from dkde.common.tables.text.delimited import DelimitedTable

_MARKS = {".": "decimal-point", ",": "decimal-comma"}
# So small a share of a column's cells are strays, which do not show what the column is.
_STRAYS = 0.01
# Of each file. They show its conventions, and the guarantee does not rest on this check.
_CHECKED_ROWS = 50_000


def check_lines(shard: SourceShard) -> None:
    """Raise `DataError` if reading each line of a text file on its own would misread it."""
    reading = shard.reading or Reading()
    for table in shard.source.tables(header_line=None):
        if isinstance(table, DelimitedTable):
            table.check_lines(reading.header_line)


def check_reading(shard: SourceShard, columns: Sequence[str]) -> None:
    """Raise `DataError` if reading each cell of these columns on its own would misread them."""
    reading = shard.reading or Reading()
    names = list(dict.fromkeys((*columns, *(each.column for each in shard.only))))
    found = {name: _Evidence() for name in names}
    for file in shard.parts():
        checked = 0
        for rows in file.raw_rows(dict.fromkeys(names, "text"), lenient=True):
            for name, evidence in found.items():
                evidence.add(rows.columns[name])
                if reading.of(name)[0] != "text":
                    check_date_order(name, rows.columns[name], shard.conventions)
            if (checked := checked + len(rows.positions)) >= _CHECKED_ROWS:
                break
    for name, evidence in found.items():
        evidence.check(name, *reading.of(name))


def check_date_order(name: str, column: Column, conventions: Conventions) -> None:
    """Raise `DataError` if a column's dates need an order, and the right one is not declared."""
    if not isinstance(column, Text):
        return
    dates = [cell for cell in column.cells if needs_order(cell) and not column.is_marked(cell)]
    declared = conventions.date_order
    if dates and not declared:
        raise DataError(
            f"column {name!r} has dates such as 03/04/2024, and no row may settle how another is "
            f"read; give --date-order {proven_order(dates) or 'dmy or mdy'}"
        )
    proofs = Counter(proven_order([cell]) for cell in dates)
    if any(proofs[order] > proofs[declared] for order in DATE_ORDERS):
        raise DataError(f"the dates of column {name!r} are not {declared}; correct --date-order")


@dataclass
class _Evidence:
    """How many of a column's cells show each thing."""

    contents: Counter[Content] = field(default_factory=Counter)
    agreeing: int = 0  # prove the decimal mark with which they were read
    differing: int = 0  # prove the other
    doubtful: int = 0  # such as 1,234
    grouped: int = 0  # doubtful, and read as thousands

    def add(self, column: Column) -> None:
        if not isinstance(column, Text):
            self.contents[family(column.content)] += int((~np.isnan(column.numbers())).sum())
            return
        for cell, count, (content, _, _) in zip(
            column.cells, column.counts, column.readings, strict=True
        ):
            self.contents[family(content)] += count
            if content != "number" or not ("." in cell or "," in cell):
                continue
            if marks := decimal_marks([cell]):
                self.agreeing += count * (column.mark in marks)
                self.differing += count * (column.mark not in marks)
            elif is_ambiguous(cell):
                self.doubtful += count
                self.grouped += count * (str(column.mark) not in cell)

    def check(self, name: str, holds: Content, mark: str | None) -> None:
        del self.contents[None]
        if holds == "text" or not self.contents.total():
            return
        strays = math.ceil(_STRAYS * self.contents.total())
        common = [each for each, count in self.contents.most_common() if count > strays]
        if holds and common and holds not in common:
            raise DataError(f"column {name!r} holds {plural(common[0])}; correct its --read")
        if not holds and len(common) > 1:
            raise DataError(
                f"column {name!r} mixes {plural(common[0])} and {plural(common[1])}; say which "
                f"it holds with --read {name}=FORM, where FORM is one of {', '.join(FORMS)}"
            )
        is_contradicted = self.differing > self.agreeing + strays
        is_unsettled = self.doubtful and (self.differing or (self.grouped and not self.agreeing))
        if is_contradicted or (is_unsettled and not mark):
            choices = [f"--read {name}={form}" for each, form in _MARKS.items() if each != mark]
            raise DataError(
                f"in column {name!r}, a number such as 1.234 or 1,234 could be misread; "
                f"give {' or '.join(choices)}"
            )
