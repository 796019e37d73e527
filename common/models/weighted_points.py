"""Where every method ends: weighted points, and the bandwidth to smooth them with.

These are what a model file stores, so its format does not depend on the methods.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.density import Density
from dkde.common.density.kernels import Kernel
from dkde.common.errors import expect
from dkde.common.summaries.bins import Bins
from dkde.common.summaries.grid import Grid


class WeightedPoints(ABC):
    """The centres and weights of one class's kernels."""

    bandwidth: Floats  # the nominal one, less any blur that the method has already added
    precision: float  # the error, over the peak, that evaluating may add

    @property
    @abstractmethod
    def total_weight(self) -> float:
        """The weight of the rows that the points stand for."""

    @property
    @abstractmethod
    def opening_bytes(self) -> int:
        """The memory that `density` allocates."""

    @abstractmethod
    def density(self, kernel: Kernel) -> Density:
        """The sum of this kernel over the points. Only now is the compiler imported."""


@dataclass(frozen=True)
class ScatteredPoints(WeightedPoints):
    """Points that may lie anywhere."""

    points: Floats  # (m, d)
    weights: Floats  # (m,), positive, on any scale
    bandwidth: Floats
    precision: float

    def __post_init__(self) -> None:
        _check_bandwidth(self.bandwidth)
        expect(self.weights.ndim == 1 and self.weights.size > 0, "a model has no points")
        expect(self.points.shape == self.weights.shape + self.bandwidth.shape, "shapes differ")

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @property
    def opening_bytes(self) -> int:
        return self.points.nbytes + 2 * self.weights.nbytes

    def density(self, kernel: Kernel) -> Density:
        from dkde.common.density.points import PointDensity

        return PointDensity(self.points, self.weights, kernel, self.bandwidth, self.precision)


@dataclass(frozen=True)
class GridPoints(WeightedPoints):
    """Points at the nodes of a grid."""

    grid: Grid
    bins: Bins  # on any scale; signed after `spectral` or noise
    bandwidth: Floats
    precision: float

    def __post_init__(self) -> None:
        _check_bandwidth(self.bandwidth)
        expect(len(self.grid.shape) == len(self.bandwidth), "shapes differ")
        self.bins.check(self.grid)

    @property
    def total_weight(self) -> float:
        return float(self.bins.weights.sum())

    @property
    def opening_bytes(self) -> int:
        return len(self.bins.weights) * (18 + 2 * len(self.bandwidth))

    def density(self, kernel: Kernel) -> Density:
        from dkde.common.density.gridded import grid_density

        return grid_density(
            self.grid, self.bins.ids, self.bins.weights, kernel, self.bandwidth, self.precision
        )


def _check_bandwidth(bandwidth: Floats) -> None:
    valid = bandwidth.ndim == 1 and (np.isfinite(bandwidth) & (bandwidth > 0)).all()
    expect(valid, "a bandwidth is not valid")
