"""`lattice`: rows rounded to a lattice, in any dimension."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from dkde.common import limits, memory
from dkde.common.arrays import Floats
from dkde.common.errors import LimitError, expect
from dkde.common.methods.budget import BudgetShares, divide
from dkde.common.methods.entropy_coding import words_for
from dkde.common.methods.lattice_blocks import (
    Block,
    check_blocks,
    coded,
    require_room_for_cells,
)
from dkde.common.methods.lattice_cells import Cells, Mesh
from dkde.common.methods.lattice_points import CodedCells, LatticeCells
from dkde.common.methods.lattice_thinning import Thinning, sharpening, thin
from dkde.common.methods.method import Method, MethodReport, PlanInput, tolerance_not_held
from dkde.common.models.weighted_points import WeightedPoints
from dkde.common.summaries.summary import Rows, Summary, expect_kind

# Under a budget, steps need be no finer than this many bandwidths.
_FINEST = 2.0**-26
# Under a budget a site may hold this many cells, however small its share: they take a few MB.
_LEAST_CAPACITY = 2**17


@dataclass(frozen=True)
class Blocks(Summary):
    """The coded cells of one or more sites."""

    parts: tuple[Block, ...]
    shortfall: float = 0.0  # how many times its share of the budget a site would have needed

    def merge(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts, max(self.shortfall, other.shortfall))

    @property
    def payload_bytes(self) -> int:
        return sum(part.payload_bytes for part in self.parts)


@dataclass(frozen=True)
class Rounding(Method):
    """The base of the methods that round rows to the cells of a mesh."""

    mesh: Mesh

    @abstractmethod
    def finish(self, summary: Summary) -> Blocks:
        """Code a site's cells."""

    @abstractmethod
    def cannot_be_bettered(self, blocks: Blocks) -> bool:
        """True if a site that has made these blocks need not try another method."""

    def check(self, summary: Summary, dimensions: int) -> None:
        blocks = expect_kind(summary, Blocks)
        expect(blocks.parts or 1 < blocks.shortfall < np.inf, "it holds no cells")
        self._require_memory(blocks)
        check_blocks(blocks.parts, self.mesh)

    def weighted_points(self, summary: Summary, given: PlanInput) -> WeightedPoints:
        return self.points(expect_kind(summary, Blocks), given.precision)

    def points(self, blocks: Blocks, precision: float) -> WeightedPoints:
        """The cells' middles and weights."""
        if blocks.shortfall:
            raise tolerance_not_held(f"a site needs {blocks.shortfall:.3g} times its share")
        self._require_memory(blocks)
        return self._points(blocks, precision)

    def smoothing(self, blocks: Blocks) -> Floats:
        """The bandwidth with which the cells are summed."""
        return np.array(self.mesh.bandwidth)

    def _require_memory(self, blocks: Blocks) -> None:
        """Raise `LimitError` unless there is room for a key and a weight for each cell."""
        cells = sum(part.cells for part in blocks.parts)
        require_room_for_cells(cells, len(self.mesh.step))
        memory.require(8 * cells * (words_for(self.mesh.depth) + 1), "hold the rounded rows")

    @abstractmethod
    def _points(self, blocks: Blocks, precision: float) -> WeightedPoints: ...


@dataclass(frozen=True)
class Lattice(Rounding):
    """Every row, rounded as coarsely as the tolerance allows."""

    shares: BudgetShares | None = None

    @classmethod
    def plan(cls, given: PlanInput) -> Rounding:
        """Round to the tolerance or, with a budget and no tolerance, plan a `Thinned`."""
        if given.allowance is None:
            return cls.sharing(given, None)
        shares = divide(given, Thinned.least_bytes(given), lattice=True, spectral=False)
        if given.tolerance is None:
            return Thinned.sharing(given, shares)
        return cls.sharing(given, shares)

    @classmethod
    def sharing(cls, given: PlanInput, shares: BudgetShares | None) -> Self:
        """The coarsest lattice that holds the tolerance, for sites with these shares."""
        assert given.tolerance is not None
        shift = (given.tolerance - given.precision) / (given.kernel.errors.slope * given.dimensions)
        return cls(_mesh(given, 2 * shift), shares)

    def summarise(self, rows: Rows) -> Cells:
        return Cells.of(rows, self.mesh)

    def finish(self, summary: Summary) -> Blocks:
        cells = expect_kind(summary, Cells)
        require_room_for_cells(len(cells.weights), len(self.mesh.step))
        blocks = Blocks(coded(cells, self.mesh))
        room = self.shares.bytes_for(cells.rows) if self.shares else np.inf
        if blocks.payload_bytes > room:
            return Blocks((), blocks.payload_bytes / room)
        return blocks

    def cannot_be_bettered(self, blocks: Blocks) -> bool:
        return bool(blocks.parts)

    def describe(self, summary: Summary) -> MethodReport:
        cells = sum(part.cells for part in expect_kind(summary, Blocks).parts)
        step = np.divide(self.mesh.step, self.mesh.bandwidth).max()
        return MethodReport("lattice", f"{cells:,} cells of {step:.2g} bandwidths", holds_rows=True)

    def _points(self, blocks: Blocks, precision: float) -> LatticeCells:
        return LatticeCells.merged(self.mesh, blocks.parts, self.smoothing(blocks), precision)


