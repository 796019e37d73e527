"""The mass that a mixture of equal, correlated Gaussians gives to a box."""

from functools import cache

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.kernels import GAUSSIAN

_QUASI_RANDOM_POINTS = 2**15


def box_mass(
    centres: Floats, weights: Floats, covariance: Floats, low: Floats, high: Floats
) -> float:
    """Exact if the box has ends on up to two axes, else to about 1e-4. Centres are (d, n)."""
    if (low >= high).any():
        return 0.0
    axes = np.flatnonzero(np.isfinite(low) | np.isfinite(high))
    deviations = np.sqrt(np.diag(covariance))[axes]
    correlation = covariance[axes][:, axes] / np.outer(deviations, deviations)
    starts, ends = ((x[axes, None] - centres[axes]) / deviations[:, None] for x in (low, high))
    # The axes' own masses bound each Gaussian's, and settle most of them.
    masses = GAUSSIAN.mass(starts, ends)
    most, least = masses.min(axis=0, initial=1), np.maximum(1 - (1 - masses).sum(axis=0), 0)
    doubt = weights * (most - least)
    open_ = doubt > 1e-13 * (weights @ most) / len(weights) + 1e-15 * weights * most
    total = weights[~open_] @ most[~open_]
    if len(axes) < 2 or not open_.any():
        return min(float(weights @ most), 1.0)
    starts, ends, least, most = starts[:, open_], ends[:, open_], least[open_], most[open_]
    if len(axes) == 2:
        total += weights[open_] @ np.clip(_rectangles(starts, ends, correlation[0, 1]), least, most)
    else:
        # Each Gaussian gets quasi-random points in proportion to what is in doubt about it.
        uniform, doubt = _sobol(len(axes)), doubt[open_].cumsum()
        chosen = doubt.searchsorted(uniform[0] * doubt[-1])
        estimates = _separated(starts[:, chosen], ends[:, chosen], correlation, uniform[1:])
        settled = np.mean((estimates - least[chosen]) / (most - least)[chosen])
        total += weights[open_] @ least + doubt[-1] * np.clip(settled, 0, 1)
    return min(float(total), 1.0)


def _rectangles(starts: Floats, ends: Floats, correlation: float) -> Floats:
    masses = _quadrants(ends[0], ends[1], correlation)
    for x, y, sign in (starts[0], ends[1], -1), (ends[0], starts[1], -1), (starts[0], starts[1], 1):
        if x[0] > -np.inf and y[0] > -np.inf:
            masses += sign * _quadrants(x, y, correlation)
    return masses


def _quadrants(x: Floats, y: Floats, correlation: float) -> Floats:
    """The bivariate normal cdf, by Owen's formula (1956)."""
    from scipy.special import owens_t

    x, y = (np.where(np.abs(u) < 1e-100, 1e-100, np.clip(u, -40, 40)) for u in (x, y))
    root = np.sqrt(1 - correlation**2)
    wedges = owens_t(x, (y / x - correlation) / root) + owens_t(y, (x / y - correlation) / root)
    return (GAUSSIAN.cdf(x) + GAUSSIAN.cdf(y) - (x * y < 0)) / 2 - wedges


def _separated(starts: Floats, ends: Floats, correlation: Floats, uniform: Floats) -> Floats:
    """Unbiased estimates of boxes' masses, by Genz's separation of variables (1992)."""
    from scipy.special import ndtri

    root, draws = np.linalg.cholesky(correlation), np.zeros_like(starts)
    masses = np.ones(starts.shape[1])
    for a in range(len(root)):
        mean = root[a, :a] @ draws[:a]
        below, above = (GAUSSIAN.cdf((x[a] - mean) / root[a, a]) for x in (starts, ends))
        masses *= above - below
        if a < len(uniform):
            draws[a] = np.clip(ndtri(below + uniform[a] * (above - below)), -40, 40)
    return masses


@cache
def _sobol(dimensions: int) -> Floats:
    from scipy.stats import qmc

    return np.ascontiguousarray(qmc.Sobol(dimensions, seed=0).random(_QUASI_RANDOM_POINTS).T)
