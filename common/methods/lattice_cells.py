"""Rows rounded to a lattice, as sorted keys.

A key interleaves the bits of a cell's indices, from the coarsest to the finest. So cells that are
near in order are near in space, and the first bits of a key name the larger cell around it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats, Integers
from dkde.common.compiled import compiled
from dkde.common.errors import expect
from dkde.common.methods.entropy_coding import WORD, words_for
from dkde.common.summaries.summary import Rows, Summary
from dkde.common.threads import parallel_map, slices

# Indices count steps as far as this, and beyond it count the floating-point numbers themselves.
_FAR = 2**61
_FAR_BITS = int(np.float64(_FAR).view(np.int64))
# Indices that stay in the cache, and rows that are worth a call.
_BLOCK_VALUES, _LEAST_BLOCK = 2**16, 512


@dataclass(frozen=True)
class Mesh:
    """The multiples of a step on each axis, from `low` to `high`.

    Each step is a power of two, so rounding is exact at any offset and whole numbers stay whole.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    step: tuple[float, ...]
    bandwidth: tuple[float, ...]

    def __post_init__(self) -> None:
        axes = list(zip(self.low, self.high, self.step, self.bandwidth, strict=False))
        expect(
            {len(self.low), len(self.high), len(self.step), len(self.bandwidth)} == {len(axes)}
            and 0 < len(axes) <= limits.DIMENSIONS
            and all(
                math.frexp(step)[0] == 0.5
                and -math.inf < low / step <= high / step < math.inf
                and 0 < width < math.inf
                for low, high, step, width in axes
            ),
            "a lattice's description is not valid",
        )

    @cached_property
    def levels(self) -> Integers:
        """(2, depth): the axis, and the bit of its index, that each bit of a key holds."""
        first, last = self._ends.T.tolist()
        bits = [
            (-math.ldexp(self.step[axis] / self.bandwidth[axis], bit), axis, bit)
            for axis in range(len(first))
            for bit in range((last[axis] - first[axis]).bit_length())
        ]
        return np.array([level[1:] for level in sorted(bits)], np.int64).reshape(-1, 2).T.copy()

    @property
    def depth(self) -> int:
        """The number of bits in a key."""
        return self.levels.shape[1]

    def keys(self, values: Floats) -> Integers:
        """The key of each row's cell, as (words, n). A row past the mesh counts as on its edge."""
        keys = np.zeros((words_for(self.depth), len(values)), np.int64)
        places = key_places(np.arange(self.depth))

        def fill(part: slice) -> None:
            indices = self._indices(values[part].T)
            np.clip(indices, self._ends[:, :1], self._ends[:, 1:], out=indices)
            indices -= self._ends[:, :1]
            keys[:, part] = move_bits(indices, self.levels, places, len(keys))

        list(parallel_map(fill, slices(len(values), self._block)))
        return keys

    def points(self, keys: Integers, levels: Integers) -> Floats:
        """The first corner of each cell, as (m, d), from keys that hold only these levels."""
        points = np.empty((keys.shape[1], len(self.step)), order="F")
        places, targets = key_places(np.arange(len(levels))), self.levels.take(levels, axis=1)

        def fill(part: slice) -> None:
            indices = move_bits(keys[:, part], places, targets, len(self.step))
            indices += self._ends[:, :1]
            steps = indices.astype(np.float64)
            if self._is_far:
                indices = np.clip(indices, self._ends[:, :1], self._ends[:, 1:])
                far = np.abs(indices) > _FAR
                sizes = (np.abs(indices[far]) + (_FAR_BITS - _FAR)).view(np.float64)
                steps[far] = np.copysign(sizes, steps[far])
            np.multiply(steps.T, self.step, out=points[part])

        list(parallel_map(fill, slices(len(points), self._block)))
        return points

    @property
    def _block(self) -> int:
        return max(_BLOCK_VALUES // len(self.step), _LEAST_BLOCK)

    @cached_property
    def _is_far(self) -> bool:
        return bool((np.abs((self.low, self.high)) / self.step).max() > _FAR)

    @cached_property
    def _ends(self) -> Integers:
        return self._indices(np.transpose((self.low, self.high)))

    def _indices(self, columns: Floats) -> Integers:
        with np.errstate(invalid="ignore", over="ignore"):
            steps = np.divide(columns, np.reshape(self.step, (-1, 1)), order="C")
            indices = np.rint(steps, out=steps).astype(np.int64)
        if self._is_far:
            far = np.abs(steps) > _FAR
            sizes = np.abs(steps[far]).view(np.int64) - (_FAR_BITS - _FAR)
            indices[far] = np.where(steps[far] < 0, -sizes, sizes)
        return indices


@dataclass(frozen=True)
class Cells(Summary):
    """The occupied cells, in order."""

    keys: Integers  # (words, m)
    weights: Floats
    rows: int

    @classmethod
    def of(cls, rows: Rows, mesh: Mesh) -> Self:
        """Round the rows to the mesh."""
        rows.expect_dimensions(len(mesh.step))
        return cls.gather(mesh.keys(rows.values), rows.weights, rows.count)

    @classmethod
    def gather(cls, keys: Integers, weights: Floats | None, rows: int, runs: bool = False) -> Self:
        """Sort keys, which may be a few sorted `runs`, and add up the weights of equal ones."""
        if weights is None and len(keys) == 1:
            keys = np.sort(keys)
        else:
            order = _order(keys, runs)
            keys, weights = keys.take(order, axis=1), None if weights is None else weights[order]
        is_new = np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0))
        if weights is None:
            firsts = np.flatnonzero(is_new)
            keys, weights = keys.take(firsts, axis=1), np.diff(firsts, append=float(len(is_new)))
        elif not is_new.all():
            keys = keys.compress(is_new, axis=1)
            weights = np.bincount(is_new.cumsum(), weights)[1:].astype(np.float64, copy=False)
        advice = "set a budget, or a larger tolerance"
        limits.require("bytes of cells", keys.nbytes + weights.nbytes, limits.MESSAGE_BYTES, advice)
        return cls(keys, weights, rows)

    @property
    def are_counts(self) -> bool:
        """True if the weights are whole numbers, small enough to be coded as counts."""
        return bool(self.weights.sum() < 2**40 and (self.weights == np.rint(self.weights)).all())

    def merge(self, other: Self) -> Self:
        keys = np.concatenate((self.keys, other.keys), axis=1)
        weights = np.concatenate((self.weights, other.weights))
        return self.gather(keys, weights, self.rows + other.rows, runs=True)


