"""Clustering a wide table along its leading principal axes.

In hundreds of columns the model's kernel either makes a peak of each row, or smooths all clusters
away. So the kernels' centres are projected onto the few directions in which they spread most, and
get a round kernel that suits their spacing there.
"""

import math
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from dkde.common.arrays import Floats, Integers
from dkde.common.clustering.kittler import kittler_labels
from dkde.common.clustering.landmarks import NEIGHBOURS
from dkde.common.clustering.modes import Modes, find_modes
from dkde.common.clustering.on_axes import within_recorded
from dkde.common.density.density import Density
from dkde.common.density.kernels import GAUSSIAN
from dkde.common.density.on_axes import OnAxes
from dkde.common.density.points import PointDensity
from dkde.common.density.whitened import Whitened
from dkde.common.errors import OptionError
from dkde.common.limits import NARROW

_AXES = 8
# Centres from which the axes are found.
_CENTRES = 8192
# The distance from a centre to its last neighbour is usually so many bandwidths.
_BANDWIDTHS_TO_NEIGHBOURS = 3.5
# Centres are thin if at most so many axes have a deviation of over so many such bandwidths.
_THIN_AXES, _THIN_DEVIATION = 3, 4.0
# Cross-validation leaves out so many centres in turn, and widens the kernel by this factor a step.
_LEFT_OUT, _WIDENING = 512, 1.25
# The likeliest kernel still shows bumps of noise. A wider one may lose so many nats a row and axis.
_LOSS = 0.05
# Centres that are closer than so many of the model's bandwidths coincide.
_TIED = 1e-6
# The share of a projected sum that may be left out.
_PRECISION = 1e-3
# A coordinate is clipped to this, so that an infinite one keeps its direction.
_FAR = 1e100


class _Kernels:
    """One sum of kernels, whose centres on the scales are `origin` + `lower` @ `columns`."""

    def __init__(self, part: Density, share: float) -> None:
        d = part.dimensions
        self.origin, self.lower = np.zeros(d), np.eye(d)
        if isinstance(part, Whitened):
            self.origin, self.lower, part = part.whitening.centre, part.whitening.lower, part.inner
        assert isinstance(part, PointDensity)
        body = part.positive()
        self.columns, self.weights = body.sources.columns, share * body.sources.weights
        self.variances = np.square(self.lower * body.bandwidth).sum(axis=1)  # of a kernel

    def even_sample(self, step: float) -> Floats:
        """The centres at each step along the weights, as (m, d)."""
        passed = self.weights.cumsum()
        picks = passed[:-1].searchsorted(np.arange(step / 2, passed[-1], step))
        return self.origin + self.columns[:, picks].T @ self.lower.T


class ProjectedClusters:
    """As `ClustersOnAxes`, without regard to walls. `adjust` multiplies the bandwidth."""

    def __init__(self, density: OnAxes, rows: int, adjust: float) -> None:
        if circles := [axis.name for axis in density.axes if axis.period]:
            raise OptionError(
                f"clusters in more than {NARROW} columns cannot follow the circle {circles[0]!r}; "
                "take a marginal without it"
            )
        self._axes, self._rows, whole = density.axes, rows, density.unfolded
        self._parts = parts = list(map(_Kernels, whole.parts, whole.shares))
        widths = np.sqrt(whole.shares @ [part.variances for part in parts])
        step = 1 / min(max(rows, len(parts)), _CENTRES)
        sample = np.concatenate([part.even_sample(step) for part in parts])
        self._middle = np.median(sample, axis=0)
        matrix = _leading_axes(sample - self._middle, widths)
        kept, bandwidth = _smoothing((sample - self._middle) @ matrix)
        self._matrix = matrix[:, :kept] / (adjust * bandwidth)
        self._centres = [
            (part.origin - self._middle) @ self._matrix
            + part.columns.T @ (part.lower.T @ self._matrix)
            for part in parts
        ]
        weights = np.concatenate([part.weights for part in parts])
        self._density = PointDensity(
            np.concatenate(self._centres), weights, GAUSSIAN, np.ones(kept), _PRECISION
        )

    @cached_property
    def peaks(self) -> Floats:
        """For each peak of the projection, the mean of the centres as their kernels add to it."""
        return within_recorded(np.array(list(map(self._mean_at, self._modes.peaks))), self._axes)

    def label(self, points: Floats) -> Integers:
        """Each point's cluster, as a position in `peaks`."""
        return self._modes.label(self._projected(points))

    def kittler_labels(self, points: Floats) -> Integers:
        """Cluster these points among themselves. Cluster 0 has the highest of them."""
        return kittler_labels(self._density, self._density.bandwidth, self._projected(points))

    @cached_property
    def _modes(self) -> Modes:
        return find_modes(self._density, self._density.bandwidth, self._rows)

    @np.errstate(all="ignore")
    def _projected(self, points: Floats) -> Floats:
        places = np.column_stack([axis.forward(points[:, a]) for a, axis in enumerate(self._axes)])
        # Unlike a BLAS product, this gives a point the same bits in any batch.
        return np.einsum("mi,ij->mj", np.clip(places - self._middle, -_FAR, _FAR), self._matrix)

    def _mean_at(self, place: Floats) -> Floats:
        total, weight = np.zeros(len(self._axes)), 0.0
        for part, centres in zip(self._parts, self._centres, strict=True):
            terms = part.weights * np.exp(-np.square(centres - place).sum(axis=1) / 2)
            total += terms.sum() * part.origin + part.lower @ (part.columns @ terms)
            weight += terms.sum()
        return total / weight


