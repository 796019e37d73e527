"""A density folded into a box by repeated reflection at its walls, or by wrapping round.

The density at x is the sum of the inner density over the images of x in the walls.
"""

import copy
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats, Integers
from dkde.common.density.density import NO_MASS, Density, Flags, Footprint
from dkde.common.density.kernels import Kernel
from dkde.common.density.mirrors import IMAGES, TOO_MANY, Mirrors, combinations, joined, mirrors_of
from dkde.common.density.mixture import Mixture, given_any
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
    *,
    correlated: bool = True,
    narrowest: Floats | None = None,
    circles: Collection[int] = (),
) -> Floats:
    """Fold the estimate of rows that lie within the bounds, with two calls for most queries.

    `bandwidth` is the kernel's standard deviation on each axis. With `correlated=False`, which
    promises a product kernel, fewer images are visited. `narrowest` is as in `Footprint`, and
    matters only where a kernel is over five times as wide as the interval between two walls.
    """
    narrowest = bandwidth if narrowest is None else narrowest
    correlated = correlated and kernel.is_gaussian and len(bandwidth) > 1
    footprint = Footprint(kernel, low, high, bandwidth, narrowest, kernel.reach, correlated)
    walls = _Walls(low, high, footprint, circles)
    limits.require("reflections of a point", walls.usual_images, IMAGES, TOO_MANY)
    inside, out = np.flatnonzero(walls.hold(points)), np.full(len(points), -np.inf)
    if len(inside):
        out[inside] = walls.folded_logpdf(logpdf, points[inside])
    return out


class Bounded(Density):
    """`inner`, which has a `footprint`, with no mass outside a box whose ends may be infinite.

    On the axes that are `circles`, what leaves by one end comes back by the other.
    """

    def __init__(
        self, inner: Density, low: Floats, high: Floats, circles: Collection[int] = ()
    ) -> None:
        self.inner, self.circles = inner, circles
        self.low, self.high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        self._walls = _Walls(self.low, self.high, inner.footprint, circles)
        # A product kernel can be folded one axis at a time, whatever the number of images.
        self._product = inner if isinstance(inner, PointDensity) else None
        many = self._walls.usual_images > _MANY_IMAGES and self.dimensions > 3
        self._axis_by_axis = many and self._product is not None
        self._has_tails = True  # whether `logpdf` must be right far from the kernels

    @property
    def dimensions(self) -> int:
        return self.inner.dimensions

    @property
    def least_trusted(self) -> float:
        return self.inner.least_trusted * max(self._walls.usual_images, 1) * self._walls.weight

    def pdf(self, points: Floats) -> Floats:
        if self._axis_by_axis:
            return np.exp(self.logpdf(points))
        return self._walls.folded_pdf(self.inner.pdf, points)

    def logpdf(self, points: Floats) -> Floats:
        if self._axis_by_axis:
            logs = np.fromiter(parallel_map(self._logpdf_at, points), np.float64)
        else:
            logs = self._walls.folded_logpdf(self.inner.logpdf, points, self._has_tails)
        return np.where(self._walls.hold(points), logs, -np.inf)

    def estimated(self, error: float) -> Density:
        if self._axis_by_axis or (inner := self.inner.estimated(error)) is self.inner:
            return self
        estimated = copy.copy(self)
        estimated.inner, estimated._has_tails = inner, False
        return estimated

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        pieces = []
        for mirrors, axis in zip(self._walls.axes, axes, strict=True):
            inside = np.flatnonzero(mirrors.holds(axis))
            allowed = np.full(len(inside), self._walls.footprint.reach**2)
            rows, images, _ = joined(mirrors.near(axis[inside], allowed))
            parts = slices(len(rows), max(len(axis), int(IMAGES ** (1 / len(axes)))))
            pieces.append([(inside[rows[part]], images[part]) for part in parts])
        limits.require("reflections of a grid", math.prod(map(len, pieces)), 2**16, TOO_MANY)
        out = np.zeros([len(axis) for axis in axes])
        for piece in itertools.product(*pieces):
            owners, places = zip(*piece, strict=True)
            nodes = np.ravel_multi_index(np.ix_(*owners), out.shape)
            np.add.at(out.reshape(-1), nodes.ravel(), self.inner.on_grid(places).ravel())
        return out * self._walls.weight

    def cdf(self, points: Floats) -> Floats:
        if self._axis_by_axis:
            below = parallel_map(lambda point: self.probability(self.low, point), points)
            return np.fromiter(below, np.float64)
        return self._walls.folded_cdf(self.inner.cdf, points)

    def probability(self, low: Floats, high: Floats) -> float:
        low, high = np.maximum(low, self.low), np.minimum(high, self.high)
        if (low >= high).any():
            return 0.0
        intervals = [axis.intervals(low[a], high[a]) for a, axis in enumerate(self._walls.axes)]
        if not all(map(len, intervals)):
            return 0.0
        return min(self._walls.weight * self.inner.mass(intervals), 1.0)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self.inner.sample(count, rng)
        for mirrors, x in zip(self._walls.axes, draws.T, strict=True):
            outside = np.flatnonzero(~mirrors.holds(x))
            x[outside] = mirrors.fold(x[outside])
        return draws

    def marginal(self, axes: Sequence[int]) -> Density:
        return self._around(self.inner.marginal(axes), list(axes))

    def conditional(self, given: Mapping[int, float]) -> Density:
        if not all(self._walls.axes[a].holds(np.array(x)) for a, x in given.items()):
            raise DataError(NO_MASS)
        images, rest = self._images(given), self.other_axes(given)
        if self._product is None:
            inner: Density = given_any(Mixture([self.inner], [1]), images)
        else:
            inner = self._product.given_any(images)
        return self._around(inner, rest)

    def extent(self) -> tuple[Floats, Floats]:
        low, high = self.inner.extent()
        # What lies beyond one wall comes back towards the other.
        low, high = np.minimum(low, 2 * self.high - high), np.maximum(high, 2 * self.low - low)
        for a in self.circles:
            low[a], high[a] = self.low[a], self.high[a]
        return np.clip(low, self.low, self.high), np.clip(high, self.low, self.high)

    def _around(self, inner: Density, axes: list[int]) -> "Bounded":
        """A density of some of the axes, within their walls."""
        circles = [position for position, a in enumerate(axes) if a in self.circles]
        return Bounded(inner, self.low[axes], self.high[axes], circles)

    def _images(self, values: Mapping[int, float]) -> dict[int, Floats]:
        return {a: self._walls.axes[a].images(np.array(x)) for a, x in values.items()}

    def _logpdf_at(self, point: Floats) -> float:
        assert self._product is not None
        logs = self._product.positive().log_terms(self._images(dict(enumerate(point))))
        return float(np.logaddexp.reduce(logs) + math.log(self._walls.weight))


