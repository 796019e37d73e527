"""Chooses the strata of a joint estimate, and their kernels, from a pilot."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.automatic.column_histogram import ColumnHistogram
from dkde.common.automatic.description import Limits, Smoothing, Stratum
from dkde.common.automatic.joint_axes import centre_and_spread
from dkde.common.automatic.joint_bandwidths import StratumRows, choose_bandwidths
from dkde.common.automatic.joint_em import NormalMixture, RoundedRows, responsibilities
from dkde.common.automatic.joint_growth import LEAST_ROWS, grow
from dkde.common.automatic.joint_heaps import find_heaps
from dkde.common.automatic.joint_kernels import UNSMOOTHED_WIDTH, KernelRules, shape_kernels
from dkde.common.automatic.joint_pilot import Pilot, PilotRows, draw_rows, spikes_on_scale
from dkde.common.automatic.joint_spreads import keep_spreads
from dkde.common.automatic.joint_walls import with_guessed_walls
from dkde.common.automatic.rounding import significant
from dkde.common.axes import Axis
from dkde.common.strata import reach_in

# Choices are made on at most this many rows, and carried over to the whole table.
SAMPLE_ROWS = 5000
# A row this many robust deviations from the centre, in any column, shapes no ordinary stratum.
FAR = 8.0
# A light background stratum takes the rows that no other explains, and gives them wide kernels.
# Its share is that of this many rows, within bounds; its variances are multiples of the table's.
BACKGROUND_ROWS = 10.0
BACKGROUND_SHARES = (1e-4, 0.04)
BACKGROUND_VARIANCE = 2.0
BACKGROUND_KERNEL = 0.3
# Its correlations are weakened by this much, for rows that break a tight relation.
BACKGROUND_RIDGE = 0.05
# A class's centre in a stratum is drawn towards the stratum's mean as if by this many rows.
CENTRE_PRIOR_ROWS = 3.0
# Each smoothed binary column triples the reflections in a query, and blurs its correlations.
MOST_SMOOTHED_BINARIES = 6
# A circle's cut is crowded if within this part of a turn there is more than this share of the rows.
NEAR_THE_CUT = 0.1
CROWDED_CUT = 0.01
# Every compact kernel reaches further than this many of its deviations.
COMPACT_REACH = 1.6


def choose_strata(
    pilots: Sequence[Pilot],
    axes: Sequence[Axis],
    histograms: Sequence[ColumnHistogram],
    limits: Limits,
) -> Smoothing:
    """One set of strata and the walls that they need, from each class's pilot or the table's.

    With several pilots, each stratum has `class_centres` in their order.
    """
    whole = draw_rows(pilots, axes, SAMPLE_ROWS, list(map(find_heaps, histograms)))
    has_background = limits.most_strata > 2
    most = limits.most_strata - has_background
    groups = _first_groups(whole, most)
    rules = _kernel_rules(whole, axes, limits, has_background)

    sample, groups = whole.select(groups >= 0), groups[groups >= 0]
    rounded = _rounded(sample)
    mixture = grow(rounded, groups, most, sample.all_rows)
    divided = _divide(sample, rounded, mixture, len(pilots))
    bandwidths = choose_bandwidths(sample, divided, rules)

    strata = []
    for k, own in enumerate(divided):
        shrinkages, kernels = shape_kernels(
            own.covariance, own.rounding, own.heaping, bandwidths[[k]], rules
        )
        component = (float(mixture.shares[k]), mixture.means[k], mixture.covariances[k])
        strata.append(Stratum(*component, shrinkages[0], kernels[0], own.centres))
    if has_background:
        background = _background(sample, mixture, len(pilots), rules)
        strata = [replace(one, share=one.share * (1 - background.share)) for one in strata]
        strata.append(background)
    if limits.least_shrinkage > 0:
        strata = [_covering_its_rows(stratum) for stratum in strata]

    components = [(each.share, each.mean, each.covariance) for each in strata]
    mixture = NormalMixture(*map(np.array, zip(*components, strict=True)))
    memberships = _memberships(_rounded(whole), mixture)
    axes = with_guessed_walls(strata, memberships, whole, axes, histograms)
    if limits.least_shrinkage == 0:
        strata = keep_spreads(strata, _memberships(rounded, mixture), sample, axes)
    return Smoothing(axes, tuple(_on_scales(stratum, sample) for stratum in strata))


def plain_stratum(histograms: Sequence[ColumnHistogram], axes: Sequence[Axis]) -> Stratum:
    """For a handful of rows: the normal-reference kernel, in round numbers."""
    centre, spread = np.transpose(list(map(centre_and_spread, histograms, axes)))
    factor = histograms[0].effective_count ** (-1 / (len(axes) + 4))
    widths = np.array([significant(factor * each, 1) for each in spread])
    for j, axis in enumerate(axes):
        if axis.spikes:
            widths[j] = significant(UNSMOOTHED_WIDTH * spikes_on_scale(axis)[1][0], 1)
    return Stratum(1.0, centre, np.diag(spread**2), np.ones(len(axes)), np.diag(widths**2))


def _kernel_rules(
    sample: PilotRows, axes: Sequence[Axis], limits: Limits, has_background: bool
) -> KernelRules:
    # Rows are not drawn together where that would open a gap at a circle's cut, nor where far
    # ones have no stratum of their own.
    places = sample.centre + sample.spread * sample.points
    fixed = np.array([_crowds_its_cut(*each) for each in zip(axes, places.T, strict=True)])
    if not has_background:
        fixed |= (np.abs(sample.points) > FAR).any(axis=0)
    least_shrinkages = np.where(fixed, 1.0, limits.least_shrinkage)
    is_binary = np.array([len(axis.spikes) == 2 for axis in axes])
    is_binary &= (sample.at_spike > 0).all(axis=0)
    unsmoothed = is_binary & (is_binary.sum() > MOST_SMOOTHED_BINARIES)
    return KernelRules(limits.diagonal, least_shrinkages, unsmoothed, sample.all_rows)


def _crowds_its_cut(axis: Axis, places: Floats) -> bool:
    if axis.period is None:
        return False
    is_near = np.minimum(places - axis.low, axis.high - places) < NEAR_THE_CUT * axis.period
    return bool(is_near.mean() > CROWDED_CUT)


def _first_groups(sample: PilotRows, most: int) -> Integers:
    """The rows' first strata: one for each common pattern of spikes, and -1 for a few far rows."""
    beyond = np.abs(sample.points) > FAR
    far = (beyond & (sample.at_spike == 0)).any(axis=1)
    factors = np.random.default_rng(0).integers(1, 2**40, sample.at_spike.shape[1])
    groups = np.unique(np.where(far, -1, sample.at_spike @ factors), return_inverse=True)[1]
    totals = np.bincount(groups, sample.weights)
    rows = totals**2 / np.maximum(np.bincount(groups, sample.weights**2), totals)
    order = np.argsort(-rows, kind="stable")
    common = order[: (most + 1) // 2]
    left = ~np.isin(groups, common[rows[common] >= LEAST_ROWS])
    groups[left] = order[0]
    dropped = left & beyond.any(axis=1)
    if not dropped.all():
        groups[dropped] = -1
    return groups


def _rounded(sample: PilotRows) -> RoundedRows:
    return RoundedRows(sample.points.T.copy(), sample.weights, sample.steps.T.copy() ** 2 / 12)


def _memberships(rounded: RoundedRows, mixture: NormalMixture) -> Floats:
    """The responsibilities, (k, n), as sites will compute them: at the rows' recorded values."""
    exact = replace(rounded, variances=np.zeros(rounded.variances.shape))
    return responsibilities(exact, mixture)[0]


def _divide(
    sample: PilotRows, rounded: RoundedRows, mixture: NormalMixture, classes: int
) -> list[StratumRows]:
    """The sample's rows in each stratum, as the estimate will divide them."""
    memberships = _memberships(rounded, mixture)
    sizes = np.maximum(np.bincount(sample.labels, minlength=classes), 1)
    prior = CENTRE_PRIOR_ROWS * np.bincount(sample.labels, sample.weights, classes) / sizes + 1e-100
    divided = []
    for k, membership in enumerate(memberships):
        mean, covariance = mixture.means[k], mixture.covariances[k]
        weights = membership * sample.weights + 1e-100
        rows = np.bincount(sample.labels, weights, classes)
        shifts = np.zeros((classes, len(mean)))
        if classes > 1:
            sums = [
                np.bincount(sample.labels, weights * x, classes) for x in (sample.points - mean).T
            ]
            shifts = np.transpose(sums) / (rows + prior)[:, None]
            squares = np.bincount(sample.labels, weights * sample.weights, classes)
            shifts[rows**2 <= (LEAST_ROWS - 1) * squares] = 0.0  # it would betray those few rows
            covariance = _less(covariance, (shifts.T * rows) @ shifts / (rows.sum() + len(mean)))
        rounding = rounded.variances @ weights / weights.sum()
        heaping = weights @ (sample.steps**2 - sample.grains**2) / (12 * weights.sum())
        pulling = np.where(shifts.any(axis=1), rows + prior, max(rows.sum(), 2.0))
        divided.append(
            StratumRows(membership, mean + shifts, pulling, covariance, rounding, heaping)
        )
    return divided


def _less(covariance: Floats, part: Floats) -> Floats:
    """A covariance less as much of `part` as leaves a hundredth of it in every direction."""
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    largest = np.linalg.eigvalsh(whitener @ part @ whitener.T)[-1]
    return np.asarray(covariance - part / max(1.0, largest / 0.99))


def _background(
    sample: PilotRows, mixture: NormalMixture, classes: int, rules: KernelRules
) -> Stratum:
    # A missing-value code has a stratum of its own, and must not widen this one.
    shares = mixture.shares * (np.abs(mixture.means) < FAR).all(axis=1)
    shares = shares / shares.sum() if shares.any() else mixture.shares
    mean = shares @ mixture.means
    offsets = mixture.means - mean
    covariance = np.tensordot(shares, mixture.covariances, 1) + (offsets.T * shares) @ offsets

    d = len(mean)
    covariance += BACKGROUND_RIDGE * np.diag(covariance.diagonal())
    kernel = BACKGROUND_KERNEL * covariance * sample.narrowing**2
    if rules.diagonal:
        kernel *= np.eye(d)
    share = float(np.clip(BACKGROUND_ROWS / sample.all_rows, *BACKGROUND_SHARES))
    centres = np.tile(mean, (classes, 1))
    # Rows that are far from every stratum go to the widest, which must be this one.
    log_volumes = np.linalg.slogdet(mixture.covariances)[1] - np.linalg.slogdet(covariance)[1]
    widening = max(BACKGROUND_VARIANCE, 1.01 * np.exp(log_volumes.max() / d))
    return Stratum(share, mean, widening * covariance, np.ones(d), kernel, centres)


def _covering_its_rows(stratum: Stratum) -> Stratum:
    """Shrink so little that each row stays under its own compact kernel."""
    assert stratum.class_centres is not None
    furthest = reach_in(len(stratum.mean)) * np.sqrt(stratum.covariance.diagonal())
    furthest += np.abs(stratum.class_centres - stratum.mean).max(axis=0)
    least = 1 - COMPACT_REACH * np.sqrt(stratum.kernel.diagonal()) / furthest
    return replace(stratum, shrinkage=np.maximum(stratum.shrinkage, least))


def _on_scales(stratum: Stratum, sample: PilotRows) -> Stratum:
    """Undo the sample's standardisation."""
    centres = stratum.class_centres
    squares = np.outer(sample.spread, sample.spread)
    return replace(
        stratum,
        mean=sample.centre + sample.spread * stratum.mean,
        covariance=squares * stratum.covariance,
        kernel=squares * stratum.kernel,
        class_centres=(
            None
            if centres is None or len(centres) == 1
            else sample.centre + sample.spread * centres
        ),
    )
