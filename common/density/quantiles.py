"""Where a share of one axis's mass ends."""

from collections.abc import Callable

import numpy as np

from dkde.common.arrays import Flags, Floats, Integers
from dkde.common.axes import Axis
from dkde.common.density.density import Density
from dkde.common.recorded import RecordedValues

# The search starts from the cdf at this many places over the density's extent.
_MARKS = 17
_ANY_VALUE = RecordedValues(Axis())

_Function = Callable[[Floats], Floats]


def quantile(density: Density, p: Floats, recorded: RecordedValues = _ANY_VALUE) -> Floats:
    """The least x with cdf(x) ≥ p, for a density of one axis. 0 and 1 give its support's ends.

    Where the cdf steps up at a `recorded` value, x is any number that is taken for that value.
    """
    shares = np.asarray(p, np.float64).ravel()
    (low,), (high,) = density.extent()
    far = min(1e100 * float(high - low), 1e308) + max(abs(low), abs(high))

    def cdf(x: Floats) -> Floats:
        return density.cdf(x[:, None])

    marks = np.union1d(np.linspace(low, high, _MARKS), [-far, *recorded.spikes, far])
    heights = cdf(marks)
    # Rounding may keep the cdf just short of 1.
    targets = np.clip(shares, 1e-300, heights[-1] - 1e-15)
    x = _least(cdf, targets, marks, heights, recorded)
    for share, side, end in (0, 1, low), (1, -1, high):
        if (shares == share).any() or (side * x < side * end).any():
            # A table of the cdf blurs the support's edge, but no quantile lies beyond it.
            start = _support_start(density, side, -far, side * end)
            x[(shares == share) | (side * x < start)] = side * start
    return x.reshape(np.shape(p))


def _support_start(density: Density, side: int, far: float, near: float) -> float:
    """Where the support begins, on an axis that points away from one side."""

    def is_inside(x: Floats) -> Floats:
        return (density.logpdf(side * x[:, None]) > -np.inf).astype(np.float64)

    marks = np.array([far, near])
    heights = is_inside(marks)
    if heights[0]:
        return -np.inf
    return float(_least(is_inside, np.array([0.5]), marks, heights, _ANY_VALUE)[0])


def _least(
    rising: _Function, targets: Floats, marks: Floats, heights: Floats, recorded: RecordedValues
) -> Floats:
    """The least floats at which a function reaches some targets, or else the last mark.

    It has these `heights` at the `marks`, which ascend. Each answer is kept within a bracket.
    """
    after = np.maximum.accumulate(heights).searchsorted(targets).clip(1, len(marks) - 1)
    pairs = np.array([after - 1, after])
    brackets, values = marks[pairs], heights[pairs]
    own = np.arange(len(targets))
    while len(own := own[_is_wide(brackets[:, own], recorded)]):
        probes = _probes(brackets[:, own], values[:, own], targets[own])
        found = rising(probes.ravel()).reshape(probes.shape)
        reached = np.vstack([found >= targets[own], np.ones(len(own), bool)])
        sides = reached.argmax(axis=0) + np.array([[0], [1]])
        for ends, inner in (brackets, probes), (values, found):
            in_order = np.vstack([ends[0, own], inner, ends[1, own]])
            ends[:, own] = np.take_along_axis(in_order, sides, axis=0)
    return brackets[1]


def _is_wide(brackets: Floats, recorded: RecordedValues) -> Flags:
    """Which brackets hold more than one answer."""
    below, above = brackets
    has_room = np.nextafter(below, above) < above
    return has_room & (recorded.at_steps(below) != recorded.at_steps(above))


@np.errstate(all="ignore")
def _probes(brackets: Floats, values: Floats, targets: Floats) -> Floats:
    """Four places within each bracket, in order.

    Three lie about the secant's guess, and close on a smooth function in a few steps. The fourth
    halves the floats between the ends, so no function takes over 64 steps, whatever its outliers.
    """
    (below, above), (lower, upper) = brackets, values
    share = (targets - lower - np.spacing(targets) / 2) / (upper - lower)
    # The nearer end was the last guess, and this one is better.
    doubt = np.minimum(np.minimum(share, 1 - share), 0.25)
    guesses = below + (above - below) * (share + doubt * np.array([[-1], [0], [1]]))
    first, last = _ranks(below.view(np.int64)), _ranks(above.view(np.int64))
    middle = _ranks((first >> 1) + (last >> 1) + (first & last & 1)).view(np.float64)
    probes = np.vstack([np.where(np.isfinite(guesses), guesses, middle), middle])
    return np.sort(probes.clip(np.nextafter(below, above), np.nextafter(above, below)), axis=0)


def _ranks(bits: Integers) -> Integers:
    """Turn the bits of floats into integers in the same order, or back."""
    return bits ^ ((bits >> 63) & (2**63 - 1))
