"""The first round: count, mean, centred cross-products and range."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.compiled import compiled
from dkde.common.errors import DataError
from dkde.common.summaries.summary import Recipe, Rows, Summary, expect, expect_kind

# Rows whose columns stay in the first-level cache while their products are summed.
_BLOCK = 512
# Beyond this a sum of squares could overflow.
_LARGEST = 1e100


@dataclass(frozen=True)
class Moments(Summary):
    count: int
    weight: float
    effective_count: float  # Kish's (Σw)² / Σw²; the count, if there are no weights
    mean: Floats  # (d,)
    scatter: Floats  # (d, d): Σ w·(x − mean)(x − mean)ᵀ / Σ w
    low: Floats
    high: Floats

    def merge(self, other: Self) -> Self:
        weight = self.weight + other.weight
        mine, theirs = self.weight / weight, other.weight / weight
        gap = other.mean - self.mean
        return type(self)(
            self.count + other.count,
            weight,
            1 / (mine**2 / self.effective_count + theirs**2 / other.effective_count),
            self.mean + theirs * gap,
            mine * self.scatter + theirs * other.scatter + mine * theirs * gap * gap[:, None],
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def covariance(self) -> Floats:
        """The sample covariance, with N − 1. Zero for a single row."""
        return self.scatter * (self.effective_count / max(self.effective_count - 1, 1e-12))

    @property
    def deviation(self) -> Floats:
        # Rounding leaves a constant column a variance of about 1e-32 of its square.
        return np.sqrt(self.covariance.diagonal()) * (self.low < self.high)


@dataclass(frozen=True)
class Measure(Recipe):
    def summarise(self, rows: Rows) -> Moments:
        count, weight = len(rows.values), rows.total_weight
        shares = np.empty(0) if rows.weights is None else rows.weights / weight
        mean, scatter, low, high, reach = _measure(rows.values, shares)
        if not max(reach, weight) < _LARGEST:
            raise DataError(f"values or weights beyond {_LARGEST:g} are too large; rescale them")
        effective = count if rows.weights is None else 1 / float(np.square(shares).sum())
        return Moments(count, weight, effective, mean, scatter, low, high)

    def check(self, summary: Summary, dimensions: int) -> None:
        moments = expect_kind(summary, Moments)
        vectors = (moments.mean, moments.low, moments.high)
        expect(
            all(vector.shape == (dimensions,) for vector in vectors)
            and moments.scatter.shape == (dimensions, dimensions),
            "its moments have the wrong shape",
        )
        expect(
            moments.count > 0
            and 0 < moments.weight < np.inf
            and 0 < moments.effective_count < np.inf
            and _are_possible(*vectors, moments.scatter),
            "its moments are impossible or not finite",
        )


def _are_possible(mean: Floats, low: Floats, high: Floats, scatter: Floats) -> bool:
    finite = np.isfinite(np.concatenate((mean, low, high, scatter.ravel()))).all()
    return bool(finite and np.minimum(high - low, scatter.diagonal()).min() >= 0)


@compiled(fastmath=True)
def _measure(values: Floats, shares: Floats) -> tuple[Floats, Floats, Floats, Floats, float]:
    """Centre each block on its own mean and merge the blocks as `Moments.merge` does."""
    count, d = values.shape
    mean, scatter, total = np.zeros(d), np.zeros((d, d)), 0.0
    low, high = values[0].copy(), values[0].copy()
    block, share, gap = np.empty((d, _BLOCK)), np.full(_BLOCK, 1 / count), np.empty(d)
    for start in range(0, count, _BLOCK):
        size = min(_BLOCK, count - start)
        weight = 0.0
        for i in range(size if len(shares) else 0):
            share[i] = shares[start + i]
        for i in range(size):
            weight += share[i]
        if weight == 0:
            continue
        for a in range(d):
            source, column = values[start : start + size, a], block[a]
            for i in range(size):
                column[i] = source[i]
            least, most, centre = low[a], high[a], 0.0
            for i in range(size):
                least = column[i] if column[i] < least else least
                most = column[i] if column[i] > most else most
                centre += share[i] * column[i]
            low[a], high[a] = least, most
            centre /= weight
            for i in range(size):
                column[i] -= centre
            gap[a] = centre - mean[a]
        total += weight
        for a in range(d):
            mean[a] += gap[a] * (weight / total)
            for b in range(a + 1):
                product = gap[a] * gap[b] * weight * (1 - weight / total)
                for i in range(size):
                    product += share[i] * block[a, i] * block[b, i]
                scatter[a, b] += product
                scatter[b, a] = scatter[a, b]
    reach = 0.0
    for a in range(d):
        reach = max(reach, high[a], -low[a])
    return mean, scatter, low, high, reach
