"""From the automatic rule's choice to a design: each part's kernel, and where its rows lie."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.automatic.column_histogram import ColumnHistogram
from dkde.common.automatic.description import Smoothing, Stratum
from dkde.common.automatic.joint_pilot import Pilot
from dkde.common.axes import Axis
from dkde.common.models.metadata import ClassInfo
from dkde.common.placement import Placement, Shrinkage
from dkde.common.strata import Strata, reach_in
from dkde.common.summaries.mapped import kernel_centres
from dkde.common.summaries.moments import Moments
from dkde.common.summaries.stratify import divide
from dkde.common.summaries.summary import Rows
from dkde.common.whitening import Whitening
from dkde.coordinator.design import Design
from dkde.coordinator.level import Level
from dkde.coordinator.surveys import Shapes

# The moments of fewer rows say too much about each, and correcting more columns is too slow.
_FEWEST_ROWS, _MOST_COLUMNS = 20, 12


def stratified_design(
    level: Level, smoothing: Smoothing, shapes: Shapes, pilots: Sequence[Pilot]
) -> Design:
    """The design in which every class has these axes and strata."""
    axes, chosen = smoothing.axes, [_adjusted(s, level.options.adjust) for s in smoothing.strata]
    strata, shares = None, np.ones(1)
    if len(chosen) > 1:
        strata = Strata(
            np.array([each.share for each in chosen]),
            np.array([each.mean for each in chosen]),
            np.array([each.covariance for each in chosen]),
        )
        shares = _shares_of_rows(strata, axes, shapes, pilots)
    box, typical = shapes.box(axes), _typical_widths(chosen, shares, axes)
    unbounded = strata.widest if strata else 0

    classes, centres = [], {}
    for position, (label, rows) in enumerate(shapes.rows.items()):
        placements = tuple(_placement(each, position) for each in chosen)
        is_weighted = level.selection.weights is not None
        effective = shapes.of_classes[position][0].effective_count if is_weighted else None
        info = ClassInfo(label, rows, shapes.weights[label], typical, None, placements, effective)
        classes.append(_with_moments(info, shapes.moments.get(label)))
        for number, (key, placement) in enumerate(info.parts.items()):
            count, weight = max(round(rows * shares[number]), 1), info.weight / rows
            moments = _centres(chosen[number], placement, box, is_bounded=number != unbounded)
            centres[key] = Moments(count, count * weight, max(count, 2), *moments)
    level.notes += _spike_notes(axes, shapes.pooled)
    description = (*map(describe_axis, axes), _describe_kernels(chosen))
    return Design("auto", axes, classes, centres, strata, description)


def _with_moments(info: ClassInfo, moments: Moments | None) -> ClassInfo:
    """Keep the rows' mean and covariance, towards which draws are corrected."""
    if not moments or moments.effective_count < _FEWEST_ROWS or len(moments.mean) > _MOST_COLUMNS:
        return info
    mean, covariance = (tuple(each.ravel().tolist()) for each in (moments.mean, moments.scatter))
    return replace(info, mean=mean, covariance=covariance)


def _adjusted(stratum: Stratum, adjust: float) -> Stratum:
    """A narrower kernel adds less variance, so its rows are shrunk less."""
    if adjust == 1:
        return stratum
    shrinkage = np.sqrt(1 - min(adjust, 1) ** 2 * (1 - stratum.shrinkage**2))
    return replace(stratum, shrinkage=shrinkage, kernel=adjust**2 * stratum.kernel)


def _placement(stratum: Stratum, position: int) -> Placement:
    centre = stratum.mean if stratum.class_centres is None else stratum.class_centres[position]
    shrinkage = None if (stratum.shrinkage == 1).all() else Shrinkage(centre, stratum.shrinkage)
    if not np.triu(stratum.kernel, 1).any():
        return Placement(tuple(np.sqrt(stratum.kernel.diagonal()).tolist()), None, shrinkage)
    whitening, bandwidth = Whitening.factor(centre, stratum.kernel)
    return Placement(tuple(bandwidth.tolist()), whitening, shrinkage)


