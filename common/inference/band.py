"""A confidence band for the density of one column. docs/uncertainty.md has the reasoning.

The band is set about a second estimate, a local quadratic of the counts. That is linear in the
counts, so its variance is known; and at a bandwidth that would suit a plain kernel, its bias is
small beside its deviation (Calonico, Cattaneo and Farrell, 2018).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import gammainccinv, gammaincinv, log_ndtr, ndtr, owens_t

from dkde.common.arrays import Flags, Floats, Integers
from dkde.common.axes import Axis
from dkde.common.inference.counts import RowCounts, require_fine_cells
from dkde.common.recorded import RecordedValues

# A bandwidth is too wide where a plain kernel's bias would exceed this many standard errors.
_MOST_BIAS = 0.7
# Standard errors that are added for the bias that is left, and for choosing from the same rows.
_ALLOWANCE = 0.12
# A squared bias counts only beyond this many times what a private model's noise would give it.
# It takes more to overturn a wider rung that has passed, since many rungs and places get to try.
_NOISE_DISCOUNT, _NOISE_DISCOUNT_IN_CHECKS = 2.0, 6.0
# The bias is averaged over this many bandwidths, since it passes through zero at inflections.
_NEIGHBOURHOOD = 2.5
# The ladder of bandwidths: its top, in deviations of the rows, and the ratio of its rungs.
_WIDEST, _RUNG, _MOST_RUNGS = 0.6, 0.8, 80
# A rung is taken only if so many below it pass too, or a fine shape could hide in a wide kernel.
_CHECKED = 4
# In cells. Under a narrower kernel the estimate would rise and fall from cell to cell.
_NARROWEST = 0.7
# No kernel is narrower than the model's by more than this factor.
_FINEST = 40
_MOST_CELLS = 2048
# The places at which bandwidths are chosen, and those at which the band is computed.
_NODES, _MOST_POINTS = 200, 1024
# Beyond this many bandwidths a kernel is zero.
_REACH = 8.0


@dataclass(frozen=True)
class Band:
    """Bands for the population that some counts came from."""

    counts: RowCounts
    axis: Axis
    finest: float  # on the scale, the least bandwidth, for cells that have no width

    @classmethod
    def of(cls, counts: RowCounts, axis: Axis, bandwidth: float) -> Self:
        """The bands of a model that has this typical bandwidth. Very many cells are joined."""
        require_fine_cells(counts, axis)
        finest = bandwidth / _FINEST
        if len(counts.weights) > _MOST_CELLS:
            values, step = counts.places[:, 0], finest / _NARROWEST
            rounded = axis.inverse(step * np.rint(axis.forward(values) / step))
            places = np.where(np.isin(values, axis.spikes), values, rounded)[:, None]
            counts = replace(counts, places=places, widths=0 * places).joined()
        return cls(counts, axis, finest)

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def at(self, values: Floats, confidence: float) -> tuple[Floats, Floats]:
        """The lower and upper limits, which hold at all of these values at once."""
        axis, places = self.axis, self.axis.forward(values)
        inside = np.isfinite(places)
        if not axis.period:
            inside &= (axis.low <= values) & (values <= axis.high)
        limits = np.zeros((2, len(values)))
        if inside.any():
            limits[:, inside] = self._on_scale(places[inside], confidence)
            if axis.scale is not None:
                limits[:, inside] *= np.exp(axis.scale.log_slope(values[inside]))
        return limits[0], limits[1]

    def _on_scale(self, places: Floats, confidence: float) -> Floats:
        ordered = np.unique(places)
        nodes = _spaced(ordered, _MOST_POINTS)
        bandwidths, is_resolved = self._bandwidths(nodes)
        functions, line = self._kernels(nodes, bandwidths)
        # Where even the narrowest kernel is too wide, as at a jump, its bias must be allowed for.
        is_biased = ~is_resolved & (self.axis.grain is None)
        biases = is_biased * np.abs(self.counts.means(functions - line))
        # What one row of the usual weight near a node would add there.
        shares = self._row_shares(nodes, bandwidths)
        one_row = shares / (2 * bandwidths)
        self._count_recorded_values(nodes, is_resolved, functions, one_row)

        estimates, errors = self.counts.means(functions), self.counts.errors(functions)
        variances = self.counts.variances(functions)
        critical = _critical_value(errors, confidence) + _ALLOWANCE
        noise = np.square(self.counts.noise_in_means(functions)).sum(axis=1)
        limits = _limits(estimates, variances, noise, one_row, critical)
        low, high = np.maximum(limits[0] - biases, 0), limits[1] + biases
        # A stretch with no rows may still be expected to hold this many.
        unseen = -log_ndtr(-critical)
        high = np.fmin(high, np.maximum(unseen * shares / self._empty_lengths(nodes), low))
        return np.array([np.interp(places, nodes, each) for each in (low, high)])

    def _empty_lengths(self, nodes: Floats) -> Floats:
        """The distance to the nearest row off the spikes, times the scale's slope at each node.

        A density that falls away from the rows is at most its mean over that distance. If all
        the rows lie on spikes, the empty stretch is the span of the nodes.
        """
        axis, counts, values = self.axis, self.counts, self.axis.inverse(nodes)
        is_ordinary = self._cells[2]
        lengths = np.full(len(nodes), np.ptp(nodes if axis.period else values))
        if is_ordinary.any():
            gaps = np.abs(self._gaps(values, counts.places[is_ordinary, 0]))
            lengths = np.maximum(gaps - counts.widths[is_ordinary, 0] / 2, 0).min(axis=1)
        for spike in axis.spikes:
            lengths[np.abs(values - spike) <= axis.spike_width / 2] = 0
        return lengths if axis.scale is None else lengths * np.exp(axis.scale.log_slope(values))

    def _count_recorded_values(
        self, nodes: Floats, is_resolved: Flags, functions: Floats, one_row: Floats
    ) -> None:
        """At a spike, or where no kernel is both fine and wider than the grain, count instead."""
        axis, values = self.axis, self.axis.inverse(nodes)
        middles, widths = values.copy(), np.zeros(len(nodes))
        if axis.grain:
            steps = np.rint((values - axis.grain_origin) / axis.grain)
            middles, widths[~is_resolved] = axis.grain_origin + axis.grain * steps, axis.grain
            if not axis.period:
                # A wall lies between two cells, and belongs to the inner one.
                recorded = RecordedValues(axis)
                middles = middles.clip(recorded.least, recorded.greatest)
        for spike in axis.spikes:
            is_within = bool(axis.period) or axis.low <= spike <= axis.high
            here = is_within & (np.abs(values - spike) <= axis.spike_width / 2)
            middles[here], widths[here] = spike, axis.spike_width
        for node in np.flatnonzero(widths):
            low, high = middles[node] + np.array([[-0.5], [0.5]]) * widths[node]
            length = min(high[0], axis.high) - max(low[0], axis.low)
            if axis.period:
                length = widths[node]
            if axis.scale is not None:
                length *= np.exp(axis.scale.log_slope(values[node : node + 1]))[0]
            functions[node] = self.counts.within(low, high, [axis]) / length
            one_row[node] = 1 / (self.counts.effective_rows * length)

    @cached_property
    def _cells(self) -> tuple[Floats, Floats, Flags]:
        """The cells' places and widths on the scale, and which are not spikes."""
        axis, middles, widths = self.axis, self.counts.places[:, 0], self.counts.widths[:, 0]
        places = axis.forward(middles)
        if axis.scale is not None:
            ends = axis.forward(middles + np.array([[-0.5], [0.5]]) * widths)
            is_finite = np.isfinite(ends).all(axis=0)
            places = np.where(is_finite, ends.mean(axis=0), places)
            widths = np.where(
                is_finite, ends[1] - ends[0], widths * np.exp(axis.scale.log_slope(middles))
            )
        return places, widths, ~np.isin(middles, axis.spikes)

    def _gaps(self, nodes: Floats, places: Floats) -> Floats:
        gaps, period = places - nodes[:, None], self.axis.period
        return gaps - period * np.rint(gaps / period) if period else gaps

    def _kernels(self, nodes: Floats, bandwidths: Floats) -> tuple[Floats, Floats]:
        """Each cell's weight at each node, in the local quadratic and in the local line."""
        places, _, is_ordinary = self._cells
        widths = bandwidths[:, None]
        gaps = np.clip(self._gaps(nodes, places) / widths, -_REACH, _REACH)
        normal = np.exp(-0.5 * gaps**2) * (is_ordinary / widths)
        walls = np.array([-np.inf, np.inf]) if self.axis.period else self.axis.walls
        moments = _normal_moments(np.clip((walls - nodes[:, None]) / widths, -_REACH, _REACH))
        matrices = moments[:, np.add.outer(range(3), range(3))]
        a, b, c = np.linalg.inv(matrices)[:, 0].T[:, :, None]
        level, slope = np.linalg.inv(matrices[:, :2, :2])[:, 0].T[:, :, None]
        return normal * (a + gaps * (b + c * gaps)), normal * (level + slope * gaps)

    def _row_shares(self, nodes: Floats, bandwidths: Floats) -> Floats:
        """Near each node, the share of all the weight that a row has."""
        counts, gaps = self.counts, self._gaps(nodes, self._cells[0]) / bandwidths[:, None]
        if np.array_equal(counts.squares, counts.weights):
            return np.full(len(nodes), 1 / counts.total)
        near = 1 / (1 + np.minimum(gaps**2, 1e12)) ** 2
        return (near @ counts.squares) / (near @ counts.weights) / counts.total

    def _bandwidths(self, places: Floats) -> tuple[Floats, Flags]:
        """The bandwidth at these places, and whether the cells allowed one narrow enough."""
        nodes, logs, is_resolved = self._chosen
        resolved = np.interp(places, nodes, is_resolved, period=self.axis.period) > 0.5
        return np.exp(np.interp(places, nodes, logs, period=self.axis.period)), resolved

    @cached_property
    def _chosen(self) -> tuple[Floats, Floats, Floats]:
        """Nodes among the cells, the log of the bandwidth at each, and 1 where it passed."""
        places, widths, is_ordinary = self._cells
        if not is_ordinary.any():
            return places[:1], np.log([self.finest]), np.zeros(1)
        order = np.flatnonzero(is_ordinary)[np.argsort(places[is_ordinary])]
        cells = _spaced(order, _NODES)
        nodes, least = places[cells], np.maximum(_NARROWEST * widths[cells], self.finest)
        gaps = self._gaps(nodes, nodes)
        top = max(self._widest(order), least.min())

        chosen, passes = least.copy(), np.zeros(len(nodes), int)
        for width in top * _RUNG ** np.arange(_MOST_RUNGS):
            is_open = (passes < _CHECKED) & (width >= least)
            if not is_open.any():
                break
            near = _neighbours(gaps[is_open], _NEIGHBOURHOOD * width)
            needed, ratios = near.max(axis=0) > 1e-5, np.zeros((len(nodes), 2))
            ratios[needed] = self._squared_biases(nodes[needed], np.maximum(width, least[needed]))
            found, from_noise = (near @ ratios).T
            discounts = np.where(passes[is_open], _NOISE_DISCOUNT_IN_CHECKS, _NOISE_DISCOUNT)
            is_small = found - discounts * from_noise <= _MOST_BIAS**2
            passes[is_open] = np.where(is_small, passes[is_open] + 1, 0)
            chosen[is_open & (passes == 1)] = width
        chosen = np.where(passes > 0, chosen, least)
        logs = np.maximum(_neighbours(gaps, chosen[:, None]) @ np.log(chosen), np.log(least))
        return nodes, logs, (passes > 0).astype(float)

    def _widest(self, order: Integers) -> float:
        places, weights = self._cells[0][order], self.counts.weights[order]
        below = np.maximum.accumulate(weights.cumsum())
        first, last = np.interp(below[-1] * np.array([0.1, 0.9]), below, places)
        return float(min(_WIDEST * (last - first) / 2.563, (self.axis.period or np.inf) / 10))

    def _squared_biases(self, nodes: Floats, bandwidths: Floats) -> Floats:
        """The local line's bias over the quadratic's standard error, squared; and noise's part."""
        quadratic, line = self._kernels(nodes, bandwidths)
        counts = self.counts
        noise = np.square(counts.noise_in_means(quadratic)).sum(axis=1)
        one_row = 1 / (2 * bandwidths * counts.effective_rows)
        # Noise is roughest from cell to cell, and would pass for bias under every narrow kernel.
        false_bias = np.square(counts.noise_in_means(quadratic - line)).sum(axis=1)
        squares = np.column_stack((counts.means(quadratic - line) ** 2, false_bias))
        return squares / (counts.variances(quadratic) + noise + one_row**2)[:, None]


