"""The images of points in the walls of a box, which mirror each other, or round a circle."""

import math
import sys
from collections.abc import Collection, Iterator

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.density.density import Flags, Footprint

# Images that are held at one time, and that one point may have.
IMAGES = 2**20
TOO_MANY = "use fewer columns that have bounds or walls, or a smaller bandwidth"
# A compact kernel that covers more periods than this is flat enough to be sampled in strides.
_PERIODS = 512
# In widths. Far from the data a correlated kernel is highest at a distant image, not the nearest.
_CORRELATED_REACH = 20


class Mirrors:
    """The walls of one axis, of which either may be infinitely far."""

    _SPANS_A_PERIOD = 2

    def __init__(self, low: float, high: float, footprint: Footprint, axis: int) -> None:
        self.low, self.high = float(low), float(high)
        self._first, self._last = float(footprint.first[axis]), float(footprint.last[axis])
        self._width, self._footprint = float(footprint.widest[axis]), footprint
        self._wall = self.low if math.isfinite(self.low) else self.high
        self._period = self._SPANS_A_PERIOD * (self.high - self.low)
        # Each image is x + shift, or x mirrored in a wall + shift, and stands for `weight` such.
        self.reflections: list[tuple[float | None, float]] = [(None, 0.0)]
        self.weight = 1
        if math.isfinite(self._period):
            # A Gaussian's sum over steps of 0.75 bandwidths is already its integral.
            step = 0.75 if footprint.kernel.is_gaussian else 2 * footprint.reach / _PERIODS
            self.weight = max(1, int(step * footprint.narrowest[axis] / self._period))
            stride = self.weight * self._period
            beyond = max(self.low - self._first, self._last - self.high, 0)
            reach = _CORRELATED_REACH if footprint.correlated else footprint.kernel.reach
            count = int((reach * self._width + beyond) / stride) + 1
            turns = sorted(range(-count, count + 1), key=abs)
            self.reflections = [image for turn in turns for image in self._turn(turn * stride)]
        elif math.isfinite(self._wall):
            self.reflections.append((self._wall, 0.0))

    def _turn(self, shift: float) -> list[tuple[float | None, float]]:
        """The images in one period."""
        # Each side mirrors in its own wall, so that a distant one costs it no precision.
        mirrored = (self.high, shift - self._period) if shift > 0 else (self.low, shift)
        return [(None, shift), mirrored]

    def __len__(self) -> int:
        return len(self.reflections)

    @property
    def usual_images(self) -> float:
        """Roughly how many images of a point are within reach."""
        width = max(self._last - self._first, self._width * 1e-9)
        return min(len(self), 1 + 2 * self._footprint.reach * self._width / width)

    def holds(self, x: Floats) -> Flags:
        """Whether x is finite and lies between the walls."""
        low, high = max(self.low, -sys.float_info.max), min(self.high, sys.float_info.max)
        return (low <= x) & (x <= high)

    @property
    def calm(self) -> tuple[float, float]:
        """The interval within which no image of a value falls among the centres."""
        start = self.low + (self.low - self._first) if math.isfinite(self.low) else -math.inf
        end = self.high + (self.high - self._last) if math.isfinite(self.high) else math.inf
        return start, end

    def feels(self, x: Floats, reach: float) -> Flags:
        """Whether an image of x may lie within so many widths of a kernel's centre."""
        start, end = self.calm
        return (x <= start + reach * self._width) | (x >= end - reach * self._width)

    def images(self, x: Floats) -> Floats:
        """x and its images, along a new first axis."""
        return np.array(list(self._reflect(x)))

    def intervals(self, low: float, high: float, reach: float) -> Floats:
        """An interval's images within `reach` of the centres, as (k, 2), joined if they touch."""
        images = np.sort(self.images(np.array([low, high])))
        starts, ends = images[images[:, 0].argsort()].T
        apart = starts[1:] - ends[:-1] > 1e-13 * min(self._width, high - low)
        starts, ends = starts[np.append(True, apart)], ends[np.append(apart, True)]
        radius = min(self._footprint.kernel.radius, reach) * self._width
        reached = (ends > self._first - radius) & (starts < self._last + radius)
        return np.column_stack([starts, ends])[reached]

    def _reflect(self, x: Floats) -> Iterator[Floats]:
        """x itself, and then its images."""
        yield x
        for wall, shift in self.reflections[1:]:
            yield x + shift if wall is None else wall + (wall - x) + shift

    def fold(self, x: Floats) -> Floats:
        """The places between the walls of which x, which lie outside, are images."""
        wall = np.where(x < self.low, self.low, self.high)
        beyond = np.abs(x - wall)
        if math.isfinite(self._period):
            beyond = np.abs(beyond - self._period * np.rint(beyond / self._period))
        folded = wall + np.copysign(beyond, wall - x)
        return np.clip(folded, self.low, self.high)

    def near(self, x: Floats) -> tuple[Integers, Floats]:
        """Those of x and its images that are within reach of the centres, and whose each is."""
        images, radius = self.images(x), self._footprint.reach * self._width
        is_near = (self._first - radius <= images) & (images <= self._last + radius)
        return np.nonzero(is_near)[1], images[is_near]

    @np.errstate(over="ignore", invalid="ignore")
    def below(self, x: Floats, reach: float) -> tuple[Integers, Floats, Floats]:
        """The intervals whose mass is folded to x or below: whose each is, its ends, and a factor.

        An end that is out of `reach` of the centres, in widths, is made infinite.
        """
        first, last = self._first - reach * self._width, self._last + reach * self._width
        top, between = np.flatnonzero(x >= self.high), (self.low < x) & (x < self.high)
        found = [(top, np.full(len(top), -np.inf), np.full(len(top), np.inf))]
        for start, end in self._images_below(x):
            own = np.flatnonzero(between & (first < end) & (start < last))
            found.append((own, start[own], end[own]))
        owners, starts, ends = map(np.concatenate, zip(*found, strict=True))
        starts[starts < first], ends[ends > last] = -np.inf, np.inf
        factors = np.repeat([1.0, self.weight], [len(top), len(owners) - len(top)])
        return owners, np.column_stack([starts, ends]), factors

    def _images_below(self, x: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The start and end of each image of all that lies below x."""
        images = self._reflect(x)
        if math.isfinite(self.low):
            # Each period has a copy of x, and then its mirror image.
            for copy in images:
                yield next(images), copy
        else:
            _, mirrored = images
            yield np.full(len(x), -np.inf), x
            yield mirrored, np.full(len(x), np.inf)


class Circle(Mirrors):
    """An axis whose ends are joined, so that the images of a point are whole turns away."""

    _SPANS_A_PERIOD = 1

    def _turn(self, shift: float) -> list[tuple[float | None, float]]:
        return [(None, shift)]

    @property
    def calm(self) -> tuple[float, float]:
        return math.inf, -math.inf

    def fold(self, x: Floats) -> Floats:
        return self.low + np.mod(x - self.low, self._period)

    def _images_below(self, x: Floats) -> Iterator[tuple[Floats, Floats]]:
        return zip(self._reflect(np.full(len(x), self.low)), self._reflect(x), strict=True)


def mirrors_of(
    low: Floats, high: Floats, footprint: Footprint, circles: Collection[int]
) -> list[Mirrors]:
    """The walls of each axis of a box."""
    kinds = [Circle if a in circles else Mirrors for a in range(len(low))]
    return [kind(low[a], high[a], footprint, a) for a, kind in enumerate(kinds)]
