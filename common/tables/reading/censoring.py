"""Values beyond a detection limit, such as <5 and >1000.

Such a value has an `edge`, the nearest to the limit that it may be, and a `side`: -1 below, 1
above, and 0 for a value that was measured.
"""

import math
import zlib
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.axes import Interval
from dkde.common.protocol.selection import Selection
from dkde.common.tables.shard import Batch, rows_counted

# Its multiples fill the unit interval evenly, however many are taken.
_GOLDEN = (math.sqrt(5) - 1) / 2
# How far values are spread where no zero stops them, as a share of the limit.
_REACH = 0.5
_MOST_DECIMALS = 6
# The places that the counted rows of one batch are spread over.
_PIECES = 2**14


def spread(batch: Batch, selection: Selection, *, alone: bool = False) -> Batch:
    """The batch with each such value at a place beyond its limit, within any bounds and range.

    One place for all would be a spike that the rows do not have. The same rows get the same
    places in whatever order they come, unless each is read `alone`: then its place is random.
    """
    if batch.censored is None:
        return batch
    batch = batch if batch.counts is None or alone else _divided(batch)
    assert batch.censored is not None
    values, beyond = batch.values.copy(), _beyond_limits_in_order(batch)
    for axis, name in enumerate(selection.columns):
        edges, sides = batch.censored.edges[:, axis], batch.censored.sides[:, axis]
        rows = beyond[(sides[beyond] != 0) & ~np.isnan(values[beyond, axis])]
        spans = filter(None, (selection.bounds.get(name), selection.ranges.get(name)))
        widths = _widths(edges[rows], sides[rows], spans)
        if alone:
            shares, decimals = np.random.default_rng().random(len(rows)), None
        else:
            measured = edges[(sides == 0) & np.isfinite(edges)]
            # Small sites would otherwise all start at one place.
            start = zlib.crc32(measured.view(np.uint64).sum().tobytes()) / 2**32
            # With one step for all columns, their places would lie along lines.
            step = _GOLDEN ** (1 / (1 + axis))
            shares, decimals = (start + step * np.arange(1, len(rows) + 1)) % 1, _decimals(measured)
        values[rows, axis] = _places(edges[rows], sides[rows], widths, shares, decimals)
    return replace(batch, values=values)


def _beyond_limits_in_order(batch: Batch) -> Integers:
    """The rows that have such a value, sorted by all that they hold."""
    assert batch.censored is not None
    rows = np.flatnonzero(batch.censored.sides.any(axis=1))
    keys = [*batch.censored.edges.T, *batch.censored.sides.T, batch.weights, batch.counts]
    if batch.labels is not None:
        # A missing label is -1, which picks the last entry.
        keys.append(np.argsort(np.argsort([*batch.classes, ""]))[batch.labels])
    return rows[np.lexsort([key[rows] for key in keys if key is not None])]


def _widths(edges: Floats, sides: Floats, spans: Iterable[Interval]) -> Floats:
    """How far beyond its edge each value may be put."""
    widths = np.where((sides < 0) & (edges > 0), edges, _REACH * np.abs(edges))
    widths[widths <= math.ulp(0)] = 1
    for span in spans:
        room = np.where(sides < 0, edges - span.low, span.high - edges)
        widths = np.where(room >= 0, np.minimum(widths, room), widths)
    return widths


def _decimals(measured: Floats) -> int | None:
    for decimals in range(_MOST_DECIMALS + 1):
        if len(measured) and np.array_equal(measured.round(decimals), measured):
            return decimals
    return None


def _places(
    edges: Floats, sides: Floats, widths: Floats, shares: Floats, decimals: int | None
) -> Floats:
    """With room for them, places have the column's own decimals, so that it keeps its grain."""
    places = edges + sides * widths * shares
    if decimals is None:
        return places
    scale = 10**decimals
    nearest = np.rint(edges * scale)
    nearest += sides * ((nearest / scale - edges) * sides < 0)
    steps = np.ceil((edges * scale - nearest) * sides + widths * scale - 1e-6)
    return np.where(steps > 0, (nearest + sides * np.floor(shares * steps)) / scale, places)


def _divided(batch: Batch) -> Batch:
    """The batch with a row that stands for many values beyond a limit cut into several."""
    assert batch.censored is not None and batch.counts is not None
    is_beyond = batch.censored.sides.any(axis=1)
    most = max(_PIECES // max(int(is_beyond.sum()), 1), 1)
    pieces = np.where(is_beyond, rows_counted(batch.counts).clip(1, most), 1).astype(np.int64)
    rows = np.repeat(np.arange(len(pieces)), pieces)
    number = np.arange(len(rows)) - (pieces.cumsum() - pieces)[rows]
    counts, parts = batch.counts[rows], pieces[rows]
    with np.errstate(invalid="ignore"):
        counts = np.where(parts > 1, counts // parts + (number < counts % parts), counts)
    return replace(batch.take(rows), counts=counts)
