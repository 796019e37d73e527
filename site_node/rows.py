"""From a batch as it was read to the usable rows of each class."""

import math
import operator
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from dkde.common import limits
from dkde.common.arrays import Flags, Floats, Integers
from dkde.common.axes import Axis
from dkde.common.columns import class_name
from dkde.common.compiled import compiled
from dkde.common.errors import DataError
from dkde.common.labels import join_key, split_key
from dkde.common.protocol.messages import ALL
from dkde.common.protocol.selection import Selection
from dkde.common.summaries.summary import Rows
from dkde.common.tables.shard import MOST_COUNTED, Batch, rows_counted

Bits = NDArray[np.uint64]

# Rows whose hashes stay in the fastest cache.
_BLOCK = 1024
# On a scale, so that sums of places do not overflow.
_FARTHEST = 1e290


def labelled_by_site(batch: Batch, selection: Selection, site: str) -> Batch:
    """The batch with the site's name before each class's, if the selection asks for that."""
    if not selection.by_site:
        return batch
    if batch.labels is None:
        labels = np.zeros(len(batch.values), np.int64)
        return replace(batch, labels=labels, classes=(class_name(site),))
    count = len(selection.label_columns)
    keys = (join_key([class_name(site), *split_key(key, count)]) for key in batch.classes)
    return replace(batch, classes=tuple(keys))


def usable_rows(
    batch: Batch, selection: Selection, seed: tuple[int, ...], *, lenient: bool = False
) -> dict[str, Rows]:
    """The rows that miss no value, weigh something and lie within what was declared, by class.

    An impossible value is an error or, if `lenient`, leaves its row out too.
    """
    if not len(batch.values):
        return {}
    if not lenient:
        require_suitable_intervals(batch, selection)
    finite = _is_finite(batch.values)
    unwanted = list(_unwanted(batch, selection, finite))
    for problem, wrong in _impossible(batch, selection, finite):
        if not lenient and (wrong & ~_any_of(unwanted)).any():
            raise DataError(problem)
        unwanted.append(wrong)
    left_out = _any_of(unwanted)

    weights, counts = batch.weights, batch.counts
    if counts is not None:
        with np.errstate(all="ignore"):
            weights = counts if weights is None else weights * counts
        limits.require("counted rows", np.where(left_out, 0, counts).sum(), MOST_COUNTED)
    if batch.labels is None and not np.count_nonzero(left_out):
        return {ALL: Rows(batch.values, weights, seed, counts)}
    if batch.labels is None:
        members = {ALL: np.flatnonzero(~left_out)}
    else:
        members = _members(batch.classes, np.where(left_out, -1, batch.labels))
    return {
        label: Rows(
            _take(batch.values, index),
            None if weights is None else weights[index],
            (*seed, text_seed(label)),
            None if counts is None else counts[index],
        )
        for label, index in members.items()
        if len(index)
    }


@np.errstate(all="ignore")
def within_scales(classes: dict[str, Rows], axes: Sequence[Axis]) -> dict[str, Rows]:
    """Each class's unweighted rows, without those that the axes' scales cannot hold."""
    kept = {}
    for label, rows in classes.items():
        columns = zip(axes, rows.values.T, strict=False)
        off = _any_of([~(np.abs(axis.forward(column)) < _FARTHEST) for axis, column in columns])
        if not off.any():
            kept[label] = rows
        elif not off.all():
            kept[label] = replace(rows, values=rows.values[~off])
    return kept


def unusable(batch: Batch, selection: Selection) -> Flags:
    """Which rows a lenient `usable_rows` leaves out."""
    impossible = (wrong for _, wrong in _impossible(batch, selection, False))
    return _any_of([*_unwanted(batch, selection, False), *impossible])


def rows_in(batch: Batch) -> int:
    """How many rows a batch stands for, usable or not. A row without a usable count is one."""
    if batch.counts is None:
        return len(batch.values)
    return int(np.maximum(rows_counted(batch.counts), 1).sum())


def text_seed(text: str) -> int:
    """A seed that follows from a name."""
    return zlib.crc32(text.encode())


