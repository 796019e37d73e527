"""Weighted points, and their sum of product kernels on a grid, taken one axis at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats, Integers
from dkde.common.compiled import compiled
from dkde.common.density.density import frozen
from dkde.common.threads import slices

# Kernel values that are held at one time.
_BAND_VALUES = 2**22


@dataclass(frozen=True)
class AxisKernel:
    """What a source adds to the nodes of one axis, as a function of the distance in bandwidths."""

    function: Callable[[Floats], Floats]
    bandwidth: float
    reach: float
    cumulative: bool = False  # the function rises from 0 to 1, and each node gets its rise

    def span(self, axis: Floats, levels: Floats) -> tuple[Integers, Integers]:
        """For each level, the first node that it reaches and the one after the last."""
        starts = axis.searchsorted(levels - self.reach * self.bandwidth)
        stops = axis.searchsorted(levels + self.reach * self.bandwidth, "right")
        return starts, np.minimum(stops + 1, len(axis)) if self.cumulative else stops

    @np.errstate(over="ignore")
    def bands(self, axis: Floats, levels: Floats, starts: Integers, width: int) -> Floats:
        """The values on `width` nodes from each start."""
        # Row i of this view is axis[i : i + width].
        shape = len(axis) - width + 1, width
        u = np.ndarray(shape, np.float64, axis, strides=axis.strides * 2)[starts]
        u -= levels[:, None]
        u /= self.bandwidth
        return np.diff(self.function(u), prepend=0) if self.cumulative else self.function(u)


@dataclass(frozen=True)
class Sources:
    """Source i lies at levels[a][codes[a, i]] on axis a, so a grid's nodes share their levels."""

    levels: Sequence[Floats]
    codes: NDArray[np.signedinteger[Any]]  # (d, n), in a type that is just wide enough
    weights: Floats
    _columns: Floats | None = None  # if the levels are the coordinates themselves

    @classmethod
    def scattered(cls, points: Floats, weights: Floats) -> "Sources":
        """Sources at (n, d) points, each with levels of its own."""
        codes = np.arange(len(points), dtype=code_type(len(points)))
        columns = np.ascontiguousarray(points.T)
        return cls(list(columns), np.broadcast_to(codes, columns.shape), weights, columns)

    @property
    def columns(self) -> Floats:
        """The coordinates, as (d, n). Those of a grid are not kept, as they take much memory."""
        return self.columns_of(slice(None))

    def columns_of(self, part: slice | Integers) -> Floats:
        """The coordinates of some of the sources."""
        if self._columns is not None:
            return self._columns[:, part]
        return np.stack([levels.take(self.codes[a, part]) for a, levels in enumerate(self.levels)])

    @cached_property
    def box(self) -> tuple[Floats, Floats]:
        """The least and the greatest level of each axis."""
        return np.array([a.min() for a in self.levels]), np.array([a.max() for a in self.levels])

    @property
    def is_scattered(self) -> bool:
        """Whether there are many sources, none of which share a level."""
        return self._columns is not None and len(self.weights) > 4096

    def products(self, widths: Sequence[float]) -> float:
        """Roughly the multiplications in `spread`, if a source reaches so many nodes an axis."""
        # A kernel's value counts as 50 of them.
        return len(self.levels[0]) * (50 * sum(widths) + math.prod(widths))

    def moved(self, origin: Floats) -> "Sources":
        """The same sources, measured from `origin`."""
        levels = [levels - origin[a] for a, levels in enumerate(self.levels)]
        return Sources(levels, self.codes, self.weights)

    def spread(self, axes: Sequence[Floats], kernels: Sequence[AxisKernel]) -> Floats:
        """Σ w Π K at every combination of the axes' values, which ascend."""
        shape = [len(axis) for axis in axes]
        # The answer, followed by a partial sum over the last d − 1 axes, the last d − 2, and so on.
        sums = np.zeros(sum(math.prod(shape[a:]) for a in range(len(shape))))
        if min(shape):
            self._add([np.ascontiguousarray(axis, np.float64) for axis in axes], kernels, sums)
        return sums[: math.prod(shape)].reshape(shape)

    def _add(self, axes: Sequence[Floats], kernels: Sequence[AxisKernel], sums: Floats) -> None:
        each = list(zip(kernels, axes, self.levels, strict=True))
        spans = [kernel.span(axis, levels) for kernel, axis, levels in each]
        widths = [int((stops - starts).max()) for starts, stops in spans]
        values = sum(width * len(levels) for width, levels in zip(widths, self.levels, strict=True))
        if values > _BAND_VALUES and len(self.weights) > 1:
            size = math.ceil(len(self.weights) / (2 * values // _BAND_VALUES))
            for part in slices(len(self.weights), size):
                self._part(part)._add(axes, kernels, sums)
        elif min(widths):
            bands, rows, held = [], [], 0
            for (kernel, axis, levels), (starts, stops), width in zip(
                each, spans, widths, strict=True
            ):
                firsts = np.minimum(starts, len(axis) - width)
                bands.append(kernel.bands(axis, levels, firsts, width).ravel())
                rows.append([starts, stops, held + width * np.arange(len(levels)) - firsts])
                held += len(bands[-1])
            _spread(
                self.codes.astype(np.int64, order="C"),
                frozen(self.weights),
                np.array([0, *map(len, self.levels)]).cumsum(),
                np.concatenate(rows, axis=1),
                np.concatenate(bands) if len(bands) > 1 else bands[0],
                np.array([len(axis) for axis in axes]),
                sums,
            )

    def _part(self, part: slice) -> "Sources":
        used = [np.unique(codes[part], return_inverse=True) for codes in self.codes]
        levels = [levels[used[a][0]] for a, levels in enumerate(self.levels)]
        return Sources(levels, np.stack([codes for _, codes in used]), self.weights[part])


def code_type(levels: int) -> type[np.signedinteger[Any]]:
    """The narrowest type that holds the codes of so many levels."""
    return np.int16 if levels < 2**15 else np.int32 if levels < 2**31 else np.int64


@compiled(fastmath={"contract"}, inline="always")
def _add_scaled(target: Floats, to: int, source: Floats, at: int, count: int, by: float) -> None:
    # Unsigned indices cannot wrap around, which lets the loop vectorise.
    for i in range(count):
        target[np.uint64(to + i)] += by * source[np.uint64(at + i)]


@compiled(fastmath={"contract"})
def _spread(
    codes: Integers,
    weights: Floats,
    first_row: Integers,
    rows: Integers,
    bands: Floats,
    shape: Integers,
    sums: Floats,
) -> None:
    """Add each source along the last axis, and a partial sum along the axis before it whenever
    the next source has another level there. A level's row holds its start, its stop, and where
    in `bands` its node 0 would be.
    """
    last, count = len(shape) - 1, len(weights)
    width = shape[last]
    # Each partial sum is a matrix `width` wide, of which a rectangle is in use.
    height, base = np.empty(last + 1, np.int64), np.empty(last + 1, np.int64)
    used = np.empty((last + 1, 4), np.int64)
    height[last], base[0] = 1, 0
    for a in range(last - 1, -1, -1):
        height[a] = height[a + 1] * shape[a]
    for a in range(last + 1):
        used[a, 0], used[a, 1], used[a, 2], used[a, 3] = height[a], 0, width, 0
        if a:
            base[a] = base[a - 1] + height[a - 1] * width
    left, right = width, 0
    for i in range(count):
        row = first_row[last] + codes[last, i]
        start, stop = rows[0, row], rows[1, row]
        if start < stop:
            at = rows[2, row] + start
            _add_scaled(sums, base[last] + start, bands, at, stop - start, weights[i])
            left, right = min(left, start), max(right, stop)
        shared = 0
        while i + 1 < count and shared < last and codes[shared, i] == codes[shared, i + 1]:
            shared += 1
        if shared == last:
            continue
        used[last, 0], used[last, 1], used[last, 2], used[last, 3] = 0, 1, left, right
        for a in range(last, shared, -1):
            top, bottom, left, right = used[a, 0], used[a, 1], used[a, 2], used[a, 3]
            row = first_row[a - 1] + codes[a - 1, i]
            start, stop = rows[0, row], rows[1, row]
            for line in range(top, bottom):
                at = base[a] + line * width + left
                for node in range(start, stop):
                    to = base[a - 1] + (node * height[a] + line) * width + left
                    _add_scaled(sums, to, sums, at, right - left, bands[rows[2, row] + node])
                for j in range(right - left):
                    sums[np.uint64(at + j)] = 0.0
            if start < stop and left < right:
                used[a - 1, 0] = min(used[a - 1, 0], start * height[a] + top)
                used[a - 1, 1] = max(used[a - 1, 1], (stop - 1) * height[a] + bottom)
                used[a - 1, 2] = min(used[a - 1, 2], left)
                used[a - 1, 3] = max(used[a - 1, 3], right)
            used[a, 0], used[a, 1], used[a, 2], used[a, 3] = height[a], 0, width, 0
        left, right = width, 0
