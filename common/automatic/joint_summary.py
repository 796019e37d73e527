"""A mergeable summary of the joint distribution, of bounded size.

In up to three columns it keeps every occupied cell, at the finest width that fits. In more, or
if asked for a sample, it keeps the fine cells with the lowest hashes, and sums the others in
buckets, where a heavy cell stands out. Either depends only on the set of rows, and not on how they
were divided: bit for bit with whole weights, and to rounding with others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats, Integers
from dkde.common.automatic.joint_cells import CellCoder, Codes
from dkde.common.automatic.joint_pilot import Pilot, spikes_on_scale
from dkde.common.compiled import compiled

Hashes = NDArray[np.uint64]

DEFAULT_CAPACITY = 8192
# Every cell is kept only if there is room for this many across each column.
LEAST_CELLS_ACROSS = 12
MOST_COMPLETE_COLUMNS = 3
CELLS_A_BUCKET = 16
LEAST_BUCKETS = 8
# A bucket holds a heavy cell if it has twice the median weight, and this many median deviations.
HEAVY_DEVIATIONS = 10.0
# A heavy cell that is found this near a spike, in spreads, is at the spike.
SPIKE_REACH = 0.1
# Rows are taken in blocks that stay in the processor's cache.
BLOCK_VALUES = 2**16
EVERY_HASH = 2**64 - 1


@dataclass(frozen=True)
class PilotSummary:
    """At most `capacity` cells, of 4 bytes a column and 16 more, in the order of their hashes."""

    capacity: int
    level: int  # how often cells were doubled in width, in one column after another
    last_hash: int  # cells with a greater hash were dropped
    codes: Codes  # (d, cells)
    sums: Floats  # (cells, 2): Σw and Σw²
    buckets: Floats  # (buckets, 2 + d): Σw, Σw² and Σw·code of all rows; none if all cells are kept

    @classmethod
    def empty(cls, columns: int, capacity: int, sampled: bool = False) -> Self:
        """The summary of no rows. Summaries that will be merged need the same capacity."""
        complete = columns <= MOST_COMPLETE_COLUMNS and capacity >= LEAST_CELLS_ACROSS**columns
        buckets = 0 if complete and not sampled else max(capacity // CELLS_A_BUCKET, LEAST_BUCKETS)
        codes, sums = np.empty((columns, 0), np.int32), np.empty((0, 2))
        return cls(capacity, 0, EVERY_HASH, codes, sums, np.zeros((buckets, 2 + columns)))

    def add(
        self,
        coder: CellCoder,
        points: Floats,
        weights: Floats | None = None,
        counts: Floats | None = None,
    ) -> Self:
        """The summary with more rows, (n, d), which are finite and on the axes' scales.

        A row stands for `counts` rows, each of its weight. Rows of no weight are left out.
        """
        summary = replace(self, buckets=self.buckets.copy())
        start, waiting = 0, []
        while start < len(points):
            # The first blocks are short, since they are tallied again at each level.
            size = min(BLOCK_VALUES // len(self.codes), 2 * self.capacity + start)
            block = slice(start, min(start + size, len(points)))
            codes = np.empty((len(self.codes), block.stop - start), np.int32)
            start, sums = block.stop, np.ones((codes.shape[1], 2))
            coder.encode(points[block], codes)
            if weights is not None:
                sums[:, 0], sums[:, 1] = weights[block], weights[block] ** 2
            if counts is not None:
                sums *= counts[block, None]
            if len(self.buckets) > 0:
                hashes = _hash(codes, self._shifts())
                _fill_buckets(hashes, codes, sums, summary.buckets)
                kept = np.flatnonzero(hashes <= np.uint64(summary.last_hash))
                codes, sums = codes.take(kept, axis=1), sums.take(kept, axis=0)
            waiting.append((codes, sums))
            if start == len(points) or sum(len(own) for _, own in waiting) > self.capacity:
                summary, waiting = summary._with(waiting), []
        return summary._ordered()

    def merge(self, other: Self) -> Self:
        """The summary of the rows of both."""
        both = replace(
            self,
            level=max(self.level, other.level),
            last_hash=min(self.last_hash, other.last_hash),
            buckets=self.buckets + other.buckets,
        )
        return both._with([(other.codes, other.sums)])._ordered()

    def pilot(self, coder: CellCoder) -> Pilot:
        """The cells on the axes' scales."""
        points, widths = coder.decode(self.codes.T.astype(np.float64), np.exp2(self._shifts()))
        weights, squares = self.sums.T
        if self.last_hash != EVERY_HASH:
            return self._sampled_pilot(coder, points, widths)
        rows = np.rint(weights**2 / squares + 1e-6).astype(np.int64)
        all_rows = weights.sum() ** 2 / squares.sum() if len(weights) > 0 else 0.0
        return Pilot(points, weights, rows, widths, float(all_rows))

    def _sampled_pilot(self, coder: CellCoder, points: Floats, widths: Floats) -> Pilot:
        """The heavy cells, and the sampled cells of the other buckets with the rest's weight."""
        totals = self.buckets[:, 0]
        usual = np.median(totals)
        noise = HEAVY_DEVIATIONS * np.median(np.abs(totals - usual))
        heavy = totals > usual + max(usual, noise)
        excess = totals[heavy] - usual
        codes = (self.buckets[heavy, 2:] - np.median(self.buckets[:, 2:], axis=0)) / excess[:, None]
        places = coder.centres + (codes + 1) / 2 * coder.steps
        for j, axis in enumerate(coder.axes):
            reach = SPIKE_REACH * coder.spreads[j]
            for spike in spikes_on_scale(axis)[0]:
                places[np.abs(places[:, j] - spike) < reach, j] = spike

        light = ~heavy[_bucket_of(_hash(self.codes.copy(), self._shifts()), len(totals))]
        light |= not light.any()
        weights = self.sums[light, 0] * (totals.sum() - excess.sum()) / self.sums[light, 0].sum()
        heavy_rows = np.ceil(excess * weights.sum() / (weights @ weights) - 1e-6)
        return Pilot(
            np.concatenate((points[light], places)),
            np.concatenate((weights, excess)),
            np.concatenate((np.ones(len(weights)), heavy_rows)).astype(np.int64),
            np.concatenate((widths[light], np.zeros(places.shape))),
            float(totals.sum() ** 2 / self.buckets[:, 1].sum()),
        )

    def holds_only_kept_cells(self) -> bool:
        """Whether no cell has a hash beyond `last_hash`. Merging would drop such a cell."""
        return bool((_hash(self.codes.copy(), self._shifts()) <= np.uint64(self.last_hash)).all())

    def _shifts(self) -> Integers:
        d = len(self.codes)
        return (self.level + np.arange(d)) // d

    def _with(self, cells: Sequence[tuple[Codes, Floats]]) -> Self:
        """The summary with more cells, which the buckets hold already."""
        codes, sums = zip((self.codes, self.sums), *cells, strict=True)
        return replace(self, codes=np.hstack(codes), sums=np.concatenate(sums))._reduced()

    def _reduced(self) -> Self:
        """Join repeated cells until they fit."""
        hashes = _hash(self.codes, self._shifts())
        kept, sums = _tally(hashes, self.sums, np.uint64(self.last_hash))
        summary = replace(self, codes=self.codes.take(kept, axis=1), sums=sums)
        if len(kept) <= self.capacity:
            return summary
        if len(self.buckets) == 0:
            return replace(summary, level=self.level + 1)._reduced()
        first_dropped = int(np.partition(hashes[kept], self.capacity)[self.capacity])
        return replace(summary, last_hash=first_dropped - 1)._reduced()

    def _ordered(self) -> Self:
        order = np.argsort(_hash(self.codes, self._shifts()))
        return replace(self, codes=self.codes.take(order, axis=1), sums=self.sums[order])


