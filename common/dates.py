"""Dates and timestamps as text. They are held in days since 1970."""

import math
import re
from collections.abc import Iterable
from typing import Literal

from dkde.common.columns import to_number
from dkde.common.errors import OptionError

DateOrder = Literal["dmy", "mdy"]
DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy")

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_NAMES.split(), 1)
    for spelling in (name, name[:3], name.replace("september", "sept"))
}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = r"(?:(?:[t:]|,? +)(?P<time>\d.*?))??(?: ?(?:utc|z))?"
_NUMERIC = re.compile(rf"(?P<day>\d\d?)([-/.])(?P<month>\d\d?)\2{_YEAR}{_TIME}")
_PATTERNS = (
    re.compile(rf"(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?){_TIME}"),
    _NUMERIC,
    re.compile(rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}{_TIME}"),
    re.compile(rf"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}{_TIME}"),
)
_CLOCK = re.compile(r"(\d\d?)(:[\d:.,]+) ?(?:([ap])m)?")


def read_date(
    text: str, order: DateOrder | None
) -> tuple[Literal["date", "timestamp"], float] | None:
    """The kind and the days of lower-case text such as 2024-03-25, 25/03/2024 or 4 may 2024 9:30.

    Without an `order`, a date is read only if it leaves no doubt. The days are otherwise NaN.
    """
    if not (date := _match(text)):
        return None
    day, month = int(date["day"]), _MONTHS.get(date["month"]) or int(date["month"])
    if date.re is _NUMERIC and day != month:
        if not (order := order or _order_of(date)):
            return "date", math.nan
        if order == "mdy":
            day, month = month, day
    time = f"T{_iso_time(date['time'])}" if date["time"] else ""
    try:
        # A year of two digits fails here, since nothing tells its century.
        days = to_number(f"{date['year']}-{month:02}-{day:02}{time}")
    except OptionError:
        return "date", math.nan
    return "timestamp" if time else "date", days


def proven_order(cells: Iterable[str]) -> DateOrder | None:
    """The order that the first telling cell proves, as 25/03/2024 does."""
    dates = filter(None, (_numeric(cell) for cell in cells))
    return next(filter(None, map(_order_of, dates)), None)


def needs_order(cell: str) -> bool:
    """Whether a cell starts with a day and a month as numbers, in either order."""
    return _numeric(cell) is not None


def has_short_year(cell: str) -> bool:
    """Whether a cell is a date whose year has two digits."""
    date = _match(cell.strip().casefold())
    return date is not None and len(date["year"]) == 2


def _match(text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS)), None)


def _numeric(cell: str) -> re.Match[str] | None:
    """A placeholder such as 00/00/0000 or 99/99/9999 does not count."""
    date = _NUMERIC.fullmatch(cell.strip().casefold())
    if not date or len(date["year"]) == 2:
        return None
    smaller, larger = sorted((int(date["day"]), int(date["month"])))
    return date if 1 <= smaller <= 12 and larger <= 31 else None


def _order_of(date: re.Match[str]) -> DateOrder | None:
    if int(date["day"]) > 12:
        return "dmy"
    return "mdy" if int(date["month"]) > 12 else None


def _iso_time(time: str) -> str:
    if not (clock := _CLOCK.fullmatch(time)):
        return time
    hours = int(clock[1])
    if clock[3] and 1 <= hours <= 12:
        hours = hours % 12 + (12 if clock[3] == "p" else 0)
    return f"{hours:02}{clock[2]}"
