"""The level `rows`: whatever is asked about the served columns may leave."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from dkde.common.automatic.aggregators import Survey, SurveyColumns
from dkde.common.automatic.column_summary import ColumnSummary
from dkde.common.errors import RefusedError
from dkde.common.privacy.counts import CountNoisily
from dkde.common.privacy.mask_protocol import Step
from dkde.common.privacy.receipt import Receipt
from dkde.common.protocol.messages import ALL, QUANTILES, Contribution, Reply, Request, Summarise
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.status import Describe, SiteStatus, describing
from dkde.common.protocol.tallies import TallyColumns
from dkde.common.summaries.moments import Moments
from dkde.common.summaries.summary import Summary
from dkde.common.tables.shard import Shard
from dkde.site_node.noisy import count_noisily, noisy_reply
from dkde.site_node.rows import text_seed
from dkde.site_node.scan import scan_shard
from dkde.site_node.snapshots import Snapshots, holds_open
from dkde.site_node.tallies import tally_columns


@dataclass(frozen=True)
class ReleaseRows:
    """A node that answers any question from its shard."""

    name: str
    shard: Shard
    snapshots: Snapshots = field(default_factory=Snapshots)

    def ask(self, request: Request, cancellation: Cancellation) -> Reply:
        """Answer any question but a step of a masked run."""
        match question := request.question:
            case Summarise() | TallyColumns():
                return self._from_snapshot(question, request.snapshot, cancellation)
            case CountNoisily():
                return noisy_reply(self.name, count_noisily(self.shard, question, cancellation))
            case Receipt():
                return Reply(sites=(Contribution(self.name),))
            case Describe(count_rows):
                if request.ends_fit:
                    self.snapshots.release(self.shard, request.snapshot)
                rows = self.shard.count_rows() if count_rows else None
                return describing(SiteStatus(self.name, release="rows", rows=rows))
            case Step():
                # The coordinator could ask for its share in the open, and subtract it.
                raise RefusedError(
                    "it releases rows, so it cannot join a masked total; "
                    "choose the sites of one level with --sites"
                )
        raise RefusedError(f"it does not answer {type(question).__name__}")

    def _from_snapshot(
        self, question: Summarise | TallyColumns, name: bytes, cancellation: Cancellation
    ) -> Reply:
        with self.snapshots.read(self.shard, name) as shard:
            if isinstance(question, TallyColumns):
                reply = tally_columns(shard, self.name, question, cancellation)
            else:
                reply = self._summarise(shard, question, cancellation)
        (own,), before = reply.sites, 0
        if holds_open(shard):
            own = replace(own, holds_snapshot=True)
        # With counts, a row of the table stands for many.
        if isinstance(question, Summarise) and question.selection.counts is None:
            before = self.snapshots.rows_before(self.shard, name, own.shard_rows)
        if before > 2 * own.shard_rows:
            own = replace(own, rows_before=before)
        return Reply(reply.summaries, (own,))

    def _summarise(self, shard: Shard, question: Summarise, cancellation: Cancellation) -> Reply:
        seed = question.seed, text_seed(self.name)
        found = scan_shard(shard, question, seed, cancellation, site=self.name)
        summaries = {}
        for label, summary in found.summaries.items():
            cancellation.check()
            if aggregator := question.aggregator_for(label):
                summaries[label] = aggregator.finish(summary)
        quantiles = _quantiles(question, summaries)
        own = Contribution(
            self.name,
            sum(summary.payload_bytes for summary in summaries.values()) + 8 * len(quantiles),
            dict(found.rows),
            found.dropped,
            found.fingerprint if shard.may_change else None,
            found.kinds,
            *_means_and_deviations(summaries),
            left_out=found.left_out,
            quantiles=quantiles,
            beyond_limits=found.beyond_limits,
        )
        return Reply(summaries, (own,))


def _means_and_deviations(
    summaries: Mapping[str, Summary],
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Of each column over all classes. Both are empty if the round gathers no moments."""
    measured = [each.moments if isinstance(each, Survey) else each for each in summaries.values()]
    classes = [each for each in measured if isinstance(each, Moments)]
    if not classes:
        return (), ()
    moments = reduce(Moments.merge, classes)
    return tuple(moments.mean.tolist()), tuple(moments.deviation.tolist())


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
