"""What a picture of some models shows, whether matplotlib or a terminal draws it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from dkde.common import limits
from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.declarations import by_column
from dkde.common.density import levels, quantiles
from dkde.common.density.density import Density
from dkde.common.density.on_axes import OnAxes, from_scales
from dkde.common.density.outline import Outline
from dkde.common.errors import OptionError
from dkde.common.models.metadata import ModelMetadata
from dkde.common.scales import Asinh, Log, Logit, Scale

Ranges = Mapping[str, tuple[object, object]]

# The contours enclose these shares of the mass, outermost first.
SHARES = (0.99, 0.95, 0.8, 0.5, 0.25)
# The share of a column's mass that may fall off each side, so that a long tail leaves room.
_TAIL = 0.004
# A linear axis is too crowded if a quarter of the mass fits into this share of it. A normal
# density's takes 0.1, an exponential's 0.05 and a standard lognormal's 0.02.
_CROWDED = 0.03


class Drawable(Protocol):
    """What a picture needs of a `dkde.Model`, which documents each of these."""

    record: ModelMetadata
    axes: Sequence[Axis]
    _is_conditional: bool

    @property
    def n(self) -> int: ...
    @property
    def columns(self) -> list[str]: ...
    @property
    def classes(self) -> list[Any]: ...
    @property
    def density(self) -> Density: ...
    def box(self, ranges: Ranges, default: Any) -> Floats: ...
    def band(self, points: Any, confidence: float) -> tuple[Floats, Floats]: ...
    def curve(self, column: Any, along: str, at: Any, p: Any) -> Any: ...
    def marginal(self, columns: Any) -> "Drawable": ...
    def for_class(self, value: object) -> "Drawable": ...


Models = Drawable | Sequence[Drawable] | Mapping[str, Drawable]


def layers(models: Models) -> dict[str, Drawable]:
    """The densities to overlay, by their names in the legend: each model, or each class."""
    models = _by_name(models)
    columns, found = next(iter(models.values())).columns, {}
    advice = "take a marginal of a few, with model.marginal or --marginal"
    limits.require("columns to draw in pairs", len(columns), limits.NARROW, advice)
    for name, model in models.items():
        if sorted(model.columns) != sorted(columns):
            raise OptionError("models in one plot must have the same columns; take marginals")
        labels = model.record.options.selection.labels
        for value in model.classes:
            parts = zip(labels, value if len(labels) > 1 else [value], strict=True)
            title = ", ".join(f"{label} = {part}" for label, part in parts)
            found[f"{name}, {title}" if name else title] = model.for_class(value)
        if not model.classes:
            found[name] = model
    return {name: m if m.columns == columns else m.marginal(columns) for name, m in found.items()}


def size_text(model: Drawable) -> str:
    """How many rows a density rests on. A conditional has no rows of its own."""
    if model._is_conditional:
        return ""
    return f"n {'≈' if model.record.report.release == 'private' else '='} {model.n:,}"


def with_size(name: str, model: Drawable) -> str:
    """A density's name and rows, as in `arm = T (n = 413)`."""
    size = size_text(model)
    return f"{name} ({size})" if name and size else name or size


def caveats(models: Models) -> list[str]:
    """What a reader must be told: that a model is private, partial, or a conditional."""
    named = _by_name(models)
    owners: dict[str, list[str]] = {}
    for name, model in named.items():
        for text in _caveats(model):
            owners.setdefault(text, []).append(name)
    return [
        text if len(names) == len(named) else f"{', '.join(names)}: {text[0].lower()}{text[1:]}"
        for text, names in owners.items()
    ]


def _caveats(model: Drawable) -> Iterator[str]:
    report = model.record.report
    if report.release == "private":
        yield f"Private fit (ε = {report.epsilon:g}), with noise added."
    if report.missing_sites:
        yield f"Partial fit, without {', '.join(report.missing_sites)}."
    if model._is_conditional:
        yield "Conditional on given values of other columns."


