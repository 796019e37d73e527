"""The mass that many equal, correlated Gaussians give to boxes, by Genz's method (1992).

A Gaussian's mass in a box is at most that on its tightest axis. These bounds are summed exactly.
What the masses fall short of them is estimated at quasi-random points, each of which goes to one
Gaussian, in proportion to how far its estimate may vary. Distances are in standard deviations.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import AnyFloats, Floats, Integers
from dkde.common.compiled import REORDER, compiled
from dkde.common.density.density import frozen
from dkde.common.density.single import Single, Singles, normal_cdf, normal_quantile
from dkde.common.threads import parallel_map, slices

# The most points, for an error of about 1e-4. Fewer do as well where the estimates vary little.
_MOST_POINTS, _FEWEST_POINTS, _POINTS_A_SPREAD = 2**15, 2**9, 2**18
_BLOCK = 256  # Gaussians, or points, that are worked on together
_TASK_VALUES = 2**23
# Within so many deviations of the origin, single precision places a centre well enough.
_NEAR = 100


class GenzBoxes:
    """Gaussians of unit variances and this correlation, with (d, n) centres."""

    def __init__(self, centres: Floats, weights: Floats, correlation: Floats) -> None:
        # The weightless copies of the last centre fill the last block.
        more, is_near = -len(weights) % _BLOCK, max(centres.max(), -centres.min()) < _NEAR
        padded = np.pad(centres.astype(Single) if is_near else centres, ((0, 0), (0, more)), "edge")
        blocks = padded.reshape(len(centres), -1, _BLOCK).swapaxes(0, 1)
        self._centres = np.ascontiguousarray(blocks)
        self._weights = np.pad(weights.astype(Single), (0, more)).reshape(-1, _BLOCK)
        self._root = frozen(np.linalg.cholesky(correlation).astype(np.float64))

    def masses(self, lows: Floats, highs: Floats) -> Floats:
        """The total mass in each box, whose corners are given as (m, d)."""
        uniform = _sobol(len(self._root) - 1)

        def of_part(part: slice) -> Floats:
            boxes = np.clip(np.stack([lows[part], highs[part]], axis=1), -1e30, 1e30)
            boxes = boxes.astype(self._centres.dtype, order="C")
            return _masses(self._centres, self._weights, self._root, uniform, boxes)

        parts = slices(len(lows), 1 + _TASK_VALUES // (self._centres.size + uniform.size))
        return np.clip(np.concatenate([np.empty(0), *parallel_map(of_part, parts)]), 0, 1)


@cache
def _sobol(dimensions: int) -> Singles:
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, seed=0).random(_MOST_POINTS).astype(Single)


@compiled(fastmath=REORDER)
def _masses(
    centres: AnyFloats, weights: Singles, root: Floats, uniform: Singles, boxes: AnyFloats
) -> Floats:
    out, totals = np.zeros(len(boxes)), np.empty(len(weights))
    spreads, tightest = np.empty(weights.shape, Single), np.empty(weights.shape, np.int32)
    chosen = np.empty((2, _MOST_POINTS), np.int64)
    for q in range(len(boxes)):
        out[q], spread = _bound(centres, weights, boxes[q], spreads, tightest, totals)
        if spread == 0:
            continue
        count = _FEWEST_POINTS
        while count < min(_POINTS_A_SPREAD * spread, _MOST_POINTS):
            count *= 2
        ends = _choose(weights, spreads, tightest, totals, spread / count, count, len(root), chosen)
        for first in range(len(root)):
            own = chosen[:, ends[first] : ends[first + 1]]
            if own.shape[1]:
                shortfall = _shortfall(centres, spreads, boxes[q], root, first, uniform, own)
                out[q] -= shortfall * spread / count
    return out


@compiled(fastmath=REORDER)
def _bound(
    centres: AnyFloats,
    weights: Singles,
    box: AnyFloats,
    spreads: Singles,
    tightest: NDArray[np.int32],
    totals: Floats,
) -> tuple[float, float]:
    """The weighted sums of the bounds and of the spreads. `totals` gets each block's spread."""
    most, missed, masses = (
        np.empty(_BLOCK, Single),
        np.empty(_BLOCK, Single),
        np.empty(_BLOCK, Single),
    )
    bound, spread = 0.0, 0.0
    for b in range(len(centres)):
        for i in range(_BLOCK):
            most[i], missed[i] = 2, 0
        for a in range(centres.shape[1]):
            low, high = box[0, a], box[1, a]
            for i in range(_BLOCK):
                masses[i] = normal_cdf(Single(high - centres[b, a, i]))
            if low > -1e29:
                for i in range(_BLOCK):
                    masses[i] -= normal_cdf(Single(low - centres[b, a, i]))
            for i in range(_BLOCK):
                tightest[b, i] = np.int32(a) if masses[i] < most[i] else tightest[b, i]
                most[i] = masses[i] if masses[i] < most[i] else most[i]
                missed[i] += Single(1) - masses[i]
        own_bound, own_spread = Single(0), Single(0)
        for i in range(_BLOCK):
            # The mass is at least 1 − missed, and never negative.
            gap = most[i] - max(Single(1) - missed[i], Single(0))
            spreads[b, i] = np.sqrt(max(most[i] * gap, Single(0)))
            own_bound += weights[b, i] * most[i]
            own_spread += weights[b, i] * spreads[b, i]
        totals[b] = own_spread
        bound += float(own_bound)
        spread += float(own_spread)
    return bound, spread


