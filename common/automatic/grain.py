"""The step to which a column's values were rounded."""

import math

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.automatic.column_histogram import ColumnHistogram
from dkde.common.automatic.rounding import roundest

# Relative errors of a value that was computed in double precision, or stored in single.
_DOUBLE_ERROR, _SINGLE_ERROR = 2.0**-50, 2.0**-23
# A value whose error is more than this share of a step says nothing about that step.
_TELLING_ERROR = 0.1
# So many values do not share a divisor by chance.
_ENOUGH_VALUES = 8
# Thirds that were written to two decimals miss their lattice by 1% of a step.
_LATTICE_ERROR = 0.045
_MOST_DECIMALS = 9
_MOST_STEPS = 1e5


def find_grain(histogram: ColumnHistogram) -> tuple[float | None, float]:
    """The grain and its origin: every value is the origin plus a whole number of grains.

    The grain is None if the values are not rounded, or if there is only one.
    """
    values = histogram.recorded
    if len(values) < 2:
        return None, 0.0
    repeated = 2 * np.count_nonzero(histogram.rows > 1.5) > len(histogram.rows)
    trusted = bool(repeated) or len(values) >= _ENOUGH_VALUES
    grain, origin = _decimal_grain(values, _DOUBLE_ERROR, trusted)
    if np.abs(values).max() < 1e38 and np.array_equal(values.astype(np.float32), values):
        single = _decimal_grain(values, _SINGLE_ERROR, trusted)
        if single[0] > grain and grain < 1:
            grain, origin = single
    if trusted and len(values) > 2:
        lattice = _lattice_grain(values)
        if lattice[0] > 1.5 * grain:
            grain, origin = lattice
    # A cell with two recorded ends is at least a grain wide. One of a dense layout that is only a
    # grain wide would have held nothing but its centre.
    widths = histogram.highs - histogram.lows
    narrow = (widths > 1e-3 * grain) & (widths < 1.5 * grain)
    if grain == 0 or (narrow.any() and not np.isin(histogram.lows[narrow], values).all()):
        return None, 0.0
    return grain, origin


def has_steps(values: Floats, error: float) -> bool:
    """Whether increasing values that have this relative error may have a grain."""
    if len(values) < _ENOUGH_VALUES:
        return True
    # The values are themselves multiples of about their error.
    finest = error * float(np.abs(values[[0, -1]]).max()) / _TELLING_ERROR
    return _decimal_grain(values, error, True)[0] > 0 or _lattice_grain(values)[0] > finest


def _decimal_grain(values: Floats, error: float, trusted: bool) -> tuple[float, float]:
    """The greatest common divisor of values with few decimals, or 0."""
    typical = float(np.abs(values[len(values) // 4 : 1 + 3 * len(values) // 4]).max())
    first = max(0, -math.ceil(math.log10(typical)))
    probes = values[:: len(values) // 6 + 1].tolist()
    for decimals in range(first, min(first + _MOST_DECIMALS, 300)):
        factor = 10.0**decimals
        limit = _TELLING_ERROR / error / factor
        if typical > limit:
            break
        slack = error * typical * factor
        scaled_probes = [value * factor for value in probes if abs(value) <= limit]
        if any(abs(v - round(v)) > error * abs(v) + slack for v in scaled_probes):
            continue
        scaled = values[np.abs(values) <= limit] * factor
        whole = np.rint(scaled)
        if np.all(np.abs(scaled - whole) <= error * np.abs(scaled) + slack):
            divisor = int(np.gcd.reduce(np.diff(whole).astype(np.int64))) if trusted else 1
            if divisor == 0:
                break
            return divisor / factor, int(whole[0]) % divisor / factor
    return 0.0, 0.0


def _lattice_grain(values: Floats) -> tuple[float, float]:
    """A step such as 1/12, which the closest two values are apart, or 0."""
    gaps = np.diff(values)
    least = float(gaps.min())
    if values[-1] - values[0] > _MOST_STEPS * least:
        return 0.0, 0.0
    steps = np.rint(gaps / gaps[gaps < 1.5 * least].mean())
    grain = float((values[-1] - values[0]) / steps.sum())
    misses = values[1:] - values[0] - grain * np.cumsum(steps)
    error = float(np.abs(misses).max()) + 1e-9 * grain
    if error > _LATTICE_ERROR * grain:
        return 0.0, 0.0
    slack = error / steps.sum()
    grain = roundest(grain - slack, grain + slack)
    origin = float(values[0] - grain * round(values[0] / grain))
    if abs(origin) < _LATTICE_ERROR * grain:
        return grain, 0.0
    return grain, roundest(origin - error, origin + error)
