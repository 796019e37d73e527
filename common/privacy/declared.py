"""What a fit must declare when the sites will not say where their rows lie."""

import math

from dkde.common.axes import Interval
from dkde.common.cells import is_missing, read_cell
from dkde.common.errors import RefusedError
from dkde.common.labels import folded
from dkde.common.protocol.messages import ALL
from dkde.common.protocol.selection import Selection

# Within these, a range's width can be squared and inverted.
_NARROWEST, _FARTHEST = 1e-100, 1e100


def declared_classes(selection: Selection) -> tuple[str, ...]:
    """The distinct classes that a selection declares, or just `ALL` if it has no label."""
    return tuple(dict.fromkeys(selection.classes)) if selection.label else (ALL,)


def require_declared(selection: Selection, terms: str) -> None:
    """Refuse a selection that weights rows, or lacks its ranges or classes.

    `terms` says what the site does accept, and ends the message.
    """
    if obstacle := _obstacle(selection):
        raise RefusedError(f"{obstacle}; {terms}")


def range_problem(column: str, span: Interval) -> str | None:
    """Why no grid can be laid over this declared range, or None if one can."""
    if max(-span.low, span.high) > _FARTHEST or span.high - span.low < _NARROWEST:
        return f"the range of {column!r} is too far out or too narrow"
    return None


def _obstacle(selection: Selection) -> str | None:
    if selection.by_site:
        return "it refuses --by-site, which would show its own rows apart from the others'"
    for condition in selection.where:
        content, value = read_cell(condition.value, ".")
        if is_missing(condition.value) or (content not in ("text", None) and math.isnan(value)):
            return f"no row could meet the condition {str(condition)!r}"
    if selection.weights is not None:
        return "it refuses --weights"
    if selection.counts is not None:
        return "it refuses --counts"
    for column in selection.columns:
        span = selection.ranges.get(column)
        if span is None:
            return f"it needs --range {column}=LOW:HIGH"
        if problem := range_problem(column, span):
            return problem
    if selection.label is not None and not (selection.classes and all(selection.classes)):
        return f"it needs --classes, with the values of {', '.join(map(repr, selection.labels))}"
    # Their counts would show how rows spell a class, and a rare spelling could single one out.
    if len(set(map(folded, selection.classes))) < len(set(selection.classes)):
        return "it refuses classes that differ only in case or Unicode form"
    return None
