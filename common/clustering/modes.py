"""Clusters as the basins of a density's modes.

Landmarks are drawn from the density with a fixed seed, and each climbs from neighbour to neighbour
to a peak. Hills that do not stand out merge. A point takes the cluster of its nearest landmark,
after climbing the density itself if that landmark is near a border. So a label depends on the
model and the point alone, and the cost on neither the range of the data nor a grid.
"""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from dkde.common.arrays import Floats, Integers
from dkde.common.clustering.atlas import EDGES, UNSURE, Atlas
from dkde.common.clustering.hills import least_mass, merge_hills
from dkde.common.clustering.survey import NEIGHBOURS, Frame, Survey, nearest
from dkde.common.density.density import Density
from dkde.common.threads import parallel_map, slices

_LANDMARKS = 8192
# Fewer landmarks than this do not show a cluster's shape.
_FEWEST = 8
_STEPS_FROM_A_BORDER = 6
_STEPS_TO_A_PEAK = 40
_BLOCK = 2**16


def find_modes(density: Density, bandwidth: Floats, rows: int = 2500) -> "Modes":
    """The clusters of a density. The more `rows` it was fitted to, the smaller they may be."""
    survey = Survey.of(density, bandwidth, _LANDMARKS)
    heights, count = survey.heights, len(survey.heights)
    distances, neighbours = nearest(survey.places, NEIGHBOURS)
    own = np.arange(count)
    # Landmarks are in order of height, so a step to an earlier one never descends or loops.
    slopes = (heights[neighbours] - heights[:, None]) / (distances + 1e-9)
    steepest = np.where(neighbours < own[:, None], slopes, -1).argmax(axis=1)
    uphill = np.minimum(neighbours[own, steepest], own)
    least = max(least_mass(rows), _FEWEST / count)
    summits = merge_hills(heights, np.full(count, 1 / count), uphill, neighbours, least)

    kept = summits >= 0
    tops, clusters = np.unique(summits[kept], return_inverse=True)
    peaks, levels = _climb(density, survey.frame, survey.places[tops], _STEPS_TO_A_PEAK)
    order = np.argsort(-levels, kind="stable")
    on_border = (summits[neighbours] != summits[:, None]).any(axis=1)
    return Modes(
        density,
        survey.frame,
        peaks=survey.frame.undo(peaks[order]),
        landmarks=survey.places[kept],
        labels=np.argsort(order)[clusters],
        reaches=np.where(on_border, distances[:, -1], 0)[kept],
    )


class Modes:
    """`peaks` is (clusters, d), highest first. A label is a position in it."""

    def __init__(
        self,
        density: Density,
        frame: Frame,
        peaks: Floats,
        landmarks: Floats,
        labels: Integers,
        reaches: Floats,
    ) -> None:
        """A point climbs if it is within the reach of its nearest landmark."""
        self.peaks = peaks
        self._density, self._frame = density, frame
        self._landmarks, self._labels, self._reaches = landmarks, labels, reaches
        self._tree = KDTree(landmarks)
        # Much further out, rounding would make every landmark equally near.
        self._horizon = 1e6 * np.abs(landmarks).max()

    def label(self, points: Floats) -> Integers:
        labels = np.zeros(len(points), np.int64)
        if len(self.peaks) == 1:
            return labels
        atlas = self._atlas

        def fill(part: slice) -> None:
            own = labels[part]
            own[:] = atlas.label(points[part]) if atlas else UNSURE
            unsure = np.flatnonzero(own == UNSURE)
            own[unsure] = self._search(self._frame.apply(points[part][unsure]))

        list(parallel_map(fill, slices(len(points), _BLOCK if atlas else _BLOCK // 32)))
        return labels

    def _search(self, places: Floats) -> Integers:
        size = np.abs(places).max(axis=1, keepdims=True, initial=self._horizon)
        distances, found = self._tree.query(places * (self._horizon / size))
        if (climbing := distances < self._reaches[found]).any():
            ends, _ = _climb(self._density, self._frame, places[climbing], _STEPS_FROM_A_BORDER)
            found[climbing] = self._tree.query(ends)[1]
        return self._labels[found]

    @cached_property
    def _atlas(self) -> Atlas | None:
        if self._density.dimensions not in EDGES:
            return None
        sure = np.where(self._reaches > 0, UNSURE, self._labels)

        def verdict(places: Floats) -> Integers:
            parts = slices(len(places), 2048)
            found = parallel_map(lambda part: self._tree.query(places[part])[1], parts)
            return sure[np.concatenate(list(found))]

        return Atlas(self._frame, self._landmarks, sure, verdict)


def _climb(density: Density, frame: Frame, places: Floats, steps: int) -> tuple[Floats, Floats]:
    """Where steepest ascent leads, and the log density there.

    The slope is measured over the stride, which lengthens after a gain and shortens otherwise, so
    that kernels with corners and densities with bounds need no care of their own.
    """
    count, d = places.shape
    compass = np.concatenate([np.eye(d), -np.eye(d)])[:, None, :]
    places, strides = places.copy(), np.full((count, 1), 0.5)
    heights = density.logpdf(frame.undo(places))
    for _ in range(steps):
        probes = (places + compass * (strides / 2)).reshape(-1, d)
        around = density.logpdf(frame.undo(probes)).reshape(2, d, count)
        around = np.where(around > -np.inf, around, np.nan_to_num(heights, neginf=-1e100))
        slopes = (around[0] - around[1]).T
        trials = places + slopes * (strides / (np.linalg.norm(slopes, axis=1)[:, None] + 1e-300))
        found = density.logpdf(frame.undo(trials))
        gained = found > heights
        places[gained], heights[gained] = trials[gained], found[gained]
        strides *= np.where(gained, 1.3, 0.4)[:, None]
    return places, heights
