"""The row of totals with which a spreadsheet may end."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

_LABEL = re.compile(r"\s*(?:grand )?(totals?|sum):?\s*", re.IGNORECASE)


def are_totals(
    last_row: Sequence[str | None],
    cells_at: Callable[[int], Iterable[str | None]],
    columns_in_use: Iterable[Iterable[float | None]],
) -> bool:
    """Whether the last row is labelled as totals, unlike the other cells of that column.

    Sum is also a surname, so one of the columns in use must then add up too.
    """
    for position, cell in enumerate(last_row):
        label = _LABEL.fullmatch(cell or "")
        if (
            label
            and sum((other or "").strip() == label[0].strip() for other in cells_at(position)) == 1
        ):
            return label[1].lower() != "sum" or any(map(_adds_up, columns_in_use))
    return False


def _adds_up(numbers: Iterable[float | None]) -> bool:
    """Whether the last number is the sum of the others, as far as rounding allows."""
    above, last = 0.0, 0.0
    for number in numbers:
        if number is not None and not math.isnan(number):
            above, last = above + last, number
    return last != 0 and math.isclose(last, above, rel_tol=0.01)
