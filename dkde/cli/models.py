"""`dkde models`: what the coordinator keeps."""

from pathlib import Path
from typing import Any

import click

from dkde.cli.connection import Connection, connection_options
from dkde.cli.display import json_option, note, print_json, print_report, print_table
from dkde.common.errors import ExistsError
from dkde.common.models import file
from dkde.common.models.file import verify
from dkde.common.models.metadata import ModelMetadata
from dkde.common.storage import write_atomically
from dkde.facts import HOLDS_ROWS
from dkde.option_text import option_texts

_HEADERS = ("name", "columns", "rows", "sites", "method", "created", "owner", "version")


@click.group()
def models() -> None:
    """List, show, download and remove stored models. NAME@3 is version 3 of a model."""


@models.command("list")
@json_option
@connection_options
def list_models(connection: Connection, as_json: bool) -> None:
    """List the coordinator's models."""
    with connection.open() as federation:
        _print(federation.models(), as_json)


@models.command()
@click.argument("name")
@json_option
@connection_options
def versions(connection: Connection, name: str, as_json: bool) -> None:
    """List the versions of a model that are kept, the current one last."""
    with connection.open() as federation:
        records = federation.versions(name)
    _print({f"{name}@{version}": record for version, record in records.items()}, as_json)


@models.command()
@click.argument("model")
@json_option
@connection_options
def show(connection: Connection, model: str, as_json: bool) -> None:
    """Print the report and options of MODEL: a .dkde file, or a name at the coordinator."""
    if model.endswith(file.SUFFIX):
        record = file.read_metadata(Path(model))
        with Path(model).open("rb") as stream:
            verify(stream, model)
    else:
        with connection.open() as federation:
            record = federation.record(model)
    print_report(record, as_json)
    if not as_json:
        click.echo()
        print_table(("option", "value"), option_texts(record.options))


@models.command()
@click.argument("name")
@click.option("--out", type=click.Path(path_type=Path), help="The file. By default NAME.dkde.")
@click.option("--replace", is_flag=True, help="Overwrite the file if it exists.")
@connection_options
def get(connection: Connection, name: str, out: Path | None, replace: bool) -> None:
    """Download a model, which then answers queries without a coordinator."""

    out = out or Path(f"{name}{file.SUFFIX}")
    if out.exists() and not replace:
        raise ExistsError(f"{out} exists; use --replace or another --out")
    with connection.open() as federation:
        write_atomically(out, federation.download(name))
    note(f"Saved {out}.")
    if file.read_metadata(out).report.holds_rows:
        note(f"Note: {HOLDS_ROWS}.")


@models.command()
@click.argument("names", nargs=-1, required=True)
@connection_options
def rm(connection: Connection, names: tuple[str, ...]) -> None:
    """Remove your models with all their versions, or an earlier version as NAME@VERSION."""
    with connection.open() as federation:
        for name in names:
            federation.remove(name)


def _print(records: dict[str, ModelMetadata], as_json: bool) -> None:
    entries = [_entry(name, record) for name, record in records.items()]
    if as_json:
        print_json(entries)
    elif entries:
        print_table(_HEADERS, map(_row, entries))
    else:
        note("There are no models.")


def _entry(name: str, record: ModelMetadata) -> dict[str, Any]:
    report = record.report
    return {
        "name": name,
        "columns": record.columns,
        "rows": report.rows,
        "sites": [site.name for site in report.sites],
        "missing_sites": report.missing_sites,
        "method": report.method,
        "created": record.created,
        "owner": record.owner,
        "model_version": record.model_version,
    }


def _row(entry: dict[str, Any]) -> list[object]:
    count = len(entry["sites"])
    sites = f"{count} (partial)" if entry["missing_sites"] else str(count)
    shown = entry | {
        "columns": ", ".join(entry["columns"]),
        "sites": sites,
        "version": entry["model_version"],
    }
    return [shown[header] for header in _HEADERS]
