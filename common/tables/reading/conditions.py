"""Testing a condition such as `age>=40` or `town=York` on a column.

Each test gives two arrays: the rows that meet the condition, and those that cannot tell.
"""

import math

import numpy as np

from dkde.common.arrays import Flags, Floats
from dkde.common.cells import Content, family, is_missing, plural, read_cell
from dkde.common.columns import class_name
from dkde.common.errors import DataError
from dkde.common.labels import folded
from dkde.common.protocol.selection import COMPARISONS, Condition
from dkde.common.tables.reading.column import Column, Text, Typed

_ADVICE: dict[Content, str] = {
    "timestamp": "; write times as YYYY-MM-DD HH:MM:SS",
    "duration": " or times of day; write them as HH:MM:SS",
}


def is_about_text(condition: Condition) -> bool:
    """True if the condition's value is text, or a whole number too long for a float."""
    content, value = read_cell(condition.value, ".")
    is_long = condition.value.strip().removeprefix("-").isdecimal() and abs(value) >= 2**53
    return content in ("text", None) or (is_long and is_equality(condition))


def is_equality(condition: Condition) -> bool:
    """True for = and !=, which can be tested on names."""
    return condition.comparison in ("=", "!=")


def is_tested_by_name(condition: Condition, column: Column, holds: Content) -> bool:
    """Whether to compare names, and not values. Raises `DataError` if neither suits the column."""
    wanted, value = read_cell(condition.value, ".")
    holds = family(holds or wanted)
    if is_missing(condition.value):
        problem = "compares with a missing value, which no row can meet"
        raise DataError(f"the condition {str(condition)!r} {problem}")
    if wanted in ("text", None):
        if holds in ("text", None) or (is_equality(condition) and _may_be_names(column, holds)):
            return True
    else:
        is_name = holds == "text" or (family(wanted) == "duration" and _has_text(column))
        if is_equality(condition) and (is_name or is_about_text(condition)):
            return True
        if family(wanted) == holds and not math.isnan(value):
            return False
    raise DataError(
        f"the condition {str(condition)!r} does not suit column {condition.column!r}, "
        f"which holds {plural(holds)}{_ADVICE.get(holds, '')}"
    )


def compare_names(column: Column, condition: Condition) -> tuple[Flags, Flags]:
    """Test a condition on the values as class names."""
    codes, names = column.names()
    value = condition.value
    if isinstance(column, Typed) and column.labels:
        value = column.labels.get(read_cell(value, ".")[1]) or value
    compare, target = COMPARISONS[condition.comparison], folded(class_name(value))
    # A missing value's code is -1, which picks the final False.
    return np.array([*(compare(folded(name), target) for name in names), False])[codes], codes < 0


def compare_values(
    values: Floats, sides: Floats | None, comparison: str, value: float
) -> tuple[Flags, Flags]:
    """Test a condition on numbers or times: <5 meets x<10, and x>3 is in doubt."""
    test, unknown = COMPARISONS[comparison], np.isnan(values)
    met = test(values, value)
    if sides is not None:
        # What is below a positive limit is taken to be positive.
        far = np.where((sides < 0) & (values > 0), math.ulp(0), np.copysign(np.inf, sides))
        is_within = (np.minimum(values, far) <= value) & (value <= np.maximum(values, far))
        in_doubt = is_within if comparison in ("=", "!=") else met != test(far, value)
        unknown |= in_doubt & (sides != 0)
    return met & ~unknown, unknown


def _has_text(column: Column) -> bool:
    return isinstance(column, Text) and column.votes["text"] > 0


def _may_be_names(column: Column, holds: Content) -> bool:
    """Whether the cells could be names, as 24h and 48h, or <5 and >65, can be."""
    if isinstance(column, Typed):
        return bool(column.labels)
    return _has_text(column) or holds == "duration" or any(side for _, _, side in column.readings)
