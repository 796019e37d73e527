"""Spreading each row's weight over the nodes around it.

The rows near the middle of a batch go into a dense window of the grid. The others are sorted by
cell, so a distant row costs only its own nodes. The result is the same either way.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from dkde.common import memory
from dkde.common.arrays import Flags, Floats, Integers
from dkde.common.compiled import compiled
from dkde.common.summaries import cubic
from dkde.common.summaries.bins import Bins
from dkde.common.summaries.cubic import PIECES
from dkde.common.summaries.grid import Grid
from dkde.common.summaries.summary import Rows, merge_all
from dkde.common.threads import slices

# The nodes that a row touches on each axis.
LINEAR, CUBIC = 2, 4

_WINDOW_NODES = 2**24  # 128 MB
_SORTED_NODES = 2**22  # of the other rows' stencils, at one time
# Clearing and scanning this many nodes of a window costs as much as sorting one run.
_NODES_PER_RUN = 64
_BLOCK = 512  # rows whose places stay in the fastest cache
_PURPOSE = "bin its rows"


@np.errstate(over="ignore", invalid="ignore")
def spread(rows: Rows, grid: Grid, stencil: int) -> Bins:
    """Bin rows with `LINEAR` or `CUBIC` weights. A row past the grid counts as on its edge."""
    rows.expect_dimensions(len(grid.shape))
    corner, shape = _window(rows.values, grid, stencil)
    memory.require(12 * math.prod(shape), _PURPOSE)
    window, outside = np.zeros(math.prod(shape)), np.empty(len(rows.values), np.bool_)
    weights = np.empty(0) if rows.weights is None else rows.weights
    first = np.add(grid.first, corner) + (stencil // 2 - 1)
    geometry = np.array((grid.origin, grid.cell, first, shape), np.float64)
    left = _fill_window(rows.values, weights, geometry, stencil, rows.quantum, window, outside)
    starts, lengths, occupied = _occupied_runs(window, shape[-1])
    if shape != grid.shape:
        indices = np.add(np.unravel_index(starts, shape), np.reshape(corner, (-1, 1)))
        starts = _strides(grid.shape) @ indices
    bins = Bins(starts, lengths, occupied)
    if not left:
        return bins
    rest = _spread_sorted(rows, np.flatnonzero(outside), grid, stencil)
    return merge_all((bins, *rest), Bins.merge) or bins


def _window(values: Floats, grid: Grid, stencil: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The first node and the shape of a part of the grid around the rows' median."""
    count, d = values.shape
    nodes = min(_WINDOW_NODES, _NODES_PER_RUN * count * stencil ** (d - 1))
    if grid.size <= nodes:
        return (0,) * d, grid.shape
    shape = list(grid.shape)
    for done, axis in enumerate(np.argsort(shape)):
        shape[axis] = min(shape[axis], max(1, int(nodes ** (1 / (d - done)))))
        nodes //= shape[axis]
    middle = np.median(values[:: max(1, count // 256)], axis=0)
    node = np.nan_to_num((middle - grid.origin) / grid.cell - grid.first)
    corner = [
        min(max(int(at) - size // 2, 0), whole - size)
        for at, size, whole in zip(node, shape, grid.shape, strict=True)
    ]
    return tuple(corner), tuple(shape)


def _spread_sorted(rows: Rows, chosen: Integers, grid: Grid, stencil: int) -> Iterator[Bins]:
    """Bin the `chosen` rows by sorting them by cell, which needs no dense window."""
    d = len(grid.shape)
    strides, lead = _strides(grid.shape), stencil // 2 - 1
    run_offsets = strides @ np.indices((stencil,) * (d - 1) + (1,)).reshape(d, -1)
    first = np.array(grid.first) + lead
    last = first + grid.shape - stencil
    for part in slices(len(chosen), max(1, _SORTED_NODES // stencil**d)):
        position = (rows.values[chosen[part]] - grid.origin) * (1 / np.array(grid.cell))
        np.nan_to_num(position, copy=False)
        cell = np.clip(np.floor(position), first, last)
        fractions = np.ascontiguousarray(np.clip(position - cell, 0, 1).T)
        index = np.clip(cell.astype(np.int64), first, last) - first
        cells, member = np.unique(index @ strides, return_inverse=True)
        weights = np.ones(len(member)) if rows.weights is None else rows.weights[chosen[part]]
        memory.require(32 * len(cells) * stencil**d, _PURPOSE)
        stencils = np.zeros(len(cells) * stencil**d)
        own_strides = _strides((stencil,) * d)
        _spread(
            fractions, member * stencil**d, weights, own_strides, stencil, rows.quantum, stencils
        )
        # Rounding can take a weight at the very end of a spline just below zero.
        np.maximum(stencils, 0, out=stencils)
        starts = (cells + run_offsets[:, None]).T.ravel()
        yield Bins.add_runs(starts, np.full(len(starts), stencil), stencils)


def _strides(shape: tuple[int, ...]) -> Integers:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


@intrinsic  # type: ignore[untyped-decorator]
def _add_cubic(context: Any, nodes: Any, at: Any, scale: Any, t: Any) -> Any:
    """nodes[at : at + 4] += scale · B(t), as one vector operation."""

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        array, index, factor, fraction = arguments
        data = context.make_array(signature.args[0])(context, code, array).data
        pointer, weights = cubic.four_at(code, data, index), cubic.weights_at(code, fraction)
        old = code.load(pointer, align=8)
        new = cubic.multiply_add(code, weights, cubic.fourfold(code, factor), old)
        code.store(new, pointer, align=8)

    return types.void(nodes, types.int64, types.float64, types.float64), generate


@compiled(inline="always")
def _cubic(t: float, node: int) -> float:
    return ((PIECES[0, node] * t + PIECES[1, node]) * t + PIECES[2, node]) * t + PIECES[3, node]


@compiled(fastmath={"contract"})
def _spread_in_quanta(
    fractions: Floats, places: Integers, weights: Floats, stride: int, quantum: float, nodes: Floats
) -> None:
    """`_spread` for cubic weights in two columns, in a form that vectorises."""
    for i in range(len(places)):
        if places[i] >= 0:
            weight, s, t = weights[i] / quantum, fractions[0, i], fractions[1, i]
            last = _cubic(t, 0), _cubic(t, 1), _cubic(t, 2), _cubic(t, 3)
            for j in range(CUBIC):
                at, share = places[i] + j * stride, weight * _cubic(s, j)
                for k in range(CUBIC):
                    nodes[np.uint64(at + k)] += np.rint(share * last[k]) * quantum


@compiled(fastmath={"contract"})
def _spread(
    fractions: Floats,
    places: Integers,
    weights: Floats,
    strides: Integers,
    stencil: int,
    quantum: float,
    nodes: Floats,
) -> None:
    """Add each row's stencil at its place, unless that is negative."""
    d = len(strides)
    if stencil == CUBIC and d == 2 and quantum:
        _spread_in_quanta(fractions, places, weights, strides[0], quantum, nodes)
        return
    if stencil == CUBIC and d <= 2 and not quantum:
        stride = strides[0]
        for i in range(len(places)):
            if places[i] >= 0 and d == 1:
                _add_cubic(nodes, places[i], weights[i], fractions[0, i])
            elif places[i] >= 0:
                at, weight, s, t = places[i], weights[i], fractions[0, i], fractions[1, i]
                for k in range(CUBIC):
                    _add_cubic(nodes, at + k * stride, weight * _cubic(s, k), t)
        return
    runs = stencil ** (d - 1)
    offsets, shares = np.zeros(runs, np.int64), np.empty(runs)
    last, per_quantum = np.empty(stencil), 1 / quantum
    for run in range(runs):
        for a in range(d - 1):
            offsets[run] += run // stencil**a % stencil * strides[a]
    for i in range(len(places)):
        if places[i] < 0:
            continue
        shares[0], filled = weights[i], 1
        for a in range(d - 1):
            t = fractions[a, i]
            for k in range(stencil - 1, -1, -1):
                share = _cubic(t, k) if stencil == CUBIC else (t if k else 1 - t)
                for run in range(filled):
                    shares[np.uint64(k * filled + run)] = shares[run] * share
            filled *= stencil
        t = fractions[d - 1, i]
        if quantum:
            for k in range(stencil):
                last[k] = (_cubic(t, k) if stencil == CUBIC else (t if k else 1 - t)) * per_quantum
            for run in range(runs):
                at, share = places[i] + offsets[run], shares[run]
                for k in range(stencil):
                    nodes[np.uint64(at + k)] += np.rint(share * last[k]) * quantum
            continue
        for run in range(runs):
            at = places[i] + offsets[run]
            if stencil == CUBIC:
                _add_cubic(nodes, at, shares[run], t)
            else:
                nodes[np.uint64(at)] += shares[run] * (1 - t)
                nodes[np.uint64(at + 1)] += shares[run] * t


@compiled()
def _fill_window(
    values: Floats,
    weights: Floats,
    geometry: Floats,
    stencil: int,
    quantum: float,
    nodes: Floats,
    outside: Flags,
) -> int:
    """Bin the rows that lie within the window, and mark and count the others."""
    count, d = values.shape
    origin, cell, first, shape = geometry[0], geometry[1], geometry[2], geometry[3]
    strides = np.ones(d, np.int64)
    for a in range(d - 1, 0, -1):
        strides[a - 1] = strides[a] * shape[a]
    # On a short axis the stencils of nearby rows overlap, and each addition would wait for the
    # last. So each cell gets four sums of its own.
    apart = d == 1 and stencil == CUBIC and CUBIC * len(nodes) < count
    sums = np.zeros(CUBIC * len(nodes)) if apart else nodes
    strides[-1] = CUBIC if apart else 1
    fractions, offsets = np.empty((d, _BLOCK)), np.empty(_BLOCK)
    places, block_weights, left = np.empty(_BLOCK, np.int64), np.ones(_BLOCK), 0
    for start in range(0, count, _BLOCK):
        size = min(_BLOCK, count - start)
        offsets[:] = 0
        for a in range(d):
            zero, scale, low, last = origin[a], 1 / cell[a], first[a], shape[a] - stencil
            stride = float(strides[a])
            for i in range(size):
                fractions[a, i] = values[np.uint64(start + i), a]
            for i in range(size):
                position = (fractions[a, i] - zero) * scale
                whole = np.floor(position)
                fractions[a, i] = position - whole
                index = whole - low
                offsets[i] += index * stride if (index >= 0) & (index <= last) else -np.inf
        for i in range(size):
            places[i] = np.int64(max(offsets[i], -1.0))
            outside[np.uint64(start + i)] = offsets[i] < 0
            left += offsets[i] < 0
        if len(weights):
            for i in range(size):
                block_weights[i] = weights[start + i]
        _spread(fractions, places[:size], block_weights, strides, stencil, quantum, sums)
    if apart:
        for i in range(CUBIC * (len(nodes) - CUBIC + 1)):
            nodes[i // CUBIC + i % CUBIC] += sums[i]
    return left


@compiled()
def _occupied_runs(nodes: Floats, line: int) -> tuple[Integers, Integers, Floats]:
    """The runs of positive weights, none longer than a line of the window."""
    occupied = 0
    for i in range(len(nodes)):
        occupied += nodes[i] > 0
    starts, lengths = np.empty(occupied, np.int64), np.empty(occupied, np.int64)
    weights, runs, kept = np.empty(occupied), 0, 0
    for line_start in range(0, len(nodes), line):
        row, i = nodes[line_start : line_start + line], 0
        while i < line:
            begin = i
            while i < line and row[np.uint64(i)] > 0:
                weights[np.uint64(kept + i - begin)] = row[np.uint64(i)]
                i += 1
            if i > begin:
                starts[runs], lengths[runs] = line_start + begin, i - begin
                runs, kept = runs + 1, kept + i - begin
            i += 1
    return starts[:runs].copy(), lengths[:runs].copy(), weights
