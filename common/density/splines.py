"""Tables of cubic B-spline coefficients in up to three dimensions."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from dkde.common.arrays import Floats
from dkde.common.compiled import compiled
from dkde.common.density.density import frozen
from dkde.common.summaries import cubic
from dkde.common.threads import CORES, parallel_map, slices

Function = Callable[[Floats], Floats]

_TASK_POINTS = 2**16  # fewer are not worth another thread
_BATCH = 256  # points whose places stay in the fastest cache


class SplineTable:
    """Coefficient i of an axis lies at origin + i·step.

    The table answers between `low` and `high`, with the value at its edge where that is nearer,
    and never with less than `least`. It does not answer near a coefficient that is NaN.
    """

    def __init__(
        self,
        coefficients: Floats,
        origin: Floats,
        step: Floats,
        low: Floats | float = -np.inf,
        high: Floats | float = np.inf,
        least: float = 0.0,
    ) -> None:
        self._coefficients = frozen(coefficients.ravel())
        self._frame = np.empty((coefficients.ndim, 5))
        for column, values in enumerate((origin, 1 / step, low, high, coefficients.shape)):
            self._frame[:, column] = values
        self._least = least
        self.is_complete = bool(np.isinf(self._frame[:, 2:4]).all())

    def __call__(self, points: Floats) -> Floats:
        """The values, with NaN where the table does not answer."""
        table, points = (self._coefficients, self._frame, self._least), frozen(points)
        out = np.empty(len(points))
        if len(points) <= _TASK_POINTS:
            _look_up(*table, points, out)
        else:
            parts = slices(len(points), max(_TASK_POINTS, len(points) // (2 * CORES) + 1))
            list(parallel_map(lambda part: _look_up(*table, points[part], out[part]), parts))
        return out


@dataclass(frozen=True)
class Work:
    """What it takes to build some tables."""

    nodes: float  # coefficients to fill
    products: float = 0.0  # multiplications in adding the kernels to them
    sums: float = 0.0  # nodes that need a direct sum


# For each stage, first its `Work`. Only when asked for more is that done, and any tables yielded.
Stages = Iterator[Work | Function]


class TableSeries:
    """The tables of one function, which are built in stages. The first that answers is used."""

    def __init__(self, stages: Stages) -> None:
        self.built: list[Function] = []
        self.next_work: Work | None = None  # None when there is no more to build
        self._stages, self._building = stages, threading.Lock()
        self.build_next()

    def __call__(self, points: Floats) -> Floats:
        """The values, with NaN where no table that is built answers."""
        values = self.built[0](points) if self.built else np.full(len(points), np.nan)
        for table in self.built[1:]:
            filled(values, points, table)
        return values

    def build_next(self) -> bool:
        """Build one stage. Returns False at once if another thread is building."""
        # A thread of the pool must not wait for a builder, which may be waiting for the pool.
        if not self._building.acquire(blocking=False):
            return False
        try:
            while callable(item := next(self._stages, None)):
                self.built.append(item)
            self.next_work = item
        finally:
            self._building.release()
        return True


def filled(values: Floats, points: Floats, otherwise: Function) -> Floats:
    """Replace each NaN among the values at some points, in place, by `otherwise` there."""
    rest = np.flatnonzero(np.isnan(values))
    if len(rest):
        values[rest] = otherwise(points.take(rest, axis=0))
    return values


def integral(values: Floats, origin: Floats, step: Floats) -> SplineTable:
    """The cdf of a density that has these values on a grid which resolves and holds it."""
    values = np.pad(values, 4)
    for a in range(values.ndim):
        np.cumsum(values, axis=a, out=values)
    # The sum up to a node is the integral up to half a step on, but for 1/24 of its second
    # difference.
    sharpen(values, 1 / 6 - 1 / 24)
    return SplineTable(values / values.flat[-1], origin - 3.5 * step, step)


def sharpen(values: Floats, by: float = 1 / 6) -> None:
    """Take out of `values`, in place, the blur that a spline adds along each axis."""
    before = np.empty(values.shape)
    for a in range(values.ndim):
        before[...] = values
        _sharpen(_lines(before, a), math.prod(values.shape[a + 1 :]), by, _lines(values, a))


def differences(values: Floats, fourth: float, second: float = 0.0) -> Floats:
    """At each node, these multiples of the sizes of its fourth and second central differences.

    They are summed over the axes, leaving out any on which the node is within two of an end.
    """
    sizes = np.zeros(values.shape)
    for a in range(values.ndim):
        stride = math.prod(values.shape[a + 1 :])
        _add_differences(_lines(values, a), stride, fourth, second, _lines(sizes, a))
    return sizes


def _lines(values: Floats, axis: int) -> Floats:
    """A view with one line for each combination of the axes before this one."""
    assert values.flags.c_contiguous
    return values.reshape(math.prod(values.shape[:axis]), -1)


@compiled()
def _sharpen(before: Floats, stride: int, by: float, after: Floats) -> None:
    for line in range(len(before)):
        for i in range(before.shape[1] - 2 * stride):
            left, right = before[line, i], before[line, np.uint64(i + 2 * stride)]
            at = np.uint64(i + stride)
            after[line, at] -= by * ((right - before[line, at]) - (before[line, at] - left))


@compiled()
def _add_differences(
    values: Floats, stride: int, fourth: float, second: float, sizes: Floats
) -> None:
    for line in range(len(values)):
        for i in range(values.shape[1] - 4 * stride):
            at = np.uint64(i + 2 * stride)
            near = values[line, np.uint64(i + stride)] + values[line, np.uint64(i + 3 * stride)]
            far = values[line, i] + values[line, np.uint64(i + 4 * stride)]
            sizes[line, at] += fourth * abs(far - 4 * near + 6 * values[line, at])
            sizes[line, at] += second * abs(near - 2 * values[line, at])


@intrinsic  # type: ignore[untyped-decorator]
def _patch(_: Any, values: Any, corner: Any, strides: Any, fractions: Any) -> Any:
    """The spline over the 4ᵈ coefficients from `corner`, the last axis's four in one vector."""

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(values)(context, code, arguments[0]).data
        steps, places = (cgutils.unpack_tuple(code, each) for each in arguments[2:])
        bases = [cubic.weights_at(code, t) for t in places]

        def line(at: Any, axis: int) -> Any:
            if axis == len(steps):
                return code.load(cubic.four_at(code, data, at), align=8)
            terms = []
            for i in range(4):
                weight = cubic.lanes(code, bases[axis], i, i, i, i)
                terms.append(code.fmul(line(at, axis + 1), weight, flags=cubic.FUSED))
                at = code.add(at, steps[axis])
            return reduce(partial(code.fadd, flags=cubic.FUSED), terms)

        total = code.fmul(line(arguments[1], 0), bases[-1])
        for order in (2, 3, 0, 1), (1, 0, 3, 2):
            total = code.fadd(total, cubic.lanes(code, total, *order))
        return code.extract_element(total, cubic.LANE(0))

    return types.float64(values, corner, strides, fractions), generate


