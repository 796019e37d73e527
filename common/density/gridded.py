"""The density of weights on a grid's nodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkde.common import limits, memory
from dkde.common.arrays import Floats, Integers
from dkde.common.density.coarse import Coarsening
from dkde.common.density.density import NO_MASS, Density
from dkde.common.density.kernels import GAUSSIAN, KERNELS, Kernel
from dkde.common.density.points import PointDensity
from dkde.common.density.run_sums import RunSums
from dkde.common.density.sources import AxisKernel, Sources, code_type
from dkde.common.density.sparing import InPlace
from dkde.common.density.splines import SplineTable, integral
from dkde.common.density.tables import LONG_REACH, Tabulator
from dkde.common.errors import DataError
from dkde.common.summaries.grid import Grid
from dkde.common.threads import slices

# Nodes on which signed weights are smoothed and floored.
_FLOORED_NODES = 2**22
_BYTES_A_FLOORED_NODE = 48
# Nodes whose indices are worked out at one time.
_SLICE = 2**18
_NEAR_UNDERFLOW = 1e-250


def grid_density(
    grid: Grid, ids: Integers, weights: Floats, kernel: Kernel, bandwidth: Floats, precision: float
) -> "GridDensity":
    """A `GridDensity`, or a `FlooredDensity` if any weight is negative."""
    kind = FlooredDensity if weights.min(initial=0) < 0 else GridDensity
    return kind(grid, ids, weights, kernel, bandwidth, precision)


class GridDensity(PointDensity):
    """A `PointDensity` on the nodes with these sorted ids, whose grid may be of any size.

    No weight is negative. `logpdf` is within 0.01 of the logarithm, whatever the precision.
    """

    def __init__(
        self,
        grid: Grid,
        ids: Integers,
        weights: Floats,
        kernel: Kernel,
        bandwidth: Floats,
        precision: float,
    ) -> None:
        if not weights.all():
            ids, weights = ids[weights != 0], weights[weights != 0]
        heaviest = weights.max(initial=0)
        if not heaviest > 0:
            raise DataError("no node of the grid has a positive weight")
        weights = np.divide(weights, heaviest, dtype=np.float64)
        weights /= (np.abs(weights) if weights.min() < 0 else weights).sum()
        self.grid, (self._indices, codes) = grid, _indices_in_use(grid, ids)
        axes = zip(grid.origin, grid.first, grid.cell, self._indices, strict=True)
        levels = [origin + (first + used) * cell for origin, first, cell, used in axes]
        self._set_up(Sources(levels, codes, weights), kernel, bandwidth, precision)

    @cached_property
    @np.errstate(over="ignore")
    def least_trusted(self) -> float:
        if not (self.kernel.is_gaussian and self.precision and self.dimensions <= 3):
            return math.inf
        least = self._tabulator().least_trusted(self.reach)
        return least if least > _NEAR_UNDERFLOW else math.inf

    def coarsened(self) -> PointDensity:
        if (coarse := self._coarsening) is None:
            return self
        return GridDensity(coarse.grid, *coarse.nodes, GAUSSIAN, coarse.bandwidth, self.precision)

    @cached_property
    def _coarsening(self) -> Coarsening | None:
        # In fewer dimensions a table is built as quickly.
        if self.dimensions != 3 or (least := self.least_trusted) == math.inf:
            return None
        return Coarsening.of(self.sources, self.bandwidth, self.precision, self.reach, least)

    def _in_place(self) -> InPlace:
        if self.dimensions < 3:
            return super()._in_place()
        return RunSums(self.sources, self.kernel, self.bandwidth)

    def _tabulator(self) -> Tabulator:
        # In few dimensions there is room for `pdf` to stay positive far into the tails.
        reach = LONG_REACH if self.kernel.is_gaussian and self.dimensions <= 2 else self.reach
        return replace(super()._tabulator(), reach=reach, tails=True)

    def _reduced(self, axes: list[int], weights: Floats) -> Density:
        whole = self.grid.origin, self.grid.cell, self.grid.first, self.grid.shape
        origin, cell, first, shape = (tuple(np.take(field, axes).tolist()) for field in whole)
        grid = Grid(origin, cell, first, shape)
        indices = [self._indices[a].take(self.sources.codes[a]) for a in axes]
        ids, codes = _distinct(np.ravel_multi_index(indices, grid.shape))
        weights = np.bincount(codes, weights).astype(np.float64)
        return grid_density(grid, ids, weights, self.kernel, self.bandwidth[axes], self.precision)


class FlooredDensity(GridDensity):
    """Signed weights, smoothed, floored at zero and scaled to a mass of 1.

    How far the smoothed weights fall below zero shows their noise. Below that level `logpdf`
    falls away from the regions that stand above it.
    """

    least_trusted = math.inf

    def positive(self) -> PointDensity:
        return self._body

    def pdf(self, points: Floats) -> Floats:
        return super().pdf(points) / self._mass

    def logpdf(self, points: Floats) -> Floats:
        logs = super().logpdf(points) - math.log(self._mass)
        if not self.kernel.is_gaussian:
            return logs
        # The answer jumps at the level of the noise, so a table must not decide the side.
        noise = math.log(self._noise)
        close = np.flatnonzero(np.abs(logs - noise) < 0.02)
        if len(close):
            logs[close] = self.sums.logpdf(points[close]) - math.log(self._mass)
        below = np.flatnonzero(logs <= noise)
        if len(below):
            logs[below] = np.minimum(self._signal.logpdf(points.take(below, axis=0)), noise)
        return logs

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        return np.maximum(self._spread(axes), 0) / self._mass

    def cdf(self, points: Floats) -> Floats:
        if self._integral is None:
            return self._body.cdf(points)
        return np.minimum(self._integral(points), 1)

    def mass(self, intervals: Sequence[Floats]) -> float:
        return self._body.mass(intervals)

    def marginal(self, axes: Sequence[int]) -> Density:
        if len(axes) == self.dimensions:
            return super().marginal(axes)
        return self._body.marginal(axes)

    def given_any(self, values: Mapping[int, Floats]) -> Density:
        axes = [values.get(a, self._fine_grid.axis(a)) for a in range(self.dimensions)]
        slice_ = self._spread(axes).sum(axis=tuple(values)) / self._mass
        if slice_.max() > (self._noise if self.kernel.is_gaussian else 0):
            return super().given_any(values)
        if not self.kernel.is_gaussian:
            raise DataError(NO_MASS)
        return self._signal.given_any(values)

    def _tabulator(self) -> Tabulator:
        noise = self._noise * self._mass if self.kernel.is_gaussian else 0.0
        return replace(super()._tabulator(), reach=self.reach, tails=False, noise=noise)

    @cached_property
    def _smoothed(self) -> tuple[Grid, Floats]:
        """The signed density on a grid that resolves the kernel, as far as memory allows."""
        grid = self._fine_grid
        with memory.reserved(_BYTES_A_FLOORED_NODE * grid.size, "answer this query"):
            return grid, self._spread([grid.axis(a) for a in range(self.dimensions)])

    @cached_property
    def _fine_grid(self) -> Grid:
        """The grid with each cell cut into equal parts, and room for the kernels."""
        cell, (low, high) = np.array(self.grid.cell), self._widened(self.reach)
        per_bandwidth = {1: 32, 2: 8}.get(len(cell), 4) * (1 if self.kernel.is_gaussian else 2)
        parts = np.ceil(per_bandwidth * cell / self.bandwidth - 1e-9)
        while np.prod((high - low) / cell * parts) > _FLOORED_NODES and parts.max() > 1:
            parts = np.ceil(parts * 0.75 - 0.5)
        cell = cell / parts
        origin = self.sources.box[0]
        first, last = np.trunc((low - origin) / cell), np.trunc((high - origin) / cell)
        shape = tuple(map(int, last - first + 1))
        limits.require("nodes under signed weights", math.prod(shape), limits.GRID_NODES)
        return Grid(tuple(origin), tuple(cell), tuple(map(int, first)), shape)

    @cached_property
    def _mass(self) -> float:
        """The integral after flooring: that of the weights, and what flooring adds."""
        grid, values = self._smoothed
        added = -np.minimum(values, 0).sum()
        for cell, width in zip(grid.cell, self.bandwidth, strict=True):
            # The sum of a kernel over the nodes is its integral only if they resolve it.
            count = int(self.reach * width / cell)
            added /= self.kernel.pdf(np.arange(-count, count + 1) * cell / width).sum() / width
        mass = self.sources.weights.sum() + added
        if not (mass > 0 and values.max() > 0):
            raise DataError("the smoothed weights are nowhere positive")
        return float(mass)

    @cached_property
    def _integral(self) -> SplineTable | None:
        grid, values = self._smoothed
        cell = np.array(grid.cell)
        if self.dimensions > 3 or (cell > self.bandwidth / 2).any():
            return None
        return integral(np.maximum(values, 0), grid.locate(np.zeros(1, np.int64))[0], cell)

    @cached_property
    def _noise(self) -> float:
        _, values = self._smoothed
        noise = np.clip(-2 * values.min(), 1e-12 * values.max(), values.max() / 4)
        return float(noise / self._mass)

    @cached_property
    def _signal(self) -> GridDensity:
        """Kernels on the nodes where the density stands above the noise."""
        grid, values = self._smoothed
        ids = np.flatnonzero(values > self._noise * self._mass)
        return GridDensity(grid, ids, values.ravel()[ids], self.kernel, self.bandwidth, 1e-3)

    @cached_property
    def _body(self) -> GridDensity:
        """The floored density as narrow kernels with positive weights, for its integrals."""
        grid, values = self._smoothed
        cell = np.array(grid.cell)
        kernel, narrow = KERNELS["uniform"], np.minimum(cell / 12**0.5, self.bandwidth)
        if self.kernel.is_gaussian:
            # Two Gaussians make a Gaussian, so the second smoothing comes out of the first.
            kernel, narrow = GAUSSIAN, np.minimum(cell, self.bandwidth)
            first = np.maximum(np.sqrt(self.bandwidth**2 - narrow**2), cell / 100)
            kernels = [AxisKernel(GAUSSIAN.pdf, width, self.reach) for width in first]
            values = self.sources.spread([grid.axis(a) for a in range(len(cell))], kernels)
        ids = np.flatnonzero(values > 0)
        # Precision is judged on a lone kernel, and these add up to something far smoother.
        precision = max(self.precision, 1e-4 if self.kernel.is_gaussian else 1e-2)
        return GridDensity(grid, ids, values.ravel()[ids], kernel, narrow, precision)


def _indices_in_use(grid: Grid, ids: Integers) -> tuple[list[Integers], NDArray[Any]]:
    """The indices that these nodes have on each axis, and each node's position among them."""
    codes = np.empty((len(grid.shape), len(ids)), code_type(min(max(grid.shape), len(ids))))
    parts, in_use = slices(len(ids), _SLICE), []
    for a, side in enumerate(grid.shape):
        of_parts, stride = [], math.prod(grid.shape[a + 1 :])
        for part in parts:
            indices = ids[part] // stride
            used, codes[a, part] = _distinct(indices - indices // side * side)
            of_parts.append(used)
        in_use.append(reduce(np.union1d, of_parts))
        for part, used in zip(parts, of_parts, strict=True):
            if len(used) < len(in_use[a]):
                codes[a, part] = in_use[a].searchsorted(used).take(codes[a, part])
    return in_use, codes


def _distinct(indices: Integers) -> tuple[Integers, Integers]:
    """As `np.unique` with its inverse, but without sorting where the indices are dense."""
    size = int(indices.max()) + 1
    if size > 8 * len(indices):
        return np.unique(indices, return_inverse=True)
    is_used, positions = np.zeros(size, bool), np.empty(size, np.int64)
    is_used[indices] = True
    (used,) = is_used.nonzero()
    positions[used] = np.arange(len(used))
    return used, positions.take(indices)
