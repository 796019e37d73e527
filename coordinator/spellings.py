"""Choosing one spelling for a class that the rows spell in several ways.

Sites answer the first round by exact spelling. If two differ only in case or Unicode form, the
rounds start again with a selection that names the commonest, to which the sites then map the rest.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from dkde.common.errors import expect
from dkde.common.labels import commonest_spellings
from dkde.common.protocol.selection import Selection

_MOST_NAMED = 3


class Respelt(Exception):
    """The rounds must start again with this selection."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection


def require_one_spelling(selection: Selection, rows: Iterable[tuple[str, int]]) -> None:
    """Raise `Respelt` if these classes, given with their rows, spell a value in several ways."""
    if not selection.label or selection.classes:
        return
    counts = Counter[str]()
    for key, count in sorted(rows):
        counts[selection.without_site(key)] += count
    spelt = commonest_spellings(counts, len(selection.label_columns))
    if chosen := sorted({new for old, new in spelt.items() if new != old}):
        expect(not selection.spellings, "the sites' labels have changed since they were counted")
        raise Respelt(replace(selection, spellings=tuple(chosen)))


def spelling_notes(selection: Selection) -> Iterator[str]:
    """A note that names the classes whose spellings were joined, if there are any."""
    if selection.spellings:
        named = ", ".join(map(repr, selection.spellings[:_MOST_NAMED]))
        more = len(selection.spellings) - _MOST_NAMED
        yield (
            "labels that differ only in case or Unicode form are one class, in the commonest "
            f"spelling: {named}{f' and {more:,} more' if more > 0 else ''}"
        )