def _by_name(models: Models) -> Mapping[str, Drawable]:
    if not isinstance(models, Iterable):
        return {"": models}
    if not isinstance(models, Mapping):
        models = {f"model {number}": model for number, model in enumerate(models, 1)}
    if not models:
        raise OptionError("there is no model to plot")
    return {str(name): model for name, model in models.items()}


@dataclass(frozen=True)
class Span:
    """One axis of a picture."""

    axis: Axis
    low: float
    high: float
    # None is linear. `Asinh` is the logarithm for an axis that must also show 0.
    scale: Scale | None = None
    name: str = ""  # in place of the column's
    unit: str = ""

    @property
    def title(self) -> str:
        """The column's name and unit, as in `chol (mg/dL)`."""
        return (self.name or self.axis.name) + (f" ({self.unit})" if self.unit else "")

    def log_stretch(self, x: Floats) -> Floats:
        """The log of the column's units in one of the picture's, which may be a decade."""
        if self.scale is None:
            return np.zeros(len(x))
        return math.log(math.log(10)) - self.scale.log_slope(x)

    def values_at(self, positions: Floats) -> Floats:
        """The values at these shares of the way from `low` to `high` in the picture."""
        on_picture = Axis(low=self.low, high=self.high, scale=self.scale)
        start, end = on_picture.walls
        return on_picture.inverse(start + positions * (end - start))

    def drawn(self, x: Floats) -> Any:
        """Values as a picture can place them: dates as such, and all else as floats."""
        return self.axis.values(x) if self.axis.holds_dates else x

    def even(self, count: int) -> Floats:
        """Values that are evenly spaced in the picture."""
        return self.values_at(np.linspace(0, 1, count))

    def positions(self, x: Floats) -> Floats:
        """Where values lie, from 0 at `low` to 1 at `high`."""
        if period := self.axis.period:
            x = np.where((self.low <= x) & (x <= self.high), x, self.low + (x - self.low) % period)
        on_picture = Axis(scale=self.scale).forward
        start, end = on_picture(np.array([self.low, self.high]))
        positions: Floats = (on_picture(x) - start) / (end - start)
        return positions

    @property
    def height_name(self) -> str:
        """What the height of a curve over this axis is."""
        if self.scale:
            return "density per decade"
        unit = "day" if self.axis.holds_times else self.unit
        if not unit:
            return "density"
        return f"density (1/{unit})" if unit.isalpha() else f"density (1/({unit}))"


@dataclass(frozen=True)
class Spike:
    """A value that holds a share of the mass."""

    value: str
    share: float
    position: float  # from 0 to 1 along the axis, or beyond if it is outside the picture

    @property
    def is_shown(self) -> bool:
        """Whether it lies within the picture."""
        return 0 <= self.position <= 1

    @property
    def percent(self) -> str:
        """Its share to two digits, as in 18% or 0.25%."""
        return f"{float(f'{100 * self.share:.2g}'):g}%"

    def __str__(self) -> str:
        return f"{self.percent} at {self.value}"


Window = dict[str, Span]