@compiled()
def _choose(
    weights: Singles,
    spreads: Singles,
    tightest: NDArray[np.int32],
    totals: Floats,
    step: float,
    count: int,
    axes: int,
    chosen: Integers,
) -> Integers:
    """Pick a Gaussian at each step along the weighted spreads, and group them by tightest axis.

    `chosen` gets the number of each pick and of its Gaussian. The groups' ends are returned.
    """
    picks, ends = np.empty(count, np.int64), np.zeros(axes + 2, np.int64)
    picked, before = 0, 0.0
    for b in range(len(totals)):
        passed = before
        before += totals[b]
        for i in range(_BLOCK if (picked + 0.5) * step < before else 0):
            passed += weights[b, i] * spreads[b, i]
            while (picked + 0.5) * step < passed and picked < count and spreads[b, i] > 0:
                picks[picked] = b * _BLOCK + i
                ends[tightest[b, i] + 2] += 1
                picked += 1
    for a in range(axes):
        ends[a + 2] += ends[a + 1]
    for number in range(picked):
        group = tightest[picks[number] // _BLOCK, picks[number] % _BLOCK] + 1
        chosen[0, ends[group]], chosen[1, ends[group]] = number, picks[number]
        ends[group] += 1
    return ends


@compiled(fastmath=REORDER)
def _shortfall(
    centres: AnyFloats,
    spreads: Singles,
    box: AnyFloats,
    root: Floats,
    first: int,
    uniform: Singles,
    chosen: Integers,
) -> float:
    """Σ (bound − estimate)/spread over Gaussians whose tightest axis is `first`.

    Each axis is drawn within the box, given the earlier ones, and the chances of that are
    multiplied. With the tightest axis first, no estimate is above its bound.
    """
    axes, lower, total = len(root), _with_first(root, first), 0.0
    draws, work = np.empty((axes, _BLOCK), Single), np.empty((6, _BLOCK), Single)
    starts, ends, means, shares, bounds, estimates = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5],
    )
    for start in range(0, chosen.shape[1], _BLOCK):
        size = min(_BLOCK, chosen.shape[1] - start)
        for step in range(axes):
            a = first if step == 0 else step - (step <= first)
            for i in range(size):
                number, source = np.uint64(chosen[0, start + i]), np.uint64(chosen[1, start + i])
                centre = centres[source // np.uint64(_BLOCK), a, source % np.uint64(_BLOCK)]
                starts[i], ends[i], means[i] = box[0, a] - centre, box[1, a] - centre, 0
                shares[i] = uniform[number, min(step, axes - 2)]
            for earlier in range(step):
                factor = lower[step, earlier]
                for i in range(size):
                    means[i] += factor * draws[earlier, i]
            scale = Single(1) / lower[step, step]
            for i in range(size):
                starts[i] = normal_cdf((starts[i] - means[i]) * scale)
                ends[i] = normal_cdf((ends[i] - means[i]) * scale) - starts[i]
            for i in range(size):
                draws[step, i] = normal_quantile(starts[i] + shares[i] * ends[i])
            for i in range(size if step == 0 else 0):
                bounds[i], estimates[i] = ends[i], 1
            for i in range(size):
                estimates[i] *= ends[i]
        for i in range(size):
            source = chosen[1, start + i]
            total += (bounds[i] - estimates[i]) / spreads[source // _BLOCK, source % _BLOCK]
    return total


@compiled()
def _with_first(root: Floats, first: int) -> Singles:
    """The Cholesky factor once one axis has moved to the front, by Givens' rotations."""
    axes = len(root)
    moved, lower = np.empty((axes, axes)), np.empty((axes, axes), Single)
    for step in range(axes):
        for j in range(axes):
            moved[step, j] = root[first if step == 0 else step - (step <= first), j]
    for j in range(first, 0, -1):
        length = math.hypot(moved[0, j - 1], moved[0, j])
        cosine, sine = moved[0, j - 1] / length, moved[0, j] / length
        for step in range(axes):
            left, right = moved[step, j - 1], moved[step, j]
            moved[step, j - 1] = cosine * left + sine * right
            moved[step, j] = sine * left - cosine * right
    for step in range(axes):
        for j in range(axes):
            lower[step, j] = moved[step, j]
    return lower
