"""python -m benchmarks.papers [EXPERIMENT ...]"""

import time
from functools import partial
from pathlib import Path

import click
import numpy as np

from . import distributed, efficiency
from .charts import draw, tabulate

EXPERIMENTS = {
    "l2-1d": partial(distributed.l2_error, 5_000, 1),
    "l2-2d": partial(distributed.l2_error, 10_000, 2),
    "l2-4d": partial(distributed.l2_error, 20_000, 4),
    "classification": distributed.classification,
    "clustering": distributed.clustering,
    "efficiency": efficiency.efficiency,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(EXPERIMENTS)))
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).parents[2] / "docs" / "figures",
)  # fmt: skip
def main(names, seed, out):
    """Redraw the papers' figures, and print the values behind them."""
    out.mkdir(parents=True, exist_ok=True)
    for name in names or EXPERIMENTS:
        start = time.perf_counter()
        panels = EXPERIMENTS[name](np.random.default_rng(seed))
        draw(panels, out / f"{name}.png")
        click.echo(f"## {name} ({time.perf_counter() - start:.0f} s)\n")
        for panel in panels:
            click.echo(tabulate(panel))


main()
