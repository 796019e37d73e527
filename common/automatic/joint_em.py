"""Normal mixtures of rounded rows, fitted by expectation-maximisation (EM).

Each row is spread over its cell, which has a known variance, so that no component can
collapse onto tied rows. Arrays hold one column of the table in each row, so that loops vectorise.
"""

import math
from dataclasses import dataclass

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.compiled import REORDER, compiled

LOG_TWO_PI = math.log(2 * math.pi)
# A component with fewer rows than this has died. It keeps its place and shape.
DEAD_ROWS = 1e-6


@dataclass(frozen=True)
class RoundedRows:
    """Weighted rows, each with the cell that it was rounded in. The arrays are C-contiguous."""

    centres: Floats  # (d, n)
    counts: Floats  # (n,), in effective rows
    variances: Floats  # (d, n), positive: a cell's width squared over 12


@dataclass(frozen=True)
class NormalMixture:
    """A mixture of k Gaussians in d columns."""

    shares: Floats  # (k,)
    means: Floats  # (k, d)
    covariances: Floats  # (k, d, d)


def fit_mixture(
    rounded: RoundedRows,
    start: NormalMixture,
    prior_covariance: Floats,
    prior_rows: float,
    steps: int,
    tolerance: float,
    prior_reach: float,
) -> tuple[NormalMixture, float]:
    """Improve a mixture by EM. Returns it with the cells' total log-likelihood.

    Each covariance is estimated as if `prior_rows` more rows had `prior_covariance`, narrowed in
    each column to at most `prior_reach` times the component's own deviation. EM stops after
    `steps` steps, or when a step gains less than `tolerance` nats a row.
    """
    shares, means, covariances = start.shares.copy(), start.means.copy(), start.covariances.copy()
    arrays = (rounded.centres, rounded.counts, rounded.variances, shares, means, covariances)
    prior = (prior_covariance, float(prior_rows), float(prior_reach))
    likelihood = _iterate(*arrays, *prior, steps, tolerance)
    return NormalMixture(shares, means, covariances), likelihood


def responsibilities(rounded: RoundedRows, mixture: NormalMixture) -> tuple[Floats, Floats]:
    """Each component's share of each cell, (k, n), and each cell's log density, (n,)."""
    memberships = np.empty((len(mixture.shares), len(rounded.counts)))
    log_densities = np.empty(len(rounded.counts))
    parameters = (mixture.shares, mixture.means, mixture.covariances)
    _expect(rounded.centres, rounded.variances, *parameters, memberships, log_densities)
    return memberships, log_densities


def moments(rounded: RoundedRows, memberships: Floats) -> NormalMixture:
    """The mixture whose components have the moments of the given shares, (k, n), of the rows."""
    k, d = len(memberships), len(rounded.centres)
    shares, means, covariances = np.empty(k), np.zeros((k, d)), np.tile(np.eye(d), (k, 1, 1))
    arrays = (rounded.centres, rounded.counts, rounded.variances, memberships)
    _maximise(*arrays, shares, means, covariances)
    return NormalMixture(shares, means, covariances)


@compiled(fastmath=REORDER)
def _iterate(
    centres: Floats,
    counts: Floats,
    variances: Floats,
    shares: Floats,
    means: Floats,
    covariances: Floats,
    prior_covariance: Floats,
    prior_rows: float,
    prior_reach: float,
    steps: int,
    tolerance: float,
) -> float:
    memberships = np.empty((len(shares), len(counts)))
    log_densities = np.empty(len(counts))
    likelihood = -math.inf
    for step in range(steps + 1):
        _expect(centres, variances, shares, means, covariances, memberships, log_densities)
        previous, likelihood, rows = likelihood, 0.0, 0.0
        for i in range(len(counts)):
            likelihood += counts[i] * log_densities[i]
            rows += counts[i]
        if step == steps or abs(likelihood - previous) < tolerance * rows:
            break
        _maximise(centres, counts, variances, memberships, shares, means, covariances)
        for k in range(len(shares)):
            weight = prior_rows / (prior_rows + shares[k] * rows)
            _blend(covariances[k], prior_covariance, weight, prior_reach)
    return likelihood


@compiled(inline="always")
def _blend(covariance: Floats, prior: Floats, weight: float, reach: float) -> None:
    """Move a covariance towards the prior, narrowed to `reach` times its own deviations."""
    d = len(covariance)
    factors = np.empty(d)
    for j in range(d):
        factors[j] = 1.0
        if prior[j, j] > reach**2 * covariance[j, j]:
            factors[j] = reach * math.sqrt(covariance[j, j] / prior[j, j])
    for row in range(d):
        for column in range(d):
            target = factors[row] * factors[column] * prior[row, column]
            covariance[row, column] += weight * (target - covariance[row, column])


