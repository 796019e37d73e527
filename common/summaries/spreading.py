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
from dkde.common.arrays import Floats, Integers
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
_BYTES_A_SORTED_NODE = 32
# Clearing and scanning this many nodes of a window costs as much as sorting one run.
_NODES_PER_RUN = 64
# Rows whose places stay in the cache. With fewer, threads would often wait for each other's GIL.
_BLOCK = 2**15
_PURPOSE = "bin its rows"


@np.errstate(over="ignore", invalid="ignore")
def spread(rows: Rows, grid: Grid, stencil: int) -> Bins:
    """Bin rows with `LINEAR` or `CUBIC` weights. A row past the grid counts as on its edge."""
    rows.expect_dimensions(len(grid.shape))
    corner, shape = _window(rows.values, grid, stencil)
    memory.require(12 * math.prod(shape), _PURPOSE)
    window = np.zeros(shape)
    outside = _fill_window(rows, grid, corner, stencil, window)
    starts, lengths, occupied = _occupied_runs(window)
    if shape != grid.shape:
        indices = np.add(np.unravel_index(starts, shape), np.reshape(corner, (-1, 1)))
        starts = _strides(grid.shape) @ indices
    bins = Bins(starts, lengths, occupied)
    if not len(outside):
        return bins
    rest = _spread_sorted(rows, outside, grid, stencil)
    return merge_all((bins, *rest), Bins.merge) or bins


