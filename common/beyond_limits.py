"""Counts of the values that lie beyond a detection limit."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class BeyondLimit:
    """The values of one column that are known only to lie below a limit, or only above one."""

    column: str
    is_above: bool
    rows: int
    limit: float  # the innermost, if there are several
    # The least and the greatest of the places at which they were put.
    low: float
    high: float

    def __str__(self) -> str:
        side, inside = ("above", "below") if self.is_above else ("below", "above")
        return (
            f"{self.rows:,} values of column {self.column!r} are known only to be {side} a limit "
            f"of {self.limit:g} and were spread evenly from {self.low:.6g} to {self.high:.6g}; "
            f"quantiles {inside} the limit hold, but the shape {side} it, the mean and the "
            "deviation rest on that choice"
        )


def merged(counts: Iterable[BeyondLimit]) -> tuple[BeyondLimit, ...]:
    """One count for each column and side."""
    groups: dict[tuple[str, bool], list[BeyondLimit]] = {}
    for each in counts:
        groups.setdefault((each.column, each.is_above), []).append(each)
    return tuple(
        BeyondLimit(
            column,
            is_above,
            sum(each.rows for each in group),
            (min if is_above else max)(each.limit for each in group),
            min(each.low for each in group),
            max(each.high for each in group),
        )
        for (column, is_above), group in sorted(groups.items())
    )
