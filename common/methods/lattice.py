"""`lattice`: every row, rounded as coarsely as the tolerance allows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.errors import LimitError
from dkde.common.methods.method import Choice, Method, Task
from dkde.common.models.support import PointSupport
from dkde.common.summaries.blocks import (
    Block,
    check_blocks,
    require_room,
    used_levels,
    without_spare_bits,
)
from dkde.common.summaries.cells import Cells, Mesh
from dkde.common.summaries.coding import write_tree
from dkde.common.summaries.summary import Rows, Summary, expect, expect_kind

# By the kernel's power: moving rows by up to δ·h on one axis gives an error of at most this
# times δ. The worst case is ties on both sides of a point, all rounded towards it.
_SLOPES = {None: 1.1, 0: 0.58, 1: 1.8, 2: 1.3, 3: 1.2}


@dataclass(frozen=True)
class Blocks(Summary):
    parts: tuple[Block, ...]

    def merge(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts)

    @property
    def payload_bytes(self) -> int:
        return sum(part.payload_bytes for part in self.parts)


@dataclass(frozen=True)
class Lattice(Method):
    mesh: Mesh

    @classmethod
    def plan(cls, task: Task) -> Self:
        assert task.tolerance is not None
        shift = (task.tolerance - task.precision) / (_SLOPES[task.kernel.power] * task.dimensions)
        return cls(mesh_for(task, 2 * shift * task.bandwidth))

    def summarise(self, rows: Rows) -> Cells:
        return Cells.of(rows, self.mesh)

    def finish(self, summary: Summary) -> Blocks:
        cells = expect_kind(summary, Cells)
        size, weights = len(cells.weights), cells.weights
        require_room(size, len(self.mesh.step))
        spare, keys = without_spare_bits(cells.keys, self.mesh)
        depth = len(used_levels(self.mesh, spare))
        whole = weights.sum() < 2**53 and (weights == np.rint(weights)).all()
        counts = weights.astype(np.int64) if whole else np.ones(size, np.int64)
        code = write_tree(keys, counts, depth, size * (depth // 2 + 32))
        assert code is not None
        count = int(counts.sum())
        return Blocks((Block(spare, depth, size, count, 1.0, code, None if whole else weights),))

    def check(self, summary: Summary, dimensions: int) -> None:
        parts = expect_kind(summary, Blocks).parts
        expect(parts, "it holds no cells")
        check_blocks(parts, self.mesh)

    def support(self, summary: Summary, task: Task) -> PointSupport:
        parts = expect_kind(summary, Blocks).parts
        check_blocks(parts, self.mesh)
        keys = np.concatenate([part.whole_keys(self.mesh) for part in parts], axis=1)
        weights = np.concatenate([part.content[1] for part in parts])
        if len(parts) > 1:
            cells = Cells.gather(keys, weights, task.rows)
            keys, weights = cells.keys, cells.weights
        points = self.mesh.points(keys, np.arange(self.mesh.depth))
        return PointSupport(points, weights, task.bandwidth, task.precision)

    def describe(self, summary: Summary) -> Choice:
        cells = sum(part.cells for part in expect_kind(summary, Blocks).parts)
        step = np.divide(self.mesh.step, self.mesh.bandwidth).max()
        return Choice("lattice", f"{cells:,} cells of {step:.2g} bandwidths", holds_rows=True)


def mesh_for(task: Task, step: Floats) -> Mesh:
    """The mesh over the rows whose steps are at most these, or else as fine as the rows' own."""
    finest = np.spacing(np.abs(np.clip(0, task.low, task.high)))
    step = np.ldexp(0.5, np.frexp(np.maximum(step, finest))[1])
    if (np.maximum(-task.low, task.high) * 1e-300 > step).any():
        raise LimitError("the rows span too many bandwidths; use a larger bandwidth")
    return Mesh(*(tuple(each.tolist()) for each in (task.low, task.high, step, task.bandwidth)))
