"""How a row has shaped the kernels, through the means and covariances that were fitted to it.

In many columns a row looks less remote under a covariance that it helped to make than a new row
would. Leaving it out changes the covariance by a matrix of rank one, so nothing need be refitted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from dkde.common.arrays import Floats, Integers
from dkde.common.outliers.parts import Part, squared_lengths
from dkde.common.placement import Shrinkage

# No row is taken to give more than this share of the variance in its own direction.
_MOST_LEVERAGE = 0.95


@dataclass(frozen=True)
class Influence:
    """The effect of some rows on one part, in its standard coordinates."""

    offsets: Floats  # (m, d), from the part's centre
    variance: float  # of the part's rows
    on_centre: Floats  # (m,), each row's share of the mean
    on_covariance: Floats  # (m,), and of the covariance

    def select(self, rows: Integers) -> "Influence":
        """That of some of the rows."""
        return Influence(
            self.offsets[rows], self.variance, self.on_centre[rows], self.on_covariance[rows]
        )

    @cached_property
    def squares(self) -> Floats:
        """The rows' squared Mahalanobis distances."""
        return np.maximum(squared_lengths(self.offsets) / self.variance, 1e-300)

    @property
    def leverages(self) -> Floats:
        """Each row's share of the variance in its own direction."""
        return np.minimum(self.on_covariance * self.squares, _MOST_LEVERAGE)

    @property
    def nats(self) -> Floats:
        """Roughly how much each row has raised its own log density."""
        return (self.leverages / 2 + self.on_centre) * self.squares

    @property
    def stretch(self) -> Floats:
        """What `sum_by_shell` needs to narrow the kernels, by Sherman and Morrison's formula."""
        lengths = self.leverages / (1 - self.leverages) / (self.squares * self.variance)
        return self.offsets * np.sqrt(lengths)[:, None]

    @property
    def log_height(self) -> Floats:
        """How much higher the narrower kernels are."""
        return -np.log1p(-self.leverages) / 2


def influences(parts: Sequence[Part], places: Floats, shares: Floats) -> list[Influence]:
    """The influence on each part of rows that each had these shares of the fitted weight."""
    dimensions, none = places.shape[1], np.zeros(len(places))
    found, shrunk, logs = [], [], []
    for number, part in enumerate(parts):
        offsets = part.standard(places)
        if not (part.is_correlated and part.shows_rows):
            found.append(Influence(offsets, 1, none, none))
        elif part.factors.ndim == 2:
            # Along each of its axes, the kernel has the share 1 − factor² of the rows' variance.
            rests = offsets - part.homes(Shrinkage(part.centre, part.factors).apply(places))
            squares = np.maximum((rests * offsets).sum(axis=1), 0)
            lengths = np.sqrt(squares / np.maximum((rests**2).sum(axis=1), 1e-300))
            found.append(Influence(rests * lengths[:, None], 1, none, shares))
        elif part.factors.max() == 1:
            # The kernel is a multiple of the whole table's covariance.
            variance = float(np.median((part.sources**2).sum(axis=0))) / dimensions
            found.append(Influence(offsets, max(variance, 1e-9), none, shares))
        else:
            variance = 1 / (1 - part.factors.max() ** 2)
            found.append(Influence(offsets, variance, none, none))
            shrunk.append(number)
            height = np.log(part.rows) + part.log_peak - dimensions * np.log(variance) / 2
            logs.append(height - found[-1].squares / 2)
    if not shrunk:
        return found

    # The classes have centres of their own, but share each stratum's covariance.
    memberships = softmax(logs, axis=0)
    masses = np.array([parts[number].rows * parts[number].row_share for number in shrunk])
    strata = np.array([parts[number].stratum for number in shrunk])
    # That covariance is blended with the table's, as if by one more row than there are columns.
    prior = (dimensions + 1) * shares
    for k, number in enumerate(shrunk):
        same = strata == strata[k]
        on_centre = shares * memberships[k] / (masses[k] + shares)
        on_covariance = (
            shares * (memberships[same].sum(axis=0) + prior) / (masses[same].sum() + prior)
        )
        found[number] = Influence(
            found[number].offsets, found[number].variance, on_centre, on_covariance
        )
    return found
