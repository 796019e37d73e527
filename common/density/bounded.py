"""A density folded into a box by repeated reflection at its walls.

The density at x is the sum of the inner density over the images of x in the walls.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats, Integers
from dkde.common.density.density import NO_MASS, Density, Flags
from dkde.common.density.kernels import Kernel
from dkde.common.density.mirrors import IMAGES, TOO_MANY, Mirrors, combinations, joined
from dkde.common.density.points import PointDensity
from dkde.common.errors import DataError
from dkde.common.threads import parallel_map, slices

# With more images to a point than this, folding each kernel is quicker than visiting them all.
_MANY_IMAGES = 4096


def reflected_logpdf(
    logpdf: Callable[[Floats], Floats],
    points: Floats,
    low: Floats,
    high: Floats,
    kernel: Kernel,
    bandwidth: Floats,
) -> Floats:
    """Fold the estimate of rows that lie within the bounds, with two calls for most queries."""
    walls = zip(low, high, bandwidth, strict=True)
    mirrors = [Mirrors((a, b), (a, b), kernel, width, kernel.reach) for a, b, width in walls]
    images = math.prod(axis.usual_images for axis in mirrors)
    limits.require("reflections of a point", images, IMAGES, TOO_MANY)
    inside, out = np.flatnonzero(_within(mirrors, points)), np.full(len(points), -np.inf)
    if len(inside):
        out[inside] = _folded_logpdf(mirrors, logpdf, points[inside])
    return out


class Bounded(Density):
    """`inner` with no mass outside a box, whose ends may be infinite."""

    def __init__(self, inner: Density, low: Floats, high: Floats) -> None:
        if not isinstance(inner, PointDensity):
            raise TypeError("only a sum of kernels can be bounded")
        self.inner = inner
        self.low, self.high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        axes = zip(self.low, self.high, *inner.sources.box, inner.bandwidth, strict=True)
        self._mirrors = [
            Mirrors((a, b), (first, last), inner.kernel, width, inner.reach)
            for a, b, first, last, width in axes
        ]
        self._weight = math.prod(axis.weight for axis in self._mirrors)
        images = math.prod(axis.usual_images for axis in self._mirrors)
        self._axis_by_axis = images > _MANY_IMAGES and self.dimensions > 3

    @property
    def dimensions(self) -> int:
        return self.inner.dimensions

    def pdf(self, points: Floats) -> Floats:
        if self._axis_by_axis:
            return np.exp(self.logpdf(points))
        values = self.inner.pdf(points) * _within(self._mirrors, points)
        near = _near_a_wall(self._mirrors, points, self.inner.reach)
        if len(near):
            allowed, sums = np.full(len(near), _squared_reach(self._mirrors)), np.zeros(len(near))
            points = points.take(near, axis=0)
            for owners, images, _ in combinations(self._mirrors, points, allowed, Mirrors.near):
                np.add.at(sums, owners, self.inner.pdf(images))
            values[near] = sums * self._weight
        return values

    def logpdf(self, points: Floats) -> Floats:
        if self._axis_by_axis:
            logs = np.fromiter(parallel_map(self._logpdf_at, points), np.float64)
        else:
            logs = _folded_logpdf(self._mirrors, self.inner.logpdf, points)
        return np.where(_within(self._mirrors, points), logs, -np.inf)

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        pieces = []
        for mirrors, axis in zip(self._mirrors, axes, strict=True):
            inside = np.flatnonzero(mirrors.holds(axis))
            allowed = np.full(len(inside), mirrors.reach**2)
            rows, images, _ = joined(mirrors.near(axis[inside], allowed))
            parts = slices(len(rows), max(len(axis), int(IMAGES ** (1 / len(axes)))))
            pieces.append([(inside[rows[part]], images[part]) for part in parts])
        limits.require("reflections of a grid", math.prod(map(len, pieces)), 2**16, TOO_MANY)
        out = np.zeros([len(axis) for axis in axes])
        for piece in itertools.product(*pieces):
            owners, places = zip(*piece, strict=True)
            nodes = np.ravel_multi_index(np.ix_(*owners), out.shape)
            np.add.at(out.reshape(-1), nodes.ravel(), self.inner.on_grid(places).ravel())
        return out * self._weight

    def cdf(self, points: Floats) -> Floats:
        if self._axis_by_axis:
            below = parallel_map(lambda point: self.probability(self.low, point), points)
            return np.fromiter(below, np.float64)
        values = self.inner.cdf(points)
        near = np.flatnonzero(_felt(self._mirrors, points, self.inner.kernel.reach))
        points, sums = points.take(near, axis=0), np.zeros(len(near))
        terms = combinations(self._mirrors, points, np.ones(len(near)), Mirrors.cumulative)
        for owners, places, factors in terms:
            np.add.at(sums, owners, factors * self.inner.cdf(places))
        values[near] = np.clip(sums, 0, 1)
        return values

    def probability(self, low: Floats, high: Floats) -> float:
        low, high = np.maximum(low, self.low), np.minimum(high, self.high)
        if (low >= high).any():
            return 0.0
        images = [axis.images(np.array([low[a], high[a]])) for a, axis in enumerate(self._mirrors)]
        mass = self.inner.positive().mass([np.sort(intervals) for intervals in images])
        return min(self._weight * mass, 1.0)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self.inner.sample(count, rng)
        for mirrors, x in zip(self._mirrors, draws.T, strict=True):
            outside = np.flatnonzero(~mirrors.holds(x))
            x[outside] = mirrors.fold(x[outside])
        return draws

    def marginal(self, axes: Sequence[int]) -> Density:
        return Bounded(self.inner.marginal(axes), self.low[list(axes)], self.high[list(axes)])

    def conditional(self, given: Mapping[int, float]) -> Density:
        if not all(self._mirrors[a].holds(np.array(x)) for a, x in given.items()):
            raise DataError(NO_MASS)
        rest = self.other_axes(given)
        return Bounded(self.inner.given_any(self._images(given)), self.low[rest], self.high[rest])

    def extent(self) -> tuple[Floats, Floats]:
        low, high = self.inner.extent()
        return np.clip(low, self.low, self.high), np.clip(high, self.low, self.high)

    def _images(self, values: Mapping[int, float]) -> dict[int, Floats]:
        return {a: self._mirrors[a].images(np.array(x)) for a, x in values.items()}

    def _logpdf_at(self, point: Floats) -> float:
        logs = self.inner.positive().log_terms(self._images(dict(enumerate(point))))
        return float(np.logaddexp.reduce(logs) + math.log(self._weight))


@np.errstate(over="ignore", divide="ignore")
def _folded_logpdf(
    mirrors: Sequence[Mirrors], logpdf: Callable[[Floats], Floats], points: Floats
) -> Floats:
    logs, kernel = logpdf(points), mirrors[0].kernel
    allowed = np.full(len(points), _squared_reach(mirrors))
    if kernel.power is None:
        # The lower the density, the more distant the images that still add to it.
        allowed += 2 * (sum(math.log(kernel.peak / axis.bandwidth) for axis in mirrors) - logs)
    near = _near_a_wall(mirrors, points, np.sqrt(np.abs(allowed)))
    sums = np.full(len(near), -np.inf)
    for owners, images, _ in combinations(mirrors, points[near], allowed[near], Mirrors.near):
        terms, largest = logpdf(images), np.maximum(sums, -1e308)
        np.maximum.at(largest, owners, terms)
        added = np.bincount(owners, np.exp(terms - largest[owners]), len(near))
        sums = largest + np.log(np.exp(sums - largest) + added)
    logs[near] = sums + sum(math.log(axis.weight) for axis in mirrors)
    return logs


def _within(mirrors: Sequence[Mirrors], points: Floats) -> Flags:
    return reduce(np.logical_and, (axis.holds(points[:, a]) for a, axis in enumerate(mirrors)))


def _felt(mirrors: Sequence[Mirrors], points: Floats, reach: float | Floats) -> Flags:
    """Which points may have an image within reach of a kernel."""
    return reduce(
        np.logical_or, (axis.feels(points[:, a], reach) for a, axis in enumerate(mirrors))
    )


def _near_a_wall(mirrors: Sequence[Mirrors], points: Floats, reach: float | Floats) -> Integers:
    near = np.flatnonzero(_felt(mirrors, points, reach))
    return near[_within(mirrors, points.take(near, axis=0))] if len(near) else near


def _squared_reach(mirrors: Sequence[Mirrors]) -> float:
    """The squared distance, in bandwidths, beyond which a product kernel adds nothing."""
    return mirrors[0].reach ** 2 * (1 if mirrors[0].kernel.power is None else len(mirrors))
