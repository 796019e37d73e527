"""Clustering a density whose axes have scales, circles or spikes.

Clusters are found on the scales, and without the spikes. A spike among other rows joins the cluster
around it. The rows of a spike that lies apart are clustered alone, on the remaining axes.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.axes import Axis
from dkde.common.clustering.kittler import kittler_labels
from dkde.common.clustering.merge_modes import least_mass
from dkde.common.clustering.modes import STEPS_TO_A_PEAK, Modes, climb_to_peaks, find_modes
from dkde.common.density.on_axes import Group, OnAxes, from_scales, to_scales
from dkde.common.recorded import RecordedValues
from dkde.common.scales import Logit

# A spike lies apart if most of it is outside the contour that holds all but this share of the rest.
_OUTSIDE = 0.01


class _Region:
    """The rows of one group, on the axes where they are not at a spike."""

    def __init__(self, group: Group, axes: Sequence[Axis], bandwidth: Floats) -> None:
        self.group = group
        self.free = [a for a, spike in enumerate(group.spikes) if spike is None]
        self.bandwidth = bandwidth[self.free]
        self.axes: list[Axis] = []  # which map the free columns to where they are clustered
        self.density: OnAxes | None = None  # of the places there, if any column is free
        if not self.free:
            return
        whole = OnAxes(group.density, axes)
        if len(self.free) < len(axes):
            whole = whole.marginal(self.free)
        of_places = []
        for a, axis in enumerate(whole.axes):
            if axis.scale and _crowds_two_walls(axis, len(self.free)):
                middle = np.array((axis.low + axis.high) / 2)
                self.bandwidth[a] /= np.exp(axis.scale.log_slope(middle))
                self.axes.append(replace(axis, scale=None))
                of_places.append(Axis(low=axis.low, high=axis.high, scale=axis.scale))
            else:
                low, high = axis.walls
                self.axes.append(axis)
                of_places.append(Axis(low=low, high=high, period=axis.period))
        self.density = OnAxes(whole, of_places)

    def places(self, points: Floats) -> Floats:
        """Where points are clustered."""
        return np.column_stack(list(map(_place, points.T[self.free], self.axes)))


class ClustersOnAxes:
    """As `Modes`, for a density on axes. `bandwidth` is a typical one on the scales."""

    def __init__(self, density: OnAxes, bandwidth: Floats, rows: int) -> None:
        self._density, self._rows = density, rows
        main, *others = sorted(density.groups, key=lambda g: (not g.is_smooth, -g.share))
        apart = [g for g in others if g.share >= least_mass(rows) and _lies_apart(g, main)]
        self._regions = [_Region(group, density.axes, bandwidth) for group in (main, *apart)]

    @property
    def peaks(self) -> Floats:
        """Each cluster's peak in the columns' own density, highest first."""
        return self._modes[0]

    def label(self, points: Floats) -> Integers:
        """Each point's cluster, as a position in `peaks`."""
        labels, homes = np.empty(len(points), np.int64), self._homes(points)
        for number, (modes, clusters) in enumerate(self._modes[1]):
            own = np.flatnonzero(homes == number)
            found = modes.label(self._regions[number].places(points[own])) if modes else 0
            labels[own] = clusters[found]
        return labels

    def kittler_labels(self, points: Floats) -> Integers:
        """Cluster these points among themselves. Cluster 0 has the highest of them."""
        labels, homes = np.zeros(len(points), np.int64), self._homes(points)
        for number, region in enumerate(self._regions):
            own = np.flatnonzero(homes == number)
            labels[own] = labels.max(initial=0) + 1
            if region.density:
                places = region.places(points[own])
                labels[own] += kittler_labels(region.density, region.bandwidth, places)
        labels = np.unique(labels, return_inverse=True)[1]
        tops = np.full(labels.max(initial=0) + 1, -np.inf)
        np.maximum.at(tops, labels, self._density.logpdf(points))
        return np.argsort(np.argsort(-tops, kind="stable"))[labels]

    def _homes(self, points: Floats) -> Integers:
        """The region of each point: the one that has most of its spikes, or else the first."""
        homes, cells = np.zeros(len(points), np.int64), self._density.spikes_at(points)
        for number, region in sorted(enumerate(self._regions), key=lambda r: -len(r[1].free)):
            pinned = [(a, x) for a, x in enumerate(region.group.spikes) if x is not None]
            if pinned:
                homes[np.all([cells[:, a] == spike for a, spike in pinned], axis=0)] = number
        return homes

    @cached_property
    def _modes(self) -> tuple[Floats, list[tuple[Modes | None, Integers]]]:
        """The peaks, and for each region its modes on the scales with their clusters."""
        each = [self._modes_of(region) for region in self._regions]
        peaks = np.concatenate([own for _, own, _ in each])
        order = np.argsort(-self._density.logpdf(peaks).round(9), kind="stable")
        ranks = np.split(np.argsort(order), np.cumsum([len(own) for _, own, _ in each])[:-1])
        pairs = zip(each, ranks, strict=True)
        return peaks[order], [(modes, own[which]) for (modes, _, which), own in pairs]

    def _modes_of(self, region: _Region) -> tuple[Modes | None, Floats, Integers]:
        """A region's modes on the scales, its peaks, and the peak that each mode belongs to."""
        spikes = np.array([region.group.spikes], np.float64)
        if region.density is None:
            return None, spikes, np.zeros(1, np.int64)
        rows = max(2, round(self._rows * region.group.share))
        modes = find_modes(region.density, region.bandwidth, rows)
        places, which = _own_peaks(region.axes, modes)
        peaks = np.repeat(spikes, len(places), axis=0)
        peaks[:, region.free] = within_recorded(places, region.axes)
        return modes, peaks, which


