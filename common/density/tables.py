"""Where a density is tabulated, how finely, and with which coefficients."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.kernels import GAUSSIAN, Kernel
from dkde.common.density.sources import Profile, Sources
from dkde.common.density.splines import Function, Table, Tabulated

# Coefficients in the table of a density's bulk (128 MB). Each further table may have an eighth.
_NODES = 2**24
_FURTHER_TABLES = 4
_PAD = 5  # nodes beyond the kernels' reach, so that a table ends flat
_SECONDS_A_NODE = 3e-8
# Where along the cumulated weights the sources are probed, to find their bulk.
_SHARES = (np.arange(4096) + 0.5) / 4096


@dataclass(frozen=True)
class _Window:
    """A box of nodes, and the sources as seen from its first node."""

    sources: Sources
    origin: Floats
    step: Floats
    axes: list[Floats]
    # Whether the first and the last node of each axis lie beyond the reach of every source.
    clear: tuple[Floats, Floats]

    def table(self, coefficients: Floats, least: float = 0.0) -> Table:
        low = self.origin + 2 * self.step
        high = self.origin + [axis[-3] for axis in self.axes]
        if least == 0:
            low, high = np.where(self.clear[0], -np.inf, low), np.where(self.clear[1], np.inf, high)
        return Table(coefficients, self.origin, self.step, low, high, least)


@dataclass(frozen=True)
class Tabulator:
    """Makes tables that add at most `precision` of the peak to a sum of kernels.

    Steps and reaches are in bandwidths.
    """

    sources: Sources
    kernel: Kernel
    bandwidth: Floats
    precision: float
    reach: float

    def pdf(self) -> Tabulated:
        if self.kernel.power is None:
            return self._lazily(self._gaussian, self._gaussian_step)
        # No spline follows the jumps of the uniform kernel.
        return self._lazily(self._compact, 1 / 8, possible=self.kernel.power > 0)

    def cdf(self) -> Tabulated:
        dimensions, power = len(self.bandwidth), self.kernel.power
        share = self.precision / dimensions
        step = self._gaussian_step if power is None else 2 * share**0.5 if power else 10 * share
        # One axis can afford steps so fine that quantiles do not notice the table.
        step = min(step, 1 / 64 if dimensions == 1 else 0.3)
        return self._lazily(self._cumulative, step, possible=power != 0 or step > 1e-3)

    def far_logpdf(self, logpdf: Function) -> Tabulated:
        """For the empty regions where the density underflows."""
        build = partial(self._logarithms, logpdf)
        possible = self.kernel.power is None and len(self.bandwidth) <= 2
        return self._lazily(build, 0.3, possible, effort=40)

    @property
    def _gaussian_step(self) -> float:
        # A spline with these coefficients errs by step⁴/240 of a lone kernel's peak on each axis.
        return min((200 * self.precision / len(self.bandwidth)) ** 0.25, 0.3)

    def _lazily(
        self,
        build: Callable[[float], list[Table]],
        step: float,
        possible: bool = True,
        effort: float = 1,
    ) -> Tabulated:
        if not (possible and self.precision and len(self.bandwidth) <= 3):
            return Tabulated(tuple, 0)
        nodes = min(self._nodes(*self.sources.box, step), _NODES)
        return Tabulated(partial(build, step), nodes * _SECONDS_A_NODE * effort)

    def _gaussian(self, step: float) -> list[Table]:
        # The spline adds a variance of step²/3 and a fourth cumulant of −step⁴/30, so its
        # coefficients have that much less. They stay positive, which keeps the tails accurate.
        narrower = math.sqrt(1 - step**2 / 3)

        def coefficient(u: Floats) -> Floats:
            hermite = (u * u - 3) ** 2 - 6
            return GAUSSIAN.pdf(u) * (1 + (step / narrower) ** 4 / 720 * hermite)

        widths = self.bandwidth * narrower
        profiles = [Profile(coefficient, width, self.reach) for width in widths]
        return [
            window.table(window.sources.spread(window.axes, profiles) / widths.prod())
            for window in self._windows(step)
        ]

    def _compact(self, step: float) -> list[Table]:
        """How much the kernels' kinks show depends on the data, so refine until they do not."""
        profiles = [Profile(self.kernel.pdf, width, self.reach) for width in self.bandwidth]
        tables, peak = [], 0.0
        for window in self._windows(step):
            values = window.sources.spread(window.axes, profiles)
            peak = max(peak, values.max())
            # At a kink the spline errs by 0.4 of the fourth difference at most.
            error = sum(0.4 * np.abs(np.diff(values, 4, a)).max() for a in range(values.ndim))
            if error > self.precision * peak:
                return self._compact(step * np.clip(self.precision * peak / error, 0.3, 0.7))
            for a in range(values.ndim):
                along = np.moveaxis(values, a, 0)
                along[1:-1] -= np.diff(along, 2, axis=0) / 6
            tables.append(window.table(values / self.bandwidth.prod()))
        return tables

    def _cumulative(self, step: float) -> list[Table]:
        widths = self.bandwidth * math.sqrt(1 - step**2 / 3)
        profiles = [Profile(self.kernel.cdf, w, self.kernel.reach, cumulative=True) for w in widths]
        tables = []
        for window in self._windows(step, self.kernel.reach):
            values = window.sources.spread(window.axes, profiles)
            for a in range(values.ndim):
                np.cumsum(values, axis=a, out=values)
            tables.append(window.table(values))
        return tables

    def _logarithms(self, logpdf: Function, step: float) -> list[Table]:
        tables = []
        for window in self._windows(step, nodes=_NODES // 4):
            nodes = np.stack(np.meshgrid(*window.axes, indexing="ij"), axis=-1) + window.origin
            values = logpdf(nodes.reshape(-1, len(window.axes))).reshape(nodes.shape[:-1])
            tables.append(window.table(values, least=-np.inf))
        return tables

    @np.errstate(over="ignore")
    def _nodes(self, low: Floats, high: Floats, step: float, reach: float = 0.0) -> float:
        lengths = (high - low) / self.bandwidth + 2 * (reach or self.reach)
        return float(np.prod(lengths / step + 2 * _PAD + 2))

    def _windows(self, step: float, reach: float = 0.0, nodes: int = _NODES) -> Iterator[_Window]:
        reach, steps = reach or self.reach, step * self.bandwidth
        margin = reach * self.bandwidth + _PAD * steps
        least, most = self.sources.box
        for low, high in self._boxes(partial(self._nodes, step=step, reach=reach), nodes):
            origin = low - margin
            counts = np.ceil((high - low + 2 * margin) / steps) + 1
            axes = [np.arange(count) * size for count, size in zip(counts, steps, strict=True)]
            clear = low <= least, high >= most
            yield _Window(self.sources.moved(origin), origin, steps, axes, clear)

    def _boxes(
        self, size: Callable[[Floats, Floats], float], nodes: int
    ) -> Iterator[tuple[Floats, Floats]]:
        """The box of all the sources if that is small enough, or else boxes of their bulk."""
        least, most = self.sources.box
        if size(least, most) <= nodes:
            yield least, most
            return
        masses = np.abs(self.sources.weights).cumsum()
        probes = self.sources.columns[:, masses.searchsorted(_SHARES * masses[-1])]
        for _ in range(1 + _FURTHER_TABLES):
            if probes.shape[1] < len(_SHARES) / 50 or size(least, least) > nodes:
                return
            bulk = probes
            while size(low := bulk.min(axis=1), high := bulk.max(axis=1)) > nodes:
                bulk = max((_trimmed(bulk, a) for a in np.flatnonzero(low < high)), key=np.size)
            # The probes miss thin tails, so take what room is left.
            for growth in (0.5, 0.25, 0.125, 0.06, 0.03, 0):
                room = growth * (high - low)
                box = np.maximum(low - room, least), np.minimum(high + room, most)
                if size(*box) <= nodes:
                    break
            yield box
            probes = probes[:, ((box[0] > probes.T) | (box[1] < probes.T)).any(axis=1)]
            nodes = min(nodes, _NODES // 8)


def _trimmed(probes: Floats, axis: int) -> Floats:
    """The most probes that span at most four fifths as much of one axis."""
    values = np.sort(probes[axis])
    ends = values.searchsorted(values + 0.8 * (values[-1] - values[0]))
    ends = np.maximum(ends, np.arange(len(values)) + 1)
    best = np.argmax(ends - np.arange(len(values)))
    return probes[:, (values[best] <= probes[axis]) & (probes[axis] <= values[ends[best] - 1])]
