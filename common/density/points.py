"""The density of weighted points, from which every other density is made."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.compiled import compiled
from dkde.common.density.density import NO_MASS, Density, Footprint
from dkde.common.density.kernels import Kernel
from dkde.common.density.sources import Profile, Sources
from dkde.common.density.splines import Tabulated, look_up
from dkde.common.density.sums import WORTH_SORTING, Blocks
from dkde.common.density.tables import Tabulator
from dkde.common.errors import DataError
from dkde.common.threads import parallel_map, slices

_TASK_DRAWS = 2**15


class PointDensity(Density):
    """Σ w Π K((x − s)/h)/h over the points s, with the weights scaled to a sum of 1.

    With a `precision` of 0 it is exact. Otherwise `pdf` may err by that share of the peak, and
    `logpdf` and `cdf` by that much.
    """

    def __init__(
        self,
        points: Floats,
        weights: Floats,
        kernel: Kernel,
        bandwidth: Floats,
        precision: float = 0.0,
    ) -> None:
        sources = Sources.scattered(np.asarray(points, np.float64), as_shares(weights))
        self._set_up(sources, kernel, bandwidth, precision)

    def _set_up(
        self, sources: Sources, kernel: Kernel, bandwidth: Floats, precision: float
    ) -> None:
        self.sources, self.kernel, self.precision = sources, kernel, precision
        self.bandwidth = np.asarray(bandwidth, np.float64)
        self._asked = 0
        self._blocks_by_order: dict[bool, Blocks] = {}

    @property
    def dimensions(self) -> int:
        return len(self.bandwidth)

    def positive(self) -> "PointDensity":
        """This density as a sum of kernels with no negative weight."""
        return self

    def pdf(self, points: Floats) -> Floats:
        return look_up(self._pdf_tables.tables(len(points)), points, self._summed_pdf)

    def logpdf(self, points: Floats) -> Floats:
        return self._summed_logpdf(points)

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        profiles = [Profile(self.kernel.pdf, width, self._reach) for width in self.bandwidth]
        ascending = [np.sort(axis) for axis in axes]
        values = self.sources.spread(ascending, profiles)
        values /= self.bandwidth.prod()
        for a, axis in enumerate(axes):
            if not np.array_equal(axis, ascending[a]):
                values = values.take(ascending[a].searchsorted(axis), axis=a)
        return values

    def cdf(self, points: Floats) -> Floats:
        values = look_up(self._cdf_tables.tables(len(points)), points, self._summed_cdf)
        return np.minimum(values, 1, out=values)

    def probability(self, low: Floats, high: Floats) -> float:
        masses = self.sources.weights
        for a, (levels, width) in enumerate(zip(self.sources.levels, self.bandwidth, strict=True)):
            within = self.kernel.mass((low[a] - levels) / width, (high[a] - levels) / width)
            masses = masses * within[self.sources.codes[a]]
        return min(float(masses.sum()), 1.0)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        out, choices = np.empty((count, self.dimensions)), self._choices
        parts = slices(count, _TASK_DRAWS)

        def draw(task: tuple[slice, int]) -> None:
            draws, own = out[task[0]], np.random.Generator(np.random.SFC64(task[1]))
            noise = self.kernel.sample(draws.shape, own)
            _place(*choices, self.bandwidth.copy(), own.random(len(draws)), noise, draws)

        list(parallel_map(draw, zip(parts, rng.integers(2**63, size=len(parts)), strict=True)))
        return out

    def marginal(self, axes: Sequence[int]) -> Density:
        return self._reduced(list(axes), self.sources.weights)

    def conditional(self, given: Mapping[int, float]) -> Density:
        with np.errstate(divide="ignore"):
            logs = np.log(self.sources.weights) + self._log_kernels(given)
        if logs.max() == -np.inf:
            raise DataError(NO_MASS)
        return self._reduced(self.other_axes(given), np.exp(logs - logs.max()))

    def extent(self) -> tuple[Floats, Floats]:
        return self.footprint().widened(self.kernel.margin)

    def footprint(self) -> Footprint:
        return Footprint(*self.sources.box, self.kernel, self.bandwidth)

    def _log_kernels(self, given: Mapping[int, float]) -> Floats:
        """The logarithm of each source's kernel on the given axes."""
        logs = np.zeros(len(self.sources.weights))
        for a, value in given.items():
            u = (value - self.sources.levels[a]) / self.bandwidth[a]
            logs += (self.kernel.logpdf(u) - np.log(self.bandwidth[a]))[self.sources.codes[a]]
        return logs

    def _reduced(self, axes: list[int], weights: Floats) -> Density:
        """The density of some axes under other weights."""
        kept = weights > 0
        points = self.sources.columns[axes][:, kept].T
        return PointDensity(
            points, weights[kept], self.kernel, self.bandwidth[axes], self.precision
        )

    def _blocks(self, queries: int) -> Blocks:
        self._asked += queries
        sort = self._asked >= WORTH_SORTING
        if (blocks := self._blocks_by_order.get(sort)) is None:
            sources = self.sources
            blocks = Blocks(sources.columns, sources.weights, self.kernel, self.bandwidth, sort)
            self._blocks_by_order = {sort: blocks}
        return blocks

    def _summed_logpdf(self, points: Floats) -> Floats:
        return self._blocks(len(points)).log_sums(points, self.precision)

    def _summed_pdf(self, points: Floats) -> Floats:
        return np.exp(self._summed_logpdf(points))

    def _summed_cdf(self, points: Floats) -> Floats:
        return self._blocks(len(points)).cdf(points)

    @property
    def _reach(self) -> float:
        """Where the kernel may be cut off."""
        if self.kernel.power is None and self.precision:
            return float(np.clip(np.sqrt(2 * np.log(1000 / min(self.precision, 1))), 6.5, 8))
        return self.kernel.reach

    @property
    def _table_reach(self) -> float:
        return self._reach

    @cached_property
    def _tabulator(self) -> Tabulator:
        return Tabulator(
            self.sources, self.kernel, self.bandwidth, self.precision, self._table_reach
        )

    @cached_property
    def _pdf_tables(self) -> Tabulated:
        return self._tabulator.pdf()

    @cached_property
    def _cdf_tables(self) -> Tabulated:
        return self._tabulator.cdf()

    @cached_property
    def _choices(self) -> tuple[Floats, Integers]:
        """Each source's cumulated weight and place, and where a search among them may start."""
        ends = self.sources.weights.cumsum()
        ends /= ends[-1]
        guide = ends.searchsorted(np.arange(2 * len(ends) + 1) / (2 * len(ends)), "right")
        return np.ascontiguousarray(np.column_stack([ends, self.sources.columns.T])), guide


def as_shares(weights: Floats) -> Floats:
    """Weights of any scale, with a sum of 1."""
    weights = np.asarray(weights, np.float64)
    weights = weights / weights.max()
    return weights / weights.sum()


@compiled()
def _place(
    sources: Floats, guide: Integers, bandwidth: Floats, shares: Floats, noise: Floats, out: Floats
) -> None:
    """Add each row of noise to the source whose cumulated weight first passes the row's share."""
    for i in range(len(shares)):
        source = guide[int(shares[i] * (len(guide) - 1))]
        while source < len(sources) and sources[source, 0] <= shares[i]:
            source += 1
        source = min(source, len(sources) - 1)
        for a in range(len(bandwidth)):
            out[i, a] = sources[source, a + 1] + bandwidth[a] * noise[i, a]
