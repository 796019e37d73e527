"""Entropy and mutual information, by quasi-random integration over the kernels.

A spike is spread over its grain. Where the column has none, it counts by its probability.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special
from scipy.stats import qmc

from dkde.common.arrays import Floats, Integers
from dkde.common.axes import Axis
from dkde.common.density.kernel_sums import KernelSum, coarsened, folded, kernel_sums
from dkde.common.density.mixture import Mixture
from dkde.common.density.on_axes import OnAxes
from dkde.common.recorded import RecordedValues

_POINTS = 2**13
_LEAST_POINTS = 2**6  # for each part

# On each axis, the value that holds all of some kernels' mass, if any.
_Spikes = tuple[float | None, ...]


def entropy(density: OnAxes) -> float:
    """In nats, of the density in the columns' own units."""
    points, weights = _nodes(density)
    return -_average(_log_heights(density, points), weights)


@np.errstate(invalid="ignore")
def mutual_information(whole: OnAxes, axes: Sequence[int]) -> float:
    """In nats, between two axes."""
    density = coarsened(whole).marginal(axes)
    points, weights = _nodes(density)
    logs = _log_heights(density, points)
    for a in (0, 1):
        logs -= _log_heights(density.marginal([a]), points[:, [a]])
    return max(_average(logs, weights), 0.0)


def _average(logs: Floats, weights: Floats) -> float:
    # Rounding may put a node just outside the support.
    finite = np.isfinite(logs)
    return float(np.average(logs[finite], weights=weights[finite]))


def _by_spikes(density: OnAxes) -> dict[_Spikes, list[KernelSum]]:
    """The kernels, gathered by the spikes that they lie on."""
    groups = defaultdict(list)
    for part in kernel_sums(density):
        members: dict[_Spikes, Integers] = {(): np.arange(len(part.weights))}
        for a, axis in enumerate(density.axes):
            found = _spikes_of(part, a, axis)
            members = {
                (*spikes, None if value == math.inf else value): own[found[own] == value]
                for spikes, own in members.items()
                for value in np.unique(found[own]).tolist()
            }
        for spikes, own in members.items():
            groups[spikes].append(
                replace(part, centres=part.centres[own], weights=part.weights[own])
            )
    return groups


def _spikes_of(part: KernelSum, a: int, axis: Axis) -> Floats:
    """The spike that holds most of each kernel, or else infinity."""
    found = np.full(len(part.weights), np.inf)
    for spike in RecordedValues(axis).spikes:
        ends = folded(part.centres[:, a] + part.widths[a] * np.array([[-1], [1]]), axis)
        offsets = _offsets(axis.inverse(ends), spike, axis)
        found[(np.abs(offsets) <= axis.spike_width / 2).all(axis=0)] = spike
    return found


def _nodes(density: OnAxes) -> tuple[Floats, Floats]:
    """Points that follow the density, and their weights. They are the same every time."""
    points = []
    weights = []
    rng = np.random.default_rng(0)
    for spikes, parts in _by_spikes(density).items():
        for part in parts:
            share = part.weights.sum()
            power = math.ceil(math.log2(max(share * _POINTS, _LEAST_POINTS)))
            uniform = qmc.Sobol(density.dimensions + 1, seed=rng).random_base2(power) + 2.0**-31
            own = _places(part, uniform)
            for a, (axis, spike) in enumerate(zip(density.axes, spikes, strict=True)):
                if spike is None:
                    own[:, a] = axis.inverse(folded(own[:, a], axis))
                else:
                    own[:, a] = spike + (axis.grain or 0) * (uniform[:, a + 1] - 0.5)
            points.append(own)
            weights.append(np.full(len(own), share / len(own)))
    return np.concatenate(points), np.concatenate(weights)


def _places(part: KernelSum, uniform: Floats) -> Floats:
    """The first uniform number picks a kernel, and the others a place within it."""
    order = np.argsort(part.centres[:, 0], kind="stable")
    cumulative = part.weights[order].cumsum()
    chosen = order[cumulative.searchsorted(uniform[:, 0] * cumulative[-1])]
    if part.kernel.power is None:
        noise = special.ndtri(uniform[:, 1:])
    else:
        shape = part.kernel.power + 1
        noise = part.kernel.radius * (2 * special.betaincinv(shape, shape, uniform[:, 1:]) - 1)
    return part.centres[chosen] + noise @ np.linalg.cholesky(part.covariance).T


def _log_heights(density: OnAxes, points: Floats) -> Floats:
    if not any(axis.spikes for axis in density.axes):
        return density.logpdf(points)
    logs = np.full(len(points), -np.inf)
    for spikes, parts in _by_spikes(density).items():
        shares = [part.weights.sum() for part in parts]
        heights: Floats = np.full(len(points), math.log(sum(shares)))
        for axis, spike, x in zip(density.axes, spikes, points.T, strict=True):
            heights += _log_factor(axis, spike, x)
        free = [a for a, spike in enumerate(spikes) if spike is None]
        held = np.flatnonzero(heights > -np.inf)
        if free and len(held):
            kernels = Mixture([_marginal(part, free).density() for part in parts], shares)
            smooth = OnAxes(kernels, [density.axes[a] for a in free])
            heights[held] += smooth.logpdf(points[held][:, free])
        logs = np.logaddexp(logs, heights)
    return logs


def _log_factor(axis: Axis, spike: float | None, x: Floats) -> Floats:
    """What one axis adds to the log height of kernels on this spike, or on none."""
    if spike is None:
        at_a_spike = np.isin(x, () if axis.grain else RecordedValues(axis).spikes)
        return np.where(at_a_spike, -np.inf, 0.0)
    if not axis.grain:
        return np.where(x == spike, 0.0, -np.inf)
    within = np.abs(_offsets(x, spike, axis)) <= axis.grain / 2
    return np.where(within, -math.log(axis.grain), -np.inf)


def _offsets(x: Floats, spike: float, axis: Axis) -> Floats:
    """From a spike to these values; on a circle, by the shorter arc."""
    offsets = x - spike
    return offsets - axis.period * np.rint(offsets / axis.period) if axis.period else offsets


def _marginal(part: KernelSum, axes: list[int]) -> KernelSum:
    return replace(part, centres=part.centres[:, axes], covariance=part.covariance[axes][:, axes])
