"""A file as it was at one moment. It can be read again for as long as it is only appended to."""

import logging
import os
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self
from urllib.parse import unquote

from dkde.common.columns import column_key
from dkde.common.errors import DataError
from dkde.common.tables.files.formats import GZIP, TEXT, Format, format_of, open_table
from dkde.common.tables.files.growing import Writers
from dkde.common.tables.files.paths import Found, readable
from dkde.common.tables.sources.source import File, Table

log = logging.getLogger(__name__)

# The bytes before a file's old end that show whether it was rewritten. A change further up is left
# to the rows' fingerprint.
_TAIL_BYTES = 256
# A file's times are only so fine, and a second change within one tick would not show in them.
_TICK_SECONDS = 0.05


@dataclass(frozen=True)
class FileVersion:
    """The first `length` bytes of a file, which are all that was finished."""

    found: Found
    format: Format
    length: int
    checksum: int  # of the last of those bytes
    has_grown: bool = False  # in a way that shows that its writer ends each line
    is_pending: bool = False  # whether it is being written, and none of it can be read yet
    taken: float = field(default_factory=time.time)
    _opened: dict[int | None, Table] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def now(cls, found: Found, earlier: Self | None, writers: Writers, is_new: bool) -> Self:
        """The file as it is, given how it was when last seen, or that it was not there."""
        size = found.status.st_size
        if earlier and 0 < earlier.length == size and earlier._is_untouched(found):
            return earlier
        with found.path.open("rb", buffering=0) as file:
            kind = format_of(found.path, file)
            is_appended = earlier is not None and earlier._is_start_of(file, kind)
            has_grown = bool(earlier and is_appended and earlier._shows_growth(file, size))
            has_grown |= is_new and not size
            length = kind.whole_bytes(file, found.status) if kind.whole_bytes else size
            if 0 < length == size or not writers.are_at_work(found.path, found.status, has_grown):
                return cls(found, kind, size, _checksum(file, size), has_grown)
            if earlier and not is_appended:
                problem = "a file is being written anew; try again when it is finished"
                raise DataError(problem, str(found.path))
            level = logging.INFO if has_grown else logging.WARNING
            log.log(level, "left out the end of %s, which is still being written", found.path)
            return cls(found, kind, length, _checksum(file, length), has_grown, not length)

    @classmethod
    def restored(cls, found: Found, latest: Self | None, mark: tuple[int, ...]) -> Self | None:
        """The version that has this `mark`, unless the file has changed by more than growing."""
        if latest and latest.mark == mark and latest._is_untouched(found):
            return latest
        length, checksum = mark
        with found.path.open("rb", buffering=0) as file:
            kind = format_of(found.path, file)
            is_there = _starts_with(file, kind, length, checksum)
        return cls(found, kind, length, checksum) if is_there else None

    @property
    def mark(self) -> tuple[int, ...]:
        """What tells this version from others."""
        return self.length, self.checksum

    def table(self, header_line: int | None) -> Table:
        """The file, opened."""
        if header_line not in self._opened:
            path, part, _ = self.found
            with readable():
                table = open_table(File(path, self.length, part, header_line), self.format)
            table.constants = _folder_columns(path, table.names)
            self._opened[header_line] = table
        return self._opened[header_line]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_opened": {}}

    def _is_untouched(self, found: Found) -> bool:
        old, new = self.found.status, found.status
        return _stamp(old) == _stamp(new) and abs(self.taken - old.st_mtime) > _TICK_SECONDS

    def _is_start_of(self, file: BinaryIO, kind: Format) -> bool:
        """True also if a last line that was taken for finished has since been continued."""
        if kind is TEXT:
            return _checksum(file, self.length) == self.checksum
        return _starts_with(file, kind, *self.mark)

    def _shows_growth(self, file: BinaryIO, size: int) -> bool:
        """False for a file that is saved again and again without a last line end."""
        if size == self.found.status.st_size:
            return self.has_grown
        if self.length == 0 or self.format is not TEXT:
            return True
        file.seek(self.length - 1)
        last, following = file.read(1), file.read(1)
        return last in b"\r\n" or following not in b"\r\n"


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _checksum(file: BinaryIO, length: int) -> int:
    start = file.seek(max(length - _TAIL_BYTES, 0))
    return zlib.crc32(file.read(length - start))


def _starts_with(file: BinaryIO, kind: Format, length: int, checksum: int) -> bool:
    """Whether a file still has an earlier version's bytes, with at most further rows after them."""
    if _checksum(file, length) != checksum:
        return False
    file.seek(max(length - 1, 0))
    last, following = file.read(1), file.read(1)
    if not (length and following):
        return True
    return kind is GZIP or (kind is TEXT and (last in b"\r\n" or following in b"\r\n"))


def _folder_columns(path: Path, names: Sequence[str]) -> dict[str, str]:
    """The columns that a partitioned data set keeps only in the names of its folders."""
    columns = {}
    for folder in path.parts[-2::-1]:
        name, equals, value = map(unquote, folder.partition("="))
        if not (name and equals):
            break
        if column_key(name) not in map(column_key, names):
            columns[name] = "" if value == "__HIVE_DEFAULT_PARTITION__" else value
    return dict(reversed(columns.items()))
