"""`dkde.fit` and `dkde.describe`: the rounds of a network, with every site in this process."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dkde import rehearsal
from dkde.common import limits
from dkde.common.columns import find_column
from dkde.common.dates import DateOrder
from dkde.common.errors import DataError, OptionError
from dkde.common.models.fitted import FittedModel
from dkde.common.models.options import FitOptions, takes_describe_options, takes_fit_options
from dkde.common.models.requests import USUAL_PROBABILITIES, DescribeRequest
from dkde.common.models.weighted_points import ScatteredPoints
from dkde.common.placement import Placement
from dkde.common.protocol import wire
from dkde.common.protocol.answers import parts_of
from dkde.common.protocol.group import Group
from dkde.common.protocol.messages import Link, Reply, Request, Summarise
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.selection import row_columns
from dkde.common.summaries.mapped import kernel_centres
from dkde.common.summaries.summary import Rows
from dkde.common.tables.locations import site_names
from dkde.common.tables.opening import open_shard
from dkde.common.tables.reading.conventions import Conventions
from dkde.common.tables.shard import Shard
from dkde.common.tables.sources.source import StoredShard
from dkde.coordinator import rounds
from dkde.coordinator.describing import statistics
from dkde.description import Description
from dkde.model import Model
from dkde.points import is_table, own_rows
from dkde.row_arrays import is_sequence, with_arrays
from dkde.site_node.release_rows import ReleaseRows
from dkde.site_node.rows import labelled_by_site, usable_rows

# An array of up to so many rows, in more than so many columns, is probably transposed.
_FEW_ROWS, _FEW_COLUMNS = 8, 5


@takes_fit_options
def fit(
    shards: Any,
    columns: str | Iterable[str] | None = None,
    *,
    missing: Any = None,
    date_order: DateOrder | None = None,
    **options: Any,
) -> Model:
    """Fit one density to all the shards, as if they were pooled.

    Each shard acts as a site in this process, and the rounds are the same as over a network.

    Parameters
    ----------
    shards : array_like, frame or path, or a list or dict of them
        The rows of each site. A dict of frames, paths or 2-D arrays also names the sites. An
        array's columns are named `x0`, `x1`, and so on. A path may name a sheet or a table, as in
        `book.xlsx#2024` and `postgresql://host/clinic#visits`.
    columns : str or iterable of str, optional
        The axes of the density. By default, all columns except the `weights`, `counts` and
        `label`. Those three may also be arrays: one with a value for each row of all the shards,
        or a list or dict of one for each shard.
    missing : str, list of str or dict, optional
        Further values that mean "missing", as in `["chol=0"]` or `{"chol": [0, -99]}`.
    date_order : {"dmy", "mdy"}, optional
        How to read dates such as 03/04/2024. By default another cell of the column must show it.

    Returns
    -------
    Model

    Examples
    --------
    >>> dkde.fit([np.array([0.0, 1.0]), np.array([2.0, 3.0])], bandwidth=1).pdf([1.5]).round(4)
    array([0.2408])
    >>> dkde.fit([east, west], "age", bounds={"age": (0, None)}).cdf([0]).round(4)
    array([0.])
    """
    rehearsal.start_if_first()
    conventions = Conventions.parse(missing, date_order, "python")
    with _open(shards, columns, conventions, options) as (opened, columns, options):
        parsed = FitOptions.parse(columns, **options)
        fitted = rounds.fit(_in_process(opened), parsed)
        return Model(fitted, _with_rows(fitted, opened) if parsed.method == "exact" else None)


@takes_describe_options
def describe(
    shards: Any,
    columns: str | Iterable[str] | None = None,
    *,
    p: Any = USUAL_PROBABILITIES,
    missing: Any = None,
    date_order: DateOrder | None = None,
    **options: Any,
) -> Description:
    """Give each column's count, mean, deviation and quantiles, as if the shards were pooled.

    Each column uses all of its own values. The quantiles are those of `numpy.quantile`.

    Parameters
    ----------
    shards : array_like, frame or path, or a list or dict of them
        The rows of each site, as for `fit`.
    columns : str or iterable of str, optional
        Columns of numbers or times. By default, all such columns except the `counts` and `label`.
    p : float or array_like
        The probabilities of the quantiles.
    missing : str, list of str or dict, optional
        Further values that mean "missing", as in `["chol=0"]` or `{"chol": [0, -99]}`.
    date_order : {"dmy", "mdy"}, optional
        How to read dates such as 03/04/2024. By default another cell of the column must show it.

    Returns
    -------
    Description

    Examples
    --------
    >>> dkde.describe({"east": east, "west": west}, "age", p=[0.025, 0.5], by_site=True)
    column  site     n  missing     mean       sd     q2.5      q50
    age     all   1000        0  52.5709  11.3343  35.2366  50.2566
    age     east   600        0  51.9111  11.1414  34.6786  49.0972
    age     west   400        0  53.5605  11.5611  35.4008  52.6865
    """
    conventions = Conventions.parse(missing, date_order, "python")
    with _open(shards, columns, conventions, options) as (opened, names, options):
        request = replace(DescribeRequest.parse(names, p, **options), skips_text=columns is None)
        return Description(statistics.describe(_in_process(opened), request))


@contextmanager
def _open(
    shards: Any,
    columns: str | Iterable[str] | None,
    conventions: Conventions,
    options: dict[str, Any],
) -> Iterator[tuple[Mapping[str, Shard], str | Iterable[str], dict[str, Any]]]:
    """Snapshots by site, the columns, and the options with a column's name for each array."""
    sources = _named(shards)
    given = {name: open_shard(source, conventions) for name, source in sources.items()}
    with ExitStack() as snapshots:
        with own_rows():
            for name, shard in given.items():
                if isinstance(shard, StoredShard):
                    snapshot = snapshots.enter_context(closing(shard.source.snapshot()))
                    given[name] = shard.reading_from(snapshot)
            if columns is None:
                _refuse_transposed(sources.values())
            else:
                _refuse_values_as_columns(columns, given.values())
            opened, options = with_arrays(sources, given, options)
            if columns is None:
                columns = _shared_columns(given, row_columns(options))
        yield opened, columns, options


