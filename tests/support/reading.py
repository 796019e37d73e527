"""A column of any source, as a site reads it."""

from datetime import datetime, timedelta

import numpy as np

from dkde.common.declarations import interval
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables.reading.lenient import Reading
from dkde.common.tables.source_shard import SourceShard

DATES = ("1900-01-01", "2100-01-01")
DURATIONS = ("0s", "100h")


def days(moment):
    """An ISO time in UTC, as dkde holds it."""
    return (datetime.fromisoformat(moment) - datetime(1970, 1, 1)) / timedelta(days=1)


def values(place, column, where=()):
    """The column's values and its kind."""
    selection = Selection((column,), where=tuple(map(Condition.parse, where)))
    batches = list(SourceShard([str(place)]).read(selection))
    return np.concatenate([batch.values[:, 0] for batch in batches]), batches[-1].kinds[0]


def private_values(place, column, span=(-1e9, 1e9), **forms):
    """The column's values at a private site, where the range says what is wanted."""
    shard = SourceShard([str(place)], reading=Reading(forms))
    selection = Selection((column,), ranges={column: interval(span)})
    return np.concatenate([batch.values[:, 0] for batch in shard.read(selection, lenient=True)])


def labels(place, label, column, lenient=False):
    """Each row's class, or None."""
    shard = SourceShard([str(place)], reading=Reading() if lenient else None)
    return [
        batch.classes[code] if code >= 0 else None
        for batch in shard.read(Selection((column,), label=label), lenient=lenient)
        for code in batch.labels
    ]


def assert_column(place, column, expected, kind="number", span=(-1e30, 1e30)):
    """A private site and any other both read these values, of which None is missing."""
    expected = np.array(expected, float)
    found, found_kind = values(place, column)
    assert found_kind == kind
    np.testing.assert_allclose(found, expected, rtol=1e-14)
    np.testing.assert_allclose(private_values(place, column, span), expected, rtol=1e-14)
