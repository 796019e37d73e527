"""How columns are named, and how their values become numbers and come back."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal

from dkde.common.errors import OptionError

# Dates and timestamps are both held as days since 1970-01-01 UTC, so sites may mix them.
Kind = Literal["number", "date", "timestamp"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)


def column_key(name: str) -> str:
    """What two spellings of one column share: `Dep Delay` is `dep_delay`."""
    return re.sub(r"[\s_]+", "_", name.strip()).casefold()


def find_column(name: str, among: Iterable[str]) -> str | None:
    """The spelling of `name` in `among`. Of several, only the exact one will do."""
    matches = [other for other in among if column_key(other) == column_key(name)]
    if name in matches:
        return name
    if len(matches) > 1:
        raise OptionError(f"column {name!r} could be any of {', '.join(map(repr, matches))}")
    return matches[0] if matches else None


def to_number(value: object) -> float:
    """A number, or a time in ISO form (UTC unless it names a zone), as it is held."""
    text = str(value).strip()
    try:
        return float(text)
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise OptionError(f"{text!r} is neither a number nor an ISO date") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / _DAY


def is_time(value: object) -> bool:
    """Whether `to_number` would read this as a time."""
    try:
        float(str(value))
    except ValueError:
        return True
    return False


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
