"""What an analyst asks of the coordinator, and the answers that are not models."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dkde.common import limits
from dkde.common.axes import Axis
from dkde.common.columns import Kind
from dkde.common.declarations import require
from dkde.common.errors import OptionError
from dkde.common.models.metadata import ModelMetadata
from dkde.common.models.options import DESCRIBE_OPTIONS, FitOptions

# Long enough for a site that dials out to call again, and short enough to wait for.
STATUS_TIMEOUT = 5.0
# Of each model, the coordinator keeps so many versions besides the current one.
EARLIER_VERSIONS = 5
# The extremes are left out, as each is one row's value.
USUAL_PROBABILITIES = (0.025, 0.25, 0.5, 0.75, 0.975)


def split_version(name: str) -> tuple[str, int | None]:
    """The model and the version in `heart@3`, or in plain `heart`."""
    match = re.fullmatch(r"(.+)@([1-9][0-9]{0,8})", name) if "@" in name else None
    return (match[1], int(match[2])) if match else (name, None)


@dataclass(frozen=True)
class FitRequest:
    """A fit, and what is to become of its model."""

    options: FitOptions
    name: str | None  # None for a model that is not to be stored
    replace: bool
    download: bool  # whether the answer is the model or only its record


@dataclass(frozen=True)
class DescribeRequest:
    """A table of each column's statistics. Of the options, only `DESCRIBE_OPTIONS` count."""

    options: FitOptions
    probabilities: tuple[float, ...]
    skips_text: bool = False  # whether a column of text is left out, rather than an error

    def __post_init__(self) -> None:
        require(all(0 <= p <= 1 for p in self.probabilities), "p must be between 0 and 1")
        limits.require("quantiles", len(self.probabilities), limits.QUANTILES)
        selection = self.options.selection
        require(
            not selection.weights and not selection.bounds, "describe takes no weights or bounds"
        )

    @classmethod
    def parse(cls, columns: str | Iterable[str], p: Any, **keywords: Any) -> "DescribeRequest":
        """Read the arguments as a caller writes them."""
        for keyword in keywords:
            require(keyword in DESCRIBE_OPTIONS, f"describe has no option {keyword!r}")
        try:
            probabilities = tuple(dict.fromkeys(float(each) + 0.0 for each in np.ravel(p)))
        except (TypeError, ValueError):
            raise OptionError("p must be numbers between 0 and 1") from None
        return cls(FitOptions.parse(columns, **keywords), probabilities)


@dataclass(frozen=True)
class StatusRequest:
    """Which sites to ask for their status, and what to check."""

    columns: tuple[str, ...] = ()  # that every site should serve
    sites: tuple[str, ...] = ()
    timeout: float = STATUS_TIMEOUT
    count_rows: bool = True


@dataclass(frozen=True)
class Listing:
    """The stored models, by name."""

    records: Mapping[str, ModelMetadata]
    problems: Mapping[str, str]  # why each of the other models cannot be read


@dataclass(frozen=True)
class ModelColumns:
    """What a client must know of a model to turn its caller's points into numbers."""

    columns: tuple[str, ...]
    kinds: tuple[Kind, ...]

    @cached_property
    def axes(self) -> list[Axis]:
        """The axes that read the points."""
        return list(map(Axis, self.columns, self.kinds))
