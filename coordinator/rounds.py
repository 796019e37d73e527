"""A fit: choose the kernels, and then gather the model, at any level of release."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import TypeVar

from dkde.common.errors import RefusedError
from dkde.common.models.fitted import FittedModel
from dkde.common.models.options import FitOptions
from dkde.common.privacy.mask_protocol import TERMS
from dkde.common.protocol.node import Cancellation, Node
from dkde.coordinator.attendance import Attendance, Dropout
from dkde.coordinator.automatic import design_automatically
from dkde.coordinator.bandwidth.rules import check_rule
from dkde.coordinator.by_rule import design_by_rule
from dkde.coordinator.design import Design
from dkde.coordinator.level import Level
from dkde.coordinator.masked import MaskedLevel, are_masked
from dkde.coordinator.plan import check_method
from dkde.coordinator.private.level import PrivateLevel
from dkde.coordinator.published_ranges import with_published
from dkde.coordinator.report import describe_fit
from dkde.coordinator.sites import Sites
from dkde.coordinator.spellings import Respelt
from dkde.coordinator.stratified import describe_axis

T = TypeVar("T")


def fit(
    node: Node,
    options: FitOptions,
    *,
    analyst: str = "",
    cancellation: Cancellation | None = None,
    progress: Callable[[str], None] | None = None,
) -> FittedModel:
    """Fit a model to the rows of the sites below `node`."""
    started = time.perf_counter()
    check_method(options)
    check_rule(options)

    def work(sites: Sites, options: FitOptions) -> FittedModel:
        return _fit_at(_level_of(sites, options), started)

    return run_at_sites(work, node, options, analyst, cancellation, progress)


def run_at_sites(
    work: Callable[[Sites, FitOptions], T],
    node: Node,
    options: FitOptions,
    analyst: str,
    cancellation: Cancellation | None,
    progress: Callable[[str], None] | None,
) -> T:
    """Run some rounds, with options that are completed from what strict sites publish."""
    attendance = Attendance(options.sites, options.min_sites)
    cancellation = cancellation or Cancellation()
    sites = Sites(node, attendance, options.timeout, analyst, cancellation, progress)
    sites.fresh, sites.reuse = options.fresh, options.reuse
    with closing(sites):
        return _with_completed_options(work, sites, options)


def _with_completed_options(
    work: Callable[[Sites, FitOptions], T], sites: Sites, options: FitOptions
) -> T:
    if options.epsilon is not None:
        return _until_done(work, sites, with_published(sites, options))
    try:
        return _until_done(work, sites, options)
    except RefusedError as refusal:
        # Masked sites refuse a fit without ranges. Asking first would slow every other fit.
        completed = with_published(sites, options) if TERMS in str(refusal) else options
        if completed == options:
            raise
    sites.rounds = 0
    return _until_done(work, sites, completed)


def _until_done(work: Callable[[Sites, FitOptions], T], sites: Sites, options: FitOptions) -> T:
    while True:
        # A partial fit starts again without a site that drops out between the rounds.
        try:
            with suppress(Dropout):
                return work(sites, options)
        except Respelt as respelt:
            options = replace(options, selection=respelt.selection)


def _fit_at(level: Level, started: float) -> FittedModel:
    level.check_options()
    # The first rounds learn enough of the rows to choose their kernels.
    design = _design(level)
    # The last round broadcasts the methods, and merges the local models into the global one.
    models = level.gather_models(design)
    metadata = describe_fit(level, design, models, time.perf_counter() - started)
    return FittedModel(metadata, models.points, models.noisy_sums, design.counts)


def _design(level: Level) -> Design:
    if level.options.rule != "auto":
        return design_by_rule(level)
    if level.can_survey:
        return design_automatically(level)
    # A level without surveys makes the automatic choices itself, in its axes and bandwidths.
    design = design_by_rule(level)
    return replace(design, rule="auto", description=[describe_axis(axis) for axis in design.axes])


def _level_of(sites: Sites, options: FitOptions) -> Level:
    if options.epsilon is not None:
        return PrivateLevel(sites, options)
    if are_masked(sites, options):
        return MaskedLevel(sites, options)
    return Level(sites, options)
