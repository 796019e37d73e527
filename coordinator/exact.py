"""Exact queries: one more round, in which the sites sum their kernels at the points."""

from collections.abc import Mapping
from contextlib import closing
from functools import reduce

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.density.bounded import reflected_logpdf
from dkde.common.density.density import Footprint
from dkde.common.density.kernels import GAUSSIAN, kernel_named
from dkde.common.density.many_walls import has_many_walls, moves_to_images
from dkde.common.density.mirrors import Mirrors, mirrors_of
from dkde.common.density.on_axes import logpdf_on_axes
from dkde.common.methods.exact import LogSums, SumKernels
from dkde.common.models.coordinates import placed
from dkde.common.models.metadata import ModelMetadata
from dkde.common.placement import Placement
from dkde.common.protocol.node import Cancellation, Node
from dkde.common.summaries.summary import expect_kind
from dkde.common.threads import slices
from dkde.coordinator.attendance import Attendance
from dkde.coordinator.level import Level
from dkde.coordinator.sites import Sites


def exact_logpdf(
    node: Node,
    metadata: ModelMetadata,
    points: Floats,
    label: str | None = None,
    *,
    analyst: str = "",
    cancellation: Cancellation | None = None,
) -> Floats:
    """The pooled estimate with a model's kernel and bandwidth, from the rows of its fit."""
    options, axes = metadata.options, metadata.axes
    classes = metadata.classes if label is None else (metadata.class_info(label),)
    attendance = Attendance(tuple(site.name for site in metadata.report.sites))
    sites = Sites(node, attendance, options.timeout, analyst, cancellation or Cancellation())
    sites.snapshot = metadata.snapshot
    level = Level(sites, options)
    level.fingerprints.update(metadata.fingerprints)

    parts = {key: placement for each in classes for key, placement in each.parts.items()}
    within = {key: each for key, each in parts.items() if not _is_code(each, axes[0])}

    low, high = np.array([axis.walls for axis in axes]).T
    circles = [a for a, axis in enumerate(axes) if axis.period]
    correlated = any(each.whitening for each in parts.values())
    # Where a part is folded in turn, the sites do the folding.
    mirrors: dict[str, list[Mirrors]] = {}
    is_plain = metadata.strata is None and all(axis.is_plain for axis in axes)
    if correlated and not is_plain and has_many_walls(low, high):
        mirrors = {key: _mirrors(each, low, high, circles) for key, each in within.items()}
    images = max((len(axis) for own in mirrors.values() for axis in own), default=1)

    def sum_kernels(points: Floats, parts: Mapping[str, Placement]) -> Floats:
        aggregators = {}
        for key, each in parts.items():
            moves = moves_to_images(mirrors[key], points) if key in mirrors else None
            question = SumKernels(each.locate(points), options.kernel, each.bandwidth, moves)
            aggregators[key] = placed(question, each)
        reply = level.summarise("summing kernels", aggregators, axes, metadata.strata)
        sums = (
            expect_kind(each, LogSums).values
            + sum(np.log(axis.weight) for axis in mirrors.get(key, ()))
            for key, each in reply.summaries.items()
        )
        return reduce(np.logaddexp, sums)

    def logpdf(points: Floats, parts: Mapping[str, Placement] = within) -> Floats:
        logs = np.full(len(points), -np.inf)
        finite = np.flatnonzero(np.isfinite(points).all(axis=1))
        # Each part is sent the points, and a request must stay well within a message.
        for some in slices(len(finite), max(limits.POINTS // (len(parts) * len(axes) * images), 1)):
            logs[finite[some]] = sum_kernels(points[finite[some]], parts)
        return logs - np.log(sum(each.weight for each in classes))

    def folded(points: Floats) -> Floats:
        if mirrors or not np.isfinite([low, high]).any():
            return logpdf(points)
        return reflected_logpdf(
            logpdf,
            points,
            low,
            high,
            kernel_named(options.kernel),
            np.max([each.widths for each in parts.values()], axis=0),
            correlated=correlated,
            narrowest=np.min([each.bandwidth for each in parts.values()], axis=0),
            circles=circles,
        )

    def with_codes(places: Floats) -> Floats:
        logs, at_code = folded(places), axes[0].at_code(axes[0].inverse(places[:, 0]))
        logs[at_code] = logpdf(places[at_code], parts)
        return logs

    with closing(sites):
        return logpdf_on_axes(with_codes, points, axes)


def _mirrors(placement: Placement, low: Floats, high: Floats, circles: list[int]) -> list[Mirrors]:
    """The walls as a part meets them, if its Gaussian kernels may lie anywhere between."""
    widths = placement.widths, np.array(placement.bandwidth)
    footprint = Footprint(GAUSSIAN, low, high, *widths, GAUSSIAN.reach, correlated=True)
    return mirrors_of(low, high, footprint, circles)


def _is_code(placement: Placement, axis: Axis) -> bool:
    """Whether a part is a spike beyond the walls, which is not reflected."""
    shrinkage = placement.shrinkage
    return shrinkage is not None and bool(axis.at_code(axis.inverse(shrinkage.centre[:1]))[0])
