"""Reading each cell on its own, so that no row changes another, as differential privacy needs.

What a column holds follows from the request: from its range, or from the value in a condition.
What neither that nor one cell can show is in the operator's `Reading`.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dkde.common.arrays import Flags
from dkde.common.cells import Content, family, read_cell, read_value
from dkde.common.columns import Kind, column_key
from dkde.common.errors import OptionError
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables.reading import censoring
from dkde.common.tables.reading.column import Text
from dkde.common.tables.reading.conditions import compare_names, is_about_text
from dkde.common.tables.reading.conventions import Conventions
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.reading.reader import Reader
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


class LenientReader(Reader):
    """Makes batches in which a row that is unreadable or fails a condition has NaN values."""

    def __init__(self, selection: Selection, conventions: Conventions, reading: Reading) -> None:
        super().__init__(selection, conventions)
        self._reading = reading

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
        declared, _ = self._reading.of(condition.column)
        if is_about_text(condition) or declared == "text":
            return compare_names(rows.columns[condition.column], condition)
        wanted, _ = read_cell(condition.value, ".")
        return self._test_values(rows, condition, family(wanted))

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


def leave_out(problem: str, place: str) -> None:
    """Tell the operator, and no one else, of a row that cannot be used."""
    log.warning("left out: %s (%s)", problem, place)