@compiled(inline="always")
def _invert_root(covariance: Floats, inverse: Floats) -> float:
    """Put the inverse of the Cholesky factor in `inverse`. Returns its log determinant."""
    d = len(covariance)
    root = np.empty((d, d))
    log_determinant = 0.0
    for row in range(d):
        for column in range(row + 1):
            rest = covariance[row, column]
            for j in range(column):
                rest -= root[row, j] * root[column, j]
            if column < row:
                root[row, column] = rest / root[column, column]
            else:
                root[row, row] = math.sqrt(max(rest, 1e-14 * covariance[row, row]))
        inverse[row, row] = 1.0 / root[row, row]
        log_determinant -= math.log(root[row, row])
        for column in range(row):
            total = 0.0
            for j in range(column, row):
                total += root[row, j] * inverse[j, column]
            inverse[row, column] = -total * inverse[row, row]
    return log_determinant


@compiled(fastmath=REORDER)
def _expect(
    centres: Floats,
    variances: Floats,
    shares: Floats,
    means: Floats,
    covariances: Floats,
    memberships: Floats,
    log_densities: Floats,
) -> None:
    """The E step, with each component's log density averaged over the cell."""
    d, n = centres.shape
    inverse = np.empty((d, d))
    whitened, largest, totals = np.empty(n), np.empty(n), np.empty(n)
    for i in range(n):
        largest[i], totals[i] = -math.inf, 0.0
    for k in range(len(shares)):
        peak = math.log(shares[k]) + _invert_root(covariances[k], inverse) - d * LOG_TWO_PI / 2
        for i in range(n):
            memberships[k, i] = peak
        for row in range(d):
            precision, offset = 0.0, 0.0
            for j in range(row, d):
                precision += inverse[j, row] ** 2
            for j in range(row + 1):
                offset += inverse[row, j] * means[k, j]
            for i in range(n):
                whitened[i] = -offset
            for j in range(row + 1):
                factor = inverse[row, j]
                for i in range(n):
                    whitened[i] += factor * centres[j, i]
            for i in range(n):
                memberships[k, i] -= 0.5 * (whitened[i] ** 2 + precision * variances[row, i])
        for i in range(n):
            largest[i] = max(largest[i], memberships[k, i])
    for k in range(len(shares)):
        for i in range(n):
            # exp(x) as the 64th power of a Taylor series, which vectorises. Good to 1e-9 of 1.
            x = max(memberships[k, i] - largest[i], -40.0) / 64
            y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720)))))
            for _ in range(6):
                y *= y
            memberships[k, i] = y if x > -0.6 else 0.0
            totals[i] += memberships[k, i]
    for i in range(n):
        log_densities[i] = largest[i] + math.log(totals[i])
        totals[i] = 1.0 / totals[i]
    for k in range(len(shares)):
        for i in range(n):
            memberships[k, i] *= totals[i]


@compiled(fastmath=REORDER)
def _maximise(
    centres: Floats,
    counts: Floats,
    variances: Floats,
    memberships: Floats,
    shares: Floats,
    means: Floats,
    covariances: Floats,
) -> None:
    """The M step."""
    d, n = centres.shape
    weights, weighted = np.empty(n), np.empty(n)
    all_rows = 0.0
    for i in range(n):
        all_rows += counts[i]
    for k in range(len(shares)):
        rows = 0.0
        for i in range(n):
            weights[i] = counts[i] * memberships[k, i]
            rows += weights[i]
        shares[k] = max(rows, DEAD_ROWS) / all_rows
        if rows < DEAD_ROWS:
            continue
        for row in range(d):
            total, within_cells = 0.0, 0.0
            for i in range(n):
                total += weights[i] * centres[row, i]
                within_cells += weights[i] * variances[row, i]
            mean = total / rows
            means[k, row] = mean
            for i in range(n):
                weighted[i] = weights[i] * (centres[row, i] - mean)
            for column in range(row + 1):
                total = within_cells if column == row else 0.0
                other_mean = means[k, column]
                for i in range(n):
                    total += weighted[i] * (centres[column, i] - other_mean)
                covariances[k, row, column] = total / rows
                covariances[k, column, row] = covariances[k, row, column]
