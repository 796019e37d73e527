"""Files, folders and patterns as a source of tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from dkde.common.columns import column_key
from dkde.common.tables.formats import format_of, open_table
from dkde.common.tables.paths import find_files, readable
from dkde.common.tables.source import Source, Table
from dkde.common.tables.table import File


@dataclass(frozen=True)
class Files(Source):
    """What some paths stand for. They are listed anew for every read."""

    paths: Sequence[str]
    folder: Path = field(default_factory=Path.cwd)  # where relative paths start

    def tables(self, header_line: int | None) -> Iterator[Table]:
        for path, part in find_files(self.paths, self.folder):
            with readable():
                file = File(path, path.stat().st_size, part, header_line)
                rows = open_table(file, format_of(path))
            yield Table(str(path), rows, _folder_columns(path, rows.names))

    def snapshot(self) -> Source:
        return self

    def split(self) -> list[Source]:
        return [
            replace(self, paths=[str(path) if part is None else f"{path}#{part}"])
            for path, part in find_files(self.paths, self.folder)
        ]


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
