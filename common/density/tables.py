"""Where a density is tabulated, how finely, and with which coefficients."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.density import Flags
from dkde.common.density.kernels import GAUSSIAN, Kernel
from dkde.common.density.sources import AxisKernel, Sources
from dkde.common.density.splines import (
    Function,
    SplineTable,
    Stages,
    TableSeries,
    Work,
    differences,
    sharpen,
)
from dkde.common.summaries.grid import Grid
from dkde.common.summaries.spreading import CUBIC, LINEAR, spread
from dkde.common.summaries.summary import Rows

# Coefficients in the table of a density's bulk (128 MB). Each further table may have an eighth.
_NODES = 2**24
_FURTHER_TABLES = 4
_COARSE_NODES = 2**18  # in the table that marks where no kernel reaches
_PAD = 5  # nodes beyond the kernels' reach, so that a table ends flat
_MOST_PRODUCTS = 2.5e10  # in adding compact kernels to a table; beyond it, there is no table
# The uniform kernel gets no table if this step is not fine enough.
_FINEST_FOR_JUMPS = 1 / 80
# Steps in bandwidths: the coarsest that follows any kernel, and the first tried at a kink.
_COARSEST, _FIRST_FOR_KINKS = 0.3, 1 / 8
# A step that follows most of a logarithm's creases, which lie between rows in the tails.
_FOR_CREASES = 0.1
# Near kinks, a logarithm may err by this many times the precision.
_KINK_SLACK = 3
# Even at a kink, a spline strays by at most this share of the fourth difference.
_SPLINE_ERROR = 0.4
# The most that a logarithm may err by the estimates below, which a kink may just exceed.
_LOG_ERROR = 0.007
# Two Gaussians at this distance still have a product that float64 can hold.
LONG_REACH = 25.0
# Where along the cumulated weights the sources are probed, to find their bulk.
_SHARES = (np.arange(4096) + 0.5) / 4096


@dataclass(frozen=True)
class _Window:
    """A box of nodes, whose `axes` are measured from the first."""

    sources: Sources
    origin: Floats
    step: Floats
    axes: list[Floats]
    # Whether the first and the last node of each axis lie beyond the reach of every source.
    clear: tuple[Flags, Flags]

    def spread(self, kernels: list[AxisKernel], stencil: int | None = None) -> Floats:
        """The sum of the kernels at the nodes. With a `stencil`, the sources are binned first."""
        if stencil is None:
            return self.sources.moved(self.origin).spread(self.axes, kernels)
        beyond = kernels[0].reach * kernels[0].bandwidth / self.step[0]
        return self._binned(math.ceil(beyond) + stencil, stencil).spread(self.axes, kernels)

    def _binned(self, more: int, stencil: int) -> Sources:
        """The sources' weights on these nodes, and on so many more on every side."""
        d, shape = len(self.axes), tuple(len(axis) + 2 * more for axis in self.axes)
        grid = Grid((0.0,) * d, tuple(self.step), (-more,) * d, shape)
        axes = [grid.axis(a) for a in range(d)]
        points, weights = self.sources.columns.T, self.sources.weights
        if not np.all(self.clear):
            low, high = self.origin + np.transpose([axis[[1, -2]] for axis in axes])
            near = ((low < points) & (points < high)).all(axis=1)
            points, weights = points[near], weights[near]
        bins = spread(Rows(points, weights), replace(grid, origin=tuple(self.origin)), stencil)
        return Sources(axes, np.stack(np.unravel_index(bins.ids, shape)), bins.weights)

    def table(self, coefficients: Floats, least: float = 0.0) -> SplineTable:
        """The table of these nodes. One that ends at zero also answers beyond its clear ends."""
        low = self.origin + 2 * self.step
        high = self.origin + [axis[-3] for axis in self.axes]
        if least == 0:
            low, high = np.where(self.clear[0], -np.inf, low), np.where(self.clear[1], np.inf, high)
        return SplineTable(coefficients, self.origin, self.step, low, high, least)


