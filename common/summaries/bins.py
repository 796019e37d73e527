"""Weights at the occupied nodes of a grid."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkde.common import limits
from dkde.common.arrays import Floats, Integers
from dkde.common.compiled import compiled
from dkde.common.errors import expect
from dkde.common.summaries.grid import Grid
from dkde.common.summaries.summary import Summary, expect_kind


@dataclass(frozen=True)
class Bins(Summary):
    """Weights as runs of consecutive node ids, in order, so that empty nodes take no space."""

    starts: Integers
    lengths: Integers
    weights: Floats  # of every run, end to end

    merging_copies = 1.5

    @classmethod
    def dense(cls, weights: NDArray[Any]) -> Self:
        """Bins that hold a weight for every node of a grid."""
        return cls(np.array([0]), np.array([weights.size]), weights.astype(np.float64).ravel())

    @classmethod
    def add_runs(cls, starts: Integers, lengths: Integers, weights: Floats) -> Self:
        """The sum of runs that may overlap and come in any order."""
        return cls._sum_of(starts, lengths, [(slice(None), weights)])

    def merge(self, other: Self) -> Self:
        own = len(self.starts)
        return self._sum_of(
            np.concatenate((self.starts, other.starts)),
            np.concatenate((self.lengths, other.lengths)),
            [(slice(own), self.weights), (slice(own, None), other.weights)],
        )

    @classmethod
    def _sum_of(
        cls, starts: Integers, lengths: Integers, weights_of_runs: list[tuple[slice, Floats]]
    ) -> Self:
        merged_starts, merged_lengths, places = _join_runs(starts, lengths)
        nodes = int(merged_lengths.sum())
        advice = "use a larger bandwidth or tolerance, or the method lattice"
        limits.require("occupied grid nodes", nodes, limits.GRID_NODES, advice)
        merged = np.zeros(nodes)
        for runs, weights in weights_of_runs:
            _add_at(merged, places[runs], lengths[runs], weights)
        return cls(merged_starts, merged_lengths, merged)

    @property
    def ids(self) -> Integers:
        """The id of the node that each weight belongs to."""
        places = self.lengths.cumsum() - self.lengths
        ids = (self.starts - places).repeat(self.lengths)
        ids += np.arange(len(ids))
        return ids

    @property
    def payload_bytes(self) -> int:
        return self.starts.nbytes + self.lengths.nbytes + self.weights.nbytes

    def check(self, grid: Grid) -> None:
        """Raise `FormatError` unless the runs lie in order on the grid, with finite weights."""
        expect(
            self.starts.ndim == self.weights.ndim == 1
            and self.starts.shape == self.lengths.shape
            and _runs_fit(self.starts, self.lengths, len(self.weights), grid.size),
            "its bins do not fit the grid",
        )
        expect(np.isfinite(self.weights).all(), "its bins are not finite")


@dataclass(frozen=True)
class Vector(Summary):
    """Numbers whose merge is addition, such as the weights of every node of a grid."""

    values: NDArray[np.number[Any]]

    def merge(self, other: Self) -> Self:
        return type(self)(self.values + other.values)

    @property
    def payload_bytes(self) -> int:
        return self.values.nbytes


def expect_vector(summary: Summary, size: int, element: type[np.number[Any]]) -> Vector:
    """The summary as a finite `Vector` of this size and type. Raises `FormatError` otherwise."""
    vector = expect_kind(summary, Vector)
    valid = vector.values.shape == (size,) and vector.values.dtype == element
    expect(valid, "its vector has the wrong shape or type")
    expect(np.isfinite(vector.values).all(), "its vector is not finite")
    return vector


def _join_runs(starts: Integers, lengths: Integers) -> tuple[Integers, Integers, Integers]:
    """The union of the runs, and the place in it at which each run begins."""
    joined_starts, joined_lengths, places = (np.empty_like(starts) for _ in range(3))
    order = np.argsort(starts, kind="stable")
    count = _join_in_order(starts, lengths, order, joined_starts, joined_lengths, places)
    return joined_starts[:count].copy(), joined_lengths[:count].copy(), places


@compiled()
def _join_in_order(
    starts: Integers,
    lengths: Integers,
    order: Integers,
    joined_starts: Integers,
    joined_lengths: Integers,
    places: Integers,
) -> int:
    last, end, nodes_before = -1, -1, 0
    for run in order:
        if starts[run] > end:
            nodes_before += joined_lengths[last] if last >= 0 else 0
            last += 1
            joined_starts[last] = starts[run]
        end = max(end, starts[run] + lengths[run])
        joined_lengths[last] = end - joined_starts[last]
        places[run] = nodes_before + starts[run] - joined_starts[last]
    return last + 1


@compiled()
def _add_at(totals: Floats, places: Integers, lengths: Integers, weights: Floats) -> None:
    done = 0
    for run in range(len(places)):
        target, source = totals[places[run] :], weights[done:]
        for i in range(lengths[run]):
            target[i] += source[i]
        done += lengths[run]


def _runs_fit(starts: Integers, lengths: Integers, nodes: int, grid_size: int) -> bool:
    if not len(starts) or lengths.min() < 1 or lengths.max() > nodes or lengths.sum() != nodes:
        return False
    ordered = (starts[1:] - lengths[:-1] >= starts[:-1]).all()
    return bool(ordered and starts.min() >= 0 and starts[-1] <= grid_size - lengths[-1])
