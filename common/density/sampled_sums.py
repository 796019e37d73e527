"""Estimates of sums of Gaussians, from a sample of the sources that suits each point.

The sources lie in the leaves of a k-d tree. From a leaf's mean and variances comes a guess at what
it adds at a point, and at how much its terms vary. The sample is shared out among the leaves in
proportion to that (Neyman's allocation), and corrects the guesses, so the estimate has no bias.
"""

import math
from typing import NamedTuple

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.compiled import REORDER, compiled
from dkde.common.density.density import frozen
from dkde.common.density.kd_order import kd_slots, neighbours_together
from dkde.common.density.single import Single, Singles, exp2
from dkde.common.threads import parallel_map, slices

# Sources must lie within so many bandwidths of each other, or single precision would blur them.
SPAN = 1e4

_LEAF = 1024
_BATCH = 64  # sources of one leaf that are sampled together
_TILE = 64  # points that visit a leaf while it is in the cache
_TASK_POINTS = 8 * _TILE
# A leaf is summed whole if one of its terms might be this share of the sum.
_DOMINANT = 0.5
# Fewer batches than this would not average out the chance of being sampled.
_FEWEST_BATCHES = 32
# A sample of more than this share of the sources is slower than a direct sum.
_MOST_SAMPLED = 0.4
# A sum that is so many times less than its guess is estimated again, from a larger sample.
_OVERRATED, _TRIES = 3, 4
# A smaller sum, in heaviest terms, counts as zero. It is near the least that `exp2` gives.
_LEAST_SUM = 2.0**-70
# Multiples of this, modulo 1, are spread evenly.
_GOLDEN = (math.sqrt(5) - 1) / 2


class _Leaves(NamedTuple):
    """Distances are scaled so that a kernel is 2^(−distance²). A cost is −log₂ of a term."""

    batches: Singles  # (leaves, batches, d + 1, _BATCH): the coordinates, and the weights' costs
    axes: Singles  # (d, 5, leaves): least, greatest, mean, and the slopes of the next two costs
    costs: Singles  # (3, leaves): of the heaviest term, the sum, and the root of size × Σ term²
    luck: Singles  # (leaves,), between 0 and 1, to round the numbers of batches with


