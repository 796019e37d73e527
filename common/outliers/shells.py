"""Sums of kernels that keep apart the points near a row's own place.

Taking a row's kernel from a total loses all precision where the row is alone. Leaving out the
points that stand for it loses none.
"""

import math

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.compiled import REORDER, compiled
from dkde.common.density import single
from dkde.common.density.density import frozen
from dkde.common.threads import parallel_map, slices

SHELLS = 32
# A term whose squared distance exceeds the least by this much adds nothing.
_NEGLIGIBLE = 36.0
_TASK_QUERIES = 64
# Consecutive sources that share a bounding box.
_TILE = 256
_HALF_LOG2_E = 0.5 / math.log(2)


def sum_by_shell(
    sources: Floats, weights: Floats, queries: Floats, homes: Floats, radius: float, stretch: Floats
) -> tuple[Floats, Floats]:
    """Divide the sources, (d, n), among the shells of a ball around each query's home.

    Returns each shell's weight, (m, SHELLS), and its log Σ w·exp(−distance²/2), with one more
    column for the sources outside the ball. An offset v has distance² = |v|² + (v·stretch)².
    """
    held, sums = np.zeros((len(queries), SHELLS)), np.zeros((len(queries), SHELLS + 1))
    # The sum outside each ball is kept relative to its largest kernel, so that it cannot underflow.
    least, starts = np.full(len(queries), np.inf), np.arange(0, len(weights), _TILE)
    low, high = (end.reduceat(sources, starts, axis=1) for end in (np.minimum, np.maximum))
    tiles = frozen(sources), frozen(weights), frozen(low), frozen(high)

    def fill(part: slice) -> None:
        own = frozen(queries[part]), frozen(homes[part]), frozen(stretch[part])
        work = np.empty((2, _TILE)), np.empty((2, len(starts)))
        _sum(*tiles, *own, float(radius), *work, held[part], sums[part], least[part])

    list(parallel_map(fill, slices(len(queries), _TASK_QUERIES)))
    with np.errstate(divide="ignore"):
        logs = np.log(sums)
    logs[:, SHELLS] -= least / 2
    return held, logs


@compiled(fastmath=REORDER)
def _squared_gaps(low: Floats, high: Floats, place: Floats, out: Floats) -> None:
    """From a place to each box."""
    for box in range(len(out)):
        out[box] = 0.0
    for a in range(len(place)):
        x = place[a]
        for box in range(len(out)):
            below, above = low[a, box] - x, x - high[a, box]
            gap = below if below > above else above
            out[box] += gap * gap if gap > 0 else 0.0


@compiled(fastmath=REORDER)
def _squares(sources: Floats, first: int, size: int, x: Floats, v: Floats, work: Floats) -> None:
    """The squared distances from x to some sources, stretched along v, in the first line."""
    for i in range(size):
        work[0, i], work[1, i] = 0.0, 0.0
    for a in range(len(x)):
        place, factor = x[a], v[a]
        for i in range(size):
            offset = sources[a, np.uint64(first + i)] - place
            work[0, i] += offset * offset
            work[1, i] += offset * factor
    for i in range(size):
        work[0, i] += work[1, i] * work[1, i]


@compiled(fastmath=REORDER)
def _sum(
    sources: Floats,
    weights: Floats,
    low: Floats,
    high: Floats,
    queries: Floats,
    homes: Floats,
    stretch: Floats,
    radius: float,
    work: Floats,
    gaps: Floats,
    held: Floats,
    sums: Floats,
    least: Floats,
) -> None:
    """Visit the tiles whose boxes meet the ball or could add to the sum, from the nearest on."""
    tiles = gaps.shape[1]
    for q in range(len(queries)):
        _squared_gaps(low, high, queries[q], gaps[0])
        _squared_gaps(low, high, homes[q], gaps[1])
        nearest = 0
        for tile in range(tiles):
            nearest = tile if gaps[0, tile] < gaps[0, nearest] else nearest
        for turn in range(nearest, nearest + tiles):
            tile = turn if turn < tiles else turn - tiles
            meets_ball = gaps[1, tile] < radius * radius
            if not (meets_ball or gaps[0, tile] < least[q] + _NEGLIGIBLE):
                continue
            first = tile * _TILE
            size = min(_TILE, len(weights) - first)
            _squares(sources, first, size, queries[q], stretch[q], work)

            if meets_ball:
                for i in range(size):
                    work[1, i] = 0.0
                for a in range(len(sources)):
                    home = homes[q, a]
                    for i in range(size):
                        work[1, i] += (sources[a, np.uint64(first + i)] - home) ** 2
                for i in range(size):
                    if work[1, i] < radius * radius:
                        shell = min(int(SHELLS * math.sqrt(work[1, i]) / radius), SHELLS - 1)
                        held[q, shell] += weights[first + i]
                        sums[q, shell] += weights[first + i] * math.exp(-work[0, i] / 2)
                        work[0, i] = np.inf

            # Floats that are not negative sort as their bits do, and integers vectorise.
            bits = np.float64(np.inf).view(np.int64)
            for i in range(size):
                other = np.float64(work[0, i]).view(np.int64)
                bits = other if other < bits else bits
            own = np.int64(bits).view(np.float64)
            if own < least[q] + _NEGLIGIBLE:
                if own < least[q]:
                    sums[q, SHELLS] *= math.exp((own - least[q]) / 2)
                    least[q] = own
                unit, total = least[q], 0.0
                for i in range(size):
                    power = np.float32((unit - work[0, i]) * _HALF_LOG2_E)
                    total += weights[np.uint64(first + i)] * single.exp2(power)
                sums[q, SHELLS] += total
