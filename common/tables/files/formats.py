"""The formats of files. A new one needs a `Table`, and an entry in `FORMATS`."""

import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from dkde.common.errors import DataError
from dkde.common.tables.files.growing import whole_lines, whole_members, whole_parquet
from dkde.common.tables.sources.source import File, Table


@dataclass(frozen=True)
class Format:
    """How to recognise a kind of file, and what reads it."""

    # As module:name within `tables`. It is imported when needed, and called with a `File`.
    opener: str
    suffixes: tuple[str, ...] = ()
    magic: tuple[bytes, ...] = ()  # the first bytes, which count for more than the suffix
    has_parts: bool = False  # whether a file may hold several tables, of which `#` chooses one
    # How many bytes of a file can be read before its writer has finished, if it shows that.
    whole_bytes: Callable[[BinaryIO, os.stat_result], int] | None = None


# Many programs export text as .xls. A real workbook is known by its first bytes.
TEXT = Format(
    "text.delimited:DelimitedTable",
    (".csv", ".tsv", ".tab", ".txt", ".xls"),
    whole_bytes=whole_lines,
)
GZIP = Format("text.delimited:DelimitedTable", (".gz",), (b"\x1f\x8b",), whole_bytes=whole_members)
PARQUET = Format(
    "sources.parquet:ParquetTable",
    (".parquet", ".parq", ".pq"),
    (b"PAR1",),
    whole_bytes=whole_parquet,
)
SQLITE = Format(
    "files.formats:_refuse_database",
    (".db", ".db3", ".sqlite", ".sqlite3"),
    (b"SQLite format 3\0",),
    has_parts=True,
)
FORMATS = (
    TEXT,
    GZIP,
    PARQUET,
    SQLITE,
    Format(
        "sources.excel:ExcelTable",
        (".xlsx", ".xlsm", ".xlsb", ".ods"),
        (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"),
        has_parts=True,
    ),
    Format("sources.readstat:open_stata", (".dta",), (b"<stata_dta>",)),
    Format("sources.readstat:open_spss", (".sav", ".zsav"), (b"$FL2@(#)", b"$FL3@(#)")),
    Format("sources.readstat:open_sas", (".sas7bdat",)),
    Format("sources.readstat:open_sas_transport", (".xpt",), (b"HEADER RECORD*******LIB",)),
)
SUFFIXES = {suffix: each for each in FORMATS for suffix in each.suffixes}
_MAGIC_BYTES = 64


def format_of(path: Path, file: BinaryIO) -> Format:
    """The format that a file's first bytes show, or else its suffix. Any other file is text."""
    start = file.read(_MAGIC_BYTES)
    by_suffix = SUFFIXES.get(path.suffix.lower(), TEXT)
    return next((each for each in FORMATS if start.startswith(each.magic)), by_suffix)


def open_table(file: File, kind: Format) -> Table:
    """Open a file in that format."""
    if file.part is not None and not kind.has_parts:
        raise DataError("a file holds only one table, so nothing can follow a #", str(file.path))
    return pkgutil.resolve_name(f"dkde.common.tables.{kind.opener}")(file)


def _refuse_database(file: File) -> Table:
    raise DataError(
        "a SQLite database is among the files of a folder or pattern; name it on its own",
        str(file.path),
    )
