"""Measuring a model's real error, with one exact round."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats, Integers
from dkde.common.errors import DataError, OptionError

if TYPE_CHECKING:
    from dkde.common.density.density import Density
    from dkde.common.density.on_axes import OnAxes
    from dkde.model import Model

POINTS = 2_000
# Densities beyond this factor of 1 come too near the ends of a float's range.
_EXTREME = 1e200


@dataclass(frozen=True)
class Verification:
    """A model's errors against the pooled estimate, as `Federation.verify` measured them.

    Densities are compared on the axes' scales, and each spike is judged by its own peak.

    Attributes
    ----------
    points : int
        The number of points that were compared.
    largest_error : float
        The largest error at those points, as a share of the peak.
    l2_error : float
        The L2 error, as a share of the pooled estimate's L2 norm.
    l1_error : float
        The L1 error, from 0 to 2.
    tolerance : float or None
        The tolerance that the fit promised, if any.
    holds : bool or None
        Whether the model meets that tolerance. None if there is none.

    Examples
    --------
    >>> result = fed.verify("heart", count=200, seed=0)
    >>> result.largest_error < result.tolerance
    True
    """

    points: int
    largest_error: float
    l2_error: float
    l1_error: float
    tolerance: float | None
    holds: bool | None


def verify(
    model: "Model", exact_logpdf: Callable[[Floats], Floats], count: int, seed: int | None
) -> Verification:
    """Compare a model with the sites' exact sums.

    The points are drawn from the model, so they fall where its mass is in any dimension. Each
    site sums `count` kernels for each of its rows, and must still hold the rows of the fit.
    """
    from dkde.common.density.on_axes import OnAxes

    if not isinstance(count, int | np.integer) or count < 1:
        raise OptionError("the number of points is a whole number, at least 1")
    if seed is not None and seed < 0:
        raise OptionError("a seed is not negative")
    limits.require("points", count, limits.POINTS)
    record = model.record
    if tuple(model.columns) != record.columns or model.n != record.report.rows:
        raise OptionError("verify needs the whole model, not a marginal, conditional or class")

    density, rng = model.density, np.random.default_rng(seed)
    if isinstance(density, OnAxes):
        ours, exact, at_spikes = _on_scales(density, exact_logpdf, int(count), rng)
    else:
        points = density.sample(int(count), rng)
        ours = _log_heights(density, points)
        exact = exact_logpdf(points)
        at_spikes = np.zeros(count, np.int64)
    if exact.max() == -np.inf:
        raise DataError("the pooled estimate is zero at every point drawn from the model")
    # Each spike is judged by its own peak, which would hide the errors everywhere else.
    peaks = np.full(at_spikes.max() + 1, -np.inf)
    np.maximum.at(peaks, at_spikes, exact)
    peak = np.maximum(peaks, peaks[0] if peaks[0] > -np.inf else exact.max())[at_spikes]
    # In units of the peak, because a density in many dimensions can underflow.
    ours, theirs = np.exp(ours - peak), np.exp(exact - peak)

    # An integral is a mean over the draws of the integrand over the model's density.
    weights = np.divide(1, ours, out=np.zeros(len(ours)), where=ours > 1 / _EXTREME)
    largest = float(np.abs(ours - theirs).max())
    l2 = float(np.sqrt(np.square(ours - theirs) @ weights / (np.square(theirs) @ weights)))
    # Both have a mass of 1, so the model's excess equals its lack, where no draw may fall.
    excess = 2 * np.maximum(ours - theirs, 0) * weights
    l1, tolerance = float(excess.mean()), record.report.tolerance
    # The L1 error is estimated, so it must pass the tolerance by more than chance would.
    least_l1 = l1 - 3 * float(excess.std()) / count**0.5
    promised = least_l1 if record.options.kernel == "uniform" else largest
    holds = None if tolerance is None else promised <= tolerance
    return Verification(int(count), largest, l2, l1, tolerance, holds)


@np.errstate(all="ignore")
def _log_heights(density: "Density", draws: Floats) -> Floats:
    """The logarithm of `pdf`, which has the tolerance, or `logpdf` if that is out of range."""
    heights = density.pdf(draws)
    return np.log(heights) if 1 / _EXTREME < heights.max() < _EXTREME else density.logpdf(draws)


def _on_scales(
    density: "OnAxes",
    exact_logpdf: Callable[[Floats], Floats],
    count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Integers]:
    """The model's and the exact log density on the scales, at draws off any grain.

    The third array is 0 away from spikes, and otherwise numbers the spikes that a draw is at.
    """
    from dkde.common.density.on_axes import from_scales, to_scales

    points = from_scales(density.on_scales.sample(count, rng), density.axes)
    places, log_slopes = to_scales(points, density.axes)
    # A draw from a very wide kernel can be too large or too small for a float.
    kept = np.isfinite(log_slopes)
    points, places, log_slopes = points[kept], places[kept], log_slopes[kept]
    spikes = np.nan_to_num(density.spikes_at(points), nan=np.inf)
    numbers = np.unique(spikes, axis=0, return_inverse=True)[1].ravel() + 1
    numbers[np.isinf(spikes).all(axis=1)] = 0
    return _log_heights(density.on_scales, places), exact_logpdf(points) - log_slopes, numbers
