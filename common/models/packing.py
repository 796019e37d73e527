"""Integers and weights in few bytes, for model files."""

import math
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.errors import FormatError, expect
from dkde.common.threads import parallel_map, slices

# Values that are packed together, and read on one core.
_PIECE = 2**18
_MANTISSA_BITS = 52
_ONE = int(np.float64(1).view(np.int64))


@dataclass(frozen=True)
class PackedIntegers:
    """The differences between consecutive integers, byte plane by byte plane, deflated."""

    count: int
    pieces: tuple[bytes, ...]

    def __post_init__(self) -> None:
        expect(len(self.pieces) == -(-self.count // _PIECE), "its points are damaged")

    @classmethod
    def of(cls, values: Integers) -> Self:
        """Pack integers, which takes least where neighbours are alike."""
        return cls(len(values), tuple(_pack(values[part]) for part in slices(len(values), _PIECE)))

    def piece(self, number: int) -> Integers:
        """The integers of one piece. Raises `FormatError` if it is damaged."""
        return _unpack(self.pieces[number], min(_PIECE, self.count - number * _PIECE))

    def values(self) -> Integers:
        """All the integers."""
        return np.concatenate([np.empty(0, np.int64), *map(self.piece, range(len(self.pieces)))])


@dataclass(frozen=True)
class RoundedWeights:
    """Weights that are not negative, each rounded to a whole number of steps.

    Below `knee` a weight keeps `bits` binary digits after its first, as a short float would. Above
    it the step stays at knee · 2⁻ᵇⁱᵗˢ.
    """

    knee: float
    bits: int
    steps: PackedIntegers  # from the knee

    def __post_init__(self) -> None:
        expect(0 < self.knee < math.inf and self.bits < _MANTISSA_BITS, "its weights are damaged")

    @classmethod
    def of(cls, weights: Floats, bits: int, most_error: float = math.inf) -> Self:
        """Round each weight by at most the share 2⁻⁽ᵇⁱᵗˢ⁺¹⁾ of it, and by at most `most_error`."""
        knee = min(most_error * 2.0 ** (bits + 1), 2 * float(weights.max()))
        # Dividing by a power of two is exact.
        knee, shift = math.ldexp(0.5, math.frexp(knee)[1]), _MANTISSA_BITS - bits

        def pack(part: slice) -> bytes:
            ratios = np.abs(weights[part].astype(np.float64) / knee)
            below = (ratios.view(np.int64) - _ONE + (1 << shift - 1)) >> shift
            above = np.rint((ratios - 1) * 2.0**bits).astype(np.int64)
            return _pack(np.where(ratios < 1, below, above))

        pieces = tuple(parallel_map(pack, slices(len(weights), _PIECE)))
        return cls(knee, bits, PackedIntegers(len(weights), pieces))

    def values(self) -> Floats:
        """The weights. Raises `FormatError` if they are damaged."""
        weights, shift = np.empty(self.steps.count), _MANTISSA_BITS - self.bits

        @np.errstate(over="ignore")
        def unpack(number: int) -> None:
            steps = self.steps.piece(number)
            expect(steps.min() >= -_ONE >> shift, "its weights are damaged")
            below = ((steps << shift) + _ONE).view(np.float64)
            own = np.where(steps < 0, below, 1 + steps * 2.0**-self.bits) * self.knee
            expect(own.max() < np.inf, "its weights are damaged")
            weights[number * _PIECE :][: len(own)] = own

        list(parallel_map(unpack, range(len(self.steps.pieces))))
        return weights


def _pack(values: Integers) -> bytes:
    differences = np.diff(values, prepend=0)
    # The sign moves to the lowest bit, so that the high bytes of a small difference are zero.
    folded = (differences << 1 ^ differences >> 63).astype("<u8")
    width = max(-(-int(folded.max()).bit_length() // 8), 1)
    planes = folded.view(np.uint8).reshape(-1, 8)[:, :width].T
    # Long matches are rare here, and not searching for them is several times faster.
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    return deflater.compress(planes.tobytes()) + deflater.flush()


def _unpack(content: bytes, count: int) -> Integers:
    inflater = zlib.decompressobj()
    try:
        planes = np.frombuffer(inflater.decompress(content, 8 * count + 1), np.uint8)
    except zlib.error:
        raise FormatError("its points are damaged") from None
    width, rest = divmod(len(planes), count)
    expect(inflater.eof and 1 <= width <= 8 and not rest, "its points are damaged")
    folded = np.zeros(count, np.uint64)
    for number, plane in enumerate(planes.reshape(width, count)):
        folded |= plane.astype(np.uint64) << np.uint64(8 * number)
    halves, signs = (folded >> np.uint64(1)).view(np.int64), (folded & np.uint64(1)).view(np.int64)
    return (halves ^ -signs).cumsum()
