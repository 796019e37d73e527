"""The images of points in the walls of a box, which mirror each other, or round a circle."""

import math
import sys
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats, Integers
from dkde.common.density.density import Flags, Footprint
from dkde.common.threads import slices

# Images that are held at one time, and that one point may have.
IMAGES = 2**20
TOO_MANY = "use fewer columns that have bounds or walls, or a smaller bandwidth"
# A compact kernel that covers more periods than this is flat enough to be sampled in strides.
_PERIODS = 512
# In widths. Far from the data a correlated kernel is highest at a distant image, not the nearest.
_CORRELATED_REACH = 20

# Places that stand for some of the values of an axis: which values, where, and a factor for each.
Terms = tuple[Integers, Floats, Floats]


class Mirrors:
    """The walls of one axis, of which either may be infinitely far."""

    _SPANS_A_PERIOD = 2

    def __init__(self, low: float, high: float, footprint: Footprint, axis: int) -> None:
        self.low, self.high = float(low), float(high)
        self._first, self._last = float(footprint.first[axis]), float(footprint.last[axis])
        self._width, self._footprint = float(footprint.widest[axis]), footprint
        self._radius = footprint.kernel.reach * self._width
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
            radius = _CORRELATED_REACH * self._width if footprint.correlated else self._radius
            count = int((radius + beyond) / stride) + 1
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

    def feels(self, x: Floats, bandwidths: float | Floats) -> Flags:
        """Whether an image of x may lie within so many bandwidths of a kernel's centre."""
        felt, reach = np.zeros(len(x), bool), bandwidths * self._width
        if math.isfinite(self.low):
            felt |= x <= self.low + (self.low - self._first) + reach
        if math.isfinite(self.high):
            felt |= x >= self.high + (self.high - self._last) - reach
        return felt

    def images(self, x: Floats) -> Floats:
        """x and its images, along a new first axis."""
        return np.array(list(self._reflect(x)))

    def intervals(self, low: float, high: float) -> Floats:
        """The images of an interval that hold any mass, as (k, 2). Those that touch are joined."""
        images = np.sort(self.images(np.array([low, high])))
        starts, ends = images[images[:, 0].argsort()].T
        apart = starts[1:] - ends[:-1] > 1e-13 * min(self._width, high - low)
        starts, ends = starts[np.append(True, apart)], ends[np.append(apart, True)]
        # A Gaussian underflows at 38 widths.
        radius = min(self._footprint.kernel.radius, 38) * self._width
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

    def cumulative(self, x: Floats, factors: Floats) -> Iterator[Terms]:
        """The places where the unfolded cdf, times a factor, adds up to the folded one."""
        first, last = self._first - self._radius, self._last + self._radius
        top, between = x >= self.high, (self.low < x) & (x < self.high)
        # Places above all the mass count as one. Below an upper wall alone, one is infinite.
        only_upper = math.isinf(self.low) and math.isfinite(self.high)
        above = np.full(len(x), 1.0 if only_upper else 0.0)
        for (wall, _), place in zip(self.reflections, self._reflect(x), strict=True):
            sign = 1 if wall is None else -1
            above[place > last] += sign
            rows = np.flatnonzero((first < place) & (place <= last) & between)
            yield rows, place[rows], sign * self.weight * factors[rows]
        above = np.where(between, above * self.weight, top)
        rows = np.flatnonzero(above)
        yield rows, np.full(len(rows), np.inf), above[rows] * factors[rows]


class Circle(Mirrors):
    """An axis whose ends are joined, so that the images of a point are whole turns away."""

    _SPANS_A_PERIOD = 1

    def _turn(self, shift: float) -> list[tuple[float | None, float]]:
        return [(None, shift)]

    def feels(self, x: Floats, bandwidths: float | Floats) -> Flags:
        return np.ones(len(x), bool)

    def fold(self, x: Floats) -> Floats:
        return self.low + np.mod(x - self.low, self._period)

    def cumulative(self, x: Floats, factors: Floats) -> Iterator[Terms]:
        rows = np.flatnonzero(x >= self.high)
        yield rows, np.full(len(rows), np.inf), factors[rows]
        rows = np.flatnonzero((self.low < x) & (x < self.high))
        first, last = self._first - self._radius, self._last + self._radius
        for _, shift in self.reflections:
            if first < self.high + shift and self.low + shift < last:
                yield rows, x[rows] + shift, self.weight * factors[rows]
                if first < self.low + shift:
                    yield rows, np.full(len(rows), self.low + shift), -self.weight * factors[rows]


def mirrors_of(
    low: Floats, high: Floats, footprint: Footprint, circles: Collection[int]
) -> list[Mirrors]:
    """The walls of each axis of a box."""
    kinds = [Circle if a in circles else Mirrors for a in range(len(low))]
    return [kind(low[a], high[a], footprint, a) for a, kind in enumerate(kinds)]


@np.errstate(over="ignore", invalid="ignore")
def _joined(terms: Iterator[Terms]) -> Terms:
    """Several batches of terms as one."""
    rows, places, factors = map(np.concatenate, zip(*terms, strict=True))
    return rows, places, factors


def combinations(mirrors: Sequence[Mirrors], points: Floats) -> Iterator[Terms]:
    """Every combination of the axes' `cumulative` terms, in batches."""
    pending = [(0, np.arange(len(points)), points, np.ones(len(points)))]
    made = np.zeros(len(points))
    while pending:
        a, owners, places, factors = pending.pop()
        if not len(owners):
            continue
        if a == len(mirrors):
            np.add.at(made, owners, 1.0)
            limits.require("reflections of a point", made[owners].max(), IMAGES, TOO_MANY)
            yield owners, places, factors
        elif len(mirrors[a]) == 1:
            pending.append((a + 1, owners, places, factors))
        else:
            parts = slices(len(owners), max(1, IMAGES // len(mirrors[a])))
            pending += [(a, owners[part], places[part], factors[part]) for part in parts[1:]]
            rows, values, factors = _joined(
                mirrors[a].cumulative(places[parts[0], a], factors[parts[0]])
            )
            places = places.take(rows, axis=0)
            places[:, a] = values
            pending.append((a + 1, owners[rows], places, factors))
