"""What every density can answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.kernels import GAUSSIAN, Kernel

NO_MASS = "the density is zero at the given values, so nothing is conditional on them"


class Footprint(NamedTuple):
    """A box that holds the centres of a density's kernels, and the widest of those kernels."""

    low: Floats
    high: Floats
    kernel: Kernel
    bandwidth: Floats

    def widened(self, bandwidths: float) -> tuple[Floats, Floats]:
        return self.low - bandwidths * self.bandwidth, self.high + bandwidths * self.bandwidth


class Density(ABC):
    """A probability density. Points are (m, d) float64 without NaN, and may be infinite.

    A density never changes, and may be asked from many threads at once.
    """

    @property
    @abstractmethod
    def dimensions(self) -> int: ...

    @abstractmethod
    def pdf(self, points: Floats) -> Floats:
        """The density, never negative, with an error that is small beside the peak."""

    @abstractmethod
    def logpdf(self, points: Floats) -> Floats:
        """Its logarithm, which stays accurate far from the data."""

    @abstractmethod
    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        """The density at every combination of the axes' values."""

    @abstractmethod
    def cdf(self, points: Floats) -> Floats:
        """The probability of being at or below each point on every axis."""

    @abstractmethod
    def probability(self, low: Floats, high: Floats) -> float:
        """The probability of the box between two corners."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws, as (count, d)."""

    @abstractmethod
    def marginal(self, axes: Sequence[int]) -> "Density":
        """The density of these axes, in this order."""

    @abstractmethod
    def conditional(self, given: Mapping[int, float]) -> "Density":
        """The density of the other axes. Raises `DataError` where there is no mass."""

    @abstractmethod
    def extent(self) -> tuple[Floats, Floats]:
        """The corners of a box that holds the data and, nearly, the kernels around it."""

    def footprint(self) -> Footprint:
        """Where the mass lies. A density that knows its kernels gives a closer answer."""
        low, high = self.extent()
        return Footprint(low, high, GAUSSIAN, (high - low) / (2 * GAUSSIAN.margin))

    def other_axes(self, axes: Mapping[int, float]) -> list[int]:
        return [axis for axis in range(self.dimensions) if axis not in axes]


def frozen(array: Floats) -> Floats:
    """A contiguous, read-only view, so that a compiled loop meets only one type of array."""
    view = np.ascontiguousarray(array, np.float64).view()
    view.setflags(write=False)
    return view