def _leading_axes(centres: Floats, widths: Floats) -> Floats:
    """The (d, axes) matrix that projects onto the principal axes of the columns over `widths`."""
    scaled = centres / widths
    # A far row counts as much as an ordinary one, so that it takes no axis for itself.
    lengths = np.linalg.norm(scaled, axis=1, keepdims=True)
    usual = np.quantile(lengths, 0.9) + 1
    scaled *= usual / np.maximum(lengths, usual)
    vectors = np.linalg.eigh(np.cov(scaled.T, bias=True)).eigenvectors[:, : -_AXES - 1 : -1]
    # An eigenvector's sign is arbitrary, and must not differ between machines.
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(_AXES)])
    return np.asarray(vectors * signs / widths[:, None])


def _smoothing(centres: Floats) -> tuple[int, float]:
    """How many of the leading axes to keep, and the kernels' width along them.

    Near a line or a plane, neighbours are so close that a kernel as narrow as their spacing would
    make a cluster of every chance bump.
    """
    if (narrow := _bandwidth(centres)) is None:
        return _AXES, 1.0
    deviations = centres.clip(*np.quantile(centres, [0.05, 0.95], axis=0)).std(axis=0)
    is_long = deviations > _THIN_DEVIATION * narrow
    if not 0 < is_long.sum() <= _THIN_AXES:
        return _AXES, narrow
    width = _widest_likely(centres[:, is_long], narrow)
    if deviations[~is_long].max() > width / 2:
        return _AXES, narrow
    # An axis that is too short for a valley would only scatter the landmarks.
    low, high = np.quantile(centres, [0.001, 0.999], axis=0, method="nearest")
    has_room = np.flatnonzero(high - low > 2 * width)
    return int(has_room.max(initial=0)) + 1, width


def _widest_likely(centres: Floats, least: float) -> float:
    """The greatest width, from `least` up, whose leave-one-out likelihood is near the best."""
    squares = cdist(centres[:: 1 + len(centres) // _LEFT_OUT], centres, "sqeuclidean")
    # A row's copies are left out with it. A heavy row has several.
    squares[squares < _TIED**2] = np.inf
    # A few far rows must not widen the kernel for all.
    gaps = squares.min(axis=1)
    squares = squares[gaps <= np.quantile(gaps, 0.98, method="lower")]

    def score(width: float) -> float:
        logs = logsumexp(squares / (-2 * width**2), axis=1)
        return float(np.mean(logs)) - centres.shape[1] * math.log(width)

    width, best = least, score(least)
    while (wider := score(_WIDENING * width)) > best - _LOSS * centres.shape[1]:
        width, best = _WIDENING * width, max(best, wider)
    return width


def _bandwidth(centres: Floats) -> float | None:
    """A width for kernels at these centres, or None if most of them coincide."""
    neighbours = min(NEIGHBOURS, math.isqrt(len(centres) - 1))
    distances, _ = KDTree(centres).query(centres[:: 1 + len(centres) // 1024], [neighbours + 1])
    usual = float(np.median(distances))
    return usual / _BANDWIDTHS_TO_NEIGHBOURS if usual > _TIED else None
