"""A density on the axes' scales, as a density of the columns in their own units."""

import copy
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.density import levels, quantiles
from dkde.common.density.bounded import Bounded
from dkde.common.density.density import NO_MASS, Density, in_blocks
from dkde.common.density.folded_parts import FoldedParts
from dkde.common.density.many_walls import FoldedInTurn, has_many_walls
from dkde.common.density.mixture import Mixture
from dkde.common.density.whitened import Whitened
from dkde.common.errors import DataError
from dkde.common.recorded import RecordedValues

# A part belongs to a spike if this share of its mass is within the spike's width.
_WITHIN_A_SPIKE = 0.9
_LARGEST = sys.float_info.max
_LARGEST_LOG = 700.0


def logpdf_on_axes(
    logpdf: Callable[[Floats], Floats], points: Floats, axes: Sequence[Axis]
) -> Floats:
    """The log density of the columns, from one on their scales that is folded already."""
    places, log_slopes = to_scales(points, axes)
    logs: Floats = logpdf(places) + log_slopes
    return logs


def to_scales(points: Floats, axes: Sequence[Axis]) -> tuple[Floats, Floats]:
    """Where points lie on the scales, and the log of the slopes' product: −∞ beyond a wall."""
    places, log_slopes = np.empty(points.shape), np.zeros(len(points))
    for a, axis in enumerate(axes):
        places[:, a], own = _to_scale(np.ascontiguousarray(points[:, a]), axis)
        log_slopes += own
    return places, log_slopes


def from_scales(places: Floats, axes: Sequence[Axis]) -> Floats:
    """The points that lie at these places on the scales."""
    return np.column_stack([axis.inverse(places[:, a]) for a, axis in enumerate(axes)])


@dataclass(frozen=True)
class Group:
    """The parts of a density that lie on the same spikes."""

    share: float
    spikes: tuple[float | None, ...]  # on each axis, the value that holds all the mass, if any
    density: Density  # on the scales, and folded

    @property
    def is_smooth(self) -> bool:
        """Whether these are the parts that lie on no spike."""
        return all(spike is None for spike in self.spikes)


