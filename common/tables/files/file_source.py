"""Files, folders and patterns as a source of tables."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR
from typing import Protocol

from dkde.common.errors import DataError
from dkde.common.tables.files.file_version import FileVersion
from dkde.common.tables.files.growing import Writers
from dkde.common.tables.files.paths import Found, find_tables, readable
from dkde.common.tables.sources.source import Source, Table


class _Version(Protocol):
    """A file or a Delta table as it was at one moment."""

    @property
    def found(self) -> Found: ...

    @property
    def mark(self) -> tuple[int, ...]: ...

    def table(self, header_line: int | None) -> Table: ...


class Files(Source):
    """What some paths stand for. They are listed anew each time, and only changed files opened."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths, self._folder = paths, Path.cwd()
        self._latest: dict[str, FileVersion] = {}  # as of the last listing

    def tables(self, header_line: int | None) -> Iterator[Table]:
        return self.snapshot().tables(header_line)

    def snapshot(self) -> "FileSnapshot":
        versions: list[_Version] = []
        earlier, latest, writers = self._latest, {}, Writers()
        with readable():
            for key, found in self._list().items():
                if S_ISDIR(found.status.st_mode):
                    from dkde.common.tables.files.delta import DeltaVersion

                    versions.append(DeltaVersion.now(found))
                    continue
                is_new = bool(earlier) and key not in earlier
                latest[key] = version = FileVersion.now(found, earlier.get(key), writers, is_new)
                if not version.is_pending:
                    versions.append(version)
        self._latest = latest
        if not versions:
            problem = "a file is still being written; try again when it is finished"
            raise DataError(problem, ", ".join(self._paths))
        return FileSnapshot(versions)

    def restored(self, saved: bytes) -> Source | None:
        # A file that the paths no longer stand for must not be served, though it is still there.
        present, versions = self._list(), []
        with readable():
            for key, *mark in json.loads(zlib.decompress(saved)):
                version = self._restore(key, present[key], tuple(mark)) if key in present else None
                if version is None:
                    return None
                versions.append(version)
        return FileSnapshot(versions)

    def split(self) -> list[Source]:
        return self.snapshot().split()

    def _list(self) -> dict[str, Found]:
        return {_key(found): found for found in find_tables(self._paths, self._folder)}

    def _restore(self, key: str, found: Found, mark: tuple[int, ...]) -> _Version | None:
        if S_ISDIR(found.status.st_mode):
            from dkde.common.tables.files.delta import DeltaVersion

            return DeltaVersion.restored(found, mark)
        return FileVersion.restored(found, self._latest.get(key), mark)


@dataclass(frozen=True)
class FileSnapshot(Source):
    """Some files, each up to the length that it had."""

    versions: Sequence[_Version]

    def tables(self, header_line: int | None) -> Iterator[Table]:
        return (version.table(header_line) for version in self.versions)

    def snapshot(self) -> Source:
        return self

    def saved(self) -> bytes:
        marks = [(_key(version.found), *version.mark) for version in self.versions]
        return zlib.compress(json.dumps(marks).encode(), level=1)

    def split(self) -> list[Source]:
        return [FileSnapshot([version]) for version in self.versions]


def _key(found: Found) -> str:
    end = "/" if S_ISDIR(found.status.st_mode) else ""
    return f"{found.path}{end}" if found.part is None else f"{found.path}#{found.part}"
