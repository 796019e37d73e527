"""What an operator does with a ledger: look at it, copy it, and put a restored one right."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

from dkde.common.errors import OptionError
from dkde.common.privacy.counts import check_epsilon
from dkde.common.privacy.noise import DEFAULT_DELTA, check_delta, rho_for
from dkde.site_node.ledger_file import (
    LEDGER_FILE,
    LOST,
    add_debit,
    checked_answer,
    checked_debits,
    connection,
    now,
    prepare,
    read_witness,
    seal,
    total_spent,
    transaction,
    write_witness,
)

# No fit spends less ε than this, and the ρ of much less cannot be computed.
_LEAST_COSTED = 0.001


def spending(state: Path) -> dict[str | None, Decimal]:
    """The ε that each analyst has spent, by the ledger in `state`. Lost debits are under None."""
    totals: dict[str | None, Decimal] = {}
    with transaction(state.absolute() / LEDGER_FILE) as database:
        prepare(database, new=False)
        for debit in checked_debits(database):
            analyst = None if debit.question == LOST else debit.analyst
            totals[analyst] = totals.get(analyst, 0) + Decimal(debit.epsilon)
        # Looking must not convert a ledger of format 1.
        database.rollback()
    return totals


def copy_ledger(source: Path, target: Path) -> None:
    """Copy a ledger that may be in use, and check the copy.

    The copy has today's format, in which it does not serve without a witness.
    """
    with connection(source, "rw") as database, connection(target, "rwc") as copy:
        database.backup(copy)
    with transaction(target) as copy:
        prepare(copy, new=False)
        for debit in checked_debits(copy):
            checked_answer(copy, debit)


@contextmanager
def settling(state: Path, spent: float, delta: float = DEFAULT_DELTA) -> Iterator[Decimal]:
    """Make a restored or missing ledger show `spent` in all, after the block.

    The block is given the ε that the ledger lacks.
    """
    check_delta(delta)
    if spent:
        check_epsilon(spent)
    path = state.absolute() / LEDGER_FILE
    with transaction(path, "rwc") as database:
        prepare(database, new=True)
        recorded = total_spent(checked_debits(database))
        least = max(recorded, read_witness(path) or Decimal(0))
        if spent < float(least):
            raise OptionError(f"{state} shows that at least ε = {float(least)} has been spent")
        # A sum of thirds has more digits than the float that the site logged.
        lost = (least if spent == float(least) else Decimal(str(spent))) - recorded
        yield lost
        if lost:
            # One large debit costs more ρ than the small ones for which it stands.
            rho = rho_for(max(float(lost), _LEAST_COSTED), delta)
            add_debit(database, (LOST, str(lost), rho, "", now(), "", 1), b"")
            seal(database)
        write_witness(path, checked_debits(database))
