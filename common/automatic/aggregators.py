"""What sites are asked, so that the automatic rule can choose."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.automatic.column_histogram import ColumnHistogram
from dkde.common.automatic.column_summary import ColumnSummary, summarise_column
from dkde.common.automatic.joint_cells import CellCoder
from dkde.common.automatic.joint_summary import PilotSummary
from dkde.common.errors import expect
from dkde.common.summaries.moments import LARGEST, Measure, Moments
from dkde.common.summaries.precision import Precision, keys_of
from dkde.common.summaries.summary import Aggregator, Rows, Summary, expect_kind

# Far above the default capacities. It bounds what a request can make a site hold.
_MOST_CELLS = 2**16
# A survey counts a lighter row as this heavy, so that the square of its weight is not zero.
_LIGHTEST = 1e-120
# A joint cell cannot be doubled in width more often than its code has bits.
_CODE_BITS = 32


@dataclass(frozen=True)
class Survey(Summary):
    """The moments of some rows, and a histogram of each of their columns."""

    moments: Moments
    columns: tuple[ColumnSummary, ...]

    def merge(self, other: Self) -> Self:
        columns = tuple(map(ColumnSummary.merge, self.columns, other.columns))
        return type(self)(self.moments.merge(other.moments), columns)

    def histograms(self, precision: Precision) -> list[ColumnHistogram]:
        """Each column's histogram, which is the same if some sites rounded their rows as finely."""
        histograms = []
        for column, dropped in zip(self._rounded(precision), precision.dropped, strict=True):
            own = column.histogram()
            histograms.append(replace(own, recorded=np.empty(0)) if dropped else own)
        return histograms

    def needs_all_bits(self, precision: Precision) -> list[bool]:
        """For each column, whether this precision shows that the exact values matter."""
        columns = zip(self._rounded(precision), precision.dropped.tolist(), strict=True)
        return [not dropped or column.needs_all_bits(dropped) for column, dropped in columns]

    def _rounded(self, precision: Precision) -> Iterator[ColumnSummary]:
        ends = keys_of(np.column_stack((precision.low, precision.high)))
        return map(ColumnSummary.rounded, self.columns, precision.dropped.tolist(), ends)

    @property
    def payload_bytes(self) -> int:
        return sum(column.ends.nbytes + column.sums.nbytes for column in self.columns)


@dataclass(frozen=True)
class SurveyColumns(Aggregator):
    """A histogram of at most `capacity` cells for each column, made with no knowledge of it."""

    capacity: int
    # If given, a column's histogram is only of its values in these intervals, as (k, 2).
    within: tuple[Floats, ...] = ()

    def __post_init__(self) -> None:
        valid = all(ends.ndim == 2 and ends.shape[1] == 2 for ends in self.within)
        expect(valid and 1 < self.capacity <= _MOST_CELLS, "a survey's size is not valid")

    def summarise(self, rows: Rows) -> Survey:
        if self.within:
            rows.expect_dimensions(len(self.within))
        columns = []
        for position, values in enumerate(rows.values.T):
            weights = _weights_of_one(rows)
            if self.within:
                is_within = self.within[position].ravel().searchsorted(values, "right") % 2.0
                weights = is_within if weights is None else is_within * weights
            columns.append(summarise_column(values, weights, self.capacity, rows.counts))
        return Survey(Measure().summarise(rows), tuple(columns))

    def check(self, summary: Summary, dimensions: int) -> None:
        survey = expect_kind(summary, Survey)
        Measure().check(survey.moments, dimensions)
        expect(len(survey.columns) == dimensions, "its histograms have the wrong shape")
        for column in survey.columns:
            cells = len(column.ends)
            expect(
                column.ends.shape == (cells, 2)
                and column.sums.shape == (cells, 3)
                and (cells or self.within)
                and cells <= column.capacity == self.capacity
                and column.shift < 64
                and (np.diff(column.ends.ravel().astype(np.float64)) >= 0).all()
                and _are_sums_of_weights(column.sums[:, ::2])
                and (np.abs(column.sums[:, 1]) <= 2.0**64 * column.sums[:, 0]).all()
                and (np.abs([column.histogram().lows, column.histogram().highs]) < LARGEST).all(),
                "its histograms are not valid",
            )


@dataclass(frozen=True)
class JointCells(Summary):
    """A bounded number of the cells that the rows occupy, with their weights."""

    cells: PilotSummary

    def merge(self, other: Self) -> Self:
        return type(self)(self.cells.merge(other.cells))

    @property
    def payload_bytes(self) -> int:
        return self.cells.codes.nbytes + self.cells.sums.nbytes + self.cells.buckets.nbytes


@dataclass(frozen=True)
class SurveyJointly(Aggregator):
    """Shows how the columns are related, in at most `capacity` cells."""

    coder: CellCoder
    capacity: int
    sampled: bool = False  # whether to keep some fine cells, even if all coarse ones would fit

    def __post_init__(self) -> None:
        centres, steps = self.coder.centres, self.coder.steps
        expect(
            centres.shape == steps.shape == (len(self.coder.axes),)
            and np.isfinite(centres).all()
            and ((steps > 0) & (steps < np.inf)).all()
            and 1 < self.capacity <= _MOST_CELLS,
            "a survey's cells are not valid",
        )

    def summarise(self, rows: Rows) -> JointCells:
        rows.expect_dimensions(len(self.coder.axes))
        empty = PilotSummary.empty(len(self.coder.axes), self.capacity, self.sampled)
        return JointCells(empty.add(self.coder, rows.values, _weights_of_one(rows), rows.counts))

    def check(self, summary: Summary, dimensions: int) -> None:
        cells, empty = (
            expect_kind(summary, JointCells).cells,
            PilotSummary.empty(dimensions, self.capacity, self.sampled),
        )
        expect(
            cells.sums.shape[1:] == (2,)
            and cells.codes.shape == (dimensions, len(cells.sums))
            and 0 < len(cells.sums) <= cells.capacity == self.capacity
            and cells.buckets.shape == empty.buckets.shape
            and (len(cells.buckets) or cells.last_hash == empty.last_hash)
            and 0 <= cells.level <= _CODE_BITS * dimensions
            and cells.holds_only_kept_cells()
            and np.isfinite(cells.buckets).all()
            and _are_sums_of_weights(cells.sums),
            "its cells are not valid",
        )


def _weights_of_one(rows: Rows) -> Floats | None:
    """The weight of each of the rows that a row stands for."""
    if rows.weights is None:
        return None
    weights = rows.weights if rows.counts is None else rows.weights / rows.counts
    return np.maximum(weights, _LIGHTEST)


def _are_sums_of_weights(sums: Floats) -> bool:
    """Whether these can be Σw and Σw², as (cells, 2), of fewer than 2⁵³ rows in each cell."""
    return bool(((sums > 0) & (sums < 2.0**53 * np.array([LARGEST, LARGEST**2]))).all())
