"""How columns are named, and how their values become numbers and come back."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache
from typing import Literal

from dkde.common.durations import read_duration
from dkde.common.errors import OptionError

# Dates and timestamps are held as days since 1970-01-01 UTC, and the kinds after them as days too.
# A clock is text such as 01:05, which is a time of day unless its column proves to hold durations.
Kind = Literal["number", "date", "timestamp", "clock", "time_of_day", "duration"]

PLURALS: Mapping[Kind, str] = {
    "number": "numbers",
    "date": "times",
    "timestamp": "times",
    "clock": "times of day",
    "time_of_day": "times of day",
    "duration": "durations",
}
# The kinds whose values are on one scale, and so can be compared, share a family.
FAMILIES: Mapping[Kind, Kind] = {
    "number": "number",
    "date": "timestamp",
    "timestamp": "timestamp",
    "clock": "duration",
    "time_of_day": "duration",
    "duration": "duration",
}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """What two spellings of one column share: `Dep Delay` is `dep_delay`."""
    return re.sub(r"[\s_]+", "_", name.strip()).casefold()


def find_column(name: str, among: Iterable[str]) -> str | None:
    """The spelling of `name` in `among`. Of several, only the exact one will do."""
    among = list(among)
    if name in among:
        return name
    matches = [other for other in among if column_key(other) == column_key(name)]
    if len(matches) > 1:
        raise OptionError(f"column {name!r} could be any of {', '.join(map(repr, matches))}")
    return matches[0] if matches else None


def joint_kind(first: Kind, second: Kind) -> Kind | None:
    """The kind of a column that holds values of both kinds, or None if none may."""
    if first == second:
        return first
    if FAMILIES[first] != FAMILIES[second]:
        return None
    if first in ("date", "clock"):
        return second
    return first if second in ("date", "clock") else None


def to_number(value: object) -> float:
    """A number, a duration, or a time in ISO form (UTC unless it names a zone), as it is held."""
    text = str(value).strip()
    try:
        return float(text)
    except ValueError:
        pass
    if duration := read_duration(text.casefold()):
        return duration[1]
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise OptionError(
            f"{text!r} is neither a number nor an ISO date, a time of day or a duration"
        ) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / _DAY


def kind_of(value: object) -> Kind:
    """What `to_number` would take this for."""
    if isinstance(value, timedelta | time):
        return "duration" if isinstance(value, timedelta) else "time_of_day"
    try:
        float(str(value))
    except ValueError:
        duration = read_duration(str(value).strip().casefold())
        return duration[0] if duration else "timestamp"
    return "number"


def class_name(label: object) -> str:
    """A label as the text that every site agrees on: 1, 1.0 and " 1" are one class."""
    text = str(label).strip()
    if text.casefold() in ("true", "false"):
        return text.casefold()
    if whole := re.fullmatch(r"(-?\d+)(\.0*)?", text):
        # Leading zeros are kept, because they tell codes apart.
        return whole[1]
    if re.fullmatch(r"-?\d*\.\d+", text) and math.isfinite(float(text)):
        return repr(float(text))
    return text
