"""`dkde coordinator`: run the fits and keep the models."""

from pathlib import Path

import click

from dkde.cli import serving
from dkde.cli.connection import security_options
from dkde.common.errors import OptionError
from dkde.common.models.requests import EARLIER_VERSIONS
from dkde.common.rpc.address import Address
from dkde.common.rpc.identity import COORDINATOR, choose_tls
from dkde.common.rpc.logs import log_as_json

_FROM_ENVIRONMENT = {"auto_envvar_prefix": "DKDE_COORDINATOR"}


@click.group()
def coordinator() -> None:
    """Run the coordinator, which asks the sites and keeps the models."""


coordinator.add_command(serving.health_command(_FROM_ENVIRONMENT))


@coordinator.command(context_settings=_FROM_ENVIRONMENT)
@click.option("--listen", metavar="HOST:PORT", required=True, help="Where analysts call.")
@serving.repeated_option(
    "--site",
    metavar="NAME[=HOST:PORT]",
    help="A site directly below. Without an address it dials out to the coordinator.",
)
@serving.sites_file_option("--sites-file", like="--site")
@click.option("--share-models", is_flag=True, help="Let sites download and query the models.")
@click.option(
    "--keep-versions",
    metavar="N",
    type=click.IntRange(0),
    default=EARLIER_VERSIONS,
    show_default=True,
    help="The earlier versions to keep of each model.",
)
@serving.metrics_option
@serving.memory_option
@serving.state_option("the models and the audit log")
@security_options
def serve(
    listen: str,
    site: tuple[str, ...],
    sites_file: Path | None,
    share_models: bool,
    keep_versions: int,
    metrics: str | None,
    memory: str | None,
    state: Path | None,
    tls: Path | None,
    insecure: bool,
) -> None:
    """Serve fits and queries.

    Each option can also come from the environment, as in DKDE_COORDINATOR_LISTEN.
    """
    from dkde.common.rpc.children import Declared, parse_children
    from dkde.common.rpc.lifetime import Lifetime, holding

    lifetime = Lifetime()
    from dkde.coordinator.server import Coordinator, CoordinatorConfig

    def sites() -> Declared:
        if declared := parse_children(site, sites_file):
            return declared
        raise OptionError("declare at least one site, with --site or in --sites-file")

    serving.refuse_unknown_settings()
    serving.limit_memory(memory, "the coordinator")
    config = CoordinatorConfig(
        Address.parse(listen),
        sites(),
        state or serving.default_state(COORDINATOR),
        choose_tls(tls, insecure),
        share_models,
        keep_versions,
        Address.parse(metrics) if metrics else None,
    )
    log_as_json()
    with holding(config.state):
        running = Coordinator(config)
        lifetime.serve(
            running.stop,
            lambda: running.reload(sites()),
            address=str(running.address),
            metrics=str(running.metrics.address) if running.metrics else None,
            state=str(config.state),
            tls=not insecure,
        )
