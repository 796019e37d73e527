"""A density folded into a box by repeated reflection at its walls.

The density at x is the sum of the inner density over the images of x in the walls' mirrors.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats, Integers
from dkde.common.density.density import NO_MASS, Density, Footprint
from dkde.common.density.kernels import Kernel
from dkde.common.density.mixture import Mixture
from dkde.common.errors import DataError
from dkde.common.threads import slices

# An image is left out when it adds less than e⁻³⁰ of the density.
_NEGLIGIBLE = 30.0
# A compact kernel that covers more periods than this is flat enough to be sampled in strides.
_PERIODS = 512
# Images that are held at one time, and that one point may have.
_BATCH = 2**20
_TOO_MANY = "use bounds on fewer columns, or a smaller bandwidth"


@dataclass(frozen=True)
class _Mirrors:
    """The walls of one axis. Each image is (sign, shift): x ↦ wall + sign·(x − wall) + shift."""

    low: float
    high: float
    first: float  # of the kernels' centres
    last: float
    bandwidth: float
    reach: float  # how far from the centres an image still counts
    images: list[tuple[float, float]]
    weight: float  # the periods that each image stands for

    @classmethod
    def of(cls, low: Floats, high: Floats, footprint: Footprint) -> list["_Mirrors"]:
        rows = zip(low, high, footprint.low, footprint.high, footprint.bandwidth, strict=True)
        return [cls._one(footprint.kernel, *map(float, row)) for row in rows]

    @classmethod
    def _one(
        cls, kernel: Kernel, low: float, high: float, first: float, last: float, bandwidth: float
    ) -> "_Mirrors":
        reach, period, stride = kernel.reach * bandwidth, 2 * (high - low), 1
        images = [(1.0, 0.0), (-1.0, 0.0)] if math.isfinite(min(-low, high)) else [(1.0, 0.0)]
        if math.isfinite(period):
            # A Gaussian's sum over steps of 0.75 bandwidths is already its integral.
            step = 0.75 * bandwidth if kernel.power is None else 2 * reach / _PERIODS
            stride = max(1, int(step / period))
            count = int((reach + max(low - first, last - high, 0)) / (period * stride)) + 1
            turns = sorted(range(-count, count + 1), key=abs)
            images = [(sign, turn * stride * period) for turn in turns for sign in (1.0, -1.0)]
        return cls(low, high, first, last, bandwidth, reach, images, stride)

    @property
    def wall(self) -> float:
        return self.low if math.isfinite(self.low) else self.high

    def reflect(self, x: Floats) -> Iterator[Floats]:
        """x itself, and then its images."""
        yield x
        for sign, shift in self.images[1:]:
            yield x + shift if sign > 0 else self.wall + (self.wall - x) + shift

    def gap(self, x: Floats) -> Floats:
        """The distance from the nearest place where a kernel's centre may be."""
        return np.maximum(np.maximum(self.first - x, x - self.last), 0)

    def intervals(self, low: float, high: float) -> list[tuple[float, float]]:
        """The images of an interval that hold any mass."""
        ends = (np.sort(image) for image in self.reflect(np.array([low, high])))
        reached = self.first - self.reach, self.last + self.reach
        return [
            (a, b) for i, (a, b) in enumerate(ends) if not i or (b > reached[0] and a < reached[1])
        ]

    def cdf_terms(self, x: Floats) -> Iterator[tuple[Floats, float]]:
        """Places and signs of the inner cdf's values that add up to the folded cdf."""
        yield from zip(self.reflect(x), (sign for sign, _ in self.images), strict=True)
        if math.isfinite(self.high) and not math.isfinite(self.low):
            yield np.full(len(x), np.inf), 1.0

    def fold(self, x: Floats) -> Floats:
        if len(self.images) == 1:
            return x
        beyond, period = np.abs(x - self.wall), 2 * (self.high - self.low)
        if math.isfinite(period):
            beyond -= period * np.rint(beyond / period)
        folded = self.wall + np.abs(beyond) * (1 if math.isfinite(self.low) else -1)
        return np.clip(folded, self.low, self.high)


# The places that stand for the values x of one axis: which of x have one, where, and a number.
_Terms = Callable[[_Mirrors, Floats, Floats], Iterator[tuple[Integers, Floats, Floats]]]


