"""The density of weighted points, from which every other density is made."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce

import numpy as np

from dkde.common import memory
from dkde.common.arrays import Floats
from dkde.common.density.chooser import Chooser, tabulates_grid
from dkde.common.density.coarse import Coarsening
from dkde.common.density.density import NO_MASS, Density, Footprint
from dkde.common.density.kernels import Kernel
from dkde.common.density.mixture import log_add
from dkde.common.density.sampled_sums import SPAN, SampledSums
from dkde.common.density.sampling import Sampler
from dkde.common.density.sources import AxisKernel, Sources
from dkde.common.density.sparing import InPlace, SlicedSums, SparingSums
from dkde.common.density.splines import filled
from dkde.common.density.sums import DirectSums
from dkde.common.density.tables import TableLookup, Tabulator
from dkde.common.errors import DataError
from dkde.common.limits import NARROW

# So many sources are summed about as quickly as a sample of them is planned and summed.
_FEW_SOURCES = 2**14
# So are this many divided by the error, since a finer estimate needs a larger sample.
_FEW_FOR_AN_ERROR = 400


class PointDensity(Density):
    """Σ w Π K((x − s)/h)/h over the points s, with the weights scaled to a sum of 1.

    With a `precision` of 0 it is exact. Otherwise `pdf` may err by that share of the peak,
    `cdf` by that much, and `logpdf` by a few times as much, but never by more than 0.01.
    """

    def __init__(
        self,
        points: Floats,
        weights: Floats,
        kernel: Kernel,
        bandwidth: Floats,
        precision: float = 0.0,
    ) -> None:
        sources = Sources.scattered(np.asarray(points, np.float64), _as_shares(weights))
        self._set_up(sources, kernel, bandwidth, precision)

    def _set_up(
        self, sources: Sources, kernel: Kernel, bandwidth: Floats, precision: float
    ) -> None:
        self.sources, self.kernel, self.precision = sources, kernel, precision
        self.bandwidth = np.asarray(bandwidth, np.float64)

    @property
    def dimensions(self) -> int:
        return len(self.bandwidth)

    @property
    def footprint(self) -> Footprint:
        widths = self.bandwidth, self.bandwidth
        return Footprint(self.kernel, *self.sources.box, *widths, self.reach, self.precision)

    def positive(self) -> "PointDensity":
        """This density as a sum of kernels with no negative weight."""
        return self

    def coarsened(self) -> "PointDensity":
        """This density from as few kernels as its precision allows, but for its far tails."""
        return self

    def pdf(self, points: Floats) -> Floats:
        return self._evaluator.pdf(points)

    def logpdf(self, points: Floats) -> Floats:
        return self._evaluator.logpdf(points)

    def estimated(self, error: float) -> Density:
        if len(self.sources.weights) * error < _FEW_FOR_AN_ERROR or self._sampled_sums is None:
            return self
        return _Estimated(self, self._sampled_sums, error)

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        tabulator = self._tabulator()
        if tabulator.bins_first and tabulates_grid(tabulator, self._evaluator.pdf, axes):
            return super().on_grid(axes)
        return self._spread(axes)

    def _spread(self, axes: Sequence[Floats]) -> Floats:
        kernels = [AxisKernel(self.kernel.pdf, width, self.reach) for width in self.bandwidth]
        ascending = [axis if (axis[:-1] <= axis[1:]).all() else np.sort(axis) for axis in axes]
        values = self.sources.spread(ascending, kernels)
        values /= self.bandwidth.prod()
        for a, axis in enumerate(axes):
            if ascending[a] is not axis:
                values = values.take(ascending[a].searchsorted(axis), axis=a)
        return values

    def cdf(self, points: Floats) -> Floats:
        values = self._evaluator.cdf(points)
        return np.minimum(values, 1, out=values)

    def probability(self, low: Floats, high: Floats) -> float:
        return min(self.mass(list(np.column_stack([low, high])[:, None])), 1.0)

    @np.errstate(over="ignore")
    def mass(self, intervals: Sequence[Floats]) -> float:
        masses = self.sources.weights
        for a, (levels, width) in enumerate(zip(self.sources.levels, self.bandwidth, strict=True)):
            ends = (((low - levels) / width, (high - levels) / width) for low, high in intervals[a])
            within = reduce(np.add, (self.kernel.mass(*pair) for pair in ends))
            masses = masses * within[self.sources.codes[a]]
        return float(masses.sum())

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return self._sampler.draw(count, rng)

    def marginal(self, axes: Sequence[int]) -> Density:
        return self._reduced(list(axes), self.sources.weights)

    def conditional(self, given: Mapping[int, float]) -> Density:
        return self.given_any({a: np.array([value], np.float64) for a, value in given.items()})

    def given_any(self, values: Mapping[int, Floats]) -> Density:
        """The density of the other axes, given that each of these has one of its values."""
        logs = self.log_terms(values)
        if logs.max() == -np.inf:
            raise DataError(NO_MASS)
        weights = np.copysign(np.exp(logs - logs.max()), self.sources.weights)
        return self._reduced(self.other_axes(values), weights)

    @np.errstate(divide="ignore", over="ignore")
    def log_terms(self, values: Mapping[int, Floats]) -> Floats:
        """For each source, log |w| Π Σ K((x − s)/h)/h over the given axes and their values x.

        If each x is itself (m, 1), the result is (m, sources).
        """
        logs = np.log(np.abs(self.sources.weights))
        for a, places in values.items():
            levels, width = self.sources.levels[a], self.bandwidth[a]
            kernels = reduce(log_add, (self.kernel.logpdf((x - levels) / width) for x in places))
            logs = logs + (kernels - np.log(width)).take(self.sources.codes[a], axis=-1)
        return logs

    def extent(self) -> tuple[Floats, Floats]:
        return self._widened(self.kernel.margin)

    def _widened(self, bandwidths: float) -> tuple[Floats, Floats]:
        (low, high), margin = self.sources.box, bandwidths * self.bandwidth
        return low - margin, high + margin

    def _reduced(self, axes: list[int], weights: Floats) -> Density:
        """The density of some axes under other weights."""
        kept = weights > 0
        points, weights = self.sources.columns[axes][:, kept].T, weights[kept]
        if len(axes) == 1:
            # One axis of a lattice has few distinct values.
            levels, codes = np.unique(points[:, 0], return_inverse=True)
            points, weights = levels[:, None], np.bincount(codes, weights).astype(np.float64)
        return PointDensity(points, weights, self.kernel, self.bandwidth[axes], self.precision)

    @property
    def reach(self) -> float:
        """Where the kernel may be cut off."""
        if self.kernel.is_gaussian and self.precision > 0:
            return min(max(math.sqrt(2 * math.log(1000 / min(self.precision, 1))), 6.5), 8.0)
        return self.kernel.reach

    @cached_property
    def sums(self) -> DirectSums:
        """The evaluator that sums the kernels directly."""
        return DirectSums(self.sources, self.kernel, self.bandwidth, self.precision)

    @cached_property
    def tables(self) -> TableLookup:
        """The evaluator that reads tables, once they are built."""
        return TableLookup(self._tabulator(), self.sums.logpdf)

    @cached_property
    def _evaluator(self) -> Chooser:
        sums = SparingSums(self.sources, self.sums, self._in_place())
        return Chooser(sums, self.tables, len(self.sources.weights), self._coarsening)

    @cached_property
    def _coarsening(self) -> Coarsening | None:
        return None

    @cached_property
    def _sampled_sums(self) -> SampledSums | None:
        """None if they would be no quicker than a table or a direct sum, or cannot be had."""
        sources, is_rough = self.sources, self.precision > 0 and self.kernel.is_gaussian
        if not (is_rough and 3 < self.dimensions <= NARROW and len(sources.weights) > _FEW_SOURCES):
            return None
        low, high = sources.box
        if self.positive() is not self or (high - low > SPAN * self.bandwidth).any():
            return None
        with memory.spare(len(sources.weights) * (12 * self.dimensions + 40)) as has_room:
            return (
                SampledSums(sources.columns, sources.weights, self.bandwidth) if has_room else None
            )

    def _in_place(self) -> InPlace:
        return SlicedSums(self.sources, self.kernel, self.bandwidth, self.precision)

    def _tabulator(self) -> Tabulator:
        return Tabulator(self.sources, self.kernel, self.bandwidth, self.precision, self.reach)

    @cached_property
    def _sampler(self) -> Sampler:
        density = self.positive()
        return Sampler(density.sources, density.kernel, density.bandwidth)


class _Estimated(PointDensity):
    """`exact`, with its kernels sampled wherever that is quicker than summing them."""

    def __init__(self, exact: PointDensity, sums: SampledSums, error: float) -> None:
        self._set_up(exact.sources, exact.kernel, exact.bandwidth, exact.precision)
        self._exact, self._sums, self._error = exact, sums, error

    def pdf(self, points: Floats) -> Floats:
        return np.exp(self.logpdf(points))

    def logpdf(self, points: Floats) -> Floats:
        return filled(self._sums.log_sums(points, self._error), points, self._exact.logpdf)


def _as_shares(weights: Floats) -> Floats:
    """Weights of any scale, with a sum of 1."""
    weights = np.asarray(weights, np.float64)
    weights = weights / weights.max()
    weights /= weights.sum()
    return weights
