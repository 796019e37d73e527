"""What a model records of the fit that made it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from dkde.common.beyond_limits import merged
from dkde.common.left_out import LeftOut
from dkde.common.models.metadata import ModelMetadata
from dkde.common.models.report import BYTES_PER_VALUE, Report, SiteReport
from dkde.common.protocol.messages import Contribution
from dkde.common.version import VERSION
from dkde.coordinator.design import Design
from dkde.coordinator.level import Level, MergedModels
from dkde.coordinator.site_warnings import site_warnings
from dkde.coordinator.spellings import spelling_notes

# From this share of incomplete rows up, the complete ones may well be untypical.
_MANY_MISSING = 0.2


def describe_fit(
    level: Level, design: Design, models: MergedModels, seconds: float
) -> ModelMetadata:
    """A model's metadata, with its report."""
    options, axes, classes = level.options, design.axes, tuple(design.classes)
    rows = sum(each.rows for each in classes)
    labels = {each.label for each in classes}
    empty = [level.why_no_class(name) for name in level.selection.classes if name not in labels]
    report = Report(
        method=", ".join(dict.fromkeys(each.method for each in models.methods)),
        resolution=_resolution(design, models),
        rule=design.rule,
        rows=rows,
        rounds=level.sites.rounds,
        seconds=seconds,
        centralised_bytes=BYTES_PER_VALUE * rows * len(axes),
        sites=_site_reports(level, models),
        tolerance=models.tolerance,
        holds_rows=any(each.holds_rows for each in models.methods),
        missing_sites=level.sites.attendance.missing,
        notes=(
            *level.notes,
            *empty,
            *_few_rows(level.contributions),
            *_many_missing(level, rows),
            *spelling_notes(level.selection),
            *map(str, merged(each for site in level.contributions for each in site.beyond_limits)),
            *site_warnings(axes, level.contributions, lambda: level.extremes),
        ),
        release=level.name,
        epsilon=options.epsilon,
        noise=models.noise,
        smoothing=tuple(design.description),
        **_reasons(level.left_out),
    )
    kinds, now = tuple(axis.kind for axis in axes), datetime.now(UTC).isoformat(timespec="seconds")
    chosen_axes = () if axes == level.selection.axes(kinds) else axes
    return ModelMetadata(
        options,
        kinds,
        classes,
        report,
        level.fingerprints,
        VERSION,
        now,
        chosen_axes,
        design.strata,
        snapshot=level.sites.snapshot if level.fingerprints else b"",
    )


def _reasons(left_out: LeftOut | None) -> dict[str, Any]:
    return {} if left_out is None else vars(left_out)


def _few_rows(sites: Sequence[Contribution]) -> Iterator[str]:
    for site in sites:
        if site.rows_before:
            yield (
                f"site {site.name} has {site.shard_rows:,} rows, and had {site.rows_before:,} at "
                "its last fit; check that its table is complete"
            )
        # A masked or private site gives no count at all.
        elif site.dropped is not None and not site.rows:
            usable = " that this fit can use" if site.shard_rows else ""
            yield f"site {site.name} has no rows{usable}"


def _many_missing(level: Level, rows: int) -> Iterator[str]:
    missing = level.left_out.missing if level.left_out else 0
    if missing >= _MANY_MISSING * (rows + missing) > 0:
        yield (
            f"{missing:,} of {rows + missing:,} rows miss a value and were left out, so the model "
            "may not stand for them all; describe shows which columns have the gaps"
        )


def _resolution(design: Design, models: MergedModels) -> str:
    largest = models.methods[0].resolution
    if len(models.methods) == 1:
        return largest
    return f"{largest} in the largest {'stratum' if design.strata else 'class'}"


def _site_reports(level: Level, models: MergedModels) -> tuple[SiteReport, ...]:
    return tuple(
        SiteReport(
            site.name,
            None if site.dropped is None else sum(site.rows.values()),
            site.dropped,
            models.payloads.get(site.name, 0),
            level.sites.bytes_up[site.name],
            level.sites.bytes_down[site.name],
            **_reasons(site.left_out),
        )
        for site in level.contributions
    )
