"""The walls of a box together, and those images of a point in them that matter."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats, Integers
from dkde.common.compiled import compiled
from dkde.common.density.density import Density, Flags, Footprint, frozen
from dkde.common.density.mirrors import IMAGES, TOO_MANY, mirrors_of
from dkde.common.density.splines import Function
from dkde.common.threads import slices

# An image is left out if it cannot add this share of the precision, which is taken as no coarser
# than the second number.
_LEFT_OUT, _COARSEST = 1 / 30, 3e-3
# Correlated kernels give a box in three dimensions its mass to 1e-4, so little is lost beyond this.
_REACH_OF_ROUGH_BOXES = 5.0
_BATCH_VALUES = 2**22  # of the images that are held at one time

# What `_walk` knows of each axis.
_FIRST, _LAST, _WIDTH, _LOW, _HIGH, _CALM_FROM, _CALM_TO = range(7)


class Walls:
    """They fold a function by summing it over a point's images."""

    def __init__(
        self, low: Floats, high: Floats, footprint: Footprint, circles: Collection[int]
    ) -> None:
        self.footprint = footprint
        self.axes = mirrors_of(low, high, footprint, circles)
        self.weight = math.prod(axis.weight for axis in self.axes)
        self.usual_images = math.prod(axis.usual_images for axis in self.axes)
        is_rough = footprint.correlated and footprint.precision and len(low) > 2
        self.reach_of_boxes = _REACH_OF_ROUGH_BOXES if is_rough else footprint.kernel.reach

    def hold(self, points: Floats) -> Flags:
        """Which points lie between the walls."""
        inside = (axis.holds(points[:, a]) for a, axis in enumerate(self.axes))
        return reduce(np.logical_and, inside)

    @np.errstate(divide="ignore")
    def add_images(self, pdf: Function, points: Floats, values: Floats, share: float = 1.0) -> None:
        """Add a share of `pdf` at each point's images to `values`, which hold the rest."""
        share *= self.weight
        allowed = self._squared_reach(np.log(values) - math.log(share), has_tails=False)
        for owners, starts, images in self._images(points, allowed):
            values[owners] += share * np.add.reduceat(pdf(images), starts)

    @np.errstate(divide="ignore")
    def add_log_images(
        self,
        logpdf: Function,
        points: Floats,
        logs: Floats,
        share: float = 1.0,
        has_tails: bool = True,
    ) -> None:
        """As `add_images`, in logarithms. With `has_tails`, the sum is right however low it is."""
        log_share = math.log(share) + math.log(self.weight)
        allowed = self._squared_reach(logs - log_share, has_tails)
        for owners, starts, images in self._images(points, allowed):
            own, terms = logs[owners], logpdf(images) + log_share
            largest = np.maximum(np.maximum.reduceat(terms, starts), np.maximum(own, -1e308))
            terms -= largest.repeat(np.diff(starts, append=len(terms)))
            sums = np.exp(own - largest) + np.add.reduceat(np.exp(terms), starts)
            logs[owners] = largest + np.log(sums)

    def with_images(self, points: Floats, logs: Floats) -> Floats:
        """The points, and those of their images that could show beside these log densities."""
        batches = self._images(points, self._squared_reach(logs, has_tails=True))
        return np.concatenate([points, *(images for _, _, images in batches)])

    def folded_cdf(self, inner: Density, points: Floats) -> Floats:
        """The cdf of a density once it is folded."""
        felt = (axis.feels(points[:, a], self.reach_of_boxes) for a, axis in enumerate(self.axes))
        is_near = reduce(np.logical_or, felt)
        values, near = np.zeros(len(points)), np.flatnonzero(is_near)
        values[~is_near] = inner.cdf(points.compress(~is_near, axis=0))
        for owners, boxes, factors in self._boxes_below(points.take(near, axis=0)):
            lows, highs = np.ascontiguousarray(np.moveaxis(boxes, 2, 0))
            np.add.at(values, near[owners], factors * inner.masses(lows, highs))
        return np.clip(values, 0, 1, out=values)

    def count_boxes_below(self, points: Floats) -> Floats:
        """How many boxes `folded_cdf` adds up for each point."""
        counts = np.ones(len(points))
        for axis, x in zip(self.axes, points.T, strict=True):
            if len(axis) > 1:
                counts *= np.bincount(axis.below(x, self.reach_of_boxes)[0], minlength=len(x))
        return counts

    def _boxes_below(self, points: Floats) -> Iterator[tuple[Integers, Floats, Floats]]:
        """Every combination of the axes' intervals `below` the points, in batches."""
        boxes = np.stack([np.full(points.shape, -np.inf), points], axis=2)
        pending = [(0, np.arange(len(points)), boxes, np.ones(len(points)))]
        made = np.zeros(len(points))
        while pending:
            a, owners, boxes, factors = pending.pop()
            if not len(owners):
                continue
            if a == len(self.axes):
                np.add.at(made, owners, 1.0)
                limits.require("reflections of a point", made[owners].max(), IMAGES, TOO_MANY)
                yield owners, boxes, factors
            elif len(self.axes[a]) == 1:
                pending.append((a + 1, owners, boxes, factors))
            else:
                first, *rest = slices(len(owners), max(1, IMAGES // len(self.axes[a])))
                pending += [(a, owners[part], boxes[part], factors[part]) for part in rest]
                rows, sides, own = self.axes[a].below(boxes[first, a, 1], self.reach_of_boxes)
                boxes = boxes.take(rows, axis=0)
                boxes[:, a] = sides
                pending.append((a + 1, owners[rows], boxes, factors[rows] * own))

    @np.errstate(over="ignore")
    def _squared_reach(self, logs: Floats, has_tails: bool) -> Floats:
        """In widths, how far from the centres an image could still show beside these densities."""
        footprint = self.footprint
        cut_off = footprint.reach**2
        if not footprint.kernel.is_gaussian:
            return np.full(len(logs), cut_off)
        margin = cut_off
        if footprint.precision:
            margin = -2 * math.log(_LEFT_OUT * min(footprint.precision, _COARSEST))
        log_peak = np.log(footprint.kernel.peak / footprint.narrowest).sum()
        return np.clip(margin + 2 * (log_peak - logs), 0, np.inf if has_tails else cut_off)

    def _images(
        self, points: Floats, allowed: Floats
    ) -> Iterator[tuple[Integers, Integers, Floats]]:
        """Batches of the points that have images in reach, where those begin, and the images."""
        d, counts = len(self.axes), np.zeros(len(points), np.int64)

        def walk(points: Floats, allowed: Floats, counts: Integers, images: Floats) -> None:
            chosen, work = np.zeros(d, np.int64), np.zeros((5, d + 1))
            _walk(frozen(points), frozen(allowed), *self._layout, chosen, work, counts, images)

        walk(points, allowed, counts, np.empty((0, d)))
        if not len(having := np.flatnonzero(counts)):
            return
        limits.require("reflections of a point", counts.max(), IMAGES, TOO_MANY)
        ends = counts[having].cumsum()
        cuts = np.flatnonzero(np.diff(ends * d // _BATCH_VALUES, prepend=-1))
        for first, last in pairwise([*cuts, len(having)]):
            owners = having[first:last]
            own = counts[owners]
            images = np.empty((own.sum(), d))
            walk(points.take(owners, axis=0), allowed[owners], own, images)
            yield owners, own.cumsum() - own, images

    @cached_property
    def _layout(self) -> tuple[Integers, Floats, Floats, Floats]:
        """The arguments of `_walk` that do not depend on the points. NaN stands for no wall."""
        footprint = self.footprint
        correlation = footprint.correlation
        if correlation is None:
            is_round = footprint.kernel.is_gaussian and not footprint.correlated
            correlation = np.eye(len(self.axes) if is_round else 0)
        ends = [(axis.low, axis.high, *axis.calm) for axis in self.axes]
        return (
            np.cumsum([0, *map(len, self.axes)]),
            frozen(np.array([each for axis in self.axes for each in axis.reflections], float)),
            frozen(np.column_stack([footprint.first, footprint.last, footprint.widest, ends])),
            frozen(correlation),
        )


@compiled()
def _walk(
    points: Floats,
    allowed: Floats,
    starts: Integers,
    reflections: Floats,
    box: Floats,
    correlation: Floats,
    chosen: Integers,
    work: Floats,
    counts: Integers,
    images: Floats,
) -> None:
    """Count each point's images within a squared distance of a box, and store them if there's room.

    One reflection is chosen for each axis in turn. If an image misses the box by the gaps g, in
    widths, its squared Mahalanobis distance is at least (g·g)² / gᵀRg, by Cauchy and Schwarz. That
    holds for the axes chosen so far, so it ends a branch. If R is empty, each gap is judged alone.
    """
    d, stored = points.shape[1], 0
    # At a, the last three hold g·g, gᵀRg and whether any reflection is made, over the axes before.
    place, gaps, squares, forms, moved = work[0], work[1], work[2], work[3], work[4]
    for i in range(len(points)):
        is_held, is_felt = True, False
        for b in range(d):
            x = points[i, b]
            is_held &= (box[b, _LOW] <= x) & (x <= box[b, _HIGH]) & math.isfinite(x)
            below, above = x - box[b, _CALM_FROM], box[b, _CALM_TO] - x
            gap = (below if below < above else above) / box[b, _WIDTH]
            is_felt |= (gap <= 0) | (gap * gap <= allowed[i])
        a, counts[i], chosen[0] = 0 if is_held and is_felt else -1, 0, -1
        while a >= 0:
            chosen[a] += 1
            k = starts[a] + chosen[a]
            if k == starts[a + 1]:
                a -= 1
                continue
            x, wall = points[i, a], reflections[k, 0]
            place[a] = (x if math.isnan(wall) else wall + (wall - x)) + reflections[k, 1]
            below, above = box[a, _FIRST] - place[a], box[a, _LAST] - place[a]
            gap = gaps[a] = (below if below > 0 else above if above < 0 else 0.0) / box[a, _WIDTH]
            if gap * gap > allowed[i]:
                continue
            square, form = squares[a] + gap * gap, forms[a] + gap * gap
            if gap != 0 and len(correlation):
                for b in range(a):
                    form += 2 * gap * gaps[b] * correlation[a, b]
                if square * square > allowed[i] * (form + 1e-12 * square):
                    continue
            squares[a + 1], forms[a + 1], moved[a + 1] = square, form, moved[a] + chosen[a]
            if a + 1 < d:
                a += 1
                chosen[a] = -1
            elif moved[d]:
                counts[i] += 1
                if counts[i] > IMAGES:
                    return
                if len(images):
                    for b in range(d):
                        images[stored, b] = place[b]
                    stored += 1