def _in_process(shards: Mapping[str, Shard]) -> Group:
    return Group("coordinator", [_InProcess(ReleaseRows(*each)) for each in shards.items()])


@dataclass(frozen=True)
class _InProcess:
    """Counts the bytes that a network would carry."""

    node: ReleaseRows

    @property
    def name(self) -> str:
        return self.node.name

    def ask(self, request: Request, cancellation: Cancellation) -> Reply:
        with own_rows():
            # Its shard is a snapshot already.
            reply = self.node.ask(replace(request, snapshot=b""), cancellation)
        link = Link(self.name, len(wire.encode(request)), len(wire.encode(reply)))
        return Reply(reply.summaries, reply.sites, (link,))


def _named(shards: Any) -> dict[str, Any]:
    if isinstance(shards, Mapping) and shards and all(map(_has_columns, shards.values())):
        return {str(name): shard for name, shard in shards.items()}
    if isinstance(shards, Iterator) and not hasattr(shards, "schema"):
        shards = list(shards)
    if not isinstance(shards, list | tuple) or not shards or not _is_shard(shards[0]):
        shards = [shards]
    elif all(map(_is_flat_list, shards)) and len(set(map(len, shards))) == 1:
        raise DataError(
            "a list of equally long lists could be one shard's rows, or one shard each; "
            "pass np.array(rows), or a list of arrays"
        )
    if all(isinstance(each, str | os.PathLike) for each in shards):
        return site_names(list(map(os.fsdecode, shards)))
    return {f"shard{number}": shard for number, shard in enumerate(shards)}


