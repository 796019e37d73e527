"""Where a shard's tables are kept: in files, or in a database."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from dkde.common.tables.shard import Shard
from dkde.common.tables.table import TableFile


@dataclass(frozen=True)
class Table:
    """One of a source's tables, opened."""

    place: str  # where it is, for the operator's log; never with a password
    rows: TableFile
    constants: Mapping[str, str] = field(default_factory=dict)  # further columns, of one value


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


class StoredShard(Shard):
    """A shard whose rows are kept in a source, so that it can be read from a snapshot."""

    @property
    @abstractmethod
    def source(self) -> Source:
        """Where the rows are kept."""

    @abstractmethod
    def reading_from(self, snapshot: Source) -> Self:
        """The same shard, with the rows of a snapshot of its source."""
