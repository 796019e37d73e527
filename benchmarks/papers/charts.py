"""Curves as a figure, and as a table."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

_NAMES = (
    ("sample", "linear", "spline", "spectral", "lattice", "auto"),
    ("uniform", "gaussian", "triweight", "biweight"),
)
_STYLES = [
    {"color": "#d55e00", "marker": "s"},
    {"color": "#0072b2", "marker": "^"},
    {"color": "#009e73", "marker": "v"},
    {"color": "#cc79a7", "marker": "D"},
    {"color": "#e69f00", "marker": "o"},
    {"color": "black", "marker": "o", "linestyle": ":", "fillstyle": "none", "markersize": 8},
]
_STYLE_OF = {name: style for names in _NAMES for name, style in zip(names, _STYLES, strict=False)}


@dataclass
class Panel:
    title: str
    across: str
    xs: Sequence[float]
    curves: dict[str, Sequence[float]]  # NaN where there is no result
    baselines: dict[str, float] = field(default_factory=dict)
    errors: dict[str, Sequence[float]] = field(default_factory=dict)
    predictions: dict[str, Sequence[float]] = field(default_factory=dict)
    axes: dict[str, object] = field(default_factory=dict)  # for matplotlib's `Axes.set`


def draw(panels, path):
    figure = Figure((min(4.8 * len(panels), 12), 3.8), dpi=90, layout="constrained")
    for ax, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
        for name, values in panel.curves.items():
            style = {"markersize": 4, "linewidth": 1.2, **_STYLE_OF[name]}
            if name in panel.predictions:
                ax.plot(panel.xs, panel.predictions[name], "--", color=style["color"], lw=1)
                style["linestyle"] = "none"
            ax.errorbar(panel.xs, values, panel.errors.get(name), label=name, **style)
        for name, value in panel.baselines.items():
            ax.axhline(value, color="grey", linestyle="--", linewidth=1, label=name)
        ax.set(xlabel=panel.across, **panel.axes)
        ax.set_title(panel.title, fontsize=10)
        ax.grid(alpha=0.25)
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=len(names), frameon=False)
    figure.savefig(picture := io.BytesIO(), format="png")
    small = Image.open(picture).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(path, optimize=True)


def tabulate(panel):
    rows = [[panel.across, *(f"{x:g}" for x in panel.xs)], ["---"] * (len(panel.xs) + 1)]
    for name, values in panel.curves.items():
        cells = ["" if np.isnan(value) else f"{value:.4g}" for value in values]
        for column, error in enumerate(panel.errors.get(name, ())):
            cells[column] += f" ± {error:.1g}"
        rows.append([name, *cells])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    notes = [f"{name}: {value:.4g}" for name, value in panel.baselines.items()]
    return "\n".join([panel.title, "", *lines, "", *notes, ""])
