"""The two halves of every question about rows: an aggregator, and the summary that it makes."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.errors import FormatError, expect

T = TypeVar("T")

_LARGE = 2**24  # bytes


@dataclass(frozen=True)
class Rows:
    """One class's rows in one batch: at least one, all finite, with positive weights."""

    values: Floats  # (n, d), in any memory order; never written to
    weights: Floats | None = None  # (n,); None when all are 1
    seed: tuple[int, ...] = ()  # differs for each site, batch and class
    # (n,): how many rows each stands for; None when all are 1. `weights` are multiplied by it.
    counts: Floats | None = None
    # Unless 0, what a row adds to a node of a grid is rounded to a multiple of this.
    quantum: float = 0.0

    @property
    def count(self) -> int:
        """How many rows these stand for."""
        return len(self.values) if self.counts is None else int(self.counts.sum())

    @property
    def total_weight(self) -> float:
        """The sum of the rows' weights."""
        return len(self.values) if self.weights is None else float(self.weights.sum())

    def expect_dimensions(self, dimensions: int) -> None:
        """Raise `FormatError` for another number of columns: compiled code trusts its shapes."""
        expect(self.values.shape[1] == dimensions, "the request is for another number of columns")


class Summary(ABC):
    """A value that merges: across threads, batches, workers, relays and sites alike."""

    # What `merge` allocates at most, as a multiple of the two summaries' bytes.
    merging_copies: ClassVar[float] = 3

    @abstractmethod
    def merge(self, other: Self) -> Self:
        """The summary of both sets of rows. Associative and commutative."""

    @property
    def payload_bytes(self) -> int:
        """What a budget is charged for sending this. Headers are free."""
        return 0


class Aggregator(ABC):
    """How to summarise rows.

    An aggregator arrives from the network, so it checks itself against the limits when it is made.
    """

    @abstractmethod
    def summarise(self, rows: Rows) -> Summary:
        """Summarise one batch. Runs on many threads at once."""

    @property
    def bytes_for_one_row(self) -> int:
        """What a class costs even if it has one row, by which a short request could fill memory."""
        return 0

    @property
    def grid_nodes(self) -> int | None:
        """The size of the grid, if `summarise` gives `Bins` on one. Only these can be masked."""
        return None

    def finish(self, summary: Summary) -> Summary:
        """Turn the summary of all of a site's rows into what the site sends."""
        return summary

    @abstractmethod
    def check(self, summary: Summary, dimensions: int) -> None:
        """Raise `FormatError` unless `finish`, or merging its results, could have made this."""


def expect_kind(summary: Summary, kind: type[T]) -> T:
    """The summary as a `kind`. Raises `FormatError` if it is of another class."""
    if not isinstance(summary, kind):
        raise FormatError(f"it holds {type(summary).__name__} in place of {kind.__name__}")
    return summary


def joined_by_class(batches: Iterable[Mapping[str, Rows]]) -> dict[str, Rows]:
    """Each class's rows of several batches, as one batch without a seed."""
    pieces = defaultdict(list)
    for classes in batches:
        for label, rows in classes.items():
            pieces[label].append(rows)
    return {label: _joined(each) for label, each in pieces.items()}


def _joined(pieces: list[Rows]) -> Rows:
    if len(pieces) == 1:
        return pieces[0]
    weights = [rows.weights for rows in pieces if rows.weights is not None]
    counts = [rows.counts for rows in pieces if rows.counts is not None]
    return Rows(
        np.concatenate([rows.values for rows in pieces]),
        np.concatenate(weights) if weights else None,
        counts=np.concatenate(counts) if counts else None,
    )


def merge_all(
    values: Iterable[T], merge: Callable[[T, T], T], size: Callable[[T], int] = lambda _: 0
) -> T | None:
    """Merge a stream in a balanced tree, so that summaries that grow are not copied each time.

    Large summaries that hardly grow, such as full grids, are merged sooner, so that few are held.
    """
    counts: list[int] = []
    stack: list[T] = []
    for value in values:
        count = 1
        while stack and (counts[-1] <= count or _LARGE < size(stack[-1]) < 4 * size(value)):
            value, count = merge(stack.pop(), value), counts.pop() + count
        counts.append(count)
        stack.append(value)
    while len(stack) > 1:
        stack.append(merge(stack.pop(-2), stack.pop()))
    return stack[0] if stack else None
