"""The question that describes columns at the level `rows`, and its answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from dkde.common import limits
from dkde.common.columns import Kind
from dkde.common.errors import expect
from dkde.common.left_out import LeftOut
from dkde.common.protocol.messages import ALL, Question, common_kinds, require_room
from dkde.common.protocol.selection import Selection
from dkde.common.summaries.moments import Measure, Moments
from dkde.common.summaries.ranks import FEWEST_CELLS, MOST_CELLS, RankCells, Window
from dkde.common.summaries.summary import Summary, expect_kind


@dataclass(frozen=True)
class Tally:
    """One column's values in one class. Without any values it has only `left_out`."""

    left_out: LeftOut = field(default_factory=LeftOut)
    moments: Moments | None = None
    cells: tuple[RankCells, ...] = ()  # for each window

    def merge(self, other: "Tally") -> "Tally":
        """The tally of both sets of rows."""
        left_out = self.left_out + other.left_out
        if self.moments is None or other.moments is None:
            return replace(other if self.moments is None else self, left_out=left_out)
        cells = tuple(map(RankCells.merge, self.cells, other.cells))
        return Tally(left_out, self.moments.merge(other.moments), cells)


@dataclass(frozen=True)
class ColumnTallies(Summary):
    """One column's tallies: of each class, and under `ALL` of all rows."""

    column: str
    classes: Mapping[str, Tally]
    kinds: Mapping[str, Kind]  # by site, of those that have values
    holds_text: bool = False  # at any site

    def merge(self, other: Self) -> Self:
        classes, kinds = dict(self.classes), dict(self.kinds)
        for label, tally in other.classes.items():
            classes[label] = classes[label].merge(tally) if label in classes else tally
        limits.require("classes", len(classes) - 1, limits.CLASSES)
        for site, kind in other.kinds.items():
            places = {"one file": (kinds.get(site, kind),), "another": (kind,)}
            (kinds[site],) = common_kinds((self.column,), places)
        merged = type(self)(self.column, classes, kinds, self.holds_text or other.holds_text)
        require_room(merged.payload_bytes)
        return merged

    @property
    def payload_bytes(self) -> int:
        return sum(each.payload_bytes for tally in self.classes.values() for each in tally.cells)


@dataclass(frozen=True)
class Zoom:
    """Where to count one column's values in one class."""

    column: str
    label: str
    windows: tuple[Window, ...]


@dataclass(frozen=True)
class TallyColumns(Question):
    """Tally each column by itself, so that a row which misses one still counts for the others.

    The answer is a `ColumnTallies` under each column's name. Without `zooms`, all values of every
    class are counted in cells. With `finds_text` nothing is counted, and the answer only says which
    columns hold text.
    """

    selection: Selection
    most_cells: int  # in each window
    zooms: tuple[Zoom, ...] = ()
    finds_text: bool = False

    def __post_init__(self) -> None:
        expect(FEWEST_CELLS <= self.most_cells <= MOST_CELLS, "the number of cells is not valid")
        expect(self.selection.weights is None, "weighted rows have no ranks")
        cells = self.most_cells * sum(len(zoom.windows) for zoom in self.zooms)
        advice = "ask for fewer quantiles, columns or classes"
        limits.require("cells for quantiles", cells, limits.GRID_NODES // 4, advice)

    def windows(self, column: str, label: str = ALL) -> tuple[Window, ...]:
        """The windows in which a class's values are to be counted."""
        return self._windows.get((column, label), ()) if self.zooms else (Window(),)

    def check(self, summaries: Mapping[str, Summary]) -> None:
        for column, summary in summaries.items():
            tallies = expect_kind(summary, ColumnTallies)
            is_wanted = column == tallies.column and column in self.selection.columns
            expect(is_wanted, "it holds a column that was not asked for")
            for label, tally in tallies.classes.items():
                expect(label == ALL or self.selection.labels, "it holds an unexpected class")
                windows = () if tally.moments is None else self.windows(column, label)
                expect(len(tally.cells) == len(windows), "it counts in other windows")
                if tally.moments is not None:
                    Measure().check(tally.moments, 1)
                for cells, window in zip(tally.cells, windows, strict=True):
                    cells.check(window, self.most_cells)

    @cached_property
    def _windows(self) -> dict[tuple[str, str], tuple[Window, ...]]:
        return {(zoom.column, zoom.label): zoom.windows for zoom in self.zooms}
