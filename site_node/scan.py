"""One pass over a shard: summarise each batch on its own thread, and merge."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from dkde.common import limits, memory
from dkde.common.beyond_limits import BeyondLimit, merged
from dkde.common.columns import Kind
from dkde.common.left_out import LeftOut
from dkde.common.protocol.messages import Summarise, common_kinds, merge_by_class, require_room
from dkde.common.protocol.node import Cancellation
from dkde.common.summaries.stratify import divide, to_scales
from dkde.common.summaries.summary import Aggregator, Rows, Summary, merge_all
from dkde.common.tables.shard import Batch, Shard
from dkde.common.threads import parallel_map
from dkde.site_node.census import Census
from dkde.site_node.dask_shard import DaskShard
from dkde.site_node.left_out import count_beyond_limits, count_left_out
from dkde.site_node.rows import fingerprint, labelled_by_site, rows_in, usable_rows, within_scales

# What summarising a batch allocates: copies of its values, and for grids a window and its bins.
_BATCH_COPIES = 4
_BYTES_A_NODE, _BINNING_BYTES = 24, 2**28


@dataclass(frozen=True)
class ShardScan:
    """The summaries and row counts, by class, of some of a shard's batches."""

    columns: tuple[str, ...]
    summaries: Mapping[str, Summary] = field(default_factory=dict)
    rows: Mapping[str, int] = field(default_factory=dict)
    dropped: int = 0
    fingerprint: int = 0
    kinds: tuple[Kind, ...] = ()
    held: Counter[str] = field(default_factory=Counter)  # as `Census.count` gives them
    left_out: LeftOut = field(default_factory=LeftOut)
    beyond_limits: tuple[BeyondLimit, ...] = ()

    def merge(self, other: "ShardScan") -> "ShardScan":
        """The scan of both sets of batches."""
        rows = Counter(self.rows) + Counter(other.rows)
        limits.require("classes", len(rows), limits.CLASSES)
        summaries = merge_by_class(self.summaries, other.summaries)
        require_room(sum(summary.payload_bytes for summary in summaries.values()))
        return ShardScan(
            self.columns,
            summaries,
            rows,
            self.dropped + other.dropped,
            (self.fingerprint + other.fingerprint) % 2**64,
            common_kinds(self.columns, {"one file": self.kinds, "another": other.kinds}),
            self.held + other.held,
            self.left_out + other.left_out,
            merged(self.beyond_limits + other.beyond_limits),
        )


def scan_shard(
    shard: Shard,
    question: Summarise,
    seed: tuple[int, ...],
    cancellation: Cancellation,
    *,
    lenient: bool = False,
    site: str = "",
) -> ShardScan:
    """Summarise the selected rows of a shard. If `lenient`, unreadable rows are left out."""
    if isinstance(shard, DaskShard):
        each_file = partial(_scan_file, question=question, seed=seed, lenient=lenient, site=site)
        return _total(shard.map_files(each_file, cancellation), question)
    selection = question.selection

    def scan_batch(numbered: tuple[int, Batch]) -> ShardScan:
        cancellation.check()
        number, batch = numbered
        batch = labelled_by_site(batch, selection, site)
        classes = usable_rows(batch, selection, (*seed, number), lenient=lenient)
        counts = {label: rows.count for label, rows in classes.items()}
        dropped = rows_in(batch) - sum(counts.values())
        return ShardScan(
            selection.columns,
            _summarise(question, classes, cancellation),
            counts,
            dropped,
            sum(map(fingerprint, classes, classes.values())) % 2**64 if shard.may_change else 0,
            batch.kinds if classes else (),
            left_out=count_left_out(batch, selection) if dropped else LeftOut(0, 0, batch.filtered),
            beyond_limits=count_beyond_limits(batch, selection),
        )

    batches = enumerate(shard.read(selection, lenient=lenient))
    return _total(parallel_map(scan_batch, batches), question)


def scan_with_census(shard: Shard, question: Summarise, cancellation: Cancellation) -> ShardScan:
    """Summarise the selected rows, so that no error depends on the question's numbers.

    Nor do `held` and `kinds`. A row outside the bounds or off a scale is left out.
    """
    if isinstance(shard, DaskShard):
        each_file = partial(_scan_file_with_census, question=question)
        return _total(shard.map_files(each_file, cancellation), question)
    census = Census(question.selection)

    def scan_batch(whole: Batch) -> ShardScan:
        cancellation.check()
        held, batch = census.count(whole), census.filter(whole)
        filtered = len(whole.values) - len(batch.values)
        selected = usable_rows(batch, question.selection, (), lenient=True)
        classes = within_scales(selected, question.axes)
        counts = {label: rows.count for label, rows in classes.items()}
        return ShardScan(
            question.selection.columns,
            _summarise(question, classes, cancellation),
            counts,
            rows_in(batch) - sum(counts.values()),
            sum(map(fingerprint, selected, selected.values())) % 2**64 if shard.may_change else 0,
            batch.kinds if held.total() else (),
            held,
            replace(count_left_out(batch, question.selection), filtered=filtered),
        )

    return _total(parallel_map(scan_batch, shard.read(census.unfiltered)), question)


def parts_of(question: Summarise, label: str, rows: Rows) -> Iterator[tuple[str, Rows]]:
    """The rows that each of a class's aggregators is given, with its key. None is empty."""
    rows = replace(rows, values=to_scales(rows.values, question.axes))
    if question.strata is None:
        yield label, rows
        return
    rows.expect_dimensions(question.strata.means.shape[1])
    keys, divided = question.keys_of(label), divide(rows, question.strata)
    for number, (columns, weights) in enumerate(divided):
        if len(weights):
            values, counts = (columns, None) if rows.counts is None else (columns[:-1], columns[-1])
            yield keys[number], Rows(values.T, weights, (*rows.seed, number), counts)


def _summarise(
    question: Summarise, classes: Mapping[str, Rows], cancellation: Cancellation
) -> dict[str, Summary]:
    aggregators = _aggregators(
        question, (key for each in classes for key in question.keys_of(each))
    )
    least = _require_room_for(aggregators)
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


def _require_room_for(aggregators: Iterable[Aggregator]) -> int:
    """The bytes that these take even for one row each, if that is within the limit."""
    size = sum(aggregator.bytes_for_one_row for aggregator in aggregators)
    require_room(size)
    return size


def _scan_file(
    file: Shard, number: int, question: Summarise, seed: tuple[int, ...], lenient: bool, site: str
) -> ShardScan:
    return scan_shard(file, question, (*seed, number), Cancellation(), lenient=lenient, site=site)


def _scan_file_with_census(file: Shard, _: int, question: Summarise) -> ShardScan:
    return scan_with_census(file, question, Cancellation())


def _size(scan: ShardScan) -> int:
    return sum(summary.payload_bytes for summary in scan.summaries.values())


def _total(scans: Iterable[ShardScan], question: Summarise) -> ShardScan:
    total = merge_all(scans, ShardScan.merge, _size) or ShardScan(question.selection.columns)
    _require_room_for(_aggregators(question, total.summaries))
    return total
