"""Any aggregator, applied to rows that are first shrunk or whitened."""

from dataclasses import dataclass, replace

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.compiled import compiled
from dkde.common.limits import NARROW
from dkde.common.placement import Shrinkage
from dkde.common.summaries.summary import Aggregator, Rows, Summary
from dkde.common.whitening import Whitening

_BLOCK = 512  # rows that stay in the fastest cache


@dataclass(frozen=True)
class MappedRows(Aggregator):
    """Shrinks the rows, whitens them, and passes them on."""

    aggregator: Aggregator
    whitening: Whitening | None
    shrinkage: Shrinkage | None = None

    def summarise(self, rows: Rows) -> Summary:
        for step in (self.whitening, self.shrinkage):
            if step:
                rows.expect_dimensions(len(step.centre))
        centres = kernel_centres(rows.values, self.whitening, self.shrinkage)
        return self.aggregator.summarise(replace(rows, values=centres))

    @property
    def bytes_for_one_row(self) -> int:
        return self.aggregator.bytes_for_one_row

    @property
    def grid_nodes(self) -> int | None:
        return self.aggregator.grid_nodes

    def finish(self, summary: Summary) -> Summary:
        return self.aggregator.finish(summary)

    def check(self, summary: Summary, dimensions: int) -> None:
        self.aggregator.check(summary, dimensions)


def kernel_centres(
    values: Floats, whitening: Whitening | None, shrinkage: Shrinkage | None
) -> Floats:
    """Where the kernels of these rows lie, after the shrinkage and the whitening."""
    if shrinkage is None:
        return whitening.apply(values) if whitening else values
    if len(shrinkage.centre) > NARROW or shrinkage.factors.ndim == 2:
        shrunk = shrinkage.apply(values)
        return whitening.apply(shrunk) if whitening else shrunk
    # The same in one pass, since numpy is slow over short rows.
    matrix, end = np.diag(shrinkage.factors), shrinkage.centre.copy()
    if whitening:
        matrix, end = whitening.inverse @ matrix, whitening.apply(end)
    out = np.empty(values.shape[::-1])
    _affine(
        np.require(values.T, requirements=["C", "W"]), shrinkage.centre.copy(), matrix, end, out
    )
    return out.T


@compiled(fastmath={"contract"})
def _affine(columns: Floats, start: Floats, lower: Floats, end: Floats, out: Floats) -> None:
    """end + lower·(x − start), for points that are given as (d, n)."""
    for first in range(0, columns.shape[1], _BLOCK):
        for a in range(len(start)):
            target = out[a, first : first + _BLOCK]
            target[:] = end[a]
            for b in range(a + 1):
                source, factor, origin = columns[b, first : first + _BLOCK], lower[a, b], start[b]
                for i in range(len(target) if factor else 0):
                    target[i] += factor * (source[i] - origin)
