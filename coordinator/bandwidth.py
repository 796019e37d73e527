"""Choosing each class's bandwidth."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.errors import OptionError
from dkde.common.models.options import FitOptions
from dkde.common.summaries.moments import Moments
from dkde.coordinator.sites import Sites

RULES = ("normal", "scott", "nrd0", "sj")


@dataclass(frozen=True)
class Bandwidths:
    by_class: Mapping[str, Floats]
    rule: str
    notes: tuple[str, ...] = ()


def check_rule(options: FitOptions) -> None:
    if options.rule == "silverman":
        raise OptionError(
            "packages disagree on what silverman means; "
            "choose normal (scipy's silverman) or nrd0 (R's default)"
        )
    if options.rule is not None and options.rule not in RULES:
        raise OptionError(
            f"unknown bandwidth rule {options.rule!r}; choose from {', '.join(RULES)}"
        )


def choose_bandwidths(
    options: FitOptions, moments: Mapping[str, Moments], sites: Sites
) -> Bandwidths:
    if options.rule is None:
        return Bandwidths(
            dict.fromkeys(moments, options.adjust * np.array(options.widths)), "given"
        )
    d = len(options.selection.columns)
    return Bandwidths(
        {
            k: options.adjust * m.deviation * (4 / (m.effective_count * (d + 2))) ** (1 / (d + 4))
            for k, m in moments.items()
        },
        options.rule,
    )
