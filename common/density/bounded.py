"""A density folded into a box by repeated reflection at its walls, or by wrapping round.

The density at x is the sum of the inner density over the images of x in the walls.
"""

import copy
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats
from dkde.common.density.density import NO_MASS, Density, Footprint, in_blocks
from dkde.common.density.kernels import Kernel
from dkde.common.density.mirrors import IMAGES, TOO_MANY
from dkde.common.density.mixture import Mixture, given_any
from dkde.common.density.points import PointDensity
from dkde.common.density.walls import Walls
from dkde.common.errors import DataError
from dkde.common.threads import map_in_blocks, parallel_map, slices

# With more images to a point than this, folding each kernel is quicker than visiting them all.
_MANY_IMAGES = 4096
# Pairs of a point and a source that are folded at one time.
_PAIRS = 2**16
# With more images of a box than this, draws give its mass under correlated kernels sooner. So many
# have a standard error of at most 0.001.
_MOST_BOXES, _DRAWS, _DRAWS_A_TASK = 512, 2**18, 2**13
# Of more images of the values that are given, only those count which show in their density.
_MOST_GIVEN = 256
_UNDERFLOW = 38.0  # of a Gaussian, in widths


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
    footprint = Footprint(kernel, low, high, bandwidth, narrowest, kernel.reach, 0.0, correlated)
    walls = Walls(low, high, footprint, circles)
    limits.require("reflections of a point", walls.usual_images, IMAGES, TOO_MANY)
    inside, out = np.flatnonzero(walls.hold(points)), np.full(len(points), -np.inf)
    if len(inside):
        logs = logpdf(points[inside]) + math.log(walls.weight)
        walls.add_log_images(logpdf, points[inside], logs)
        out[inside] = logs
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
        self.walls = Walls(self.low, self.high, inner.footprint, circles)
        # A product kernel can be folded one axis at a time, whatever the number of images.
        self._product = inner if isinstance(inner, PointDensity) else None
        many = self.walls.usual_images > _MANY_IMAGES and self.dimensions > 3
        self._axis_by_axis = many and self._product is not None
        self._may_draw = self._product is None and self.dimensions > 3
        self.has_tails = True  # whether `logpdf` must be right far from the kernels
        self.visits_images = not self._axis_by_axis  # in `pdf` and `logpdf`

    @property
    def dimensions(self) -> int:
        return self.inner.dimensions

    @property
    def least_trusted(self) -> float:
        return self.inner.least_trusted * max(self.walls.usual_images, 1) * self.walls.weight

    @in_blocks
    def pdf(self, points: Floats) -> Floats:
        if self._axis_by_axis:
            return np.exp(self.logpdf(points))
        values = np.where(self.walls.hold(points), self.inner.pdf(points) * self.walls.weight, 0)
        if self.visits_images:
            self.walls.add_images(self.inner.pdf, points, values)
        return values

    @in_blocks
    def logpdf(self, points: Floats) -> Floats:
        logs = (self._log_folded_kernels if self._axis_by_axis else self.inner.logpdf)(points)
        logs = np.where(self.walls.hold(points), logs + math.log(self.walls.weight), -np.inf)
        if self.visits_images:
            self.walls.add_log_images(self.inner.logpdf, points, logs, has_tails=self.has_tails)
        return logs

    def without_images(self) -> Density:
        """A stand-in whose `pdf` and `logpdf` leave out the images that this one's would visit."""
        direct = copy.copy(self)
        direct.visits_images = False
        return direct

    def estimated(self, error: float) -> Density:
        if self._axis_by_axis or (inner := self.inner.estimated(error)) is self.inner:
            return self
        estimated = copy.copy(self)
        estimated.inner, estimated.has_tails = inner, False
        return estimated

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        pieces = []
        for mirrors, axis in zip(self.walls.axes, axes, strict=True):
            inside = np.flatnonzero(mirrors.holds(axis))
            rows, images = mirrors.near(axis[inside])
            parts = slices(len(rows), max(len(axis), int(IMAGES ** (1 / len(axes)))))
            pieces.append([(inside[rows[part]], images[part]) for part in parts])
        limits.require("reflections of a grid", math.prod(map(len, pieces)), 2**16, TOO_MANY)
        out = np.zeros([len(axis) for axis in axes])
        for piece in itertools.product(*pieces):
            owners, places = zip(*piece, strict=True)
            nodes = np.ravel_multi_index(np.ix_(*owners), out.shape)
            np.add.at(out.reshape(-1), nodes.ravel(), self.inner.on_grid(places).ravel())
        return out * self.walls.weight

    @in_blocks
    def cdf(self, points: Floats) -> Floats:
        if self._axis_by_axis:
            below = parallel_map(lambda point: self.probability(self.low, point), points)
            return np.fromiter(below, np.float64)
        if not self._may_draw:
            return self.walls.folded_cdf(self.inner, points)
        values, drawn = np.empty(len(points)), self.walls.count_boxes_below(points) > _MOST_BOXES
        values[~drawn] = self.walls.folded_cdf(self.inner, points[~drawn])
        if drawn.any():
            values[drawn] = self._shares_of_draws(self.low, points[drawn])
        return values

    def probability(self, low: Floats, high: Floats) -> float:
        low, high = np.maximum(low, self.low), np.minimum(high, self.high)
        if (low >= high).any():
            return 0.0
        sides = list(zip(self.walls.axes, low, high, strict=True))
        for reach in (_UNDERFLOW, self.walls.reach_of_boxes):
            intervals = [axis.intervals(start, end, reach) for axis, start, end in sides]
            boxes = math.prod(map(len, intervals))
            if boxes <= _MOST_BOXES or not self._may_draw:
                return min(self.walls.weight * self.inner.mass(intervals), 1.0) if boxes else 0.0
        return float(self._shares_of_draws(low, high[None])[0])

    def _shares_of_draws(self, low: Floats, highs: Floats) -> Floats:
        """The probabilities of boxes with one lower corner, from the same draws every time."""

        def count(seed: int) -> Floats:
            draws = self.sample(_DRAWS_A_TASK, np.random.default_rng(seed))
            columns = np.ascontiguousarray(draws[(draws >= low).all(axis=1)].T)
            return np.array([(columns <= high[:, None]).all(axis=0).sum() for high in highs])

        return np.sum(list(parallel_map(count, range(_DRAWS // _DRAWS_A_TASK))), axis=0) / _DRAWS

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self.inner.sample(count, rng)
        for mirrors, x in zip(self.walls.axes, draws.T, strict=True):
            outside = np.flatnonzero(~mirrors.holds(x))
            x[outside] = mirrors.fold(x[outside])
        return draws

    def marginal(self, axes: Sequence[int]) -> Density:
        return self._around(self.inner.marginal(axes), list(axes))

    def conditional(self, given: Mapping[int, float]) -> Density:
        if not all(self.walls.axes[a].holds(np.array(x)) for a, x in given.items()):
            raise DataError(NO_MASS)
        return self._around(self._unfolded_given(given), self.other_axes(given))

    def _unfolded_given(self, given: Mapping[int, float]) -> Density:
        """`inner` on the other axes, given that these are at any image of their values."""
        images = self._images(given)
        if self._product is not None:
            return self._product.given_any(images)
        if math.prod(map(len, images.values())) <= _MOST_GIVEN:
            points = np.array(list(itertools.product(*images.values())))
        else:
            marginal = self._around(self.inner.marginal(list(given)), list(given))
            point = np.array([list(given.values())], np.float64)
            points = marginal.walls.with_images(point, marginal.inner.logpdf(point))
        return given_any(Mixture([self.inner], [1]), list(given), points)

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
        return {a: self.walls.axes[a].images(np.array(x)) for a, x in values.items()}

    def _log_folded_kernels(self, points: Floats) -> Floats:
        assert self._product is not None
        kernels = self._product.positive()

        def of_block(block: Floats) -> Floats:
            own = zip(self.walls.axes, block.T, strict=True)
            images = {a: axis.images(x[:, None]) for a, (axis, x) in enumerate(own)}
            return np.logaddexp.reduce(kernels.log_terms(images), axis=1)

        return map_in_blocks(of_block, points, 1 + _PAIRS // len(kernels.sources.weights))