def fingerprint(label: str, rows: Rows) -> int:
    """A sum of the rows' hashes, so neither their order nor their files' format changes it."""
    weights = np.empty(0) if rows.weights is None else rows.weights
    values = rows.values if rows.counts is None else np.column_stack((rows.values, rows.counts))
    return int(_hash_sum(values.view(np.uint64), weights.view(np.uint64), text_seed(label)))


def require_suitable_intervals(batch: Batch, selection: Selection) -> None:
    """Refuse numbers as the ends for a column of times, where 2023 would mean a day in 1975."""
    for name, span in (*selection.bounds.items(), *selection.ranges.items()):
        position = selection.columns.index(name)
        axis, column = Axis(name, batch.kinds[position]), batch.values[:, position]
        if not span.suits(axis.kind) and not np.isnan(column).all():
            raise DataError(f"the bounds or range of column {name!r} must be {axis.wanted}")


def _any_of(masks: list[Flags]) -> Flags:
    return reduce(operator.or_, masks, np.zeros((), bool))


def _is_finite(values: Floats) -> bool:
    # Three times as fast as `sum`, whose care for rounding is not needed here, and silent.
    return math.isfinite(np.einsum("ij->", values))


def _unwanted(batch: Batch, selection: Selection, finite: bool) -> Iterator[Flags]:
    for name, column in zip(selection.columns, batch.values.T, strict=True):
        if not finite:
            yield np.isnan(column)
        if span := selection.ranges.get(name):
            yield span.excludes(column)
    for amounts in (batch.weights, batch.counts):
        if amounts is not None:
            yield (amounts == 0) | np.isnan(amounts)
    if batch.labels is not None:
        declared = selection.classes
        undeclared = [bool(declared) and name not in declared for name in batch.classes]
        # A missing label is -1, which picks the last entry.
        yield np.array([*undeclared, True])[batch.labels]


def _impossible(batch: Batch, selection: Selection, finite: bool) -> Iterator[tuple[str, Flags]]:
    for name, column in zip(selection.columns, batch.values.T, strict=True):
        if not finite:
            yield f"column {name!r} holds infinity", np.isinf(column)
        if span := selection.bounds.get(name):
            yield (
                f"column {name!r} has values outside its bounds",
                span.excludes(column),
            )
    if batch.weights is not None:
        yield f"column {selection.weights!r} holds a negative weight", batch.weights < 0
        yield f"column {selection.weights!r} holds infinity", np.isinf(batch.weights)
    if batch.counts is not None:
        problem = "a count that is negative, not whole or too large; for fractions, use weights"
        is_wrong = rows_counted(batch.counts) != batch.counts
        yield f"column {selection.counts!r} holds {problem}", is_wrong


def _members(classes: tuple[str, ...], labels: Integers) -> dict[str, Integers]:
    # A stable sort of short integers is a radix sort.
    order = np.argsort((labels + 1).astype(np.min_scalar_type(len(classes))), kind="stable")
    ends = np.bincount(labels + 1, minlength=len(classes) + 1).cumsum()
    return {classes[k]: order[ends[k] : ends[k + 1]] for k in np.flatnonzero(np.diff(ends))}


def _take(values: Floats, index: Integers) -> Floats:
    """Rows by position, copied along whichever way the values lie in memory."""
    if values.flags.c_contiguous:
        return values.take(index, axis=0)
    return values.T.take(index, axis=1).T


@compiled()
def _hash_sum(values: Bits, weights: Bits, seed: int) -> np.uint64:
    count, d = values.shape
    hashes, total = np.empty(_BLOCK, np.uint64), np.uint64(0)
    for start in range(0, count, _BLOCK):
        size = min(_BLOCK, count - start)
        hashes[:] = seed
        for a in range(d):
            for i in range(size):
                hashes[i] = _mix(hashes[i], values[np.uint64(start + i), a])
        for i in range(size if len(weights) else 0):
            hashes[i] = _mix(hashes[i], weights[np.uint64(start + i)])
        for i in range(size):
            total += hashes[i]
    return total


@compiled(inline="always")
def _mix(state: np.uint64, bits: np.uint64) -> np.uint64:
    """SplitMix64's finaliser. Models store fingerprints, so this must never change."""
    x = (state + np.uint64(0x9E3779B97F4A7C15)) ^ bits
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
