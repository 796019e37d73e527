"""The options of a fit, each declared once for Python, the command line and the wire."""

import inspect
import math
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from dkde.common.axes import Axis
from dkde.common.columns import FAMILIES, Kind, column_key, kind_of, to_number
from dkde.common.declarations import (
    Option,
    by_column,
    names,
    option,
    options_of,
    read_options,
    require,
)
from dkde.common.density.kernels import KERNELS, kernel_named
from dkde.common.errors import OptionError
from dkde.common.protocol.messages import DEFAULT_TIMEOUT
from dkde.common.protocol.selection import Selection
from dkde.common.scales import Log
from dkde.common.sizes import parse_size

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Budget:
    """Either the paper's c, a share of what centralising would cost, or bytes for each site."""

    share: float | None = None
    site_bytes: int | None = None

    def __post_init__(self) -> None:
        if not (self.site_bytes or 0 < (self.share or 0) <= 1):
            raise OptionError("a budget is a share in (0, 1], or bytes for each site such as 64KB")

    @classmethod
    def parse(cls, budget: str | float) -> "Budget":
        """Read a share such as 0.05, or a size such as 64KB."""
        if (size := parse_size(str(budget))) is not None:
            return cls(site_bytes=size)
        try:
            return cls(share=float(budget))
        except (TypeError, ValueError):
            return cls()

    def __str__(self) -> str:
        return f"{self.share:g}" if self.site_bytes is None else f"{self.site_bytes}B"


def _rule(given: Any, _: Sequence[str]) -> str | None:
    return given if isinstance(given, str) and given[:1].isalpha() else None


def _width(given: Any) -> float:
    return to_number(given) if FAMILIES[kind_of(given)] == "duration" else float(given)


def _widths(given: Any, columns: Sequence[str]) -> tuple[float, ...]:
    if _rule(given, columns):
        return ()
    if hasattr(given, "keys") and all(isinstance(key, str) for key in given.keys()):  # noqa: SIM118
        named = by_column(given, columns)
        require(len(named) == len(columns), f"give a bandwidth for each of {', '.join(columns)}")
        given = [named[column] for column in columns]
    require(np.array(given, object).ndim < 2, "bandwidth takes no matrix; see the option whiten")
    try:
        listed = given.split(",") if isinstance(given, str) else given
        widths = tuple(
            map(_width, listed if isinstance(listed, list | tuple) else np.ravel(listed))
        )
    except (TypeError, ValueError):
        raise OptionError(
            "bandwidth must be a rule, a number or one number per column (in days, for times)"
        ) from None
    return widths * len(columns) if len(widths) == 1 else widths


def _as_requested(axis: Axis, scale: str | None) -> Axis:
    is_unbounded = axis.low == -axis.high == -math.inf
    if scale is None and axis.natural_period and is_unbounded:
        return replace(axis, low=0.0, high=axis.natural_period, period=axis.natural_period)
    if scale in (None, "linear"):
        return axis
    if scale == "log":
        require(axis.high > 0, f"a log axis needs positive values, but {axis.name!r} has none")
        return replace(axis, scale=Log(), low=max(axis.low, 0.0))
    circle = re.fullmatch(r"circle:(\d*\.?\d+)", str(scale))
    if not circle or not float(circle[1]):
        raise OptionError(f"an axis is linear, log or a circle such as circle:360, not {scale!r}")
    require(is_unbounded, f"{axis.name!r} is a circle, so it has no bounds")
    return replace(axis, low=0.0, high=float(circle[1]), period=float(circle[1]))


