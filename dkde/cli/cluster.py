"""`dkde cluster`."""

from typing import TYPE_CHECKING

import click
import numpy as np

from dkde.cli.arguments import Points, model_argument, points_options, where_complete
from dkde.cli.display import progress
from dkde.cli.output import point_columns, record_columns, write_csv
from dkde.common.errors import OptionError
from dkde.common.limits import NARROW

if TYPE_CHECKING:
    from dkde.model import Model


@click.command()
@model_argument
@points_options
@click.option(
    "--algorithm", type=click.Choice(["modes", "kittler"]), default="modes", show_default=True,
    help="With modes, a label means the same at every site. kittler clusters the given points.",
)  # fmt: skip
@click.option("--modes", "list_modes", is_flag=True, help="List the modes, highest first.")
def cluster(model: "Model", points: Points, algorithm: str, list_modes: bool) -> None:
    """Print the cluster of each point, or the mode of each cluster.

    The model is fetched, and the points stay on this machine.
    """
    if not list_modes:
        with progress("clustering"):
            values = points.read(model.axes)
            labels = where_complete(lambda rows: model.cluster(rows, algorithm), values)
        write_csv([*point_columns(model.axes, values), ("cluster", labels)])
        return
    if points.at or points.path is not None or algorithm != "modes":
        raise OptionError("--modes lists the model's modes, so it takes no points or --algorithm")
    with progress("finding the modes"):
        peaks = model.modes()
    # In many columns the density itself underflows.
    name, height = (
        ("log_density", model.logpdf) if len(model.axes) > NARROW else ("density", model.pdf)
    )
    write_csv(
        [
            ("cluster", np.arange(len(peaks))),
            *record_columns(model.columns, peaks),
            (name, height(peaks)),
        ]
    )
