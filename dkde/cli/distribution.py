"""`dkde cdf`, `quantile`, `prob`, `level`, `grid` and `sample`."""

from typing import TYPE_CHECKING

import click
import numpy as np

from dkde.cli.arguments import (
    Points,
    confidence_option,
    listed,
    model_argument,
    points_options,
    ranges,
    where_complete,
)
from dkde.cli.display import progress
from dkde.cli.output import limit_columns, point_columns, safe_cells, write_csv
from dkde.common.errors import OptionError
from dkde.points import as_shares

if TYPE_CHECKING:
    from dkde.model import Model

# Nodes on each axis, by the number of axes.
_GRID_SIZES = {1: 512, 2: 128, 3: 32}


@click.command()
@model_argument
@points_options
def cdf(model: "Model", points: Points) -> None:
    """Print the probability of being at or below some points."""
    with progress("evaluating"):
        values = points.read(model.axes)
        results = where_complete(model.cdf, values)
    write_csv([*point_columns(model.axes, values), ("cdf", results)])


@click.command()
@model_argument
@click.option(
    "-p", "--p", "shares", multiple=True, metavar="P,Q", default=["0.05,0.25,0.5,0.75,0.95"],
    show_default=True, help="Probabilities.",
)  # fmt: skip
@confidence_option("an interval for each true quantile")
def quantile(model: "Model", shares: tuple[str, ...], confidence: float | None) -> None:
    """Print quantiles of one column.

    They are those of the smoothed density. Where the column has a grain, they are values that it
    can hold. If the model has several columns, choose one with --marginal.
    """
    p = as_shares(listed(shares))
    columns = [("p", p), (model.columns[0], model.quantile(p))]
    if confidence is not None:
        columns += limit_columns(model.quantile_interval(p, confidence))
    write_csv(columns)


@click.command()
@model_argument
@click.option(
    "--box", multiple=True, required=True, metavar="A=LOW:HIGH",
    help="A side of the box. Both ends are included, and one may be left open, as in age=65:",
)  # fmt: skip
@confidence_option("an interval for the true probability")
def prob(model: "Model", box: tuple[str, ...], confidence: float | None) -> None:
    """Print the probability of a box."""
    columns = [("probability", np.array([model.probability(ranges(box))]))]
    if confidence is not None:
        columns += limit_columns(model.probability_interval(ranges(box), confidence))
    write_csv(columns)


@click.command()
@model_argument
@click.option(
    "--share", "shares", multiple=True, metavar="P,Q", default=["0.5,0.9,0.99"], show_default=True,
    help="Shares of the mass.",
)  # fmt: skip
@click.option(
    "--log-density", "log", is_flag=True, help="Print its logarithm, as many columns need."
)
def level(model: "Model", shares: tuple[str, ...], log: bool) -> None:
    """Print the density whose contour encloses a share of the mass.

    Points with a lower density than the level for 0.99 are the least likely 1%.
    """
    share = as_shares(listed(shares))
    with progress("evaluating"):
        levels = model.level(share, log)
    write_csv([("share", share), ("log_level" if log else "level", levels)])


@click.command()
@model_argument
@click.option("--size", metavar="N[,M]", help="Nodes on each axis.  [default: 512, 128² or 32³]")
@click.option("--range", "ends", multiple=True, metavar="A=LOW:HIGH", help="The ends of an axis.")
def grid(model: "Model", size: str | None, ends: tuple[str, ...]) -> None:
    """Print the density on a grid.

    An axis with a --range is evenly spaced. Any other covers nearly all of the mass, and is evenly
    spaced on the column's scale.
    """
    if not all(item.isdecimal() for item in listed(size)):
        raise OptionError("--size is a whole number, or one for each column")
    sizes = [int(item) for item in listed(size)] or _GRID_SIZES.get(len(model.columns), 4)
    with progress("evaluating"):
        frame = model.grid_frame(sizes, ranges(ends))
    write_csv(list(frame.items()))


@click.command()
@model_argument
@click.option("-n", "--count", type=click.IntRange(0), default=1000, show_default=True)
@click.option("--seed", type=click.IntRange(0), help="Makes the draws repeatable.")
def sample(model: "Model", count: int, seed: int | None) -> None:
    """Print random draws that can stand in for the rows, with their label.

    They are not anonymous unless the model is private.
    """
    with progress("drawing"):
        frame = model.sample_frame(count, seed)
    write_csv([(name, safe_cells(array)) for name, array in frame.items()])
