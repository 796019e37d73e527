"""`dkde status`: check that every site can take part in a fit."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import click

from dkde.cli.arguments import listed
from dkde.cli.connection import Connection, connection_options
from dkde.cli.display import json_option, note, print_json, print_table
from dkde.common.models.requests import STATUS_TIMEOUT
from dkde.common.protocol.status import SiteStatus, Status
from dkde.text import printable

_DIGITS = 8
_SOON = timedelta(days=30)
# Only trees have parents, only TLS has certificates, and each level of release has its own terms.
_OPTIONAL = ("parent", "expires", "ε left", "for you", "δ", "unit", "roster", "min rows", "labels")


@click.command()
@click.option("--columns", metavar="A,B", help="Check that every site serves these.")
@click.option(
    "--timeout", default=STATUS_TIMEOUT, show_default=True, help="Seconds to wait for a site."
)
@json_option
@connection_options
def status(connection: Connection, columns: str | None, timeout: float, as_json: bool) -> None:
    """Show each site, and why any cannot take part. Exits with 1 if there is such a site."""

    with connection.open() as federation:
        found = federation.status(listed(columns), timeout=timeout)
    if as_json:
        print_json({"ready": found.ready, **asdict(found)})
    else:
        _print(found)
    if not found.ready:
        raise click.exceptions.Exit(1)


def _print(found: Status) -> None:
    rows = [_row(site) for site in found.sites]
    unused = [header for header in _OPTIONAL if all(row[header] is None for row in rows)]
    headers = [header for header in rows[0] if header not in unused]
    print_table(headers, [[row[header] for header in headers] for row in rows])
    security = f"certificate until {found.expires[:10]}" if found.expires else "no TLS"
    click.echo()
    print_table(["coordinator", f"version {found.version}, {security}"], [])
    rosters = {site.masking.digest: site.masking.roster for site in found.sites if site.masking}
    for digest, names in rosters.items():
        click.echo(printable(f"roster {digest[:_DIGITS]}: {', '.join(names)}"))
    publishers: dict[str, list[str]] = {}
    for site in found.sites:
        for each in site.published:
            publishers.setdefault(str(each), []).append(site.name)
    for text, sites in publishers.items():
        click.echo(printable(f"{text} (published by {', '.join(sites)})"))
    holders = {f"site {site.name}": site.expires for site in found.sites}
    for holder, expires in {"the coordinator": found.expires, **holders}.items():
        if expires and datetime.fromisoformat(expires) < datetime.now(UTC) + _SOON:
            note(f"Warning: the certificate of {holder} expires on {expires[:10]}")
    for site in found.sites:
        if site.problem:
            note(f"site {site.name}: {site.problem}")


def _row(site: SiteStatus) -> dict[str, object]:
    state = "problem" if site.problem else "ready"
    labels = site.masking.labels if site.masking else ()
    return {
        "site": site.name,
        "state": state if site.reachable else "down",
        "parent": site.parent,
        "version": site.version,
        "release": site.release,
        "rows": site.rows,
        "ε left": None if site.epsilon_left is None else f"{site.epsilon_left:g}",
        "for you": None if site.own_epsilon_left is None else f"{site.own_epsilon_left:g}",
        "δ": None if site.delta is None else f"{site.delta:g}",
        "unit": f"person (≤ {site.rows_per_person} rows)" if site.rows_per_person else None,
        "roster": site.masking.digest[:_DIGITS] if site.masking else None,
        "min rows": (site.masking.min_rows or None) if site.masking else None,
        "labels": ", ".join(labels) or None,
        "expires": site.expires[:10] if site.expires else None,
        "columns": ", ".join(site.columns) or None,
    }