@dataclass(frozen=True)
class Thinned(Rounding):
    """Each site rounds as finely as its share allows, or rounds a sample if that is better."""

    shares: BudgetShares
    capacity: int  # of cells, which bounds the memory while the rows stream past
    rows: int  # at all the sites

    def __post_init__(self) -> None:
        expect(self.capacity > 0 and self.rows > 0, "a sample's size is not valid")

    @classmethod
    def sharing(cls, given: PlanInput, shares: BudgetShares) -> Self:
        """The method for sites with these shares."""
        # Several times the cells that a site could send, so that this first sample does not show.
        capacity = max(32 * shares.bytes_for(max(given.site_rows)), _LEAST_CAPACITY)
        most = limits.MESSAGE_BYTES // (16 * (given.dimensions + 1))
        if given.rows > most:
            capacity = min(capacity, most // len(given.site_rows))
        return cls(_mesh(given, _FINEST), shares, capacity, given.rows)

    @staticmethod
    def least_bytes(given: PlanInput) -> int:
        """The smallest useful share: enough to place one row to within a bandwidth."""
        return given.dimensions + 1 + _mesh(given, 1.0).depth // 8

    def summarise(self, rows: Rows) -> Thinning:
        phase = np.random.default_rng(rows.seed).random()
        return Thinning(Cells.of(rows, self.mesh), self.capacity, phase).bounded()

    def finish(self, summary: Summary) -> Blocks:
        stream = expect_kind(summary, Thinning)
        room = self.shares.bytes_for(stream.cells.rows)
        expect(room > len(self.mesh.step), "a share of the budget is not valid")
        return Blocks((thin(stream, self.mesh, room, self.rows),))

    def cannot_be_bettered(self, blocks: Blocks) -> bool:
        return all(part.unit == 1 and not self._sides(part).any() for part in blocks.parts)

    def smoothing(self, blocks: Blocks) -> Floats:
        sides = np.array([self._sides(part) for part in blocks.parts])
        masses = [part.count * part.unit for part in blocks.parts]
        blur = np.average(np.square(sides) / 12, axis=0, weights=masses)
        return np.sqrt(1 - sharpening(blur.sum()) * blur) * self.mesh.bandwidth

    def describe(self, summary: Summary) -> MethodReport:
        parts = expect_kind(summary, Blocks).parts
        side = max(self._sides(part).max() for part in parts)
        size = f"up to {side:.2g} bandwidths" if side else "one value each"
        text = f"{sum(part.cells for part in parts):,} cells of {size}"
        drawn = sum(part.count for part in parts)
        if drawn < self.rows and any(part.unit != 1 for part in parts):
            text += f", for a sample of {drawn:,} rows"
        return MethodReport("lattice", text, holds_rows=True)

    def _points(self, blocks: Blocks, precision: float) -> CodedCells:
        # Evaluating need be no more exact than the rounding.
        side = min(1, *(self._sides(part).max() for part in blocks.parts))
        precision = max(1e-4 * side, precision)
        weight = sum(float(part.content[1].sum()) for part in blocks.parts)
        return CodedCells(self.mesh, blocks.parts, weight, self.smoothing(blocks), precision)

    def _sides(self, part: Block) -> Floats:
        return part.extents(self.mesh) / self.mesh.bandwidth


def _mesh(given: PlanInput, ratio: float) -> Mesh:
    """The mesh over the rows whose steps are at most this many bandwidths, or the rows' own."""
    if (np.maximum(-given.low, given.high) * 1e-150 > given.bandwidth).any():
        raise LimitError("the rows lie too many bandwidths from zero; use a larger bandwidth")
    finest = np.spacing(np.abs(np.clip(0, given.low, given.high)))
    step = np.ldexp(0.5, np.frexp(np.maximum(ratio * given.bandwidth, finest))[1])
    return Mesh(*(tuple(each.tolist()) for each in (given.low, given.high, step, given.bandwidth)))
