"""A lattice's cells as a model's weighted points: as keys after a fit, and coded in a file."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.kernels import Kernel
from dkde.common.errors import expect
from dkde.common.methods.lattice_blocks import Block, check_blocks, coded
from dkde.common.methods.lattice_cells import Cells, Mesh
from dkde.common.models.packing import RoundedWeights
from dkde.common.models.weighted_points import (
    LEAST_BITS,
    MOST_BITS,
    ROUNDING_SHARE,
    ScatteredPoints,
    WeightedPoints,
    check_bandwidth,
)
from dkde.common.threads import parallel_map

# Blocks are merged in ranges of keys that hold about this many cells, found from a sample of them.
_RANGE_CELLS, _SAMPLED_EVERY = 3 * 2**14, 2**8


@dataclass(frozen=True)
class LatticeCells(WeightedPoints):
    """The occupied cells of a mesh, in order, in several pieces."""

    mesh: Mesh
    pieces: tuple[Cells, ...]
    bandwidth: Floats
    precision: float

    @classmethod
    def merged(
        cls, mesh: Mesh, blocks: Sequence[Block], bandwidth: Floats, precision: float
    ) -> Self:
        """Merge equal cells, so that the result does not depend on how the rows were split.

        One range of keys is merged at a time, which takes far less memory than sorting them all.
        """
        each = [Cells(block.whole_keys(mesh), block.content[1], 0) for block in blocks]
        if len(each) == 1:
            return cls(mesh, tuple(each), bandwidth, precision)
        sample = np.sort(np.concatenate([cells.keys[0, ::_SAMPLED_EVERY] for cells in each]))
        firsts = np.unique(sample[:: _RANGE_CELLS // _SAMPLED_EVERY])
        cuts = np.array([[*c.keys[0].searchsorted(firsts), len(c.weights)] for c in each])

        def merge(number: int) -> Cells:
            starts, stops = cuts[:, number], cuts[:, number + 1]
            parts = [(each[i], slice(starts[i], stops[i])) for i in np.flatnonzero(starts < stops)]
            keys = np.concatenate([cells.keys[:, part] for cells, part in parts], axis=1)
            weights = np.concatenate([cells.weights[part] for cells, part in parts])
            return Cells.gather(keys, weights, 0, runs=True)

        return cls(mesh, tuple(parallel_map(merge, range(len(firsts)))), bandwidth, precision)

    @property
    def total_weight(self) -> float:
        return float(self._weights().sum())

    @property
    def count(self) -> int:
        return sum(self._sizes)

    def unpacked(self) -> ScatteredPoints:
        def read(number: int) -> tuple[Floats, Floats]:
            cells = self.pieces[number]
            return self.mesh.points(cells.keys, np.arange(self.mesh.depth)), cells.weights

        points, weights = _joined(read, self._sizes, len(self.bandwidth))
        return ScatteredPoints(points, weights, self.bandwidth, self.precision)

    def packed(self, kernel: Kernel) -> WeightedPoints:
        pieces, rounded, precision = self.pieces, None, self.precision
        bits = math.ceil(-math.log2(ROUNDING_SHARE * precision)) - 1
        if bits < MOST_BITS and not all(cells.are_counts for cells in pieces):
            rounded = RoundedWeights.of(self._weights(), max(bits, LEAST_BITS))
            precision *= 1 - ROUNDING_SHARE
            pieces = tuple(replace(c, weights=np.broadcast_to(1.0, len(c.weights))) for c in pieces)
        each = parallel_map(lambda cells: coded(cells, self.mesh), pieces)
        # Unlike the blocks, their copies do not hold on to the keys.
        blocks = tuple(replace(block) for own in each for block in own)
        return CodedCells(self.mesh, blocks, self.total_weight, self.bandwidth, precision, rounded)

    @property
    def _sizes(self) -> list[int]:
        return [len(cells.weights) for cells in self.pieces]

    def _weights(self) -> Floats:
        return np.concatenate([cells.weights for cells in self.pieces])


@dataclass(frozen=True)
class CodedCells(WeightedPoints):
    """Cells as sites send them, which are decoded anew whenever they are unpacked."""

    mesh: Mesh
    blocks: tuple[Block, ...]
    weight: float  # of them all
    bandwidth: Floats
    precision: float
    weights: RoundedWeights | None = None  # in place of those of the blocks

    def __post_init__(self) -> None:
        check_bandwidth(self.bandwidth)
        expect(self.blocks and 0 < self.weight < math.inf, "a model has no points")
        expect(self.bandwidth.shape == (len(self.mesh.step),), "shapes differ")
        expect(not self.weights or self.weights.steps.count == self.count, "shapes differ")

    @property
    def total_weight(self) -> float:
        return self.weight

    @property
    def count(self) -> int:
        return sum(self._sizes)

    def unpacked(self) -> ScatteredPoints:
        def read(number: int) -> tuple[Floats, Floats]:
            # A block keeps what it has decoded, and this copy of it is soon dropped.
            block = replace(self.blocks[number])
            check_blocks((block,), self.mesh)
            return block.points(self.mesh), block.content[1]

        points, weights = _joined(read, self._sizes, len(self.bandwidth))
        if self.weights:
            del weights
            weights = self.weights.values()
            expect(weights.max() > 0, "its weights are not positive")
        return ScatteredPoints(points, weights, self.bandwidth, self.precision)

    @property
    def _sizes(self) -> list[int]:
        return [block.cells for block in self.blocks]


def _joined(
    read: Callable[[int], tuple[Floats, Floats]], sizes: Sequence[int], dimensions: int
) -> tuple[Floats, Floats]:
    """The points and weights of numbered pieces. Each column is contiguous, as a density wants."""
    ends = np.cumsum([0, *sizes])
    points, weights = np.empty((ends[-1], dimensions), order="F"), np.empty(ends[-1])

    def fill(number: int) -> None:
        part = slice(ends[number], ends[number + 1])
        points[part], weights[part] = read(number)

    list(parallel_map(fill, range(len(sizes))))
    return points, weights
