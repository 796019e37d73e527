"""From rows to a site's summaries: at the site, or at a coordinator that holds its rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from dkde.common import memory
from dkde.common.automatic.aggregators import Survey, SurveyColumns
from dkde.common.automatic.column_summary import ColumnSummary
from dkde.common.protocol.messages import ALL, QUANTILES, Contribution, Summarise, require_room
from dkde.common.protocol.node import Cancellation
from dkde.common.summaries.moments import Moments
from dkde.common.summaries.stratify import divide, to_scales
from dkde.common.summaries.summary import Aggregator, Rows, Summary

# What summarising a batch allocates: copies of its values, and for grids a window and its bins.
_BATCH_COPIES = 4
_BYTES_A_NODE, _BINNING_BYTES = 24, 2**28


def parts_of(question: Summarise, label: str, rows: Rows) -> Iterator[tuple[str, Rows]]:
    """The rows that each of a class's aggregators is given, with its key. None is empty."""
    values = question.precision.apply(rows.values) if question.precision else rows.values
    rows = replace(rows, values=to_scales(values, question.axes))
    if question.strata is None:
        yield label, rows
        return
    rows.expect_dimensions(question.strata.means.shape[1])
    keys, divided = question.keys_of(label), divide(rows, question.strata)
    for number, (columns, weights) in enumerate(divided):
        if len(weights):
            values, counts = (columns, None) if rows.counts is None else (columns[:-1], columns[-1])
            yield keys[number], Rows(values.T, weights, (*rows.seed, number), counts)


def summarise_classes(
    question: Summarise, classes: Mapping[str, Rows], cancellation: Cancellation
) -> dict[str, Summary]:
    """The summary of each part of one batch."""
    keys = [key for each in classes for key in question.keys_of(each)]
    aggregators, least = _aggregators(question, keys), require_room_for(question, keys)
    batch = sum(rows.values.nbytes for rows in classes.values())
    # Each stratum has room for all the rows, of which about half is ever touched.
    divided = len(question.strata or ()) * batch // 2
    least += _BATCH_COPIES * batch + divided
    binning = min(_BYTES_A_NODE * sum(each.grid_nodes or 0 for each in aggregators), _BINNING_BYTES)
    summaries, size = {}, 0
    with memory.in_turn(least + divided + binning):
        memory.require(least, "summarise its rows")
        for label, rows in classes.items():
            for key, part in parts_of(question, label, rows):
                cancellation.check()
                if aggregator := question.aggregator_for(key):
                    summaries[key] = aggregator.summarise(part)
                    size += summaries[key].payload_bytes
                    require_room(size)
    return summaries


def _aggregators(question: Summarise, keys: Iterable[str]) -> list[Aggregator]:
    return [aggregator for key in keys if (aggregator := question.aggregator_for(key))]


def require_room_for(question: Summarise, keys: Iterable[str]) -> int:
    """The bytes that these parts take even for one row each, if that is within the limit."""
    size = sum(aggregator.bytes_for_one_row for aggregator in _aggregators(question, keys))
    require_room(size)
    return size


def finished(
    question: Summarise, summaries: Mapping[str, Summary], cancellation: Cancellation
) -> dict[str, Summary]:
    """What is sent of the summaries of all a site's rows."""
    sent = {}
    for key, summary in summaries.items():
        cancellation.check()
        if aggregator := question.aggregator_for(key):
            sent[key] = aggregator.finish(summary)
    return sent


def moments_in(summaries: Mapping[str, Summary]) -> list[Moments]:
    """Each class's moments, if the summaries have them."""
    found = [each.moments if isinstance(each, Survey) else each for each in summaries.values()]
    return [each for each in found if isinstance(each, Moments)]


def with_shape(
    site: Contribution, question: Summarise, summaries: Mapping[str, Summary]
) -> Contribution:
    """Add what a site's summaries show of its columns, for the notes about an odd site."""
    if not (classes := moments_in(summaries)):
        return site
    moments = reduce(Moments.merge, classes)
    means, deviations = tuple(moments.mean.tolist()), tuple(moments.deviation.tolist())
    quantiles = _quantiles(question, summaries)
    effective = float(moments.effective_count) if question.selection.weights else None
    return replace(
        site, means=means, deviations=deviations, quantiles=quantiles, effective_rows=effective
    )


def _quantiles(question: Summarise, summaries: Mapping[str, Summary]) -> tuple[float, ...]:
    """Quantiles of each column, read from the site's survey of all its rows."""
    survey = question.aggregators.get(ALL)
    surveys = [each for each in summaries.values() if isinstance(each, Survey)]
    # A histogram with fewer cells is all that the budget can afford.
    if not isinstance(survey, SurveyColumns) or survey.within or survey.capacity < QUANTILES:
        return ()
    quantiles: list[float] = []
    for columns in zip(*(each.columns for each in surveys), strict=True):
        histogram = reduce(ColumnSummary.merge, columns).histogram()
        up_to = histogram.weights.cumsum()
        cells = up_to.searchsorted((np.arange(QUANTILES) + 0.5) / QUANTILES * up_to[-1])
        quantiles += histogram.places[cells].tolist()
    return tuple(quantiles)