@dataclass(frozen=True)
class FitOptions:
    """Every option of a fit, checked. `parse` makes one from a caller's keywords."""

    selection: Selection = field(metadata={"number": 1})
    method: str = option(
        2,
        "auto",
        "What the sites send: auto (default), exact, sample, linear, spline, spectral or lattice.",
        "NAME",
    )
    kernel: str = option(
        3, "gaussian", f"One of {', '.join(KERNELS)}; the first by default.", "NAME"
    )
    rule: str | None = option(
        4,
        "auto",
        "The rule auto (default), normal, scott, nrd0 or sj, or the kernel's standard deviation: "
        "one number, or one for each column.",
        "RULE|H",
        keyword="bandwidth",
        reader=_rule,
    )
    widths: tuple[float, ...] = option(5, (), None, keyword="bandwidth", reader=_widths)
    adjust: float = option(6, 1.0, "Multiply the bandwidth by this.")
    whiten: bool = option(7, False, "Use a full bandwidth matrix, from the covariance.")
    budget: Budget | None = option(
        8,
        None,
        "What the sites may send: a share of the rows' bytes (0.05), or bytes for each (64KB).",
        "C|SIZE",
        reader=lambda given, _: Budget.parse(given),
    )
    tolerance: float | None = option(9, None, "The largest error allowed, as a share of the peak.")
    seed: int | None = option(10, None, "Makes the sites' sampling repeatable.")
    sites: tuple[str, ...] = option(
        11,
        (),
        "Use only these sites.",
        "A,B",
        syntax="list",
        reader=lambda given, _: tuple(dict.fromkeys(names(given))),
    )
    min_sites: int | None = option(12, None, "Allow a partial fit, if this many sites answer.", "K")
    timeout: float = option(
        13,
        DEFAULT_TIMEOUT,
        f"How long a site may be down or silent; {DEFAULT_TIMEOUT:g} seconds by default.",
        "SECONDS",
    )
    epsilon: float | None = option(14, None, "Spend this much of each private site's budget.")
    dry_run: bool = option(15, False, "With epsilon: predict the noise, and spend nothing.")
    axes: Mapping[str, str] = option(
        16,
        {},
        "The scale of each named column: linear, log, or a circle with its period, circle:360.",
        "A=SCALE",
        flag="--axis",
        syntax="assignments",
        reader=lambda given, columns: {
            name: str(scale) for name, scale in by_column(given, columns, "'log'").items()
        },
    )
    reuse: bool = option(30, False, "With epsilon: take the sites' stored answers, which is free.")
    fresh: bool = option(31, False, "With epsilon: pay again for a question that was asked before.")

    def __post_init__(self) -> None:
        selection, columns = self.selection, self.selection.columns
        kernel_named(self.kernel)
        for name in ("adjust", "tolerance", "min_sites", "timeout", "epsilon"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"{name} must be a positive number")
        require(
            self.tolerance is None or 1e-12 <= self.tolerance < 1, "tolerance must be in [1e-12, 1)"
        )
        require(self.seed is None or 0 <= self.seed < 2**64, "seed must be in [0, 2**64)")
        require(len(set(map(column_key, columns))) == len(columns), "a column is named twice")
        require(all(0 < width < math.inf for width in self.widths), "bandwidth must be positive")
        require(
            len(self.widths) == (0 if self.rule else len(columns)),
            f"bandwidth has {len(self.widths)} values; give one, or one for each column",
        )
        require(not (self.reuse and self.fresh), "give either reuse or fresh, not both")
        require(self.epsilon or not (self.reuse or self.fresh), "reuse and fresh need epsilon")
        require(selection.labels or not selection.classes, "classes need a label")
        require(
            all(math.isfinite(span.high - span.low) for span in selection.ranges.values()),
            "a range needs both of its ends",
        )
        require(self.kernel == "gaussian" or not self.whiten, "whiten needs the gaussian kernel")
        require(self.axes.keys() <= set(columns), "axes are for the columns of the density")
        self.requested_axes(["number"] * len(columns))

    def requested_axes(self, kinds: Sequence[Kind]) -> tuple[Axis, ...]:
        """The axes of columns that hold these kinds, with the user's bounds and scales."""
        return tuple(_as_requested(a, self.axes.get(a.name)) for a in self.selection.axes(kinds))

    @classmethod
    def parse(cls, columns: str | Iterable[str], **keywords: Any) -> "FitOptions":
        """Read the options as a caller writes them. None stands for an option's default."""
        if unknown := sorted(keywords.keys() - FIT_OPTIONS.keys()):
            raise OptionError(f"unknown option {unknown[0]!r}")
        columns = names(columns)
        require(columns, "name at least one column")
        selection = Selection.parse(columns, keywords)
        return cls(selection, **read_options(cls, keywords, columns))


# By keyword, in the order of the help.
FIT_OPTIONS = {
    each.keyword: each for each in (*options_of(Selection), *options_of(FitOptions)) if each.help
}

DESCRIBE_OPTIONS = {
    keyword: FIT_OPTIONS[keyword]
    for keyword in (
        *("label", "classes", "by_site", "where", "range", "counts"),
        *("sites", "min_sites", "timeout", "epsilon", "reuse", "fresh"),
    )
}


def takes_fit_options(function: F, options: Mapping[str, Option] = FIT_OPTIONS) -> F:
    """Show each option in the signature and the docstring of a function that takes `**options`."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    only_by_name = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(keyword, only_by_name, default=None) for keyword in options]
    function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    lines = [inspect.getdoc(function) or "", "", "Other Parameters", "----------------"]
    for keyword, each in options.items():
        lines += [keyword, textwrap.indent(textwrap.fill(each.help or "", 92), "    ")]
    function.__doc__ = "\n".join(lines)
    return function


def takes_describe_options(function: F) -> F:
    """The same for a function that takes only the `DESCRIBE_OPTIONS`."""
    return takes_fit_options(function, DESCRIBE_OPTIONS)
