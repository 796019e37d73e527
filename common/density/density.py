"""What every density can answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from dkde.common.arrays import Floats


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
