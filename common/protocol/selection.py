"""Which rows and columns a request is about."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from dkde.common import limits
from dkde.common.arrays import Floats
from dkde.common.axes import Axis, Interval, corners
from dkde.common.columns import Kind, class_name, column_key
from dkde.common.declarations import by_column, interval, names, option, read_options, require
from dkde.common.errors import OptionError
from dkde.common.labels import class_key, commonest_spellings, join_key, split_key

COMPARISONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# The options that name columns which describe each row, and are not axes of the density.
ROW_OPTIONS = ("weights", "counts", "label")

# What `by_site` adds to the labels.
SITE = "site"

_NO_ARRAYS = "only dkde.fit takes an array, since sites keep their rows"


@dataclass(frozen=True)
class Condition:
    """A filter on one column. `value` is read as the column is: a number, a time or text."""

    column: str
    comparison: str
    value: str

    def __post_init__(self) -> None:
        if self.comparison not in COMPARISONS:
            raise OptionError(f"unknown comparison {self.comparison!r}")

    @classmethod
    def parse(cls, text: str) -> "Condition":
        """Read a condition such as `age>=40` or `town="York"`."""
        pattern = r"""([^<>=!]+?)\s*(<=|>=|!=|==?|<|>)\s*(?:"(.+)"|'(.+)'|([^<>=!]+))"""
        match = re.fullmatch(pattern, text.strip())
        if not match:
            raise OptionError(
                f"{text!r} is not one condition such as 'age>=40'; give each condition separately"
            )
        if match[5] and "," in match[5]:
            raise OptionError(f"{text!r} compares with one value; quote it if it holds a comma")
        return cls(match[1], match[2].replace("==", "="), match[3] or match[4] or match[5])

    def __str__(self) -> str:
        return f"{self.column}{self.comparison}{self.value}"


def _column(keyword: str, given: object, _: Sequence[str]) -> object:
    require(
        isinstance(given, str) and given, f"{keyword} must be the name of a column; {_NO_ARRAYS}"
    )
    return given


def _labels(given: object) -> tuple[str, ...]:
    listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    require(
        all(isinstance(name, str) and name for name in listed)
        and len(set(map(column_key, listed))) == len(listed),
        f"label must be the name of a column, or a list of distinct names; {_NO_ARRAYS}",
    )
    return tuple(listed)


def row_columns(keywords: Mapping[str, Any]) -> list[str]:
    """The columns that the `ROW_OPTIONS` among a caller's keywords name."""
    given = [keywords.get(keyword) for keyword in ROW_OPTIONS]
    lists = [each if isinstance(each, list | tuple) else [each] for each in given]
    return [name for each in lists for name in each if isinstance(name, str)]


def _conditions(given: object, _: Sequence[str]) -> tuple[Condition, ...]:
    return tuple(map(Condition.parse, names(given)))


def _intervals(given: object, columns: Sequence[str]) -> dict[str, Interval]:
    return {name: interval(ends) for name, ends in by_column(given, columns).items()}


def _classes(given: object, _: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(class_name, names(given))))


