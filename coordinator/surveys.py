"""The rounds that show the automatic rule the rows' shape, at each level of release."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.automatic import column_summary, dense_layout, joint_summary
from dkde.common.automatic.aggregators import JointCells, Survey, SurveyColumns, SurveyJointly
from dkde.common.automatic.column_histogram import ColumnHistogram
from dkde.common.automatic.joint_axes import centre_and_spread
from dkde.common.automatic.joint_cells import CellCoder
from dkde.common.automatic.joint_pilot import Pilot, spikes_on_scale
from dkde.common.automatic.masked_aggregators import CountColumns, CountJointly
from dkde.common.axes import Axis, corners_on_scales
from dkde.common.errors import FormatError
from dkde.common.models.classes import in_class_order
from dkde.common.summaries.bins import Bins
from dkde.common.summaries.grid import largest_side
from dkde.common.summaries.moments import Moments
from dkde.common.summaries.precision import EXACT, SINGLE, Precision
from dkde.common.summaries.summary import Aggregator
from dkde.coordinator.level import Level
from dkde.coordinator.rows_wanted import for_surveys

T = TypeVar("T")

# The cells of a masked joint histogram.
_MASKED_CELLS = 2**16
# In spreads. A column that is recorded more finely keeps rows from being tied.
_FINE_GRAIN = 1e-4


@dataclass(frozen=True)
class Shapes:
    """What the first survey found. Classes are in order, and histograms by column."""

    rows: Mapping[str, int]
    weights: Mapping[str, float]
    pooled: Sequence[ColumnHistogram]
    by_class: Sequence[Sequence[ColumnHistogram]]  # empty if there is one class
    moments: Mapping[str, Moments] = field(default_factory=dict)  # only at the level `rows`
    precision: Precision | None = None  # in which the surveys see the values

    @property
    def of_classes(self) -> Sequence[Sequence[ColumnHistogram]]:
        """Each class's histograms, also if there is only one class."""
        return self.by_class or [self.pooled]

    def box(self, axes: Sequence[Axis]) -> tuple[Floats, Floats]:
        """A box on the scales that holds every row, with ends too round to be any row's values."""
        least = np.array([each.lows[0] for each in self.pooled])
        greatest = np.array([each.highs[-1] for each in self.pooled])
        ends = np.array(corners_on_scales(axes, least, greatest))
        centre, spread = np.transpose(list(map(centre_and_spread, self.pooled, axes)))
        # Each end moves out to the next of the distances 1, √2, 2, 2√2 … spreads.
        distances = np.maximum(1.01 * np.abs(ends - centre) / spread, 1)
        low, high = 2 ** (np.ceil(2 * np.log2(distances)) / 2) * spread
        return centre - low, centre + high


