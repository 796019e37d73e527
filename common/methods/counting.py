"""Estimating how many points a method's model would have, without gathering it.

Each point's hash falls in a bucket, which keeps only its least. Points that several sites share
then count once, and the size of the summary is fixed.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Integers
from dkde.common.errors import FormatError, expect
from dkde.common.methods.lattice_cells import Cells
from dkde.common.summaries.bins import Bins
from dkde.common.summaries.summary import Aggregator, Rows, Summary, expect_kind
from dkde.common.threads import slices

# An estimate errs by about one over the root of this.
BUCKETS = 512
_SLICE = 2**16


@dataclass(frozen=True)
class PointCount(Summary):
    """The least hash in each bucket, between 0 and 1. That of an empty bucket is 1."""

    least: NDArray[np.float32]

    def merge(self, other: Self) -> Self:
        return type(self)(np.minimum(self.least, other.least))

    @property
    def estimate(self) -> float:
        """The likeliest number of points, each least hash being a censored exponential draw."""
        return BUCKETS * np.count_nonzero(self.least < 1) / float(self.least.sum(dtype=np.float64))


@dataclass(frozen=True)
class CountPoints(Aggregator):
    """Counts the nodes or cells that a method fills, holding those of only one batch."""

    method: Aggregator

    def summarise(self, rows: Rows) -> PointCount:
        keys, least = _keys(self.method.summarise(rows)), np.ones(BUCKETS)
        for part in slices(keys.shape[1], _SLICE):
            hashes = _hashes(keys[:, part])
            np.minimum.at(least, hashes % BUCKETS, (hashes // BUCKETS + 1) / (2**64 / BUCKETS))
        return PointCount(least.astype(np.float32))

    def check(self, summary: Summary, dimensions: int) -> None:
        least = expect_kind(summary, PointCount).least
        is_valid = least.shape == (BUCKETS,) and ((least > 0) & (least <= 1)).all()
        expect(is_valid, "its count of points is not valid")


def _keys(summary: Summary) -> Integers:
    """What tells the points apart, as (words, points)."""
    if isinstance(summary, Bins):
        return summary.ids[None]
    if isinstance(summary, Cells):
        return summary.keys
    raise FormatError("the request counts the points of a method that has none")


def _hashes(keys: Integers) -> NDArray[np.uint64]:
    """Steele, Lea and Flood's SplitMix64, over each key's words in turn."""
    hashes = np.zeros(keys.shape[1], np.uint64)
    for word in keys:
        hashes += word.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            hashes = (hashes ^ hashes >> np.uint64(shift)) * np.uint64(factor)
    return hashes