def _expanded(
    mirrors: Sequence[_Mirrors], points: Floats, carried: Floats, terms: _Terms
) -> Iterator[tuple[Integers, Floats, Floats]]:
    """Every combination of the axes' terms, in batches: whose it is, where, and its number."""
    pending = [(0, np.arange(len(points)), points, carried)]
    made = 0
    while pending:
        a, owners, places, numbers = pending.pop()
        if a == len(mirrors):
            made += len(owners)
            limits.require("reflections of a point", made / max(len(points), 1), _BATCH, _TOO_MANY)
            yield owners, places, numbers
        elif len(mirrors[a].images) == 1:
            pending.append((a + 1, owners, places, numbers))
        elif len(owners) * len(mirrors[a].images) > _BATCH and len(owners) > 1:
            parts = slices(len(owners), _BATCH // len(mirrors[a].images) or 1)
            pending += [(a, owners[part], places[part], numbers[part]) for part in parts[::-1]]
        elif len(owners):
            found = zip(*terms(mirrors[a], places[:, a], numbers), strict=True)
            rows, values, numbers = map(np.concatenate, found)
            places = places.take(rows, axis=0)
            places[:, a] = values
            pending.append((a + 1, owners[rows], places, numbers))


def _near_images(
    mirrors: _Mirrors, x: Floats, allowed: Floats
) -> Iterator[tuple[Integers, Floats, Floats]]:
    """x, and its images within a squared distance in bandwidths, with what is left of that."""
    for i, image in enumerate(mirrors.reflect(x)):
        left = allowed - (mirrors.gap(image) / mirrors.bandwidth) ** 2 if i else allowed
        rows = np.flatnonzero(left >= 0) if i else np.arange(len(x))
        yield rows, image[rows], left[rows]


def _cdf_terms(
    mirrors: _Mirrors, x: Floats, signs: Floats
) -> Iterator[tuple[Integers, Floats, Floats]]:
    everything = np.zeros(len(x))
    for place, sign in mirrors.cdf_terms(x):
        beyond = place > mirrors.last + mirrors.reach
        everything += sign * beyond
        rows = np.flatnonzero(~beyond & (place > mirrors.first - mirrors.reach))
        yield rows, place[rows], sign * signs[rows]
    rows = np.flatnonzero(everything)
    yield rows, np.full(len(rows), np.inf), everything[rows] * signs[rows]


def _within(points: Floats, low: Floats, high: Floats) -> Integers:
    inside = np.ones(len(points), bool)
    for a, x in enumerate(points.T):
        inside &= (low[a] <= x) & (x <= high[a]) & np.isfinite(x)
    return np.flatnonzero(inside)


def reflected_logpdf(
    logpdf: Callable[[Floats], Floats],
    points: Floats,
    low: Floats,
    high: Floats,
    kernel: Kernel,
    bandwidth: Floats,
) -> Floats:
    """Fold a kernel estimate of rows that lie within the bounds, calling it usually twice."""
    return _reflected_logpdf(logpdf, points, low, high, Footprint(low, high, kernel, bandwidth))


@np.errstate(over="ignore", divide="ignore")
def _reflected_logpdf(
    logpdf: Callable[[Floats], Floats],
    points: Floats,
    low: Floats,
    high: Floats,
    footprint: Footprint,
) -> Floats:
    out, inside = np.full(len(points), -np.inf), _within(points, low, high)
    if not len(inside):
        return out
    mirrors, kernel = _Mirrors.of(low, high, footprint), footprint.kernel
    points = points.take(inside, axis=0)
    direct = logpdf(points)
    if kernel.power is None:
        # The lower the density, the more distant the images that still add to it.
        highest = np.log(kernel.peak / footprint.bandwidth).sum()
        allowed = 2 * (highest - direct + _NEGLIGIBLE)
    else:
        allowed = np.full(len(points), _squared_reach(footprint))
    shift, sums = np.where(direct > -np.inf, direct, 0), (direct > -np.inf).astype(np.float64)
    seen = np.zeros(len(points), bool)
    for owners, images, _ in _expanded(mirrors, points, allowed, _near_images):
        # Each point comes before its images, and is already counted.
        firsts = np.full(len(points), len(owners))
        np.minimum.at(firsts, owners, np.arange(len(owners)))
        new = np.flatnonzero(seen[owners] | (firsts[owners] < np.arange(len(owners))))
        seen[owners] = True
        if len(new):
            logs = logpdf(images.take(new, axis=0)) - shift[owners[new]]
            sums += np.bincount(owners[new], np.exp(np.minimum(logs, 700)), len(points))
    out[inside] = shift + np.log(sums * math.prod(axis.weight for axis in mirrors))
    return out


class Bounded(Density):
    """`inner` with no mass outside a box, whose ends may be infinite."""

    def __init__(self, inner: Density, low: Floats, high: Floats) -> None:
        self.inner = inner
        self.low, self.high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        self._footprint = inner.footprint()
        self._mirrors = _Mirrors.of(self.low, self.high, self._footprint)
        self._weight = math.prod(axis.weight for axis in self._mirrors)

    @property
    def dimensions(self) -> int:
        return self.inner.dimensions

    @np.errstate(over="ignore")
    def pdf(self, points: Floats) -> Floats:
        out, inside = np.zeros(len(points)), _within(points, self.low, self.high)
        allowed = np.full(len(inside), _squared_reach(self._footprint))
        points = points.take(inside, axis=0)
        for owners, images, _ in _expanded(self._mirrors, points, allowed, _near_images):
            np.add.at(out, inside[owners], self.inner.pdf(images))
        return out * self._weight

    def logpdf(self, points: Floats) -> Floats:
        return _reflected_logpdf(self.inner.logpdf, points, self.low, self.high, self._footprint)

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        pieces = []
        for mirrors, axis in zip(self._mirrors, axes, strict=True):
            inside = _within(axis[:, None], np.array([mirrors.low]), np.array([mirrors.high]))
            allowed = np.full(len(inside), (mirrors.reach / mirrors.bandwidth) ** 2)
            found = zip(*_near_images(mirrors, axis[inside], allowed), strict=True)
            rows, images, _ = map(np.concatenate, found)
            parts = slices(len(rows), max(len(axis), int(_BATCH ** (1 / len(axes)))))
            pieces.append([(inside[rows[part]], images[part]) for part in parts])
        limits.require("reflections of a grid", math.prod(map(len, pieces)), 2**16, _TOO_MANY)
        out = np.zeros([len(axis) for axis in axes])
        for piece in itertools.product(*pieces):
            owners, images = zip(*piece, strict=True)
            nodes = np.ravel_multi_index(np.ix_(*owners), out.shape)
            np.add.at(out.reshape(-1), nodes.ravel(), self.inner.on_grid(images).ravel())
        return out * self._weight

    def cdf(self, points: Floats) -> Floats:
        out, some = np.zeros(len(points)), np.flatnonzero((points > self.low).all(axis=1))
        points = np.minimum(points.take(some, axis=0), self.high)
        for owners, places, signs in _expanded(
            self._mirrors, points, np.ones(len(some)), _cdf_terms
        ):
            np.add.at(out, some[owners], signs * self.inner.cdf(places))
        return np.clip(out * self._weight, 0, 1)

    def probability(self, low: Floats, high: Floats) -> float:
        low, high = np.maximum(low, self.low), np.minimum(high, self.high)
        if (low >= high).any():
            return 0.0
        intervals, weight = [], 1.0
        for a, mirrors in enumerate(self._mirrors):
            whole = low[a] == mirrors.low and high[a] == mirrors.high
            intervals.append([(-np.inf, np.inf)] if whole else mirrors.intervals(low[a], high[a]))
            weight *= 1 if whole else mirrors.weight
        limits.require("reflections of a box", math.prod(map(len, intervals)), _BATCH, _TOO_MANY)
        boxes = (np.transpose(box) for box in itertools.product(*intervals))
        return min(weight * sum(self.inner.probability(*box) for box in boxes), 1.0)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self.inner.sample(count, rng)
        for mirrors, x in zip(self._mirrors, draws.T, strict=True):
            outside = np.flatnonzero((x < mirrors.low) | (x > mirrors.high))
            x[outside] = mirrors.fold(x[outside])
        return draws

    def marginal(self, axes: Sequence[int]) -> Density:
        return Bounded(self.inner.marginal(axes), self.low[list(axes)], self.high[list(axes)])

    def conditional(self, given: Mapping[int, float]) -> Density:
        axes, rest = list(given), self.other_axes(given)
        cases: list[tuple[Density, Mapping[int, float]]] = []
        marginal, logs = self.inner.marginal(axes), []

        def noted(images: Floats) -> Floats:
            cases.extend((self.inner, dict(zip(axes, image, strict=True))) for image in images)
            logs.append(marginal.logpdf(images))
            return logs[-1]

        point = np.array([list(given.values())], np.float64)
        _reflected_logpdf(noted, point, self.low[axes], self.high[axes], marginal.footprint())
        if not cases:
            raise DataError(NO_MASS)
        return Bounded(Mixture.given(cases, np.concatenate(logs)), self.low[rest], self.high[rest])

    def extent(self) -> tuple[Floats, Floats]:
        low, high = self.inner.extent()
        return np.clip(low, self.low, self.high), np.clip(high, self.low, self.high)


def _squared_reach(footprint: Footprint) -> float:
    """The squared distance, in bandwidths, beyond which a product kernel adds nothing."""
    kernel = footprint.kernel
    return kernel.reach**2 * (1 if kernel.power is None else len(footprint.bandwidth))