class OnAxes(Density):
    """Sums of kernels on the scales, folded at the walls and multiplied by the slopes.

    `pdf` is smooth. In `cdf`, `probability`, `quantile` and `sample`, a recorded value has all the
    mass of its cell, and a spike all the mass of its parts.
    """

    def __init__(self, density: Density, axes: Sequence[Axis]) -> None:
        """`density` is a sum of kernels on the scales, or a mixture, or any on these axes."""
        shares, parts = zip(*_kernel_sums(density), strict=True)
        self.unfolded = Mixture(parts, shares)
        self.axes = [_cut_at_zero(axis) for axis in axes]

    @classmethod
    def of(cls, density: Density, axes: Sequence[Axis]) -> "OnAxes":
        """A model's density as one of these, which it is already unless its axes are plain."""
        return density if isinstance(density, OnAxes) else cls(density, axes)

    @property
    def dimensions(self) -> int:
        return len(self.axes)

    @cached_property
    def on_scales(self) -> Mixture:
        """The density on the scales. Each part is folded alone, as few of them reach a wall."""
        low, high = np.array([axis.walls for axis in self.axes]).T
        circles = [a for a, axis in enumerate(self.axes) if axis.period]
        parts = [_folded(part, low, high, circles) for part in self.unfolded.parts]
        return FoldedParts(parts, self.unfolded.shares)

    @cached_property
    def spikes_of_parts(self) -> list[tuple[float | None, ...]]:
        """For each part, the spike that it lies on along each axis, if any."""
        axes, parts = range(self.dimensions), range(len(self.unfolded.parts))
        return [tuple(self._spike_of(number, a) for a in axes) for number in parts]

    @cached_property
    def groups(self) -> list[Group]:
        """The parts, gathered by the spikes that they lie on."""
        members, whole = defaultdict(list), self.on_scales
        for number, spikes in enumerate(self.spikes_of_parts):
            members[spikes].append(number)
        return [
            Group(
                min(float(whole.shares[own].sum()), 1.0),
                spikes,
                FoldedParts([whole.parts[number] for number in own], whole.shares[own]),
            )
            for spikes, own in members.items()
        ]

    def log_slopes(self, places: Floats) -> Floats:
        """What the scales add to the log density at these places on them."""
        return to_scales(from_scales(places, self.axes), self.axes)[1]

    @np.errstate(invalid="ignore")
    def spikes_at(self, points: Floats) -> Floats:
        """For each coordinate, the spike within whose width it lies, or else NaN."""
        found = np.full(points.shape, np.nan)
        for a, axis in enumerate(self.axes):
            x = axis.forward(points[:, a]) if axis.period else points[:, a]
            found[:, a] = self._recorded[a].spike_at(x)
        return found

    @in_blocks
    @np.errstate(over="ignore")
    def pdf(self, points: Floats) -> Floats:
        places, log_slopes = to_scales(points, self.axes)
        return np.minimum(self.on_scales.pdf(places) * _exp(log_slopes), _LARGEST)

    @in_blocks
    def logpdf(self, points: Floats) -> Floats:
        return logpdf_on_axes(self.on_scales.logpdf, points, self.axes)

    def estimated(self, error: float) -> Density:
        if (on_scales := self.on_scales.estimated(error)) is self.on_scales:
            return self
        estimated = copy.copy(self)
        vars(estimated)["on_scales"] = on_scales
        return estimated

    @np.errstate(over="ignore")
    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        places, log_slopes = zip(*map(_to_scale, axes, self.axes), strict=True)
        values = self.on_scales.on_grid(places)
        for slopes in np.ix_(*map(_exp, log_slopes)):
            np.minimum(values * slopes, _LARGEST, out=values)
        return values

    @in_blocks
    def cdf(self, points: Floats) -> Floats:
        total = np.zeros(len(points))
        for group in self.groups:
            edges = [self._edges(group, a, x, 1) for a, x in enumerate(points.T)]
            total += group.share * group.density.cdf(np.column_stack(edges))
        return np.minimum(total, 1)

    def probability(self, low: Floats, high: Floats) -> float:
        """Both ends of each side are included. On a circle a side may run past 0 or the period."""
        total = 0.0
        for group in self.groups:
            sides = []
            for a, axis in enumerate(self.axes):
                starts, ends = _arcs(low[a], high[a], axis.period).T
                starts, ends = self._edges(group, a, starts, -1), self._edges(group, a, ends, 1)
                sides.append(np.column_stack([starts, ends])[starts < ends])
            total += group.share * group.density.mass(sides)
        return min(total, 1.0)

    def quantile(self, p: Floats) -> Floats:
        """The least values at which the cdf of a single axis reaches these shares."""
        (axis,), (recorded,) = self.axes, self._recorded
        ends = [0, axis.period] if axis.period else axis.inverse(axis.walls).tolist()
        ends += [*axis.codes, *(fringe.limit for fringe in axis.fringes)]
        low, high = min(ends), max(ends)
        values = np.clip(quantiles.quantile(self, p, recorded), low, high)
        # Where the scale ends, the least float inside stands for the end itself.
        return recorded.at_steps(np.where(values == np.nextafter(low, high), low, values))

    def log_level(self, shares: Floats) -> Floats:
        """The log densities above which these shares of the mass lie."""
        is_scaled = any(axis.scale is not None for axis in self.axes)
        return levels.log_level(self.on_scales, shares, self.log_slopes if is_scaled else None)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        counts = rng.multinomial(count, [group.share for group in self.groups])
        draws = [self._draw(*each, rng) for each in zip(self.groups, counts.tolist(), strict=True)]
        return draws[0] if len(draws) == 1 else rng.permutation(np.concatenate(draws))

    def marginal(self, axes: Sequence[int]) -> "OnAxes":
        return OnAxes(self.unfolded.marginal(axes), [self.axes[a] for a in axes])

    def conditional(self, given: Mapping[int, float]) -> "OnAxes":
        point = np.array([list(given.values())], np.float64)
        (places,), (log_slope,) = to_scales(point, [self.axes[a] for a in given])
        if log_slope == -np.inf:
            raise DataError(NO_MASS)
        density = self.on_scales.conditional(dict(zip(given, places, strict=True)))
        return OnAxes(density, [self.axes[a] for a in self.other_axes(given)])

    def extent(self) -> tuple[Floats, Floats]:
        ends = from_scales(np.array(self.on_scales.extent()), self.axes)
        for a, axis in enumerate(self.axes):
            if axis.period:
                ends[:, a] = 0, axis.period
        low, high = np.clip(ends, -_LARGEST / 4, _LARGEST / 4)
        return low, high

    @cached_property
    def _recorded(self) -> list[RecordedValues]:
        return [RecordedValues(axis) for axis in self.axes]

    def _spike_of(self, number: int, a: int) -> float | None:
        """The spike of one axis on which a part lies, if any."""
        axis = self.axes[a]
        if not axis.spikes:
            return None
        spikes, half = self._recorded[a].spikes, axis.spike_width / 2
        if axis.grain and len(spikes) == 2 and not axis.is_mapped and self.dimensions > 1:
            # A part may hold both values of a binary column, however few of its rows have one.
            centres = self.unfolded.parts[number].marginal([a]).footprint
            if centres.first[0] - half / 2 < spikes[0] and spikes[1] < centres.last[0] + half / 2:
                return None
        part = self.on_scales.parts[number]
        edges = _edges_on_scale(np.concatenate([spikes - half, spikes + half]), axis)
        marginal = part if self.dimensions == 1 else part.marginal([a])
        below, above = marginal.cdf(edges[:, None]).reshape(2, -1)
        most = (above - below).argmax()
        return float(spikes[most]) if (above - below)[most] > _WITHIN_A_SPIKE else None

    def _edges(self, group: Group, a: int, x: Floats, side: int) -> Floats:
        """Where on the scale a group's mass up to x ends (side 1), or that from x begins (−1)."""
        if (spike := group.spikes[a]) is not None:
            return self._recorded[a].edge_of_spike(spike, x, side)
        return _edges_on_scale(self._recorded[a].edge(x, side), self.axes[a])

    def _draw(self, group: Group, count: int, rng: np.random.Generator) -> Floats:
        draws = group.density.sample(count, rng)
        for a, (axis, spike) in enumerate(zip(self.axes, group.spikes, strict=True)):
            if spike is not None:
                draws[:, a] = spike
            elif axis.period:
                # Rounding comes first, as the cell of 0 begins below it.
                draws[:, a] = axis.inverse(self._recorded[a].nearest(draws[:, a]))
            else:
                values = np.clip(axis.inverse(draws[:, a]), -_LARGEST, _LARGEST)
                for fringe in axis.fringes:
                    values = fringe.spread_out(values)
                draws[:, a] = self._recorded[a].nearest(values)
        return draws


