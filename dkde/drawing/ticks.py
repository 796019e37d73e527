"""An axis's scale and ticks: for numbers, logarithms, dates, times and circles."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import dates, ticker

from dkde.common.axes import Axis
from dkde.common.durations import clock_text
from dkde.common.scales import Asinh
from dkde.views import Span

# The share of a logarithmic axis between two labels.
_TICK_ROOM = 0.12


def set_up_axis(ax: Any, name: str, span: Span) -> None:
    """Give the axis "x" or "y" its title, scale and ticks."""
    axis, set_scale = (ax.xaxis, ax.set_xscale) if name == "x" else (ax.yaxis, ax.set_yscale)
    axis.set_label_text(span.title, parse_math=False)
    if isinstance(span.scale, Asinh):
        set_scale("asinh", linear_width=span.scale.unit)
    elif span.scale:
        set_scale("log")
    if span.scale:
        label = partial(_clock_label, span.axis) if span.axis.holds_times else "{:g}".format
        axis.set_major_locator(ticker.FixedLocator(_log_ticks(span)))
        axis.set_major_formatter(lambda x, _: ticker.Formatter.fix_minus(label(x)))
        axis.set_minor_locator(ticker.NullLocator())
    elif span.axis.holds_dates:
        # Few enough for the panels of a corner plot.
        axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=6))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif span.axis.holds_times:
        axis.set_major_locator(_ClockLocator())
        axis.set_major_formatter(lambda days, _: _clock_label(span.axis, days))
    elif period := span.axis.period:
        if span.high - span.low == period:
            axis.set_major_locator(ticker.MultipleLocator(period / 4))
        axis.set_major_formatter(lambda x, _: f"{x if x == span.high == period else x % period:g}")


def _log_ticks(span: Span) -> list[float]:
    """Round values, of which the roundest come first, as far as their labels have room."""
    powers = 10.0 ** np.arange(-15, 16) * 10.0 ** np.round(np.log10(max(span.high, -span.low)))
    sizes = np.outer([1, 3], powers[::-1]).ravel()
    if span.axis.holds_times:
        sizes = np.append(
            np.array([86_400, 3600, 60, 1, 600, 10, 21_600]) / 86_400, sizes[sizes > 1]
        )
    candidates = np.append(0.0, np.column_stack([sizes, -sizes]))
    candidates = candidates[(span.low <= candidates) & (candidates <= span.high)]
    ticks: dict[float, float] = {}
    for value, position in zip(candidates, span.positions(candidates), strict=True):
        if all(abs(position - other) > _TICK_ROOM for other in ticks.values()):
            ticks[float(value)] = position
    return sorted(ticks)


class _ClockLocator(ticker.Locator):
    """Ticks at round seconds, minutes or hours, on an axis in days."""

    _STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)

    def __call__(self) -> Any:
        assert self.axis is not None
        low, high = np.sort(self.axis.get_view_interval()) * 86_400
        step = next((step for step in self._STEPS if high - low <= 5 * step), None)
        if step is None:
            return ticker.MaxNLocator(5, integer=True).tick_values(low / 86_400, high / 86_400)
        if high - low < 2:
            return np.divide(ticker.MaxNLocator(5).tick_values(low, high), 86_400)
        return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step / 86_400


def _clock_label(column: Axis, days: float) -> str:
    if column.kind == "duration":
        return column.format(days) if days else "0"
    return clock_text(days if days == 1 else days % 1, decimals=3).removesuffix(":00")