class SampledSums:
    """Σ w Π K((x − s)/h)/h for the Gaussian K, over (d, n) columns with positive weights."""

    @np.errstate(divide="ignore")
    def __init__(self, columns: Floats, weights: Floats, bandwidth: Floats) -> None:
        dimensions, count = columns.shape
        self._scale = math.sqrt(0.5 / math.log(2)) / bandwidth
        self._middle = np.median(columns[:, :: 1 + count // 255], axis=1)
        unit = weights.max()
        self._log_height = math.log(unit) - np.log(math.sqrt(2 * math.pi) * bandwidth).sum()

        depth = max(0, math.ceil(math.log2(count / _LEAF)))
        size = _BATCH * math.ceil(count / 2**depth / _BATCH)
        slots = kd_slots(columns, bandwidth, depth, size)
        batches = np.empty((2**depth, size // _BATCH, dimensions + 1, _BATCH), Single)
        # Any batch is an even sample of its leaf, whatever the order of the sources.
        ranks = np.argsort(np.arange(size) * _GOLDEN % 1).argsort()
        costs = np.log2(weights / unit, dtype=Single)
        _fill(frozen(columns), self._middle, self._scale, -costs, slots, ranks, batches)
        self._leaves = _described(batches)

    @np.errstate(over="ignore", divide="ignore")
    def log_sums(self, points: Floats, error: float) -> Floats:
        """The logarithm of each point's sum, with about this standard error, or else NaN.

        It is −∞ beyond ten bandwidths from the sources. With an infinite `error` nothing is
        sampled, and the guess errs on the high side.
        """
        scaled = np.clip((points - self._middle) * self._scale, -2 * SPAN, 2 * SPAN)
        places, sums = scaled.astype(Single, order="C"), np.empty(len(points))
        order = np.arange(len(points))
        if len(points) > _TASK_POINTS and error < math.inf:
            order = neighbours_together(scaled, np.ones(len(self._scale)), _TILE)

        def estimate(part: slice) -> None:
            own = order[part]
            for attempt in range(_TRIES):
                found, guesses = np.empty((2, len(own)))
                _estimate(self._leaves, places[own], error / _OVERRATED**attempt, found, guesses)
                sums[own] = found
                own = own[(found * _OVERRATED ** (attempt + 1) < guesses) & (guesses > _LEAST_SUM)]
                if not len(own):
                    break

        list(parallel_map(estimate, slices(len(points), _TASK_POINTS)))
        return np.log(np.where(sums < _LEAST_SUM, 0, sums)) + self._log_height


def _described(batches: Singles) -> _Leaves:
    """The leaves, with what is needed to guess their sums as if their sources were normal."""
    leaves, count, lines, _ = batches.shape
    moments = np.empty((lines, 4, leaves))
    _measure(batches, moments)
    (low, high, means, variances), (heaviest, _, totals, squares) = (
        moments[:-1].swapaxes(0, 1),
        moments[-1],
    )
    # A kernel's variance is 1/(2 ln 2), and its square's is half of that.
    widening = 1 + 2 * math.log(2) * variances
    of_square = 2 * widening - 1
    costs = (
        -np.log2(heaviest),
        np.log2(widening).sum(axis=0) / 2 - np.log2(totals),
        np.log2(of_square).sum(axis=0) / 4 - np.log2(count * _BATCH * squares) / 2,
    )
    axes = np.stack([low, high, means, 1 / widening, 1 / of_square], axis=1)
    luck = np.arange(leaves) * _GOLDEN % 1
    return _Leaves(batches, axes.astype(Single), np.array(costs, Single), luck.astype(Single))


@compiled()
def _fill(
    columns: Floats,
    middle: Floats,
    scale: Floats,
    costs: Singles,
    slots: Integers,
    ranks: Integers,
    batches: Singles,
) -> None:
    """Put each source in its place. The copies that fill the leaves have no weight."""
    (dimensions, count), size, source = columns.shape, np.uint32(len(ranks)), 0
    for i in range(len(slots)):
        leaf, rank = np.uint32(slots[i]) // size, np.uint32(ranks[np.uint32(slots[i]) % size])
        batch, lane = rank // _BATCH, rank % _BATCH
        for a in range(dimensions):
            batches[leaf, batch, a, lane] = (columns[a, source] - middle[a]) * scale[a]
        batches[leaf, batch, dimensions, lane] = costs[source] if i < count else np.inf
        source = source + 1 if source + 1 < count else 0


@compiled(fastmath=True)
def _measure(batches: Singles, moments: Floats) -> None:
    """Each leaf's ends, mean and variance on each axis; then its weights' top, sum and squares."""
    leaves, count, lines, _ = batches.shape
    weights = np.empty((count, _BATCH), Single)
    for leaf in range(leaves):
        heaviest, total, squares = Single(0), 0.0, 0.0
        for batch in range(count):
            for i in range(_BATCH):
                weights[batch, i] = weight = exp2(-batches[leaf, batch, -1, i])
                heaviest = max(heaviest, weight)
                total += float(weight)
                squares += np.float64(weight) ** 2
        moments[-1, 0, leaf], moments[-1, 2, leaf], moments[-1, 3, leaf] = heaviest, total, squares
        for a in range(lines - 1):
            low = high = origin = batches[leaf, 0, a, 0]
            first, second = 0.0, 0.0
            for batch in range(count):
                for i in range(_BATCH):
                    x = batches[leaf, batch, a, i]
                    low, high = min(low, x), max(high, x)
                    first += weights[batch, i] * np.float64(x - origin)
                    second += weights[batch, i] * np.float64(x - origin) ** 2
            moments[a, 0, leaf], moments[a, 1, leaf] = low, high
            moments[a, 2, leaf] = origin + first / total
            moments[a, 3, leaf] = max(second / total - (first / total) ** 2, 0.0)


@compiled(fastmath=REORDER)
def _estimate(leaves: _Leaves, points: Singles, error: float, out: Floats, guessed: Floats) -> None:
    """Each point's sum, in heaviest terms, and the guess from which its sample was planned."""
    batches, luck = leaves.batches, leaves.luck
    count, most, lines, _ = batches.shape
    # Lines whose length is a power of two would compete for the same places in the cache.
    shape = _TILE, count + 16
    guesses, wanted, taken = (
        np.empty(shape, Single),
        np.empty(shape, Single),
        np.empty(shape, np.int32),
    )
    starts = np.empty(_TILE, np.int64)
    tops, work = np.empty(count, Single), np.empty(_BATCH, Single)
    for first in range(0, len(points), _TILE):
        tile = min(_TILE, len(points) - first)
        for t in range(tile):
            point = points[first + t]
            guess, top = _guess(leaves, point, tops, guesses[t], wanted[t])
            guessed[first + t] = out[first + t] = guess if error < np.inf else guess + top
            if error == np.inf:
                continue
            _share_out(max(guess, _LEAST_SUM), error, most, tops, wanted[t])
            # The sample changes from place to place, so that its errors average out.
            shift, total = Single(0), 0
            for x in point:
                shift += x * Single(_GOLDEN / 2)
            shift -= np.floor(shift)
            starts[t] = int(shift * most)
            for b in range(count):
                chance = luck[b] + shift
                taken[t, b] = np.int32(min(wanted[t, b] + chance - np.floor(chance), Single(most)))
                total += taken[t, b]
            if total > _MOST_SAMPLED * count * most:
                out[first + t] = np.nan
        for b in range(count if error < np.inf else 0):
            for t in range(tile):
                if taken[t, b] == 0 or np.isnan(out[first + t]):
                    continue
                terms = Single(0)
                for turn in range(starts[t], starts[t] + taken[t, b]):
                    batch = np.uint64(turn if turn < most else turn - most)
                    for i in range(_BATCH):
                        work[i] = batches[b, batch, lines - 1, i]
                    for a in range(lines - 1):
                        x = points[first + t, a]
                        for i in range(_BATCH):
                            gap = x - batches[b, batch, a, i]
                            work[i] += gap * gap
                    for i in range(_BATCH):
                        terms += exp2(-work[i])
                surprise = terms * most / taken[t, b] - guesses[t, b]
                out[first + t] += surprise / min(wanted[t, b], 1.0)


@compiled(fastmath=REORDER)
def _guess(
    leaves: _Leaves, point: Singles, tops: Singles, guesses: Singles, spreads: Singles
) -> tuple[float, float]:
    """Each leaf's largest possible term, likely sum and spread; and the sums of the first two."""
    axes, costs = leaves.axes, leaves.costs
    for b in range(len(tops)):
        tops[b], guesses[b], spreads[b] = costs[0, b], costs[1, b], costs[2, b]
    for a in range(len(point)):
        x = point[a]
        for b in range(len(tops)):
            below, above = axes[a, 0, b] - x, x - axes[a, 1, b]
            gap = below if below > above else above
            tops[b] += gap * gap if gap > 0 else Single(0)
        for b in range(len(tops)):
            square = (x - axes[a, 2, b]) * (x - axes[a, 2, b])
            guesses[b] += square * axes[a, 3, b]
            spreads[b] += square * axes[a, 4, b]
    guess, top = Single(0), Single(0)
    for b in range(len(tops)):
        tops[b], guesses[b], spreads[b] = exp2(-tops[b]), exp2(-guesses[b]), exp2(-spreads[b])
        guess += guesses[b]
        top += tops[b]
    return float(guess), float(top)


@compiled(fastmath=REORDER)
def _share_out(guess: float, error: float, most: int, tops: Singles, spreads: Singles) -> None:
    """Replace each leaf's spread by its number of batches, which is a chance if it is below 1.

    With s/u batches out of `most`, a leaf of spread s adds s·(u − s/most)/_BATCH to the variance.
    """
    total, dominant = Single(0), Single(_DOMINANT * guess)
    for b in range(len(tops)):
        spreads[b] = spreads[b] / Single(guess) if tops[b] < dominant else Single(1e30)
        total += spreads[b] if tops[b] < dominant else Single(0)
    # Newton's steps towards the u that gives the error asked for. None goes past it.
    u = total / Single(_FEWEST_BATCHES) + Single(_LEAST_SUM)
    for _ in range(4):
        variance, slope = Single(0), Single(0)
        for b in range(len(tops)):
            rest = u - spreads[b] * Single(1 / most)
            sampled = spreads[b] * Single(rest > 0)
            variance += sampled * rest
            slope += sampled
        if variance <= _BATCH * error**2:
            break
        u -= Single((variance - _BATCH * error**2) / slope)
    for b in range(len(tops)):
        spreads[b] = spreads[b] / u if spreads[b] < u * Single(most) else Single(most)
