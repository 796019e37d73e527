"""Drawing models with matplotlib."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dkde.common.errors import Error, OptionError
from dkde.points import as_confidence, as_shares
from dkde.views import (
    Drawable,
    Models,
    Ranges,
    Window,
    caveats,
    central,
    layers,
    titled,
    window,
    with_size,
)

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
except ImportError as missing:
    raise Error("plots need matplotlib; install dkde with its extra `plot`") from missing

from dkde.drawing import panels
from dkde.drawing.key import Key
from dkde.drawing.layers import DASHES, Layer, styled

_Texts = Mapping[str, str] | None
# Where only the contours of half the mass are drawn, the axes leave out this share of each tail.
_CORE_TAIL = 0.04


def plot(
    models: Models,
    ax: Any = None,
    *,
    range: Ranges | None = None,
    confidence: float | None = None,
    ridges: bool | None = None,
    title: str | None = None,
    names: _Texts = None,
    units: _Texts = None,
    **style: Any,
) -> Any:
    """Draw a curve for one column, contours for two, and a corner plot for more.

    Several models, and the classes of each, are overlaid. It needs the extra `plot`.

    Parameters
    ----------
    models : Model, or a list or dict of them
        They must have the same columns. A dict's keys name them in the legend.
    ax : matplotlib.axes.Axes, optional
        Where to draw: for a corner plot, a d × d array of axes. By default, a new figure.
    range : dict, optional
        The ends `(low, high)` of the axes of some columns. None keeps an end at its default.
    confidence : float, optional
        Draw each curve's `Model.band` at this level, such as 0.95. Contours have none.
    ridges : bool, optional
        Give each curve of one column a row of its own. By default, if there are over six, or
        over three with bands.
    title : str, optional
        The picture's title.
    names : dict, optional
        For some columns, the name to write on the axis.
    units : dict, optional
        For some columns, the unit to write after the name.
    **style
        matplotlib's keywords for a line, such as `color`, `linestyle` and `label`. A list has a
        value for each density. Contours take those three, `linewidth`, `alpha` and `zorder`.

    Returns
    -------
    matplotlib.axes.Axes, or an array of them

    Examples
    --------
    >>> models = {"east": dkde.fit(east, "age"), "west": dkde.fit(west, "age")}
    >>> ax = dkde.plots.plot(models, confidence=0.95, units={"age": "years"})
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['east (n = 600)', 'west (n = 400)']
    """
    shown = layers(models)
    densities = list(shown.values())
    is_crowded = len(densities[0].columns) == 2 and len(densities) > panels.FEW
    ends = window(densities, range, _CORE_TAIL) if is_crowded else window(densities, range)
    ends, notes = titled(ends, names, units), []
    if confidence is not None:
        confidence = as_confidence(confidence)
        if len(ends) == 2:
            raise OptionError("contours have no confidence band; take a marginal of one column")
        notes.append(f"Shaded: {100 * confidence:g}% simultaneous confidence band.")
    if len(ends) > 1:
        if ridges:
            raise OptionError("ridges need one column; take a marginal first")
        notes.append(_contour_note(densities))
    if len(ends) != 2 and any(axis.spikes for model in shown.values() for axis in model.axes):
        notes.append("Stems: shares at single values, on a scale of their own.")
    notes += caveats(models)
    if len(ends) > 2:
        return _corner(ax, shown, style, ends, confidence, notes, title)
    if ridges is None:
        ridges = len(ends) == 1 and len(shown) > (panels.FEW if confidence else len(DASHES))
    ax = _single(ax, height=max(3.6, 1.3 + 0.3 * len(shown)) if ridges else None)
    key = Key.of(ax)
    # Ridges are told apart by their rows, and so look alike.
    drawn = styled(shown, style, key.densities, step=0 if ridges else 1)
    if ridges:
        panels.ridges(ax, drawn, ends, confidence)
        notes.insert(0, f"Height: {next(iter(ends.values())).height_name}, on one scale.")
    elif len(ends) == 1:
        panels.curves(ax, drawn, ends, confidence)
    else:
        panels.contours(ax, drawn, ends)
    _explain(key, [] if ridges else drawn, notes).draw_above(title)
    return ax


def plot_curve(
    model: Drawable,
    column: str | Sequence[str],
    along: str,
    p: Any = None,
    ax: Any = None,
    *,
    range: Ranges | None = None,
    title: str | None = None,
    names: _Texts = None,
    units: _Texts = None,
    **style: Any,
) -> Any:
    """Draw `Model.curve`: the centiles of one column along another, or the classes' probabilities.

    Each class has its own centiles. Lines cover the middle 98% of `along`, and have gaps where
    too few rows lie.

    Parameters
    ----------
    model : Model
        It must have both columns.
    column : str or sequence of str
        A column, or the label. With several labels, all of them.
    along : str
        The column on the horizontal axis.
    p : float or array_like, optional
        The centiles' probabilities. By default 0.05, 0.5 and 0.95, or with over three classes 0.5.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    range : dict, optional
        The ends `(low, high)` of the axes of some columns.
    title : str, optional
        The picture's title.
    names : dict, optional
        For some columns, the name to write on the axis.
    units : dict, optional
        For some columns, the unit to write after the name.
    **style
        matplotlib's keywords for a line, as in `dkde.plots.plot`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = dkde.plots.plot_curve(model, "chol", along="age", p=[0.025, 0.5, 0.975])
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('age', 'chol')
    """
    model.curve(column, along, [], p)  # It checks the arguments.
    other = column if isinstance(column, str) else column[0]
    part = model.marginal([along, other] if other in model.columns else [along])
    if len(part.axes) == 2 and part.axes[1].period:
        raise OptionError(f"column {other!r} is a circle, which has no centiles to draw")
    if p is not None and not np.size(p):
        raise OptionError("p needs at least one probability")
    shown = layers(part)
    ends = titled(window(list(shown.values()), range), names, units)
    ax = _single(ax)
    key, notes = Key.of(ax), caveats(model)
    drawn = styled(shown, style, key.densities)
    if len(ends) == 1:
        at = central(part, ends[along], 161)
        panels.class_shares(ax, drawn, ends[along], at, part.curve(column, along, at, None))
    else:
        usual = (0.05, 0.5, 0.95) if len(drawn) <= panels.FEW else 0.5
        shares = np.unique(as_shares(usual if p is None else p))
        panels.centiles(ax, drawn, ends, shares)
        notes.insert(0, f"Centiles: {_percents(shares.tolist())}.")
    for set_ends, (name, span) in zip((ax.set_xlim, ax.set_ylim), ends.items(), strict=False):
        if name in (range or {}):
            set_ends(span.low, span.high)
    _explain(key, drawn, notes).draw_above(title)
    return ax


def picture(draw: Callable[[], Any], format: str) -> bytes:
    """What `draw` plots, as the contents of a file. For the command line, which opens no window."""
    pyplot.switch_backend("agg")
    content = io.BytesIO()
    # Journals refuse Type 3 fonts, which are matplotlib's default.
    with pyplot.rc_context({"pdf.fonttype": 42}):
        draw()
        # Unlike the figure's own method, `pyplot.savefig` would draw it once more afterwards.
        pyplot.gcf().savefig(content, format=format, dpi=300)
    pyplot.close()
    return content.getvalue()


def _single(ax: Any, height: float | None = None) -> Any:
    """The given axes, or those of a new figure."""
    if ax is None:
        width, usual = pyplot.rcParams["figure.figsize"]
        return pyplot.subplots(figsize=(width, height or usual), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise OptionError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    return ax


def _corner(
    axes: Any,
    shown: Mapping[str, Drawable],
    style: Mapping[str, Any],
    ends: Window,
    confidence: float | None,
    notes: Sequence[str],
    title: str | None,
) -> Any:
    d, columns = len(ends), list(ends)
    if axes is None:
        side = min(1 + 2 * d, 18)
        axes = pyplot.subplots(d, d, figsize=(side, side), sharex="col", layout="constrained")[1]
    if np.shape(axes) != (d, d):
        raise OptionError(f"a corner plot needs {d} × {d} axes")
    key = Key.of(axes[0][0])
    drawn = styled(shown, style, key.densities)
    for (row, column), ax in np.ndenumerate(axes):
        if column > row:
            ax.set_axis_off()
            continue
        pair = {name: ends[name] for name in (columns[column], columns[row])}
        if row == column:
            panels.curves(ax, drawn, pair, confidence)
            ax.set_yticks([])
        else:
            panels.contours(ax, drawn, pair, is_small=True)
        ax.label_outer()
    if title is not None:
        axes[0][0].figure.suptitle(title, parse_math=False)
    _explain(key, drawn, notes).draw_within(axes[0][1], axes[0][-1])
    return axes


def _explain(key: Key, drawn: Sequence[Layer], notes: Sequence[str]) -> Key:
    key.densities += len(drawn)
    key.entries += [(with_size(each.name, each.model), each.line) for each in drawn]
    key.entries = [(text, line) for text, line in key.entries if text]
    key.note(notes)
    return key


def _contour_note(models: Sequence[Drawable]) -> str:
    shares = _percents(sorted(panels.contour_shares(len(models))))
    has_spikes = any(axis.spikes for model in models for axis in model.axes)
    return f"Contours enclose {shares} of the mass{' off the spikes' if has_spikes else ''}."


def _percents(shares: Sequence[float]) -> str:
    *others, last = (f"{100 * share:g}%" for share in shares)
    return f"{', '.join(others)} and {last}" if others else last
