"""The automatic rule for a wide table, such as images or embeddings: one kernel for all the rows.

Along each principal axis, the rows' variance v is divided between the kernel, which gets
v·t/(v + t), and the shrunk rows. Where v is far above t the rows keep their places, so clusters and
curves survive. Where it is far below, rows are too few to show a shape, and the estimate is normal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.automatic.joint_growth import LEAST_ROWS
from dkde.common.automatic.joint_pilot import Pilot
from dkde.common.density.kernels import GAUSSIAN
from dkde.common.density.sums import log_kernel_sums
from dkde.common.placement import Placement, Shrinkage
from dkde.common.whitening import Whitening

# One in so many of the pilot's rows is held out to judge the choices, up to the second number.
_HELD_OUT, _MOST_HELD_OUT = 5, 300
# The shares of a diagonal matrix that may be blended into the covariance.
_RIDGES = np.geomspace(1e-6, 1, 19)
# The values of t, over the columns' mean variance.
_THRESHOLDS = np.geomspace(1e-3, 30, 10)
# A row that is so many times further from the middle than this share of the rows shapes no kernel.
_FAR, _BULK = 5.0, 0.98
# With fewer rows for each column, a covariance would tell the sites too much about each row.
_ROWS_A_COLUMN = 2
# Each class's kernel takes two (d, d) matrices. So many values in each keep all within 64 MB.
_MOST_VALUES = 2**22


@dataclass(frozen=True)
class _Sample:
    """Rows, with their weights and the numbers of their classes."""

    points: Floats
    weights: Floats
    labels: Integers

    def select(self, rows: Integers) -> Self:
        return type(self)(self.points[rows], self.weights[rows], self.labels[rows])

    def centres(self, classes: int) -> Floats:
        """Each class's mean. That of all stands in where it would betray a few rows."""
        centres = np.tile(np.average(self.points, 0, self.weights), (classes, 1))
        for label in np.flatnonzero(np.bincount(self.labels) >= LEAST_ROWS):
            own = self.labels == label
            centres[label] = np.average(self.points[own], 0, self.weights[own])
        return centres

    def about(self, centres: Floats) -> Self:
        return type(self)(self.points - centres[self.labels], self.weights, self.labels)


@dataclass(frozen=True)
class _Shape:
    """The principal axes of centred rows, after each column is divided by its unit."""

    units: Floats  # (d,)
    vectors: Floats | None  # (d, d); None if the axes are the columns
    variances: Floats  # (d,)

    @classmethod
    def of(cls, rows: _Sample, units: Floats, is_correlated: bool) -> Self:
        scaled = rows.points / units * np.sqrt(rows.weights / rows.weights.sum())[:, None]
        if not is_correlated:
            return cls(units, None, np.square(scaled).sum(axis=0))
        variances, vectors = np.linalg.eigh(scaled.T @ scaled)
        return cls(units, vectors, np.maximum(variances, 0))

    def ridged(self, ridge: float) -> Self:
        return type(self)(self.units, self.vectors, (1 - ridge) * self.variances + ridge)

    def along_axes(self, points: Floats) -> Floats:
        return points / self.units if self.vectors is None else points / self.units @ self.vectors

    def divided(self, threshold: float) -> tuple[Floats, Floats]:
        """Along each axis, the factor that shrinks the rows, and the kernel's deviation."""
        factors = np.sqrt(self.variances / (self.variances + threshold))
        return factors, factors * np.sqrt(threshold)


def choose_wide(pilots: Sequence[Pilot], adjust: float) -> list[Placement]:
    """The placement of each pilot's class. The rows must vary in some column."""
    sample = _ordinary_rows(pilots)
    count, columns = sample.points.shape
    varies = np.ptp(sample.points, axis=0) > 0
    is_correlated = count >= _ROWS_A_COLUMN * columns and len(pilots) * columns**2 <= _MOST_VALUES
    centres = sample.centres(len(pilots))

    # A constant column would only reward whichever choice makes its kernel narrowest.
    varying = _Sample(_unrounded(sample.points[:, varies]), sample.weights, sample.labels)
    units, ridge, threshold = _choose(varying, len(pilots), is_correlated)
    shape = _Shape.of(varying.about(centres[:, varies]), units, is_correlated).ridged(ridge)
    factors, deviations = shape.divided(threshold * min(adjust, 1) ** 2)
    deviations *= max(adjust, 1)
    if shape.vectors is None:
        widths = np.full(columns, (units * deviations).min())
        shrinkage = np.ones(columns)
        widths[varies], shrinkage[varies] = units * deviations, factors
        return [Placement(tuple(widths.tolist()), None, Shrinkage(c, shrinkage)) for c in centres]

    to_columns, block = units[:, None] * shape.vectors, np.ix_(varies, varies)
    root = to_columns * deviations
    kernel, matrix = np.eye(columns) * np.square(root).sum(axis=1).min(), np.eye(columns)
    kernel[block], matrix[block] = root @ root.T, to_columns * factors @ (shape.vectors.T / units)
    whitening, widths = Whitening.factor(centres.mean(axis=0), kernel)
    return [Placement(tuple(widths.tolist()), whitening, Shrinkage(c, matrix)) for c in centres]


