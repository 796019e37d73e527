"""What `dkde site check` prints."""

from collections import Counter
from typing import TYPE_CHECKING

import click

from dkde.cli.display import print_table
from dkde.common.cells import plural
from dkde.text import printable

if TYPE_CHECKING:
    from dkde.site_node.inspection import ColumnContents, Inspection

_SHOWN_CHARACTERS = 200


def print_inspection(found: "Inspection") -> bool:
    """Print the columns, and each cell that cannot be read. Return True if all can be."""
    click.echo(f"{found.rows:,} {'row' if found.rows == 1 else 'rows'} would be served.\n")
    print_table(
        ["column", "holds", "values", "missing", "unreadable"],
        [[c.name, _holds(c), c.values, c.missing, c.unreadable] for c in found.columns],
    )
    faults = Counter[str]()
    for cell in found.bad_cells():
        if not faults:
            click.echo("\nThese cells cannot be read:")
        faults[f"column {cell.column!r} {cell.fault}"] += 1
        click.echo(printable(f"{cell.place}: {cell.column} = {cell.text[:_SHOWN_CHARACTERS]!r}"))
    problems = [column.problem for column in found.columns if column.problem]
    problems += [f"{fault} ({n:,} {'cell' if n == 1 else 'cells'})" for fault, n in faults.items()]
    if problems:
        click.echo("\n" + "\n".join(map(printable, problems)))
    return not problems


def _holds(column: "ColumnContents") -> str | None:
    if column.kind is None:
        return None
    numbers = column.readable["number"]
    if column.kind == "text" and numbers and not column.declared:
        return f"text, with {numbers:,} numbers"
    return {"date": "dates", "timestamp": "timestamps"}.get(column.kind) or plural(column.kind)