class _Walls:
    """The walls of every axis, which fold a function by summing it over a point's images."""

    def __init__(
        self, low: Floats, high: Floats, footprint: Footprint, circles: Collection[int]
    ) -> None:
        self.footprint = footprint
        self.axes = mirrors_of(low, high, footprint, circles)
        self.weight = math.prod(axis.weight for axis in self.axes)
        self.usual_images = math.prod(axis.usual_images for axis in self.axes)
        # In widths, squared. A compact kernel reaches into the corners of its box.
        self._squared_reach = footprint.reach**2 * (1 if footprint.kernel.is_gaussian else len(low))

    def hold(self, points: Floats) -> Flags:
        inside = (axis.holds(points[:, a]) for a, axis in enumerate(self.axes))
        return reduce(np.logical_and, inside)

    def folded_pdf(self, pdf: Callable[[Floats], Floats], points: Floats) -> Floats:
        values = pdf(points)
        values[~self.hold(points)] = 0
        near = self._near_a_wall(points, self.footprint.reach)
        own = values[near]
        points, allowed = points.take(near, axis=0), np.full(len(near), self._squared_reach)
        sums = np.zeros(len(near))
        for owners, images, _ in combinations(self.axes, points, allowed, Mirrors.near):
            np.add.at(sums, owners, _at_images(pdf, images, owners, points, own))
        values[near] = sums * self.weight
        return values

    @np.errstate(over="ignore", divide="ignore")
    def folded_logpdf(
        self, logpdf: Callable[[Floats], Floats], points: Floats, has_tails: bool = True
    ) -> Floats:
        logs, kernel = logpdf(points), self.footprint.kernel
        allowed = np.full(len(points), self._squared_reach)
        if kernel.is_gaussian and has_tails:
            # The lower the density, the more distant the images that still add to it.
            allowed += 2 * (np.log(kernel.peak / self.footprint.narrowest).sum() - logs)
        near = self._near_a_wall(points, np.sqrt(np.abs(allowed)))
        points, own, sums = points[near], logs[near], np.full(len(near), -np.inf)
        for owners, images, _ in combinations(self.axes, points, allowed[near], Mirrors.near):
            terms = _at_images(logpdf, images, owners, points, own)
            largest = np.maximum(sums, -1e308)
            np.maximum.at(largest, owners, terms)
            added = np.bincount(owners, np.exp(terms - largest[owners]), len(near))
            sums = largest + np.log(np.exp(sums - largest) + added)
        logs[near] = sums + math.log(self.weight)
        return logs

    def folded_cdf(self, cdf: Callable[[Floats], Floats], points: Floats) -> Floats:
        values = cdf(points)
        near = np.flatnonzero(self._felt(points, self.footprint.kernel.reach))
        points, sums = points.take(near, axis=0), np.zeros(len(near))
        terms = combinations(
            self.axes, points, np.ones(len(near)), lambda axis, *rest: axis.cumulative(*rest)
        )
        for owners, places, factors in terms:
            np.add.at(sums, owners, factors * cdf(places))
        values[near] = np.clip(sums, 0, 1)
        return values

    def _felt(self, points: Floats, reach: float | Floats) -> Flags:
        """Which points may have an image within reach of a kernel."""
        felt = (axis.feels(points[:, a], reach) for a, axis in enumerate(self.axes))
        return reduce(np.logical_or, felt)

    def _near_a_wall(self, points: Floats, reach: float | Floats) -> Integers:
        near = np.flatnonzero(self._felt(points, reach))
        return near[self.hold(points.take(near, axis=0))]


def _at_images(
    function: Callable[[Floats], Floats],
    images: Floats,
    owners: Integers,
    points: Floats,
    known: Floats,
) -> Floats:
    """A function at images of the points. Its values at the points themselves are `known`."""
    values = known[owners]
    moved = np.flatnonzero(reduce(np.logical_or, (images != points.take(owners, axis=0)).T))
    if len(moved):
        values[moved] = function(images.take(moved, axis=0))
    return values
