"""The mean and covariance of a density's draws, in the columns' own units."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from numpy.typing import NDArray

from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.density.kernel_sums import KernelSum, kernel_sums, recorded_values
from dkde.common.density.kernels import Kernel
from dkde.common.density.on_axes import OnAxes
from dkde.common.threads import slices

# Of the quadrature over one kernel.
_NODES = 512
# Of Mehler's series in the correlation within a kernel.
_TERMS = 24
# Where a part has many centres, integrals are interpolated between this many to a bandwidth.
_PLACES_A_BANDWIDTH = 32


def mean(density: OnAxes) -> Floats:
    """The mean of each axis, or on a circle the mean direction."""
    return _means(kernel_sums(density), density.axes)


def covariance(density: OnAxes) -> Floats:
    """The covariance matrix. On a circle, a deviation is the shorter arc from the mean."""
    parts = kernel_sums(density)
    means, total = _means(parts, density.axes), np.zeros((density.dimensions,) * 2)
    for part in parts:
        series = [_deviations(part, a, axis, means[a]) for a, axis in enumerate(density.axes)]
        correlations = part.covariance / np.outer(part.widths, part.widths)
        for a, own in enumerate(series):
            total[a, a] += part.weights @ own[:, 0]
            for b, other in enumerate(series[:a]):
                # Mehler: E f(U) g(V) = Σ ρᵏ fₖ gₖ, over their Hermite coefficients.
                stop = min(own.shape[1], other.shape[1])
                products = part.weights @ (own[:, 1:stop] * other[:, 1:stop])
                total[a, b] += products @ correlations[a, b] ** np.arange(stop - 1)
    return total + np.tril(total, -1).T


def mean_direction(vectors: NDArray[Any], axis: Axis) -> Floats:
    """Where complex numbers point on a circle, from 0 up to its period."""
    assert axis.period
    return axis.inverse(np.angle(vectors) * axis.period / (2 * np.pi))


def _means(parts: list[KernelSum], axes: Sequence[Axis]) -> Floats:
    return np.array([_mean(parts, a, axis) for a, axis in enumerate(axes)])


def _mean(parts: list[KernelSum], a: int, axis: Axis) -> float:
    def means_of_kernels(part: KernelSum) -> NDArray[Any]:
        if _is_linear(part, a, axis):
            return part.centres[:, a]

        def integrand(places: Floats) -> NDArray[Any]:
            values: NDArray[Any] = recorded_values(places, axis)
            if axis.period:
                values = np.exp(2j * np.pi * values / axis.period)
            return values @ _quadrature(part.kernel)[1][:, :1]

        return _over_kernels(integrand, part, a)[:, 0]

    total = np.sum([part.weights @ means_of_kernels(part) for part in parts])
    return float(mean_direction(total, axis) if axis.period else total)


def _deviations(part: KernelSum, a: int, axis: Axis, centre: float) -> Floats:
    """For each kernel, the mean square of the deviation, and then its Hermite coefficients."""
    if _is_linear(part, a, axis):
        offsets, width = part.centres[:, a] - centre, part.widths[a]
        return np.column_stack([offsets**2 + width**2, offsets, np.full_like(offsets, width)])
    weights = _quadrature(part.kernel)[1]

    def integrand(places: Floats) -> Floats:
        deviations = recorded_values(places, axis) - centre
        if axis.period:
            deviations -= axis.period * np.rint(deviations / axis.period)
        return np.column_stack([deviations**2 @ weights[:, 0], deviations @ weights])

    return _over_kernels(integrand, part, a)


def _is_linear(part: KernelSum, a: int, axis: Axis) -> bool:
    """Whether a draw's value is its place, which gives the integrals a closed form."""
    centres, reach = part.centres[:, a], part.kernel.reach * part.widths[a]
    return (
        axis.is_plain and axis.low <= centres.min() - reach and centres.max() + reach <= axis.high
    )


def _over_kernels(integrand: Callable[[Floats], NDArray[Any]], part: KernelSum, a: int) -> Floats:
    """Apply a function of (k, nodes) places to the quadrature's nodes in each kernel."""
    centres, width = part.centres[:, a], part.widths[a]
    places, cell = np.unique(centres), width / _PLACES_A_BANDWIDTH
    if len(places) > _NODES:
        steps = np.unique(np.floor((places - places[0]) / cell))
        places = min(places, places[0] + cell * np.union1d(steps, steps + 1), key=len)
    nodes = width * _quadrature(part.kernel)[0]
    blocks = [integrand(places[block, None] + nodes) for block in slices(len(places), 256)]
    table, steps = np.concatenate(blocks), np.interp(centres, places, np.arange(len(places)))
    whole = steps.astype(np.intp)
    found: Floats = np.diff(table, axis=0, append=table[-1:]).take(whole, axis=0)
    found *= (steps - whole)[:, None]
    found += table.take(whole, axis=0)
    return found


@cache
def _quadrature(kernel: Kernel) -> tuple[Floats, Floats]:
    """Nodes in bandwidths, and their weights times each orthonormal Hermite polynomial.

    Only Gaussian kernels are ever correlated, so the others need only the first.
    """
    reach = 10.0 if kernel.is_gaussian else kernel.radius
    nodes = reach * (2 * (np.arange(_NODES) + 0.5) / _NODES - 1)
    weights, terms = kernel.pdf(nodes), _TERMS if kernel.is_gaussian else 1
    norms = np.sqrt([float(math.factorial(k)) for k in range(terms)])
    return nodes, hermevander(nodes, terms - 1) / norms * (weights / weights.sum())[:, None]
