"""The compiled loops that sum kernels, written so that they vectorise.

Gaussian terms are handled as costs, −log₂ of the term, which cannot underflow.
"""

import math

import numpy as np

from dkde.common.arrays import AnyFloats, Floats
from dkde.common.compiled import REORDER, compiled
from dkde.common.density import single
from dkde.common.density.cdf_sums import Leaves

TILE = 32  # queries that visit a block while it is in the cache


def _exp2_polynomial(degree: int) -> AnyFloats:
    """2ˣ between −½ and ½: the polynomial through Chebyshev's nodes, highest power first."""
    nodes = np.polynomial.chebyshev.chebpts1(degree + 1) / 2
    return np.linalg.solve(np.vander(nodes), 2**nodes)


_DOUBLE_POWERS = tuple(_exp2_polynomial(8))


@compiled(fastmath={"contract"})
def exp2(x: float) -> float:
    """2ˣ for x < 1024, to 1e-12. The library's would stop a loop from vectorising."""
    x = x if x > -1000.0 else -1000.0
    whole, value = np.rint(x), _DOUBLE_POWERS[0]
    for coefficient in _DOUBLE_POWERS[1:]:
        value = value * (x - whole) + coefficient
    # Adding 2⁵² leaves a whole number in the lowest bits, from where it shifts into the exponent.
    bits = np.float64(whole + (2.0**52 + 1023)).view(np.int64)
    return value * np.int64(bits << 52).view(np.float64)


@compiled(fastmath=REORDER)
def _line_sum(costs: AnyFloats, line: int, unit: float) -> float:
    """The terms of one line of costs, as a multiple of a term that costs `unit`."""
    if isinstance(unit, np.float32):
        terms = np.float32(0)
        for i in range(costs.shape[1]):
            terms += single.exp2(unit - costs[line, i])
        return np.float64(terms)
    total = 0.0
    for i in range(costs.shape[1]):
        exponent = unit - costs[line, i]
        total += exp2(exponent if exponent < 100 else 100.0)
    return total


@compiled()
def add_terms(costs: AnyFloats, units: AnyFloats, totals: Floats) -> None:
    """Add each line's terms to its total, which is a multiple of a term that costs its unit."""
    for line in range(len(costs)):
        terms = _line_sum(costs, line, units[line])
        if terms > 2.0**60:
            # Finding the largest term does not vectorise, so it is done only when one stands out.
            least = units[line]
            for i in range(costs.shape[1]):
                least = costs[line, i] if costs[line, i] < least else least
            totals[line] *= exp2(np.float64(least) - units[line])
            units[line] = least
            terms = _line_sum(costs, line, least)
        totals[line] += terms


@compiled(inline="always")
def _block_sum(
    columns: Floats, costs: Floats, block: int, scale: Floats, x: Floats, q: int, work: Floats
) -> tuple[float, float]:
    """The least cost in a block, and the sum of its terms as a multiple of that term."""
    dimensions, _, size = columns.shape
    odd = dimensions % 2
    if odd:
        x0, s0 = x[q, 0], scale[0]
        for i in range(size):
            work[i] = costs[block, i] + ((x0 - columns[0, block, i]) * s0) ** 2
    for a in range(odd, dimensions, 2):
        x0, s0, x1, s1 = x[q, a], scale[a], x[q, a + 1], scale[a + 1]
        for i in range(size):
            u, v = (x0 - columns[a, block, i]) * s0, (x1 - columns[a + 1, block, i]) * s1
            work[i] = (work[i] if a > 0 else costs[block, i]) + u * u + v * v
    # Floats that are not negative sort as their bits do, and a minimum of integers vectorises.
    bits = np.float64(np.inf).view(np.int64)
    for i in range(size):
        other = np.float64(work[i]).view(np.int64)
        bits = other if other < bits else bits
    least = np.int64(bits).view(np.float64)
    total = 0.0
    for i in range(size):
        total += exp2(least - work[i])
    return least, total


