"""A density taken apart into its kernels, for the integrals that need to see them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.density.density import Density
from dkde.common.density.kernels import Kernel
from dkde.common.density.mixture import Mixture
from dkde.common.density.on_axes import OnAxes
from dkde.common.density.points import PointDensity
from dkde.common.density.whitened import Whitened
from dkde.common.recorded import RecordedValues
from dkde.common.whitening import Whitening


@dataclass(frozen=True)
class KernelSum:
    """Kernels of one shape, on the axes' scales and before any folding."""

    centres: Floats  # (m, d)
    weights: Floats  # (m,), as shares of the whole density
    covariance: Floats  # (d, d), of one kernel
    kernel: Kernel
    precision: float

    @classmethod
    def of(cls, part: Density, share: float) -> Self:
        """The kernels of a part that has this share of the mass."""
        body, whitening = unwhitened(part)
        root = whitening.lower * body.bandwidth
        centres = whitening.centre + body.sources.columns.T @ whitening.lower.T
        weights = share * body.sources.weights
        return cls(centres, weights, root @ root.T, body.kernel, body.precision)

    @property
    def widths(self) -> Floats:
        """A kernel's standard deviation along each axis."""
        return np.sqrt(self.covariance.diagonal())

    def density(self) -> Density:
        """These kernels with a mass of 1."""
        whitening, bandwidth = Whitening.factor(self.centres[0], self.covariance)
        if not np.triu(self.covariance, 1).any():
            return PointDensity(self.centres, self.weights, self.kernel, bandwidth, self.precision)
        points = whitening.apply(self.centres)
        inner = PointDensity(points, self.weights, self.kernel, bandwidth, self.precision)
        return Whitened(inner, whitening)


def kernel_sums(density: OnAxes) -> list[KernelSum]:
    """Every part of a density."""
    whole = coarsened(density).unfolded
    return list(map(KernelSum.of, whole.parts, whole.shares))


def coarsened(density: OnAxes) -> OnAxes:
    """A density from as few kernels as its precision allows, but for its far tails."""

    def own(part: Density) -> Density:
        if isinstance(part, Whitened):
            return Whitened(part.inner.coarsened(), part.whitening)
        assert isinstance(part, PointDensity)
        return part.coarsened()

    whole = density.unfolded
    return OnAxes(Mixture(list(map(own, whole.parts)), whole.shares), density.axes)


def unwhitened(part: Density) -> tuple[PointDensity, Whitening]:
    """A part as product kernels with positive weights, and the coordinates in which they lie."""
    if isinstance(part, Whitened):
        return part.inner.positive(), part.whitening
    assert isinstance(part, PointDensity)
    return part.positive(), Whitening(np.zeros(part.dimensions), np.eye(part.dimensions))


def folded(places: Floats, axis: Axis) -> Floats:
    """Places on a scale, reflected at its walls or wrapped round its circle."""
    low, high = axis.walls
    if axis.period:
        return axis.forward(places)
    if np.isfinite(high - low):
        outside, places = (places < low) | (places > high), places.copy()
        phase = np.mod(places[outside] - low, 2 * (high - low))
        places[outside] = high - np.abs(phase - (high - low))
        return places
    places = np.where(places < low, 2 * low - places, places)
    return np.where(places > high, 2 * high - places, places)


def recorded_values(places: Floats, axis: Axis) -> Floats:
    """The values that a draw at these places takes: within the walls, and on the grain."""
    places, recorded = folded(places, axis), RecordedValues(axis)
    if axis.period:
        # Rounding comes first, as the cell of 0 begins below it.
        return axis.inverse(recorded.nearest(places))
    return recorded.nearest(axis.inverse(places))
