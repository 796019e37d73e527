"""What `dkde site` and `dkde coordinator` share."""

from collections.abc import Callable
from pathlib import Path

import click

from dkde.cli.connection import Command, security_options


def state_option(contents: str) -> Callable[[Command], Command]:
    return click.option(
        "--state",
        metavar="DIR",
        type=click.Path(path_type=Path),
        help=f"The folder for {contents}. By default, in the platform's folder for state.",
    )


def health_command(context_settings: dict[str, str]) -> click.Command:
    @click.command(context_settings=context_settings)
    @click.option("--listen", metavar="HOST:PORT", required=True, help="As the server was given.")
    @security_options
    def health(listen: str, tls: Path | None, insecure: bool) -> None:
        """Check a server with its own options or environment. Exits with 0 if it is serving."""
        from dkde.common.rpc.address import Address
        from dkde.common.rpc.certificates import own_certificate
        from dkde.common.rpc.endpoint import Endpoint
        from dkde.common.rpc.identity import COORDINATOR, choose_tls
        from dkde.common.rpc.server import check_health

        credentials = choose_tls(tls, insecure)
        identity = own_certificate(credentials).identity if credentials else COORDINATOR
        check_health(Endpoint(Address.parse(listen), identity, credentials))
        click.echo("serving")

    return health
