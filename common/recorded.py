"""The values that a column can hold, where it has a grain or spikes.

A density is smooth, and each such value stands for the mass in a cell around it.
"""

import math
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats
from dkde.common.axes import Axis

# A value that was once a float32 is off by up to this share of itself.
_SINGLE_ERROR = 1.2e-7
# In grains: how far a number may be from a recorded value, and still be taken for it.
_MOST_SLACK, _TIME_SLACK = 0.005, 1e-4


class RecordedValues:
    """Rounds to the values of one axis, and finds the edges of their cells.

    A spike has a cell only on an axis without a grain, whose cells would overlap it.
    """

    def __init__(self, axis: Axis) -> None:
        self._axis, self._grain, self._origin = axis, axis.grain or 0.0, axis.grain_origin
        self._decimals = None
        decimals = _decimals(self._grain), _decimals(self._origin)
        if self._grain and not axis.holds_times and max(decimals) < math.inf:
            self._decimals = int(max(decimals))
            self._grain = round(self._grain, self._decimals)
            self._origin = round(self._origin, self._decimals)
        self.spikes = axis.inverse(np.array(axis.spikes)) if axis.period else np.array(axis.spikes)
        if self._grain:
            nearest = self._value(np.rint(self._steps(self.spikes)))
            on_grain = np.abs(nearest - self.spikes) <= self._slack(self.spikes)
            # A grain of many digits is only an estimate, whereas a spike is some rows' own value.
            if self._decimals is not None or axis.holds_times:
                self.spikes = np.where(on_grain, nearest, self.spikes)
            self._first, self._last = self._end_steps()

    @property
    def start_of_circle(self) -> float:
        """Where the cell of the least value from 0 up begins."""
        if self._grain:
            return float(self._value(self._first)) - self._grain / 2
        return float(np.min(self.spikes - self._axis.spike_width / 2, initial=0.0))

    @property
    def least(self) -> float:
        """The least value that the axis holds."""
        return float(self.nearest(np.array(self._axis.low)))

    @property
    def greatest(self) -> float:
        """The greatest value that the axis holds."""
        return float(self.nearest(np.array(self._axis.high)))

    def nearest(self, x: Floats) -> Floats:
        """The values in whose cells these numbers lie."""
        if self._grain:
            steps = np.rint(self._steps(x))
            inside = np.clip(steps, self._first, self._last)
            return self._value(np.where(self._axis.at_code(x), steps, inside))
        for spike in self.spikes:
            x = np.where(self._is_near(x, spike), spike, x)
        return x

    def edge(self, x: Floats, side: int) -> Floats:
        """Where the cells of the values up to x end (side 1), or of those from x begin (−1)."""
        if self._grain:
            steps = side * np.floor(side * self._steps(x + side * self._slack(x))) + side / 2
            edges = np.where(steps < self._first, -np.inf, self._origin + steps * self._grain)
            return np.where(steps > self._last, np.inf, edges)
        half, edges = self._axis.spike_width / 2, x
        for spike in self.spikes:
            edge = spike + half * np.sign(self.edge_of_spike(spike, x, side))
            edges = np.where(np.abs(x - spike) <= half, edge, edges)
        return edges

    def edge_of_spike(self, spike: float, x: Floats, side: int) -> Floats:
        """As `edge`, for mass that lies wholly at one value: infinitely far, on either side."""
        included = side * (x - spike) >= -self._slack(np.array(spike))
        return np.where(included, side * np.inf, -side * np.inf)

    def at_steps(self, x: Floats) -> Floats:
        """The values at which the cdf steps up, from the least numbers that are taken for them."""
        values = self.nearest(x)
        for spike in self.spikes:
            values = np.where(np.abs(x - spike) <= 2 * self._slack(spike), spike, values)
        return values

    def spike_at(self, x: Floats) -> Floats:
        """The spike within whose width each number lies, or else NaN."""
        found = np.full(len(x), np.nan)
        for spike in self.spikes:
            found[self._is_near(x, spike)] = spike
        return found

    def _is_near(self, x: Floats, spike: float) -> NDArray[np.bool_]:
        return np.abs(x - spike) <= self._axis.spike_width / 2

    def _slack(self, x: Floats) -> Floats:
        """How far from a value a number may be through rounding alone."""
        cell = self._grain or self._axis.spike_width
        if self._axis.holds_times:
            return np.full_like(x, max(_TIME_SLACK * cell, 1e-11))
        if self._grain and self._decimals is None:
            return np.full_like(x, _MOST_SLACK * cell)
        return np.clip(_SINGLE_ERROR * np.abs(x), 1e-12 * cell, _MOST_SLACK * cell)

    def _end_steps(self) -> Floats:
        """The first and last values that the axis holds, in grains from the origin."""
        axis = self._axis
        # A scale may have walls of its own, as the logarithm has at 0.
        ends = np.array([0, axis.period]) if axis.period else axis.inverse(axis.walls)
        excluded = np.array([False, True]) if axis.period else np.isinf(axis.walls)
        outwards = np.array([-1, 1])
        ends = ends + outwards * np.where(excluded, -1, 1) * self._slack(ends)
        steps: Floats = outwards * np.floor(outwards * self._steps(ends))
        return steps

    @np.errstate(over="ignore")
    def _steps(self, x: Floats) -> Floats:
        return (x - self._origin) / self._grain

    @np.errstate(over="ignore")
    def _value(self, steps: Floats) -> Floats:
        values = self._origin + steps * self._grain
        # Adding 0 turns -0.0 into 0.0.
        return values if self._decimals is None else np.round(values, self._decimals) + 0.0


def _decimals(number: float) -> float:
    """The decimal places of a number of few digits, or else infinity."""
    short = f"{number:.5g}"
    if abs(float(short) - number) > _SINGLE_ERROR * abs(number):
        return 0 if number == round(number) else math.inf
    return max(0, -int(Decimal(short).as_tuple().exponent))
