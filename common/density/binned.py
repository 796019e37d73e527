"""Many Gaussian kernels as fewer on a fine grid, for integrals that would visit every one.

A marginal of correlated kernels keeps all their centres, each with coordinates of its own.
"""

import math

import numpy as np

from dkde.common.density.gridded import GridDensity
from dkde.common.density.points import PointDensity
from dkde.common.summaries.grid import Grid
from dkde.common.summaries.spreading import CUBIC, spread
from dkde.common.summaries.summary import Rows

# Fewer centres than this are summed sooner than they are binned.
_WORTH_BINNING = 512
# Cells of an axis. Beyond it, a place within a cell would lose precision.
_MOST_CELLS = 2**24


def binned(density: PointDensity, step: float) -> PointDensity:
    """The density on nodes at most `step` bandwidths apart, if that saves work.

    It errs by step⁴/240 of a lone kernel's peak on each axis, and never by more than its precision.
    """
    sources = density.sources
    if not (density.precision and density.kernel.is_gaussian) or sources.weights.min() < 0:
        return density
    step = min(step, (240 * density.precision / density.dimensions) ** 0.25)
    cell = step * density.bandwidth
    low, high = sources.box
    cells = np.ceil((high - low) / cell)
    if max(map(len, sources.levels)) < _WORTH_BINNING or cells.max() > _MOST_CELLS:
        return density
    shape = tuple(int(count) + CUBIC + 1 for count in cells)
    grid = Grid(tuple(low), tuple(cell), (-CUBIC // 2,) * len(cell), shape)
    bins = spread(Rows(sources.columns.T, sources.weights), grid, CUBIC)
    # The spline adds a variance of step²/3, so the kernel has that much less.
    narrower = density.bandwidth * math.sqrt(1 - step**2 / 3)
    made = GridDensity(grid, bins.ids, bins.weights, density.kernel, narrower, density.precision)
    return min(density, made, key=lambda each: sum(map(len, each.sources.levels)))
