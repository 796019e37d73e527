"""Sums of kernels over weighted points, block by block.

Every difference is taken before it is scaled, so neither an offset nor an outlier costs precision.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.density import cdf_sums, single
from dkde.common.density.cdf_sums import Leaves
from dkde.common.density.density import Flags, frozen
from dkde.common.density.kd_order import kd_slots, neighbours_together
from dkde.common.density.kernels import Kernel
from dkde.common.density.matrix_sums import MatrixSums
from dkde.common.density.pdf_sums import TILE, compact_sums, gaussian_sums
from dkde.common.density.sources import Sources
from dkde.common.density.splines import filled
from dkde.common.threads import parallel_map, slices

# The share of a sum that may be left out of an exact one.
_EXACT = 1e-13
# Below this many queries, sorting the sources costs more than it saves.
_WORTH_SORTING = 500
# From here on, boxes prune too little to beat matrix products.
_MANY_COLUMNS = 8
# The most that `logpdf` leaves out, so that it stays within 0.01 of a table's answer.
_LOG_PRECISION = 3.5e-3

_LANES = 32  # what one turn of a vectorised loop takes
_TASK_PAIRS = 2**23  # a few milliseconds, which are worth a thread


def log_kernel_sums(
    sources: Floats,
    weights: Floats | None,
    points: Floats,
    kernel: Kernel,
    bandwidth: Floats,
    precision: float = 0.0,
) -> Floats:
    """log Σ w Π K((x − s)/h)/h at each point x, to a relative 1e-10 or `precision`, however far."""
    if weights is None:
        weights = np.ones(len(sources))
    if not weights.any():
        return np.full(len(points), -np.inf)
    return DirectSums(Sources.scattered(sources, weights), kernel, bandwidth, precision).logpdf(
        points
    )


class DirectSums:
    """The evaluator that adds up every kernel which matters at a point. It always answers.

    It leaves out at most the share `precision` of a sum. Weights of both signs are summed
    exactly, since they may cancel, and have no `cdf`.
    """

    def __init__(
        self, sources: Sources, kernel: Kernel, bandwidth: Floats, precision: float
    ) -> None:
        self._sources, self._kernel, self._bandwidth = sources, kernel, bandwidth
        self._precision, self._signed = precision, sources.weights.min() < 0
        self._asked = 0
        self._by_order: dict[bool, KdLeaves] = {}

    def pdf(self, points: Floats) -> Floats:
        """The sum at each point, or zero if it is negative."""
        if self._signed:
            above, below = (np.exp(leaves.log_sums(points)) for leaves in self._by_sign)
            return np.maximum(above - below, 0)
        return np.exp(self._log_sums(points, self._precision))

    @np.errstate(divide="ignore")
    def logpdf(self, points: Floats) -> Floats:
        """Its logarithm, which for positive Gaussians does not underflow."""
        if self._signed:
            return np.log(self.pdf(points))
        return self._log_sums(points, min(self._precision, _LOG_PRECISION))

    def cdf(self, points: Floats) -> Floats:
        """The integral of the sum up to each point."""
        return self._leaves(len(points)).cdf(points, self._precision)

    def _log_sums(self, points: Floats, precision: float) -> Floats:
        def by_leaves(points: Floats) -> Floats:
            return self._leaves(len(points)).log_sums(points, precision)

        if not self._kernel.is_gaussian or len(self._bandwidth) < _MANY_COLUMNS:
            return by_leaves(points)
        return filled(self._matrix.log_sums(points, precision), points, by_leaves)

    @cached_property
    def _matrix(self) -> MatrixSums:
        return MatrixSums(self._sources.columns, self._sources.weights, self._bandwidth)

    def _leaves(self, queries: int) -> "KdLeaves":
        self._asked += queries
        sort = self._asked >= _WORTH_SORTING
        if (leaves := self._by_order.get(sort)) is None:
            leaves = self._leaves_of(slice(None), sort)
            self._by_order = {sort: leaves}
        return leaves

    @cached_property
    def _by_sign(self) -> list["KdLeaves"]:
        weights = self._sources.weights
        return [self._leaves_of(part, sort=True) for part in (weights > 0, weights < 0)]

    def _leaves_of(self, part: slice | Flags, sort: bool) -> "KdLeaves":
        columns, weights = self._sources.columns[:, part], np.abs(self._sources.weights[part])
        return KdLeaves(columns, weights, self._kernel, self._bandwidth, sort)


class KdLeaves:
    """Sources in blocks of one size, each with its box.

    Sorted, the blocks are the leaves of a k-d tree, and most boxes are out of a point's reach.
    """

    def __init__(
        self, columns: Floats, weights: Floats, kernel: Kernel, bandwidth: Floats, sort: bool
    ) -> None:
        self._kernel, self._bandwidth = kernel, np.asarray(bandwidth, np.float64)
        count = len(weights)
        depth = max(0, math.ceil(math.log2(count / min(64 + count**0.5, 512 if sort else 1024))))
        size = _LANES * math.ceil(count / 2**depth / _LANES)
        blocks = 2**depth if sort else math.ceil(count / size)
        slots = kd_slots(columns, self._bandwidth, depth, size) if sort else None
        self._columns = _aligned((len(columns), blocks, size))
        for source, target in zip(columns, self._columns, strict=True):
            _place(source, source, slots, target)
        boxes = self._columns.min(axis=2), self._columns.max(axis=2)
        self._unit = float(weights.max())
        # The copies that fill the blocks have no weight.
        weights = _place(weights / self._unit, np.zeros(1), slots, np.empty((blocks, size)))
        totals = weights.sum(axis=1)
        self._leaves: Leaves = (self._columns, weights, totals, *boxes)
        with np.errstate(divide="ignore"):
            costs = np.abs(np.log2(weights), out=_aligned(weights.shape))
            self._costs: Leaves = (self._columns, costs, -np.log2(totals), *boxes)

    def log_sums(self, points: Floats, precision: float = 0.0) -> Floats:
        """As `log_kernel_sums`, leaving out at most the share `precision` of each sum."""
        kernel = self._kernel

        def sums(points: Floats) -> Floats:
            out, work = np.zeros(len(points)), _aligned(self._columns.shape[2:])
            if kernel.is_gaussian:
                scale = math.sqrt(0.5 / math.log(2)) / self._bandwidth
                gaussian_sums(self._costs, scale, max(precision, _EXACT), points, work, out)
                return out
            assert kernel.power is not None
            scale = 1 / (kernel.radius * self._bandwidth)
            compact_sums(self._leaves, scale, kernel.power, points, work, out)
            with np.errstate(divide="ignore"):
                return np.log(out)

        height = np.log(kernel.peak / self._bandwidth).sum() + math.log(self._unit)
        return self._in_tasks(sums, points) + height

    def cdf(self, points: Floats, precision: float = 0.0) -> Floats:
        """Σ w Π ∫K up to each point. One axis is always exact, for its extreme quantiles."""
        kernel = self._kernel
        is_rough = precision > cdf_sums.ROUGH_PRECISION and len(self._bandwidth) > 1
        reach, tail = kernel.reach, tuple(kernel.cdf_polynomial.astype(np.float32))
        if is_rough and kernel.is_gaussian:
            reach, tail = single.NORMAL_REACH, single.NORMAL_TAIL
        scale = 1 / (reach * self._bandwidth)

        def sums(points: Floats) -> Floats:
            out = np.zeros(len(points))
            if is_rough:
                cdf_sums.rough_sums(self._leaves, scale, tail, kernel.power, points, out)
            else:
                cdf_sums.exact_sums(self._leaves, scale, kernel.cdf_polynomial, points, out)
            return out

        return self._in_tasks(sums, points) * self._unit

    def _in_tasks(self, function: Callable[[Floats], Floats], points: Floats) -> Floats:
        size = TILE * max(1, _TASK_PAIRS // (TILE * self._columns[0].size), len(points) // 1024)
        if len(points) <= size:
            return function(frozen(points))
        order = np.arange(len(points))
        if self._columns.size > 2**18:
            # The sources outgrow the cache, so the queries of a tile should want the same blocks.
            order = neighbours_together(points, self._bandwidth, TILE)
        tasks = (frozen(points[order[part]]) for part in slices(len(points), size))
        out = np.empty(len(points))
        out[order] = np.concatenate(list(parallel_map(function, tasks)))
        return out


def _aligned(shape: tuple[int, ...]) -> Floats:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    room = np.empty(math.prod(shape) + 8)
    return room[-room.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def _place(values: Floats, padding: Floats, slots: Integers | None, blocks: Floats) -> Floats:
    """Fill the blocks with the values and then the padding, at their slots or else in order."""
    flat, count = blocks.reshape(-1), len(values)
    own, rest = (slice(count), slice(count, None)) if slots is None else np.split(slots, [count])
    flat[own], flat[rest] = values, np.resize(padding[: len(flat) - count], len(flat) - count)
    return blocks
