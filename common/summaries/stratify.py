"""From a class's rows to those of each stratum, on the axes' scales."""

import math
from collections.abc import Sequence

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.axes import Axis
from dkde.common.compiled import compiled
from dkde.common.errors import DataError
from dkde.common.strata import LEAST_ODDS, Strata, reach_in
from dkde.common.summaries.summary import Rows
from dkde.common.threads import slices

_CHUNK = 2**15  # values that are mapped at one time, and stay in the cache
_BLOCK = 256  # rows whose odds stay in the fastest cache
_LEAST_LOG_ODDS = math.log(LEAST_ODDS)
# A claim fades just above the least odds, so that rounding a row cannot make its weights jump.
_STEEPNESS = 100.0
_TAYLOR = tuple(1 / math.factorial(power) for power in range(11, -1, -1))


def to_scales(values: Floats, axes: Sequence[Axis]) -> Floats:
    """Rows on the axes' scales."""
    if not axes:
        return values
    columns = np.empty(values.shape[::-1])
    for position, axis in enumerate(axes):
        for part in slices(len(values), _CHUNK):
            columns[position, part] = axis.forward(values[part, position])
        if not math.isfinite(columns[position].sum()):
            raise DataError(f"column {axis.name!r} has values that its scale cannot hold")
    return columns.T


def divide(rows: Rows, strata: Strata) -> list[tuple[Floats, Floats]]:
    """Each stratum's rows, as (d, m), with any counts below, and its part of their weights."""
    count, dimensions = rows.values.shape
    # Only the pages that are written to take memory.
    columns = np.empty((len(strata), dimensions + (rows.counts is not None), count))
    weights, filled = np.empty((len(strata), count)), np.zeros(len(strata), np.int64)
    mixture = strata.means.copy(), strata.standardisers, strata.log_peaks, strata.widest
    reach = reach_in(dimensions)
    for part in slices(count, _CHUNK // dimensions):
        chunk = np.array(rows.values[part].T, order="C")
        own = np.ones(chunk.shape[1]) if rows.weights is None else rows.weights[part].copy()
        if rows.counts is not None:
            chunk = np.vstack((chunk, rows.counts[part]))
        _divide(chunk, own, *mixture, reach, columns, weights, filled)
    return [(columns[k, :, :size], weights[k, :size]) for k, size in enumerate(filled)]


@compiled(fastmath={"contract"})
def _divide(
    chunk: Floats,
    own: Floats,
    means: Floats,
    standardisers: Floats,
    log_peaks: Floats,
    widest: int,
    reach: float,
    columns: Floats,
    weights: Floats,
    filled: Integers,
) -> None:
    """Add each row to the strata that claim it, with its weight `own` divided by their odds."""
    strata, dimensions = means.shape
    scores, work = np.empty((strata, _BLOCK)), np.empty((3, _BLOCK))
    best, distance, totals = work[0], work[1], work[2]
    chosen = np.empty(_BLOCK + 1, np.uint32)
    for first in range(0, len(own), _BLOCK):
        count = min(_BLOCK, len(own) - first)
        for i in range(count):
            best[i], totals[i] = -1e300, 0.0
        for k in range(strata):
            squares = scores[k]
            for i in range(count):
                squares[i] = 0.0
            for a in range(dimensions):
                for i in range(count):
                    distance[i] = 0.0
                for b in range(a + 1):
                    factor, mean, values = standardisers[k, a, b], means[k, b], chunk[b, first:]
                    for i in range(count):
                        distance[i] += factor * (values[i] - mean)
                for i in range(count):
                    squares[i] += distance[i] * distance[i]
            limit, log_peak = np.inf if k == widest else reach**2, log_peaks[k]
            for i in range(count):
                score = log_peak - min(squares[i], 1e299) / 2
                squares[i] = score if squares[i] <= limit else -np.inf
                best[i] = max(best[i], squares[i])
        for k in range(strata):
            odds = scores[k]
            for i in range(count):
                log_odds = odds[i] - best[i]
                fade = min(_STEEPNESS * (log_odds - _LEAST_LOG_ODDS), 1.0)
                odds[i] = fade * _exp(log_odds) if log_odds > _LEAST_LOG_ODDS else 0.0
                totals[i] += odds[i]
        values = own[first:]
        for i in range(count):
            totals[i] = values[i] / totals[i]
        for k in range(strata):
            # Without a branch, because which stratum claims a row cannot be predicted.
            odds, size = scores[k], np.uint64(0)
            for i in range(count):
                chosen[size] = i
                size += np.uint64(odds[i] > 0)
            for a in range(len(chunk)):
                values, target = chunk[a, first:], columns[k, a, filled[k] :]
                for j in range(size):
                    target[j] = values[chosen[j]]
            target = weights[k, filled[k] :]
            for j in range(size):
                target[j] = odds[chosen[j]] * totals[chosen[j]]
            filled[k] += np.int64(size)


@compiled(fastmath={"contract"})
def _exp(x: float) -> float:
    """exp(x) to 1e-13 from −5 to 0, as a power of a Taylor series, which vectorises."""
    x, y = x / 16, 0.0
    for term in _TAYLOR:
        y = y * x + term
    return (((y * y) ** 2) ** 2) ** 2
