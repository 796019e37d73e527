"""The level `rows`: whatever is asked about the served columns may leave."""

from dataclasses import dataclass, field, replace

from dkde.common import memory
from dkde.common.errors import RefusedError
from dkde.common.privacy.counts import CountNoisily
from dkde.common.privacy.mask_protocol import Step
from dkde.common.privacy.receipt import Receipt
from dkde.common.protocol.answers import finished, with_shape
from dkde.common.protocol.coded_rows import COPIES, CodedRows, RowsWanted
from dkde.common.protocol.messages import Contribution, Reply, Request, Summarise
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.status import Describe, SiteStatus, describing
from dkde.common.protocol.tallies import TallyColumns
from dkde.common.summaries.summary import joined_by_class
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
                return self._from_snapshot(question, request, cancellation)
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
        self, question: Summarise | TallyColumns, request: Request, cancellation: Cancellation
    ) -> Reply:
        name = request.snapshot
        with self.snapshots.read(self.shard, name) as shard:
            if isinstance(question, TallyColumns):
                reply = tally_columns(shard, self.name, question, cancellation)
            else:
                reply = self._summarise(shard, question, request.rows_wanted, cancellation)
        (own,), before = reply.sites, 0
        if holds_open(shard):
            own = replace(own, holds_snapshot=True)
        # With counts, a row of the table stands for many.
        if isinstance(question, Summarise) and question.selection.counts is None:
            before = self.snapshots.rows_before(self.shard, name, own.shard_rows)
        if before > 2 * own.shard_rows:
            own = replace(own, rows_before=before)
        return Reply(reply.summaries, (own,))

    def _summarise(
        self,
        shard: Shard,
        question: Summarise,
        wanted: RowsWanted | None,
        cancellation: Cancellation,
    ) -> Reply:
        seed = question.seed, text_seed(self.name)
        most = wanted.most_rows if wanted else 0
        found = scan_shard(shard, question, seed, cancellation, site=self.name, most_kept=most)
        summaries = finished(question, found.summaries, cancellation)
        own = Contribution(
            self.name,
            sum(summary.payload_bytes for summary in summaries.values()),
            dict(found.rows),
            found.dropped,
            found.fingerprint if shard.may_change else None,
            found.kinds,
            left_out=found.left_out,
            beyond_limits=found.beyond_limits,
        )
        if wanted and found.kept:
            with memory.reserved(COPIES * memory.held_by(found.kept), "code its rows"):
                coded = CodedRows.of(joined_by_class(found.kept), wanted)
            return Reply({}, (replace(own, coded_rows=coded, payload_bytes=coded.payload_bytes),))
        own = with_shape(own, question, summaries)
        size = own.payload_bytes + 8 * len(own.quantiles)
        return Reply(summaries, (replace(own, payload_bytes=size),))
