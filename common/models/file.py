"""The `.dkde` file: a header, the metadata and the weighted points, each with a checksum.

docs/design.md has the layout.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from dkde.common import limits, memory
from dkde.common.errors import Error, FormatError, StorageError, expect
from dkde.common.models.metadata import ModelMetadata
from dkde.common.protocol import wire

if TYPE_CHECKING:
    from dkde.common.models.fitted import FittedModel

SUFFIX = ".dkde"
# Format 2 adds packed points. A model without any is written in format 1, which 0.1.0 opens.
FORMAT_VERSION = 2

# As in PNG, the first bytes show a transfer in text mode.
_MAGIC = b"\x89DKDE\r\n\x1a"
# The magic and the version, then each section's length and CRC-32.
_HEADER = struct.Struct("<8sIQIQI")
_BLOCK_BYTES = 2**20


def dumps(fitted: "FittedModel") -> bytes:
    """The contents of a model's file."""
    limits.require("bytes of model", fitted.plain_bytes, limits.MESSAGE_BYTES)
    fitted = fitted.stored()
    version = 1 if all(each.is_plain for each in fitted.points.values()) else FORMAT_VERSION
    with memory.reserved(wire.COPIES * memory.held_by(fitted.points), "store the model"):
        metadata, body = wire.encode(fitted.metadata), wire.to_message(fitted)
        body.ClearField("metadata")
        points = body.SerializeToString(deterministic=True)
        limits.require("bytes of model", len(metadata) + len(points), limits.MESSAGE_BYTES)
        sections = (len(metadata), zlib.crc32(metadata), len(points), zlib.crc32(points))
        return b"".join((_HEADER.pack(_MAGIC, version, *sections), metadata, points))


def loads(content: bytes, source: str) -> "FittedModel":
    """The model in a file's contents. `source` names the file in errors."""
    from dkde.common.models.fitted import FittedModel

    try:
        metadata_size, metadata_sum, _, checksum = _read_header(content, len(content))
        sections = memoryview(content)[_HEADER.size :]
        metadata = _verified(sections[:metadata_size], metadata_sum)
        body = wire.parse(FittedModel, _verified(sections[metadata_size:], checksum))
        body.metadata.CopyFrom(wire.parse(ModelMetadata, metadata))
        fitted = wire.from_message(FittedModel, body)
        limits.require("bytes of model", fitted.plain_bytes, limits.MESSAGE_BYTES)
        return fitted
    except Error as error:
        raise FormatError(f"cannot open {source}: {error}") from None


def read(path: Path, source: str | None = None) -> "FittedModel":
    """The model in a file. `source` names it in errors, in place of its path."""
    # This refuses another kind of file, or one past the limit, before all of it is read.
    source = source or str(path)
    read_metadata(path, source)
    with memory.reserved(wire.COPIES * path.stat().st_size, f"open {source}"):
        return loads(_read_bytes(path), source)


def read_metadata(path: Path, source: str | None = None) -> ModelMetadata:
    """Read only what describes a model, not its points."""
    header = _read_bytes(path, _HEADER.size)
    try:
        size, checksum, _, _ = _read_header(header, path.stat().st_size)
        content = memoryview(_read_bytes(path, _HEADER.size + size))[_HEADER.size :]
        return wire.decode(ModelMetadata, _verified(content, checksum))
    except Error as error:
        raise FormatError(f"cannot open {source or path}: {error}") from None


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


def _read_bytes(path: Path, size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise StorageError(f"cannot open {path}: {error.strerror}") from None


def _read_header(start: bytes, file_size: int) -> list[int]:
    if not _MAGIC.startswith(start[: len(_MAGIC)]):
        raise FormatError("it is not a dkde model")
    if len(start) < _HEADER.size:
        raise FormatError("the file is cut off")
    _, version, *sections = _HEADER.unpack_from(start)
    if version > FORMAT_VERSION:
        raise FormatError(f"it has format {version}, from a newer dkde; upgrade to open it")
    size = sections[0] + sections[2]
    if file_size < _HEADER.size + size:
        raise FormatError("the file is cut off")
    if file_size > _HEADER.size + size or version < 1:
        raise FormatError("the file is damaged")
    limits.require("bytes of model", size, limits.MESSAGE_BYTES)
    return sections


def _verified(section: memoryview, checksum: int) -> memoryview:
    if zlib.crc32(section) != checksum:
        raise FormatError("the file is damaged (its checksum is wrong)")
    return section
