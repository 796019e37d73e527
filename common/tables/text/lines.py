"""A text file's bytes, in blocks of whole lines. A line ends with CR, LF or both."""

import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dkde.common.arrays import Flags, Integers
from dkde.common.errors import DataError
from dkde.common.tables.sources.source import File

# In bytes. A longer row is damage, and holding it could exhaust the memory.
LONGEST_ROW = 2**21
# No more than that, so that a line which is too long spans several reads.
_READ_BYTES = 2**21
_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Block:
    """Whole lines of a file. Only the first can exceed `LONGEST_ROW`, and then lacks its middle."""

    data: bytes
    path: Path
    first_line: int

    @cached_property
    def line_starts(self) -> Integers:
        """The offset of each line, and then the block's length."""
        return np.concatenate(([0], np.flatnonzero(self._line_ends()) + 1))

    @cached_property
    def line_count(self) -> int:
        return int(np.count_nonzero(self._line_ends()))

    def line(self, offset: int) -> int:
        """The number of the line in which a byte is."""
        return self.first_line + int(self.line_starts.searchsorted(offset, "right")) - 1

    def after(self, offset: int) -> "Block":
        """The lines from the one that starts at this byte."""
        return Block(self.data[offset:], self.path, self.line(offset))

    def place(self, offset: int) -> str:
        """The file and line of a byte, for an error's detail."""
        return f"{self.path}, line {self.line(offset)}"

    def quote(self, offset: int) -> str:
        """The place of a byte, and some of its line from there."""
        excerpt, *_ = self.data[offset : offset + 200].splitlines() or [b""]
        return f"{self.place(offset)}: {excerpt.decode(errors='replace')!r}"

    def _line_ends(self) -> Flags:
        """Which bytes are the last of a line."""
        codes = np.frombuffer(self.data, np.uint8)
        ends = codes == ord("\n")
        if b"\r" in self.data:
            returns = codes == ord("\r")
            returns[:-1] &= ~ends[1:]
            ends |= returns
        return ends


@dataclass(frozen=True)
class Joined(Block):
    """The blocks of several files as one, whose lines are counted from 0."""

    parts: Sequence[Block] = ()

    @classmethod
    def of(cls, parts: Sequence[Block]) -> "Joined":
        """These blocks, one after the other."""
        return cls(b"".join([part.data for part in parts]), parts[0].path, 0, parts)

    def place(self, offset: int) -> str:
        line = self.line(offset)
        for part in self.parts:
            if line < part.line_count:
                break
            line -= part.line_count
        return f"{part.path}, line {part.first_line + line}"


def first_lines(file: File, count: int) -> list[bytes]:
    """Up to `count` lines with their ends, as far as the longest row would reach."""
    with _open(file) as content:
        return content.read(LONGEST_ROW).splitlines(keepends=True)[:count]


def read_blocks(file: File, start: int, line: int) -> Iterator[Block]:
    """The lines from the byte `start` on, where that `line` starts."""
    with _open(file) as content:
        content.read(start)
        rest = b""  # the start of a line
        while data := content.read(_READ_BYTES):
            if data.endswith(b"\r") and content.peek(1).startswith(b"\n"):
                data += content.read(1)
            end = data.rfind(b"\n") + 1
            end = data.rfind(b"\r", end) + 1 or end
            if end:
                block = Block(rest + memoryview(data)[:end], file.path, line)
                yield block
                rest, line = b"", line + block.line_count
            rest = (rest + data[end:])[: LONGEST_ROW + 1]
        if rest:
            yield Block(rest + b"\n", file.path, line)


@contextmanager
def _open(file: File) -> Iterator["io.BufferedReader[_Prefix] | gzip.GzipFile"]:
    try:
        with io.BufferedReader(_Prefix(file)) as stored:
            yield gzip.GzipFile(fileobj=stored) if stored.peek().startswith(_GZIP) else stored
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        problem = "a gzip file is cut off or damaged; copy it again"
        raise DataError(problem, f"{file.path}: {error}") from None
    except OSError as error:
        raise DataError(f"a file cannot be read: {error.strerror}", str(file.path)) from None


class _Prefix(io.FileIO):
    """The first `length` bytes of a file, for a buffered reader."""

    def __init__(self, file: File) -> None:
        super().__init__(file.path)
        self._left = file.length

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(memoryview(buffer)[: self._left]) or 0
        self._left -= count
        return count
