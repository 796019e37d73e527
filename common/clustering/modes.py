"""Clusters as the basins of a density's modes.

Landmarks are drawn from the density with a fixed seed, and each climbs from neighbour to neighbour
to a peak. Basins that do not stand out merge. A point takes the cluster of its nearest landmark,
after climbing the density itself if that landmark is near a border. So a label depends on the
model and the point alone, and the cost on neither the range of the data nor a grid.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from dkde.common.arrays import Floats, Integers
from dkde.common.clustering.label_grid import EDGES, UNSURE, LabelGrid
from dkde.common.clustering.landmarks import HEIGHT_ERROR, NEIGHBOURS, Frame, Landmarks, nearest
from dkde.common.clustering.merge_modes import least_mass, merge_modes
from dkde.common.density.density import Density
from dkde.common.density.heights import FINEST
from dkde.common.threads import map_in_blocks

# Enough to show a cluster with a thousandth of the mass.
_LANDMARKS = 8192
# Fewer landmarks than this do not show a cluster's shape.
_FEWEST = 8
# A point need only climb clear of a border, whereas a peak is shown to the user.
_STEPS_FROM_A_BORDER, STEPS_TO_A_PEAK = 6, 40
# Points in one thread's task.
_SEARCHED = 2**13
# In widths of the kernel. A climb whose stride is shorter has arrived.
_LEAST_STRIDE = 1e-5


def find_modes(density: Density, bandwidth: Floats, rows: int) -> "Modes":
    """The clusters of a density. The more `rows` it was fitted to, the smaller they may be."""
    landmarks = Landmarks.of(density, bandwidth, _LANDMARKS)
    heights, count = landmarks.heights, len(landmarks.heights)
    distances, neighbours = nearest(landmarks.frame, landmarks.places, NEIGHBOURS)
    own = np.arange(count)
    # Landmarks are in order of height, so a step to an earlier one never descends or loops.
    slopes = (heights[neighbours] - heights[:, None]) / (distances + 1e-9)
    steepest = np.where(neighbours < own[:, None], slopes, -1).argmax(axis=1)
    uphill = np.minimum(neighbours[own, steepest], own)
    least = max(least_mass(rows), _FEWEST / count)
    floor = _chance_height(landmarks.frame, rows)
    summits = merge_modes(heights, np.full(count, 1 / count), uphill, neighbours, least, floor)

    kept = summits >= 0
    tops, clusters = np.unique(summits[kept], return_inverse=True)
    peaks, levels = climb_to_peaks(density, landmarks.frame, landmarks.places[tops])
    # Rounding errors, which differ between machines, must not decide the order of equal peaks.
    order = np.argsort(-levels.round(9), kind="stable")
    on_border = (summits[neighbours] != summits[:, None]).any(axis=1)
    return Modes(
        density,
        landmarks.frame,
        peaks=peaks[order],
        tree=landmarks.frame.tree(landmarks.places[kept]),
        heights=heights[kept],
        labels=np.argsort(order)[clusters],
        reaches=np.where(on_border, distances[:, -1], 0)[kept],
    )


@dataclass(frozen=True, eq=False)
class Modes:
    """The clusters of a density. `peaks` is (clusters, d), highest first."""

    density: Density
    frame: Frame
    peaks: Floats
    tree: KDTree  # of the landmarks, in the frame
    heights: Floats  # of the landmarks, as log densities
    labels: Integers  # of the landmarks
    reaches: Floats  # a point climbs if it is within the reach of its nearest landmark

    def label(self, points: Floats) -> Integers:
        """Each point's cluster, as a position in `peaks`."""
        if len(self.peaks) == 1 or not len(points):
            return np.zeros(len(points), np.int64)
        if self._label_grid is None:
            return self._search_all(points)
        labels = self._label_grid.label(points)
        unsure = np.flatnonzero(labels == UNSURE)
        if len(unsure):
            labels[unsure] = self._search_all(points.take(unsure, axis=0))
        return labels

    def _search_all(self, points: Floats) -> Integers:
        return map_in_blocks(self._search, points, _SEARCHED)

    def _search(self, points: Floats) -> Integers:
        places = self.frame.apply(points)
        # Much further out, rounding would make every landmark equally near.
        horizon = 1e6 * np.abs((self.tree.mins, self.tree.maxes)).max()
        size = np.abs(places).max(axis=1, keepdims=True, initial=horizon)
        distances, found = map(np.asarray, self.tree.query(places * (horizon / size)))
        climbing = distances < self.reaches[found]
        if climbing.any():
            ends, _ = climb(self._heights, self.frame, places[climbing], _STEPS_FROM_A_BORDER)
            found[climbing] = self.tree.query(self.frame.apply(ends))[1]
        return self.labels[found]

    @cached_property
    def _label_grid(self) -> LabelGrid | None:
        if self.density.dimensions not in EDGES:
            return None
        return LabelGrid(self.frame, self.tree.data, self._search_all)

    @np.errstate(divide="ignore")
    def _heights(self, points: Floats) -> Floats:
        """The log density. `pdf` is faster in few dimensions, but may underflow in many."""
        if self.density.dimensions in EDGES:
            return np.log(self.density.pdf(points))
        return self._estimated.logpdf(points)

    @cached_property
    def _estimated(self) -> Density:
        return self.density.estimated(HEIGHT_ERROR)


