"""Counting the rows of a batch that are not used, by reason, or not measured."""

from itertools import product

import numpy as np

from dkde.common.arrays import Flags
from dkde.common.beyond_limits import BeyondLimit
from dkde.common.left_out import LeftOut
from dkde.common.protocol.selection import Selection
from dkde.common.tables.shard import Batch, rows_counted
from dkde.site_node.rows import unusable


def count_left_out(batch: Batch, selection: Selection) -> LeftOut:
    """The rows that a batch leaves out. One that merely weighs nothing is not among them."""
    missing, outside = _reasons(batch, selection)
    return LeftOut(_rows(batch, missing), _rows(batch, outside), batch.filtered)


def left_out_by_class(batch: Batch, selection: Selection) -> dict[str, LeftOut]:
    """The same for each wanted class that has such rows. Filtered rows have no class."""
    if batch.labels is None:
        return {}
    amounts = np.ones(len(batch.labels)) if batch.counts is None else rows_counted(batch.counts)
    missing, outside = (
        np.bincount(batch.labels[rows] + 1, amounts[rows], len(batch.classes) + 1)[1:]
        for rows in _reasons(batch, selection)
    )
    return {
        label: LeftOut(int(missing[k]), int(outside[k]))
        for k, label in enumerate(batch.classes)
        if (missing[k] or outside[k]) and (not selection.classes or label in selection.classes)
    }


def _reasons(batch: Batch, selection: Selection) -> tuple[Flags, Flags]:
    """Which rows miss a value, and which of the others are out of range."""
    missing, outside = np.zeros((2, len(batch.values)), bool)
    for name, column in zip(selection.columns, batch.values.T, strict=True):
        missing |= np.isnan(column)
        for span in filter(None, (selection.ranges.get(name), selection.bounds.get(name))):
            outside |= span.excludes(column)
    for amounts in (batch.weights, batch.counts):
        if amounts is not None:
            missing |= np.isnan(amounts)
    if batch.labels is not None:
        missing |= batch.labels < 0
        if selection.classes:
            undeclared = [name not in selection.classes for name in batch.classes]
            outside |= np.array([*undeclared, False])[batch.labels]
    return missing, outside & ~missing


def _rows(batch: Batch, which: Flags) -> int:
    if batch.counts is None:
        return int(np.count_nonzero(which))
    return int(rows_counted(batch.counts[which]).sum())


def count_beyond_limits(batch: Batch, selection: Selection) -> tuple[BeyondLimit, ...]:
    """The usable rows of a batch whose values lie beyond a detection limit."""
    if batch.censored is None:
        return ()
    usable, found = ~unusable(batch, selection), []
    for axis, side in product(range(len(selection.columns)), (-1, 1)):
        if (which := usable & (batch.censored.sides[:, axis] == side)).any():
            edges, places = batch.censored.edges[which, axis], batch.values[which, axis]
            # The edge of >0 is the least positive float.
            limit = round(float(edges.min() if side > 0 else edges.max()), 300) + 0.0
            low, high = float(places.min()), float(places.max())
            count = _rows(batch, which)
            found.append(BeyondLimit(selection.columns[axis], side > 0, count, limit, low, high))
    return tuple(found)
