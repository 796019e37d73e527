"""Which files a path, folder or glob stands for, their formats, and the names of their sites."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dkde.common.errors import DataError, OptionError
from dkde.common.tables.formats import SUFFIXES

# Hidden files, the markers and unfinished parts of Spark, the locks of Excel, and notes.
_NOT_DATA = (".", "_", "~$", "readme", "license")


def find_files(paths: Sequence[str], folder: Path) -> list[tuple[Path, str | None]]:
    """The files in the order given, each once, with what follows a #."""
    files: dict[tuple[Path, str | None], tuple[Path, str | None]] = {}
    for given in paths:
        path, part = split_part(os.path.expanduser(given), folder)  # noqa: PTH111
        with readable():
            found = list(_expand(path, folder))
        if not found:
            raise DataError("no table is at the path given", path)
        for file in found:
            files.setdefault((file.resolve(), part), (file, part))
    return list(files.values())


def split_part(given: str, folder: Path) -> tuple[str, str | None]:
    """The path or pattern, and what follows a # after a table's suffix, as in book.xlsx#2024."""
    if not os.path.lexists(folder / given):
        for mark in re.finditer("#", given):
            path = given[: mark.start()]
            if Path(path).suffix.lower() in SUFFIXES or os.path.isfile(folder / path):  # noqa: PTH113
                return path, given[mark.end() :]
    return given, None


def _expand(path: str, folder: Path) -> Iterator[Path]:
    if path and (folder / path).exists():
        matches = [path]
    else:
        matches = sorted(glob.glob(path, root_dir=folder, recursive=True))  # noqa: PTH207
    for match in (folder / each for each in matches):
        if match.is_dir():
            yield from _walk(match)
        elif match.is_file():
            yield match
        else:
            raise DataError("a pipe or device cannot be read; save its rows to a file", str(match))


def _walk(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.name.lower().startswith(_NOT_DATA):
            continue
        if entry.is_dir():
            yield from _walk(entry)
        elif entry.suffix.lower() in SUFFIXES:
            yield entry


@contextmanager
def readable() -> Iterator[None]:
    """Turn the failure to open a file or folder into a `DataError`."""
    try:
        yield
    except OSError as error:
        raise DataError(f"a file cannot be opened: {error.strerror}", str(error.filename)) from None


def site_names(paths: Sequence[str]) -> dict[str, str]:
    """The paths by site name: each file's stem, or the whole paths if two stems are alike."""
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise OptionError("a file is named twice, and its rows would count twice")
    stems = [Path(path).name.partition(".")[0] for path in paths]
    are_distinct = len(set(stems) - {""}) == len(paths)
    return dict(zip(stems if are_distinct else paths, paths, strict=True))
