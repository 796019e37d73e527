"""What the owner of a table declares of its cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from dkde.common.dates import DATE_ORDERS, DateOrder
from dkde.common.declarations import names, require

# Where the options are given: to `site serve`, to another command, or to a Python function.
Interface = Literal["site", "command", "python"]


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

    def advice(self, keyword: str, example: str) -> str:
        """The end of a message that offers an option, if whoever reads the table has it."""
        flag = f"--{keyword.replace('_', '-')} {example}"
        value = [example] if keyword == "missing" else example
        return {
            "site": f", or have the site serve it with {flag}",
            "command": f", or give {flag}",
            "python": f", or give {keyword}={value!r}",
            None: "",
        }[self.interface]


def _pairs(missing: Any) -> Iterable[tuple[str, str]]:
    if isinstance(missing, Mapping):
        return [(str(name), value) for name, each in missing.items() for value in names(each)]
    pairs = [text.partition("=")[::2] for text in names(missing)]
    for text, pair in zip(names(missing), pairs, strict=True):
        require(all(pair), f"{text!r} is not COLUMN=VALUE")
    return pairs
