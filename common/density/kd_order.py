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
    columns = frozen(columns)
    for level in range(depth):
        lines = grouped.reshape(2**level, -1)
        probes = slice(0, columns.shape[1], lines.shape[1] // _PROBES | 1)
        places = (columns[:, probes] - middle[:, None]) / bandwidth[:, None]
        widest = _widest_axes(places, parts[probes], len(lines))
        _write_keys(columns, middle, widest, parts, keys, lines, np.zeros_like(widest))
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


def _widest_axes(places: Floats, parts: NDArray[np.uint32], count: int) -> NDArray[np.uint32]:
    """For each of `count` parts, the axis on which its share of the (d, m) places varies most."""
    cells = (parts + count * np.arange(len(places))[:, None]).ravel()
    sums, squares = (
        np.bincount(cells, values.ravel(), count * len(places)).reshape(-1, count)
        for values in (places, np.square(places))
    )
    spreads = np.bincount(parts, minlength=count) * squares - np.square(sums)
    return np.asarray(spreads.argmax(axis=0), np.uint32)


@compiled()
def _write_keys(
    columns: Floats,
    middle: Floats,
    widest: NDArray[np.uint32],
    parts: NDArray[np.uint32],
    keys: Integers,
    lines: Integers,
    filled: NDArray[np.uint32],
) -> None:
    """Give each point a key that sorts it along its part's widest axis, and list them by part."""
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
        source = source + 1 if source + 1 < columns.shape[1] else 0


@compiled()
def _halve(parts: NDArray[np.uint32], keys: Integers, medians: Integers) -> None:
    for i in range(len(parts)):
        parts[i] = 2 * parts[i] + (keys[i] >= medians[parts[i]])


@compiled()
def _number(parts: NDArray[np.uint32], starts: Integers, slots: Integers) -> None:
    for i in range(len(parts)):
        slots[i] = starts[parts[i]]
        starts[parts[i]] += 1