def _window(values: Floats, grid: Grid, stencil: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The first node and the shape of a part of the grid around the rows' median."""
    count, d = values.shape
    nodes = min(memory.scratch(_WINDOW_NODES, 8), _NODES_PER_RUN * count * stencil ** (d - 1))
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


def _fill_window(
    rows: Rows, grid: Grid, corner: tuple[int, ...], stencil: int, window: Floats
) -> Integers:
    """Bin the rows that lie within the window. Returns the indices of the others."""
    count, d = rows.values.shape
    first = np.add(grid.first, corner) + (stencil // 2 - 1)
    last = np.subtract(window.shape, stencil)
    geometry = np.array((grid.origin, grid.cell, first, last), np.float64)
    # On a short axis the stencils of nearby rows overlap, and each addition would wait for the
    # last. So each cell gets four sums of its own.
    apart = d == 1 and stencil == CUBIC and CUBIC * window.size < count
    sums = np.zeros(CUBIC * window.size) if apart else window.reshape(-1)
    strides = np.array([CUBIC]) if apart else _strides(window.shape)
    block = min(count, _BLOCK)
    fractions, offsets, weights = np.empty((d, block)), np.empty(block), np.ones(block)
    all_places, outside = np.empty(block, np.int64), [np.empty(0, np.int64)]
    for part in slices(count, _BLOCK):
        size = part.stop - part.start
        places = all_places[:size]
        fractions[:, :size] = rows.values[part].T
        if rows.weights is not None:
            weights[:size] = rows.weights[part]
        if _locate(fractions, geometry, strides, offsets, places):
            outside.append(part.start + np.flatnonzero(places < 0))
        _spread(fractions, places, weights, strides, stencil, rows.quantum, sums)
    if apart:
        cells = window.size - CUBIC + 1
        for node in reversed(range(CUBIC)):
            window[node : node + cells] += sums[node::CUBIC][:cells]
    return np.concatenate(outside)


def _spread_sorted(rows: Rows, chosen: Integers, grid: Grid, stencil: int) -> Iterator[Bins]:
    """Bin the `chosen` rows by sorting them by cell, which needs no dense window."""
    d = len(grid.shape)
    strides, lead = _strides(grid.shape), stencil // 2 - 1
    run_offsets = strides @ np.indices((stencil,) * (d - 1) + (1,)).reshape(d, -1)
    first = np.array(grid.first) + lead
    last = first + grid.shape - stencil
    nodes = memory.scratch(_SORTED_NODES, _BYTES_A_SORTED_NODE)
    for part in slices(len(chosen), max(1, nodes // stencil**d)):
        position = (rows.values[chosen[part]] - grid.origin) * (1 / np.array(grid.cell))
        np.nan_to_num(position, copy=False)
        cell = np.clip(np.floor(position), first, last)
        fractions = np.ascontiguousarray(np.clip(position - cell, 0, 1).T)
        index = np.clip(cell.astype(np.int64), first, last) - first
        cells, member = np.unique(index @ strides, return_inverse=True)
        weights = np.ones(len(member)) if rows.weights is None else rows.weights[chosen[part]]
        memory.require(_BYTES_A_SORTED_NODE * len(cells) * stencil**d, _PURPOSE)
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
    elif stencil == CUBIC and d <= 2 and not quantum:
        _spread_cubic(fractions, places, weights, strides[0], nodes)
    else:
        _spread_any(fractions, places, weights, strides, stencil, float(quantum), nodes)


def _occupied_runs(window: Floats) -> tuple[Integers, Integers, Floats]:
    """The starts, lengths and weights of the runs of positive weights, none longer than a line."""
    nodes = window.reshape(-1)
    occupied = np.count_nonzero(nodes > 0)
    starts, lengths = np.empty(occupied, np.int64), np.empty(occupied, np.int64)
    weights = np.empty(occupied)
    runs = _find_runs(nodes, window.shape[-1], starts, lengths, weights)
    return starts[:runs].copy(), lengths[:runs].copy(), weights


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


@compiled(fastmath={"contract"})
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
def _spread_cubic(
    fractions: Floats, places: Integers, weights: Floats, stride: int, nodes: Floats
) -> None:
    """`_spread` for cubic weights in one or two columns."""
    d = len(fractions)
    for i in range(len(places)):
        if places[i] >= 0 and d == 1:
            _add_cubic(nodes, places[i], weights[i], fractions[0, i])
        elif places[i] >= 0:
            at, weight, s, t = places[i], weights[i], fractions[0, i], fractions[1, i]
            for k in range(CUBIC):
                _add_cubic(nodes, at + k * stride, weight * _cubic(s, k), t)


@compiled(fastmath={"contract"})
def _spread_any(
    fractions: Floats,
    places: Integers,
    weights: Floats,
    strides: Integers,
    stencil: int,
    quantum: float,
    nodes: Floats,
) -> None:
    """`_spread` for either stencil in any number of columns."""
    d = len(strides)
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
def _locate(
    values: Floats, geometry: Floats, strides: Integers, offsets: Floats, places: Integers
) -> int:
    """Find each row's first node in the window, or −1, and count the rows that have none.

    `values`, (d, n), become the fractions of the way through the rows' cells.
    """
    for a in range(len(values)):
        origin, scale = geometry[0, a], 1 / geometry[1, a]
        first, last, stride = geometry[2, a], geometry[3, a], strides[a]
        for i in range(len(places)):
            position = (values[a, i] - origin) * scale
            whole = np.floor(position)
            values[a, i] = position - whole
            index = whole - first
            offset = index * stride if (index >= 0) & (index <= last) else -np.inf
            offsets[i] = offsets[i] + offset if a else offset
    outside = 0
    for i in range(len(places)):
        places[i] = np.int64(offsets[i] if offsets[i] >= 0 else -1.0)
        outside += offsets[i] < 0
    return outside


@compiled()
def _find_runs(
    nodes: Floats, line: int, starts: Integers, lengths: Integers, weights: Floats
) -> int:
    runs, kept = 0, 0
    for line_start in range(0, len(nodes), line):
        i, end = line_start, line_start + line
        while i < end:
            begin = i
            while i < end and nodes[np.uint64(i)] > 0:
                weights[np.uint64(kept + i - begin)] = nodes[np.uint64(i)]
                i += 1
            if i > begin:
                starts[runs], lengths[runs] = begin, i - begin
                runs, kept = runs + 1, kept + i - begin
            i += 1
    return runs
