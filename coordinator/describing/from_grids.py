"""Describing columns at the levels `masked` and `private`, from counts on a grid.

Each column is asked for by itself, with the questions of a fit. So the sites' own rules apply.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from decimal import ROUND_DOWN, Context, Decimal
from functools import reduce

import numpy as np

from dkde.common.axes import Axis, Interval
from dkde.common.errors import RefusedError
from dkde.common.methods.binning import Linear
from dkde.common.models.options import FitOptions
from dkde.common.models.statistics import Line
from dkde.common.privacy.declared import declared_classes
from dkde.common.protocol.messages import ALL
from dkde.common.protocol.status import Describe, site_statuses
from dkde.common.summaries.bins import Bins
from dkde.common.summaries.grid import Grid
from dkde.common.summaries.moments import Moments
from dkde.coordinator.describing.quantiles import quantiles
from dkde.coordinator.masked import MaskedLevel
from dkde.coordinator.private.level import PrivateLevel
from dkde.coordinator.sites import Sites

# A masked range has from this many cells to ten times as many.
_FEWEST_CELLS = 2_000
# Below the cell: the digits that masked sums hold, and those that noise may leave.
_MASKED_DIGITS, _NOISY_DIGITS = 8, 2


def describe_masked(
    sites: Sites, options: FitOptions, probabilities: tuple[float, ...]
) -> tuple[list[Line], list[str]]:
    """The lines and notes, from the roster's totals."""
    levels = [MaskedLevel(sites, own) for own in _each_column(options)]
    for level in levels:
        level.check_options()
    lines = [line for level in levels for line in _masked_lines(level, probabilities)]
    return lines, [
        "the sites release masked totals, so each quantile is only as fine as the grid: "
        "it is within `resolution` of the rows' own"
    ]


def describe_private(
    sites: Sites, options: FitOptions, probabilities: tuple[float, ...]
) -> tuple[list[Line], list[str]]:
    """The lines and notes, from noisy counts. The columns share ε equally."""
    assert options.epsilon is not None
    columns = len(options.selection.columns)
    # The ledger adds in decimal, and three thirds must not exceed one.
    share = Context(12, ROUND_DOWN).divide(Decimal(str(options.epsilon)), columns)
    each = [replace(own, epsilon=float(share)) for own in _each_column(options)]
    _require_answers(sites, each, share)

    lines, notes = [], []
    for own in each:
        level = PrivateLevel(sites, own)
        lines += _private_lines(level, probabilities)
        notes += [note for note in level.notes if note not in notes]
        for label in declared_classes(own.selection):
            if label not in level.cell_counts:
                where = f" in class {label!r}" if label else ""
                notes.append(f"column {own.selection.columns[0]!r}{where} {level.is_only_noise}")
    about = (
        f"every figure is noisy, at ε = {float(share):g} for each column; n is uncertain by up to "
        f"± {level.rows_error:.0f} in a class, and rows left out are not counted"
    )
    grid = "each quantile is at best as fine as the grid, whose widest cell there is `resolution`"
    return lines, [about, grid, *notes]


def _each_column(options: FitOptions) -> list[FitOptions]:
    selection = options.selection
    return [replace(options, selection=selection.of_column(name)) for name in selection.columns]


def _masked_lines(level: MaskedLevel, probabilities: tuple[float, ...]) -> list[Line]:
    moments = level.measure()
    (axis,), (span,) = level.axes, level.selection.ranges.values()
    grid = _decimal_grid(span)
    bins, _ = level.summarise_classes("counting values", Linear(grid), Bins)
    moments[ALL] = reduce(Moments.merge, moments.values())
    bins[ALL] = reduce(Bins.merge, bins.values())

    lines = []
    for label, own in moments.items():
        found = _grid_quantiles(grid, bins[label], own.count, probabilities)
        found = np.clip(found, span.low, span.high).tolist()
        line = _line(axis, label, own, found, grid.cell[0], _MASKED_DIGITS)
        if label == ALL and level.left_out:
            line = replace(line, **asdict(level.left_out))
        lines.append(line)
    return lines


def _decimal_grid(span: Interval) -> Grid:
    """Nodes at the multiples of a power of ten, on which rounded values lie exactly."""
    finest = 8 * math.ulp(max(-span.low, span.high))
    power = math.floor(math.log10((span.high - span.low) / _FEWEST_CELLS))
    cell = 10.0 ** max(power, math.ceil(math.log10(finest)))
    first, last = math.floor(span.low / cell) - 1, math.ceil(span.high / cell) + 1
    return Grid((first * cell,), (cell,), (0,), (last - first + 1,))


def _grid_quantiles(
    grid: Grid, bins: Bins, rows: int, probabilities: tuple[float, ...]
) -> tuple[float, ...]:
    below, decimals = bins.weights.cumsum(), -round(math.log10(grid.cell[0]))

    def value_at(rank: int) -> float:
        node = bins.ids[min(int(below.searchsorted(rank + 0.5)), len(below) - 1)]
        return round(float(grid.origin[0] + node * grid.cell[0]), decimals)

    return quantiles(rows, probabilities, value_at)


def _require_answers(sites: Sites, columns: list[FitOptions], share: Decimal) -> None:
    """Refuse before anything is spent, unless every site would answer for every column."""
    unpaid: Counter[str] = Counter()
    for options in columns:
        dry_run = PrivateLevel(sites, replace(options, dry_run=True))
        dry_run.check_options()
        dry_run.measure()
        unpaid.update(site.name for site in dry_run.contributions if not site.stored)
    for site in site_statuses(sites.ask(Describe(count_rows=False)), ()):
        cost = float(share * unpaid[site.name])
        left = site.epsilon_left if site.own_epsilon_left is None else site.own_epsilon_left
        if left is not None and left < cost:
            raise RefusedError(f"site {site.name}: it has only ε = {left:g} left, not {cost:g}")


def _private_lines(level: PrivateLevel, probabilities: tuple[float, ...]) -> list[Line]:
    selection = level.selection
    (name,) = selection.columns
    (axis,) = selection.axes([selection.ranges[name].kind])
    if (pooled := level.pooled_counts()) is None:
        return [Line(name, axis.kind, ALL, None)]

    (edges,) = pooled.edges
    lines = []
    for label, cells in {**level.cell_counts, ALL: pooled}.items():
        below = np.append(0, cells.counts.cumsum())
        # No row is further out than half a row's share, though a trace of mass may be.
        half = min(0.5, below[-1] / 2)
        found = np.interp(half + np.array(probabilities) * (below[-1] - 2 * half), below, edges)
        widths = np.diff(edges)[np.searchsorted(edges[1:-1], found)]
        widest = float(widths.max(initial=np.diff(edges).min()))
        lines.append(_line(axis, label, cells.moments(), found.tolist(), widest, _NOISY_DIGITS))
    return lines


def _line(
    axis: Axis, label: str, moments: Moments, found: Sequence[float], cell: float, digits: int
) -> Line:
    """Its figures end so many digits below the cell's first, as the rest would mean nothing."""
    decimals = digits - math.floor(math.log10(cell))
    return Line(
        axis.name,
        axis.kind,
        label,
        moments.count,
        mean=round(float(moments.mean[0]), decimals),
        deviation=round(float(moments.deviation[0]), decimals) if moments.count > 1 else math.nan,
        quantiles=tuple(round(each, decimals) for each in found),
        resolution=round(cell, decimals),
    )
