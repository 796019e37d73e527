"""A level of release, as the coordinator sees it: what it can do, and how it is asked."""

import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import ClassVar, TypeVar

import numpy as np

from dkde.common import limits, memory
from dkde.common.arrays import Floats
from dkde.common.axes import Axis, maps_of
from dkde.common.errors import DataError, OptionError, expect
from dkde.common.left_out import LeftOut
from dkde.common.methods.method import Method, MethodReport, PlanInput
from dkde.common.models.coordinates import placed
from dkde.common.models.options import Budget, FitOptions
from dkde.common.models.report import BYTES_PER_VALUE
from dkde.common.models.weighted_points import GridPoints, WeightedPoints
from dkde.common.privacy.bumps import NoisySums
from dkde.common.protocol.answers import moments_in
from dkde.common.protocol.messages import (
    ALL,
    Contribution,
    Reply,
    Summarise,
    common_kinds,
    require_room,
)
from dkde.common.strata import Strata, class_of
from dkde.common.summaries.moments import Measure, Moments
from dkde.common.summaries.precision import Precision
from dkde.common.summaries.summary import Aggregator, expect_kind
from dkde.coordinator import rows_wanted
from dkde.coordinator.bandwidth.rules import choose_bandwidths
from dkde.coordinator.design import Design
from dkde.coordinator.held_rows import HeldRows
from dkde.coordinator.model_size import foresee
from dkde.coordinator.plan import plan, plan_inputs, tolerance_of
from dkde.coordinator.sites import Sites
from dkde.coordinator.spellings import require_one_spelling

T = TypeVar("T")

_ROWS_ARE_GONE = "the sites no longer have rows that they counted"


@dataclass(frozen=True)
class MergedModels:
    """What the last round of a fit gathered. The defaults are those of the method `exact`."""

    points: Mapping[str, WeightedPoints] = field(default_factory=dict)  # by part
    # Of each part, the largest first.
    methods: Sequence[MethodReport] = (MethodReport("exact", "every row, at each query"),)
    tolerance: float | None = None
    payloads: Mapping[str, int] = field(default_factory=dict)  # bytes, by site
    noise: float | None = None
    noisy_sums: NoisySums | None = None


