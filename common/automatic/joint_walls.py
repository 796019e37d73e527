"""Guesses walls where a joint estimate would throw mass far beyond the rows.

Each has a fringe, so that a new row beyond it still has a density.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.automatic.column_histogram import ColumnHistogram
from dkde.common.automatic.description import Stratum
from dkde.common.automatic.joint_axes import is_score
from dkde.common.automatic.joint_pilot import PilotRows
from dkde.common.automatic.rounding import roundest, significant
from dkde.common.automatic.spikes import FEWEST_ROWS
from dkde.common.automatic.walls import with_fringes
from dkde.common.axes import Axis
from dkde.common.fringes import Fringe

# A wall adds reflections to each query. So it must hold back this many rows' mass, and only those
# that hold back most are kept.
LEAST_STRAY_ROWS = 0.01
MOST_WALLS = 4
# A score ends at a heavy value, or where its fall would leave fewer rows than this for the next.
FEWEST_NEXT_ROWS = 0.1
# The fringe of a tail's wall is this share of its distance from the last row.
FRINGE_SHARE = 0.1


def with_guessed_walls(
    strata: Sequence[Stratum],
    memberships: Floats,
    sample: PilotRows,
    axes: Sequence[Axis],
    histograms: Sequence[ColumnHistogram],
) -> tuple[Axis, ...]:
    """The axes with walls at the abrupt ends of scores, and beyond the tails of mapped columns.

    The strata are in the sample's standard units.
    """
    rows = memberships * sample.weights * (sample.all_rows / sample.weights.sum())
    guesses = []
    for j, axis in enumerate(axes):
        for fringe in _guesses(axis, histograms[j]):
            (wall,) = (axis.forward(np.array([fringe.wall])) - sample.centre[j]) / sample.spread[j]
            strays = _stray_rows(strata, rows, sample.points[:, j], j, wall, fringe.width)
            if strays > LEAST_STRAY_ROWS:
                guesses.append((round(strays, 6), j, fringe))
    walled = list(axes)
    for _, j, fringe in sorted(guesses, key=lambda guess: -guess[0])[:MOST_WALLS]:
        axis = walled[j]
        low, high = (fringe.wall, axis.high) if fringe.width > 0 else (axis.low, fringe.wall)
        walled[j] = replace(axis, low=low, high=high, fringes=(*axis.fringes, fringe))
    return tuple(walled)


def _guesses(axis: Axis, histogram: ColumnHistogram) -> Sequence[Fringe]:
    """The walls that an axis could have within its certain ones."""
    if axis.period is not None:
        return ()
    if axis.grain and is_score(histogram, axis.grain):
        ends = np.array([histogram.lows[0] - axis.grain / 2, histogram.highs[-1] + axis.grain / 2])
        certain = np.array([axis.low, axis.high])
        has_room = (ends - certain) * [1, -1] > 0.4 * axis.grain
        last = histogram.rows[[0, -1]]
        before = histogram.rows.take([1, -2], mode="wrap")
        is_abrupt = (last > FEWEST_ROWS - 0.5) | (last**2 / before < FEWEST_NEXT_ROWS)
        low, high = np.where(has_room & is_abrupt, ends, certain).tolist()
        return with_fringes(replace(axis, low=low, high=high), axis, histogram).fringes
    if axis.scale is None:
        return ()
    sides = [inwards for inwards, end in ((1, axis.low), (-1, axis.high)) if math.isinf(end)]
    return [fringe for inwards in sides if (fringe := _beyond_tail(axis, histogram, inwards))]


def _beyond_tail(axis: Axis, histogram: ColumnHistogram, inwards: int) -> Fringe | None:
    """A round wall about as far beyond the last row as the last √n rows reach inwards."""
    last = float(histogram.lows[0] if inwards > 0 else histogram.highs[-1])
    rows = np.cumsum(histogram.counts[::inwards])
    inner = histogram.places[::inwards][np.searchsorted(rows, math.sqrt(rows[-1]))]
    reach = max(abs(float(inner) - last), 2 * (axis.grain or 0.0), 4 * axis.spike_width)
    wall = roundest(*sorted([last - inwards * reach, last - 1.5 * inwards * reach]))
    if axis.grain:
        steps = round((wall - axis.grain_origin) / axis.grain) - inwards / 2
        wall = axis.grain_origin + axis.grain * steps
    with np.errstate(all="ignore"):
        if wall == last or not np.isfinite(axis.forward(np.array([wall]))).all():
            return None
    return Fringe(wall, inwards * significant(FRINGE_SHARE * reach, 1), -inwards * math.inf)


def _stray_rows(
    strata: Sequence[Stratum], rows: Floats, places: Floats, column: int, wall: float, width: float
) -> float:
    """The mass beyond a wall of the kernels of `rows`, (k, n). `width` is that of its fringe."""
    from scipy.special import ndtr

    total = 0.0
    for stratum, own in zip(strata, rows, strict=True):
        mean, deviation = stratum.mean[column], math.sqrt(stratum.kernel[column, column])
        centres = mean + stratum.shrinkage[column] * (places - mean)
        total += float(own @ ndtr(np.sign(width) * (wall - centres) / deviation))
    return total