def _centres(
    stratum: Stratum, placement: Placement, box: tuple[Floats, Floats], is_bounded: bool
) -> tuple[Floats, Floats, Floats, Floats]:
    """The mean and covariance of a part's kernel centres, and a box that holds them all."""
    matrix = np.diag(stratum.shrinkage)
    if placement.whitening:
        matrix = placement.whitening.inverse @ matrix
    (mean,) = kernel_centres(stratum.mean[None], placement.whitening, placement.shrinkage)
    covariance = matrix @ stratum.covariance @ matrix.T
    # Each end is measured from the mean, so that a far row at one end cannot move the other.
    terms = matrix * (np.array(box) - stratum.mean)[:, None]
    low, high = mean + terms.min(axis=0).sum(axis=1), mean + terms.max(axis=0).sum(axis=1)
    if is_bounded:
        reach = 1.001 * reach_in(len(mean)) * np.sqrt(covariance.diagonal())
        low, high = np.clip([mean - reach, mean + reach], low, high)
    return mean, covariance, low, high


def _shares_of_rows(
    strata: Strata, axes: Sequence[Axis], shapes: Shapes, pilots: Sequence[Pilot]
) -> Floats:
    """Roughly how the rows will be divided among the strata."""
    if pilots:
        points = np.concatenate([pilot.points for pilot in pilots])
        weights = np.concatenate([pilot.weights for pilot in pilots])
    else:
        points, weights = (
            axes[0].forward(shapes.pooled[0].places)[:, None],
            shapes.pooled[0].weights,
        )
    totals = np.array([own.sum() for _, own in divide(Rows(points, weights), strata)])
    # Rounded, so that the order in which the sites' weights were added cannot change a plan.
    return (totals / totals.sum()).round(6)


def _typical_widths(
    strata: Sequence[Stratum], shares: Floats, axes: Sequence[Axis]
) -> tuple[float, ...]:
    """On each axis, the kernel's width at the median row, leaving out spikes where others exist."""
    typical = []
    for position, axis in enumerate(axes):
        widths = np.sqrt([each.kernel[position, position] for each in strata])
        means = np.array([each.mean[position] for each in strata])
        at_spike = (
            np.abs(means[:, None] - axis.forward(np.array(axis.spikes))) < widths[:, None] / 10
        )
        weights = np.where(at_spike.any(axis=1), 1e-9, shares + 1e-9)
        typical.append(float(np.quantile(widths, 0.5, weights=weights, method="inverted_cdf")))
    return tuple(typical)


def describe_axis(axis: Axis) -> str:
    """What was chosen for an axis, in words."""
    if axis.period:
        facts = [f"a circle of {axis.format_width(axis.period)}"]
    else:
        facts = [f"the scale is {axis.scale or 'linear'}"]
        # A wall half a grain beyond the last recorded value is named by that value.
        ends = np.array([axis.low, axis.high])
        if axis.grain:
            steps = (ends - axis.grain_origin) / axis.grain
            ends = axis.grain_origin + axis.grain * np.array(
                [np.ceil(steps[0] - 1e-6), np.floor(steps[1] + 1e-6)]
            )
        for side, end, wall in zip(("below", "above"), ends, (axis.low, axis.high), strict=True):
            if np.isfinite(end):
                amount = "almost no" if wall in [each.wall for each in axis.fringes] else "no"
                facts.append(f"{amount} mass {side} {axis.format(end + 0.0)}")
        if axis.codes:
            facts.append(f"{', '.join(map(axis.format, axis.codes))} kept apart")
    if axis.grain:
        facts.append(f"recorded in steps of {axis.format_width(axis.grain)}")
    return f"{axis.name}: {'; '.join(facts)}"


def _describe_kernels(strata: Sequence[Stratum]) -> str:
    text = "one kernel for all the rows"
    if len(strata) > 1:
        text = f"{len(strata)} strata of rows, each with a kernel of its own width"
    if any(np.triu(each.kernel, 1).any() for each in strata):
        text += "; kernels follow the correlations"
    return text


def _spike_notes(axes: Sequence[Axis], histograms: Sequence[ColumnHistogram]) -> Iterator[str]:
    for axis, histogram in zip(axes, histograms, strict=True):
        shares = {}
        if axis.period:
            histogram = histogram.moved(axis.wrap(histogram.places))
        for spike in axis.spikes:
            here = (histogram.lows <= spike) & (spike <= histogram.highs)
            value = spike % axis.period if axis.period else spike
            shares[value] = histogram.weights[here].sum() / histogram.weights.sum()
        if shares:
            heaviest = sorted(shares, key=shares.__getitem__, reverse=True)
            listed = ", ".join(f"{axis.format(v)} ({shares[v]:.1%} of the rows)" for v in heaviest)
            yield (
                f"column {axis.name!r} keeps a spike at {listed}; "
                "if such a value stands for a missing one, leave it out with a condition"
            )