def _spaced(items: NDArray[Any], most: int) -> NDArray[Any]:
    """At most so many of the items, evenly spaced in their order, with the first and the last."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _neighbours(gaps: Floats, width: Floats | float) -> Floats:
    near = np.exp(-0.5 * np.minimum(np.abs(gaps) / width, _REACH) ** 2)
    return near / near.sum(axis=1, keepdims=True)


def _normal_moments(ends: Floats) -> Floats:
    """∫ tᵏ exp(−t²/2) dt between each pair of ends, for k from 0 to 4."""
    heights = np.exp(-0.5 * ends**2)
    moments = [np.sqrt(2 * np.pi) * np.diff(ndtr(ends)), -np.diff(heights)]
    for k in range(2, 5):
        moments.append((k - 1) * moments[k - 2] - np.diff(ends ** (k - 1) * heights))
    return np.hstack(moments)


def _critical_value(errors: Floats, confidence: float) -> float:
    """The number of standard errors that no estimate exceeds, by Hunter and Worsley's bound.

    It needs only the correlations of neighbours, and is nearly exact along a smooth curve.
    """
    units = errors / np.maximum(np.linalg.norm(errors, axis=1, keepdims=True), 1e-300)
    correlations = np.clip(np.sum(units[1:] * units[:-1], axis=1), 0, 1)
    tangents = np.sqrt((1 - correlations) / (1 + correlations))

    def excess(critical: float) -> float:
        return 2 * ndtr(-critical) + 4 * owens_t(critical, tangents).sum() - (1 - confidence)

    return float(brentq(excess, 0, 40))


def _limits(
    estimates: Floats, variances: Floats, noise: Floats, one_row: Floats, critical: float
) -> Floats:
    """Fay and Feuer's gamma limits, which hold down to no rows, widened for normal noise."""
    tail, means = ndtr(-critical), np.maximum(estimates, 0)
    scales = np.maximum(variances, 1e-300) / np.maximum(means, 1e-300)
    low = np.nan_to_num(scales * gammaincinv(means / scales, tail))
    more_variances = variances + one_row**2 / 2
    more = np.maximum(means + one_row / 2, np.sqrt(more_variances))
    high = more_variances / more * gammainccinv(more**2 / more_variances, tail)
    below, above = np.sqrt((np.array([low, high]) - means) ** 2 + critical**2 * noise)
    return np.array([np.maximum(means - below, 0), means + above])