@dataclass(frozen=True)
class Surveyor:
    """Asks sites at the level `rows`. A class may take `room` bytes of each site in a round."""

    level: Level
    room: float = np.inf

    @property
    def is_affordable(self) -> bool:
        """Whether the budget leaves room for histograms that are fine enough to choose from."""
        return self._column_cells >= 24

    def columns(self) -> Shapes:
        """A histogram of each column."""
        surveys, pooled, precision = self._survey()
        each = [pooled, *surveys.values()] if len(surveys) > 1 else [pooled]
        histograms = [survey.histograms(precision) for survey in each]

        crowded = tuple(
            np.empty((0, 2)) if dropped else column.unresolved()
            for column, dropped in zip(pooled.columns, precision.dropped, strict=True)
        )
        if self.room == np.inf and any(map(len, crowded)):
            closer = SurveyColumns(self._column_cells, crowded)
            finer = list(self.ask("looking closer at the columns", closer, Survey).values())
            for own, survey in zip(histograms, [reduce(Survey.merge, finer), *finer], strict=False):
                for position, column in enumerate(survey.columns):
                    if len(column.ends):
                        own[position] = own[position].refined(column.histogram())
        rows = {label: survey.moments.count for label, survey in surveys.items()}
        weights = {label: survey.moments.weight for label, survey in surveys.items()}
        moments = {label: survey.moments for label, survey in surveys.items()}
        return Shapes(rows, weights, histograms[0], histograms[1:], moments, precision)

    def jointly(self, shapes: Shapes, axes: Sequence[Axis]) -> list[Pilot]:
        """For each class, cells that show how the columns are related."""
        coder = CellCoder.fitting(shapes.pooled, axes)
        # A cell takes 4 bytes a column and 16 more. As much again is left for the buckets.
        capacity = int(min(self.room / (8 * len(axes) + 32), joint_summary.DEFAULT_CAPACITY))
        # Coarse cells would blur a tight relation, but a sample is noisy with ties or weights.
        grains = np.array([np.inf if axis.spikes else axis.grain or 0.0 for axis in axes])
        sampled = bool(
            capacity == joint_summary.DEFAULT_CAPACITY
            and (grains < _FINE_GRAIN * coder.spreads).any()
            and shapes.pooled[0].effective_count > sum(shapes.rows.values()) / 2
        )
        question = SurveyJointly(coder, capacity, sampled)
        found = self.ask(
            "surveying the columns jointly", question, JointCells, axes, shapes.precision
        )
        return [found[label].cells.pilot(coder) for label in shapes.rows]

    def _survey(self) -> tuple[dict[str, Survey], Survey, Precision]:
        """Each class's survey, that of all, and the precision in which to read them.

        Small sites round their rows, and the choices must not depend on which sites are small. So
        a column is read in single precision, unless that shows steps or ties that need more.
        """
        question, held = SurveyColumns(self._column_cells), self.level.held
        surveys = self.ask("surveying the columns", question, Survey)
        pooled = reduce(Survey.merge, surveys.values())
        needs_all = pooled.needs_all_bits(Precision.of(*self.level.extremes, SINGLE))
        precision = Precision.of(*self.level.extremes, np.where(needs_all, EXACT, SINGLE))
        if not held.keep_if(lambda lost: bool((lost <= precision.dropped).all())):
            wanted = for_surveys(self.level.options)
            held.want(replace(wanted, bits=tuple(np.where(needs_all, EXACT, wanted.bits).tolist())))
            surveys = self.ask("surveying the columns exactly", question, Survey)
            pooled = reduce(Survey.merge, surveys.values())
        return surveys, pooled, precision

    @property
    def _column_cells(self) -> int:
        cell_bytes = 40 * len(self.level.selection.columns)
        return int(min(self.room / cell_bytes, column_summary.DEFAULT_CAPACITY))

    def ask(
        self,
        purpose: str,
        aggregator: Aggregator,
        kind: type[T],
        axes: Sequence[Axis] = (),
        precision: Precision | None = None,
    ) -> dict[str, T]:
        """One survey, whose bytes count as the fit's. The classes are in order."""
        if precision and not precision.dropped.any():
            precision = None
        try:
            summaries, sites = self.level.summarise_classes(
                purpose, aggregator, kind, axes, precision
            )
        except FormatError as error:
            if self.level.options.rule == "auto" and str(error).endswith("upgrade dkde"):
                raise FormatError(f"{error} there, or fit with --bandwidth normal") from None
            raise
        self.level.choosing_bytes += Counter({site.name: site.payload_bytes for site in sites})
        ordered = in_class_order(list(summaries), len(self.level.selection.labels))
        return {label: summaries[label] for label in ordered}


class MaskedSurveyor(Surveyor):
    """Asks sites at the level `masked`, which can only count rows in a fixed grid."""

    @property
    def is_affordable(self) -> bool:
        return self._slots >= 128

    def columns(self) -> Shapes:
        low, high = self.level.selection.range_box
        question = CountColumns(tuple(low.tolist()), tuple(high.tolist()), self._slots)
        found = self.ask("surveying the columns", question, Bins)
        totals = np.array([question.totals(bins) for bins in found.values()])
        rows = dict(
            zip(found, np.rint(totals.sum(axis=1) / len(low)).astype(int).tolist(), strict=True)
        )
        by_class = list(map(question.histograms, totals)) if len(found) > 1 else []
        return Shapes(rows, rows, question.histograms(totals.sum(axis=0)), by_class)

    def jointly(self, shapes: Shapes, axes: Sequence[Axis]) -> list[Pilot]:
        side = largest_side(min(self.room / 8, _MASKED_CELLS), len(axes))
        ends = zip(shapes.pooled, axes, *shapes.box(axes), strict=True)
        question = CountJointly(tuple(_edges(*each, side) for each in ends))
        found = self.ask("surveying the columns jointly", question, Bins, axes)
        return [question.pilot(question.totals(found[label])) for label in shapes.rows]

    @property
    def _slots(self) -> int:
        slot_bytes = 8 * len(self.level.selection.columns)
        return int(min(self.room / slot_bytes, dense_layout.DEFAULT_SLOTS))


def _edges(histogram: ColumnHistogram, axis: Axis, low: float, high: float, cells: int) -> Floats:
    """The edges of at most so many cells, which widen in the tails. A spike gets its own."""
    centre, spread = centre_and_spread(histogram, axis)
    places, widths = (each[: cells // 4] for each in spikes_on_scale(axis))
    first, last = np.arcsinh((np.array([low, high]) - centre) / (2 * spread))
    edges = centre + 2 * spread * np.sinh(np.linspace(first, last, cells - 2 * len(places) + 1))
    in_a_spike = (np.abs(edges[:, None] - places) < widths / 2).any(axis=1)
    return np.unique(np.concatenate([edges[~in_a_spike], places - widths / 2, places + widths / 2]))


def surveyor_of(level: Level, room: float = np.inf) -> Surveyor:
    """The surveyor that suits a level of release."""
    return MaskedSurveyor(level, room) if level.name == "masked" else Surveyor(level, room)
