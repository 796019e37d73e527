"""Reading each cell on its own, so that no row changes another, as differential privacy needs.

What a column holds follows from the request: from its range, or from the value in a condition.
What neither that nor one cell can show is in the operator's `Reading`.
"""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dkde.common.arrays import Flags
from dkde.common.cells import Content, family, read_cell, read_value
from dkde.common.columns import Kind, column_key
from dkde.common.dates import DATE_ORDERS, needs_order, proven_order
from dkde.common.errors import DataError, OptionError
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables import censoring
from dkde.common.tables.column import Column, Text
from dkde.common.tables.conventions import Conventions
from dkde.common.tables.reader import RawRows, Reader, compare_names, compare_values, is_about_text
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


class LenientReader(Reader):
    """Makes batches in which a row that is unreadable or fails a condition has NaN values."""

    def __init__(
        self, selection: Selection, conventions: Conventions, text_columns: Sequence[str] = ()
    ) -> None:
        super().__init__(selection, conventions)
        self._text_columns = set(map(column_key, text_columns))

    def batch(self, rows: RawRows) -> Batch:
        """One row for each of `rows`, in their order."""
        selection = self._selection
        spans = {name: selection.ranges.get(name) for name in selection.columns}
        kinds: dict[str, Kind] = {name: s.kind if s else "number" for name, s in spans.items()}
        columns = [self._values(rows, name, family(kinds[name])) for name in selection.columns]
        unmet = np.any([~self.test(rows, each)[0] for each in selection.where], axis=0)
        each_kind = tuple(kinds[name] for name in selection.columns)
        batch = self._assemble(rows, columns, each_kind, np.asarray(unmet))
        return censoring.spread(batch, selection, alone=True)

    def test(self, rows: RawRows, condition: Condition) -> tuple[Flags, Flags]:
        column = rows.columns[condition.column]
        if is_about_text(condition) or column_key(condition.column) in self._text_columns:
            return compare_names(column, condition)
        holds = family(read_cell(condition.value, ".")[0])
        return compare_values(column, self._values(rows, condition.column, holds), condition)

    def _in_order(self, name: str, column: Text) -> Text:
        return replace(column, order=self._conventions.date_order)

    def _readings(self, column: Text) -> Sequence[tuple[Content, float, int]]:
        """A number with the other decimal mark is read too, if its spelling leaves no doubt."""
        return [
            read_value(cell, None) if own[0] == "number" and math.isnan(own[1]) else own
            for cell, own in zip(column.cells, column.readings, strict=True)
        ]

    def _reject(self, problem: str, detail: str) -> None:
        leave_out(problem, detail)

    def _learn(self, name: str, kind: Kind) -> None:
        """No row may bear on another, so nothing is learnt."""


def read_alone(cell: str, mark: str | None) -> tuple[Content, float]:
    """What a cell holds. The decimal `mark` matters only where its spelling leaves a doubt."""
    content, value, _ = read_value(cell, mark)
    return read_value(cell, None)[:2] if math.isnan(value) else (content, value)


def leave_out(problem: str, place: str) -> None:
    """Tell the operator, and no one else, of a row that cannot be used."""
    log.warning("left out: %s (%s)", problem, place)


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
