"""Sums of kernels' distribution functions over the blocks of `sums.KdLeaves`."""

import math

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.compiled import REORDER, compiled
from dkde.common.density.kernels import GAUSSIAN_REACH
from dkde.common.density.single import Polynomial, Single, kernel_cdf

# The sources' coordinates as (d, blocks, size), their weights, and each block's total and corners.
Leaves = tuple[Floats, Floats, Floats, Floats, Floats]

# The precision that `rough_sums` can serve.
ROUGH_PRECISION = 1e-5
# Smaller products count as zero, since some processors are very slow below the least normal float.
_TINY = Single(1e-30)
# In reaches, where a Gaussian's cdf underflows.
_WHOLE_TAIL = 4.6


@compiled()
def exact_sums(leaves: Leaves, scale: Floats, cdf: Floats, points: Floats, out: Floats) -> None:
    """Add to `out` each point's sum, where `cdf` is the kernel's `cdf_polynomial`.

    Only blocks that straddle an edge of a point's quadrant are opened.
    """
    columns, weights, totals, low, high = leaves
    dimensions, blocks, size = columns.shape
    for q in range(len(points)):
        for b in range(blocks):
            # A sum that is still tiny takes a Gaussian's whole lower tail, for extreme quantiles.
            lowest = -_WHOLE_TAIL if out[q] < 1e-3 and len(cdf) == 0 else -1.0
            inside, outside = True, False
            for a in range(dimensions):
                inside &= (points[q, a] - high[a, b]) * scale[a] >= 1
                outside |= (points[q, a] - low[a, b]) * scale[a] <= lowest
            if inside:
                out[q] += totals[b]
            if inside or outside:
                continue
            for i in range(size):
                term = weights[b, i]
                for a in range(dimensions):
                    u = (points[q, a] - columns[a, b, i]) * scale[a]
                    if u <= lowest:
                        term = 0.0
                    elif u < 1 and len(cdf) == 0:
                        term *= math.erfc(-u * (GAUSSIAN_REACH / 2**0.5)) / 2
                    elif u < 1:
                        tail = 0.0
                        for coefficient in cdf:
                            tail = tail * (1 - abs(u)) + coefficient
                        term *= tail if u < 0 else 1 - tail
                out[q] += term


@compiled(fastmath=REORDER)
def rough_sums(
    leaves: Leaves, scale: Floats, tail: Polynomial, power: int | None, points: Floats, out: Floats
) -> None:
    """The same in loops that vectorise, with each factor from `single.kernel_cdf`."""
    columns, weights, totals, low, high = leaves
    dimensions, blocks, size = columns.shape
    terms, gaps = np.empty(size, Single), np.empty(size, Single)
    for b in range(blocks):
        for q in range(len(points)):
            outside = False
            for a in range(dimensions):
                outside |= (points[q, a] - low[a, b]) * scale[a] <= -1
            if outside:
                continue
            opened = False
            for a in range(dimensions):
                x, s = points[q, a], scale[a]
                if (x - high[a, b]) * s >= 1:
                    continue
                for i in range(0 if opened else size):
                    terms[i] = 1
                # Apart from the doubles, the last loop takes twice as many values at a time.
                for i in range(size):
                    gaps[i] = (x - columns[a, b, i]) * s
                for i in range(size):
                    term = terms[i] * kernel_cdf(gaps[i], tail, power)
                    terms[i] = term if term > _TINY else Single(0)
                opened = True
            total = 0.0
            for i in range(size if opened else 0):
                total += weights[b, i] * terms[i]
            out[q] += total if opened else totals[b]
