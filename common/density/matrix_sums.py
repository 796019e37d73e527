"""Sums of Gaussians in many columns, by matrix products.

|x − s|² is |x|² − 2x·s + |s|², so with the squared norms as two further columns, one product gives
the exponents of a whole tile of pairs. That loses digits as the norms grow. So the error of each
sum is estimated, and a sum that could be wrong is withheld.
"""

import math

import numpy as np

from dkde.common.arrays import AnyFloats, Floats
from dkde.common.blas import one_blas_thread
from dkde.common.density.pdf_sums import add_terms
from dkde.common.threads import CORES, parallel_map, slices

# The error that an exact sum may have, as a share of it.
_EXACT = 1e-10
# The exponents of one tile stay in the second-level cache.
_TILE_POINTS, _TILE_BYTES = 400, 400 * 2**11
_LANES = 64  # what one turn of a vectorised loop takes
# Multiplications that are worth a thread.
_TASK_PRODUCTS = 2**25
# The greatest cost of a source. It leaves room below the largest float32.
_FAR = 1e30
# A term that is 2 to this power smaller than a sum adds nothing to the sum's error.
_NEGLIGIBLE = 20


class MatrixSums:
    """Σ w Π K((x − s)/h)/h for the Gaussian K, over sources given as (d, n) columns."""

    def __init__(self, columns: Floats, weights: Floats, bandwidth: Floats) -> None:
        self._columns, self._weights, self._unit = columns, weights, float(weights.max())
        self._log_height = math.log(self._unit) - np.log(math.sqrt(2 * math.pi) * bandwidth).sum()
        # A far source would drag the mean away from all the others, but not the median.
        self._middle = np.median(columns[:, :: 1 + len(weights) // 255], axis=1)
        self._scale = math.sqrt(0.5 / math.log(2)) / bandwidth  # makes the exponents' base 2
        self._matrices: dict[type[np.floating], AnyFloats] = {}

    @np.errstate(all="ignore")
    def log_sums(self, points: Floats, precision: float) -> Floats:
        """The logarithm of each point's sum, or NaN where it could err by more than `precision`."""
        scaled, allowed = (points - self._middle) * self._scale, max(precision, _EXACT)
        squares = np.einsum("ij,ij->i", scaled, scaled)
        logs = np.full(len(points), np.nan)
        for kind in np.float32, np.float64:
            tried = np.isnan(logs) & (_error(kind, squares, np.zeros(1)) <= allowed)
            if tried.any():
                ones = np.ones(np.count_nonzero(tried))
                matrix: AnyFloats = np.column_stack((scaled[tried], squares[tried], ones)).astype(
                    kind
                )
                found = _log2_sums(matrix, self._sources_as(kind))
                is_sound = _error(kind, squares[tried], found) <= allowed
                logs[tried] = np.where(is_sound, found, np.nan)
        return logs * math.log(2) + self._log_height

    def _sources_as(self, kind: type[np.floating]) -> AnyFloats:
        """The (d + 2, n) matrix whose product with (x, |x|², 1) gives the costs of the terms."""
        if kind not in self._matrices:
            matrix: AnyFloats = np.empty((len(self._columns) + 2, len(self._weights)), kind)

            @np.errstate(all="ignore")
            def fill(part: slice) -> None:
                scaled = (self._columns[:, part] - self._middle[:, None]) * self._scale[:, None]
                costs = np.einsum("ij,ij->j", scaled, scaled)
                costs -= np.log2(self._weights[part] / self._unit)
                scaled[:, costs > _FAR] = 0
                np.multiply(scaled, -2, out=matrix[:-2, part])
                matrix[-2, part], matrix[-1, part] = 1, np.minimum(costs, _FAR)

            list(parallel_map(fill, slices(len(self._weights), 2**17 // len(self._columns))))
            self._matrices[kind] = matrix
        return self._matrices[kind]


def _error(kind: type[np.floating], squares: Floats, log2_sums: Floats) -> Floats:
    """A generous estimate of each sum's relative error, from the squared norm of its point.

    Rounding errs in proportion to (|x| + |s|)², and the sources that matter lie near the point.
    """
    distances = np.sqrt(np.maximum(-log2_sums, 0) + _NEGLIGIBLE)
    return 2 * np.finfo(kind).eps * np.square(2 * np.sqrt(squares) + distances)


def _log2_sums(points: AnyFloats, sources: AnyFloats) -> Floats:
    """log₂ Σ 2^(−cost) along each line of the product of the two matrices."""

    def sum_part(part: slice) -> Floats:
        lines = points[part]
        units, totals = np.full(len(lines), np.inf, lines.dtype), np.zeros(len(lines))
        room = np.empty(_TILE_BYTES // lines.itemsize, lines.dtype)
        for some in slices(sources.shape[1], len(room) // len(lines) // _LANES * _LANES):
            costs = room[: len(lines) * (some.stop - some.start)].reshape(len(lines), -1)
            add_terms(np.matmul(lines, sources[:, some], out=costs), units, totals)
        return np.log2(totals) - units

    threads = min(CORES, 1 + len(points) * sources.size // _TASK_PRODUCTS)
    tasks = threads * math.ceil(len(points) / (threads * _TILE_POINTS))
    with one_blas_thread:
        parts = slices(len(points), math.ceil(len(points) / tasks))
        return np.concatenate(list(parallel_map(sum_part, parts)))
