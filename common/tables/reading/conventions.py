"""What the owner of a table declares of its cells, and what is said of a bad cell."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from dkde.common.cells import Content, family, mixture, plural, read_cell, read_value
from dkde.common.dates import DATE_ORDERS, DateOrder, has_short_year, needs_order
from dkde.common.declarations import names, require

# Where the options are given: to `site serve`, to another command, or to a Python function.
Interface = Literal["site", "command", "python"]

# Such a cell is a measurement, so no message offers to call it missing.
_BEYOND_A_LIMIT = re.compile(
    r"[<>≤≥]|\b(lo[dq]|[lu]loq|b[dq]l|blq|nd|below|above|less)\b", re.IGNORECASE
)


@dataclass(frozen=True)
class Conventions:
    """Further values that mean "missing", by column, and the order of dates such as 03/04/2024."""

    missing: Mapping[str, Sequence[str]] = field(default_factory=dict)
    date_order: DateOrder | None = None
    interface: Interface | None = None  # None if the caller has no such options

    @classmethod
    def parse(cls, missing: Any, date_order: Any, interface: Interface) -> "Conventions":
        """Read the options as a caller writes them."""
        require(date_order in (None, *DATE_ORDERS), "the order of dates is dmy or mdy")
        codes: dict[str, list[str]] = {}
        for column, value in _pairs(() if missing is None else missing):
            codes.setdefault(column, []).append(value)
        return cls(codes, date_order, interface)

    @property
    def are_declared(self) -> bool:
        """Whether any of the options was given."""
        return bool(self.missing or self.date_order)

    def fault(self, cell: str, mark: str | None, holds: Content) -> str:
        """Why a column cannot hold this cell, and what to do, in words that do not quote it."""
        content, value, _ = read_value(cell, mark, self.date_order)
        if content == "text":
            return self._text_fault(cell, holds)
        if family(content) != holds and holds != "text":
            return mixture(holds, content)
        if content != "number":
            return self._date_fault(cell, math.isnan(value))
        if mark:
            return "mixes decimal points and decimal commas; use one of them"
        return (
            "has numbers whose comma or point could mark either decimals or thousands; save the"
            " file with commas between columns, decimal points and no thousands separators"
        )

    def _text_fault(self, cell: str, holds: Content) -> str:
        if holds == "text":
            return "holds text, not numbers or dates, nor times such as 01:05:00"
        if _BEYOND_A_LIMIT.search(cell):
            return "has a value beyond a limit that cannot be read; write it as in <5 or >1000"
        among = plural(holds) if holds != "duration" else "times of day or durations"
        advice = self.advice("missing", "COLUMN=VALUE")
        return f"has text among its {among}; correct the cell{advice}"

    def _date_fault(self, cell: str, is_unread: bool) -> str:
        if has_short_year(cell):
            return "has a year of two digits, whose century is not known; write all four"
        if not needs_order(cell) or all(
            math.isnan(read_cell(cell, None, o)[1]) for o in DATE_ORDERS
        ):
            return "has a time that is not valid; write times as YYYY-MM-DD HH:MM:SS"
        if not is_unread:
            return "mixes day/month and month/day dates; write them as YYYY-MM-DD"
        if self.date_order:
            return f"has a date that is not in the declared order, {self.date_order}"
        advice = self.advice("date_order", "dmy", "mdy")
        return f"has dates that could be day/month or month/day; write them as YYYY-MM-DD{advice}"

    def advice(self, keyword: str, *examples: str) -> str:
        """The end of a message that offers an option, if whoever reads the table has it."""
        flag = f"--{keyword.replace('_', '-')} {' or '.join(examples)}"
        return {
            "site": f", or have the site serve it with {flag}",
            "command": f", or give {flag}",
            "python": f", or give {keyword}={' or '.join(map(repr, examples))}",
            None: "",
        }[self.interface]


def _pairs(missing: Any) -> Iterable[tuple[str, str]]:
    if isinstance(missing, Mapping):
        return [(str(name), value) for name, each in missing.items() for value in names(each)]
    pairs = [text.partition("=")[::2] for text in names(missing)]
    for text, pair in zip(names(missing), pairs, strict=True):
        require(all(pair), f"{text!r} is not COLUMN=VALUE")
    return pairs