class TableLookup:
    """The evaluator that reads tables. It answers only where one is built, and is accurate.

    `summed_logpdf` gives the values at nodes so far from the data that the kernels underflow.
    """

    def __init__(self, tabulator: "Tabulator", summed_logpdf: Function) -> None:
        self.pdf = TableSeries(tabulator.pdf())
        self.logpdf = TableSeries(tabulator.logpdf(self.pdf, summed_logpdf))
        self.cdf = TableSeries(tabulator.cdf())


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
    tails: bool = False  # whether a Gaussian's logarithm is tabulated far from the data too
    noise: float = 0.0  # of signed weights: a value below it need only be known to be below it

    def pdf(self) -> Stages:
        """The tables of the sum."""
        if self._is_possible:
            yield from self._values(relative=False)

    def logpdf(self, pdf: TableSeries, summed: Function) -> Stages:
        """The tables of its logarithm, which may share those of `pdf`."""
        if self._is_possible and self.tails and self.kernel.is_gaussian:
            yield from self._gaussian_logarithms(pdf, summed)
        elif self._is_possible:
            for item in self._values(relative=True):
                yield item if isinstance(item, Work) else partial(_logarithm, item, 0.0)

    def cdf(self) -> Stages:
        """The tables of its integral."""
        dimensions, reach = len(self.bandwidth), self.kernel.reach
        share = self.precision / dimensions
        step = 10 * share if self.kernel.has_jumps else 2 * share**0.5
        if self.kernel.is_gaussian:
            step = self._gaussian_step
        # One axis can afford steps so fine that quantiles do not notice the table.
        step = min(step, 1 / 64 if dimensions == 1 else _COARSEST)
        if not self._is_possible or step <= 1e-3:
            return
        yield self._work(step, reach / step)
        widths = self.bandwidth * math.sqrt(1 - step**2 / 3)
        kernels = [AxisKernel(self.kernel.cdf, width, reach, cumulative=True) for width in widths]
        for window in self._windows(step, reach):
            values = window.spread(kernels)
            for a in range(values.ndim):
                np.cumsum(values, axis=a, out=values)
            yield window.table(values)

    def least_trusted(self, reach: float) -> float:
        """The least value of a Gaussian table, cut off at this reach, that is right to 0.4%."""
        # At u bandwidths from a kernel, a spline errs by 2·(u·step/2π)⁴ of its value.
        return self._height(min(1.35 / self._gaussian_step, reach - 1))

    @property
    def _is_possible(self) -> bool:
        return self.precision > 0 and len(self.bandwidth) <= 3

    @property
    def bins_first(self) -> bool:
        """Whether the sources are binned before the kernels are added, which is much faster."""
        if not (self.precision and self.sources.is_scattered):
            return False
        if self.kernel.is_gaussian:
            return len(self.bandwidth) <= 3
        # A compact kernel then needs a step below √precision.
        return len(self.bandwidth) == 2 and self.precision > 1e-3

    @property
    def _gaussian_step(self) -> float:
        # Each spline errs by step⁴/240 of a lone kernel's peak on each axis.
        splines = len(self.bandwidth) * self._splines
        return min((200 * self.precision / splines) ** 0.25, _COARSEST)

    @property
    def _splines(self) -> int:
        """A Gaussian table is one spline, and binning scattered sources is another."""
        return 2 if self.sources.is_scattered else 1

    def _work(self, step: float, nodes_reached: float) -> Work:
        """The work of a table, if each source is added to so many nodes on either side."""
        products = self.sources.products([2 * nodes_reached + 1] * len(self.bandwidth))
        return Work(min(self._nodes(*self.sources.box, step), _NODES), products)

    def _values(self, relative: bool) -> Stages:
        """Tables that, if `relative`, answer only where their error is small beside their value."""
        if self.kernel.is_gaussian:
            yield self._work(self._gaussian_step, 2)
            tables = self._gaussian(self._gaussian_step, relative)
        else:
            tables = yield from self._refined(relative)
        yield from tables
        # Beyond the reach of a positive Gaussian, the logarithm is not that of zero.
        zero_is_wrong = relative and self.kernel.is_gaussian and not self.noise
        if not zero_is_wrong and not (tables and tables[0].is_complete):
            yield self._emptiness()

    def _gaussian(self, step: float, relative: bool) -> list[SplineTable]:
        # A spline adds a variance of step²/3 and a fourth cumulant of −step⁴/30, so the
        # coefficients have that much less. They stay positive, which keeps the tails accurate.
        splines = self._splines
        narrower = math.sqrt(1 - splines * step**2 / 3)

        def coefficient(u: Floats) -> Floats:
            hermite = (np.minimum(u * u, 1e4) - 3) ** 2 - 6
            return GAUSSIAN.pdf(u) * (1 + splines * (step / narrower) ** 4 / 720 * hermite)

        widths, tables = self.bandwidth * narrower, []
        kernels = [AxisKernel(coefficient, width, self.reach) for width in widths]
        for window in self._windows(step):
            values = window.spread(kernels, CUBIC if splines > 1 else None)
            if relative:
                # A smooth function errs far less than a kink. The cut-off adds a little.
                errors = differences(values, _SPLINE_ERROR / 100)
                errors += 10 * math.exp(-(self.reach**2) / 2) * values.max()
                # Signed weights ripple about zero, where the precision could never be held.
                allowed = _LOG_ERROR if self.noise else min(self.precision, _LOG_ERROR / 2)
                sizes = np.maximum(np.abs(values), self.noise * widths.prod())
                values[errors >= allowed * sizes] = np.nan
            values /= widths.prod()
            tables.append(window.table(values))
        return tables

    def _refined(self, relative: bool) -> Generator[Work, None, list[SplineTable]]:
        """How much the kernels' kinks show depends on the data, so refine until they do not."""
        step = min(self.precision**0.5, _FIRST_FOR_KINKS) if self.bins_first else _FIRST_FOR_KINKS
        jumps = self.kernel.has_jumps
        while True:
            work = self._work(step, 1 if self.bins_first else self.reach / step)
            yield work
            if jumps and (relative or not self.bins_first or step < _FINEST_FOR_JUMPS):
                return []
            if self.bins_first:
                # With its edge on a node, a kernel is smooth between nodes and binning errs little.
                step = self.reach / (math.ceil(self.reach / step) + (0.5 if jumps else 0))
            elif work.products > _MOST_PRODUCTS:
                return []
            tables, room = self._compact(step, relative)
            if room >= 1:
                return tables
            step *= np.clip(room, 0.3, 0.7)

    def _compact(self, step: float, relative: bool) -> tuple[list[SplineTable], float]:
        """The tables, or else none and the allowed error over the estimated one, which is < 1."""
        kernels = [AxisKernel(self.kernel.pdf, width, self.reach) for width in self.bandwidth]
        tables, peak, binned = [], 0.0, self.bins_first
        for window in self._windows(step):
            values = window.spread(kernels, LINEAR if binned else None)
            # Binning strays as a line between nodes does, by an eighth of the second difference.
            errors = differences(values, _SPLINE_ERROR, 1 / 8 if binned else 0.0)
            peak = max(peak, values.max())
            sizes, allowed = np.abs(values), _KINK_SLACK * self.precision
            room = self.precision * peak / max(errors.max(), 1e-300)
            if self.kernel.has_jumps:
                # Its precision is an L1 error, which `errors` overstates threefold at a jump.
                room = 2 * self.precision * values.sum() / max(errors.sum(), 1e-300)
            # Sums would answer for the logarithm's doubtful nodes, so few points may fall there.
            if relative and step > 1 / 32:
                doubtful = sizes[errors > allowed * sizes].sum() > 3e-3 * sizes.sum()
                room = min(room, 0.5) if doubtful else room
            if room < 1:
                return [], room
            sharpen(values)
            if relative:
                # Sharpening leaks past the corners of the support, where a logarithm would show it.
                values[sizes == 0] = 0
                values[errors > min(allowed, _LOG_ERROR) * sizes] = np.nan
            values /= self.bandwidth.prod()
            tables.append(window.table(values))
        return tables, 1.0

    def _emptiness(self) -> SplineTable:
        """A coarse table that answers only where no kernel reaches."""
        low, high = self.sources.box
        reach, count = self.kernel.reach * self.bandwidth, int(_COARSE_NODES ** (1 / len(low)))
        steps = np.maximum((high - low + 2 * reach) / (count - 2 * _PAD), self.bandwidth / 2)
        origin = low - reach - _PAD * steps
        axes = [np.arange(count + 1) * step for step in steps]
        kernels = [AxisKernel(np.ones_like, width, 1) for width in reach + steps]
        sources = replace(self.sources, weights=np.abs(self.sources.weights)).moved(origin)
        marks = np.where(sources.spread(axes, kernels) > 0, np.nan, 0)
        return SplineTable(marks, origin, steps)

    def _gaussian_logarithms(self, pdf: TableSeries, summed: Function) -> Stages:
        """First the tables of `pdf`, and then tables of the logarithm itself, ever further out."""
        # Wait for the first query, since the tables of `pdf` may be built by then.
        yield Work(0)
        while pdf.next_work is not None:
            yield pdf.next_work
            pdf.build_next()
        least = self.least_trusted(self.reach)
        yield from (partial(_logarithm, table, least) for table in pdf.built)
        if len(self.bandwidth) > 2:
            return
        windows = yield from self._near_logarithms(_COARSEST)
        nodes = _count_nodes(windows)
        yield Work(nodes, sums=nodes)
        if windows and np.all(windows[0].clear):
            # Further from all the sources, a step can be as much coarser.
            for factor in (4, 16):
                windows += self._windows(factor * _COARSEST, factor * LONG_REACH)
        yield from (self._log_table(window, summed) for window in windows)
        yield from self._near_logarithms(_FOR_CREASES)

    def _near_logarithms(self, step: float) -> Generator[Work | Function, None, list[_Window]]:
        """The logarithm's tables where the kernels do not underflow. Returns their windows."""
        windows = list(self._windows(step, LONG_REACH, _NODES // 4))
        yield replace(self._work(step, LONG_REACH / step), nodes=2 * _count_nodes(windows))
        yield from (self._log_table(window, None) for window in windows)
        return windows

    def _log_table(self, window: _Window, summed: Function | None) -> SplineTable:
        """A Gaussian sum's logarithm. Without `summed` it has gaps where the kernels underflow."""
        kernels = [AxisKernel(GAUSSIAN.pdf, width, LONG_REACH) for width in self.bandwidth]
        values = window.spread(kernels) / self.bandwidth.prod()
        logs = np.log(np.where(values > self._height(LONG_REACH - 1), values, np.nan))
        if summed is not None:
            gaps = np.isnan(logs)
            logs[gaps] = summed(window.origin + np.argwhere(gaps) * window.step)
        # The logarithm is nearly a parabola, but has a crease where another kernel takes over.
        smooth = differences(logs, 1.0) < 0.1
        for a, step in enumerate(window.step / self.bandwidth):
            # Evenly spaced creases show only in how far the curvature is from a lone kernel's.
            curvature = np.diff(logs, 2, a, prepend=np.nan, append=np.nan)
            smooth &= curvature + step**2 < 1
        sharpen(logs)
        return window.table(np.where(smooth, logs, np.nan), least=-np.inf)

    def _height(self, distance: float) -> float:
        """A lone Gaussian's density so many bandwidths from its centre."""
        return float(np.prod(GAUSSIAN.peak / self.bandwidth) * math.exp(-(distance**2) / 2))

    def _nodes(self, low: Floats, high: Floats, step: float, reach: float = 0.0) -> float:
        margins = 2 * (reach or self.reach) / step + 2 * _PAD + 2
        axes = zip(low.tolist(), high.tolist(), self.bandwidth.tolist(), strict=True)
        return math.prod(
            (last - first) / width / float(step) + margins for first, last, width in axes
        )

    def _windows(self, step: float, reach: float = 0.0, nodes: int = _NODES) -> Iterator[_Window]:
        reach, steps = reach or self.reach, step * self.bandwidth
        margin = reach * self.bandwidth + _PAD * steps
        least, most = self.sources.box
        for low, high in self._boxes(partial(self._nodes, step=step, reach=reach), nodes):
            origin = low - margin
            counts = np.ceil((high - low + 2 * margin) / steps) + 1
            axes = [np.arange(count) * size for count, size in zip(counts, steps, strict=True)]
            clear = low <= least, high >= most
            yield _Window(self.sources, origin, steps, axes, clear)

    def _boxes(
        self, size: Callable[[Floats, Floats], float], nodes: int
    ) -> Iterator[tuple[Floats, Floats]]:
        """The box of all the sources if that is small enough, or else boxes of their bulk."""
        least, most = self.sources.box
        if size(least, most) <= nodes:
            yield least, most
            return
        masses = np.abs(self.sources.weights).cumsum()
        probes = self.sources.columns_of(masses.searchsorted(_SHARES * masses[-1]))
        for _ in range(1 + _FURTHER_TABLES):
            if probes.shape[1] < len(_SHARES) / 50 or size(least, least) > nodes:
                return
            bulk = probes
            while size(low := bulk.min(axis=1), high := bulk.max(axis=1)) > nodes:
                bulk = max(
                    (_trimmed(bulk, a) for a in np.flatnonzero(low < high).tolist()), key=np.size
                )
            # The probes miss thin tails, so take what room is left.
            for growth in (0.5, 0.25, 0.125, 0.06, 0.03, 0):
                room = growth * (high - low)
                box = np.maximum(low - room, least), np.minimum(high + room, most)
                if size(*box) <= nodes:
                    break
            yield box
            probes = probes[:, ((box[0] > probes.T) | (box[1] < probes.T)).any(axis=1)]
            nodes = min(nodes, _NODES // 8)


def _count_nodes(windows: list[_Window]) -> int:
    return sum(math.prod(map(len, window.axes)) for window in windows)


@np.errstate(divide="ignore")
def _logarithm(table: Function, least: float, points: Floats) -> Floats:
    """The logarithms of a table's values, with NaN for those below `least`."""
    values = table(points)
    return np.where(values < least, np.nan, np.log(values))


def _trimmed(probes: Floats, axis: int) -> Floats:
    """The most probes that span at most four fifths as much of one axis."""
    values = np.sort(probes[axis])
    ends = values.searchsorted(values + 0.8 * (values[-1] - values[0]))
    ends = np.maximum(ends, np.arange(len(values)) + 1)
    best = np.argmax(ends - np.arange(len(values)))
    return probes[:, (values[best] <= probes[axis]) & (probes[axis] <= values[ends[best] - 1])]
