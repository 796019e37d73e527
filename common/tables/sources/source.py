"""What a format or a database must provide: tables, and a source that lists them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from dkde.common.tables.reading.column import Use
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.shard import Shard


@dataclass(frozen=True)
class Scan:
    """What to read from a file, and how."""

    columns: Mapping[str, tuple[int, Use]]  # position and use, by the name in the request
    batch_rows: int
    lenient: bool
    skip_empty: bool
    marks: Mapping[str, str] = field(default_factory=dict)  # decimal marks, as declared

    @property
    def positions(self) -> list[int]:
        """Those of the wanted columns."""
        return [position for position, _ in self.columns.values()]

    @property
    def value_positions(self) -> list[int]:
        """Those of the columns that are wanted for their numbers or times."""
        return [position for position, use in self.columns.values() if use == "values"]


@dataclass(frozen=True)
class File:
    """A file to open, and how."""

    path: Path
    length: int  # in bytes as stored. Any further ones came after the snapshot, and are not read.
    part: str | None = None  # what follows # in the path given, such as a sheet's name
    header_line: int | None = None  # of a text file, if the operator declares it


class Table(ABC):
    """One open file, or one table of a database."""

    place: str  # where it is, for the operator's log; never with a password
    names: list[str]  # of its columns
    constants: Mapping[str, str] = {}  # further columns, of one value

    @abstractmethod
    def count_rows(self, skip_empty: bool) -> int:
        """The number of rows. With `skip_empty`, lines of only delimiters do not count."""

    @abstractmethod
    def scan(self, scan: Scan) -> Iterator[RawRows]:
        """Stream the wanted columns, in the order of the table."""

    @classmethod
    def scan_together(cls, tables: Iterable[Self], scan: Scan) -> Iterator[RawRows]:
        """Stream several tables that have the same names. A format may join small ones."""
        for table in tables:
            yield from table.scan(scan)

    def row_place(self, position: int) -> str:
        """Where a row is, for an error's detail."""
        return f"{self.place}, row {position + 1}"


class Source(ABC):
    """Tables whose rows may change. It can be pickled, for Dask's workers."""

    # Whether a snapshot holds on to something, such as a transaction, until it is closed.
    must_close = False

    @abstractmethod
    def tables(self, header_line: int | None) -> Iterable[Table]:
        """The tables in order, as they are now or, in a snapshot, as they were."""

    @abstractmethod
    def snapshot(self) -> "Source":
        """A source that goes on giving the present rows. Several threads may read it at once."""

    def close(self) -> None:  # noqa: B027
        """Let go of what a snapshot holds. No read is under way, and none follows."""

    def saved(self) -> bytes | None:
        """What `restored` needs to make this snapshot again, if it can outlast the process."""
        return None

    def restored(self, saved: bytes) -> "Source | None":
        """The snapshot that was saved, or None if its rows are no longer all there."""
        return None

    def split(self) -> "list[Source]":
        """Sources that can be read apart. Together, in order, they have this one's tables."""
        return [self]


@dataclass(frozen=True)
class Transaction(Source):
    """The snapshot of a database: a table that gives the same rows until it is released."""

    table: Table
    release: Callable[[], object]

    must_close = True

    def tables(self, header_line: int | None) -> list[Table]:
        return [self.table]

    def snapshot(self) -> Source:
        return self

    def close(self) -> None:
        self.release()


class StoredShard(Shard):
    """A shard whose rows are kept in a source, so that it can be read from a snapshot."""

    @property
    @abstractmethod
    def source(self) -> Source:
        """Where the rows are kept."""

    @abstractmethod
    def reading_from(self, snapshot: Source) -> Self:
        """The same shard, with the rows of a snapshot of its source."""
