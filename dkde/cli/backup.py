"""`dkde backup`: copy the state of a site or a coordinator, which may be running."""

import shutil
import tempfile
from pathlib import Path

import click

from dkde.cli.display import note
from dkde.common.errors import ExistsError, OptionError
from dkde.common.storage import make_folder


@click.command()
@click.argument("state", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("copy", type=click.Path(path_type=Path))
def backup(state: Path, copy: Path) -> None:
    """Copy a server's STATE folder to the new folder COPY. The server may be running."""
    if copy.exists():
        raise ExistsError(f"{copy} exists, and a backup overwrites nothing")
    if copy.resolve().is_relative_to(state.resolve()):
        raise OptionError(f"a backup of {state} cannot be inside it")
    # A backup that is cut short must not look whole.
    with tempfile.TemporaryDirectory(".partial", ".", make_folder(copy.parent)) as draft:
        _copy_folder(state, Path(draft) / "state")
        (Path(draft) / "state").rename(copy)
    note(f"Copied {state} to {copy}.")


def _copy_folder(source: Path, target: Path) -> None:
    from dkde.common.rpc.lifetime import LOCK_FILE
    from dkde.site_node.ledger_file import LEDGER_FILE, WITNESS_FILE
    from dkde.site_node.ledger_recovery import copy_ledger

    # Without its witness, a restored ledger does not serve until it is settled.
    left_out = WITNESS_FILE, f"{LEDGER_FILE}-journal", LOCK_FILE, "lost+found"
    make_folder(target)
    for path in source.iterdir():
        if path.suffix == ".partial" or path.name in left_out:
            continue
        if path.is_dir():
            _copy_folder(path, target / path.name)
        elif path.name == LEDGER_FILE:
            copy_ledger(path, target / path.name)
        else:
            try:
                shutil.copy2(path, target)
            except FileNotFoundError:  # The server has removed it meanwhile.
                continue