def _bucket_of(hashes: Hashes, buckets: int) -> Hashes:
    """From the low bits, so that the sampled cells fall in all the buckets."""
    return (hashes & np.uint64(2**32 - 1)) * np.uint64(buckets) >> np.uint64(32)


_compiled_bucket_of = compiled()(_bucket_of)


def _hash(codes: Codes, shifts: Integers) -> Hashes:
    """Move each code but a spike's to the start of its cell, in place, and hash the cells."""
    hashes = np.zeros(codes.shape[1], np.uint64)
    _mix_codes(codes, (-2 << np.minimum(shifts, 30)).astype(np.int32), hashes)
    return hashes


@compiled()
def _mix_codes(codes: Codes, masks: Codes, hashes: Hashes) -> None:
    for j in range(len(codes)):
        mask = masks[j]
        for i in range(len(hashes)):
            code = codes[j, i] if codes[j, i] & 1 else codes[j, i] & mask
            codes[j, i] = code
            # A round of Steele, Lea and Flood's SplitMix64.
            mixed = hashes[i] + np.uint64(code) + np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            hashes[i] = mixed ^ (mixed >> np.uint64(27))


@compiled()
def _fill_buckets(hashes: Hashes, codes: Codes, sums: Floats, buckets: Floats) -> None:
    for i in range(len(hashes)):
        bucket, weight = _compiled_bucket_of(hashes[i], len(buckets)), sums[i, 0]
        buckets[bucket, 0] += weight
        buckets[bucket, 1] += sums[i, 1]
        for j in range(len(codes)):
            buckets[bucket, 2 + j] += weight * codes[j, i]


def _tally(hashes: Hashes, sums: Floats, last_hash: np.uint64) -> tuple[Integers, Floats]:
    """The first entry and the totals of each distinct hash up to `last_hash`."""
    count = len(hashes)
    slots = np.zeros(2 << (3 * count // 4).bit_length(), np.uint32)
    firsts, known = np.empty(count, np.int64), np.empty(count, np.uint64)
    totals = np.empty((count, 2))
    used = _fill_table(hashes, sums, last_hash, slots, firsts, known, totals)
    return firsts[:used], totals[:used]


@compiled()
def _fill_table(
    hashes: Hashes,
    sums: Floats,
    last_hash: np.uint64,
    slots: NDArray[np.uint32],
    firsts: Integers,
    known: Hashes,
    totals: Floats,
) -> int:
    """`slots` is an empty hash table, which comes to hold one more than the index of each cell."""
    one, mask = np.uint64(1), np.uint64(len(slots) - 1)
    used = 0
    for i in range(len(hashes)):
        if hashes[i] > last_hash or sums[i, 0] == 0:
            continue
        slot = hashes[i] & mask
        while slots[slot] != 0 and known[slots[slot] - one] != hashes[i]:
            slot = (slot + one) & mask
        if slots[slot] == 0:
            firsts[used], known[used], totals[used, 0], totals[used, 1] = i, hashes[i], 0.0, 0.0
            used += 1
            slots[slot] = used
        totals[slots[slot] - one, 0] += sums[i, 0]
        totals[slots[slot] - one, 1] += sums[i, 1]
    return used
