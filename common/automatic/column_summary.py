"""A mergeable summary of one column, made in one pass with no knowledge of its values.

Each float has an integer key of the same order. A cell is the set of keys that agree but for
their last `shift` bits, and `shift` is the least that leaves at most `capacity` occupied cells.
That depends only on the set of values, so the summary does not depend on how rows were divided:
bit for bit with whole weights (and under 2³² rows a cell), and to rounding with others.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats, Integers
from dkde.common.automatic.column_histogram import CROWDED_ROWS, CROWDED_SHARE, ColumnHistogram
from dkde.common.automatic.grain import has_steps
from dkde.common.compiled import compiled
from dkde.common.summaries.precision import EXACT, MAGNITUDE, SINGLE, has_heavy_tie, values_of

# A million normal rows then lie in cells under 1% of their distance from zero.
DEFAULT_CAPACITY = 4096
# The cdf may miss by this much whatever the number of rows.
_LEAST_TIE = 0.002
# Positions within a cell are summed without these last bits, which a small site may have dropped.
_IGNORED_BITS = EXACT - SINGLE
_GOLDEN = 0x9E3779B97F4A7C15  # Fibonacci hashing, which spreads consecutive cells evenly
_WEIGHT, _OFFSET, _SQUARE = range(3)


@dataclass(frozen=True)
class ColumnSummary:
    """At most `capacity` cells of 40 bytes, in increasing order."""

    capacity: int
    shift: int
    ends: Integers  # (cells, 2): the least and the greatest key
    sums: Floats  # (cells, 3): Σw, Σw·(position in the cell), Σw²

    def merge(self, other: Self) -> "ColumnSummary":
        """The summary of the rows of both."""
        shift = max(self.shift, other.shift)
        ends = np.concatenate((self.ends, other.ends))
        sums = np.concatenate((self._sums_at(shift), other._sums_at(shift)))
        return _coarsen(ColumnSummary(min(self.capacity, other.capacity), shift, ends, sums))

    def histogram(self) -> ColumnHistogram:
        """The cells in the column's own units."""
        lows, highs = values_of(self.ends[:, 0]), values_of(self.ends[:, 1])
        weights = self.sums[:, _WEIGHT].copy()
        if self.shift > _IGNORED_BITS + 4:
            offsets = (self.sums[:, _OFFSET] / weights + 0.5) * 2.0**_IGNORED_BITS
            keys = (self.ends[:, 0] >> self.shift << self.shift) + offsets.astype(np.int64)
            places = values_of(np.clip(keys, self.ends[:, 0], self.ends[:, 1]))
        else:
            places = lows + (highs - lows) / 2
        rows = weights**2 / self.sums[:, _SQUARE]
        recorded = lows if self.shift == 0 else np.union1d(lows, highs)
        return ColumnHistogram(lows, highs, places, weights, rows, recorded)

    def rounded(self, dropped: int, extremes: Integers) -> "ColumnSummary":
        """The summary of the values without their last bits. The keys of the extremes stay."""
        if not dropped:
            return self
        own = self
        if dropped > self.shift:
            own = _coarsen(ColumnSummary(self.capacity, dropped, self.ends, self._sums_at(dropped)))
        cells = own.ends >> dropped
        # Towards zero, so that a round number stays as it is.
        ends = np.where(cells < 0, (cells + 1 << dropped) - 1, cells << dropped)
        for extreme in extremes:
            ends[cells == extreme >> dropped] = extreme
        return ColumnSummary(own.capacity, own.shift, ends, own.sums)

    def needs_all_bits(self, dropped: int) -> bool:
        """Whether a rounded summary shows steps, a heavy tie, or a cluster that may hide either."""
        values, weights = values_of(self.ends), self.sums[:, _WEIGHT]
        is_tie, rows = self.ends[:, 0] == self.ends[:, 1], weights**2 / self.sums[:, _SQUARE]
        return (
            has_steps(values[:, 0], 2.0 ** (dropped - EXACT))
            or has_heavy_tie(values[is_tie, 0], rows[is_tie].round(6), round(rows.sum(), 3))
            or len(self.unresolved()) > 0
        )

    def unresolved(self) -> Floats:
        """Intervals [low, high), as (k, 2), that each put many rows of several values in one cell.

        A tight cluster far from zero, beside values near zero, is such a cell. To resolve them,
        summarise only the rows within the intervals, and give that to `ColumnHistogram.refined`.
        The intervals are the cells' borders, which are no row's values.
        """
        weights = self.sums[:, _WEIGHT]
        crowded = weights > weights.sum() * max(CROWDED_SHARE, 8 / self.capacity)
        # A cell that stands out hides a tie, at which a smooth cdf could miss the rows'.
        padded, rows = np.pad(weights, 1), weights.sum() ** 2 / self.sums[:, _SQUARE].sum()
        stands_out = weights > 2 * (padded[:-2] + padded[2:])
        crowded |= stands_out & (weights > weights.sum() * (rows**-0.5 + _LEAST_TIE))
        crowded &= weights**2 > CROWDED_ROWS * self.sums[:, _SQUARE]
        crowded &= self.ends[:, 0] < self.ends[:, 1]
        cells = self.ends[crowded, 0] >> self.shift
        return np.column_stack(
            (values_of(cells << self.shift), values_of((cells + 1) << self.shift))
        )

    def _sums_at(self, shift: int) -> Floats:
        """The sums, with positions counted from the start of the cells of a greater shift."""
        starts = self.ends[:, 0] >> self.shift << self.shift
        moved = (starts - (starts >> shift << shift)) >> _IGNORED_BITS
        sums = self.sums.copy()
        sums[:, _OFFSET] += sums[:, _WEIGHT] * moved
        return sums


