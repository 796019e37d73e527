"""The rounds of the automatic rule for a wide table. docs/automatic.md."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from dkde.common.automatic.aggregators import JointCells, SurveyJointly
from dkde.common.automatic.joint_cells import STEPS_IN_A_SPREAD, CellCoder
from dkde.common.automatic.joint_pilot import Pilot
from dkde.common.automatic.joint_strata import SAMPLE_ROWS
from dkde.common.automatic.wide import choose_wide
from dkde.common.axes import Axis
from dkde.common.density.kernels import kernel_named
from dkde.common.models.classes import in_class_order
from dkde.common.models.coordinates import placed
from dkde.common.models.metadata import ClassInfo
from dkde.common.summaries.moments import Measure, Moments
from dkde.common.summaries.precision import SINGLE, Precision
from dkde.common.summaries.summary import expect_kind
from dkde.coordinator.by_rule import design_by_rule, measure_on_axes
from dkde.coordinator.design import Design
from dkde.coordinator.level import Level
from dkde.coordinator.surveys import Surveyor

# Fewer distinct rows leave too few to hold out.
_FEWEST_ROWS = 10
# However many classes share the sample, each has room for so many rows.
_LEAST_CAPACITY = 32


def design_wide(level: Level) -> Design:
    """One kernel, and the shrinkage that goes with it, from a sample of the rows."""
    if reason := _why_not(level):
        level.notes.append(f"in so many columns, normal stood in because of {reason}")
        return design_by_rule(level)
    unmapped = level.measure()
    axes, moments = measure_on_axes(level, unmapped)
    labels = in_class_order(list(moments), len(level.selection.labels))
    pilots = _sample(level, axes, moments)
    if len(np.unique(np.concatenate([p.points for p in pilots.values()]), axis=0)) < _FEWEST_ROWS:
        level.notes.append("there are too few rows to choose a kernel, so normal stood in")
        return design_by_rule(level, unmapped)
    placements = choose_wide([pilots[label] for label in labels], level.options.adjust)

    classes = []
    for label, placement in zip(labels, placements, strict=True):
        own, widths = moments[label], tuple(placement.widths.tolist())
        effective = None if level.selection.weights is None else own.effective_count
        classes.append(
            ClassInfo(label, own.count, own.weight, widths, None, (placement,), effective)
        )
    # A box that was worked out from the columns' ranges would be far too large.
    measures = {each.label: placed(Measure(), each.placements[0]) for each in classes}
    reply = level.summarise("measuring the kernels' centres", measures, axes)
    centres = {label: expect_kind(each, Moments) for label, each in reply.summaries.items()}
    text = "one kernel for all the rows"
    if placements[0].whitening:
        text += ", which follows the correlations"
    return Design("auto", axes, classes, centres, description=(text,))


def _why_not(level: Level) -> str | None:
    if level.name != "rows":
        return f"the level {level.name}"
    if level.options.budget:
        return "the budget"
    if not kernel_named(level.options.kernel).is_gaussian:
        return "the compact kernel"
    return "the circle" if any(axis.period for axis in level.axes) else None


def _sample(level: Level, axes: Sequence[Axis], moments: Mapping[str, Moments]) -> dict[str, Pilot]:
    """Some of each class's rows, the same however they are divided among sites."""
    pooled = reduce(Moments.merge, moments.values())
    # Powers of two, so that the order in which the moments were merged changes no cell.
    spreads = np.ldexp(1.0, np.frexp(pooled.deviation)[1])
    steps = spreads / STEPS_IN_A_SPREAD[1]
    centres = np.where(pooled.deviation > 0, np.rint(pooled.mean / spreads) * spreads, pooled.low)
    scales = tuple(Axis(scale=axis.scale) for axis in axes)
    coder = CellCoder(scales, centres - steps / 2, steps, spreads)
    question = SurveyJointly(coder, max(SAMPLE_ROWS // len(moments), _LEAST_CAPACITY))
    precision = Precision.of(*level.extremes, SINGLE)
    found = Surveyor(level).ask("sampling the rows", question, JointCells, axes, precision)
    return {label: each.cells.pilot(coder) for label, each in found.items()}
