"""`dkde query`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from dkde.cli.arguments import (
    Points,
    Source,
    confidence_option,
    points_options,
    source_options,
    where_complete,
)
from dkde.cli.display import note, progress
from dkde.cli.output import limit_columns, point_columns, write_csv
from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.errors import OptionError
from dkde.common.limits import NARROW
from dkde.common.models.file import read_metadata


@click.command()
@click.argument("name", metavar="MODEL")
@points_options
@click.option("--log-density", is_flag=True, help="Print its logarithm, accurate in the tails too.")
@click.option("--exact", is_flag=True, help="Ask the sites, with the model's kernel and bandwidth.")
@confidence_option("a band that holds at all the points at once")
@source_options
def query(
    name: str,
    points: Points,
    log_density: bool,
    exact: bool,
    confidence: float | None,
    source: Source,
) -> None:
    """Print the density at some points.

    MODEL is a .dkde file, or a name at the coordinator.
    """

    def answer(axes: Sequence[Axis], density: Callable[[Floats], Floats], band: Any = None) -> None:
        with progress("evaluating"):
            values = points.read(axes)
            results = where_complete(density, values)
            columns = [("log_density" if log_density else "density", results)]
            if confidence is not None:
                limits = np.full((2, len(values)), np.nan)
                is_complete = ~np.isnan(results)
                limits[:, is_complete] = band(values[is_complete], confidence)
                with np.errstate(divide="ignore"):
                    columns += limit_columns(np.log(limits) if log_density else limits)
        if not log_density and len(axes) > NARROW and np.isin(results, (0, np.inf)).any():
            note("In so many columns a density may not fit a float; --log-density is accurate.")
        write_csv([*point_columns(axes, values), *columns])

    in_file, derived = source.is_file(name), source.marginal or source.given
    if exact and derived:
        raise OptionError("--exact cannot be combined with --marginal or --given")
    if exact and confidence is not None:
        raise OptionError("--exact cannot be combined with --confidence")
    if not exact and (in_file or derived or confidence is not None):
        model = source.load(name)
        answer(model.axes, model.logpdf if log_density else model.pdf, model.band)
        return

    with source.connection.open() as federation:
        if in_file:
            metadata = read_metadata(Path(name))
            logpdf = partial(federation.exact_logpdf, metadata, label=source.label)
            answer(metadata.axes, logpdf if log_density else lambda x: np.exp(logpdf(x)))
        else:
            ask = federation.logpdf if log_density else federation.pdf
            answer(
                federation.record(name).axes, partial(ask, name, exact=exact, label=source.label)
            )