@dataclass(frozen=True)
class Selection:
    """The options that say which columns and rows a site reads."""

    columns: tuple[str, ...] = field(metadata={"number": 1})
    weights: str | None = option(
        2, None, "Weigh each row by this column.", "COLUMN", reader=partial(_column, "weights")
    )
    label: str | None = option(
        3,
        None,
        "Make a class of each value of this column, or of each combination of several.",
        "A[,B]",
        syntax="repeated",
        reader=lambda given, _: next(iter(_labels(given)), None),
    )
    where: tuple[Condition, ...] = option(
        4,
        (),
        "Use only rows that meet a condition such as 'age>=40', or each of several.",
        "'A>=40'",
        syntax="repeated",
        reader=_conditions,
    )
    ranges: Mapping[str, Interval] = option(
        5,
        {},
        "The lowest and highest value of each named column. Rows outside are left out.",
        "A=LOW:HIGH",
        keyword="range",
        syntax="intervals",
        reader=_intervals,
    )
    classes: tuple[str, ...] = option(
        6,
        (),
        "Use only these values of the label. With several labels, a class has a value for each.",
        "A,B",
        syntax="repeated",
        reader=_classes,
    )
    bounds: Mapping[str, Interval] = option(
        7,
        {},
        "Walls for each named column, beyond which there is no mass. A row outside is an error, "
        "but masked and private sites leave it out.",
        "A=LOW:HIGH",
        syntax="intervals",
        reader=_intervals,
    )
    counts: str | None = option(
        8,
        None,
        "Let each row stand for as many rows as this column says.",
        "COLUMN",
        reader=partial(_column, "counts"),
    )
    # Apart from the first, so that a site which knows of only one label refuses the request.
    more_labels: tuple[str, ...] = option(
        9, (), None, keyword="label", reader=lambda given, _: _labels(given)[1:]
    )
    by_site: bool = option(
        10, False, "Make a class of each site. With a label, the site's name comes first."
    )
    # Chosen by the coordinator, for classes that the rows spell in several ways. Without the site.
    spellings: tuple[str, ...] = field(default=(), metadata={"number": 11})

    def __post_init__(self) -> None:
        require(self.label or not self.more_labels, "the first label is missing")
        require(self.columns, "name at least one column")
        require(
            {*self.ranges, *self.bounds} <= set(self.columns),
            "bounds and ranges are for the columns of the density",
        )
        limits.require("columns", len(self.columns), limits.DIMENSIONS)
        limits.require("classes", len(self.classes), limits.CLASSES)

    @classmethod
    def parse(cls, columns: tuple[str, ...], keywords: Mapping[str, Any]) -> "Selection":
        """Read the options as a caller writes them."""
        label, classes = keywords.get("label"), keywords.get("classes")
        count = len(_labels(() if label is None else label))
        count += read_options(cls, {"by_site": keywords.get("by_site")}, ()).get("by_site", 0)
        if classes is not None and count:
            is_one = isinstance(classes, str) or not isinstance(classes, Iterable)
            keys = [class_key(each, count) for each in ([classes] if is_one else classes)]
            if not keywords.get("by_site"):
                keys = list(commonest_spellings(dict.fromkeys(keys, 1), count).values())
            keywords = {**keywords, "classes": keys}
        return cls(columns, **read_options(cls, keywords, columns))

    @property
    def labels(self) -> tuple[str, ...]:
        """What divides the rows into classes: `SITE` if that does, and the `label_columns`."""
        return (SITE, *self.label_columns) if self.by_site else self.label_columns

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The columns whose values divide the rows into classes."""
        return (self.label, *self.more_labels) if self.label else ()

    @property
    def known_spellings(self) -> tuple[str, ...]:
        """The spellings in which sites are to name the values of the `label_columns`."""
        return tuple(map(self.without_site, self.classes)) or self.spellings

    def without_site(self, key: str) -> str:
        """A class's name, without the site that `by_site` puts first."""
        return join_key(split_key(key, len(self.labels))[1:]) if self.by_site else key

    @property
    def used_columns(self) -> tuple[str, ...]:
        """Every column that is read, for any purpose."""
        tested = (each.column for each in self.where)
        others = (self.weights, self.counts, *self.label_columns, *tested)
        return tuple(dict.fromkeys((*self.columns, *filter(None, others))))

    @property
    def range_box(self) -> tuple[Floats, Floats]:
        """The corners of the declared ranges, which are infinite where none is declared."""
        return corners([self.ranges.get(name, Interval()) for name in self.columns])

    def of_column(self, name: str) -> "Selection":
        """The same selection of just one of its columns."""
        ranges = {name: self.ranges[name]} if name in self.ranges else {}
        bounds = {name: self.bounds[name]} if name in self.bounds else {}
        return replace(self, columns=(name,), ranges=ranges, bounds=bounds)

    def axes(self, kinds: Sequence[Kind]) -> tuple[Axis, ...]:
        """The axes of the columns, given what each holds."""
        walls = [self.bounds.get(name, Interval()) for name in self.columns]
        each = zip(self.columns, kinds, walls, strict=True)
        return tuple(
            Axis(name, self._settled(name, kind), span.low, span.high) for name, kind, span in each
        )

    def _settled(self, name: str, kind: Kind) -> Kind:
        """Text such as 01:05 is a time of day, unless the bounds or the range are durations."""
        if kind != "clock":
            return kind
        declared = (spans[name].kind for spans in (self.bounds, self.ranges) if name in spans)
        return "duration" if "duration" in declared else "time_of_day"
