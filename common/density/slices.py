"""The distribution of one axis at many values of another, for all of them at once."""

import math
from collections.abc import Callable

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.density.binned import binned
from dkde.common.density.density import Density
from dkde.common.density.expectations import mean_direction
from dkde.common.density.kernel_sums import recorded_values, unwhitened
from dkde.common.density.mirrors import TOO_MANY
from dkde.common.density.on_axes import OnAxes, to_scales
from dkde.common.density.sources import AxisKernel
from dkde.common.threads import slices

# The cdf is exact at the edges of cells and linear between them, which errs by at most 2e-4.
_CELLS_A_BANDWIDTH = 12
# In bandwidths. Binning the centres so finely adds 6e-6 to that.
_STEP = 1 / 6
_TABLE_VALUES = 2**21
_MOST_IMAGES = 1000
_HALVINGS = 40


def conditional_quantiles(density: OnAxes, at: Floats, p: Floats) -> Floats:
    """Quantiles of axis 1 given axis 0, as (len(at), len(p)). NaN where there is no mass."""
    axis = density.axes[1]

    def answer(parts: list[_Slices]) -> Floats:
        ends = np.array([part.support for part in parts])
        low, high = ends[:, 0].min(), ends[:, 1].max()
        # What lies beyond one wall comes back towards the other.
        low, high = min(low, 2 * axis.walls[1] - high), max(high, 2 * axis.walls[0] - low)
        low, high = axis.walls if axis.period else np.clip([low, high], *axis.walls)
        cdfs = [part.folded_cdf(axis, low, high) for part in parts]
        total = np.sum([part.total for part in parts], axis=0)[:, None]
        below, step = np.full((len(total), len(p)), low), high - low
        for _ in range(_HALVINGS):
            step /= 2
            below += step * (sum(cdf(below + step) for cdf in cdfs) < p * total)
        return np.where(total > 0, recorded_values(below + step / 2, axis), np.nan)

    return _in_blocks(answer, density, at, len(p))


def conditional_means(density: OnAxes, at: Floats) -> Floats:
    """The mean of axis 1 given axis 0, or on a circle its direction. NaN where there is no mass."""
    axis = density.axes[1]

    @np.errstate(invalid="ignore")
    def answer(parts: list[_Slices]) -> Floats:
        total = np.sum([part.total for part in parts], axis=0)
        means = np.sum([part.integral(axis) for part in parts], axis=0) / total
        return (mean_direction(means, axis) if axis.period else means)[:, None]

    return _in_blocks(answer, density, at, 1)[:, 0]


