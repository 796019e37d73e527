"""What `dkde site` and `dkde coordinator` share."""

import os
import re
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import quote

import click
import platformdirs

from dkde.cli.connection import Command, security_options
from dkde.common.errors import OptionError
from dkde.common.memory import DEFAULT_SHARE, set_limit
from dkde.common.rpc.address import Address
from dkde.common.rpc.identity import COORDINATOR, Identity, choose_tls
from dkde.common.sizes import parse_size
from dkde.common.tables.sources.database_url import refuse_password


class _Words(click.types.StringParamType):
    """Repeated values, which the environment gives as a shell would: `a.csv 'my b.csv'`."""

    def split_envvar_value(self, rv: str) -> list[str]:
        refuse_password(rv)
        try:
            return shlex.split(rv)
        except ValueError:
            raise OptionError(f"a quote is left open in {rv!r}") from None


WORDS = _Words()
# The libraries alone take nearly this much.
_LEAST_MEMORY = 300_000_000
memory_option = click.option(
    "--memory",
    metavar="SIZE",
    help=f"A limit such as 4GB. By default, {DEFAULT_SHARE:.0%} of what the system allows.",
)
repeated_option = partial(click.option, multiple=True, type=WORDS)


def refuse_unknown_settings() -> None:
    """Raise if an environment variable has the command's prefix but names no option.

    Otherwise a misspelt DKDE_SITE_ONLY would serve rows that its operator meant to keep.
    """
    context = click.get_current_context()
    prefix = f"{context.auto_envvar_prefix}_"
    known = {f"{prefix}{parameter.name}".upper() for parameter in context.command.params}
    for name in os.environ:
        # Kubernetes sets such names for a service called dkde-site or dkde-coordinator.
        foreign = re.search(r"_(PORT|SERVICE)(_|$)", name)
        if name.startswith(prefix) and name not in known and not foreign:
            raise OptionError(f"the environment sets {name}, which is not an option")


def state_option(contents: str) -> Callable[[Command], Command]:
    """The option --state, whose help says that the folder holds `contents`."""
    return click.option(
        "--state",
        metavar="DIR",
        type=click.Path(path_type=Path),
        help=f"The folder for {contents}. By default, in the platform's folder for state.",
    )


def sites_file_option(name: str, like: str) -> Callable[[Command], Command]:
    """An option for a file whose lines are values of the option `like`."""
    return click.option(
        name,
        metavar="FILE",
        type=click.Path(path_type=Path),
        help=f"A file with a value of {like} on each line. SIGHUP reads it again.",
    )


metrics_option = click.option(
    "--metrics", metavar="HOST:PORT", help="Serve Prometheus metrics there, over plain HTTP."
)


def limit_memory(given: str | None, owner: str, *, refuses: bool = True) -> None:
    """Apply --memory, or its default, to this process."""
    size = None if given is None else parse_size(given) or 0
    if size is not None and size < _LEAST_MEMORY:
        raise OptionError(f"--memory takes a size of at least 300MB, such as 4GB, not {given!r}")
    set_limit(size, owner, refuses=refuses)


def health_command(context_settings: dict[str, str]) -> click.Command:
    """The `health` subcommand of a server, which reads the same environment as `serve`."""

    @click.command(context_settings=context_settings)
    @click.option("--listen", metavar="HOST:PORT", required=True, help="As the server was given.")
    @security_options
    def health(listen: str, tls: Path | None, insecure: bool) -> None:
        """Check a server with its own options or environment. Exits with 0 if it is serving."""
        from dkde.common.rpc.certificates import own_certificate
        from dkde.common.rpc.endpoint import Endpoint
        from dkde.common.rpc.health import check_health

        credentials = choose_tls(tls, insecure)
        identity = own_certificate(credentials).identity if credentials else COORDINATOR
        check_health(Endpoint(Address.parse(listen), identity, credentials))
        click.echo("serving")

    return health


def default_state(identity: Identity) -> Path:
    """The folder in which a server keeps its state if it is not given --state."""
    name = f"site-{quote(identity.name, safe='')}" if identity.role == "site" else identity.role
    return platformdirs.user_state_path("dkde") / name