def _chance_height(frame: Frame, rows: int) -> float:
    """The log density that a few coinciding rows give by chance. Mass below it is ignored."""
    return frame.kernel_height + math.log(max(1, math.log(rows) / 2) / rows)


def climb_to_peaks(
    density: Density,
    frame: Frame,
    places: Floats,
    log_slopes: Callable[[Floats], Floats] | None = None,
    steps: int = STEPS_TO_A_PEAK,
) -> tuple[Floats, Floats]:
    """The peaks above these places and their log densities, to which any `log_slopes` are added."""

    def heights(of: Density) -> Callable[[Floats], Floats]:
        return (lambda x: of.logpdf(x) + log_slopes(x)) if log_slopes else of.logpdf

    rough = density.estimated(HEIGHT_ERROR)
    if rough is density:
        return climb(heights(density), frame, places, steps)
    points, _ = climb(heights(rough), frame, places, steps // 3)
    return climb(heights(density.estimated(FINEST)), frame, frame.apply(points), steps // 3)


def climb(
    logpdf: Callable[[Floats], Floats], frame: Frame, places: Floats, steps: int
) -> tuple[Floats, Floats]:
    """The points to which steepest ascent leads from these places, and the log density there.

    The slope is measured over the stride, which lengthens after a gain and shortens otherwise, so
    that kernels with corners and densities with bounds need no care of their own.
    """
    count, d = places.shape
    compass = np.concatenate([frame.inverse, -frame.inverse]).T[:, :, None] / 2
    # With the axes first, numpy's inner loops run over the points.
    points, strides = frame.undo(places).T.copy(), np.full(count, 0.5)
    heights = logpdf(points.T)
    for _ in range(steps):
        if strides.max(initial=0) < _LEAST_STRIDE:
            break
        probes = (points[:, None] + compass * strides).reshape(d, -1)
        around = logpdf(probes.T).reshape(2, d, count)
        ahead, behind = np.where(around > -np.inf, around, np.maximum(heights, -1e100))
        slopes = ahead - behind
        slopes *= strides / (np.sqrt(np.square(slopes).sum(axis=0)) + 1e-300)
        trials = points + np.einsum("im,ij->jm", slopes, frame.inverse)
        found = logpdf(trials.T)
        gained = found > heights
        points, heights = np.where(gained, trials, points), np.maximum(found, heights)
        strides *= np.where(gained, 1.3, 0.4)
    return points.T, heights