def _own_peaks(axes: Sequence[Axis], modes: Modes) -> tuple[Floats, Integers]:
    """Where the columns' own density peaks, on the scales, and the peak that each mode has.

    The slopes can turn a mode into a shoulder, which then joins the cluster that it leans on.
    """
    count = len(modes.peaks)

    def log_slopes(places: Floats) -> Floats:
        return to_scales(from_scales(places, axes), axes)[1]

    # Each cluster climbs from its mode, and from its highest landmark.
    landmarks = modes.tree.data
    highest = np.argsort(-modes.heights - log_slopes(modes.frame.undo(landmarks)), kind="stable")
    highest = highest[np.unique(modes.labels[highest], return_index=True)[1]]
    starts = np.vstack([modes.frame.apply(modes.peaks), landmarks[highest]])
    ends, levels = climb_to_peaks(
        modes.density, modes.frame, starts, log_slopes, 2 * STEPS_TO_A_PEAK
    )
    reached = modes.label(modes.frame.undo(modes.frame.apply(ends)))
    summits = {int(reached[end]): end for end in np.argsort(levels, kind="stable")}
    kept = sorted(summits)
    which = [kept.index(mode if mode in summits else reached[mode]) for mode in range(count)]
    return ends[[summits[mode] for mode in kept]], np.array(which)


def _crowds_two_walls(axis: Axis, dimensions: int) -> bool:
    """Whether a column's scale may make one hill of peaks at both ends, so that it is not used."""
    two_walls = bool(np.isfinite(axis.high - axis.low))
    return two_walls and (dimensions == 1 or isinstance(axis.scale, Logit))


def _lies_apart(group: Group, main: Group) -> bool:
    rng = np.random.default_rng(0)
    own, others = (main.density.logpdf(each.density.sample(1024, rng)) for each in (group, main))
    return bool(np.median(own) < np.quantile(others, _OUTSIDE))


@np.errstate(invalid="ignore")
def _place(x: Floats, axis: Axis) -> Floats:
    """As `Axis.forward`, with a circle cut at 0."""
    return np.nan_to_num(axis.inverse(x)) if axis.period else axis.forward(x)


def within_recorded(places: Floats, axes: Sequence[Axis]) -> Floats:
    """Places as points. One in the outer half of an end cell is moved to that cell's value."""
    points = from_scales(places, axes)
    for a, axis in enumerate(axes):
        if axis.period is None:
            recorded = RecordedValues(axis)
            points[:, a] = points[:, a].clip(recorded.least, recorded.greatest)
    return points
