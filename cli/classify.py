"""`dkde classify`."""

from typing import TYPE_CHECKING

import click
import numpy as np

from dkde.cli.arguments import Points, assignments, model_argument, points_options, where_complete
from dkde.cli.display import progress
from dkde.cli.output import as_text, point_columns, write_csv
from dkde.common.columns import class_name, to_number

if TYPE_CHECKING:
    from dkde.model import Model


@click.command()
@model_argument
@points_options
@click.option(
    "--prior", "priors", multiple=True, metavar="CLASS=P",
    help="One for each class, in place of their shares of the rows.",
)  # fmt: skip
def classify(model: "Model", points: Points, priors: tuple[str, ...]) -> None:
    """Print the most probable class of each point, and every class's probability.

    The model is fetched, and the points stay on this machine.
    """
    chosen = {name: to_number(p) for name, p in assignments(priors, "sick=0.1").items()}
    with progress("classifying"):
        values = points.read(model.columns, model.kinds)
        odds = where_complete(lambda rows: model.predict_proba(rows, chosen or None), values)
    labels = [class_name(value) for value in model.classes]
    best = np.where(np.isnan(odds[:, 0]), -1, odds.argmax(axis=1))
    write_csv(
        [
            *point_columns(model.columns, model.kinds, values),
            ("class", np.array([*map(as_text, labels), None])[best]),
            *zip((f"p_{label}" for label in labels), odds.T, strict=True),
        ]
    )