def key_places(levels: Integers) -> Integers:
    """(2, n): the word and the bit of a key in which each of these levels lies."""
    return np.array((levels // WORD, WORD - 1 - levels % WORD))


def move_bits(source: Integers, taken: Integers, placed: Integers, lines: int) -> Integers:
    """A new array of `lines`, with each (line, bit) in `taken` copied to the one in `placed`."""
    target = np.zeros((lines, source.shape[1]), np.int64)
    _move_bits(np.ascontiguousarray(source), taken, placed, target)
    return target


def _order(keys: Integers, runs: bool) -> Integers:
    """The order that sorts the keys. The later words are used only for ties, which is faster."""
    order = np.argsort(keys[0], stable=runs)
    if len(keys) > 1:
        equal = np.diff(keys[0, order]) == 0
        tied = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
        # As strings of bytes, keys are compared only as far as they agree.
        words = np.ascontiguousarray(keys[:, order[tied]].T, ">i8")
        order[tied] = order[tied][words.view(f"S{8 * len(keys)}")[:, 0].argsort(stable=True)]
    return order


@compiled()
def _move_bits(source: Integers, taken: Integers, placed: Integers, target: Integers) -> None:
    for start in range(0, source.shape[1], 512):
        for k in range(taken.shape[1]):
            old, new = source[taken[0, k], start : start + 512], target[placed[0, k], start:]
            down, up = taken[1, k], placed[1, k]
            for i in range(len(old)):
                new[i] |= (old[i] >> down & 1) << up
