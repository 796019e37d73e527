"""A shard that gives its rows unconverted, and leaves the rest to a `Reader`."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from dkde.common.cells import Content
from dkde.common.protocol.selection import Selection
from dkde.common.tables.reading.column import Use
from dkde.common.tables.reading.conditions import is_about_text, is_equality
from dkde.common.tables.reading.conventions import Conventions
from dkde.common.tables.reading.lenient import LenientReader, Reading
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.reading.reader import Reader
from dkde.common.tables.shard import Batch, Shard


class RawShard(Shard):
    """A subclass has only to stream its columns."""

    conventions = Conventions()
    reading: Reading | None = None

    @abstractmethod
    def raw_rows(self, uses: Mapping[str, Use], lenient: bool) -> Iterator[RawRows]:
        """Stream the named columns."""

    def read(self, selection: Selection, *, lenient: bool = False) -> Iterator[Batch]:
        reader = self.reader(selection, lenient)
        return map(reader.batch, self.raw_rows(uses_of(selection), lenient))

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
            return LenientReader(selection, self.conventions, self.reading or Reading())
        return Reader(selection, self.conventions, self.whole_column)

    def whole_column(self, name: str) -> Iterator[RawRows]:
        """A column of the table of which this is a part. Any cell may prove a date's order."""
        return self.raw_rows({name: "values"}, lenient=False)


def uses_of(selection: Selection) -> dict[str, Use]:
    """What each column of a selection is wanted for."""
    uses: dict[str, Use] = dict.fromkeys(selection.used_columns, "values")
    for condition in sorted(selection.where, key=is_about_text):
        if is_about_text(condition):
            uses[condition.column] = "text"
        elif is_equality(condition):
            uses[condition.column] = "equality"
    for label in selection.label_columns:
        uses[label] = "text"
    return uses
