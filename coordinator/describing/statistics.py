"""`describe`: each column's statistics, at any level of release."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial

from dkde.common.axes import Axis
from dkde.common.beyond_limits import merged
from dkde.common.columns import class_name
from dkde.common.errors import DataError
from dkde.common.labels import class_title
from dkde.common.left_out import LeftOut
from dkde.common.models.classes import in_class_order
from dkde.common.models.options import FitOptions
from dkde.common.models.requests import DescribeRequest
from dkde.common.models.statistics import Line, Statistics
from dkde.common.protocol.messages import ALL, Contribution, common_kinds
from dkde.common.protocol.node import Cancellation, Node
from dkde.common.protocol.selection import Selection
from dkde.common.protocol.tallies import ColumnTallies, TallyColumns, Zoom
from dkde.common.summaries.moments import Moments
from dkde.common.summaries.ranks import FEWEST_CELLS
from dkde.common.summaries.summary import expect_kind
from dkde.coordinator.describing.from_grids import describe_masked, describe_private
from dkde.coordinator.describing.quantiles import cells_for, find_ranks, quantiles
from dkde.coordinator.level import Level
from dkde.coordinator.masked import are_masked
from dkde.coordinator.rounds import run_at_sites
from dkde.coordinator.sites import Sites
from dkde.coordinator.spellings import require_one_spelling, spelling_notes

# The first round cannot know how many classes there are, so it leaves room for so many.
_CLASSES_ALLOWED_FOR = 256


def describe(
    node: Node,
    request: DescribeRequest,
    *,
    analyst: str = "",
    cancellation: Cancellation | None = None,
    progress: Callable[[str], None] | None = None,
) -> Statistics:
    """Describe the columns of the sites below `node`."""
    work = partial(_statistics, request=request)
    return run_at_sites(work, node, request.options, analyst, cancellation, progress)


def _statistics(sites: Sites, options: FitOptions, request: DescribeRequest) -> Statistics:
    probabilities = request.probabilities
    if options.epsilon is not None:
        release, describe_columns = "private", describe_private
    elif are_masked(sites, options):
        release, describe_columns = "masked", describe_masked
    else:
        release, describe_columns = "rows", _describe_exactly
    text = _columns_of_text(sites, options) if request.skips_text and release == "rows" else []
    options = replace(options, selection=_without(text, options.selection))
    lines, notes = describe_columns(sites, options, probabilities)
    if text:
        notes.append(f"left out the columns that hold text: {', '.join(map(repr, text))}")
    if missing := sites.attendance.missing:
        notes.insert(0, f"partial: described without {', '.join(missing)}")

    selection = options.selection
    labels = sorted({line.label for line in lines} - {ALL})
    ordered = [ALL, *in_class_order(labels, len(selection.labels))]
    place = {label: number for number, label in enumerate(ordered)}
    lines.sort(key=lambda line: place[line.label])
    notes += [
        f"no row has {class_title(name, selection.labels)}"
        for name in selection.classes
        if name not in place and release != "private"
    ]
    return Statistics(selection.labels, probabilities, tuple(lines), release, tuple(notes))


def _columns_of_text(sites: Sites, options: FitOptions) -> list[str]:
    """Those that hold text at any site. One with a range was meant to be described."""
    selection = options.selection
    sites.start_round("looking for text")
    found = sites.ask(TallyColumns(selection, FEWEST_CELLS, finds_text=True)).summaries
    text = {name for name, each in found.items() if expect_kind(each, ColumnTallies).holds_text}
    return [name for name in selection.columns if name in text and name not in selection.ranges]


def _without(text: list[str], selection: Selection) -> Selection:
    columns = tuple(name for name in selection.columns if name not in text)
    if not columns:
        raise DataError("every column holds text, and none holds numbers or times")
    return replace(selection, columns=columns)


def _describe_exactly(
    sites: Sites, options: FitOptions, probabilities: tuple[float, ...]
) -> tuple[list[Line], list[str]]:
    level, selection = Level(sites, options), options.selection
    contributions: dict[str, Contribution] = {}

    def ask(most_cells: int, zooms: tuple[Zoom, ...] = ()) -> dict[str, ColumnTallies]:
        sites.start_round("narrowing the quantiles" if zooms else "counting values")
        reply = level.unchanged(sites.ask(TallyColumns(selection, most_cells, zooms)))
        contributions.update({site.name: site for site in reply.sites})
        return {name: expect_kind(each, ColumnTallies) for name, each in reply.summaries.items()}

    classes = len(selection.classes) or (_CLASSES_ALLOWED_FOR if selection.label else 0)
    first = ask(cells_for(len(selection.columns) * (classes + 1)))
    require_one_spelling(selection, _rows_by_class(first.values()))
    values = find_ranks(first, probabilities, ask)

    filtered_at = {name: (c.left_out or LeftOut()).filtered for name, c in contributions.items()}
    filtered = _filtered_by_class(selection, filtered_at)
    labels = {*filtered, *(label for each in first.values() for label in each.classes)}
    lines = []
    for column in selection.columns:
        tallies = first[column]
        kind = _axis(selection, tallies).kind
        for label in labels:
            tally = tallies.classes.get(label)
            line = Line(column, kind, label, **asdict(tally.left_out if tally else LeftOut()))
            line = replace(line, filtered=filtered.get(label, None if selection.where else 0))
            if tally and (moments := tally.moments):
                rows = moments.count
                line = replace(
                    line,
                    rows=rows,
                    mean=_mean(moments),
                    deviation=float(moments.deviation[0]) if rows > 1 else math.nan,
                    quantiles=quantiles(rows, probabilities, values[column, label].__getitem__),
                )
            lines.append(line)
    beyond = merged(each for site in contributions.values() for each in site.beyond_limits)
    return lines, [*spelling_notes(selection), *map(str, beyond)]


def _rows_by_class(columns: Iterable[ColumnTallies]) -> Iterator[tuple[str, int]]:
    for tallies in columns:
        for label, tally in tallies.classes.items():
            if label != ALL:
                yield label, tally.moments.count if tally.moments else 0


def _mean(moments: Moments) -> float:
    """Without the last digits, which hold only the rounding of the sum."""
    return min(max(float(f"{moments.mean[0]:.15g}"), float(moments.low[0])), float(moments.high[0]))


def _filtered_by_class(selection: Selection, by_site: Mapping[str, int]) -> dict[str, int]:
    """A filtered row's label is not read, so its class is known only if that is its site."""
    filtered = {ALL: sum(by_site.values())}
    if selection.by_site and not selection.label:
        named = {class_name(site): count for site, count in by_site.items()}
        filtered |= {name: named[name] for name in selection.classes or named if name in named}
    return filtered


def _axis(selection: Selection, tallies: ColumnTallies) -> Axis:
    found = {f"site {site}": (kind,) for site, kind in tallies.kinds.items()}
    kinds = common_kinds((tallies.column,), found) or ("number",)
    return selection.of_column(tallies.column).axes(kinds)[0]