@compiled(inline="always")
def _last_cost(bounds: Floats, allowed: float) -> float:
    """A cost such that the terms which cost more add up to less than one that costs `allowed`."""
    for extra in range(3, 40, 3):
        rest = 0.0
        for b in range(len(bounds)):
            rest += exp2(allowed - bounds[b] if bounds[b] > allowed + extra else -np.inf)
        if rest <= 1:
            return allowed + extra
    return allowed + 40


@compiled(fastmath=REORDER)
def gaussian_sums(
    leaves: Leaves, scale: Floats, share: float, points: Floats, work: Floats, out: Floats
) -> None:
    """Sum the nearest blocks, then as many more as keep the rest below `share` of that sum."""
    columns, costs, block_costs, low, high = leaves
    dimensions, blocks, _ = columns.shape
    bounds = np.empty((TILE, blocks))
    least, total, done, wanted = np.empty(TILE), np.empty(TILE), np.empty(TILE), np.empty(TILE)
    for first in range(0, len(points), TILE):
        tile = min(TILE, len(points) - first)
        for q in range(tile):
            for b in range(blocks):
                bounds[q, b] = block_costs[b]
            for a in range(dimensions):
                x, s = points[first + q, a], scale[a]
                for b in range(blocks):
                    below, above = low[a, b] - x, x - high[a, b]
                    gap = below if below > above else above
                    bounds[q, b] += (gap * s) ** 2 if gap > 0 else 0.0
            nearest = 1e308
            for b in range(blocks):
                nearest = bounds[q, b] if bounds[q, b] < nearest else nearest
            least[q], total[q], done[q], wanted[q] = 1e308, 0.0, -np.inf, nearest + 1
        for sweep in range(2):
            for b in range(blocks):
                for q in range(tile):
                    if done[q] < bounds[q, b] <= wanted[q]:
                        cost, terms = _block_sum(columns, costs, b, scale, points, first + q, work)
                        if cost < least[q]:
                            total[q], least[q] = total[q] * exp2(cost - least[q]) + terms, cost
                        elif cost < np.inf:
                            total[q] += terms * exp2(least[q] - cost)
            for q in range(tile):
                log2_sum = math.log2(total[q]) - least[q]
                out[first + q] = log2_sum * math.log(2)
                if sweep == 0:
                    done[q] = wanted[q]
                    wanted[q] = _last_cost(bounds[q], -log2_sum - math.log2(share))


@compiled(fastmath=REORDER)
def compact_sums(
    leaves: Leaves, scale: Floats, power: int, points: Floats, work: Floats, out: Floats
) -> None:
    """Add to `out` each point's Σ w Π (1 − u²)^power, from the blocks within its reach."""
    columns, weights, _, low, high = leaves
    dimensions, blocks, size = columns.shape
    near = np.empty((TILE, blocks), np.bool_)
    for first in range(0, len(points), TILE):
        tile = min(TILE, len(points) - first)
        for q in range(tile):
            for b in range(blocks):
                near[q, b] = True
            for a in range(dimensions):
                x, s = points[first + q, a], scale[a]
                for b in range(blocks):
                    near[q, b] &= ((low[a, b] - x) * s < 1) & ((x - high[a, b]) * s < 1)
        for b in range(blocks):
            for q in range(tile):
                if not near[q, b]:
                    continue
                for a in range(dimensions):
                    x, s = points[first + q, a], scale[a]
                    for i in range(size):
                        height = 1 - ((x - columns[a, b, i]) * s) ** 2
                        work[i] = (work[i] if a > 0 else 1.0) * (height if height > 0 else 0.0)
                total = 0.0
                if power > 3:
                    for i in range(size):
                        total += weights[b, i] * work[i] ** power
                else:
                    # The same, with the factors written out so that the loop vectorises.
                    for i in range(size):
                        term = work[i] if power > 0 else np.float64(work[i] > 0)
                        term *= (work[i] if power > 1 else 1.0) * (work[i] if power > 2 else 1.0)
                        total += weights[b, i] * term
                out[first + q] += total
