"""Sorting points into the leaves of a k-d tree.

Every pass reads the points in their given order, which is several times faster than following a
permutation through memory.
"""

import math

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats, Integers
from dkde.common.compiled import compiled
from dkde.common.density.density import frozen

# About so many of a part's points choose the axis on which it is halved.
_PROBES = 32


@np.errstate(over="ignore", invalid="ignore")
def kd_slots(columns: Floats, bandwidth: Floats, depth: int, size: int) -> Integers:
    """Where each of (d, n) points goes among 2^depth leaves of one size, which lie end to end.

    Each part is halved where it is widest. The leaves are filled with copies: entry i is for point
    i % n. Within a leaf the points keep their order. Every processor gives the same result.
    """
    keys, parts = np.empty(size << depth, np.int64), np.zeros(size << depth, np.uint32)
    grouped = np.empty_like(keys)
    middle = np.nan_to_num(np.median(columns[:, :: 1 + columns.shape[1] // 255], axis=1))
    columns, bandwidth = frozen(columns), frozen(bandwidth)
    for level in range(depth):
        lines = grouped.reshape(2**level, -1)
        _write_keys(columns, middle, bandwidth, parts, keys, lines)
        half = lines.shape[1] // 2
        lines.partition(half, axis=1)
        _halve(parts, keys, lines[:, half].copy())
    _number(parts, np.arange(0, len(keys), size), keys)
    return keys


def neighbours_together(points: Floats, bandwidth: Floats, size: int) -> Integers:
    """An order of (m, d) points in which each run of about `size` lies close together."""
    depth = int(math.log2(max(len(points) / size, 1))) + 1
    slots = kd_slots(points.T, bandwidth, depth, math.ceil(len(points) / 2**depth))
    return np.argsort(slots[: len(points)])


@compiled()
def _write_keys(
    columns: Floats,
    middle: Floats,
    bandwidth: Floats,
    parts: NDArray[np.uint32],
    keys: Integers,
    lines: Integers,
) -> None:
    """Give each point a key that sorts it along its part's widest axis, and list them by part."""
    (dimensions, count), (lines_count, size) = columns.shape, lines.shape
    sums = np.zeros((lines_count, 3, dimensions))
    for i in range(0, count, max(1, size // _PROBES) | 1):
        for a in range(dimensions):
            x = (columns[a, i] - middle[a]) / bandwidth[a]
            sums[parts[i], 0, a] += 1
            sums[parts[i], 1, a] += x
            sums[parts[i], 2, a] += x * x
    widest, filled = np.zeros(lines_count, np.uint32), np.zeros(lines_count, np.uint32)
    for part in range(lines_count):
        most = 0.0
        for a in range(dimensions):
            spread = sums[part, 0, a] * sums[part, 2, a] - sums[part, 1, a] ** 2
            if spread > most:
                widest[part], most = a, spread
    # The position takes the lowest bits, so that ties are divided too.
    mask, source = 1, 0
    while mask < len(keys):
        mask += mask + 1
    for i in range(len(keys)):
        part = parts[i]
        a = widest[part]
        bits = np.float64(columns[a, np.uint64(source)] - middle[a]).view(np.int64)
        keys[i] = lines[part, filled[part]] = (bits ^ ((bits >> 63) & (2**63 - 1))) & ~mask | i
        filled[part] += 1
        source = source + 1 if source + 1 < count else 0


@compiled()
def _halve(parts: NDArray[np.uint32], keys: Integers, medians: Integers) -> None:
    for i in range(len(parts)):
        parts[i] = 2 * parts[i] + (keys[i] >= medians[parts[i]])


@compiled()
def _number(parts: NDArray[np.uint32], starts: Integers, slots: Integers) -> None:
    for i in range(len(parts)):
        slots[i] = starts[parts[i]]
        starts[parts[i]] += 1
