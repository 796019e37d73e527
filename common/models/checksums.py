"""Checking a whole model file, in little memory and without decoding its points."""

import os
import zlib
from typing import BinaryIO

from dkde.common.errors import Error, FormatError, expect
from dkde.common.models.file import _HEADER, _read_header, _verified
from dkde.common.models.metadata import ModelMetadata
from dkde.common.protocol import wire

_BLOCK_BYTES = 2**20


def verify(stream: BinaryIO, source: str) -> ModelMetadata:
    """The metadata of a model whose file is sound. `source` names the file in errors."""
    file_size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    try:
        size, metadata_sum, _, points_sum = _read_header(stream.read(_HEADER.size), file_size)
        metadata = _verified(memoryview(stream.read(size)), metadata_sum)
        checksum = 0
        while block := stream.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
        expect(checksum == points_sum, "the file is damaged (its checksum is wrong)")
        return wire.decode(ModelMetadata, metadata)
    except Error as error:
        raise FormatError(f"cannot open {source}: {error}") from None
