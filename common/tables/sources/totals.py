"""The row of totals with which a spreadsheet may end."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from operator import countOf

_LABEL = re.compile(r"(?:grand )?(totals?|sum):?")


def are_totals(
    last_row: Sequence[str | None],
    cells_at: Callable[[int], Iterable[str | None]],
    columns_in_use: Iterable[Iterable[float | None]],
) -> bool:
    """Whether the last row is labelled as totals, unlike the other cells of that column.

    Sum is also a surname, so one of the columns in use must then add up too.
    """
    for position, cell in enumerate(last_row):
        label = _LABEL.fullmatch(_plain(cell))
        if label and countOf(map(_plain, cells_at(position)), label[0]) == 1:
            return label[1] != "sum" or any(map(_adds_up, columns_in_use))
    return False


def _plain(cell: str | None) -> str:
    return (cell or "").strip().casefold()


def _adds_up(numbers: Iterable[float | None]) -> bool:
    """Whether the last number is the sum of the others, as far as rounding allows."""
    above, last = 0.0, 0.0
    for number in numbers:
        if number is not None and not math.isnan(number):
            above, last = above + last, number
    return last != 0 and math.isclose(last, above, rel_tol=0.01)
