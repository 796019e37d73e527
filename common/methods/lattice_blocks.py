"""A site's cells as it sends them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats, Integers
from dkde.common.errors import expect
from dkde.common.methods.entropy_coding import Code, read_tree, words_for, write_tree
from dkde.common.methods.lattice_cells import Cells, Mesh, key_places, move_bits
from dkde.common.threads import parallel_map, slices

# A block is written, and read, on one core.
_BLOCK_CELLS = 2**16


@dataclass(frozen=True)
class Block:
    """A tree of counts over the first `depth` levels of a mesh that the site's rows use."""

    spare: bytes  # for each axis, the low bits that are zero in every index: rounded data has many
    depth: int
    cells: int
    count: int  # the sum of the cells' counts
    unit: float  # what a count of one weighs
    code: Code
    weights: Floats | None = None  # of the cells, in place of their counts

    @property
    def payload_bytes(self) -> int:
        """The bytes that a budget is charged for this block."""
        extra = 0 if self.weights is None else self.weights.nbytes
        return len(self.spare) + self.code.size + extra

    @cached_property
    def content(self) -> tuple[Integers, Floats]:
        """The cells' keys and weights."""
        keys, counts = read_tree(self.code, self.cells, self.count, self.depth)
        weights = np.asarray(counts if self.weights is None else self.weights, np.float64)
        return keys, weights if self.unit == 1 else self.unit * weights

    def points(self, mesh: Mesh) -> Floats:
        """The middle of the values that each cell stands for."""
        corners = mesh.points(self.content[0], used_levels(mesh, self.spare)[: self.depth])
        return corners + self.extents(mesh) / 2

    def extents(self, mesh: Mesh) -> Floats:
        """How far apart, on each axis, two rows of one cell can be."""
        axes, bits = mesh.levels[:, used_levels(mesh, self.spare)[self.depth :]]
        return np.bincount(axes, 2.0**bits, len(mesh.step)) * np.array(mesh.step)

    def whole_keys(self, mesh: Mesh) -> Integers:
        """The keys with every level of the mesh."""
        if self.depth == mesh.depth:
            return self.content[0]
        places = key_places(used_levels(mesh, self.spare)[: self.depth])
        taken = key_places(np.arange(self.depth))
        return move_bits(self.content[0], taken, places, words_for(mesh.depth))


def coded(cells: Cells, mesh: Mesh) -> tuple[Block, ...]:
    """The cells, with every level of the mesh that they use. This process need not decode them."""
    spare, keys = without_spare_bits(cells.keys, mesh)
    depth, are_counts = len(used_levels(mesh, spare)), cells.are_counts

    def block(part: slice) -> Block:
        own_keys, weights = keys[:, part], cells.weights[part]
        counts = weights.astype(np.int64) if are_counts else np.ones(len(weights), np.int64)
        code = write_tree(own_keys.copy(), counts, depth, len(counts) * (depth + 32))
        assert code is not None
        listed = None if are_counts else weights
        made = Block(spare, depth, len(counts), int(counts.sum()), 1.0, code, listed)
        vars(made)["content"] = own_keys, weights  # where `cached_property` looks first
        return made

    return tuple(parallel_map(block, slices(len(cells.weights), _BLOCK_CELLS)))


def check_blocks(blocks: tuple[Block, ...], mesh: Mesh) -> None:
    """Decode the blocks, once their size is known to be within the limit."""
    dimensions = len(mesh.step)
    require_room_for_cells(sum(block.cells for block in blocks), dimensions)

    def check(block: Block) -> None:
        expect(
            len(block.spare) == dimensions
            and block.depth <= len(used_levels(mesh, block.spare))
            and 0 < block.cells <= block.count < 2**53
            and (block.weights is None or block.weights.shape == (block.cells,)),
            "its cells do not fit the lattice",
        )
        with np.errstate(all="ignore"):
            weights = block.content[1]
            expect(weights.min() > 0 and weights.sum() < np.inf, "its weights are not positive")

    list(parallel_map(check, blocks))


def require_room_for_cells(cells: int, dimensions: int) -> None:
    """Raise `LimitError` if this many decoded cells would not fit in one model."""
    size, advice = 8 * cells * (dimensions + 1), "set a budget, or a larger tolerance"
    limits.require("bytes of rounded rows", size, limits.MESSAGE_BYTES, advice)


def without_spare_bits(keys: Integers, mesh: Mesh) -> tuple[bytes, Integers]:
    """`Block.spare` for these keys, and the keys without those bits."""
    words, bits = key_places(np.arange(mesh.depth))
    used = np.bitwise_or.reduce(keys, axis=1)[words] >> bits & 1 == 1
    lowest = np.full(len(mesh.step), 64, np.uint8)
    np.minimum.at(lowest, mesh.levels[0, used], mesh.levels[1, used].astype(np.uint8))
    levels = used_levels(mesh, lowest.tobytes())
    if len(levels) < mesh.depth:
        places = key_places(np.arange(len(levels)))
        keys = move_bits(keys, key_places(levels), places, words_for(len(levels)))
    return lowest.tobytes(), keys


def used_levels(mesh: Mesh, spare: bytes) -> Integers:
    """The levels of the mesh that remain without the `spare` low bits of each axis."""
    axes, bits = mesh.levels
    return np.flatnonzero(bits >= np.frombuffer(spare, np.uint8)[axes])