def _ordinary_rows(pilots: Sequence[Pilot]) -> _Sample:
    """The pilots' rows in random order, without the far ones. Tied rows are there once."""
    labels = np.repeat(np.arange(len(pilots)), [len(pilot.weights) for pilot in pilots])
    points = np.concatenate([pilot.points for pilot in pilots])
    weights = np.concatenate([pilot.weights for pilot in pilots])
    # Rounded, so that the order in which weights were summed changes nothing.
    weights = (weights / weights.mean()).astype(np.float32).astype(np.float64)
    gaps = np.abs(points - np.median(points[:: 1 + len(points) // 255], axis=0))
    distances = (gaps / np.maximum(gaps.mean(axis=0), 1e-300)).mean(axis=1)
    near = np.flatnonzero(distances <= _FAR * np.quantile(distances, _BULK, method="lower"))
    return _Sample(points, weights, labels).select(np.random.default_rng(0).permutation(near))


def _unrounded(points: Floats) -> Floats:
    """Each value spread over the step to which it was rounded, so that ties make no spikes."""
    gaps = np.diff(np.sort(points, axis=0), axis=0)
    grains = gaps.min(axis=0, where=gaps > 0, initial=np.inf)
    # A pixel that is seldom lit has few values, with wide gaps, but the same step as the others.
    grains = np.minimum(grains, np.median(grains))
    return points + grains * np.random.default_rng(1).uniform(-0.5, 0.5, points.shape)


def _choose(sample: _Sample, classes: int, is_correlated: bool) -> tuple[Floats, float, float]:
    """The columns' units, the ridge and t under which held-out rows are most likely."""
    rows = np.arange(len(sample.weights))
    held_out, kept = np.split(rows, [min(len(rows) // _HELD_OUT, _MOST_HELD_OUT)])
    centred = sample.about(sample.select(kept).centres(classes))
    test, train = centred.select(held_out), centred.select(kept)

    # A table's columns each have a unit of their own, but an image's pixels share one.
    own = np.sqrt(np.square(centred.points).mean(axis=0))
    common = np.full(len(own), np.sqrt(np.square(own).mean()))
    shapes = [_Shape.of(train, units, is_correlated) for units in (own, common)]
    scores = np.concatenate([_normal_scores(shape, test) for shape in shapes])
    which, step = divmod(int(np.argmax(scores @ test.weights)), len(_RIDGES))

    shape = shapes[which].ridged(_RIDGES[step])
    scores = _kernel_scores(shape, train, test)
    return shape.units, float(_RIDGES[step]), float(_THRESHOLDS[np.argmax(scores @ test.weights)])


def _normal_scores(shape: _Shape, test: _Sample) -> Floats:
    """For each ridge, the rows' log densities under a normal distribution, up to a constant."""
    variances = np.array([shape.ridged(ridge).variances for ridge in _RIDGES])
    squares = (1 / variances) @ np.square(shape.along_axes(test.points)).T
    return -(squares + np.log(variances).sum(axis=1)[:, None]) / 2 - np.log(shape.units).sum()


def _kernel_scores(shape: _Shape, train: _Sample, test: _Sample) -> Floats:
    """For each threshold, each test row's log density in its own class, up to a constant."""
    sources, points = shape.along_axes(train.points), shape.along_axes(test.points)
    scores = np.zeros((len(_THRESHOLDS), len(points)))
    for label in np.intersect1d(train.labels, test.labels):
        own, tested = train.labels == label, test.labels == label
        for line, threshold in zip(scores, _THRESHOLDS, strict=True):
            factors, widths = shape.divided(threshold)
            line[tested] = log_kernel_sums(
                sources[own] * factors, train.weights[own], points[tested], GAUSSIAN, widths, 0.01
            )
    return scores
