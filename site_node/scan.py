"""One pass over a shard: summarise each batch on its own thread, and merge."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from dkde.common import limits
from dkde.common.beyond_limits import BeyondLimit, merged
from dkde.common.columns import Kind
from dkde.common.left_out import LeftOut
from dkde.common.protocol.answers import require_room_for, summarise_classes
from dkde.common.protocol.messages import Summarise, common_kinds, merge_by_class, require_room
from dkde.common.protocol.node import Cancellation
from dkde.common.summaries.summary import Rows, Summary, merge_all
from dkde.common.tables.shard import Batch, Shard
from dkde.common.threads import parallel_map
from dkde.site_node.census import Census
from dkde.site_node.dask_shard import DaskShard
from dkde.site_node.left_out import count_beyond_limits, count_left_out
from dkde.site_node.rows import fingerprint, labelled_by_site, rows_in, usable_rows, within_scales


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
    kept: tuple[Mapping[str, Rows], ...] = ()  # each batch's rows, in place of summaries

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
            self.kept + other.kept,
        )


def scan_shard(
    shard: Shard,
    question: Summarise,
    seed: tuple[int, ...],
    cancellation: Cancellation,
    *,
    lenient: bool = False,
    site: str = "",
    most_kept: int = 0,
) -> ShardScan:
    """Summarise the selected rows of a shard, or keep them if there are at most `most_kept`.

    If `lenient`, unreadable rows are left out.
    """
    if isinstance(shard, DaskShard):
        each_file = partial(_scan_file, question=question, seed=seed, lenient=lenient, site=site)
        return _total(shard.map_files(each_file, cancellation), question)
    selection = question.selection
    batches, are_few = _are_at_most(shard.read(selection, lenient=lenient), most_kept)

    def scan_batch(numbered: tuple[int, Batch]) -> ShardScan:
        cancellation.check()
        number, batch = numbered
        batch = labelled_by_site(batch, selection, site)
        classes = usable_rows(batch, selection, (*seed, number), lenient=lenient)
        counts = {label: rows.count for label, rows in classes.items()}
        dropped = rows_in(batch) - sum(counts.values())
        return ShardScan(
            selection.columns,
            {} if are_few else summarise_classes(question, classes, cancellation),
            counts,
            dropped,
            sum(map(fingerprint, classes, classes.values())) % 2**64 if shard.may_change else 0,
            batch.kinds if classes else (),
            left_out=count_left_out(batch, selection) if dropped else LeftOut(0, 0, batch.filtered),
            beyond_limits=count_beyond_limits(batch, selection),
            kept=(classes,) if are_few and classes else (),
        )

    return _total(parallel_map(scan_batch, enumerate(batches)), question)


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
            summarise_classes(question, classes, cancellation),
            counts,
            rows_in(batch) - sum(counts.values()),
            sum(map(fingerprint, selected, selected.values())) % 2**64 if shard.may_change else 0,
            batch.kinds if held.total() else (),
            held,
            replace(count_left_out(batch, question.selection), filtered=filtered),
        )

    return _total(parallel_map(scan_batch, shard.read(census.unfiltered)), question)


def _are_at_most(batches: Iterable[Batch], most: int) -> tuple[Iterable[Batch], bool]:
    """The same batches, and whether they have so few rows, for which some are read ahead."""
    if not most:
        return batches, False
    rest, first = iter(batches), deque[Batch]()
    for batch in rest:
        first.append(batch)
        most -= len(batch.values)
        if most < 0:
            return chain((first.popleft() for _ in range(len(first))), rest), False
    return first, True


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
    require_room_for(question, total.summaries)
    return total
