"""`dkde.local`: a real site process for each file, with throwaway certificates."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dkde.common import limits
from dkde.common.dates import DateOrder
from dkde.common.errors import DataError, Error, OptionError, error_named
from dkde.common.rpc.address import Address
from dkde.common.rpc.authority import Authority
from dkde.common.rpc.endpoint import Endpoint
from dkde.common.rpc.identity import COORDINATOR, Identity, Tls
from dkde.common.tables.locations import site_names
from dkde.common.tables.reading.conventions import Conventions
from dkde.federation import Federation

# Each is a process of up to 200 MB.
LOCAL_SITES = 32
_ADVICE = "each is a process, whereas dkde.fit takes any number of shards"

PathLike = str | os.PathLike[str]
# The files of each site, and the value that its rows have in a column.
_Shards = dict[str, tuple[list[str], dict[str, str]]]


def local(
    paths: PathLike | Iterable[PathLike],
    *,
    split_by: str | None = None,
    missing: Any = None,
    date_order: DateOrder | None = None,
) -> AbstractContextManager[Federation]:
    """Run a federation on this machine, with a process for each site.

    Use it in a `with` block. The coordinator runs in this process. The sites stop and the stored
    models are deleted when the block ends, or when this process does.

    Parameters
    ----------
    paths : str or path, or an iterable of them
        A file, folder, glob or table of a database for each site, up to 32 sites.
    split_by : str, optional
        Make a site for each value of this column, and not for each path.
    missing : str, list of str or dict, optional
        Further values that mean "missing", as in `["chol=0"]` or `{"chol": [0, -99]}`.
    date_order : {"dmy", "mdy"}, optional
        How to read dates such as 03/04/2024. By default another cell of the column must show it.

    Returns
    -------
    context manager
        It gives the `Federation`.

    Examples
    --------
    >>> with dkde.local(["east.csv", "west.csv"]) as federation:
    ...     ages = federation.fit("age")
    >>> [site.name for site in ages.report.sites]
    ['east', 'west']
    """
    return run_locally(paths, split_by, Conventions.parse(missing, date_order, "python"))


@contextmanager
def run_locally(
    paths: PathLike | Iterable[PathLike], split_by: str | None, conventions: Conventions
) -> Iterator[Federation]:
    """What `local` does, for the commands too."""
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files or not all(isinstance(each, str | os.PathLike) for each in files):
        raise OptionError("dkde.local needs the paths of files; dkde.fit takes arrays and frames")
    names = list(map(os.fsdecode, files))

    with ExitStack() as stack:
        # It loads its libraries while this process loads its own.
        launcher = stack.enter_context(_launcher())
        shards = _by_value(names, split_by, conventions) if split_by else _by_path(names)
        limits.require("sites", len(shards), LOCAL_SITES, _ADVICE)
        temporary = tempfile.TemporaryDirectory(prefix="dkde-", ignore_cleanup_errors=True)
        workspace = Path(stack.enter_context(temporary))
        stack.callback(_stop, launcher)
        authority = Authority.create(workspace / "ca")
        settings = []
        for number, (name, (own, only)) in enumerate(shards.items()):
            authority.issue(Identity("site", name), folder := workspace / f"site{number}")
            settings.append(
                {
                    "name": name,
                    "paths": own,
                    "only": only,
                    "folder": str(folder),
                    "conventions": asdict(conventions),
                }
            )
        order = {"sites": settings, "workspace": str(workspace)}
        print(json.dumps(order), file=launcher.stdin, flush=True)

        from dkde import rehearsal
        from dkde.coordinator.server import Coordinator, CoordinatorConfig

        rehearsal.start_if_first()

        def credentials(identity: Identity) -> Tls:
            authority.issue(identity, workspace / identity.role)
            return Tls.read(workspace / identity.role)

        sites = {name: _address_of(name, launcher) for name in shards}
        coordinator = Coordinator(
            CoordinatorConfig(Address("127.0.0.1", 0), sites, workspace, credentials(COORDINATOR))
        )
        stack.callback(coordinator.stop, grace=0)
        analyst = credentials(Identity("analyst", "local"))
        endpoint = Endpoint(coordinator.address, COORDINATOR, analyst)
        yield stack.enter_context(Federation(endpoint, [split_by] if split_by else []))


def _by_path(paths: list[str]) -> _Shards:
    return {name: ([path], {}) for name, path in site_names(paths).items()}


def _by_value(paths: list[str], column: str, conventions: Conventions) -> _Shards:
    from dkde.common.tables.source_shard import SourceShard

    if not (values := SourceShard(paths, conventions).distinct(column)):
        raise DataError(f"column {column!r} has no value to split by")
    return {value: (paths, {column: value}) for value in values}


@contextmanager
def _launcher() -> Iterator["subprocess.Popen[str]"]:
    """The process that starts the sites."""
    # -P keeps the user's files off the path. In their own session, or on Windows their own group,
    # the sites are spared the Ctrl-C that is meant for one fit.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "dkde.site_node.local"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _stop(launcher: "subprocess.Popen[str]") -> None:
    launcher.communicate("\n")


def _address_of(name: str, launcher: "subprocess.Popen[str]") -> Address:
    assert launcher.stdout
    if not (line := launcher.stdout.readline()):
        raise Error(f"the sites ended with status {launcher.wait()} as they started")
    answer = json.loads(line)
    if "address" not in answer:
        raise error_named(answer["kind"], f"site {name}: {answer['message']}")
    return Address.parse(answer["address"])