class Level:
    """The level `rows`, at which sites answer anything. The stricter levels narrow it."""

    name: ClassVar[str] = "rows"
    can_survey: ClassVar[bool] = True  # whether further rounds may look at the rows' shape
    sends_whole_grids: ClassVar[bool] = False  # whose size is known, and judged, in every round

    def __init__(self, sites: Sites, options: FitOptions) -> None:
        self.sites, self.options, self.selection = sites, options, options.selection
        self.seed = secrets.randbits(64) if options.seed is None else options.seed
        self.contributions: Sequence[Contribution] = ()  # to the first round
        self.fingerprints: dict[str, int] = {}
        self.choosing_bytes: Counter[str] = Counter()  # sent for the automatic rule, by site
        self.notes: list[str] = []
        self.held = HeldRows(sites.cancellation)
        self._labels: set[str] = set()
        self._first_moments: Sequence[Moments] = ()

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The axes as the user asked for them. Until the first round, all hold numbers."""
        found = {f"site {site.name}": site.kinds for site in self.contributions}
        columns = self.selection.columns
        return self.options.requested_axes(
            common_kinds(columns, found) or ["number"] * len(columns)
        )

    @property
    def left_out(self) -> LeftOut | None:
        """The rows that all sites together left out, unless some site does not say."""
        each = [site.left_out for site in self.contributions if site.left_out is not None]
        return sum(each, LeftOut()) if len(each) == len(self.contributions) else None

    @property
    def may_hold_rows(self) -> bool:
        """Whether sites may send rows in place of summaries. A method or a budget forbids it."""
        return self.name == "rows" and self.options.method == "auto" and not self.options.budget

    @property
    def extremes(self) -> tuple[Floats, Floats]:
        """Each column's least and greatest value, from the first round at the level `rows`."""
        lows, highs = zip(*((each.low, each.high) for each in self._first_moments), strict=True)
        return reduce(np.minimum, lows), reduce(np.maximum, highs)

    def check_options(self) -> None:
        """Refuse what this level cannot do, before any site has worked or paid for it."""
        if self.options.dry_run:
            raise OptionError("a dry run predicts the noise of a private fit, so it needs epsilon")

    def measure(self, axes: Sequence[Axis] = ()) -> dict[str, Moments]:
        """Each class's count, mean, covariance and range, on the axes' scales."""
        pairs = self.options.whiten and len(self.selection.columns) > limits.NARROW
        return self.summarise_classes("counting rows", Measure(pairs), Moments, axes)[0]

    def summarise_classes(
        self,
        purpose: str,
        aggregator: Aggregator,
        kind: type[T],
        axes: Sequence[Axis] = (),
        precision: Precision | None = None,
    ) -> tuple[dict[str, T], Sequence[Contribution]]:
        """One round, with the same aggregator for every class. Also gives each site's part."""
        question = Summarise(self.selection, {ALL: aggregator}, self.seed, maps_of(axes))
        reply = self._round(purpose, replace(question, precision=precision))
        if not self.contributions:
            rows = (each for site in reply.sites for each in site.rows.items())
            require_one_spelling(self.selection, rows)
            self.contributions, self._labels = reply.sites, set(reply.summaries)
            self._first_moments = moments_in(reply.summaries)
        if not self._labels:
            raise DataError(self._why_no_rows())
        expect(reply.summaries.keys() == self._labels, _ROWS_ARE_GONE)
        limits.require("classes", len(self._labels), limits.CLASSES)
        summaries = {label: expect_kind(each, kind) for label, each in reply.summaries.items()}
        return summaries, reply.sites

    def bandwidths(self, moments: Mapping[str, Moments], axes: Sequence[Axis]) -> dict[str, Floats]:
        """Each class's bandwidth by a named rule, or as it was given."""
        summarise = partial(self.summarise, axes=axes)
        return choose_bandwidths(self.options, moments, summarise, self.notes)

    def gather_models(self, design: Design) -> MergedModels:
        """The last round: broadcast each part's method, and merge the sites' local models."""
        if self.options.method == "exact":
            return MergedModels()
        options = self.last_round_options(design)
        plans = self.plan(options, design)
        placements = {key: own for each in design.classes for key, own in each.parts.items()}

        def ask(purpose: str, by_part: Mapping[str, Aggregator]) -> Reply:
            aggregators = {key: placed(each, placements[key]) for key, each in by_part.items()}
            return self.summarise(purpose, aggregators, design.axes, design.strata)

        if self.may_hold_rows:
            self._want_rows_for(design, plans)
        if not self.sends_whole_grids:
            foresee(plans, partial(ask, "counting points"))
        reply = ask("gathering local models", {key: method for key, (_, method) in plans.items()})

        payloads = Counter({site.name: site.payload_bytes for site in reply.sites})
        payloads += self.choosing_bytes + self.held.payloads
        spent = rows_wanted.ROUNDING_SHARE if self.held.are_rounded else 0
        # Each summary is let go as soon as it has been turned into points.
        summaries = dict(reply.summaries)
        del reply

        points, methods, size = {}, {}, 0
        for key in list(summaries):
            (given, method), summary = plans[key], summaries.pop(key)
            points[key] = own = method.weighted_points(summary, replace(given, spent=spent))
            methods[key] = method.describe(summary)
            # A few frequencies may unfold into a large grid.
            if isinstance(own, GridPoints):
                size += own.bins.payload_bytes
                require_room(size)
                memory.require(own.bins.payload_bytes, "gather the model")
        largest_first = sorted(methods, key=lambda key: -plans[key][0].rows)
        tolerance = tolerance_of(options)
        return MergedModels(points, [methods[key] for key in largest_first], tolerance, payloads)

    def last_round_options(self, design: Design) -> FitOptions:
        """The options, with a budget less what the surveys took."""
        if self.options.budget is None or not self.choosing_bytes:
            return self.options
        return replace(self.options, budget=self._budget_left(self.options.budget, design))

    def plan(self, options: FitOptions, design: Design) -> dict[str, tuple[PlanInput, Method]]:
        """Each part's method, among those that this level accepts."""
        return plan(options, plan_inputs(options, design, self.contributions))

    def summarise(
        self,
        purpose: str,
        aggregators: Mapping[str, Aggregator],
        axes: Sequence[Axis] = (),
        strata: Strata | None = None,
    ) -> Reply:
        """One round, in which each class, or each stratum of it, has its own aggregator."""
        question = Summarise(self.selection, aggregators, self.seed, maps_of(axes), strata)
        reply = self._round(purpose, question)
        # A class has rows in some of the strata, though perhaps not in all.
        answered = {class_of(key, strata) for key in reply.summaries}
        asked = {class_of(key, strata) for key in aggregators}
        expect(answered == asked, _ROWS_ARE_GONE)
        return reply

    def ask(self, question: Summarise) -> Reply:
        """The sites' merged summaries, which must be of the same rows as in earlier rounds."""
        return self.unchanged(self.sites.ask(question, self.held.wanted, self.held.sites))

    def unchanged(self, reply: Reply) -> Reply:
        """The reply. Raises `DataError` if a site's rows are not those of its earlier replies."""
        for site in reply.sites:
            if self.fingerprints.get(site.name, site.fingerprint) != site.fingerprint:
                raise DataError(
                    f"site {site.name}: its shard has changed since the fit read it; fit again"
                )
            if site.fingerprint is not None:
                self.fingerprints[site.name] = site.fingerprint
        return reply

    def why_no_class(self, label: str) -> str:
        """Why a declared class is not in the model."""
        return f"class {label!r} has no rows"

    def _round(self, purpose: str, question: Summarise) -> Reply:
        """The summaries of all the rows. No site is asked if the rows of all are held."""
        reply = Reply(sites=self.held.sites)
        if not reply.sites or self._sites_to_ask():
            self.sites.start_round(purpose)
            reply = self.ask(question)
        return self.held.complete(question, reply, is_first=not self.contributions)

    def _want_rows_for(self, design: Design, plans: rows_wanted.Plans) -> None:
        """Prepare the last round, in which rounded rows must be fine enough for the tolerance."""
        if self.held.are_rounded:
            errors = rows_wanted.rounding_errors(design, plans, *self.held.rounded_range())
            self.held.keep_if(lambda lost: bool((errors * 2.0**lost).sum(where=lost > 0) <= 1))
        if rows := rows_wanted.most_rows(plans, self._sites_to_ask()):
            errors = rows_wanted.rounding_errors(design, plans, *self.extremes)
            self.held.want(rows_wanted.for_models(rows, errors, *self.extremes))

    def _sites_to_ask(self) -> list[Contribution]:
        held = {site.name for site in self.held.sites}
        return [site for site in self.contributions if site.rows and site.name not in held]

    def _budget_left(self, budget: Budget, design: Design) -> Budget:
        spent = self.choosing_bytes
        if budget.site_bytes:
            return Budget(site_bytes=budget.site_bytes - max(spent.values()))
        centralised = BYTES_PER_VALUE * len(design.axes) * sum(c.rows for c in design.classes)
        share = (budget.share or 0) - spent.total() / centralised
        if design.strata is None:
            return Budget(share=share)
        # No one knows how many of a site's rows a stratum has, so the sites get equal parts.
        return Budget(site_bytes=int(share * centralised / len(self.contributions)))

    def _why_no_rows(self) -> str:
        text = "no site has a row to fit"
        if self.selection.where:
            text += f" where {' and '.join(map(str, self.selection.where))}"
        if dropped := sum(site.dropped or 0 for site in self.contributions):
            text += f": {dropped:,} miss a value, weigh nothing or lie outside the range or classes"
        return text
