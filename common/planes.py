"""Integers as byte planes: the lowest byte of each, then the next, and so on."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from dkde.common.arrays import Integers
from dkde.common.errors import FormatError, expect

# Low planes are often noise, and not worth deflating: of so many bytes, this share is distinct.
_TRIAL_BYTES, _NOISE_SHARE = 96, 0.7


@dataclass(frozen=True)
class Planes:
    """Each plane is deflated if that makes it shorter. Leading planes of zeros are left out."""

    count: int
    planes: tuple[bytes, ...]

    @classmethod
    def of(cls, values: Integers) -> Self:
        """Pack integers, which takes least if they are small and not negative."""
        unsigned = np.ascontiguousarray(values, "<i8").view("<u8")
        width = -(-int(unsigned.max(initial=0)).bit_length() // 8)
        planes = unsigned.view(np.uint8).reshape(-1, 8).T[:width]
        return cls(len(values), tuple(_shortest(plane.tobytes()) for plane in planes))

    @property
    def size(self) -> int:
        """The length in bytes."""
        return sum(map(len, self.planes))

    def values(self, most: int) -> Integers:
        """The integers. Raises `FormatError` if they are damaged, or more than `most`."""
        expect(self.count <= most and len(self.planes) <= 8, "its numbers are damaged")
        values = np.zeros(self.count, "<i8")
        for target, plane in zip(values.view(np.uint8).reshape(-1, 8).T, self.planes, strict=False):
            if len(plane) != self.count:
                plane = _inflated(plane, self.count)
            target[:] = np.frombuffer(plane, np.uint8)
        return values


def _shortest(plane: bytes) -> bytes:
    trial = plane[:: len(plane) // _TRIAL_BYTES + 1]
    if len(set(trial)) > _NOISE_SHARE * len(trial):
        return plane
    # Long matches are rare here, and not searching for them is several times faster.
    deflater = zlib.compressobj(wbits=-9, memLevel=6, strategy=zlib.Z_RLE)
    deflated = deflater.compress(plane) + deflater.flush()
    return deflated if len(deflated) < len(plane) else plane


def _inflated(content: bytes, count: int) -> bytes:
    try:
        plane = zlib.decompressobj(wbits=-9).decompress(content, count + 1)
    except zlib.error:
        raise FormatError("its numbers are damaged") from None
    expect(len(plane) == count, "its numbers are damaged")
    return plane
