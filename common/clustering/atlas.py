"""Boxes that lie wholly inside one cluster, so that most points are labelled by a look-up."""

from collections.abc import Callable

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.clustering.survey import Frame
from dkde.common.compiled import compiled

UNSURE = -1
# Edges on each axis, by the number of axes. Powers of two, for the search.
EDGES = {1: 1024, 2: 128, 3: 32}


class Atlas:
    """A grid cut at the quantiles of `places`, so that no outlier can coarsen it.

    A box has a label if `verdict` gives that same label at its corners, and so do its `places`.
    """

    def __init__(
        self, frame: Frame, places: Floats, labels: Integers, verdict: Callable[[Floats], Integers]
    ) -> None:
        d = places.shape[1]
        picks = np.linspace(0, len(places) - 1, EDGES[d]).astype(int)
        self._frame, self._edges = frame, np.sort(places.T, axis=1)[:, picks].copy()
        corners = np.stack(np.meshgrid(*self._edges, indexing="ij"), axis=-1)
        boxes = verdict(corners.reshape(-1, d)).reshape(corners.shape[:-1])
        for axis in range(d):
            boxes = np.where(boxes == np.roll(boxes, -1, axis), boxes, UNSURE)
            # The last box of an axis stands for everything beyond either end.
            np.moveaxis(boxes, axis, 0)[-1] = UNSURE
        self._labels = boxes.ravel()
        own = self._boxes(frame.undo(places))
        self._labels[own[self._labels[own] != labels]] = UNSURE

    def label(self, points: Floats) -> Integers:
        return self._labels[self._boxes(points)]

    def _boxes(self, points: Floats) -> Integers:
        offsets = np.subtract(points.T, self._frame.centre[:, None], order="C")
        boxes, scratch = np.zeros(len(points), np.int64), np.empty(len(points))
        _find_boxes(offsets, self._frame.matrix, self._edges, scratch, boxes)
        return boxes


@compiled()
def _find_boxes(
    offsets: Floats, matrix: Floats, edges: Floats, places: Floats, boxes: Integers
) -> None:
    d, count = offsets.shape
    side = edges.shape[1]
    for axis in range(d):
        for other in range(d):
            for i in range(count):
                term = offsets[other, i] * matrix[other, axis]
                places[i] = places[i] + term if other else term
        own = edges[axis]
        for i in range(count):
            place, box, step = places[i], 0, side >> 1
            while step:
                box += step * (own[np.uint64(box + step)] <= place)
                step >>= 1
            boxes[i] = boxes[i] * side + (box if place >= own[0] else side - 1)
