"""Sums of kernels on a grid's nodes, taken along its runs.

Within a run of consecutive nodes only the last axis's kernel changes. So a point needs one value of
the kernel for each level of each axis, and then a dot product for each run that is near it.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats, Integers
from dkde.common.compiled import REORDER, compiled
from dkde.common.density.kernels import Kernel
from dkde.common.density.sources import Sources
from dkde.common.threads import map_in_blocks

# The share of a sum that may be left out: far below any precision, as it costs little.
_LEFT_OUT = 1e-13
# Below the exponential of this, a product of kernels could underflow.
_UNDERFLOW = -500.0
_TASK_VALUES = 2**19  # levels and runs that one task visits


class RunSums:
    """Sums the kernels of sources with positive weights, whose levels ascend."""

    def __init__(self, sources: Sources, kernel: Kernel, bandwidth: Floats) -> None:
        self._sources, self._kernel, self._bandwidth = sources, kernel, bandwidth

    def cost(self, points: int) -> float:
        """A call costs only its points."""
        return points

    def logpdf(self, points: Floats) -> Floats:
        """The logarithm of the sum at each point."""
        visits = len(self._runs[0]) + 16 * sum(map(len, self._sources.levels))
        return map_in_blocks(self._logpdf, points, 1 + _TASK_VALUES // visits)

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def _logpdf(self, points: Floats) -> Floats:
        axes = zip(points.T, self._sources.levels, self._bandwidth, strict=True)
        logs = [self._kernel.logpdf((x[:, None] - levels) / width) for x, levels, width in axes]
        last, out = logs[-1], np.empty(len(points))
        tops = np.maximum(last.max(axis=1), -1e308)
        last -= tops[:, None]
        leading = np.concatenate(logs[:-1], axis=1)
        _log_sums(*self._runs, self._sources.weights, leading, last, np.exp(last), out)
        return out + tops - np.log(self._bandwidth).sum()

    @cached_property
    def _runs(self) -> tuple[Integers, NDArray[np.int32]]:
        """Where each run starts and the last ends, and the codes of each run's first node.

        The codes of the leading axes are positions among all their levels, end to end.
        """
        *leading, last = codes = self._sources.codes
        is_new = np.diff(last) != 1
        for axis in leading:
            is_new |= axis[1:] != axis[:-1]
        starts = np.flatnonzero(np.concatenate(([True], is_new, [True])))
        firsts = codes[:, starts[:-1]].astype(np.int32, order="C")
        firsts[1:-1] += np.cumsum([len(each) for each in self._sources.levels[:-2]])[:, None]
        return starts, firsts


@compiled(fastmath=REORDER)
def _log_sums(
    starts: Integers,
    firsts: NDArray[np.int32],
    weights: Floats,
    leading: Floats,
    last: Floats,
    last_values: Floats,
    out: Floats,
) -> None:
    """`leading` and `last` hold each point's log kernels at the levels of those axes."""
    axes, runs = len(firsts) - 1, len(starts) - 1
    leads, nearest = np.empty(runs), np.empty(runs)
    for q in range(len(out)):
        # A run's largest kernel is that of its node nearest to the point.
        peak, top, top_node = np.argmax(last[q]), -np.inf, 0
        for r in range(runs):
            lead = 0.0
            for a in range(axes):
                lead += leading[q, firsts[a, r]]
            step = min(max(peak - firsts[axes, r], 0), starts[r + 1] - starts[r] - 1)
            leads[r], nearest[r] = lead, last[q, firsts[axes, r] + step]
            if lead + nearest[r] > top:
                top, top_node = lead + nearest[r], starts[r] + step
        # The weights add up to 1, so all the runs below this add a negligible share.
        least, total = top + math.log(weights[top_node] * _LEFT_OUT), 0.0
        for r in range(runs):
            if leads[r] + nearest[r] <= least:
                continue
            own, first, dot = weights[starts[r] : starts[r + 1]], firsts[axes, r], 0.0
            if nearest[r] > _UNDERFLOW:
                values = last_values[q, first:]
                for i in range(len(own)):
                    dot += own[i] * values[i]
                total += dot * math.exp(leads[r] - top)
            else:
                for i in range(len(own)):
                    total += own[i] * math.exp(leads[r] + last[q, first + i] - top)
        out[q] = top + math.log(total) if total > 0 else -np.inf
