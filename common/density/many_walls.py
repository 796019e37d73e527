"""Correlated kernels between walls on many axes, where a point has too many images to visit.

A kernel is a product of normal densities, each of one axis given the earlier ones, and each factor
is folded alone. The mass is 1. It equals reflection for a kernel that reaches no wall, or whose
axes are not correlated with those on which it does.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.compiled import REORDER, compiled
from dkde.common.density.bounded import Bounded
from dkde.common.density.density import Density
from dkde.common.density.mirrors import Mirrors
from dkde.common.density.pdf_sums import exp2
from dkde.common.density.whitened import Whitened
from dkde.common.threads import parallel_map, slices

# Each wall doubles a point's images. They are all visited up to this many walls or axes.
_MOST_REFLECTED = 8
_POINTS = 64  # for one thread at a time
_HELD_POINTS = 4096
# A term is left out if its squared distance exceeds another's by this much.
_NEGLIGIBLE = 50.0
_BLOCK = 512  # sources whose terms stay in the fastest cache
_BITS_A_SQUARE = 0.5 / math.log(2)


class FoldedInTurn(Bounded):
    """`Bounded`, with a `pdf` whose cost grows only in proportion to the number of walls."""

    def __init__(
        self, inner: Whitened, low: Floats, high: Floats, circles: Collection[int] = ()
    ) -> None:
        super().__init__(inner, low, high, circles)
        self._whitened, self._kernels = inner, inner.inner.positive()
        self.visits_images = False

    def estimated(self, error: float) -> Self:
        return self

    def pdf(self, points: Floats) -> Floats:
        return np.exp(self.logpdf(points))

    def logpdf(self, points: Floats) -> Floats:
        kernels, logs = self._kernels, np.full(len(points), -np.inf)
        inside = np.flatnonzero(self.walls.hold(points))
        for some in slices(len(inside), _HELD_POINTS):
            own = points[inside[some]]
            places = self._whitened.whitening.apply(own)[:, :, None]
            places = places + moves_to_images(self.walls.axes, own)
            logs[inside[some]] = log_folded_sums(
                kernels.sources.columns, kernels.sources.weights, places, kernels.bandwidth
            )
        return logs + math.log(self.walls.weight)

    def _around(self, inner: Density, axes: list[int]) -> Bounded:
        around = super()._around(inner, axes)
        if isinstance(inner, Whitened) and has_many_walls(around.low, around.high):
            return FoldedInTurn(inner, around.low, around.high, around.circles)
        return around

    def _unfolded_given(self, given: Mapping[int, float]) -> Density:
        if not has_many_walls(self.low[list(given)], self.high[list(given)]):
            return super()._unfolded_given(given)
        moves = [images - given[a] for a, images in self._images(given).items()]
        return self._whitened.given_moved(given, moves)


def has_many_walls(low: Floats, high: Floats) -> bool:
    """Whether correlated kernels between these walls are folded in turn."""
    return min(int(np.isfinite([low, high]).sum()), len(low)) > _MOST_REFLECTED


def moves_to_images(axes: Sequence[Mirrors], points: Floats) -> Floats:
    """From each coordinate to itself and its images, as (m, d, images), padded with infinity."""
    moves = np.full((*points.shape, max(map(len, axes))), np.inf)
    for a, mirrors in enumerate(axes):
        moves[:, a, : len(mirrors)] = (mirrors.images(points[:, a]) - points[:, a]).T
    return moves


@np.errstate(divide="ignore", over="ignore")
def log_folded_sums(columns: Floats, weights: Floats, places: Floats, widths: Floats) -> Floats:
    """log Σ w Π Σ φ((x − s)/h)/h over sources, (d, n), axes, and places, (m, d, images)."""
    centres = np.ascontiguousarray(columns / widths[:, None])
    sources = centres, -2 * np.log(weights), centres.min(axis=1), centres.max(axis=1)
    tasks = (places[some] / widths[:, None] for some in slices(len(places), _POINTS))
    sums = parallel_map(lambda own: _log_sums(own, *sources), tasks)
    volume = np.log(math.sqrt(2 * math.pi) * widths).sum()
    return np.asarray(np.concatenate([np.empty(0), *sums]) - volume)


@compiled(fastmath=REORDER)
def _log_sums(
    places: Floats, centres: Floats, charges: Floats, first: Floats, last: Floats
) -> Floats:
    """log Σ over centres of exp(−charge / 2) Π over axes Σ over images exp(−distance² / 2).

    `places` is (points, d, images), padded with infinity. `centres`, (d, n), lie in a box.
    """
    count, d, most = places.shape
    out, work = np.empty(count), np.empty((4, _BLOCK))
    squares, factors, nearest, sums = work[0], work[1], work[2], work[3]
    for p in range(count):
        least, total = math.inf, 0.0
        for start in range(0, len(charges), _BLOCK):
            own = charges[start : start + _BLOCK]
            n = len(own)
            for i in range(n):
                squares[i], factors[i] = own[i], 1.0
            for a in range(d):
                x, row = places[p, a, 0], centres[a, start : start + n]
                for i in range(n):
                    nearest[i], sums[i] = (x - row[i]) ** 2, 1.0
                for k in range(1, most):
                    image = places[p, a, k]
                    # The difference of two squared distances is least at an end of the box.
                    at_first = (image - x) * (image + x - 2 * first[a])
                    if not min(at_first, (image - x) * (image + x - 2 * last[a])) < _NEGLIGIBLE:
                        continue
                    # The sums are multiples of the term of the nearest image so far.
                    for i in range(n):
                        square = (image - row[i]) ** 2
                        ratio = _bell(abs(square - nearest[i]))
                        sums[i] = sums[i] * ratio + 1 if square < nearest[i] else sums[i] + ratio
                        nearest[i] = square if square < nearest[i] else nearest[i]
                for i in range(n):
                    squares[i] += nearest[i]
                    factors[i] *= sums[i]
            before = least
            for i in range(n):
                least = squares[i] if squares[i] < least else least
            total *= math.exp((least - before) / 2) if least < before else 1.0
            for i in range(n):
                total += factors[i] * exp2((least - squares[i]) * _BITS_A_SQUARE)
        out[p] = math.log(total) - least / 2 if least < math.inf else -math.inf
    return out


@compiled(fastmath={"contract"})
def _bell(square: float) -> float:
    """exp(−square / 2) to 1e-9 of 1, as a power of a Taylor series, which vectorises."""
    x = -min(square, _NEGLIGIBLE) / 128
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(6):
        y *= y
    return y