def _has_columns(item: Any) -> bool:
    """In a dict, anything else is a column of one shard."""
    return is_table(item) or getattr(item, "ndim", 1) == 2


def _is_shard(item: Any) -> bool:
    return isinstance(item, list | tuple) or is_table(item) or bool(np.ndim(item))


def _is_flat_list(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) > 0 and not _is_shard(item[0])


def _refuse_transposed(sources: Iterable[Any]) -> None:
    """Refuse arrays of shape (d, n), as scipy takes them, whose columns the caller did not name."""
    shapes: list[tuple[int, ...]] = [
        np.shape(each) if not is_table(each) else () for each in sources
    ]
    if not all(len(shape) == 2 and shape[0] > 0 for shape in shapes):
        return
    rows, columns = max(shape[0] for shape in shapes), max(shape[1] for shape in shapes)
    is_flat = rows <= _FEW_ROWS and columns > max(2 * rows, _FEW_COLUMNS)
    total = sum(shape[0] for shape in shapes)
    if (is_flat and total < columns) or columns > max(total, limits.DIMENSIONS):
        raise DataError(
            f"an array of shape {shapes[0]} is {shapes[0][0]} rows in {shapes[0][1]:,} columns, "
            "since dkde takes (n, d) where scipy takes (d, n); pass its transpose, data.T, "
            "or name the columns to fit: x0, x1, …"
        )


def _refuse_values_as_columns(columns: Any, shards: Collection[Shard]) -> None:
    """Refuse `fit(X, y)`, as scikit-learn takes it."""
    if not is_sequence(columns) or isinstance(columns, Mapping):
        return
    if getattr(columns, "ndim", 1) == 1 and not any(map(is_sequence, columns)):
        known = next(iter(shards)).columns()
        if len(columns) <= len(known) and all(find_column(str(c), known) for c in columns):
            return
        if len(columns) != sum(shard.count_rows() for shard in shards):
            return
        if len(columns) <= len(known) and all(isinstance(name, str) for name in columns):
            return
    raise OptionError(
        "the second argument of fit names the columns, but it holds values; for a class for each "
        "value, write fit(X, label=y); for one more column, fit(np.column_stack([X, y])); "
        "for two shards, fit([X, Y])"
    )


def _shared_columns(shards: Mapping[str, Shard], others: list[str]) -> list[str]:
    (first, columns), *rest = ((name, shard.columns()) for name, shard in shards.items())
    for name, own in rest:
        if len(own) != len(columns):
            raise DataError(
                f"{first} has {len(columns)} columns and {name} has {len(own)}; name those to fit"
            )
    return [column for column in columns if not find_column(column, others)]


def _with_rows(fitted: FittedModel, shards: Mapping[str, Shard]) -> FittedModel:
    """An exact model that holds a copy of its rows, since they are in this process anyway."""
    metadata, selection = fitted.metadata, fitted.metadata.options.selection
    question = Summarise(selection, {}, axes=metadata.axes, strata=metadata.strata)
    parts = defaultdict(list)
    for site in metadata.report.sites:
        for batch in shards[site.name].read(selection):
            labelled = labelled_by_site(batch, selection, site.name)
            for label, rows in usable_rows(labelled, selection, ()).items():
                for key, part in parts_of(question, label, rows):
                    parts[key].append(part)
    placements = {key: each for info in metadata.classes for key, each in info.parts.items()}
    points = {key: _points(batches, placements[key]) for key, batches in parts.items()}
    return replace(fitted, points=points)


def _points(batches: list[Rows], placement: Placement) -> ScatteredPoints:
    values = np.concatenate([rows.values for rows in batches])
    weights = [np.ones(len(r.values)) if r.weights is None else r.weights for r in batches]
    centres = kernel_centres(values, placement.whitening, placement.shrinkage)
    return ScatteredPoints(centres, np.concatenate(weights), np.array(placement.bandwidth), 0.0)