def _kernel_sums(density: Density, share: float = 1.0) -> Iterator[tuple[float, Density]]:
    """The sums of kernels inside a density, before any folding, with their shares."""
    if isinstance(density, OnAxes):
        yield from _kernel_sums(density.unfolded, share)
    elif isinstance(density, Bounded):
        yield from _kernel_sums(density.inner, share)
    elif isinstance(density, Mixture):
        for part, own in zip(density.parts, density.shares, strict=True):
            yield from _kernel_sums(part, share * own)
    else:
        yield share, density


def _folded(part: Density, low: Floats, high: Floats, circles: Sequence[int]) -> Density:
    """A sum of kernels, wrapped on the circles and reflected at those walls that it reaches."""
    if not np.isfinite([low, high]).any():
        return part
    footprint = part.footprint
    reach = footprint.reach * footprint.widest
    reached = np.array([footprint.first - reach < low, footprint.last + reach > high])
    # A part that lies wholly beyond a wall is a code's spike, which stays there.
    margin = 2 * footprint.widest
    reached &= (footprint.last + margin > low) & (footprint.first - margin < high)
    reached[:, circles] = True
    if not reached.any():
        return part
    in_turn = has_many_walls(low, high)
    low, high = np.where(reached, [low, high], [[-np.inf], [np.inf]])
    if in_turn and isinstance(part, Whitened):
        return FoldedInTurn(part, low, high, circles)
    return Bounded(part, low, high, circles)


def _cut_at_zero(axis: Axis) -> Axis:
    """A circle cut where its cdf starts. Any other axis is left as it is."""
    if axis.period is None:
        return axis
    start = RecordedValues(axis).start_of_circle
    return replace(axis, low=start, high=start + axis.period)


@np.errstate(all="ignore")
def _to_scale(x: Floats, axis: Axis) -> tuple[Floats, Floats]:
    """Places and log slopes. A value without density gets a finite place, and a slope of 0."""
    x, log_slopes = _drawn_in(x, axis)
    places = axis.forward(x)
    if axis.scale is not None:
        log_slopes += axis.scale.log_slope(x)
    inside = np.isfinite(places)
    if axis.period is None:
        inside &= (axis.low <= x) & (x <= axis.high) | axis.at_code(x)
    if inside.all():
        return places, log_slopes
    return np.where(inside, places, 0.0), np.where(inside, log_slopes, -np.inf)


@np.errstate(all="ignore")
def _edges_on_scale(x: Floats, axis: Axis) -> Floats:
    """The ends of intervals on the scale. Those at or beyond a wall are infinitely far."""
    x, _ = _drawn_in(x, axis)
    places = x if axis.scale is None else axis.scale.forward(x)
    edges = np.where(x <= axis.low, -np.inf, np.where(x >= axis.high, np.inf, places))
    return np.where(axis.at_code(x), places, edges)


def _drawn_in(x: Floats, axis: Axis) -> tuple[Floats, Floats]:
    """The values with those in a fringe moved within its wall, and the log slopes of that."""
    log_slopes = np.zeros(len(x))
    for fringe in axis.fringes:
        inside, own = fringe.draw_in(x)
        at_code = axis.at_code(x)
        x = np.where(at_code, x, inside)
        log_slopes += np.where(at_code, 0, own)
    return x, log_slopes


def _arcs(low: float, high: float, period: float | None) -> Floats:
    """An interval as (k, 2). On a circle, its pieces between 0 and the period."""
    if period is None or not math.isfinite(high - low):
        return np.array([[low, high]])
    if high - low >= period:
        return np.array([[-np.inf, np.inf]])
    low, high = low % period, high % period
    return np.array([[low, high]] if low <= high else [[-np.inf, high], [low, np.inf]])


def _exp(logs: Floats) -> Floats:
    """Finite, so that its product with a density of 0 is 0."""
    return np.exp(np.minimum(logs, _LARGEST_LOG))