def _in_blocks(
    answer: Callable[[list["_Slices"]], Floats], density: OnAxes, at: Floats, width: int
) -> Floats:
    """Answer for each distinct value, with tables of bounded size."""
    values, positions = np.unique(at, return_inverse=True)
    places, log_slopes = to_scales(values[:, None], density.axes[:1])
    inside = np.flatnonzero(log_slopes > -np.inf)
    parts = list(map(_Part, density.unfolded.parts, density.unfolded.shares))
    size = max(_TABLE_VALUES // sum(len(part.edges) for part in parts), 1)
    out = np.full((len(values), width), np.nan)
    for block in slices(len(inside), size):
        own = inside[block]
        out[own] = answer([_Slices(part, places[own, 0], density.axes[0]) for part in parts])
    return out[positions]


class _Part:
    """One sum of kernels, with cells along its second axis wherever a kernel reaches."""

    def __init__(self, density: Density, share: float) -> None:
        self.share = share
        body, self.whitening = unwhitened(density)
        self.body = binned(body, _STEP)
        width, reach = self.body.bandwidth[1], math.ceil(self.body.reach)
        levels = self.body.sources.levels[1]
        occupied = np.unique(np.floor((levels - levels[0]) / width))
        reached = np.unique(occupied[:, None] + np.arange(-reach - 1, reach + 2))
        steps = reached[:, None] + np.arange(_CELLS_A_BANDWIDTH) / _CELLS_A_BANDWIDTH
        self.edges = levels[0] + width * steps.ravel()


class _Slices:
    """The mass of one part in each cell, at each of some places and at their images."""

    def __init__(self, part: _Part, places: Floats, along: Axis) -> None:
        body, centre = part.body, part.whitening.centre
        kernels = [
            AxisKernel(body.kernel.pdf, body.bandwidth[0], body.kernel.reach),
            AxisKernel(body.kernel.cdf, body.bandwidth[1], body.reach, cumulative=True),
        ]
        reach = body.kernel.reach * body.bandwidth[0]
        first, last = centre[0] + np.array(body.sources.box)[:, 0] + [-reach, reach]
        signs, offsets = _images(along, places.min(), places.max(), first, last)
        images = signs[:, None] * places + offsets[:, None] - centre[0]
        nodes, positions = np.unique(images.ravel(), return_inverse=True)
        masses = body.sources.spread([nodes, part.edges], kernels) * part.share / body.bandwidth[0]

        self._edges, self._cell = part.edges, body.bandwidth[1] / _CELLS_A_BANDWIDTH
        self._masses = masses[positions].reshape(*images.shape, -1)  # (images, places, cells)
        self._shifts = centre[1] + part.whitening.lower[1, 0] * images
        self.total = self._masses.sum(axis=(0, 2))
        self.support = part.edges[[0, -1]] + [self._shifts.min(), self._shifts.max()]

    def integral(self, axis: Axis) -> Floats:
        """For each place, the sum of mass times value. On a circle, values are unit vectors."""
        middles = self._edges - self._cell / 2 + self._shifts[:, :, None]
        values = recorded_values(middles, axis)
        if axis.period:
            values = np.exp(2j * np.pi * values / axis.period)
        return (self._masses * np.where(self._masses > 0, values, 0)).sum(axis=(0, 2))

    def folded_cdf(self, axis: Axis, low: float, high: float) -> Callable[[Floats], Floats]:
        """A function from (places, k) ends on the scale to the mass between `low` and them."""
        signs, offsets = (
            each[:, None, None, None] for each in _images(axis, low, high, *self.support)
        )
        table, cells = self._masses.cumsum(axis=2).ravel(), np.arange(float(len(self._edges)))
        starts = len(cells) * np.arange(self._shifts.size).reshape(*self._shifts.shape, 1)
        offsets = offsets - self._shifts[:, :, None]

        def unfolded(ends: Floats) -> Floats:
            steps = np.interp(signs * ends + offsets, self._edges, cells)
            whole = np.minimum(steps.astype(np.intp), len(cells) - 2)
            below, above = table[starts + whole], table[starts + whole + 1]
            return (signs * (below + (steps - whole) * (above - below))).sum(axis=(0, 1))

        at_low = unfolded(np.array(low))
        return lambda ends: unfolded(ends) - at_low


def _images(
    axis: Axis, low: float, high: float, first: float, last: float
) -> tuple[Floats, Floats]:
    """The maps sign·z + offset that fold onto z and take some of low:high into first:last.

    The identity is always among them.
    """
    walls = axis.walls[np.isfinite(axis.walls)]
    signs, offsets = np.array([1.0, *-np.ones(len(walls))]), np.array([0.0, *2 * walls])
    if len(walls) == 2:
        period = axis.period or 2 * (walls[1] - walls[0])
        turns = math.ceil(max(last - walls[0], walls[1] - first) / period) + 1
        limits.require("reflections of a point", turns, _MOST_IMAGES, TOO_MANY)
        offsets = period * np.arange(-turns, turns + 1)
        signs = np.ones(len(offsets))
        if not axis.period:
            signs, offsets = np.r_[signs, -signs], np.r_[offsets, offsets + 2 * walls[0]]
    ends = np.outer([low, high], signs) + offsets
    kept = (ends.max(axis=0) >= first) & (ends.min(axis=0) <= last)
    kept |= (signs == 1) & (offsets == 0)
    return signs[kept], offsets[kept]
