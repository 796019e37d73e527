"""Drawing models with block characters."""

import shutil
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import click
import numpy as np

from dkde.cli.display import printable
from dkde.model import Model, Ranges
from dkde.views import SHARES, Models, Window, layers, window

_BARS = " ▁▂▃▄▅▆▇█"
_SHADES = " ·░▒▓█"
_MARGIN = 11


def draw(models: Models, range: Ranges | None = None) -> None:
    """A panel for each model or class, on common axes. Above 2-D, one for each pair of columns."""
    shown = layers(models)
    ends = window(list(shown.values()), range)
    width = min(max(shutil.get_terminal_size().columns, 40), 100) - _MARGIN - 2
    for columns in combinations(ends, min(len(ends), 2)):
        part = {column: ends[column] for column in columns}
        marginals = {name: model.marginal(columns) for name, model in shown.items()}
        top = max(m.grid(width, part)[1].max() for m in marginals.values()) if len(part) == 1 else 0
        for name, model in marginals.items():
            if name:
                click.secho(printable(name), bold=True)
            lines = _curve(model, part, width, top) if len(part) == 1 else _map(model, part, width)
            click.echo("\n".join(lines) + "\n")


def _curve(model: Model, ends: Window, width: int, top: float, height: int = 10) -> Iterator[str]:
    (x,), density = model.grid(width, ends)
    eighths = np.rint(density / (top or 1) * 8 * height).astype(int)
    yield "density".rjust(_MARGIN)
    for row in reversed(range(height)):
        tick = _tick(top) if row == height - 1 else "" if row else "0"
        yield _line(tick, [_BARS[bar] for bar in np.clip(eighths - 8 * row, 0, 8)])
    yield from _x_axis(x, model.columns[0])


def _map(model: Model, ends: Window, width: int, height: int = 20) -> Iterator[str]:
    (x, y), density = model.grid((width, height), ends)
    shades = np.searchsorted(model.level(SHARES), density)
    yield printable(model.columns[1]).rjust(_MARGIN)
    for row in reversed(range(height)):
        tick = _tick(y[row]) if row in (0, height // 2, height - 1) else ""
        yield _line(tick, [_SHADES[shade] for shade in shades[:, row]])
    yield from _x_axis(x, model.columns[0])
    key = (f"{shade} {share:.0%}" for shade, share in zip(_SHADES[1:], SHARES, strict=True))
    yield " " * (_MARGIN + 1) + "mass enclosed: " + "  ".join(key)


def _line(tick: str, cells: list[str]) -> str:
    return f"{tick:>{_MARGIN - 1}} {'┤' if tick else '│'}{''.join(cells)}".rstrip()


def _x_axis(x: Any, name: str) -> Iterator[str]:
    width, left, right = len(x), _tick(x[0]), _tick(x[-1])
    middle = _tick(x[width // 2]).center(width)[len(left) : width - len(right)]
    yield " " * _MARGIN + "└┬" + "┬".center(width - 2, "─") + "┬"
    yield " " * (_MARGIN + 1) + left + middle + right
    yield (" " * (_MARGIN + 1) + printable(name).center(width)).rstrip()


def _tick(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[D]"))
    return f"{value:.4g}" if abs(value) >= 1 else f"{value:.2g}"
