"""The first round: count, mean, centred cross-products and range."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats
from dkde.common.compiled import REORDER, compiled
from dkde.common.errors import DataError, expect
from dkde.common.summaries.summary import Aggregator, Rows, Summary, expect_kind

# Rows whose columns stay in the first-level cache while their products are summed.
_BLOCK, _WIDE_BLOCK = 1024, 64
# Beyond this a sum of squares could overflow.
LARGEST = 1e100
_TINY, _HUGE = sys.float_info.min, sys.float_info.max


@dataclass(frozen=True)
class Moments(Summary):
    """The count, weight, mean, scatter and range of some rows."""

    count: int
    weight: float
    effective_count: float  # Kish's (Σw)² / Σw²; the count, if there are no weights
    mean: Floats  # (d,)
    scatter: Floats  # (d, d): Σ w·(x − mean)(x − mean)ᵀ / Σ w; or only its diagonal, (d,)
    low: Floats
    high: Floats

    def merge(self, other: Self) -> Self:
        weight = self.weight + other.weight
        mine, theirs = self.weight / weight, other.weight / weight
        gap = other.mean - self.mean
        gaps = np.outer(gap, gap) if self.scatter.ndim == 2 else gap * gap
        return type(self)(
            self.count + other.count,
            weight,
            1 / (mine**2 / self.effective_count + theirs**2 / other.effective_count),
            self.mean + theirs * gap,
            mine * self.scatter + theirs * other.scatter + mine * theirs * gaps,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def covariance(self) -> Floats:
        """The sample covariance, with N − 1. Zero for a single row."""
        return self.scatter * (self.effective_count / max(self.effective_count - 1, 1e-12))

    @cached_property
    def deviation(self) -> Floats:
        """Each column's sample standard deviation. Exactly zero for a constant column."""
        # Rounding leaves a constant column a variance of about 1e-32 of its square.
        return np.where(self.low < self.high, np.sqrt(_diagonal(self.covariance)), 0.0)


@dataclass(frozen=True)
class Measure(Aggregator):
    """Makes the `Moments` of the rows. In a wide table, only `pairs` gives the whole scatter."""

    pairs: bool = False

    def summarise(self, rows: Rows) -> Moments:
        count, weight = rows.count, rows.total_weight
        shares = np.empty(0) if rows.weights is None else rows.weights / weight
        mean, scatter, low, high = _measure(rows.values, shares)
        if not max(-low.min(), high.max(), weight) < LARGEST:
            raise DataError(f"values or weights beyond {LARGEST:g} are too large; rescale them")
        if len(mean) > limits.NARROW:
            scatter = _wide_scatter(rows.values - mean, shares) if self.pairs else scatter[0]
        if rows.weights is None:
            return Moments(count, weight, count, mean, scatter, low, high)
        squares = np.square(shares) if rows.counts is None else np.square(shares) / rows.counts
        return Moments(count, weight, 1 / float(squares.sum()), mean, scatter, low, high)

    def check(self, summary: Summary, dimensions: int) -> None:
        moments = expect_kind(summary, Moments)
        vectors = (moments.mean, moments.low, moments.high)
        is_whole = self.pairs or dimensions <= limits.NARROW
        expect(
            all(vector.shape == (dimensions,) for vector in vectors)
            and moments.scatter.shape == ((dimensions, dimensions) if is_whole else (dimensions,)),
            "its moments have the wrong shape",
        )
        expect(
            0 < moments.count < 2**53
            and 0 < moments.weight < np.inf
            and 0.5 < moments.effective_count < 2**53
            and _are_possible(*vectors, moments.scatter),
            "its moments are impossible or not finite",
        )


def _are_possible(mean: Floats, low: Floats, high: Floats, scatter: Floats) -> bool:
    finite = np.isfinite(np.concatenate((mean, low, high, scatter.ravel()))).all()
    return bool(finite and np.minimum(high - low, _diagonal(scatter)).min() >= 0)


def _diagonal(scatter: Floats) -> Floats:
    return scatter.diagonal() if scatter.ndim == 2 else scatter


def _wide_scatter(centred: Floats, shares: Floats) -> Floats:
    centred *= np.sqrt(shares[:, None] if len(shares) else 1 / len(centred))
    return centred.T @ centred


def _measure(values: Floats, shares: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The mean, scatter, lows and highs. A wide table's scatter is one line, of the variances.

    `shares` are the rows' weights over their sum, or empty if all are equal.
    """
    d = values.shape[1]
    lines, length = (1, _WIDE_BLOCK) if d > limits.NARROW else (d, _BLOCK)
    mean, scatter = np.zeros(d), np.zeros((lines, d))
    # An extreme for each place in a block, because one running extreme would not vectorise.
    lows = np.full((d, min(length, len(values))), _HUGE)
    highs = -lows
    _add_blocks(values, shares, mean, scatter, lows, highs)
    return mean, scatter, lows.min(axis=1), highs.max(axis=1)


@compiled(fastmath=REORDER)
def _add_blocks(
    values: Floats, shares: Floats, mean: Floats, scatter: Floats, lows: Floats, highs: Floats
) -> None:
    """Centre each block on its own mean and merge the blocks as `Moments.merge` does."""
    count, d = values.shape
    is_wide, length, total = len(scatter) < d, lows.shape[1], 0.0
    block, share = np.empty((d, length)), np.empty(length)
    middle, gap = np.empty(d), np.empty(d)
    for i in range(length):
        share[i] = 1 / count
    for start in range(0, count, length):
        size = min(length, count - start)
        weight = size / count
        if len(shares):
            weight = 0.0
            for i in range(size):
                share[i] = shares[np.uint64(start + i)]
                weight += share[i]
        for a in range(d):
            centre = 0.0
            for i in range(size):
                block[a, i] = values[np.uint64(start + i), a]
            for i in range(size):
                x = block[a, i]
                lows[a, i], highs[a, i] = min(lows[a, i], x), max(highs[a, i], x)
                centre += share[i] * x
            middle[a] = centre / max(weight, _TINY)
            gap[a] = middle[a] - mean[a]
        total += weight
        part = weight / max(total, _TINY)
        for a in range(d):
            mean[a] += gap[a] * part
            for b in range(a if is_wide else 0, a + 1):
                product, x, y = 0.0, middle[a], middle[b]
                for i in range(size):
                    product += share[i] * (block[a, i] - x) * (block[b, i] - y)
                product += gap[a] * gap[b] * weight * (1 - part)
                scatter[0 if is_wide else b, a] += product
                if b < a:
                    scatter[a, b] = scatter[b, a]