class View:
    """A model in a window: its spikes, and the rest as a density over the picture's own area."""

    def __init__(self, model: Drawable, spans: Window) -> None:
        self.spans = list(spans.values())
        self._model = model
        self._whole = OnAxes.of(model.density, model.axes)
        smooth = [group for group in self._whole.groups if group.is_smooth]
        # A curve's area is the mass off the spikes. With none, contours show the spikes instead.
        self._share = sum(group.share for group in smooth) if smooth or len(spans) == 1 else 1.0
        self._rest = OnAxes(_off_spikes(self._whole), model.axes)

    def spikes(self, a: int) -> list[Spike]:
        """The spikes of one axis, in order."""
        shares: dict[float, float] = {}
        for group in self._whole.groups:
            if (value := group.spikes[a]) is not None:
                shares[value] = shares.get(value, 0.0) + group.share
        span, values = self.spans[a], sorted(shares)
        positions = span.positions(np.array(values)).tolist()
        names = [span.axis.format(x) if span.axis.holds_times else f"{x:,.7g}" for x in values]
        return list(map(Spike, names, map(shares.__getitem__, values), positions))

    def nodes(self, count: int) -> list[Floats]:
        """Values along each axis that show every peak."""
        return [
            Outline.of(self._rest, a).nodes(span.low, span.high, count, Axis(scale=span.scale))
            for a, span in enumerate(self.spans)
        ]

    def heights(self, nodes: Sequence[Floats]) -> Floats:
        """The density to draw at every combination of these values."""
        stretches = np.ix_(*map(Span.log_stretch, self.spans, nodes))
        heights: Floats = self._share * self._rest.on_grid(nodes) * np.exp(sum(stretches))
        return heights

    def band(self, nodes: Floats, confidence: float) -> Floats:
        """The confidence limits of one column's `heights`, as (2, m). They are NaN on a spike."""
        (span,), (axis,) = self.spans, self._model.axes
        if not self._share:
            return np.full((2, len(nodes)), np.nan)
        limits = np.array(self._model.band(nodes, confidence)) * np.exp(span.log_stretch(nodes))
        limits[:, (np.abs(nodes[:, None] - axis.spikes) <= axis.spike_width).any(axis=1)] = np.nan
        return limits

    def bars(self, count: int) -> Floats:
        """The heights of evenly spaced bars. A peak that falls between two is shown in one."""
        (span,), (fine,) = self.spans, self.nodes(16 * count)
        heights, peaks = self.heights([span.even(count)]), np.zeros(count)
        bars = np.rint(span.positions(fine) * (count - 1)).astype(int)
        np.maximum.at(peaks, bars, self.heights([fine]))
        return peaks if peaks.max() > 1.25 * heights.max() else heights

    def levels(self, shares: Sequence[float]) -> Floats:
        """The heights whose contours enclose these shares of the mass off the spikes."""
        rest = self._rest

        def log_slopes(places: Floats) -> Floats:
            stretches = map(Span.log_stretch, self.spans, from_scales(places, rest.axes).T)
            return np.nan_to_num(rest.log_slopes(places) + sum(stretches), nan=-np.inf)

        scaled = any(
            span.scale or axis.scale for span, axis in zip(self.spans, rest.axes, strict=True)
        )
        with np.errstate(all="ignore"):
            logs = levels.log_level(
                rest.on_scales, np.array(shares), log_slopes if scaled else None
            )
            return self._share * np.exp(logs)


def window(models: Sequence[Drawable], given: Ranges | None, tail: float = _TAIL) -> Window:
    """The ends of each axis: those `given`, or else all but each model's `tail` on each side."""
    first, given = models[0], given or {}
    marginals = {
        column: [OnAxes.of(m.density, m.axes) for m in (each.marginal(column) for each in models)]
        for column in first.columns
    }
    lows, highs = first.box(given, np.transpose([_ends(m, tail) for m in marginals.values()]))
    spans, named = {}, by_column(given, first.columns)
    for axis, low, high in zip(first.axes, lows.tolist(), highs.tolist(), strict=True):
        # Whoever asks for an axis from 0 does not expect a logarithmic one.
        linear = low <= 0 and named.get(axis.name, [None])[0] is not None
        scale = None if linear else _picture_scale(marginals[axis.name], low, high)
        spans[axis.name] = Span(axis, low, high, scale)
    return spans


