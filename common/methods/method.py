"""What a method is given, and what it gives back."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.kernels import Kernel
from dkde.common.errors import DataError
from dkde.common.models.weighted_points import WeightedPoints
from dkde.common.summaries.summary import Aggregator, Summary

# The share of a tolerance that is left to evaluating the model, and the precision without one.
_EVALUATION_SHARE, FINEST_PRECISION = 0.35, 1e-8
# A range of more deviations than this is far beyond what any usual tail gives.
_DISTANT = 50


@dataclass(frozen=True)
class Allowance:
    """The payload that one class's local models may take: `total` in all, or `each` a site."""

    total: float | None = None
    each: float | None = None


@dataclass(frozen=True)
class PlanInput:
    """What a method plans from: one class's statistics from the first round, and the options.

    After `--whiten`, the statistics are in the whitened coordinates.
    """

    site_rows: tuple[int, ...]  # at each site that has any; empty where sites withhold them
    rows: int
    total_weight: float
    weighted: bool
    mean: Floats
    deviation: Floats
    low: Floats
    high: Floats
    kernel: Kernel
    bandwidth: Floats
    tolerance: float | None  # None only under a budget
    allowance: Allowance | None
    spent: float = 0.0  # the share of the tolerance that went to rounding the sites' rows

    @property
    def dimensions(self) -> int:
        """The number of columns."""
        return len(self.bandwidth)

    @property
    def precision(self) -> float:
        """The part of the error that is left to evaluating the model."""
        if self.tolerance is None:
            return FINEST_PRECISION
        return (_EVALUATION_SHARE - self.spent) * self.tolerance

    @property
    def bulk_deviation(self) -> Floats:
        """The rows' standard deviation, disregarding a few distant rows."""
        # Where outliers inflate the deviation, infer it from the bandwidth by Scott's rule.
        implied = self.bandwidth * self.rows ** (1 / (self.dimensions + 4))
        usual = np.minimum(self.deviation, implied)
        return np.where(self.high - self.low > _DISTANT * self.deviation, usual, self.deviation)

    @property
    def equal_share(self) -> float:
        """The bytes for each site, if all send as many."""
        assert self.allowance is not None
        share = self.allowance.each or (self.allowance.total or 0) / max(len(self.site_rows), 1)
        # The margin keeps a share that is whole on paper from rounding down.
        return share * (1 + 1e-13)


class Method(Aggregator):
    """An aggregator whose merged summary is a model of the density."""

    @abstractmethod
    def weighted_points(self, summary: Summary, given: PlanInput) -> WeightedPoints:
        """The weighted points that the merged summary stands for."""

    @abstractmethod
    def describe(self, summary: Summary) -> "MethodReport":
        """What the report says of the model."""


@dataclass(frozen=True)
class MethodReport:
    """What a fit's report says of one class's method."""

    method: str
    resolution: str
    holds_rows: bool = False


class BudgetTooSmall(Exception):
    """The method needs an allowance `factor` times as large."""

    def __init__(self, factor: float) -> None:
        self.factor = factor


def tolerance_not_held(reason: str) -> DataError:
    """The error for a budget that is too small for the tolerance."""
    return DataError(f"the budget cannot hold the tolerance: {reason}; raise one of them")
