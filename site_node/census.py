"""What a masked site judges its refusals on: its rows, before any of the analyst's numbers apply.

A refusal that depended on a range could be used to locate each row of the smallest site. So the
shard is read without conditions, ranges or bounds. The column of a condition is read as a further
axis or, if it is compared with text, as a further label. Only then are rows left out.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Flags, Floats
from dkde.common.cells import family, read_cell
from dkde.common.columns import FAMILIES, class_name, column_key
from dkde.common.errors import DataError, RefusedError
from dkde.common.labels import folded, join_key, split_key
from dkde.common.privacy.declared import declared_classes
from dkde.common.protocol.messages import ALL
from dkde.common.protocol.selection import COMPARISONS, Condition, Selection
from dkde.common.tables.reading import censoring
from dkde.common.tables.reading.conditions import compare_values, is_about_text
from dkde.common.tables.shard import Batch
from dkde.site_node.rows import require_suitable_intervals


@dataclass(frozen=True)
class Census:
    """How to read, count and then filter the rows of a selection."""

    selection: Selection

    def __post_init__(self) -> None:
        labels = set(map(column_key, self.selection.labels))
        for condition in self._on_names:
            if condition.comparison not in ("=", "!="):
                raise RefusedError(
                    f"it compares text only with a class, by = or !=, unlike {str(condition)!r}"
                )
            if column_key(condition.column) in labels:
                raise RefusedError(f"choose the values of {condition.column!r} with --classes")

    @cached_property
    def unfiltered(self) -> Selection:
        """What to read. Each of its classes must have enough rows."""
        selection = self.selection
        columns = dict.fromkeys((*selection.columns, *(each.column for each in self._on_numbers)))
        labels = (*selection.labels, *self._named)
        if not labels:
            return Selection(tuple(columns))
        choices = declared_classes(selection), *self._named.values()
        limits.require("classes", math.prod(map(len, choices)), limits.CLASSES)
        classes = tuple(
            join_key([*self._values_of(own), *named]) for own, *named in product(*choices)
        )
        return Selection(tuple(columns), label=labels[0], more_labels=labels[1:], classes=classes)

    def count(self, batch: Batch) -> Counter[str]:
        """The rows that have every value, for each class that must have enough.

        Rows of any other class are counted under `ALL`.
        """
        # Column by column, since numpy is ten times slower along short rows.
        complete = reduce(np.logical_and, np.isfinite(batch.values).T)
        if batch.labels is None:
            return Counter({ALL: int(np.count_nonzero(complete))})
        sizes = np.bincount(batch.labels[complete] + 1, minlength=len(batch.classes) + 1)[1:]
        wanted, counts = set(self.unfiltered.classes), Counter[str]()
        for label, size in zip(batch.classes, sizes.tolist(), strict=True):
            counts[label if label in wanted else ALL] += size
        return counts

    def filter(self, batch: Batch) -> Batch:
        """The batch as the selection itself gives it. No error depends on which rows remain."""
        d = len(self.selection.columns)
        own = replace(batch, values=batch.values[:, :d], kinds=batch.kinds[:d])
        require_suitable_intervals(own, self.selection)
        # Values beyond a detection limit were spread without regard to the ranges.
        own = censoring.spread(own, self.selection)
        if not self.selection.where:
            return own
        wanted = np.ones(len(own.values), bool)
        unknown = np.zeros(len(own.values), bool)
        for condition in self._on_numbers:
            met, in_doubt = self._test(batch, condition)
            wanted &= met | in_doubt
            unknown |= in_doubt
        if self._named:
            assert batch.labels is not None
            met, own = self._by_names(own)
            wanted &= met
            unknown |= batch.labels < 0
        values = np.where(unknown[:, None], np.nan, own.values)[wanted]
        labels = None if own.labels is None else own.labels[wanted]
        return replace(own, values=values, labels=labels, censored=None)

    def _test(self, batch: Batch, condition: Condition) -> tuple[Flags, Flags]:
        """Which rows meet a condition on numbers or times, and which lack the value to tell."""
        position = self.unfiltered.columns.index(condition.column)
        content, value = read_cell(condition.value, ".")
        column, sides = batch.values[:, position], None
        if batch.censored:
            column, sides = (each[:, position] for each in batch.censored)
        if family(content) != FAMILIES[batch.kinds[position]] and not np.isnan(column).all():
            raise DataError(f"the condition {str(condition)!r} does not suit its column")
        if content == "number":
            column = _as_written(column, value)
        return compare_values(column, sides, condition.comparison, value)

    def _by_names(self, batch: Batch) -> tuple[Flags, Batch]:
        """Which rows may meet the conditions on text, and the batch with only its own labels."""
        assert batch.labels is not None
        labels = self.unfiltered.labels
        met = []
        codes = []
        classes: dict[str, int] = {}
        for key in batch.classes:
            values = dict(zip(labels, split_key(key, len(labels)), strict=False))
            met.append(all(_meets(values.get(each.column), each) for each in self._on_names))
            own = join_key(values.get(label, "") for label in self.selection.labels)
            codes.append(classes.setdefault(own, len(classes)))
        # A missing label is -1, which picks the last entry.
        own_labels = np.array([*codes, -1])[batch.labels] if self.selection.label else None
        own_batch = replace(batch, labels=own_labels, classes=tuple(classes))
        return np.array([*met, True])[batch.labels], own_batch

    def _values_of(self, key: str) -> list[str]:
        return split_key(key, len(self.selection.labels)) if self.selection.label else []

    @cached_property
    def _on_numbers(self) -> list[Condition]:
        return [each for each in self.selection.where if not is_about_text(each)]

    @cached_property
    def _on_names(self) -> list[Condition]:
        return [each for each in self.selection.where if is_about_text(each)]

    @cached_property
    def _named(self) -> dict[str, set[str]]:
        """By column, the classes that the conditions name."""
        named: dict[str, set[str]] = {}
        for condition in self._on_names:
            named.setdefault(condition.column, set()).add(folded(class_name(condition.value)))
        return named


def _meets(name: str | None, condition: Condition) -> bool:
    return bool(
        COMPARISONS[condition.comparison](folded(name or ""), folded(class_name(condition.value)))
    )


@np.errstate(over="ignore")
def _as_written(column: Floats, value: float) -> Floats:
    """The column with `value` in place of its float32, so that a stored 0.1 equals 0.1."""
    single = np.float32(value)
    if float(str(single)) != value:
        return column
    return np.where(column == float(single), value, column)
