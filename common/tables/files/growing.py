"""How much of a file is finished, while a program may still be writing it."""

import glob
import os
import time
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from stat import S_IWUSR
from typing import BinaryIO

from dkde.common.watchdog import waiting

# A file that has not changed for so long, and that no program is seen to hold open, is finished.
QUIET_SECONDS = 2.0
# The same for a file that has been seen to grow, whose writer may empty its buffer only rarely.
GROWING_SECONDS = 300.0
_POLL_SECONDS = 0.02
_BLOCK = 2**14
_GZIP_HEADER = 16 + zlib.MAX_WBITS


def whole_lines(file: BinaryIO, status: os.stat_result) -> int:
    """The bytes of a text file up to its last line end."""
    for stop in range(status.st_size, 0, -_BLOCK):
        start = file.seek(max(stop - _BLOCK, 0))
        block = file.read(stop - start)
        if (end := max(block.rfind(b"\n"), block.rfind(b"\r"))) >= 0:
            return start + end + 1
    return 0


def whole_members(file: BinaryIO, status: os.stat_result) -> int:
    """The bytes of a gzip file up to the end of its last whole member, if it is recent."""
    if _age(status) > GROWING_SECONDS:
        return status.st_size
    whole, member = file.seek(0), zlib.decompressobj(_GZIP_HEADER)
    with suppress(zlib.error):
        while block := file.read(min(_BLOCK, status.st_size - file.tell())):
            member.decompress(block)
            if member.eof:
                whole = file.seek(-len(member.unused_data), os.SEEK_CUR)
                member = zlib.decompressobj(_GZIP_HEADER)
    return whole


def whole_parquet(file: BinaryIO, status: os.stat_result) -> int:
    """The bytes of a Parquet file, or none if it lacks the footer, which is written last."""
    file.seek(max(status.st_size - 4, 4))
    return status.st_size if file.read(4) == b"PAR1" else 0


class Writers:
    """Tells which files are being written. It looks at the machine's open files only once."""

    def are_at_work(self, path: Path, status: os.stat_result, has_grown: bool) -> bool:
        """Whether more of a file is to come. If it has only just changed, wait and see."""
        if (has_grown and _age(status) < GROWING_SECONDS) or str(path.resolve()) in self._open:
            return True
        # A file server's clock may be ahead of ours.
        deadline = min(time.time() - _age(status), self._started) + QUIET_SECONDS
        while path.stat().st_size == status.st_size:
            if time.time() >= deadline:
                return False
            with waiting():
                time.sleep(_POLL_SECONDS)
        return True

    @cached_property
    def _started(self) -> float:
        return time.time()

    @cached_property
    def _open(self) -> set[str]:
        """The files that are open for writing. Only Linux shows them, and only this user's."""
        paths = set()
        for link in glob.glob("/proc/[0-9]*/fd/*"):  # noqa: PTH207
            with suppress(OSError):
                if os.lstat(link).st_mode & S_IWUSR:
                    paths.add(os.readlink(link))  # noqa: PTH115
        return paths


def _age(status: os.stat_result) -> float:
    return time.time() - status.st_mtime
