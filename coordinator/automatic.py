"""The automatic rule: survey the rows, and choose their axes and strata. docs/automatic.md."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dkde.common.automatic.column import choose_column
from dkde.common.automatic.description import Limits, Smoothing
from dkde.common.automatic.joint_axes import choose_axes, is_too_few
from dkde.common.automatic.joint_pilot import Pilot
from dkde.common.automatic.joint_revision import revise_axes
from dkde.common.automatic.joint_strata import choose_strata, plain_stratum
from dkde.common.density.kernels import kernel_named
from dkde.common.errors import DataError
from dkde.common.inference.stored import StoredCounts
from dkde.common.limits import NARROW
from dkde.common.models.report import BYTES_PER_VALUE
from dkde.common.scales import Log
from dkde.common.strata import MOST_STRATA
from dkde.common.summaries.moments import Moments
from dkde.coordinator.by_rule import design_by_rule
from dkde.coordinator.counts import column_counts, joint_counts
from dkde.coordinator.design import Design
from dkde.coordinator.level import Level
from dkde.coordinator.rows_wanted import for_surveys
from dkde.coordinator.stratified import stratified_design
from dkde.coordinator.surveys import Shapes, Surveyor, surveyor_of
from dkde.coordinator.wide import design_wide

# The part of a budget that the surveys may take.
_SURVEYS_SHARE = 0.25
# Every stratum of every class is a model of its own.
_MOST_PARTS = 1024
# A shrunk row counts on its kernel to restore a normal shape, which a compact kernel lacks.
_LEAST_COMPACT_SHRINKAGE = 0.9
# Below this a variance could underflow.
_SMALLEST = 1e-100
# Beyond so many turns, or within so small a part of one, places on a circle are lost to rounding.
_MOST_TURNS = 1e10


def design_automatically(level: Level) -> Design:
    """The axes, strata and kernels that suit the rows."""
    columns, room = len(level.selection.columns), np.inf
    if level.may_hold_rows:
        level.held.want(for_surveys(level.options))
    if columns > NARROW:
        return design_wide(level)
    if level.options.budget:
        # What the surveys may take depends on the numbers of rows, sites and classes.
        moments = level.measure()
        room = _room(level, moments)
    surveyor = surveyor_of(level, room * _SURVEYS_SHARE / min(columns, 2))
    if not surveyor.is_affordable:
        level.notes.append("the budget is too small to survey the rows, so normal stood in")
        return _with_walls_at_zero(design_by_rule(level, moments), moments)

    shapes = surveyor.columns()
    limits = _limits(level, len(shapes.rows), room)
    requested = level.axes
    for axis, histogram in zip(requested, shapes.pooled, strict=True):
        if axis.scale == Log() and histogram.lows[0] <= 0:
            raise DataError(f"column {axis.name!r} has values of 0 or less, so no logarithm")
        largest = max(-histogram.lows[0], histogram.highs[-1])
        if 0 < largest < _SMALLEST:
            raise DataError(f"column {axis.name!r} has only values below {_SMALLEST:g}; rescale it")
        if axis.period and largest and not 1 / _MOST_TURNS < largest / axis.period < _MOST_TURNS:
            raise DataError(
                f"column {axis.name!r} reaches {largest:.3g}, which is out of all proportion "
                f"to a circle of {axis.period:g}"
            )
    pilots: Sequence[Pilot] = ()
    joint: tuple[StoredCounts, ...] = ()
    if columns == 1:
        classes = [histogram for (histogram,) in shapes.by_class]
        smoothing = choose_column(shapes.pooled[0], requested[0], limits, classes)
    else:
        smoothing, pilots, joint = _for_several_columns(surveyor, shapes, limits)
    design = stratified_design(level, smoothing, shapes, pilots)
    if level.options.dry_run:
        return design
    return replace(design, counts=column_counts(shapes, design) + joint)


def _for_several_columns(
    surveyor: Surveyor, shapes: Shapes, limits: Limits
) -> tuple[Smoothing, Sequence[Pilot], tuple[StoredCounts, ...]]:
    first_axes = choose_axes(shapes.pooled, surveyor.level.axes, limits)
    if is_too_few(shapes.pooled):
        return Smoothing(first_axes, (plain_stratum(shapes.pooled, first_axes),)), (), ()
    first_pilots = surveyor.jointly(shapes, first_axes)
    pilots, axes = revise_axes(first_pilots, first_axes, shapes.pooled, limits)
    counts = joint_counts(shapes, first_axes, first_pilots)
    return choose_strata(pilots, axes, shapes.pooled, limits), pilots, counts


def _room(level: Level, moments: Mapping[str, Moments]) -> float:
    """The budget's bytes for one class at one site, if all get as many."""
    budget = level.options.budget
    assert budget is not None
    if budget.site_bytes:
        return budget.site_bytes / len(moments)
    values = sum(each.count * len(each.mean) for each in moments.values())
    total = (budget.share or 0) * BYTES_PER_VALUE * values
    return total / (len(moments) * len(level.contributions))


def _limits(level: Level, classes: int, room: float) -> Limits:
    columns = len(level.selection.columns)
    on_grids = level.name == "masked" or level.options.method in ("linear", "spline")
    # The lightest stratum is sure of only a small part of a budget, which must hold a model.
    least_bytes = 8 * 4**columns if on_grids else 8 * (columns + 1)
    most = min(MOST_STRATA, _MOST_PARTS // classes, room / (16 * least_bytes))
    if on_grids and columns > 2:
        most = min(most, 4 if columns == 3 else 1)
    limits = Limits(max(int(most), 1), fixed_scales=level.options.axes)
    if kernel_named(level.options.kernel).is_gaussian:
        return limits
    return replace(limits, diagonal=True, least_shrinkage=_LEAST_COMPACT_SHRINKAGE)


def _with_walls_at_zero(design: Design, moments: Mapping[str, Moments]) -> Design:
    least = np.min([each.low for each in moments.values()], axis=0)
    axes = tuple(
        replace(axis, low=0.0) if low >= 0 > axis.low and not axis.period else axis
        for axis, low in zip(design.axes, least, strict=True)
    )
    return replace(design, axes=axes)
