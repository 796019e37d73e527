"""Boxes that lie wholly inside one cluster, so that most points are labelled by a look-up."""

from collections.abc import Callable

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.clustering.landmarks import Frame
from dkde.common.compiled import compiled
from dkde.common.threads import map_in_blocks

UNSURE, _UNKNOWN = -1, -2
# Edges on each axis, by the number of axes. Powers of two, for the binary search.
EDGES = {1: 1024, 2: 128, 3: 32}
# Points that stay in the fastest cache, and points in one thread's task.
_BLOCK, _TASK = 2**10, 2**16


class LabelGrid:
    """A grid cut at the quantiles of `places`, so that no outlier can coarsen it.

    A box has a label if `search` gives that label at all its corners and all its `places`. That is
    found out when a point first falls in it.
    """

    def __init__(self, frame: Frame, places: Floats, search: Callable[[Floats], Integers]) -> None:
        d = places.shape[1]
        picks = np.linspace(0, len(places) - 1, EDGES[d]).astype(int)
        self._frame, self._edges = frame, np.sort(places.T, axis=1)[:, picks].copy()
        self._search, self._shape = search, (EDGES[d],) * d
        # A box has the number of its first corner, and these steps lead to them all.
        self._steps = np.ravel_multi_index(tuple(np.indices((2,) * d).reshape(d, -1)), self._shape)
        self._corners = np.full(EDGES[d] ** d, _UNKNOWN)
        # The last box of an axis stands for everything beyond either end.
        inner = np.full([EDGES[d] - 1] * d, _UNKNOWN)
        self._labels = np.pad(inner, (0, 1), constant_values=UNSURE).ravel()
        self._points = frame.undo(places)
        self._homes = self._boxes(self._points)

    def label(self, points: Floats) -> Integers:
        """The label of each point's box, or `UNSURE`."""
        boxes = map_in_blocks(self._boxes, points, _TASK)
        is_met = np.zeros(len(self._labels), bool)
        is_met[boxes] = True
        if len(new := np.flatnonzero(is_met & (self._labels == _UNKNOWN))):
            self._labels[new] = self._judge(new)
        return self._labels[boxes]

    def _judge(self, boxes: Integers) -> Integers:
        """The labels of some boxes, which are in ascending order."""
        corners = boxes[:, None] + self._steps
        if len(new := np.unique(corners[self._corners[corners] == _UNKNOWN])):
            indices = np.array(np.unravel_index(new, self._shape))
            places = np.take_along_axis(self._edges, indices, axis=1).T
            self._corners[new] = self._search(self._frame.undo(places))
        found = self._corners[corners]
        labels = np.where((found == found[:, :1]).all(axis=1), found[:, 0], UNSURE)
        if len(own := np.flatnonzero(np.isin(self._homes, boxes[labels != UNSURE]))):
            homes = boxes.searchsorted(self._homes[own])
            labels[homes[labels[homes] != self._search(self._points[own])]] = UNSURE
        return labels

    def _boxes(self, points: Floats) -> Integers:
        boxes, scratch = np.zeros(len(points), np.int64), np.empty(min(len(points), _BLOCK))
        frame, points = self._frame, np.array(points, order="C")
        _find_boxes(points, frame.centre, frame.matrix, self._edges, scratch, boxes)
        return boxes


@compiled()
def _find_boxes(
    points: Floats, centre: Floats, matrix: Floats, edges: Floats, places: Floats, boxes: Integers
) -> None:
    """Find each point's box by binary search.

    Each step is taken for a whole block of points, so that the processor can overlap them.
    """
    d, side = edges.shape
    for start in range(0, len(points), _BLOCK):
        block, found = points[start : start + _BLOCK], boxes[start : start + _BLOCK]
        for axis in range(d):
            own = edges[axis]
            for i in range(len(block)):
                place = 0.0
                for other in range(d):
                    place += (block[i, other] - centre[other]) * matrix[other, axis]
                places[i] = place if place >= own[0] else np.inf
                found[i] *= side
            step = side >> 1
            while step:
                for i in range(len(block)):
                    found[i] += step * (own[np.uint64((found[i] & (side - 1)) + step)] <= places[i])
                step >>= 1
