"""Which tables a path, folder or pattern stands for.

Whatever a folder holds or a pattern matches is read, or is a known kind of side file, or is an
error. A path without wildcards is taken at its word.
"""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from dkde.common.errors import DataError
from dkde.common.tables.files.formats import SUFFIXES

_SIDE_FILE = re.compile(
    r"""
      \..* | ~\$.* | .*~                                # hidden files, locks and editors' backups
    | thumbs\.db | desktop\.ini | __macosx | lost\+found
    | (readme|licen[cs]e|notice|changelog)(\.txt|\.rst)? | .*\.md
    | .*\.(crc|md5|sha1|sha256|sha512)                  # checksums
    | .*\.(tmp|part|partial|crdownload|inprogress|_copying_)  # not yet under their final names
    | _success | _temporary | _(common_|spark_)?metadata | _(started|committed)_\w+  # Spark's
    | .*_\$folder\$
    | .*-(wal|shm|journal) | .*\.sas7bcat               # SQLite's logs and SAS's labels
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
# By name, a subfolder that such a table has, and a file in it.
_OTHER_FORMATS = {"Hudi": (".hoodie", "*"), "Iceberg": ("metadata", "*.metadata.json*")}
_WILDCARD = re.compile(r"[*?[]")
# A dot that starts no suffix, as in part.0 and export-2024.01.31.
_NO_SUFFIX = re.compile(r"(\.\d+)?")


class Found(NamedTuple):
    """A file, or the folder of a Delta table."""

    path: Path
    part: str | None  # what follows a # in the path given
    status: os.stat_result


def find_tables(paths: Sequence[str], folder: Path) -> list[Found]:
    """The tables in the order given, each once. Relative paths start at `folder`."""
    tables: dict[object, Found] = {}
    for given in paths:
        pattern, part = split_part(os.path.expanduser(given), folder)  # noqa: PTH111
        with readable():
            found = [Found(path, part, path.stat()) for path in _expand(pattern, folder)]
        if not found:
            raise DataError("no table is at the path given", pattern)
        for each in found:
            status = each.status
            if not (S_ISREG(status.st_mode) or S_ISDIR(status.st_mode)):
                problem = "a pipe or device cannot be read; save its rows to a file"
                raise DataError(problem, str(each.path))
            # Links to one file share its inode. Some network drives number every file 0.
            tables.setdefault((status.st_dev, status.st_ino or each.path.resolve(), part), each)
    _refuse_compressed_copies({str(each.path) for each in tables.values()})
    return list(tables.values())


def split_part(given: str, folder: Path) -> tuple[str, str | None]:
    """The path or pattern, and what follows a # after a table's suffix, as in book.xlsx#2024."""
    if not os.path.lexists(folder / given):
        for mark in re.finditer("#", given):
            path = given[: mark.start()]
            if Path(path).suffix.lower() in SUFFIXES or os.path.isfile(folder / path):  # noqa: PTH113
                return path, given[mark.end() :]
    return given, None


@contextmanager
def readable() -> Iterator[None]:
    """Turn the failure to open a file or folder into a `DataError`."""
    try:
        yield
    except OSError as error:
        raise DataError(f"a file cannot be opened: {error.strerror}", str(error.filename)) from None


def _expand(pattern: str, folder: Path) -> list[Path]:
    """The files that a pattern stands for, with a Delta table in place of those in its folder."""
    if not pattern:
        return []
    whole = folder / pattern
    is_literal = os.path.lexists(whole)
    start = folder / Path(pattern).anchor
    names = whole.relative_to(start).parts

    def files() -> list[Path]:
        found = _all_in(whole, whole.is_dir()) if is_literal else _matches(start, names)
        return sorted(found, key=lambda path: path.parts)

    @cache
    def delta_table_around(parts: tuple[str, ...]) -> Path | None:
        folder = Path(*parts).resolve()
        _refuse_other_table_formats(folder)
        if os.path.isdir(folder / "_delta_log"):  # noqa: PTH112
            return folder
        return delta_table_around(folder.parent.parts) if folder.parents else None

    tables: dict[Path, list[Path]] = {}
    for path in files():
        table = delta_table_around(path.parts[:-1])
        if not (table or _is_table(path, whole.name) or path == whole):
            raise DataError(
                "a file in the folder or pattern is not a table that dkde reads; move it away, "
                "or give a pattern such as *.csv",
                str(path),
            )
        tables.setdefault(table or path, []).append(path)
    for table, found in tables.items():
        # A file may have been added since the listing.
        if table not in found and not (_covers(found, table) or _covers(files(), table)):
            raise DataError(
                "a path picks out some files of a Delta table, which may hold deleted rows; "
                "give the table's folder, and choose rows by a condition",
                str(table),
            )
    return list(tables)


def _matches(path: Path, names: Sequence[str]) -> Iterator[Path]:
    """The files below `path` that match these parts of a pattern, or are in a folder that does.

    The module `glob` would pass over a folder that it may not read.
    """
    if not names:
        yield from _all_in(path, path.is_dir())
    elif not _WILDCARD.search(names[0]):
        if os.path.lexists(path / names[0]):
            yield from _matches(path / names[0], names[1:])
    elif path.is_dir():
        is_recursive = names[0] == "**"
        if is_recursive:
            yield from _matches(path, names[1:])
        for entry in _entries(path):
            if is_recursive:
                if entry.is_dir() and names[1:]:
                    yield from _matches(path / entry.name, names)
            elif fnmatch.fnmatch(entry.name, names[0]):
                yield from _matches(path / entry.name, names[1:])


def _all_in(path: Path, is_folder: bool) -> Iterator[Path]:
    if not is_folder:
        yield path
        return
    for entry in _entries(path):
        yield from _all_in(path / entry.name, entry.is_dir())


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without side files and links that lead back up to it."""
    with os.scandir(folder) as entries:
        return [
            entry
            for entry in entries
            if not _SIDE_FILE.fullmatch(entry.name)
            and not (entry.is_symlink() and folder.resolve().is_relative_to(Path(entry).resolve()))
        ]


def _is_table(path: Path, pattern: str) -> bool:
    """Whether a file has a table's suffix, or none, or the one that the pattern asks for."""
    suffix = path.suffix
    return suffix.lower() in SUFFIXES or bool(_NO_SUFFIX.fullmatch(suffix)) or suffix in pattern


def _refuse_other_table_formats(folder: Path) -> None:
    """Their files, like a Delta table's, hold rows that have been deleted."""
    for kind, (inner, pattern) in _OTHER_FORMATS.items():
        if os.path.isdir(folder / inner) and any((folder / inner).glob(pattern)):  # noqa: PTH112
            raise DataError(
                f"a folder holds an Apache {kind} table, which dkde does not read; "
                "export its rows as Parquet",
                str(folder),
            )


def _covers(paths: Iterable[Path], table: Path) -> bool:
    """Whether all of a Delta table's files of rows are among the paths."""
    own = {
        path
        for path in _all_in(table, is_folder=True)
        if path.suffix == ".parquet" and not {"_delta_log", "_change_data"} & {*path.parts}
    }
    return own <= {path.resolve() for path in paths}


def _refuse_compressed_copies(paths: set[str]) -> None:
    for path in paths:
        if f"{path}.gz" in paths:
            problem = "a file is there both plain and gzipped, so its rows would count twice"
            raise DataError(f"{problem}; remove one", path)
