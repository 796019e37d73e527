"""Completing a fit's options from the ranges and classes that the sites publish."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from dkde.common.axes import Interval
from dkde.common.columns import FAMILIES
from dkde.common.errors import OptionError
from dkde.common.labels import folded, join_key
from dkde.common.models.options import FitOptions
from dkde.common.protocol.published import Published, about
from dkde.common.protocol.status import Describe, site_statuses
from dkde.coordinator.sites import Sites


def with_published(sites: Sites, options: FitOptions) -> FitOptions:
    """The options, with a published range or list of classes wherever the analyst gave none."""
    selection = options.selection
    lacks_classes = selection.label and not selection.classes
    if len(selection.ranges) == len(selection.columns) and not lacks_classes:
        return options
    reply = sites.ask(Describe(count_rows=False))
    published = [each for site in site_statuses(reply, ()) for each in site.published]
    ranges = {
        name: span
        for name in selection.columns
        if (span := selection.ranges.get(name) or _range(name, published))
    }
    classes = selection.classes
    if lacks_classes:
        each_label = [_classes(label, published) for label in selection.labels]
        classes = tuple(map(join_key, product(*each_label)))
    return replace(options, selection=replace(selection, ranges=ranges, classes=classes))


def _range(column: str, published: Sequence[Published]) -> Interval | None:
    """The narrowest range that holds those of all the sites."""
    spans = [each.range for each in about(column, published) if each.range]
    if not spans:
        return None
    if len({FAMILIES[span.kind] for span in spans}) > 1:
        raise OptionError(f"the sites publish ranges of different kinds for {column!r}")
    low, high = min(span.low for span in spans), max(span.high for span in spans)
    return replace(spans[0], low=low, high=high)


def _classes(column: str, published: Sequence[Published]) -> list[str]:
    lists = sorted(sorted(each.classes) for each in about(column, published) if each.classes)
    if len({frozenset(map(folded, each)) for each in lists}) > 1:
        raise OptionError(
            f"the sites publish different classes for {column!r}; give --classes that all of "
            "them list, which `dkde status` shows"
        )
    return sorted({folded(name): name for each in lists for name in each}.values())
