"""`dkde site`: serve a shard."""

from dataclasses import replace
from pathlib import Path

import click

from dkde.cli import serving
from dkde.cli.connection import Command, security_options
from dkde.cli.release import Release, release_options
from dkde.cli.site_check import print_inspection
from dkde.cli.site_data import SiteData, data_options
from dkde.common.errors import OptionError
from dkde.common.rpc.address import Address
from dkde.common.rpc.identity import COORDINATOR, Identity, Tls, choose_tls
from dkde.common.rpc.logs import log_as_json
from dkde.common.storage import make_folder

_FROM_ENVIRONMENT = {"auto_envvar_prefix": "DKDE_SITE"}


@click.group()
def site() -> None:
    """Run a site, which holds a shard of the data."""


site.add_command(serving.health_command(_FROM_ENVIRONMENT))


_OPTIONS = (
    data_options,
    release_options,
    click.option("--name", help="The site's name. Under --tls it is the certificate's."),
    click.option("--listen", metavar="HOST:PORT", help="Where the parent calls this site."),
    click.option(
        "--connect", metavar="HOST:PORT", help="Dial out to the parent, and open no port."
    ),
    click.option(
        "--parent", metavar="NAME", help="The site to answer, in place of the coordinator."
    ),
    serving.repeated_option(
        "--child",
        metavar="NAME[=HOST:PORT]",
        help="A site to relay for. Without an address it dials out to this one.",
    ),
    serving.sites_file_option("--children-file", like="--child"),
    serving.metrics_option,
    serving.memory_option,
    serving.state_option("the audit log, the roster key and the ledger"),
    security_options,
)


def _site_options(command: Command) -> Command:
    """Add the options that `serve` and `check` share."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@site.command(context_settings=_FROM_ENVIRONMENT)
@_site_options
def serve(
    data: SiteData,
    release: Release,
    name: str | None,
    listen: str | None,
    connect: str | None,
    parent: str | None,
    child: tuple[str, ...],
    children_file: Path | None,
    metrics: str | None,
    memory: str | None,
    state: Path | None,
    tls: Path | None,
    insecure: bool,
) -> None:
    """Serve DATA: files, folders or patterns, or a table such as postgresql://HOST/DB#TABLE.

    Each option can also come from the environment, as in DKDE_SITE_LISTEN and DKDE_SITE_DATA.
    """
    from dkde.common.rpc.children import parse_children
    from dkde.common.rpc.lifetime import Lifetime, holding

    lifetime = Lifetime()
    from dkde.site_node.server import Site, SiteConfig

    serving.refuse_unknown_settings()
    serving.limit_memory(memory, "the site", refuses=release.level == "rows")
    credentials = choose_tls(tls, insecure)
    name, state = _name_and_state(name, state, credentials)
    config = SiteConfig(
        state,
        credentials,
        Address.parse(listen) if listen else None,
        Address.parse(connect) if connect else None,
        Identity("site", parent) if parent and parent != COORDINATOR.name else COORDINATOR,
        parse_children(child, children_file),
        metrics=Address.parse(metrics) if metrics else None,
    )
    log_as_json()
    files = data.files(release.reading())
    served = release.described(data.served(files), files)
    with holding(state):
        running = Site(release.node(name, served, state), served, config)
        lifetime.serve(
            running.stop,
            lambda: running.reload(parse_children(child, children_file)),
            site=name,
            address=str(running.address) if running.address else None,
            metrics=str(running.metrics.address) if running.metrics else None,
            release=release.level,
            tls=not insecure,
        )


@site.command(context_settings=_FROM_ENVIRONMENT)
@_site_options
def check(data: SiteData, release: Release, **_: object) -> None:
    """Show what `serve` would serve with these options, and every cell that it cannot read.

    It opens no port, and leaves the state folder alone. Exits with 1 if there is such a cell.
    """
    from dkde.site_node.inspection import Inspection

    serving.refuse_unknown_settings()
    files = data.files(release.reading())
    served = replace(data, dask=None).served(files)
    try:
        served.verify()
        is_sound = print_inspection(Inspection(files, served.names()))
    finally:
        # What would stop the site from starting is said last, and may explain any other error.
        release.described(served, files)
    if not is_sound:
        raise click.exceptions.Exit(1)


@site.command(context_settings=_FROM_ENVIRONMENT)
@click.option("--name", help="The site's name, unless --tls gives it.")
@serving.state_option("the key")
@click.option("--tls", metavar="DIR", type=click.Path(path_type=Path), help="Its certificate.")
def key(name: str | None, state: Path | None, tls: Path | None) -> None:
    """Print this site's line for a roster. The first call makes its key."""
    from dkde.common.privacy.roster import make_key, roster_line

    name, state = _name_and_state(name, state, Tls.read(tls) if tls else None)
    click.echo(roster_line(name, make_key(make_folder(state)).public_key()))


def _name_and_state(name: str | None, state: Path | None, tls: Tls | None) -> tuple[str, Path]:
    from dkde.common.rpc.certificates import own_certificate

    if tls and not name:
        name = own_certificate(tls).identity.name
    if not name:
        raise OptionError("give the site a --name")
    identity = Identity("site", name)
    return name, state or serving.default_state(identity)
