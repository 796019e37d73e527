"""Sums of kernels that keep no second copy of the sources until it pays, and fits in memory."""

import math
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from dkde.common import memory
from dkde.common.arrays import Floats
from dkde.common.density.kernels import Kernel
from dkde.common.density.mixture import log_add
from dkde.common.density.sources import Sources
from dkde.common.density.sums import DirectSums
from dkde.common.threads import slices

# From this many points on, `DirectSums` sorts its copy, which is then worth its memory.
_MANY_POINTS = 500
_SLICE_VALUES = 2**20
# A copy of fewer values than this is made at the first query.
_SMALL_VALUES = 2**22
_PURPOSE = "answer this query"


class InPlace(Protocol):
    """A way to sum kernels of positive weight with little memory."""

    def cost(self, points: int) -> float:
        """What a call counts for, in points, towards making the copy."""

    def logpdf(self, points: Floats) -> Floats:
        """As that of `DirectSums`."""


class SparingSums:
    """The evaluator that sums `in_place` at first, and `direct` once its copy is worth making."""

    def __init__(self, sources: Sources, direct: DirectSums, in_place: InPlace) -> None:
        self._direct, self._in_place, self.cdf = direct, in_place, direct.cdf
        self._size, self._is_signed = _copy_bytes(sources), sources.weights.min() < 0
        self._cost, self._asked = 0.0, 0
        self._is_copied = False
        self._copying = threading.Lock()

    def pdf(self, points: Floats) -> Floats:
        """The sum at each point."""
        return self._sum(points, self._direct.pdf, lambda: np.exp(self._in_place.logpdf(points)))

    def logpdf(self, points: Floats) -> Floats:
        """Its logarithm."""
        return self._sum(points, self._direct.logpdf, lambda: self._in_place.logpdf(points))

    def _sum(
        self, points: Floats, direct: Callable[[Floats], Floats], in_place: Callable[[], Floats]
    ) -> Floats:
        def from_copy() -> Floats:
            values = direct(points)
            self._is_copied, self._asked = True, self._asked + len(points)
            return values

        will_sort = self._asked < _MANY_POINTS <= self._asked + len(points)
        if self._is_copied and not will_sort:
            return from_copy()
        if self._is_signed:
            with memory.reserved(self._size, _PURPOSE):
                return from_copy()
        self._cost += self._in_place.cost(len(points))
        if self._cost >= _MANY_POINTS and self._copying.acquire(blocking=False):
            try:
                with memory.spare(self._size) as has_room:
                    if has_room:
                        return from_copy()
            finally:
                self._copying.release()
        return in_place()


class SlicedSums:
    """Sums any sources a slice at a time, so that each call copies them all anew."""

    def __init__(
        self, sources: Sources, kernel: Kernel, bandwidth: Floats, precision: float
    ) -> None:
        self._sources, self._terms = sources, (kernel, bandwidth, precision)

    def cost(self, points: int) -> float:
        """A few calls cost more than keeping the copy."""
        return math.inf if self._sources.codes.size < _SMALL_VALUES else _MANY_POINTS / 4 + points

    def logpdf(self, points: Floats) -> Floats:
        """The logarithm of the sum at each point."""
        logs = np.full(len(points), -np.inf)
        for part in self._parts:
            weights = self._sources.weights[part]
            own = Sources.scattered(self._sources.columns_of(part).T, weights)
            with memory.reserved(_copy_bytes(own), _PURPOSE):
                logs = log_add(logs, DirectSums(own, *self._terms).logpdf(points))
        return logs

    @cached_property
    def _parts(self) -> list[slice]:
        dimensions, count = self._sources.codes.shape
        parts = slices(count, _SLICE_VALUES // (dimensions + 3))
        return [part for part in parts if self._sources.weights[part].any()]


def _copy_bytes(sources: Sources) -> int:
    """The most that `DirectSums` allocates for these sources."""
    dimensions, count = sources.codes.shape
    return 8 * count * (2 * dimensions + 6)
