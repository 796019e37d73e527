"""How a model was made, in words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dkde.common.limits import NARROW

if TYPE_CHECKING:
    from dkde.common.axes import Axis
    from dkde.common.models.metadata import ModelMetadata

HOLDS_ROWS = "this model holds rows, or nearly so; guard it as you would the data"
# So many of a wide table's bandwidths are listed.
_WIDE_WIDTHS = 8


def facts(metadata: "ModelMetadata") -> Iterator[tuple[str, str]]:
    """Each fact's name and text. A name may come several times."""
    from dkde.common.labels import class_title

    options, report = metadata.options, metadata.report
    selection = options.selection
    if report.missing_sites:
        yield "PARTIAL", f"fitted without {', '.join(report.missing_sites)}"
    yield "columns", ", ".join(metadata.columns)
    if selection.where:
        yield "where", " and ".join(map(str, selection.where))
    if selection.weights:
        yield "weights", selection.weights
    if selection.counts:
        yield "counts", selection.counts
    kernel = f"{options.kernel}, bandwidth {report.rule}"
    yield "kernel", f"{kernel}, whitened" if options.whiten else kernel
    for text in report.smoothing:
        yield "chosen", text
    for each in metadata.classes:
        shown = _WIDE_WIDTHS if len(metadata.axes) > NARROW else NARROW
        text = ", ".join(map(_width, metadata.axes[:shown], each.widths))
        if len(metadata.axes) > shown:
            text += f" and {len(metadata.axes) - shown:,} more"
        if len(each.placements) > 1:
            text = f"typically {text}"
        if each.label:
            text += f" for {class_title(each.label, selection.labels)} ({each.rows:,} rows)"
        yield "h", text
    if any(part.shrinkage for each in metadata.classes for part in each.placements):
        yield "h", "rows are moved inwards to offset it, so a plain estimate needs another width"
    yield "method", f"{report.method}: {report.resolution}"
    if report.tolerance is not None:
        yield "tolerance", f"{report.tolerance:g}"
    if report.release != "rows":
        yield "release", report.release + (f", ε = {report.epsilon:g}" if report.epsilon else "")
    if report.noise is not None:
        yield "noise", f"{report.noise:.3g} times what one row adds (standard deviation)"
    yield "rounds", f"{report.rounds}, in {report.seconds:.3g} s"
    moved = size(report.bytes_up + report.bytes_down)
    yield "traffic", f"{moved}; centralising would cost {size(report.centralised_bytes)}"
    yield "made", f"{metadata.created} by dkde {metadata.version}"
    if report.holds_rows:
        yield "note", HOLDS_ROWS
    for text in report.notes:
        yield "note", text


def _width(axis: "Axis", width: float) -> str:
    """A width on a curved scale is not in the column's units."""
    from dkde.common.scales import Log

    if axis.scale is None:
        return axis.format_width(width)
    if axis.scale == Log():
        return f"{width:.4g} in ln({axis.name})"
    return f"{width:.4g} on the curved scale of {axis.name}"


def size(count: int) -> str:
    """Bytes in a unit that suits them."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"
