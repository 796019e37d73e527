"""Roughly where one column's mass lies, which is enough to lay out a grid or a picture."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.density.density import Density
from dkde.common.density.on_axes import OnAxes
from dkde.common.density.points import PointDensity
from dkde.common.density.whitened import Whitened
from dkde.common.recorded import RecordedValues

# A part is outlined by its quantiles at these normal scores, each of which stands for some mass.
_SCORES = np.linspace(-6, 6, 61)
_LEVELS = np.array([NormalDist().cdf(score) for score in _SCORES])
_MASSES = np.gradient(_LEVELS)
_QUARTILES = _LEVELS.searchsorted([0.25, 0.75])
# The core leaves out this share of the mass on each side. Rows are far if they lie beyond it by
# more than so many times its length.
_CORE_TAIL, _FAR = 0.02, 2.0
# A part with less of the mass needs no nodes of its own.
_LEAST_SHARE = 0.005
# With fewer nodes than this on an axis, there are none to spare for narrow parts.
_FEWEST_NODES = 32
# In bandwidths, how finely centres are placed.
_CELL = 1 / 128


@dataclass(frozen=True)
class Outline:
    """The quantiles of each part of a density on one axis, leaving out that axis's spikes."""

    axis: Axis
    places: Floats  # (parts, scores), on the axis's scale
    shares: Floats  # (parts,), with a sum of 1

    @classmethod
    def of(cls, density: OnAxes, a: int) -> Self:
        """The outline of axis `a`. If all its mass is in spikes, they are outlined."""
        axis, whole = density.axes[a], density.unfolded
        kept = [i for i, spikes in enumerate(density.spikes_of_parts) if spikes[a] is None]
        kept = kept or list(range(len(whole.parts)))
        places = np.array([_rough_quantiles(whole.parts[i], a) for i in kept])
        if axis.period is None:
            places = np.clip(places, *axis.walls)
        return cls(axis, places, whole.shares[kept] / whole.shares[kept].sum())

    def quantile(self, p: Floats) -> Floats:
        """Rough quantiles on the scale, which err towards the tails."""
        places, below = self._ascending
        return places[below.searchsorted(p).clip(max=len(places) - 1)]

    @property
    def reach(self) -> Floats:
        """The places on the scale beyond which a row is far from the others."""
        core = self.quantile(np.array([_CORE_TAIL, 1 - _CORE_TAIL]))
        reach: Floats = core + _FAR * (core - core[::-1])
        return reach

    def ends(self, tail: float) -> Floats:
        """The values that leave out far rows, and this share of the mass on each side."""
        axis = self.axis
        if axis.period:
            return np.array([0, axis.period])
        (places, below), reach = self._ascending, self.reach
        first, stop = places.searchsorted(reach[0]), places.searchsorted(reach[1], "right")
        near = below[first:stop]
        picks = first + near.searchsorted([near[0] + tail, near[-1] - tail])
        low, high = np.clip(axis.inverse(places[picks.clip(max=stop - 1)]), -1e300, 1e300)
        # A wall just below zero only makes room for the cell of 0.
        if axis.low < 0 < high and RecordedValues(axis).least >= 0:
            low = max(low, 0.0)
        return np.array([low, high])

    def nodes(self, low: float, high: float, count: int, spacing: Axis) -> Floats:
        """Nodes that are even on the scale of `spacing`, unless they would miss a narrow part."""
        spacing = replace(spacing, period=None, low=-np.inf, high=np.inf)
        start, end = spacing.forward(np.array([low, high]))
        even = np.linspace(start, end, count)
        places, shares = self._parts_from(low, high, spacing)
        middles = np.diff(places[:, _QUARTILES])[:, 0]
        narrow = (middles > 0) & (middles < 2 * (even[1] - even[0])) & (shares > _LEAST_SHARE)
        if narrow.any() and count >= _FEWEST_NODES:
            # The whole range and each narrow part get nodes in proportion to these weights.
            spans = np.vstack([(start, end), places[narrow][:, [0, -1]]])
            weights = np.sqrt(np.append(max(1 - shares[narrow].sum(), 0.1), shares[narrow]))
            knots = np.unique(spans)
            passed = np.clip((knots[:, None] - spans[:, 0]) / np.diff(spans)[:, 0], 0, 1) @ weights
            even = np.interp(np.linspace(0, passed[-1], count), passed, knots)
        nodes = spacing.inverse(even)
        nodes[[0, -1]] = low, high
        return nodes

    def _parts_from(self, low: float, high: float, spacing: Axis) -> tuple[Floats, Floats]:
        """The parts' quantiles between two values on another scale, and the parts' shares."""
        values, shares = self.axis.inverse(self.places), self.shares
        if period := self.axis.period:
            # Each part appears in the turn at which the range starts, and in those beside it.
            turns = np.floor((self.places[:, [len(_SCORES) // 2]] - low) / period)
            values = np.vstack([self.places - (turns + turn) * period for turn in (-1, 0, 1)])
            shares = np.tile(shares, 3)
        return spacing.forward(np.clip(values, low, high)), shares

    @cached_property
    def _ascending(self) -> tuple[Floats, Floats]:
        """All the places in order, and the mass up to each."""
        order = np.argsort(self.places, axis=None)
        return self.places.ravel()[order], np.outer(self.shares, _MASSES).ravel()[order].cumsum()


def default_nodes(density: OnAxes, a: int, count: int) -> Floats:
    """The nodes of one axis of a grid that holds nearly all of the mass."""
    outline = Outline.of(density, a)
    axis, (low, high) = outline.axis, outline.ends(1e-4)
    nodes = outline.nodes(low, high, count, axis)
    # A spike at an end is too narrow for any grid, and its height would stand for a whole cell.
    for end, step in (0, axis.spike_width), (-1, -axis.spike_width):
        on_spike = any(abs(nodes[end] - spike) < abs(step) for spike in axis.spikes)
        if on_spike and axis.grain is None and 2 * abs(step) < np.diff(nodes)[end]:
            nodes[end] += 2 * step
    return nodes


def _rough_quantiles(part: Density, a: int) -> Floats:
    """The quantiles of the kernels' centres on one axis, plus those of a kernel."""
    if isinstance(part, Whitened):
        body = part.inner.positive()
        centres = part.whitening.centre[a] + part.whitening.lower[a] @ body.sources.columns
    else:
        assert isinstance(part, PointDensity)
        body = part.positive()
        centres = body.sources.columns[a]
    footprint = part.footprint
    places, below = _cumulated(centres, body.sources.weights, _CELL * footprint.widest[a])
    picks = below.searchsorted(_LEVELS * below[-1]).clip(max=len(places) - 1)
    scores = _SCORES.clip(-footprint.kernel.radius, footprint.kernel.radius)
    quantiles: Floats = places[picks] + footprint.widest[a] * scores
    return quantiles


def _cumulated(centres: Floats, weights: Floats, cell: float) -> tuple[Floats, Floats]:
    """Places in order, and the weight up to each. Crowded centres are rounded to cells."""
    low = centres.min()
    if centres.max() - low < cell * len(centres):
        masses = np.bincount(np.rint((centres - low) / cell).astype(np.intp), weights)
        return low + cell * np.arange(len(masses)), masses.cumsum(dtype=np.float64)
    order = np.argsort(centres)
    return centres[order], weights[order].cumsum()
