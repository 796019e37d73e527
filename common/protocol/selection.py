"""Which rows and columns a request is about."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats
from dkde.common.errors import OptionError

COMPARISONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Interval:
    """Both ends are included, and either may be infinite."""

    low: float
    high: float
    of_times: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise OptionError(f"the interval {self.low:g}:{self.high:g} is empty")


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


@dataclass(frozen=True)
class Selection:
    """The axes, weights and label of the rows that meet every condition.

    Rows outside the declared `ranges` (by axis) or `classes` are left out, like those with a
    missing value. A row outside the `bounds` is an error.
    """

    columns: tuple[str, ...]
    weights: str | None = None
    label: str | None = None
    where: tuple[Condition, ...] = ()
    ranges: Mapping[str, Interval] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    bounds: Mapping[str, Interval] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.columns:
            raise OptionError("name at least one column")
        if not {*self.ranges, *self.bounds} <= set(self.columns):
            raise OptionError("bounds and ranges are for the columns of the density")
        limits.require("columns", len(self.columns), limits.DIMENSIONS)
        limits.require("classes", len(self.classes), limits.CLASSES)

    @property
    def used_columns(self) -> tuple[str, ...]:
        """Every column that is read, for any purpose."""
        others = (self.weights, self.label, *(condition.column for condition in self.where))
        return tuple(dict.fromkeys((*self.columns, *filter(None, others))))

    def corners(self, intervals: Mapping[str, Interval]) -> tuple[Floats, Floats]:
        """The box of these intervals, infinite on the axes that have none."""
        ends = [intervals.get(name, Interval(-np.inf, np.inf)) for name in self.columns]
        return np.array([end.low for end in ends]), np.array([end.high for end in ends])
