"""A Gaussian kernel with a full bandwidth matrix."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.compiled import compiled
from dkde.common.density.binned import binned
from dkde.common.density.chooser import CORRELATED_CDF_SUM, Choice
from dkde.common.density.density import NO_MASS, Density, Footprint, frozen
from dkde.common.density.kernels import GAUSSIAN
from dkde.common.density.normal_boxes import NormalBoxes
from dkde.common.density.points import PointDensity
from dkde.common.density.splines import Stages, TableSeries, Work, integral
from dkde.common.errors import DataError
from dkde.common.limits import NARROW
from dkde.common.threads import slices
from dkde.common.whitening import Whitening

_TABLE_NODES = 2**24  # 128 MB
_GRID_NODES = 2**20  # evaluated at one time
_REACH = 6.5  # a Gaussian has 4e-11 of its mass beyond
# In bandwidths. Binning so finely moves the cdf by 1e-8, which quantiles do not notice.
_LINE_STEP = 1 / 16


class Whitened(Density):
    """`inner`, which lives in the coordinates of `whitening.apply`, in the original ones."""

    def __init__(self, inner: Density, whitening: Whitening) -> None:
        if not isinstance(inner, PointDensity):
            raise TypeError("only a sum of kernels can be whitened")
        self.inner, self.whitening = inner, whitening
        self._centre, self._lower = whitening.centre, whitening.lower
        self._zero = np.zeros(inner.dimensions)

    @property
    def dimensions(self) -> int:
        return self.inner.dimensions

    @cached_property
    def footprint(self) -> Footprint:
        sources, bandwidth, ends = self.inner.sources, self.inner.bandwidth, []
        for part in slices(len(sources.weights), _GRID_NODES // self.dimensions):
            centres = self._lower @ sources.columns_of(part)
            ends += [centres.min(axis=1), centres.max(axis=1)]
        root = self._lower * bandwidth
        widest = np.linalg.norm(root, axis=1)
        root /= widest[:, None]
        return Footprint(
            GAUSSIAN,
            first=self._centre + np.min(ends, axis=0),
            last=self._centre + np.max(ends, axis=0),
            widest=widest,
            narrowest=1 / np.linalg.norm(self.whitening.inverse.T / bandwidth, axis=1),
            reach=self.inner.reach,
            precision=self.inner.precision,
            correlated=self.dimensions > 1,
            correlation=root @ root.T,
        )

    @property
    def least_trusted(self) -> float:
        return self.inner.least_trusted

    def pdf(self, points: Floats) -> Floats:
        return self.inner.pdf(self._whitened(points))

    def logpdf(self, points: Floats) -> Floats:
        return self.inner.logpdf(self._whitened(points))

    def estimated(self, error: float) -> Density:
        inner = self.inner.estimated(error)
        return self if inner is self.inner else Whitened(inner, self.whitening)

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        footprint, out = self.footprint, np.zeros([len(axis) for axis in axes])
        reach = footprint.reach * np.abs(self._lower) @ self.inner.bandwidth
        ends = zip(axes, footprint.first - reach, footprint.last + reach, strict=True)
        first, *rest = (np.flatnonzero((low <= x) & (x <= high)) for x, low, high in ends)
        line = math.prod(map(len, rest))
        for part in slices(len(first) if line else 0, max(1, _GRID_NODES // max(line, 1))):
            nodes = np.ix_(first[part], *rest)
            offsets = [x[at] - c for x, at, c in zip(axes, nodes, self._centre, strict=True)]
            points = np.empty((*np.broadcast_shapes(*map(np.shape, nodes)), len(axes)))
            for a, factors in enumerate(self.whitening.inverse):
                points[..., a] = sum(factors[b] * offsets[b] for b in range(a + 1))
            out[nodes] = self.inner.pdf(points.reshape(-1, len(axes))).reshape(points.shape[:-1])
        return out

    def cdf(self, points: Floats) -> Floats:
        if self.dimensions == 1:
            return self._binned_line.cdf(points - self._centre)
        values = self._cdf(points)
        return np.minimum(values, 1, out=values)

    def _summed_cdf(self, points: Floats) -> Floats:
        return self._boxes.masses(np.full(points.shape, -np.inf), points - self._centre)

    def probability(self, low: Floats, high: Floats) -> float:
        return self.mass(list(np.column_stack([low, high])[:, None]))

    def masses(self, lows: Floats, highs: Floats) -> Floats:
        if self.dimensions <= 2:
            return super().masses(lows, highs)
        return self._boxes.masses(lows - self._centre, highs - self._centre)

    def mass(self, intervals: Sequence[Floats]) -> float:
        boxes = np.reshape(list(itertools.product(*intervals)), (-1, self.dimensions, 2))
        lows, highs = np.moveaxis(boxes, 2, 0) - self._centre
        return float(self._boxes.masses(lows, highs).sum())

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self.inner.sample(count, rng)
        return _mapped(draws, self._zero, self._lower, self._centre)

    def marginal(self, axes: Sequence[int]) -> "Whitened":
        axes, count = list(axes), len(axes)
        if axes == list(range(count)):
            # The leading axes of a triangular whitening do not depend on the others.
            whitening = Whitening(self._centre[:count], self._lower[:count, :count])
            return Whitened(self.inner.marginal(axes), whitening)
        body = self.inner.positive()
        whitening, bandwidth = Whitening.factor(self._centre[axes], self._covariance[axes][:, axes])
        points = self._offsets[axes].T @ whitening.inverse.T
        inner = PointDensity(points, body.sources.weights, GAUSSIAN, bandwidth, body.precision)
        return Whitened(inner, whitening)

    def conditional(self, given: Mapping[int, float]) -> Density:
        return self.given_moved(dict(sorted(given.items())), [np.zeros(1)] * len(given))

    def given_moved(self, given: Mapping[int, float], moves: Sequence[Floats]) -> Density:
        """As `conditional`, with each given axis at any of its `moves` from its value.

        A move is made after whitening, so the later axes do not follow it.
        """
        axes, count = list(given), len(given)
        values = np.array([given[a] for a in axes], np.float64)
        if not np.isfinite(values).all():
            raise DataError(NO_MASS)
        if axes != list(range(count)):
            reordered = self.marginal(axes + self.other_axes(given))
            return reordered.given_moved(dict(enumerate(values)), moves)
        centre, lower = self._centre, self._lower
        whitened = self.whitening.inverse[:count, :count] @ (values - centre[:count])
        mean = centre[count:] + lower[count:, :count] @ whitened
        whitening = Whitening(mean, lower[count:, count:])
        places = {a: x + own for a, (x, own) in enumerate(zip(whitened, moves, strict=True))}
        return Whitened(self.inner.given_any(places), whitening)

    def extent(self) -> tuple[Floats, Floats]:
        margin = GAUSSIAN.margin * self.footprint.widest
        return self.footprint.first - margin, self.footprint.last + margin

    def _whitened(self, points: Floats) -> Floats:
        return _mapped(points, self._centre, self.whitening.inverse, self._zero)

    @cached_property
    def _binned_line(self) -> PointDensity:
        return binned(self.inner, _LINE_STEP)

    @cached_property
    def _cdf(self) -> Choice:
        tables = TableSeries(self._cdf_table())
        return Choice(self._summed_cdf, tables, CORRELATED_CDF_SUM, self._offsets.shape[1])

    def _cdf_table(self) -> Stages:
        """In two dimensions, the integral of the density on a grid that resolves the kernel."""
        if self.dimensions != 2 or not self.inner.precision:
            return
        footprint = self.footprint
        step = footprint.narrowest * min(0.5, (100 * self.inner.precision) ** 0.25)
        origin = footprint.first - _REACH * footprint.widest
        counts = np.ceil((footprint.last + _REACH * footprint.widest - origin) / step)
        if counts.prod() <= _TABLE_NODES:
            # Each node is evaluated, and then summed along both axes.
            yield Work(3 * counts.prod())
            values = self.on_grid([origin[a] + step[a] * np.arange(counts[a]) for a in (0, 1)])
            yield integral(values, origin, step)

    @cached_property
    def _boxes(self) -> NormalBoxes:
        return NormalBoxes(self._offsets, self.inner.positive().sources.weights, self._covariance)

    @cached_property
    def _offsets(self) -> Floats:
        """The kernels' centres as (d, n), measured from the whitening's centre."""
        return self._lower @ self.inner.positive().sources.columns

    @cached_property
    def _covariance(self) -> Floats:
        root = self._lower * self.inner.positive().bandwidth
        return root @ root.T


def _mapped(points: Floats, start: Floats, lower: Floats, end: Floats) -> Floats:
    """end + lower·(x − start), which numpy is slow to take over short rows."""
    if len(start) > NARROW and np.isfinite(points).all():
        return end + (points - start) @ lower.T
    out = np.empty(points.shape)
    _map(frozen(points), frozen(start), frozen(lower), frozen(end), out)
    return out


@compiled(fastmath={"contract"})
def _map(points: Floats, start: Floats, lower: Floats, end: Floats, out: Floats) -> None:
    for i in range(len(points)):
        for a in range(len(start)):
            total = 0.0
            for b in range(a + 1):
                total += lower[a, b] * (points[i, b] - start[b])
            # An infinite coordinate turns the later ones into NaN.
            out[i, a] = np.inf if np.isnan(total) else end[a] + total
