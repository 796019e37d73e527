"""The mass that a mixture of equal, correlated Gaussians gives to boxes."""

from functools import cached_property

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.density.genz import GenzBoxes
from dkde.common.density.kernels import GAUSSIAN
from dkde.common.threads import parallel_map


class NormalBoxes:
    """Gaussians with (d, n) centres, weights that add up to 1, and one covariance."""

    def __init__(self, centres: Floats, weights: Floats, covariance: Floats) -> None:
        self._centres, self._weights = centres, weights
        self._deviations = np.sqrt(np.diag(covariance))
        self._correlation = covariance / np.outer(self._deviations, self._deviations)

    @np.errstate(over="ignore")
    def masses(self, lows: Floats, highs: Floats) -> Floats:
        """Exact for a box with ends on up to two axes, else to 3e-4 or so. Corners are (m, d)."""
        out, is_open = np.zeros(len(lows)), (lows < highs).all(axis=1)
        has_ends = np.isfinite(lows) | np.isfinite(highs)
        is_exact = has_ends.sum(axis=1) <= 2
        exact = np.flatnonzero(is_open & is_exact)
        out[exact] = list(parallel_map(lambda i: self._exact(lows[i], highs[i]), exact))
        if len(rest := np.flatnonzero(is_open & ~is_exact)):
            axes = np.flatnonzero(has_ends[rest].any(axis=0))
            genz = self._on_all_axes if len(axes) == len(self._centres) else self._on(axes)
            corners = (x[np.ix_(rest, axes)] / self._deviations[axes] for x in (lows, highs))
            out[rest] = genz.masses(*corners)
        return out

    @np.errstate(over="ignore")
    def _exact(self, low: Floats, high: Floats) -> float:
        axes, weights = np.flatnonzero(np.isfinite(low) | np.isfinite(high)), self._weights
        starts, ends = (
            (x[axes, None] - self._centres[axes]) / self._deviations[axes, None]
            for x in (low, high)
        )
        # The axes' own masses bound each Gaussian's, and settle most of them.
        masses = GAUSSIAN.mass(starts, ends)
        most, least = masses.min(axis=0, initial=1), np.maximum(1 - (1 - masses).sum(axis=0), 0)
        total = weights @ most
        open_ = np.flatnonzero(most - least > 1e-15 + 1e-13 * total)
        if len(axes) == 2 and len(open_):
            exact = _rectangles(starts[:, open_], ends[:, open_], self._correlation[*axes])
            total -= weights[open_] @ (most[open_] - np.clip(exact, least[open_], most[open_]))
        return float(np.clip(total, 0, 1))

    @cached_property
    def _on_all_axes(self) -> GenzBoxes:
        return self._on(np.arange(len(self._centres)))

    def _on(self, axes: Integers) -> GenzBoxes:
        centres = self._centres[axes] / self._deviations[axes, None]
        return GenzBoxes(centres, self._weights, self._correlation[np.ix_(axes, axes)])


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
