"""`dkde jobs`: what the coordinator is working on."""

from dataclasses import asdict

import click

from dkde.cli.connection import Connection, connection_options
from dkde.cli.display import json_option, note, print_json, print_table


class _ListsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_ListsByDefault)
def jobs() -> None:
    """List and cancel running fits. Without a command, list them."""


@jobs.command("list")
@json_option
@connection_options
def list_jobs(connection: Connection, as_json: bool) -> None:
    """List your fits, descriptions and exact queries. The operator sees everyone's."""
    with connection.open() as federation:
        found = federation.jobs()
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        rows = [
            (j.id, j.analyst, j.kind, j.model, ", ".join(j.columns), round(j.seconds), j.stage)
            for j in found
        ]
        print_table(("id", "analyst", "kind", "model", "columns", "seconds", "stage"), rows)
    else:
        note("There are no jobs.")


@jobs.command()
@click.argument("ids", nargs=-1, required=True)
@connection_options
def cancel(connection: Connection, ids: tuple[str, ...]) -> None:
    """Stop the jobs with these IDS. They store nothing."""
    with connection.open() as federation:
        for job_id in ids:
            federation.cancel(job_id)
            note(f"Cancelled {job_id}.")
