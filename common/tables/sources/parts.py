"""What follows a # in a place: a workbook's sheet, a database's table, or a query."""

import re
from collections.abc import Sequence

from dkde.common.errors import DataError


def is_query(part: str | None) -> bool:
    """Whether this is SQL, and not the name of a table."""
    return bool(re.match(r"[\s(]*(select|with)[\s(*]", part or "", re.IGNORECASE))


def subquery(query: str) -> str:
    """The query in brackets, where only a statement that gives rows is valid."""
    # The line break ends any comment.
    return f"({query.rstrip().removesuffix(';')}\n)"


def quoted(name: str) -> str:
    """The name of a table or column, as SQL."""
    return '"' + name.replace('"', '""') + '"'


def choose(noun: str, wanted: str | None, names: Sequence[str], place: str) -> str:
    """The sheet or table that is wanted, which may go unsaid if there is only one.

    The names of the others go only in the error's private detail.
    """
    alike = [name for name in names if wanted is None or name.casefold() == wanted.casefold()]
    if wanted is not None and wanted in alike:
        return wanted
    if len(alike) == 1:
        return alike[0]
    if not names:
        raise DataError(f"there is no {noun} to read", place)
    detail = f"{place} has {', '.join(map(repr, names))}"
    if wanted is None:
        raise DataError(f"there are several {noun}s; add #NAME to choose one", detail)
    raise DataError(f"no {noun} has the name that follows the #", detail)
