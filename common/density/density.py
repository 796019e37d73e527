"""What every density can answer."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats
from dkde.common.density.kernels import Kernel
from dkde.common.threads import map_in_blocks, slices

Flags = NDArray[np.bool_]

NO_MASS = "the density is zero at the given values, so nothing is conditional on them"
# A box with lower ends on k axes takes 2ᵏ values of the cdf.
_MOST_SUBTRACTED = 8
# Points whose intermediate arrays stay in the cache.
_BLOCK = 2**14

_Queried = TypeVar("_Queried", bound="Density")


@dataclass(frozen=True)
class Footprint:
    """Where a density's kernels lie and how wide they are, which is all that folding needs."""

    kernel: Kernel
    first: Floats  # the least centre on each axis
    last: Floats  # the greatest
    widest: Floats  # the largest standard deviation of a kernel on each axis
    narrowest: Floats  # the smallest, with the other axes held fixed
    reach: float  # in standard deviations, where a kernel may be cut off
    precision: float = 0.0  # as that of `PointDensity`
    correlated: bool = False  # whether a kernel may be other than a product over the axes
    correlation: Floats | None = None  # of correlated kernels, if they all have the same


class Density(ABC):
    """A probability density. Points are (m, d) float64 without NaN, and may be infinite.

    A density never changes, and may be asked from many threads at once.
    """

    @property
    @abstractmethod
    def dimensions(self) -> int:
        """The number of axes."""

    @property
    def footprint(self) -> Footprint:
        """What `Bounded` needs to know. Raises `TypeError` if this is not a sum of kernels."""
        raise TypeError("only a sum of kernels can be bounded")

    @abstractmethod
    def pdf(self, points: Floats) -> Floats:
        """The density, never negative, with an error that is small beside the peak."""

    @abstractmethod
    def logpdf(self, points: Floats) -> Floats:
        """Its logarithm, which stays accurate far from the data."""

    def estimated(self, error: float) -> "Density":
        """A stand-in whose `pdf` and `logpdf` are quicker, or else this density itself.

        Their standard error is about the share `error` of the density, and they have no bias.
        It is meant for points such as draws, and may give zero far from every kernel.
        With an infinite `error` it gives a mere guess, which errs on the high side.
        """
        return self

    @property
    def least_trusted(self) -> float:
        """The value above which the logarithm of `pdf` is as good as `logpdf`, if there is one."""
        return math.inf

    @np.errstate(divide="ignore")
    def rough_logpdf(self, points: Floats) -> Floats:
        """As `logpdf`, but below `least_trusted` only as accurate as it would be there.

        Far from the data that is much quicker.
        """
        return np.log(self.pdf(points)) if self.least_trusted < math.inf else self.logpdf(points)

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        """The density at every combination of the axes' values."""
        shape = [len(axis) for axis in axes]
        values = np.empty(math.prod(shape))
        for part in slices(len(values), 2**20):
            indices = np.unravel_index(np.arange(part.start, part.stop), shape)
            values[part] = self.pdf(np.stack([x[indices[a]] for a, x in enumerate(axes)], axis=1))
        return values.reshape(shape)

    @abstractmethod
    def cdf(self, points: Floats) -> Floats:
        """The probability of being at or below each point on every axis."""

    @abstractmethod
    def probability(self, low: Floats, high: Floats) -> float:
        """The probability of the box between two corners."""

    def masses(self, lows: Floats, highs: Floats) -> Floats:
        """The probabilities of many boxes, whose corners are (m, d), as accurate as `cdf`."""
        axes = np.flatnonzero([(low > -np.inf).any() for low in lows.T])
        if not len(axes):
            return self.cdf(np.ascontiguousarray(highs))
        if len(axes) > _MOST_SUBTRACTED:
            return np.array(list(map(self.probability, lows, highs)))
        a, own = axes[0], np.flatnonzero(lows[:, axes[0]] > -np.inf)
        lows, lower = lows.copy(), highs.take(own, axis=0)
        lower[:, a], lows[:, a] = lows[own, a], -np.inf
        masses = self.masses(lows, highs)
        masses[own] -= self.masses(lows.take(own, axis=0), lower)
        return masses

    def mass(self, intervals: Sequence[Floats]) -> float:
        """The integral over some intervals of each axis, which are given as (k, 2)."""
        boxes = (np.array(box) for box in itertools.product(*intervals))
        return sum(self.probability(box[:, 0], box[:, 1]) for box in boxes)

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

    def __getstate__(self) -> dict[str, object]:
        """A copy leaves behind what is cached, which may be large or hold a lock."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def other_axes(self, axes: Mapping[int, object]) -> list[int]:
        """The axes that are not among these, in order."""
        return [axis for axis in range(self.dimensions) if axis not in axes]


def in_blocks(query: Callable[[_Queried, Floats], Floats]) -> Callable[[_Queried, Floats], Floats]:
    """Share out a large query in one or two dimensions, where tables leave numpy most to do."""

    @wraps(query)
    def shared_out(density: _Queried, points: Floats) -> Floats:
        if density.dimensions > 2 or len(points) <= 2 * _BLOCK:
            return query(density, points)
        # The first block builds the tables, without which another thread would sum directly.
        first = query(density, points[:_BLOCK])
        return np.append(first, map_in_blocks(partial(query, density), points[_BLOCK:], _BLOCK))

    return shared_out


def frozen(array: Floats) -> Floats:
    """A contiguous, read-only view, so that a compiled loop meets only one type of array."""
    view = np.ascontiguousarray(array, np.float64).view()
    view.setflags(write=False)
    return view
