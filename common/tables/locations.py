"""Which source the places that a user names stand for."""

from collections.abc import Sequence

from dkde.common.tables.file_source import Files
from dkde.common.tables.source import Source


def open_source(places: Sequence[str]) -> Source:
    """The source of the rows at these places. Nothing is read yet."""
    return Files(places)
