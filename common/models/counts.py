"""The rows' counts behind a model: those that it stores, or else its weighted points."""

from collections.abc import Sequence

import numpy as np

from dkde.common.errors import DataError, OptionError
from dkde.common.inference.counts import MOST_COLUMNS, RowCounts, require_fine_cells
from dkde.common.inference.noisy import noisy_counts
from dkde.common.models.fitted import FittedModel
from dkde.common.models.metadata import ClassInfo
from dkde.common.models.weighted_points import GridPoints, OnGrid

# Shares are taken of the total, which must be this many deviations of its noise.
_CLEAR_OF_NOISE = 4.0


def counts_of(fitted: FittedModel, label: str, columns: Sequence[int]) -> RowCounts:
    """One class's counts over some columns. Raises `OptionError` if the model cannot give them."""
    metadata = fitted.metadata
    if metadata.options.epsilon is not None:
        raise OptionError("a private model holds noisy sums, and not the rows' counts")
    if len(columns) > MOST_COLUMNS:
        raise OptionError(f"rows are counted in at most {MOST_COLUMNS} columns; take a marginal")
    number = [each.label for each in metadata.classes].index(label)
    for stored in fitted.counts:
        if set(columns) <= set(stored.columns):
            return stored.of_class(number).marginal(
                [stored.columns.index(each) for each in columns]
            )
    fitted.classes  # noqa: B018 (it refuses a model without points)
    if metadata.classes[number].placements:
        names = ", ".join(metadata.columns[each] for each in columns)
        raise OptionError(
            f"the model does not count its rows over {names}; that takes a fit of at most "
            f"{MOST_COLUMNS} columns, with ten rows or more, and without a small budget. "
            "Over about 10,000 rows a class, columns that are not rounded need a named rule, "
            "such as the bandwidth normal"
        )
    return _from_points(fitted, metadata.classes[number], list(columns))


def pooled_counts(fitted: FittedModel, labels: Sequence[str], columns: Sequence[int]) -> RowCounts:
    """The counts of some classes together. Those of a private model carry noise."""
    if fitted.metadata.options.epsilon is None:
        counts = RowCounts.pooled([counts_of(fitted, label, columns) for label in labels])
        if not fitted.counts and isinstance(fitted.points[labels[0]], OnGrid):
            # A grid spreads a row beyond its own cell, so a crowded one misplaces many.
            for position, column in enumerate(columns):
                require_fine_cells(counts.marginal([position]), fitted.metadata.axes[column])
        return counts
    if fitted.noisy_sums is None:
        raise OptionError("this private model does not record its noise; fit it again")
    counts = noisy_counts(fitted.noisy_sums, labels, columns)
    noise = np.linalg.norm(counts.noise(np.ones(len(counts.weights))))
    if counts.total < _CLEAR_OF_NOISE * noise:
        raise DataError(
            "the noise hides even the number of rows, so it leaves no interval; "
            "fit fewer columns, or with a larger epsilon"
        )
    return counts


def _from_points(fitted: FittedModel, info: ClassInfo, columns: list[int]) -> RowCounts:
    """Under a number or a named rule, the points are the rows, rounded or spread over a grid."""
    metadata, points = fitted.metadata, fitted.points[info.label].unpacked()
    method = metadata.report.method
    if "spectral" in method or (metadata.options.budget and method != "sample"):
        raise OptionError(
            f"the method {method} has smoothed or thinned the rows' counts to save bytes; fit with "
            "the bandwidth auto and a budget that allows it, or with no budget and another method"
        )
    if metadata.options.selection.weights and info.effective_rows is None:
        raise OptionError("this weighted model does not record its effective rows; fit it again")
    rows = info.effective_rows or info.rows
    if isinstance(points, GridPoints):
        places, weights = points.grid.locate(points.bins.ids), points.bins.weights
        sides = np.array(points.grid.cell)
    else:
        places = points.points
        weights = points.weights
        sides = np.zeros(len(info.bandwidth))
        if method == "sample":
            rows = min(rows, weights.sum() ** 2 / (weights @ weights))
    if whitening := info.whitening:
        places = whitening.centre + places @ whitening.lower.T
        sides = np.linalg.norm(whitening.lower * sides, axis=1)

    # A grid that is sent whole gives its empty nodes the least weight that a float holds.
    occupied = weights > 1e-30 * weights.max()
    weights = weights[occupied] * (info.weight / weights.sum(dtype=np.float64))
    middles, widths = np.empty((2, len(weights), len(columns)))
    for position, column in enumerate(columns):
        axis, own, side = metadata.axes[column], places[occupied, column], sides[column]
        if axis.period:
            middles[:, position], widths[:, position] = axis.inverse(own), side
        else:
            low, high = axis.walls
            own = np.where(own < low, 2 * low - own, np.where(own > high, 2 * high - own, own))
            ends = axis.inverse(own + np.array([[-0.5], [0.5]]) * side)
            middles[:, position], widths[:, position] = ends.mean(axis=0), ends[1] - ends[0]
    return RowCounts(middles, widths, weights, weights * (info.weight / rows)).joined()
