"""`linear` (the paper's section 3.3) and `spline`: weights at the nodes of a common grid."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats
from dkde.common.density.kernels import Kernel
from dkde.common.errors import LimitError, expect
from dkde.common.methods.method import (
    BudgetTooSmall,
    Method,
    MethodReport,
    PlanInput,
    tolerance_not_held,
)
from dkde.common.models.report import BYTES_PER_VALUE
from dkde.common.models.weighted_points import GridPoints
from dkde.common.summaries.bins import Bins, Vector, expect_vector
from dkde.common.summaries.grid import MAX_IDS, Grid, largest_side
from dkde.common.summaries.spreading import CUBIC, LINEAR, spread
from dkde.common.summaries.summary import Rows, Summary, expect_kind

# The smallest tolerance that float32 weights, with their seven digits, can hold.
_FLOAT32_TOLERANCE = 1e-6
_TOO_WIDE = "the rows span too many bandwidths for a grid; use the method lattice"


@dataclass(frozen=True)
class Binning(Method):
    """Each row's weight is spread over the nearest nodes of a grid that all sites share.

    Without a `unit` a site sends its occupied nodes. With one it sends every node, as float32
    multiples of that weight, so that the size of its reply is known beforehand.
    """

    grid: Grid
    unit: float | None = None

    stencil: ClassVar[int]

    def __post_init__(self) -> None:
        expect(min(self.grid.shape) >= self.stencil, "a grid is too small")
        nodes = self.stencil ** len(self.grid.shape) if self.unit is None else self.grid.size
        limits.require("grid nodes", nodes, limits.GRID_NODES, "use the method lattice")
        expect(self.unit is None or 0 < self.unit < math.inf, "a unit of weight is not valid")

    @classmethod
    def plan(cls, given: PlanInput) -> Self:
        """Choose the grid from the tolerance or, under a budget, the finest that it allows."""
        if given.allowance is None:
            return cls(cls.grid_of_cells(given, cls.cell_for_tolerance(given)))
        grid = cls.grid_of_nodes(given, min(given.equal_share / BYTES_PER_VALUE, limits.GRID_NODES))
        if given.tolerance is not None:
            places = np.spacing(np.maximum(-given.low, given.high)) / given.bandwidth
            if given.tolerance < max(_FLOAT32_TOLERANCE, 10 * places.sum()):
                raise tolerance_not_held("a grid's numbers have too few digits")
            finest = np.ceil((given.high - given.low) / cls.cell_for_tolerance(given))
            cls._require_nodes(given, float(np.maximum(finest, 1).max()))
        return cls(grid, given.total_weight / given.rows)

    @staticmethod
    @abstractmethod
    def error_bound(kernel: Kernel) -> tuple[float, int]:
        """(C, p), where the error from one axis is at most C·(cell/h)^p of the peak."""

    @classmethod
    def cell_for_tolerance(cls, given: PlanInput) -> Floats:
        """The widest cell that holds the tolerance.

        It depends on the bandwidth and not on the range, so an outlier cannot coarsen it.
        """
        assert given.tolerance is not None
        constant, order = cls.error_bound(given.kernel)
        ratio = ((given.tolerance - given.precision) / (constant * given.dimensions)) ** (1 / order)
        return given.bandwidth * min(ratio, 0.5)

    @classmethod
    def grid_of_cells(cls, given: PlanInput, cell: Floats) -> Grid:
        """The grid that covers the rows, with this cell or one a little smaller."""
        axes = map(cls._cover, given.low.tolist(), given.high.tolist(), cell.tolist())
        origins, cells, firsts, shape = zip(*axes, strict=True)
        if math.prod(shape) >= MAX_IDS / 2:
            raise LimitError(_TOO_WIDE)
        return Grid(origins, cells, firsts, shape)

    @classmethod
    def _cover(cls, low: float, high: float, cell: float) -> tuple[float, float, int, int]:
        """One axis of that grid: its origin, cell, first node and number of nodes."""
        # No row is further from this origin than from zero, so subtracting it loses nothing.
        origin = min(max(low, 0.0), high)
        # Far from zero, only the multiples of a coarse unit can be the places of nodes.
        unit = 2 * math.ulp(origin)
        if cell < 4 * unit:
            raise LimitError("the rows lie too far from zero for a grid; use the method lattice")
        origin, cell = origin - math.fmod(origin, unit), cell - cell % unit
        start, end = (low - origin) * (1 / cell), (high - origin) * (1 / cell)
        if not end - start < MAX_IDS:
            raise LimitError(_TOO_WIDE)
        first, last = math.floor(start), math.floor(end)
        return origin, cell, first - (cls.stencil // 2 - 1), last - first + cls.stencil

    @classmethod
    def grid_of_nodes(cls, given: PlanInput, nodes: float) -> Grid:
        """The finest grid of at most `nodes` nodes that cuts each side into ρ equal parts.

        ρ is rounded down. The paper rounds it up, which exceeds the budget.
        """
        d = given.dimensions
        cls._require_nodes(given, 1)
        side = largest_side(nodes, d)
        span, constant = given.high - given.low, given.bandwidth / side
        if given.tolerance is not None:
            constant = np.minimum(constant, cls.cell_for_tolerance(given))
        cell = np.where(span > 0, span / (side - cls.stencil + 1), constant)
        return Grid(tuple(given.low), tuple(cell), (1 - cls.stencil // 2,) * d, (side,) * d)

    @classmethod
    def _require_nodes(cls, given: PlanInput, parts: float) -> None:
        nodes = (parts + cls.stencil - 1) ** given.dimensions
        limits.require("grid nodes", nodes, limits.GRID_NODES, "use the method lattice")
        if given.allowance is not None and given.equal_share < BYTES_PER_VALUE * nodes:
            raise BudgetTooSmall(BYTES_PER_VALUE * nodes / given.equal_share)

    def summarise(self, rows: Rows) -> Bins:
        return spread(rows, self.grid, self.stencil)

    @property
    def bytes_for_one_row(self) -> int:
        if self.unit is None:
            return 8 * self.stencil ** len(self.grid.shape)
        return BYTES_PER_VALUE * self.grid.size

    @property
    def grid_nodes(self) -> int:
        return self.grid.size

    def finish(self, summary: Summary) -> Summary:
        if self.unit is None:
            return summary
        bins, weights = expect_kind(summary, Bins), np.zeros(self.grid.size, np.float32)
        # A site keeps some weight, however light it is beside the others.
        weights[bins.ids] = np.maximum(bins.weights / self.unit, np.finfo(np.float32).tiny)
        return Vector(weights)

    def check(self, summary: Summary, dimensions: int) -> None:
        if self.unit is None:
            bins = expect_kind(summary, Bins)
            bins.check(self.grid)
            weights = bins.weights
        else:
            weights = expect_vector(summary, self.grid.size, np.float32).values.astype(np.float64)
        expect(weights.min() >= 0 and weights.max() > 0, "its weights are not positive")

    def weighted_points(self, summary: Summary, given: PlanInput) -> GridPoints:
        bins = summary
        if isinstance(summary, Vector) and self.unit:
            bins = Bins.dense(summary.values.astype(np.float64) * self.unit)
        smoothing = self.smoothing(given.bandwidth)
        return GridPoints(self.grid, expect_kind(bins, Bins), smoothing, given.precision)

    def smoothing(self, bandwidth: Floats) -> Floats:
        """The bandwidth with which the nodes are summed."""
        return bandwidth

    def describe(self, summary: Summary) -> MethodReport:
        nodes = " × ".join(f"{size:,}" for size in self.grid.shape) + " nodes"
        if isinstance(summary, Bins):
            nodes += f", {len(summary.weights):,} occupied"
        return MethodReport(type(self).__name__.lower(), nodes)


@dataclass(frozen=True)
class Linear(Binning):
    """Linear weights on the two nodes around a row, on each axis."""

    stencil = LINEAR

    @staticmethod
    def error_bound(kernel: Kernel) -> tuple[float, int]:
        return kernel.errors.linear


@dataclass(frozen=True)
class Spline(Binning):
    """Cubic B-spline weights, which keep each row's mean and add the same variance to all."""

    stencil = CUBIC

    @staticmethod
    def error_bound(kernel: Kernel) -> tuple[float, int]:
        return kernel.errors.spline

    def smoothing(self, bandwidth: Floats) -> Floats:
        # Under a small budget the blur may be wider than the kernel. Some smoothing must remain.
        blur = np.square(self.grid.cell) / 3
        return np.sqrt(np.maximum(bandwidth**2 - blur, np.minimum(bandwidth**2, blur) / 2))
