"""Strata: the components of a small normal mixture, among which each row's weight is divided.

Each stratum has a kernel of its own, so kernels are wide where rows are sparse, and lean as the
nearby rows do.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.errors import FormatError, expect

MOST_STRATA = 16
# A stratum takes no row that another stratum claims a hundred times as strongly.
LEAST_ODDS = 0.01
_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Strata:
    """A normal mixture on the axes' scales. Only its responsibilities for the rows are used."""

    shares: Floats  # (k,), on any scale
    means: Floats  # (k, d)
    covariances: Floats  # (k, d, d)

    def __post_init__(self) -> None:
        expect(
            self.means.ndim == 2
            and 1 < len(self.means) <= MOST_STRATA
            and self.shares.shape == self.means.shape[:1]
            and self.covariances.shape == self.means.shape + self.means.shape[1:]
            and self.shares.min() > 0
            and np.isfinite(self.means).all()
            and np.isfinite(self.log_peaks).all(),
            "its strata are not valid",
        )

    def __len__(self) -> int:
        return len(self.shares)

    @cached_property
    def standardisers(self) -> Floats:
        """For each stratum, the lower triangular matrix that makes its covariance the identity."""
        try:
            return np.tril(np.linalg.inv(np.linalg.cholesky(self.covariances)))
        except np.linalg.LinAlgError:
            raise FormatError("its strata are not valid") from None

    @cached_property
    def log_heights(self) -> Floats:
        """The logarithm of each stratum's density at its mean, up to a common constant."""
        return np.log(np.diagonal(self.standardisers, axis1=1, axis2=2)).sum(axis=1)

    @property
    def log_peaks(self) -> Floats:
        """The same, with each stratum weighted by its share."""
        return np.log(self.shares) + self.log_heights

    @property
    def widest(self) -> int:
        """The stratum that takes the rows which are far from all."""
        return int(self.log_heights.round(6).argmin())


def reach_in(dimensions: int) -> float:
    """The Mahalanobis distance beyond which a stratum takes no row, which bounds its grid.

    A normal row lies at about √d. The widest stratum has no such limit.
    """
    return max(7.0, dimensions**0.5 + 4)


def part_keys(label: str, strata: int) -> list[str]:
    """The names under which the strata of one class are summarised and stored."""
    if strata <= 1:
        return [label]
    return [f"{label}{_SEPARATOR}{number}" for number in range(strata)]


def class_of(key: str, strata: Strata | None) -> str:
    """The label of the class that a part belongs to."""
    return key.rpartition(_SEPARATOR)[0] if strata else key
