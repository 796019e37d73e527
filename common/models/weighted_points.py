"""Where every method ends: weighted points, and the bandwidth to smooth them with.

Queries read `ScatteredPoints` or `GridPoints`. A large model holds them packed, in memory and in
its file, and unpacks them for its density.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.density import Density
from dkde.common.density.kernels import Kernel
from dkde.common.errors import expect
from dkde.common.models.packing import PackedIntegers, RoundedWeights
from dkde.common.summaries.bins import Bins
from dkde.common.summaries.grid import Grid

# Of the precision, what rounding the weights for a file may take.
ROUNDING_SHARE = 0.1
# However light it is, a weight is right to 0.1%, so that `logpdf` is in the tails too.
LEAST_BITS = 9
# Weights are not rounded if that would leave them more digits than this.
MOST_BITS = 44


class WeightedPoints(ABC):
    """The centres and weights of one class's kernels."""

    bandwidth: Floats  # the nominal one, less any blur that the method has already added
    precision: float  # the error, over the peak, that evaluating may add

    is_plain: ClassVar[bool] = False  # whether `unpacked` has nothing to do

    @property
    @abstractmethod
    def total_weight(self) -> float:
        """The weight of the rows that the points stand for."""

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of points."""

    @property
    def plain_bytes(self) -> int:
        """The size of the points when they are unpacked."""
        return 8 * self.count * (len(self.bandwidth) + 1)

    @property
    def opening_bytes(self) -> int:
        """The memory that `density` allocates."""
        return self.plain_bytes + 12 * self.count

    @property
    def packing_bytes(self) -> int:
        """The memory that `packed` allocates."""
        return 24 * self.count

    @abstractmethod
    def unpacked(self) -> "ScatteredPoints | GridPoints":
        """The points as arrays. Raises `FormatError` if they are damaged."""

    def packed(self, kernel: Kernel) -> "WeightedPoints":
        """The points in their smallest form, whose density with this kernel is as precise."""
        return self

    def density(self, kernel: Kernel) -> Density:
        """The sum of this kernel over the points. Only now is the compiler imported."""
        return self.unpacked().density(kernel)


@dataclass(frozen=True)
class ScatteredPoints(WeightedPoints):
    """Points that may lie anywhere."""

    points: Floats  # (m, d)
    weights: Floats  # (m,), positive, on any scale
    bandwidth: Floats
    precision: float

    is_plain = True

    def __post_init__(self) -> None:
        check_bandwidth(self.bandwidth)
        expect(self.weights.ndim == 1 and self.weights.size > 0, "a model has no points")
        expect(self.points.shape == self.weights.shape + self.bandwidth.shape, "shapes differ")

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @property
    def count(self) -> int:
        return len(self.weights)

    def unpacked(self) -> Self:
        return self

    def density(self, kernel: Kernel) -> Density:
        from dkde.common.density.points import PointDensity

        return PointDensity(self.points, self.weights, kernel, self.bandwidth, self.precision)


class OnGrid(WeightedPoints):
    """Points at the nodes of a grid, which need no coordinates."""

    grid: Grid

    @property
    def plain_bytes(self) -> int:
        return 8 * self.count

    @property
    def opening_bytes(self) -> int:
        return self.count * (26 + 2 * len(self.bandwidth))

    @property
    def packing_bytes(self) -> int:
        return self.opening_bytes


@dataclass(frozen=True)
class GridPoints(OnGrid):
    """The weights of a grid's occupied nodes."""

    grid: Grid
    bins: Bins  # on any scale; signed after `spectral` or noise
    bandwidth: Floats
    precision: float

    is_plain = True

    def __post_init__(self) -> None:
        check_bandwidth(self.bandwidth)
        expect(len(self.grid.shape) == len(self.bandwidth), "shapes differ")
        self.bins.check(self.grid)

    @property
    def total_weight(self) -> float:
        return float(self.bins.weights.sum())

    @property
    def count(self) -> int:
        return len(self.bins.weights)

    def unpacked(self) -> Self:
        return self

    def packed(self, kernel: Kernel) -> WeightedPoints:
        bins = self.bins
        # Signed weights cancel, and the uniform kernel's precision is not a share of the peak.
        if bins.weights.min() < 0 or kernel.has_jumps:
            return self
        # If no weight moves by more than a share of this, nor does the density, of its peak.
        most_error = ROUNDING_SHARE * self.precision * self._weight_at_peak(kernel)
        if not bins.weights.max() < most_error * 2.0**MOST_BITS:
            return self
        return PackedGrid(
            self.grid,
            PackedIntegers.of(bins.starts),
            PackedIntegers.of(bins.lengths),
            RoundedWeights.of(bins.weights, LEAST_BITS, most_error),
            self.total_weight,
            self.bandwidth,
            (1 - ROUNDING_SHARE) * self.precision,
        )

    def density(self, kernel: Kernel) -> Density:
        from dkde.common.density.gridded import grid_density

        return grid_density(
            self.grid, self.bins.ids, self.bins.weights, kernel, self.bandwidth, self.precision
        )

    def _weight_at_peak(self, kernel: Kernel) -> float:
        """The weight of a cell where the density is highest, or a little less."""
        heaviest = self.grid.locate(self.bins.ids[[self.bins.weights.argmax()]])
        (height,) = self.density(kernel).pdf(heaviest)
        # A kernel that is narrower than a cell has all of its weight in one.
        sides = np.minimum(self.grid.cell, self.bandwidth / kernel.peak)
        return float(height * sides.prod() * self.total_weight)


@dataclass(frozen=True)
class PackedGrid(OnGrid):
    """`GridPoints` with rounded weights, in about a quarter of the bytes."""

    grid: Grid
    starts: PackedIntegers
    lengths: PackedIntegers
    weights: RoundedWeights
    weight: float  # of them all
    bandwidth: Floats
    precision: float

    def __post_init__(self) -> None:
        check_bandwidth(self.bandwidth)
        expect(0 < self.weight < math.inf, "a model has no points")
        runs = self.starts.count
        expect(0 < runs == self.lengths.count <= self.count, "its bins do not fit the grid")

    @property
    def total_weight(self) -> float:
        return self.weight

    @property
    def count(self) -> int:
        return self.weights.steps.count

    def unpacked(self) -> GridPoints:
        bins = Bins(self.starts.values(), self.lengths.values(), self.weights.values())
        return GridPoints(self.grid, bins, self.bandwidth, self.precision)


def check_bandwidth(bandwidth: Floats) -> None:
    """Raise `FormatError` unless there is one positive width for each axis."""
    valid = bandwidth.ndim == 1 and (np.isfinite(bandwidth) & (bandwidth > 0)).all()
    expect(valid, "a bandwidth is not valid")