@compiled(fastmath={"contract"})
def _look_up(values: Floats, frame: Floats, least: float, points: Floats, out: Floats) -> None:
    """Locate a batch of points and then read their coefficients, so that the reads overlap."""
    dimensions, batch = len(frame), min(len(points), _BATCH) + 1
    corners, t = np.empty(batch, np.int64), np.empty((dimensions, batch))
    line = int(frame[-1, 4])
    plane = line * int(frame[dimensions // 2, 4])
    for first in range(0, len(points), batch):
        count = min(batch, len(points) - first)
        for a in range(dimensions):
            origin, scale, low, high = frame[a, 0], frame[a, 1], frame[a, 2], frame[a, 3]
            size, end = int(frame[a, 4]), frame[a, 4] - 3.000001
            for i in range(count):
                t[a, i] = points[np.uint64(first + i), a]
            for i in range(count):
                x = t[a, i]
                place = (x - origin) * scale - 1
                place = place if place > 0 else 0.0
                place = place if place < end else end
                corners[i] = (corners[i] * size if a else 0) + int(place)
                t[a, i] = place - np.floor(place) if (low <= x) & (x <= high) else np.nan
        for i in range(count):
            if dimensions == 1:
                t[0, i] = _patch(values, corners[i], (), (t[0, i],))
            elif dimensions == 2:
                t[0, i] = _patch(values, corners[i], (line,), (t[0, i], t[1, i]))
            else:
                t[0, i] = _patch(values, corners[i], (plane, line), (t[0, i], t[1, i], t[2, i]))
        for i in range(count):
            out[np.uint64(first + i)] = least if t[0, i] < least else t[0, i]
