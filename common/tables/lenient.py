"""Reading each cell on its own, so that no row changes another, as differential privacy needs.

What a column holds follows from the request: from its range, or from the value in a condition.
What neither that nor one cell can show is in the operator's `Reading`.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from dkde.common.arrays import Flags, Floats
from dkde.common.cells import Content, fault, read_cell
from dkde.common.columns import Kind, column_key
from dkde.common.errors import OptionError
from dkde.common.protocol.selection import COMPARISONS, Condition, Selection
from dkde.common.tables.column import Column, Text, Typed, family
from dkde.common.tables.conventions import Conventions
from dkde.common.tables.reader import RawRows, combinations, compare_names, is_about_text
from dkde.common.tables.shard import Batch

log = logging.getLogger(__name__)

# What an operator can declare of a column: what it holds, and its decimal mark.
FORMS: Mapping[str, tuple[Content, str | None]] = {
    "decimal-point": ("number", "."),
    "decimal-comma": ("number", ","),
    "date": ("timestamp", None),
    "duration": ("duration", None),
    "text": ("text", None),
}


@dataclass(frozen=True)
class Reading:
    """How a site's files are to be read, as its operator declares."""

    forms: Mapping[str, str] = field(default_factory=dict)  # keys of `FORMS`, by column
    header_line: int = 1  # in text files

    def __post_init__(self) -> None:
        for form in self.forms.values():
            if form not in FORMS:
                raise OptionError(f"a column is read as {', '.join(FORMS)}, not as {form!r}")

    def of(self, column: str) -> tuple[Content, str | None]:
        """What a column is declared to hold, and its decimal mark. Either may be None."""
        forms = {column_key(name): FORMS[form] for name, form in self.forms.items()}
        return forms.get(column_key(column), (None, None))

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The columns that hold names, even where those look like numbers."""
        return tuple(name for name, form in self.forms.items() if form == "text")

    def marked(self, columns: Mapping[str, Column], usual: str) -> dict[str, Column]:
        """The columns, with the declared decimal mark or else the `usual` one."""
        return {
            name: replace(own, mark=self.of(name)[1] or usual) if isinstance(own, Text) else own
            for name, own in columns.items()
        }


class LenientReader:
    """Makes batches in which a row that is unreadable or fails a condition has NaN values."""

    def __init__(
        self,
        selection: Selection,
        text_columns: Sequence[str] = (),
        conventions: Conventions | None = None,
    ) -> None:
        self._conventions = conventions or Conventions()
        self._selection = selection
        self._text_columns = set(map(column_key, text_columns))

    def batch(self, rows: RawRows) -> Batch:
        """One row for each of `rows`, in their order."""
        selection = self._selection
        spans = [selection.ranges.get(name) for name in selection.columns]
        kinds: tuple[Kind, ...] = tuple(span.kind if span else "number" for span in spans)
        each = zip(selection.columns, kinds, strict=True)
        values = np.array([_numbers(rows, name, family(kind)) for name, kind in each]).T
        for condition in selection.where:
            values[~self.test(rows, condition)[0]] = np.nan
        weights, counts = (
            _numbers(rows, name, "number") if name else None
            for name in (selection.weights, selection.counts)
        )
        if selection.label is None:
            return Batch(values, kinds, weights, counts=counts)
        codes, names = combinations(
            [rows.columns[name].names() for name in selection.label_columns]
        )
        return Batch(values, kinds, weights, codes, tuple(names), counts)

    def test(self, rows: RawRows, condition: Condition) -> tuple[Flags, Flags]:
        """Which rows meet a condition, and which lack the value to tell."""
        column = rows.columns[condition.column]
        if is_about_text(condition) or column_key(condition.column) in self._text_columns:
            return compare_names(column, condition)
        content, value = read_cell(condition.value, ".")
        numbers = _numbers(rows, condition.column, family(content))
        missing = np.isnan(numbers)
        value = column.rounded(value) if isinstance(column, Typed) else value
        return COMPARISONS[condition.comparison](numbers, value) & ~missing, missing


def read_alone(cell: str, mark: str | None) -> tuple[Content, float]:
    """What a cell holds. The decimal `mark` matters only where its spelling leaves a doubt."""
    if "_" not in cell and (mark == "." or "." not in cell):
        with suppress(ValueError):
            value = float(cell)
            return None if math.isnan(value) else "number", value
    content, value = read_cell(cell, None)
    return read_cell(cell, mark) if math.isnan(value) else (content, value)


def leave_out(problem: str, place: str) -> None:
    """Tell the operator, and no one else, of a row that cannot be used."""
    log.warning("left out: %s (%s)", problem, place)


def _numbers(rows: RawRows, name: str, holds: Content) -> Floats:
    """A column's values, with NaN for each that is not of the family that it `holds`."""
    column = rows.columns[name]
    if isinstance(column, Typed):
        if family(column.content) == holds:
            return column.numbers()
        leave_out(f"column {name!r} holds another kind of value than was asked for", "every row")
        return np.full(len(column.values), np.nan)
    readings = [
        (None, math.nan) if column.is_marked(cell) else read_alone(cell, column.mark)
        for cell in column.cells
    ]
    numbers = np.array([value if family(each) == holds else np.nan for each, value in readings])
    faulty = np.array([each is not None for each, _ in readings]) & np.isnan(numbers)
    if len(bad := np.flatnonzero(faulty[column.codes])):
        cell = column.cells[column.codes[bad[0]]]
        place = f"{rows.place(rows.positions[bad[0]])}: {cell[:200]!r}"
        leave_out(f"column {name!r} {fault(cell, column.mark, holds)}", place)
    return numbers[column.codes]
