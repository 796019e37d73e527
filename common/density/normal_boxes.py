"""The mass that a mixture of equal, correlated Gaussians gives to a box."""

from functools import cache

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.kernels import GAUSSIAN

_QUASI_RANDOM_POINTS = 2**15  # for an error of about 1e-4


@np.errstate(over="ignore")
def box_mass(
    centres: Floats, weights: Floats, covariance: Floats, low: Floats, high: Floats
) -> float:
    """Exact if the box has ends on up to two axes, else to 3e-4 or so. Centres are (d, n)."""
    if (low >= high).any():
        return 0.0
    axes = np.flatnonzero(np.isfinite(low) | np.isfinite(high))
    deviations = np.sqrt(np.diag(covariance))[axes]
    correlation = covariance[axes][:, axes] / np.outer(deviations, deviations)
    starts, ends = ((x[axes, None] - centres[axes]) / deviations[:, None] for x in (low, high))
    # The axes' own masses bound each Gaussian's, and settle most of them.
    masses = GAUSSIAN.mass(starts, ends)
    most, least = masses.min(axis=0, initial=1), np.maximum(1 - (1 - masses).sum(axis=0), 0)
    total = weights @ most
    open_ = np.flatnonzero(most - least > 1e-15 + 1e-13 * total)
    if len(axes) > 1 and len(open_):
        starts, ends, least, most = starts[:, open_], ends[:, open_], least[open_], most[open_]
        if len(axes) == 2:
            exact = np.clip(_rectangles(starts, ends, correlation[0, 1]), least, most)
            total -= weights[open_] @ (most - exact)
        else:
            # Each Gaussian gets quasi-random points in proportion to its estimate's spread.
            spreads, uniform = np.sqrt(most * (most - least)), _sobol(len(axes))
            shares = (weights[open_] * spreads).cumsum()
            chosen = shares.searchsorted(uniform[0] * shares[-1])
            # With its tightest axis first, an estimate can only fall short of that axis's mass.
            tightest, shortfall = masses.argmin(axis=0)[open_][chosen], 0.0
            for first in np.unique(tightest):
                own, order = tightest == first, np.roll(np.arange(len(axes)), -first)
                box = starts[:, chosen[own]][order], ends[:, chosen[own]][order]
                estimates = _separated(*box, correlation[order][:, order], uniform[1:, own])
                shortfall += np.sum((most[chosen[own]] - estimates) / spreads[chosen[own]])
            total -= shares[-1] * shortfall / len(chosen)
    return float(np.clip(total, 0, 1))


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
