"""`dkde fit`."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from dkde.cli.arguments import assignments, cell_options, listed, ranges
from dkde.cli.connection import Command, Connection, connection_options
from dkde.cli.display import print_report, progress
from dkde.common.columns import find_column
from dkde.common.declarations import Option, Syntax
from dkde.common.errors import ExistsError, OptionError, StorageError
from dkde.common.labels import split_key
from dkde.common.models.file import SUFFIX, read_metadata
from dkde.common.models.metadata import ModelMetadata
from dkde.common.models.options import FIT_OPTIONS, FitOptions
from dkde.common.models.requests import FitRequest
from dkde.common.protocol import wire
from dkde.common.protocol.messages import DEFAULT_TIMEOUT
from dkde.common.storage import write_atomically
from dkde.common.tables.reading.conventions import Conventions
from dkde.common.tables.sources.database_url import refuse_password


def declared_options(options: Mapping[str, Option]) -> Callable[[Command], Command]:
    """Add each declared option. The command receives it as Python's `fit` would."""
    return partial(_add_options, options)


def _add_options(options: Mapping[str, Option], command: Command) -> Command:
    for option in reversed(list(options.values())):
        command = click.option(
            option.flag,
            option.keyword,
            type=option.type if option.type in (int, float) else None,
            is_flag=option.type is bool,
            multiple=option.syntax != "value",
            callback=partial(_split, option.syntax),
            metavar=option.metavar,
            help=option.help,
        )(command)
    return command


def _split(syntax: Syntax, _context: object, _parameter: object, given: Any) -> Any:
    if syntax == "list":
        return listed(given)
    if syntax == "assignments":
        return assignments(given, "crp=log")
    return ranges(given) if syntax == "intervals" else given


@click.command()
@click.argument("files", nargs=-1)
@click.option(
    "--columns",
    multiple=True,
    metavar="A,B",
    help="The axes of the density. By default, all that every site has, "
    "except the label, weights and counts.",
)
@click.option("--name", metavar="MODEL", help="Store the model at the coordinator under this name.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Save it as a .dkde file."
)
@click.option("--replace", is_flag=True, help="Replace a model that has that name or file.")
@click.option("--split-by", metavar="COLUMN", help="With FILES: a site for each of its values.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@cell_options
@declared_options(FIT_OPTIONS)
@connection_options
def fit(
    files: tuple[str, ...],
    columns: tuple[str, ...],
    name: str | None,
    out: Path | None,
    replace: bool,
    split_by: str | None,
    as_json: bool,
    conventions: Conventions,
    connection: Connection,
    **keywords: Any,
) -> None:
    """Fit a density at a coordinator, or to FILES with a site process for each."""
    # Only the sites know whether a,b is two labels or the name of one column.
    in_doubt = [text for text in keywords["label"] if "," in text]
    if columns:
        # A mistake shows before any site is started.
        early = keywords | {"classes": ()} if in_doubt else keywords
        FitOptions.parse(listed(columns), **split_labels(early, in_doubt))
    check_source(files, split_by, conventions, connection, "fit")
    if files and name:
        raise OptionError("--name stores a model at a coordinator; with FILES, give --out")
    if keywords["dry_run"]:
        out = None
    elif out:
        _check_out(out, replace)
    elif not name:
        places = "--out" if files else "--out or --name"
        raise OptionError(f"say where the model goes, with {places}")

    from dkde.processes import run_locally

    with (
        progress("starting the sites" if files else "connecting") as show,
        run_locally(files, split_by, conventions) if files else connection.open() as federation,
    ):
        sites, timeout = tuple(keywords["sites"]), keywords["timeout"] or DEFAULT_TIMEOUT
        served = federation._served_columns(sites, timeout) if in_doubt else []
        given = split_labels(keywords, [text for text in in_doubt if find_column(text, served)])
        fitted = listed(columns) if columns else federation._common_columns(given)
        options = FitOptions.parse(fitted, **given)
        content = federation.submit(FitRequest(options, name, replace, out is not None), show)
    if out is None:
        print_report(wire.decode(ModelMetadata, content), as_json)
    else:
        write_atomically(out, content)
        print_report(read_metadata(out), as_json)


def check_source(
    files: Sequence[str],
    split_by: str | None,
    conventions: Conventions,
    connection: Connection,
    verb: str,
) -> None:
    """Refuse a command that has both files and a coordinator, or neither."""
    for place in files:
        refuse_password(place)
    if files and click.get_current_context().params["coordinator"]:
        raise OptionError(f"a --coordinator has its own sites, so it takes no file {files[0]!r}")
    if not files and split_by:
        raise OptionError(f"give FILES to {verb}")
    if not files and connection.address is None:
        raise OptionError(f"give FILES to {verb}, or a --coordinator")
    if not files and conventions.are_declared:
        raise OptionError(
            "--missing and --date-order are for FILES; a site's operator gives them to "
            "`dkde site serve`, and --where can leave out a value"
        )


def split_labels(keywords: Mapping[str, Any], whole: Sequence[str]) -> dict[str, Any]:
    """Python's keywords. Labels are split at commas, apart from those that are `whole` names."""
    labels = [name for t in keywords["label"] for name in ([t] if t in whole else listed(t) or [t])]
    classes: list[Any] = listed(keywords["classes"])
    if (count := len(labels) + keywords["by_site"]) > 1:
        values = [value for text in keywords["classes"] for value in split_key(text, count)]
        classes = [tuple(values[start : start + count]) for start in range(0, len(values), count)]
    return {**keywords, "label": labels, "classes": classes}


def _check_out(path: Path, replace: bool) -> None:
    """Refuse before the fit, whose result might not be had again."""
    if path.suffix != SUFFIX:
        raise OptionError(f"--out must end in {SUFFIX}, which is how other commands know a file")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from None
    if path.exists() and not replace:
        raise ExistsError(f"{path} exists; give --replace to overwrite it")
