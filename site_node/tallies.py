"""One pass over a shard that tallies each column by itself."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from dkde.common.left_out import LeftOut
from dkde.common.protocol.messages import ALL, Contribution, Reply
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.selection import Selection
from dkde.common.protocol.tallies import ColumnTallies, Tally, TallyColumns
from dkde.common.summaries.moments import Measure
from dkde.common.summaries.ranks import RankCells, Window, sorted_keys
from dkde.common.summaries.summary import Rows, merge_all
from dkde.common.tables.shard import Batch, Shard
from dkde.common.threads import parallel_map
from dkde.site_node.dask_shard import DaskShard
from dkde.site_node.left_out import count_beyond_limits, count_left_out, left_out_by_class
from dkde.site_node.rows import fingerprint, labelled_by_site, rows_in, usable_rows
from dkde.site_node.scan import ShardScan


def tally_columns(
    shard: Shard, site: str, question: TallyColumns, cancellation: Cancellation
) -> Reply:
    """A site's answer to `TallyColumns`."""
    if question.finds_text:
        columns = question.selection.columns
        text = shard.columns_of_text(columns)
        answer = {name: ColumnTallies(name, {}, {}, name in text) for name in columns}
        return Reply(answer, (Contribution(site),))
    found = _scan(shard, site, question, cancellation)
    size = sum(each.payload_bytes for each in found.summaries.values())
    stamp = found.fingerprint if shard.may_change else None
    own = Contribution(
        site, size, fingerprint=stamp, left_out=found.left_out, beyond_limits=found.beyond_limits
    )
    empty = {name: ColumnTallies(name, {}, {}) for name in question.selection.columns}
    return Reply({**empty, **found.summaries}, (own,))


def _scan(shard: Shard, site: str, question: TallyColumns, cancellation: Cancellation) -> ShardScan:
    selection = question.selection

    def total(scans: Iterable[ShardScan]) -> ShardScan:
        return merge_all(scans, ShardScan.merge) or ShardScan(selection.columns)

    def scan_batch(batch: Batch) -> ShardScan:
        cancellation.check()
        batch = labelled_by_site(batch, selection, site)
        positions = range(len(selection.columns))
        scan = total(_scan_column(batch, at, site, question, shard.may_change) for at in positions)
        return replace(scan, left_out=LeftOut(filtered=batch.filtered))

    if isinstance(shard, DaskShard):
        each_file = partial(_scan_file, site=site, question=question)
        return total(shard.map_files(each_file, cancellation))
    return total(parallel_map(scan_batch, shard.read(selection)))


def _scan_file(file: Shard, _: int, site: str, question: TallyColumns) -> ShardScan:
    return _scan(file, site, question, Cancellation())


def _scan_column(
    batch: Batch, position: int, site: str, question: TallyColumns, may_change: bool
) -> ShardScan:
    column = question.selection.columns[position]
    selection, kind = question.selection.of_column(column), batch.kinds[position]
    batch = batch.of_column(position)
    classes = usable_rows(batch, selection, ())
    left_out = left_out_by_class(batch, selection)

    # A row that misses its label still has its value, unless only some classes are wanted.
    whole = batch if selection.classes else replace(batch, labels=None)
    if batch.labels is not None:
        classes |= usable_rows(_unlabelled(whole, selection), selection, ())
    is_complete = ALL in classes and classes[ALL].count == rows_in(batch)
    left_out[ALL] = (
        LeftOut(filtered=batch.filtered) if is_complete else count_left_out(whole, selection)
    )

    tallies = {label: Tally(counts) for label, counts in left_out.items()}
    for label, rows in classes.items():
        cells = _count(rows, question.windows(column, label), question.most_cells)
        tallies[label] = Tally(left_out.get(label, LeftOut()), Measure().summarise(rows), cells)
    return ShardScan(
        question.selection.columns,
        {column: ColumnTallies(column, tallies, {site: kind} if classes else {})},
        fingerprint=sum(map(fingerprint, classes, classes.values())) % 2**64 if may_change else 0,
        beyond_limits=count_beyond_limits(whole, selection),
    )


def _unlabelled(batch: Batch, selection: Selection) -> Batch:
    """The batch as one class, in which the rows of unwanted classes have no value."""
    if batch.labels is None:
        return batch
    # A missing label is -1, which picks the last entry.
    wanted = np.array([*(name in selection.classes for name in batch.classes), False])[batch.labels]
    return replace(batch, values=np.where(wanted[:, None], batch.values, np.nan), labels=None)


def _count(rows: Rows, windows: tuple[Window, ...], most: int) -> tuple[RankCells, ...]:
    if not windows:
        return ()
    keys, counts = sorted_keys(rows.values[:, 0], rows.counts)
    parts = (window.among(keys) for window in windows)
    return tuple(
        RankCells.of(keys[part], None if counts is None else counts[part], most) for part in parts
    )