def titled(
    spans: Window, names: Mapping[str, str] | None, units: Mapping[str, str] | None
) -> Window:
    """The same window, with names and units for some of its columns."""
    for what, given in (("names", names), ("units", units)):
        if not isinstance(given, Mapping | None):
            raise OptionError(f"{what} must be a dict from columns to text")
        if unknown := [column for column in given or () if column not in spans]:
            known = ", ".join(map(repr, spans))
            raise OptionError(f"the picture has no column {unknown[0]!r}, only {known}")
    names, units = names or {}, units or {}
    return {
        column: replace(span, name=str(names.get(column, "")), unit=str(units.get(column, "")))
        for column, span in spans.items()
    }


def central(model: Drawable, span: Span, count: int) -> Floats:
    """Values evenly spaced in the picture, over the middle 98% of a column's mass or its circle."""
    if span.axis.period:
        return span.even(count)
    marginal = model.marginal(span.axis.name)
    ends = _quantiles(OnAxes.of(marginal.density, marginal.axes), np.array([0.01, 0.99]))
    first, last = span.positions(ends.clip(span.low, span.high))
    return span.values_at(np.linspace(first, last, count))


def _ends(densities: Sequence[OnAxes], tail: float) -> tuple[float, float]:
    """The ends of an axis that shows these densities of one column, without their far rows."""
    axis = densities[0].axes[0]
    if axis.period:
        return 0.0, axis.period
    bulks, limits, spikes = [], [], []
    for density in densities:
        (own,), outline = density.axes, Outline.of(density, 0)
        near, extent = outline.ends(0), own.inverse(np.ravel(_off_spikes(density).extent()))
        bulks.append(_quantiles(density, np.array([tail, 1 - tail])).clip(*near))
        limits.append(extent.clip(*near))
        # On a logarithmic scale 0 is far from every row, yet it belongs in the picture.
        low, high = own.inverse(outline.reach)
        values = [group.spikes[0] for group in density.groups]
        spikes += [
            x for x in values if x is not None and min(low, 2 * near[0] - near[1]) <= x <= high
        ]
    bulk = axis.forward(np.array([np.min(bulks), np.max(bulks)]))
    ends = axis.inverse(bulk + 0.08 * (bulk - bulk[::-1])).clip(np.min(limits), np.max(limits))
    if any(density.axes[0].scale != axis.scale for density in densities):
        ends = np.array([np.min(bulks), np.max(bulks)])
    return float(min([ends[0], *spikes])), float(max([ends[1], *spikes]))


def _off_spikes(density: OnAxes) -> Density:
    """The density on the scales without its spikes, unless it has nothing else."""
    return next((group.density for group in density.groups if group.is_smooth), density.on_scales)


def _quantiles(density: OnAxes, shares: Floats) -> Floats:
    """The quantiles of one column's smooth curve."""
    return density.axes[0].inverse(quantiles.quantile(_off_spikes(density), shares))


def _picture_scale(densities: Sequence[OnAxes], low: float, high: float) -> Scale | None:
    """A logarithmic scale, if the fit chose one like it and a linear axis would be crowded."""
    axes = [density.axes[0] for density in densities]
    if axes[0].holds_dates or all(isinstance(axis.scale, Logit | None) for axis in axes):
        return None
    shares = np.linspace(0.025, 0.975, 20)
    values = np.array([_quantiles(density, shares) for density in densities])
    scale: Scale = Log()
    if low < 0:
        # A narrower linear part would put a dip into a peak at 0.
        scale = Asinh(0.0, float(np.quantile(np.abs(values), 0.75)))
    elif low == 0:
        scale = Asinh(0.0, max(float(values.min()), axes[0].grain or 0.0, 1e-9 * high))

    def room(axis: Axis) -> float:
        """The least share of the picture that holds a quarter of a density's mass."""
        places, ends = axis.forward(values.clip(low, high)), axis.forward(np.array([low, high]))
        lengths = (places[:, 5:] - places[:, :-5]) / np.ptp(ends)
        return float(lengths[lengths > 0].min(initial=1))

    linear = room(Axis())
    return scale if linear < _CROWDED and room(Axis(scale=scale)) > 2 * linear else None
