"""What a shard needs of one file, whatever its format, and how raw rows become batches."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, Self

from dkde.common.cells import Content
from dkde.common.protocol.selection import Selection
from dkde.common.tables.conventions import Conventions
from dkde.common.tables.lenient import LenientReader
from dkde.common.tables.reader import RawRows, Reader, is_about_text
from dkde.common.tables.shard import Batch, Shard

# What a column is wanted for: its numbers or times, its text, or a test for equality with a
# number, which needs the text only if the column has any.
Use = Literal["values", "text", "equality"]


@dataclass(frozen=True)
class Scan:
    """What to read from a file, and how."""

    columns: Mapping[str, tuple[int, Use]]  # position and use, by the name in the request
    batch_rows: int
    lenient: bool
    skip_empty: bool
    marks: Mapping[str, str | None] = field(default_factory=dict)  # decimal marks, as declared


@dataclass(frozen=True)
class File:
    """A file to open, and how."""

    path: Path
    length: int  # in bytes as stored. Any further ones came after the snapshot, and are not read.
    part: str | None = None  # what follows # in the path given, such as a sheet's name
    header_line: int | None = None  # of a text file, if the operator declares it


class TableFile(Protocol):
    """One open file or table of a database, whose columns have these `names`."""

    names: list[str]
    usual_mark: str = "."  # the decimal mark that its format suggests

    def count_rows(self, skip_empty: bool) -> int:
        """The number of rows. With `skip_empty`, lines of only delimiters do not count."""

    def scan(self, scan: Scan) -> Iterator[RawRows]:
        """Stream the wanted columns, in the order of the file."""

    @classmethod
    def scan_together(cls, tables: Iterable[Self], scan: Scan) -> Iterator[RawRows]:
        """Stream several tables that have the same names. A format may join small ones."""
        for table in tables:
            yield from table.scan(scan)


class RawShard(Shard):
    """A shard that gives its rows unconverted, and leaves the rest to a `Reader`."""

    conventions = Conventions()

    @abstractmethod
    def raw_rows(self, uses: Mapping[str, Use], lenient: bool) -> Iterator[RawRows]:
        """Stream the named columns."""

    def read(self, selection: Selection, *, lenient: bool = False) -> Iterator[Batch]:
        return map(
            self.reader(selection, lenient).batch, self.raw_rows(uses_of(selection), lenient)
        )

    def columns_of_text(self, names: Sequence[str]) -> set[str]:
        contents: dict[str, Content] = dict.fromkeys(names)
        for rows in self.raw_rows(dict.fromkeys(names, "values"), lenient=False):
            contents = {name: contents[name] or rows.columns[name].content for name in names}
            if all(contents.values()):
                break
        return {name for name in names if contents[name] == "text"}

    def reader(self, selection: Selection, lenient: bool) -> Reader:
        """What converts the rows of one pass."""
        if lenient:
            return LenientReader(selection, self.conventions, self.text_columns)
        return Reader(
            selection, self.conventions, lambda name: self.whole().raw_rows({name: "values"}, False)
        )

    def whole(self) -> "RawShard":
        """The table of which this shard is a part. Any of its cells may prove an order of dates."""
        return self

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The columns that are declared to hold names, even where those look like numbers."""
        return ()


def uses_of(selection: Selection) -> dict[str, Use]:
    """What each column of a selection is wanted for."""
    uses: dict[str, Use] = dict.fromkeys(selection.used_columns, "values")
    for condition in sorted(selection.where, key=is_about_text):
        if is_about_text(condition):
            uses[condition.column] = "text"
        elif condition.comparison in ("=", "!="):
            uses[condition.column] = "equality"
    for label in selection.label_columns:
        uses[label] = "text"
    return uses
