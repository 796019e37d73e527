"""Which source the places that a user names stand for, and what their sites are called."""

import os
from collections.abc import Sequence
from pathlib import Path

from dkde.common.errors import OptionError
from dkde.common.tables.files.file_source import Files
from dkde.common.tables.files.formats import SQLITE, SUFFIXES, format_of
from dkde.common.tables.files.paths import readable, split_part
from dkde.common.tables.sources.database_url import is_database_url, refuse_password
from dkde.common.tables.sources.parts import is_query
from dkde.common.tables.sources.source import Source


def open_source(places: Sequence[str]) -> Source:
    """The source of the rows at these places. No row is read yet."""
    databases = [database for database in map(_database_at, places) if database]
    if databases and len(places) > 1:
        raise OptionError(
            "a database must be a site's only data; combine its tables in a query, with UNION ALL"
        )
    return databases[0] if databases else Files(places)


def site_names(places: Sequence[str]) -> dict[str, str]:
    """The places by site name, which is the first of these that tells them all apart.

    The stem of the file or the name of the database; the sheet or table; the whole path or URL;
    the stem with a number. A query is never part of a name.
    """
    split = list(map(_split, places))
    if len({(Path(path).resolve(), part) for path, part in split}) < len(places):
        raise OptionError("a file or table is named twice, and its rows would count twice")
    paths = [path.partition("?")[0] if is_database_url(path) else path for path, _ in split]
    stems = [Path(path).name.partition(".")[0] for path in paths]
    parts = [part if part and not is_query(part) else "" for _, part in split]
    numbered = [f"{stem}-{number}" for number, stem in enumerate(stems, 1)]
    for names in (stems, parts, paths):
        if len(set(names) - {""}) == len(places):
            return dict(zip(names, places, strict=True))
    return dict(zip(numbered, places, strict=True))


def _split(place: str) -> tuple[str, str | None]:
    """The path or URL, and what follows its #."""
    refuse_password(place)
    if is_database_url(place):
        url, _, part = place.partition("#")
        return url, part or None
    return split_part(os.path.expanduser(place), Path.cwd())  # noqa: PTH111


def _database_at(place: str) -> Source | None:
    path, part = _split(place)
    if is_database_url(path):
        from dkde.common.tables.sources.postgresql import Postgres

        return Postgres(path, part)
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    # The suffix comes first, because closing a file drops this process's SQLite locks on it.
    if (kind := SUFFIXES.get(Path(path).suffix.lower())) is None:
        with readable(), Path(path).open("rb") as file:
            kind = format_of(Path(path), file)
    if kind is not SQLITE:
        return None
    from dkde.common.tables.sources.sqlite import Sqlite

    return Sqlite(Path(path).absolute(), part)
