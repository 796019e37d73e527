"""The papers' estimator: one kernel for all the rows of a class, from a named rule or a number."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.automatic.circle import cut_circle
from dkde.common.axes import Axis, corners_on_scales
from dkde.common.errors import DataError
from dkde.common.models.classes import in_class_order
from dkde.common.models.metadata import ClassInfo
from dkde.common.protocol.messages import ALL
from dkde.common.summaries.moments import Moments
from dkde.common.whitening import Whitening
from dkde.coordinator.design import Design
from dkde.coordinator.level import Level
from dkde.coordinator.surveys import surveyor_of

# Below this share of its variance left unexplained by the others, a column is only rounding.
_DEPENDENT = 1e-12


def design_by_rule(level: Level, unmapped: Mapping[str, Moments] | None = None) -> Design:
    """A convergecast for |D|, σ̂ and the range, from which the bandwidths follow.

    `unmapped` are the moments of the columns as they are, if a round has gathered them already.
    """
    axes, moments = measure_on_axes(level, unmapped or level.measure())
    bandwidths = level.bandwidths(moments, axes)
    declared = np.array(corners_on_scales(axes, *level.selection.range_box))
    classes, centres = [], {}
    for label in in_class_order(list(moments), len(level.selection.labels)):
        own, bandwidth = moments[label], bandwidths[label]
        whitening = None
        if level.options.whiten:
            matrix = _correlation(own, label) * np.outer(bandwidth, bandwidth)
            whitening, bandwidth = Whitening.factor(own.mean, matrix)
        widths = tuple(bandwidth.tolist())
        effective = None if level.selection.weights is None else own.effective_count
        classes.append(ClassInfo(label, own.count, own.weight, widths, whitening, (), effective))
        centres[label] = _centres(own, declared, whitening)
    rule = "normal" if level.options.rule == "auto" else level.options.rule or "given"
    return Design(rule, axes, classes, centres)


def measure_on_axes(
    level: Level, unmapped: Mapping[str, Moments]
) -> tuple[tuple[Axis, ...], Mapping[str, Moments]]:
    """The axes that the user asked for, and the moments on their scales, which may take a round."""
    axes = level.axes
    if not any(axis.is_mapped for axis in axes):
        return axes, unmapped
    axes = _with_circles_cut(level)
    return axes, level.measure(axes)


def _with_circles_cut(level: Level) -> tuple[Axis, ...]:
    """The axes, with each circle cut where rows are sparsest, so that a deviation makes sense."""
    axes = list(level.axes)
    if any(axis.period for axis in axes) and level.can_survey and not level.options.budget:
        for position, histogram in enumerate(surveyor_of(level).columns().pooled):
            if period := axes[position].period:
                low = cut_circle(histogram, period, axes[position])
                axes[position] = replace(axes[position], low=low, high=low + period)
    return tuple(axes)


def _centres(moments: Moments, declared: Floats, whitening: Whitening | None) -> Moments:
    """The moments of the kernels' centres, with any declared range in place of the rows' own."""
    low, high = np.where(np.isfinite(declared), declared, (moments.low, moments.high))
    if whitening is None:
        # A constant column must keep a deviation of exactly zero under a wider range.
        varies = moments.deviation > 0
        return replace(moments, scatter=moments.scatter * varies, low=low, high=high)
    inverse = whitening.inverse
    middle, reach = whitening.apply((low + high) / 2), np.abs(inverse) @ (high - low) / 2
    return replace(
        moments,
        mean=whitening.apply(moments.mean),
        scatter=inverse @ moments.scatter @ inverse.T,
        low=middle - reach,
        high=middle + reach,
    )


def _correlation(moments: Moments, label: str) -> Floats:
    if moments.deviation.all():
        correlation = moments.covariance / np.outer(moments.deviation, moments.deviation)
        if np.linalg.eigvalsh(correlation)[0] > _DEPENDENT:
            return correlation
    rows = "the rows" if label == ALL else f"the rows of class {label!r}"
    raise DataError(
        f"cannot whiten: {rows} lie in fewer dimensions than there are columns; "
        "leave out a column that the others determine, or fit without whiten"
    )
