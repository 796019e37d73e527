"""Tables of cubic B-spline coefficients in up to three dimensions."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.compiled import compiled
from dkde.common.density.density import frozen
from dkde.common.threads import parallel_map, slices

Function = Callable[[Floats], Floats]

_TASK_POINTS = 2**16
# Rough times in seconds. They decide only when a table is built.
_CALL, _POINT = 1e-4, 2e-6


class Table:
    """Coefficient i of an axis lies at origin + i·step.

    The table answers between `low` and `high`, with the value at its edge where that is nearer,
    and never with less than `least`.
    """

    def __init__(
        self,
        coefficients: Floats,
        origin: Floats,
        step: Floats,
        low: Floats,
        high: Floats,
        least: float = 0.0,
    ) -> None:
        self._coefficients = frozen(coefficients.ravel())
        self._frame = np.stack([origin, 1 / step, low, high, coefficients.shape], axis=1)
        self._least = least

    @property
    def peak(self) -> float:
        return float(self._coefficients.max())

    def look_up(self, points: Floats) -> tuple[Floats, int]:
        """The values, and how many of them are NaN because the table does not answer there."""
        table, points = (self._coefficients, self._frame, self._least), frozen(points)
        out = np.empty(len(points))
        if len(points) <= _TASK_POINTS:
            return out, _look_up(*table, points, out)
        parts = slices(len(points), max(_TASK_POINTS, len(points) // 8 + 1))
        return out, sum(parallel_map(lambda part: _look_up(*table, points[part], out[part]), parts))


class Tabulated:
    """A function that is computed directly until that has cost as much as tables of it would."""

    def __init__(self, build: Callable[[], Sequence[Table]], seconds: float) -> None:
        self._build, self._unpaid = build, seconds
        self._tables: Sequence[Table] | None = None
        self._building = threading.Lock()

    def tables(self, count: int) -> Sequence[Table]:
        """The tables, if there are any once `count` more points are asked for."""
        if self._tables is None:
            self._unpaid -= _CALL + _POINT * count
            # A thread of the pool must not wait for a builder, which may be waiting for the pool.
            if self._unpaid <= 0 and self._building.acquire(blocking=False):
                try:
                    self._tables = self._tables or self._build()
                finally:
                    self._building.release()
        return self._tables or ()


def look_up(tables: Sequence[Table], points: Floats, otherwise: Function) -> Floats:
    """Each point's value in the first table that answers there."""
    if not tables:
        return otherwise(points)
    values, missing = tables[0].look_up(points)
    if missing:
        rest = np.flatnonzero(np.isnan(values))
        values[rest] = look_up(tables[1:], points.take(rest, axis=0), otherwise)
    return values


@compiled(fastmath={"contract"})
def _basis(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return (
        s * s * s * (1 / 6),
        t * t * (t / 2 - 1) + 2 / 3,
        s * s * (s / 2 - 1) + 2 / 3,
        t * t * t * (1 / 6),
    )


@compiled(fastmath={"contract"})
def _dot(values: Floats, at: int, basis: tuple[float, float, float, float]) -> float:
    first = values[np.uint64(at)] * basis[0] + values[np.uint64(at + 1)] * basis[1]
    return first + values[np.uint64(at + 2)] * basis[2] + values[np.uint64(at + 3)] * basis[3]


@compiled(fastmath={"contract"})
def _look_up(values: Floats, frame: Floats, least: float, points: Floats, out: Floats) -> int:
    """Locate a batch of points and then read their coefficients, so that the reads overlap."""
    dimensions, missing, batch = len(frame), 0, min(len(points), 256) + 1
    corners, fractions = np.empty(batch, np.int64), np.empty((dimensions, batch))
    line = int(frame[-1, 4])
    plane = line * int(frame[dimensions // 2, 4])
    for first in range(0, len(points), batch):
        count = min(batch, len(points) - first)
        for i in range(count):
            corners[i], out[np.uint64(first + i)] = 0, 0.0
        for a in range(dimensions):
            origin, scale, low, high = frame[a, 0], frame[a, 1], frame[a, 2], frame[a, 3]
            size, end = int(frame[a, 4]), frame[a, 4] - 3.000001
            for i in range(count):
                x = points[np.uint64(first + i), a]
                t = (x - origin) * scale - 1
                t = t if t > 0 else 0.0
                t = t if t < end else end
                whole = np.floor(t)
                corners[i] = corners[i] * size + int(whole)
                fractions[a, i] = t - whole if (low <= x) & (x <= high) else np.nan
        for i in range(count):
            at, along = corners[i], _basis(fractions[dimensions - 1, i])
            if dimensions == 1:
                value = _dot(values, at, along)
            elif dimensions == 2:
                b0, b1, b2, b3 = _basis(fractions[0, i])
                value = b0 * _dot(values, at, along) + b1 * _dot(values, at + line, along)
                value += b2 * _dot(values, at + 2 * line, along)
                value += b3 * _dot(values, at + 3 * line, along)
            else:
                value, across = 0.0, _basis(fractions[1, i])
                for j, outer in enumerate(_basis(fractions[0, i])):
                    for k, inner in enumerate(across):
                        value += outer * inner * _dot(values, at + j * plane + k * line, along)
            missing += value != value
            out[np.uint64(first + i)] = least if value < least else value
    return missing