def summarise_column(
    values: Floats,
    weights: Floats | None = None,
    capacity: int = DEFAULT_CAPACITY,
    counts: Floats | None = None,
) -> ColumnSummary:
    """Summarise finite values, which may be strided, in at most `capacity` cells (2 or more).

    A row stands for `counts` rows, each of its weight. Rows of no weight are left out.
    """
    squares = None if weights is None else weights**2
    if counts is not None:
        squares = counts if squares is None else counts * squares
        weights = counts if weights is None else counts * weights
    summary = ColumnSummary(capacity, 0, np.empty((0, 2), np.int64), np.empty((0, 3)))
    room = min(capacity + capacity // 2, len(values)) + 1
    bits = values.view(np.int64)
    done = 0
    while done < len(values):
        used = len(summary.ends)
        ends, sums = np.empty((room, 2), np.int64), np.zeros((room, 3))
        ends[:used], sums[:used] = summary.ends, summary.sums
        slots = np.zeros(1 << (8 * room).bit_length(), np.uint16 if room < 2**16 else np.uint32)
        done, used = _fill(bits, weights, squares, done, summary.shift, slots, ends, sums, used)
        if weights is None:
            sums[:, _SQUARE] = sums[:, _WEIGHT]
        summary = _coarsen(ColumnSummary(capacity, summary.shift, ends[:used], sums[:used]))
    return summary


def _coarsen(loose: ColumnSummary) -> ColumnSummary:
    """Sort cells that may repeat, and join them until they fit."""
    if len(loose.ends) == 0:
        return loose
    order = np.argsort(loose.ends[:, 0])
    ends = loose.ends.take(order, axis=0)
    # Neighbours are in different cells as long as their highest differing bit is kept.
    differences = (ends[1:, 0] ^ ends[:-1, 0]).view(np.uint64)
    shift = loose.shift
    if len(differences) >= loose.capacity:
        largest_lost = np.partition(differences, -loose.capacity)[-loose.capacity]
        shift = max(shift, int(largest_lost).bit_length())
    sums = loose._sums_at(shift).take(order, axis=0)
    used = _join(ends, sums, shift)
    return ColumnSummary(loose.capacity, shift, ends[:used], sums[:used])


@compiled()
def _join(ends: Integers, sums: Floats, shift: int) -> int:
    """Join sorted entries of the same cell, in place, and return how many are left."""
    last = 0
    for i in range(1, len(ends)):
        if ends[i, 0] >> shift == ends[last, 0] >> shift:
            ends[last, 1] = max(ends[last, 1], ends[i, 1])
            for j in range(3):
                sums[last, j] += sums[i, j]
        else:
            last += 1
            ends[last, 0], ends[last, 1] = ends[i, 0], ends[i, 1]
            for j in range(3):
                sums[last, j] = sums[i, j]
    return last + 1


@compiled()
def _fill(
    bits: Integers,
    weights: Floats | None,
    squares: Floats | None,
    start: int,
    shift: int,
    slots: NDArray[Any],
    ends: Integers,
    sums: Floats,
    used: int,
) -> tuple[int, int]:
    """Add rows until the cells run out. Returns the next row, and the number of cells in use.

    `slots` is an empty hash table, which comes to hold one more than the index of each cell.
    Indices are unsigned, which spares numba a test for negative ones.
    """
    one, mask = np.uint64(1), np.uint64(len(slots) - 1)
    drop = np.uint64(64 - round(np.log2(len(slots)))) & np.uint64(63)
    shift &= 63
    within = ~(-1 << shift)
    for known in range(used):
        slot = np.uint64(ends[known, 0] >> shift) * np.uint64(_GOLDEN) >> drop
        while slots[slot] != 0:
            slot = (slot + one) & mask
        slots[slot] = known + 1
    for row in range(start, len(bits)):
        i = np.uint64(row)
        weight = 1.0 if weights is None else weights[i]
        if weight == 0:
            continue
        key = bits[i] ^ ((bits[i] >> 63) & MAGNITUDE)
        if key == -1:  # minus zero
            key = 0
        slot = np.uint64(key >> shift) * np.uint64(_GOLDEN) >> drop
        cell = slots[slot] - one
        if slots[slot] == 0 or key < ends[cell, 0] or key > ends[cell, 1]:
            while slots[slot] != 0 and (ends[slots[slot] - one, 0] ^ key) >> shift != 0:
                slot = (slot + one) & mask
            if slots[slot] == 0:
                if used == len(ends):
                    return row, used
                ends[used, 0], ends[used, 1] = key, key
                used += 1
                slots[slot] = used
            cell = slots[slot] - one
            ends[cell, 0] = min(ends[cell, 0], key)
            ends[cell, 1] = max(ends[cell, 1], key)
        sums[cell, _WEIGHT] += weight
        sums[cell, _OFFSET] += weight * ((key & within) >> _IGNORED_BITS)
        if squares is not None:
            sums[cell, _SQUARE] += squares[i]
    return len(bits), used
