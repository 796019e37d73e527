"""The level `masked`: nothing leaves but shares of a total over the roster."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from dkde.common.audit import AuditLog
from dkde.common.errors import CancelledError, RefusedError, StorageError, UnreachableError
from dkde.common.privacy.declared import require_declared
from dkde.common.privacy.integer_moments import SumIntegerMoments
from dkde.common.privacy.mask_protocol import TERMS, OfferKey, Offers, SendShare
from dkde.common.privacy.masks import Member
from dkde.common.privacy.shares import QUANTUM, Layout, Share, Sums, Veto, could_overflow
from dkde.common.protocol import wire
from dkde.common.protocol.messages import ALL, Contribution, Reply, Request, Summarise
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.status import Describe, Masking, SiteStatus, describing
from dkde.common.protocol.tallies import TallyColumns
from dkde.common.summaries.summary import Aggregator, Rows, Summary
from dkde.common.tables.reading.raw_rows import position_of
from dkde.common.tables.shard import Shard
from dkde.site_node.census import Census
from dkde.site_node.scan import scan_with_census
from dkde.site_node.snapshots import Snapshots, holds_open

MIN_ROWS = 10
# Longer than any fit. Past this, the coordinator cannot ask about the rows as they were.
SNAPSHOT_SECONDS = 6 * 3600.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReleaseMasked:
    """A node that answers only with masked shares, and only over its whole roster."""

    name: str
    shard: Shard
    member: Member
    labels: tuple[str, ...] = ()  # the columns that may divide the rows into classes
    min_rows: int = MIN_ROWS
    audit: AuditLog | None = None  # for vetoes, which look like answers to everything else
    snapshots: Snapshots = field(default_factory=lambda: Snapshots(lifetime=SNAPSHOT_SECONDS))

    def ask(self, request: Request, cancellation: Cancellation) -> Reply:
        """Answer `Describe` or a step of a masked run, and refuse any other question."""
        match request.question:
            case Describe():
                if request.ends_fit:
                    self.snapshots.release(self.shard, request.snapshot)
                roster = self.member.roster
                terms = Masking(roster.names, roster.digest.hex(), self.min_rows, self.labels)
                return describing(SiteStatus(self.name, release="masked", masking=terms))
            case Summarise() as question:
                self._admit(question)
                raise RefusedError(f"it answers this only under masks; {TERMS}")
            case TallyColumns(selection):
                require_declared(selection, TERMS)
            case OfferKey(run):
                self._admit(run.question)
                _check_dimensions(run.question)
                offers = Offers((self.member.offer(run, request.analyst),))
                return Reply({ALL: offers}, (Contribution(self.name),))
            case SendShare(run, offered) as step:
                masks = self.member.masks(run, request.analyst, offered)
                layout = Layout.of(run.question)
                is_later = bool(run.snapshot)
                with self.snapshots.read(self.shard, step.snapshot, must_exist=is_later) as shard:
                    share = self._share(shard, run.question, request.analyst, layout, cancellation)
                own = Contribution(
                    self.name, layout.payload_bytes, holds_snapshot=holds_open(shard)
                )
                return Reply({ALL: masks.hide(share)}, (own,))
        raise RefusedError(TERMS)

    def _admit(self, question: Summarise) -> None:
        """Every refusal that is made in the open. None of them depends on the rows."""
        selection = question.selection
        require_declared(selection, TERMS)
        try:
            Layout.of(question)
        except RefusedError as refusal:
            raise RefusedError(f"{refusal}; {TERMS}") from None
        present = self.shard.columns()
        for column in selection.used_columns:
            position_of(column, present)
        for label in Census(selection).unfiltered.labels:
            listed = {position_of(each, present) for each in self.labels}
            if position_of(label, present) not in listed:
                allowed = f"only {', '.join(self.labels)}" if self.labels else "no column"
                raise RefusedError(
                    f"it allows {allowed} as a label or in a condition on text (its --labels), "
                    f"not {label!r}"
                )

    def _share(
        self,
        shard: Shard,
        question: Summarise,
        analyst: str,
        layout: Layout,
        cancellation: Cancellation,
    ) -> Share:
        selection = question.selection
        try:
            found = scan_with_census(shard, _in_integers(question, layout), cancellation)
            # A site with no row in the ranges would otherwise answer sooner.
            _rehearse(question, layout, {*layout.measured, *layout.binned} - {*found.summaries})
            classes = Census(selection).unfiltered.classes
            rows = {label: found.held[label] for label in classes or (ALL,)}
            if min(rows.values()) < self.min_rows:
                veto, held = Veto.TOO_FEW_ROWS, rows if classes else rows[ALL]
                reason = f"--min-rows is {self.min_rows}, and it has {held}"
            elif could_overflow(found.held.total(), len(self.member.roster.keys)):
                veto, reason = Veto.OVERFLOW, "its rows could overflow the total"
            else:
                stamp = self.member.stamp(wire.encode(selection) + str(found.fingerprint).encode())
                sums = Sums(found.summaries, found.dropped, stamp, found.kinds, found.left_out)
                return layout.pack(sums)
        except (CancelledError, UnreachableError):
            raise
        except Exception as error:
            veto, reason = Veto.BAD_ROWS, f"{error} {getattr(error, 'detail', None) or ''}"
        log.warning("refused a masked fit of %s: %s", ", ".join(selection.used_columns), reason)
        if self.audit:
            # An error here would tell of the veto.
            with suppress(StorageError):
                self.audit.append("vetoed", analyst=analyst, error=veto.reason, question=question)
        return layout.pack_veto(veto)


@dataclass(frozen=True)
class _InQuanta(Aggregator):
    """Has each row add whole multiples of a share's unit to a grid."""

    aggregator: Aggregator

    def summarise(self, rows: Rows) -> Summary:
        weights = None if rows.weights is None else np.rint(rows.weights / QUANTUM) * QUANTUM
        return self.aggregator.summarise(replace(rows, weights=weights, quantum=QUANTUM))

    def check(self, summary: Summary, dimensions: int) -> None:
        self.aggregator.check(summary, dimensions)


def _in_integers(question: Summarise, layout: Layout) -> Summarise:
    """The question with each row rounded on its own, so that a total is an exact sum.

    Were a site to round its sums, their last bits would show which rows share a site.
    """
    exact: dict[str, Aggregator] = {
        key: _InQuanta(own) for key, own in question.aggregators.items()
    }
    exact |= dict.fromkeys(layout.measured, SumIntegerMoments(*question.range_box))
    return replace(question, aggregators=exact)


def _check_dimensions(question: Summarise) -> None:
    """Refuse openly a question that would fail only at a site that has a row in its ranges."""
    layout = Layout.of(question)
    if question.strata:
        _any_row(question).expect_dimensions(question.strata.means.shape[1])
    _rehearse(question, layout, (*layout.measured, *layout.binned))


def _rehearse(question: Summarise, layout: Layout, keys: Iterable[str]) -> None:
    """Summarise a made-up row for each of these keys."""
    for aggregator in map(_in_integers(question, layout).aggregator_for, keys):
        assert aggregator is not None
        aggregator.summarise(_any_row(question))


def _any_row(question: Summarise) -> Rows:
    return Rows(np.zeros((1, len(question.selection.columns))))
