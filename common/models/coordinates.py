"""The one place that knows how a model's columns relate to the space in which its kernels lie.

Rows go through the axes' scales, and then through a part's shrinkage and whitening. Methods and
kernels see only the result. A density is brought back the other way.
"""

import math
from collections.abc import Sequence

import numpy as np

from dkde.common.axes import Axis
from dkde.common.density.bounded import Bounded
from dkde.common.density.density import Density
from dkde.common.density.mixture import Mixture
from dkde.common.density.on_axes import OnAxes
from dkde.common.density.whitened import Whitened
from dkde.common.placement import Placement
from dkde.common.summaries.mapped import MappedRows
from dkde.common.summaries.summary import Aggregator


def placed(aggregator: Aggregator, placement: Placement) -> Aggregator:
    """An aggregator that gives this one the centres of the rows' kernels."""
    if placement.whitening is None and placement.shrinkage is None:
        return aggregator
    return MappedRows(aggregator, placement.whitening, placement.shrinkage)


def on_scales(density: Density, placement: Placement) -> Density:
    """A part's density on the axes' scales, from the sum of its kernels."""
    return Whitened(density, placement.whitening) if placement.whitening else density


def on_axes(density: Density, axes: Sequence[Axis]) -> Density:
    """The density of the columns, from one on their scales."""
    if all(axis.is_plain for axis in axes):
        if all(math.isinf(axis.low) and math.isinf(axis.high) for axis in axes):
            return density
        if not isinstance(density, Mixture):
            low, high = np.array([axis.walls for axis in axes]).T
            return Bounded(density, low, high)
    return OnAxes(density, axes)
