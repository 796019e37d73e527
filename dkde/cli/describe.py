"""`dkde describe`."""

from dataclasses import replace
from typing import Any

import click

from dkde.cli.arguments import cell_options, listed
from dkde.cli.connection import Connection, connection_options
from dkde.cli.display import note, progress
from dkde.cli.fit import check_source, declared_options, split_labels
from dkde.cli.output import write_text_rows
from dkde.common.columns import find_column
from dkde.common.models.options import DESCRIBE_OPTIONS
from dkde.common.models.requests import USUAL_PROBABILITIES, DescribeRequest
from dkde.common.protocol.messages import DEFAULT_TIMEOUT
from dkde.common.tables.reading.conventions import Conventions
from dkde.description import Description
from dkde.text import as_text


@click.command()
@click.argument("files", nargs=-1)
@click.option(
    "--columns",
    multiple=True,
    metavar="A,B",
    help="Columns of numbers or times. By default, all such that every site serves.",
)
@click.option(
    "-p",
    "probabilities",
    multiple=True,
    metavar="P,Q",
    help=f"The quantiles' probabilities. By default {','.join(map(str, USUAL_PROBABILITIES))}.",
)
@click.option("--split-by", metavar="COLUMN", help="With FILES: a site for each of its values.")
@cell_options
@declared_options(DESCRIBE_OPTIONS)
@connection_options
def describe(
    files: tuple[str, ...],
    columns: tuple[str, ...],
    probabilities: tuple[str, ...],
    split_by: str | None,
    conventions: Conventions,
    connection: Connection,
    **keywords: Any,
) -> None:
    """Print each column's count, mean, deviation and quantiles, at a coordinator or in FILES."""

    def parse(names: list[str], keywords: dict[str, Any]) -> DescribeRequest:
        return DescribeRequest.parse(
            names, listed(probabilities) or USUAL_PROBABILITIES, **keywords
        )

    in_doubt = [text for text in keywords["label"] if "," in text]
    if columns and not in_doubt:
        # A mistake shows before any site is started.
        parse(listed(columns), split_labels(keywords, ()))
    check_source(files, split_by, conventions, connection, "describe")

    from dkde.processes import run_locally

    with (
        progress("starting the sites" if files else "connecting") as show,
        run_locally(files, split_by, conventions) if files else connection.open() as federation,
    ):
        served = (
            federation._served_columns(
                tuple(keywords["sites"]), keywords["timeout"] or DEFAULT_TIMEOUT
            )
            if in_doubt
            else []
        )
        options = split_labels(keywords, [text for text in in_doubt if find_column(text, served)])
        request = parse(listed(columns) or federation._common_columns(options), options)
        description = federation._describe(replace(request, skips_text=not columns), show)
    _write(description)


def _write(description: Description) -> None:
    columns = []
    for heading, cells in description._texts().items():
        holds_names = description[heading].dtype.kind == "U"
        columns.append([as_text(heading), *(map(as_text, cells) if holds_names else cells)])
    write_text_rows(list(zip(*columns, strict=True)))
    for text in description.notes:
        note(f"Note: {text}.")
