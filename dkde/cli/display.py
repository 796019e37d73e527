"""Tables, notes and progress for people; JSON for programs."""

import dataclasses
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from dkde.facts import facts, size
from dkde.text import printable

if TYPE_CHECKING:
    from dkde.common.models.metadata import ModelMetadata

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def note(text: str) -> None:
    """Print a line on standard error."""
    click.echo(printable(text), err=True)


def print_json(value: Any) -> None:
    """Print a value as indented JSON."""
    click.echo(json.dumps(value, indent=2))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, err: bool = False
) -> None:
    """Aligned columns that are never wrapped or cut. Figures go to the right."""
    cells = [[_cell(value) for value in row] for row in rows]
    columns = []
    for header, *column in zip(map(printable, headers), *cells, strict=True):
        width = max(map(len, (header, *column)))
        figures = all(cell[:1].isdigit() or cell in ("", "-") for cell in column)
        columns.append([c.rjust(width) if figures else c.ljust(width) for c in (header, *column)])
    for number, row in enumerate(zip(*columns, strict=True)):
        click.secho("  ".join(row).rstrip(), bold=number == 0, err=err)


@contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, with a function that changes its text. Nothing in a pipe."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(first)) as status:
        yield lambda text: status.update(Text(printable(text)))


def print_report(metadata: "ModelMetadata", as_json: bool) -> None:
    """A model's report."""
    if as_json:
        print_json(_as_json(metadata))
        return
    report = metadata.report
    sites: list[list[object]] = [
        [s.name, s.rows, s.dropped, *map(size, (s.payload_bytes, s.bytes_up, s.bytes_down))]
        for s in report.sites
    ]
    dropped = [site.dropped for site in report.sites if site.dropped is not None]
    totals = map(size, (report.payload_bytes, report.bytes_up, report.bytes_down))
    sites.append(["all", report.rows, sum(dropped) if dropped else None, *totals])
    headers = ["site", "rows", "left out", "model", "bytes up", "bytes down"]
    for reason in ("missing", "out_of_range", "filtered"):
        counts = [getattr(each, reason) for each in (*report.sites, report)]
        if any(counts):
            headers.insert(-3, reason.replace("_", " "))
            for row, count in zip(sites, counts, strict=True):
                row.insert(-3, count)
    print_table(headers, sites)
    click.echo()
    for name, fact in facts(metadata):
        click.echo(f"{name:<11}{printable(fact)}")
    if metadata.model_version:
        owner = f", owned by {metadata.owner}" if metadata.owner else ""
        click.echo(printable(f"{'stored':<11}version {metadata.model_version}{owner}"))


def _as_json(metadata: "ModelMetadata") -> dict[str, Any]:
    report, labelled = metadata.report, bool(metadata.options.selection.labels)
    classes = [
        {"class": each.label, "rows": each.rows, "bandwidth": each.widths.tolist()}
        for each in metadata.classes
    ]
    return {
        "columns": metadata.columns,
        "kinds": metadata.kinds,
        "kernel": metadata.options.kernel,
        "bandwidth": None if labelled else classes[0]["bandwidth"],
        "classes": classes if labelled else [],
        **dataclasses.asdict(report),
        "payload_bytes": report.payload_bytes,
        "bytes_up": report.bytes_up,
        "bytes_down": report.bytes_down,
        # JSON has no infinity, so an open end is null.
        "options": json.loads(
            json.dumps(dataclasses.asdict(metadata.options)), parse_constant=lambda _: None
        ),
        "version": metadata.version,
        "created": metadata.created,
        "owner": metadata.owner,
        "model_version": metadata.model_version,
    }


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if type(value) is int else printable(value)
