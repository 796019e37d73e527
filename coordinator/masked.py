"""The level `masked`: each round is summed under masks, so only the roster's total is seen."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

from dkde.common import memory
from dkde.common.axes import Axis
from dkde.common.errors import DataError, OptionError, RefusedError, expect
from dkde.common.left_out import LeftOut
from dkde.common.methods.method import Method, PlanInput
from dkde.common.models.options import Budget, FitOptions
from dkde.common.privacy.declared import range_problem
from dkde.common.privacy.integer_moments import IntegerMoments
from dkde.common.privacy.mask_protocol import METHODS, OfferKey, Offers, Run, SendShare
from dkde.common.privacy.shares import Layout, Share, Sums
from dkde.common.protocol.messages import Reply, Summarise
from dkde.common.protocol.status import Describe, site_statuses
from dkde.common.summaries.moments import Moments
from dkde.common.summaries.summary import Summary
from dkde.coordinator.bandwidth.rules import needs_histograms
from dkde.coordinator.design import Design
from dkde.coordinator.level import Level
from dkde.coordinator.plan import tolerance_of
from dkde.coordinator.sites import Sites

# A share of this many nodes takes 32 MB.
_USUAL_NODES = 2**22
# The total so far, and a share as it is received and read.
_SHARE_COPIES = 4


def are_masked(sites: Sites, options: FitOptions) -> bool:
    """Whether the sites release masked totals."""
    # Masked sites need a range for every column, so other fits need not ask.
    if len(options.selection.ranges) < len(options.selection.columns):
        return False
    reply = sites.send(Describe(count_rows=False))
    terms = [site.masking for site in site_statuses(reply, ()) if site.masking]
    sites.attendance.is_roster = bool(terms)
    sites.count_reasons = all(each.counts_reasons for each in terms)
    sites.attendance.record(reply)
    return sites.attendance.is_roster


class MaskedLevel(Level):
    """Sites that send only moments and whole grids, as shares of a total."""

    name = "masked"
    sends_whole_grids = True
    _first_total: Sums | None = None

    @property
    def left_out(self) -> LeftOut | None:
        return self._first_total.left_out if self._first_total else None

    def check_options(self) -> None:
        super().check_options()
        for column, span in self.selection.ranges.items():
            if problem := range_problem(column, span):
                raise RefusedError(f"{problem} for masked totals")
        only = "the sites release only masked totals, which the"
        if self.options.method not in METHODS:
            raise RefusedError(
                f"{only} method {self.options.method} cannot use; they accept {', '.join(METHODS)}"
            )
        if needs_histograms(self.options):
            raise RefusedError(
                f"{only} rule {self.options.rule} cannot use; "
                "give auto, normal, scott or a number as the bandwidth"
            )

    def measure(self, axes: Sequence[Axis] = ()) -> dict[str, Moments]:
        for axis in axes:
            if axis.scale and self.selection.ranges[axis.name].low <= 0:
                raise OptionError(f"on a log axis, the range of {axis.name!r} must start above 0")
        return super().measure(axes)

    def last_round_options(self, design: Design) -> FitOptions:
        """Each stratum is a whole grid, so the default tolerance gives way if those are large."""
        options = super().last_round_options(design)
        if design.strata is None or options.budget or options.tolerance:
            return options
        for tolerance in (tolerance_of(options), 1e-3):
            methods = self.plan(replace(options, tolerance=tolerance), design).values()
            if sum(method.grid_nodes or 0 for _, method in methods) <= _USUAL_NODES:
                return replace(options, tolerance=tolerance)
        return replace(options, tolerance=1e-2)

    def plan(self, options: FitOptions, design: Design) -> dict[str, tuple[PlanInput, Method]]:
        if options.method == "auto":
            options = replace(options, method="spline")
        if options.budget is None:
            return super().plan(options, design)
        # Every site sends every node, in twice the bytes that a budget is planned with.
        if options.budget.share:
            budget = Budget(share=options.budget.share / (2 * len(self.contributions)))
        else:
            budget = Budget(site_bytes=((options.budget.site_bytes or 0) + 1) // 2)
        try:
            return super().plan(replace(options, budget=budget), design)
        except OptionError:
            raise OptionError("the budget is too small: a masked node takes 8 bytes") from None

    def ask(self, question: Summarise) -> Reply:
        """Two exchanges: the sites offer keys, and then send their shares."""
        question = replace(question, seed=0, count_reasons=self.sites.count_reasons)
        # Sites that count the reasons also know of snapshots.
        is_later = self.sites.has_masked_run and self.sites.count_reasons
        run = Run(question, secrets.token_bytes(16), self.sites.snapshot if is_later else b"")
        layout = Layout.of(run.question)
        memory.require(_SHARE_COPIES * layout.payload_bytes, "add up the masked shares")
        offers = self.sites.ask(OfferKey(run)).total(Offers).offers
        step = SendShare(run, offers)
        self.sites.snapshot = step.snapshot
        reply = self.sites.ask(step)
        self.sites.has_masked_run = True
        total = layout.unpack(reply.total(Share), len(offers))
        if self._first_total is None:
            self._first_total = total
            self._note_dropped(total.dropped)
        if total.stamp != self._first_total.stamp:
            raise DataError("a site's shard has changed since the fit first read it; fit again")

        summaries: dict[str, Summary] = dict(total.summaries)
        for label, summary in total.summaries.items():
            if isinstance(summary, IntegerMoments):
                expect(summary.count > 0, "the masked total is not valid")
                summaries[label] = summary.moments(*question.range_box)
        return Reply(summaries, tuple(replace(site, kinds=total.kinds) for site in reply.sites))

    def _note_dropped(self, dropped: int) -> None:
        if dropped:
            selection = self.selection
            limits = "ranges, bounds" if selection.bounds else "ranges"
            limits = f"{limits} or classes" if selection.classes else limits.replace(",", " or")
            self.notes.append(
                f"{dropped:,} rows in all were left out: missing a value, or outside the {limits}"
            )
