"""The ranges and classes that a site's operator publishes, and the checks that they allow."""

from collections.abc import Iterable
from dataclasses import dataclass

from dkde.common.axes import Axis, Interval
from dkde.common.cells import Content, plural, read_cell
from dkde.common.columns import FAMILIES, class_name, column_key
from dkde.common.errors import RefusedError
from dkde.common.labels import folded, split_key
from dkde.common.protocol.selection import Selection


@dataclass(frozen=True)
class Published:
    """What anyone may know of one column: its range, its classes, or both."""

    column: str
    range: Interval | None = None
    classes: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [", ".join(self.classes)] if self.classes else []
        if span := self.range:
            axis = Axis(self.column, span.kind)
            ends = (
                axis.format(x) if axis.holds_times else f"{x:.15g}" for x in (span.low, span.high)
            )
            parts.insert(0, " to ".join(ends))
        return f"{self.column}: {'; '.join(parts)}"


def about(column: str, published: Iterable[Published]) -> list[Published]:
    """The entries for one column."""
    return [each for each in published if column_key(each.column) == column_key(column)]


def require_published(selection: Selection, published: Iterable[Published]) -> None:
    """Refuse a class that is not published, or a value of another kind than a published range."""
    for each in published:
        if each.range:
            require_kind(selection, each.column, FAMILIES[each.range.kind])
        for name in _classes_named(selection, column_key(each.column)) if each.classes else ():
            if folded(name) not in map(folded, each.classes):
                raise RefusedError(
                    f"column {each.column!r} has no class {name!r}, only {', '.join(each.classes)}"
                )


def require_kind(selection: Selection, column: str, holds: Content) -> None:
    """Refuse a range or a condition that no value of a column which `holds` this could meet."""
    key, problem = column_key(column), f"does not suit column {column!r}, of {plural(holds)}"
    for name, span in selection.ranges.items():
        if column_key(name) == key and FAMILIES[span.kind] != holds:
            raise RefusedError(f"the range {problem}")
    for condition in selection.where if holds != "text" else ():
        content = read_cell(condition.value, ".")[0]
        if column_key(condition.column) == key and FAMILIES.get(content) != holds:  # type: ignore[arg-type]
            raise RefusedError(f"the condition {str(condition)!r} {problem}")


def _classes_named(selection: Selection, key: str) -> list[str]:
    """The values of one column that a selection's classes and conditions name."""
    labels = selection.labels
    names = [
        name
        for each in selection.classes
        for label, name in zip(labels, split_key(each, len(labels)), strict=False)
        if column_key(label) == key
    ]
    equalities = [each for each in selection.where if each.comparison in ("=", "!=")]
    return names + [class_name(each.value) for each in equalities if column_key(each.column) == key]
