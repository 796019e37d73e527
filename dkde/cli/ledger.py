"""`dkde ledger`: what a private site has spent."""

from pathlib import Path

import click

from dkde.cli.display import note, print_table
from dkde.common.errors import StorageError

_state = click.argument("state", type=click.Path(exists=True, file_okay=False, path_type=Path))


@click.group()
def ledger() -> None:
    """Show a private site's ledger, or settle one that was restored."""


@ledger.command()
@_state
def show(state: Path) -> None:
    """Print the ε that each analyst has spent, by the ledger in the folder STATE."""
    from dkde.site_node.ledger_file import LEDGER_FILE
    from dkde.site_node.ledger_recovery import spending

    if not (state / LEDGER_FILE).exists():
        raise StorageError(f"there is no ledger in {state}")
    totals = spending(state)
    rows = [("(lost)" if name is None else name, spent) for name, spent in totals.items()]
    print_table(("analyst", "ε spent"), [*rows, ("(all)", sum(totals.values()))])


@ledger.command()
@_state
@click.option(
    "--spent",
    metavar="ε",
    type=float,
    required=True,
    help="All that the site has ever spent. If in doubt, give more.",
)
@click.option("--delta", default=1e-6, show_default=True, help="As the site was given.")
def settle(state: Path, spent: float, delta: float) -> None:
    """Debit what a restored or missing ledger in STATE lacks, so that the site may serve again."""
    from dkde.common.privacy.roster import KEY_FILE
    from dkde.common.rpc.lifetime import holding
    from dkde.site_node.ledger_recovery import settling

    key = state / KEY_FILE
    with holding(state), settling(state, spent, delta) as lost:
        # Under the same roster, the site could make a second share for a draw that it forgot.
        if lost and key.exists():
            key.unlink()
            note("The roster key is deleted. Make another with `dkde site key`, for a new roster.")
    note(f"The ledger lacked ε = {float(lost):g}, and now shows {spent:g} as spent.")
