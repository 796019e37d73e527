"""The density whose contour encloses a share of the mass."""

from collections.abc import Callable

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.density import Density
from dkde.common.density.heights import for_ranking

# On each axis, by the number of axes.
_GRID_NODES = {1: 8192, 2: 512}
# Grids of two resolutions must agree on every share of the mass to within this.
_AGREEMENT = 2e-3
# The share by which a draw's height may err. Such errors nearly cancel in a level.
_HEIGHT_ERROR = 0.06
_LARGEST_LOG = 700.0


@np.errstate(divide="ignore", invalid="ignore")
def log_level(
    density: Density, shares: Floats, log_slopes: Callable[[Floats], Floats] | None = None
) -> Floats:
    """The log densities above which these shares of the mass lie. The same every time.

    The share enclosed is right to about 1e-3 where a grid resolves the density, which takes one
    or two axes. Otherwise it comes from fixed draws, with a standard error of at most 0.002, or
    0.004 above three axes. Any `log_slopes` are a function that is added to the log density.
    """
    if density.dimensions in _GRID_NODES:
        count, (low, high) = _GRID_NODES[density.dimensions], density.extent()
        axes = low[:, None] + np.outer(high - low, (np.arange(count) + 0.5) / count)
        values, cell = density.on_grid(list(axes)), float(np.prod((high - low) / count))
        tops = None
        if log_slopes:
            nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
            slopes = np.exp(np.minimum(log_slopes(nodes), _LARGEST_LOG))
            tops = values * slopes.reshape(values.shape)
        heights, masses = _enclosed(values, tops, cell, 1)
        coarse = _enclosed(values, tops, cell, 2)
        disagreement = np.abs(np.interp(-coarse[0], -heights, masses) - coarse[1]).max()
        if max(disagreement, abs(masses[-1] - 1)) < _AGREEMENT:
            return np.log(np.interp(np.multiply(shares, masses[-1]), masses, heights))
    draws = density.sample(2**16 if density.dimensions <= 3 else 2**14, np.random.default_rng(0))
    density = for_ranking(density, draws, _HEIGHT_ERROR, log_slopes)
    # `pdf` is the quicker, where it neither underflows nor overflows.
    is_moderate = np.abs(density.logpdf(draws[:16])).max() < _LARGEST_LOG / 2
    logs = np.log(density.pdf(draws)) if is_moderate else density.logpdf(draws)
    if log_slopes:
        logs += log_slopes(draws)
    return np.quantile(logs, np.subtract(1, shares), method="nearest")


def _enclosed(values: Floats, tops: Floats | None, cell: float, step: int) -> tuple[Floats, Floats]:
    """The `tops`, or else the values, of every `step`-th node, descending, with the mass above."""
    some, cell = (slice(None, None, step),) * values.ndim, cell * step**values.ndim
    if tops is None:
        heights = values = np.sort(values[some], axis=None)[::-1]
    else:
        order = np.argsort(-tops[some], axis=None)
        heights, values = tops[some].ravel()[order], values[some].ravel()[order]
    return heights, (values.cumsum() - values / 2) * cell
