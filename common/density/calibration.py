"""Draws that are thinned at random, so that those kept have a given mean and covariance.

A draw is kept with a probability that is logistic in its values and their products (Deville and
Särndal's logit calibration, 1992). No value is moved, so walls, grains and spikes stay.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from dkde.common.arrays import Floats
from dkde.common.blas import one_blas_thread
from dkde.common.density.density import Density
from dkde.common.density.mixture import log_add

# The share of draws that is kept. So no region gains more than the inverse of this.
_KEPT = 0.25
# The correction is found on so many trials for each draw that is wanted, so that its own error adds
# about 1% to the standard error of a sample's moments. The trials and their terms have limits.
_TRIALS_A_DRAW = 64
_FEWEST_TRIALS, _MOST_TRIALS, _MOST_TERMS = 2**14, 2**19, 2**23
# Moments that the density cannot reach are only approached.
_RIDGE = 1e-4
_STEPS = 30
# In deviations. A draw further out is never kept.
_FARTHEST = 1e3


class CalibratedSampler:
    """Independent draws whose moments on some axes are close to the given ones."""

    def __init__(
        self, density: Density, axes: Sequence[int], mean: Floats, covariance: Floats, rows: float
    ) -> None:
        """`mean` and `covariance` are those of `axes`, each of which must vary.

        No one of n equal `rows` lies beyond √n deviations (Samuelson, 1968), so no draw does.
        """
        self._farthest = min(rows**0.5, _FARTHEST)
        self._density, self._axes = density, list(axes)
        self._mean, self._deviations = mean, np.sqrt(covariance.diagonal())
        correlations = covariance / np.outer(self._deviations, self._deviations)
        self._pairs = np.triu_indices(len(mean))
        self._targets = np.concatenate([np.zeros(len(mean)), correlations[self._pairs]])
        self._batch = min(_MOST_TRIALS, _MOST_TERMS // len(self._targets))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """As (count, d)."""
        trials = min(max(_TRIALS_A_DRAW * count, _FEWEST_TRIALS), self._batch)
        near = self._candidates(trials, rng)
        # A density that lies mostly elsewhere cannot be corrected by thinning.
        if len(near) <= trials / 2:
            return self._density.sample(count, rng)
        # With a busy core, the library's threads wait for each other at each small product.
        with one_blas_thread:
            coefficients = _solve(self._features(near))
        kept, wanted = [np.empty((0, self._density.dimensions))], count
        while wanted > 0:
            draws = self._candidates(min(int(wanted / _KEPT) + 64, self._batch), rng)
            chances = expit(_logits(coefficients, self._features(draws)))
            kept.append(draws[rng.random(len(draws)) < chances][:wanted])
            wanted -= len(kept[-1])
        return np.concatenate(kept)

    def _candidates(self, count: int, rng: np.random.Generator) -> Floats:
        """Those of so many draws that lie where a row could."""
        draws = self._density.sample(count, rng)
        distances = np.abs(draws[:, self._axes] - self._mean)
        return draws[(distances <= self._farthest * self._deviations).all(axis=1)]

    def _features(self, draws: Floats) -> Floats:
        """A constant, and then terms whose means should be zero, as (terms, draws)."""
        z = np.ascontiguousarray(draws.T[self._axes])
        z = (z - self._mean[:, None]) / self._deviations[:, None]
        terms = np.vstack([np.ones(len(draws)), z, z[self._pairs[0]] * z[self._pairs[1]]])
        terms[1:] -= self._targets[:, None]
        return terms


def _solve(features: Floats) -> Floats:
    """Newton's method on the convex dual. The constant is free, so `_KEPT` of the draws stay."""
    size, count = features.shape
    ridge, wanted = np.r_[0, np.full(size - 1, _RIDGE)], np.r_[_KEPT, np.zeros(size - 1)]

    def loss(x: Floats) -> float:
        return log_add(np.zeros(1), _logits(x, features)).mean() - wanted @ x + ridge @ x**2 / 2

    x = np.zeros(size)
    least = loss(x)
    for _ in range(_STEPS):
        chances = expit(_logits(x, features))
        gradient = features @ chances / count - wanted + ridge * x
        if np.abs(gradient).max() < 1e-4:
            break
        scaled = features * np.sqrt(chances * (1 - chances) / count)
        step = np.linalg.solve(scaled @ scaled.T + np.diag(ridge + 1e-12), gradient)
        while (after := loss(x - step)) > least:
            step /= 2
        x, least = x - step, after
    return x


def _logits(coefficients: Floats, features: Floats) -> Floats:
    """The log odds that each draw is kept."""
    logits: Floats = logit(_KEPT) + coefficients @ features
    return logits
