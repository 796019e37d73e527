"""What the rest of dkde needs of a table, wherever it is kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.columns import Kind
from dkde.common.protocol.selection import Selection

# A batch's values take about 16 MB: large enough to hide the work done once a batch.
BATCH_VALUES = 2**21
# The rows that one batch may stand for, so that the counts of many still add up exactly.
MOST_COUNTED = 10**14


class Censored(NamedTuple):
    """A batch's values before those beyond a detection limit were spread. See `censoring`."""

    edges: Floats  # (n, d)
    sides: Floats  # (n, d)


@dataclass(frozen=True)
class Batch:
    """Consecutive rows that meet a selection's conditions, in the order of the table.

    NaN, or a label of -1, marks a missing value. A row that misses the value of a condition is
    here too, with NaN values, so that it is counted as left out.
    """

    values: Floats  # (n, d), in any memory order; may be the caller's own array
    kinds: tuple[Kind, ...]
    weights: Floats | None = None
    labels: Integers | None = None  # positions in `classes`
    classes: tuple[str, ...] = ()  # distinct, each as `class_key` gives it
    counts: Floats | None = None
    filtered: int = 0  # the rows that failed a condition, and so are not here
    censored: Censored | None = None  # None if every value was measured

    def of_column(self, axis: int) -> "Batch":
        """The same rows with just one of the columns."""
        censored = self.censored and Censored(*(each[:, axis, None] for each in self.censored))
        values = self.values[:, axis, None]
        return replace(self, values=values, kinds=(self.kinds[axis],), censored=censored)

    def take(self, rows: Integers) -> "Batch":
        """The rows at these positions."""
        return replace(
            self,
            values=self.values[rows],
            weights=None if self.weights is None else self.weights[rows],
            labels=None if self.labels is None else self.labels[rows],
            counts=None if self.counts is None else self.counts[rows],
            censored=self.censored and Censored(*(each[rows] for each in self.censored)),
        )


def rows_counted(counts: Floats) -> Floats:
    """How many rows each stands for. A row without a usable count is one."""
    is_count = (counts >= 0) & (counts <= MOST_COUNTED) & (counts == np.rint(counts))
    return np.where(is_count, counts, 1)


class Shard(Protocol):
    """A site's rows, or a part of them."""

    @property
    def may_change(self) -> bool:
        """Whether two reads could give different rows, as those of a file can."""

    def columns(self) -> tuple[str, ...]:
        """The names of the columns."""

    def count_rows(self) -> int:
        """The number of rows, including those with missing values."""

    def columns_of_text(self, names: Sequence[str]) -> set[str]:
        """Those of the columns whose first values are mostly text."""
        return set()

    def read(self, selection: Selection, *, lenient: bool = False) -> Iterator[Batch]:
        """Stream the selection, whose `ranges` and `classes` are the caller's to apply.

        A cell or row that cannot be read raises `DataError`. If `lenient`, it is logged and
        counts as missing instead, and no row changes how another is read.
        """
