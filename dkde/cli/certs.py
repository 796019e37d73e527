"""`dkde certs`: the authority of a federation, and what it issues."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dkde.cli.connection import Command
from dkde.cli.display import note, print_table
from dkde.common.errors import OptionError
from dkde.common.rpc.identity import AUTHORITY_FILE, CERTIFICATE_FILE, COORDINATOR, ROLES, Identity
from dkde.common.storage import read_file

if TYPE_CHECKING:
    from dkde.common.rpc.certificates import Certificate

_PATH = click.Path(path_type=Path)
_DAYS = click.IntRange(1, 36500)
_authority = click.option(
    "--ca", metavar="DIR", type=_PATH, required=True, help="The folder that `init` made."
)
_hosts = click.option(
    "--host", "hosts", metavar="NAME", multiple=True, help="A DNS name or IP address to include."
)
_days = click.option(
    "--days", type=_DAYS, default=365, show_default=True, help="How long it lasts."
)
_out = click.option("--out", metavar="DIR", type=_PATH, required=True, help="The folder for --tls.")


def _folders(purpose: str) -> Callable[[Command], Command]:
    return click.option(
        "--tls",
        "folders",
        metavar="DIR",
        type=_PATH,
        multiple=True,
        required=True,
        help=f"The folder of a server or client that is to {purpose}.",
    )


@click.group()
def certs() -> None:
    """Make, renew and revoke the certificates for mutual TLS."""


@certs.command()
@click.argument("folder", type=_PATH)
@click.option("--days", type=_DAYS, default=3650, show_default=True, help="How long it lasts.")
@click.option(
    "--replaces", metavar="DIR", type=_PATH, help="An authority whose certificates it may renew."
)
def init(folder: Path, days: int, replaces: Path | None) -> None:
    """Make an authority in FOLDER. Whoever holds that folder can admit anyone."""
    from dkde.common.rpc.authority import Authority

    Authority.create(folder, days, replaces)
    note(f"Made an authority in {folder}. Keep that folder to yourself.")


@certs.command()
@click.argument("role", type=click.Choice(ROLES))
@click.argument("name", required=False)
@_authority
@_out
@_hosts
@_days
@click.option("--request", type=_PATH, help="Certify the key of this request, and make none.")
def issue(
    role: str,
    name: str | None,
    ca: Path,
    out: Path,
    hosts: tuple[str, ...],
    days: int,
    request: Path | None,
) -> None:
    """Issue a certificate for a site or an analyst called NAME, or for the coordinator."""
    from dkde.common.rpc.authority import Authority

    if role == COORDINATOR.role and name not in (None, COORDINATOR.name):
        raise OptionError("the coordinator has no name; give its host with --host")
    if role != COORDINATOR.role and not name:
        raise OptionError(f"give the {role}'s name")
    if role == "analyst" and name == COORDINATOR.name:
        raise OptionError(f"an analyst named {name} would pass for the operator in the audit logs")
    identity = Identity(role, name or role)
    requested = read_file(request) if request else None
    _announce(Authority.open(ca).issue(identity, out, hosts, days, requested), out)


@certs.command()
@_out
def request(out: Path) -> None:
    """Make a key that never leaves this machine, and a request to have it certified."""
    from dkde.common.rpc.authority import request_certificate

    path = request_certificate(out)
    note(f"Send {path} to the authority. Put the cert.pem and ca.pem that come back in {out}.")


@certs.command()
@click.argument("folder", type=_PATH)
@_authority
@_hosts
@_days
def renew(folder: Path, ca: Path, hosts: tuple[str, ...], days: int) -> None:
    """Replace the cert.pem in FOLDER by a later one for the same key, which need not be there."""
    from dkde.common.rpc.authority import Authority

    _announce(Authority.open(ca).renew(folder, hosts, days), folder)


@certs.command()
@click.argument("certificate", type=_PATH)
@_folders("refuse it")
def revoke(certificate: Path, folders: tuple[Path, ...]) -> None:
    """Shut out CERTIFICATE, a file or a folder, and its renewals. No restart is needed."""
    from dkde.common.rpc import authority

    key_id = _read(certificate).key_id
    for folder in folders:
        authority.revoke(key_id, folder)
        note(f"Whoever uses {folder} now refuses key {key_id.number} of {key_id.identity}.")


@certs.command()
@click.argument("authorities", type=_PATH, nargs=-1, required=True)
@_folders("trust them")
def trust(authorities: tuple[Path, ...], folders: tuple[Path, ...]) -> None:
    """Trust these AUTHORITIES and no other. Each is a ca.pem, or a folder that holds one."""
    from dkde.common.rpc import authority

    files = [path / AUTHORITY_FILE if path.is_dir() else path for path in authorities]
    for folder in folders:
        authority.trust(files, folder)
        note(f"{folder} trusts only {' and '.join(map(str, files))}. Reload a server that uses it.")


@certs.command()
@click.argument("certificates", type=_PATH, nargs=-1, required=True)
def show(certificates: tuple[Path, ...]) -> None:
    """Say whose CERTIFICATES, files or folders, these are and when they expire."""
    rows = [
        (c.identity.role, c.identity.name, c.key_id.number, c.expires[:10], ", ".join(c.hosts))
        for c in map(_read, certificates)
    ]
    print_table(("role", "name", "key", "expires", "hosts"), rows)


def _read(path: Path) -> "Certificate":
    from dkde.common.rpc.certificates import read_certificate

    return read_certificate(read_file(path / CERTIFICATE_FILE if path.is_dir() else path))


def _announce(certificate: "Certificate", folder: Path) -> None:
    until = certificate.expires[:10]
    note(f"{folder} has a certificate for {certificate.identity}, valid until {until}.")
