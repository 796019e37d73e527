"""Whether a column of a text file has decimal points or decimal commas.

A cell such as 1,5 or 0.25 proves the mark of its column. Where all are like 1,234, the other
columns and the delimiter must agree on one.
"""

import re
from collections.abc import Iterable, Sequence

from dkde.common.cells import decimal_marks
from dkde.common.tables.text.layout import NO_DELIMITER

# A number that has a point or a comma. Arrow uses this pattern too.
PUNCTUATED = re.compile(r"^[^A-Za-z:]*([0-9][.,]|[.,][0-9])[-+0-9eE ]*$")
_USUAL = {",": ".", NO_DELIMITER: ".", ";": ","}  # by delimiter


class DecimalMarks:
    """What the first cells of each of a file's `columns` show."""

    def __init__(self, delimiter: str, columns: Sequence[Sequence[str]]) -> None:
        self.usual = _USUAL.get(delimiter)
        proofs = [_first_proof(_punctuated(cells)) for cells in columns]
        self._proven = set(filter(None, proofs))
        self.by_position = {
            position: proofs[position] or self.settle(cells)
            for position, cells in enumerate(columns)
        }

    def settle(self, cells: Sequence[str]) -> str | None:
        """The mark that some cells of a column prove, or else that the file suggests."""
        numbers = list(_punctuated(cells))
        if not numbers:
            return None
        if proof := _first_proof(numbers):
            return proof
        marks = self._proven.copy()
        if self.usual and self.usual in "".join(numbers):
            marks.add(self.usual)
        return marks.pop() if len(marks) == 1 else None


def _punctuated(cells: Sequence[str]) -> Iterable[str]:
    joined = "".join(cells)
    return filter(PUNCTUATED.match, cells) if "." in joined or "," in joined else ()


def _first_proof(numbers: Iterable[str]) -> str | None:
    """The mark of the first cell that proves one. A cell with the other is an error."""
    return next((mark for cell in numbers for mark in decimal_marks([cell])), None)
