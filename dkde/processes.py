"""`dkde.local`: a real site process for each file, with throwaway certificates."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dkde.common import limits
from dkde.common.errors import DataError, Error, OptionError, error_named
from dkde.common.rpc.address import Address
from dkde.common.rpc.authority import Authority
from dkde.common.rpc.endpoint import Endpoint
from dkde.common.rpc.identity import COORDINATOR, Identity, Tls
from dkde.common.tables.locations import site_names
from dkde.federation import Federation

# Each is a process of about 200 MB.
LOCAL_SITES = 32
_ADVICE = "each is a process, whereas dkde.fit takes any number of shards"

PathLike = str | os.PathLike[str]
# The files of each site, and the value that its rows have in a column.
_Shards = dict[str, tuple[list[str], dict[str, str]]]


@contextmanager
def local(
    paths: PathLike | Iterable[PathLike], *, split_by: str | None = None
) -> Iterator[Federation]:
    """Run a federation on this machine, with a process for each site.

    Use it in a `with` block. The coordinator runs in this process. The sites stop and the stored
    models are deleted when the block ends, or when this process does.

    Parameters
    ----------
    paths : str or path, or an iterable of them
        A file, folder or glob for each site, up to 32 sites.
    split_by : str, optional
        Make a site for each value of this column, and not for each path.

    Yields
    ------
    Federation

    Examples
    --------
    >>> with dkde.local(["east.csv", "west.csv"]) as federation:
    ...     ages = federation.fit("age")
    >>> [site.name for site in ages.report.sites]
    ['east', 'west']
    """
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files or not all(isinstance(each, str | os.PathLike) for each in files):
        raise OptionError("dkde.local needs the paths of files; dkde.fit takes arrays and frames")
    names = list(map(os.fsdecode, files))
    shards = _by_value(names, split_by) if split_by else _by_path(names)
    limits.require("sites", len(shards), LOCAL_SITES, _ADVICE)

    with ExitStack() as stack:
        temporary = tempfile.TemporaryDirectory(prefix="dkde-", ignore_cleanup_errors=True)
        workspace = Path(stack.enter_context(temporary))
        authority = Authority.create(workspace / "ca")
        processes = {}
        for number, (name, (own, only)) in enumerate(shards.items()):
            authority.issue(Identity("site", name), folder := workspace / f"site{number}")
            settings = {"name": name, "paths": own, "only": only, "workspace": str(workspace)}
            processes[name] = stack.enter_context(_site_process(folder, settings))

        # Imported while the sites start.
        from dkde.coordinator.server import Coordinator, CoordinatorConfig

        def credentials(identity: Identity) -> Tls:
            authority.issue(identity, workspace / identity.role)
            return Tls.read(workspace / identity.role)

        sites = {name: _address_of(name, process) for name, process in processes.items()}
        coordinator = Coordinator(
            CoordinatorConfig(Address("127.0.0.1", 0), sites, workspace, credentials(COORDINATOR))
        )
        stack.callback(coordinator.stop, grace=0)
        analyst = credentials(Identity("analyst", "local"))
        endpoint = Endpoint(coordinator.address, COORDINATOR, analyst)
        yield stack.enter_context(Federation(endpoint, [split_by] if split_by else []))


def _by_path(paths: list[str]) -> _Shards:
    return {name: ([path], {}) for name, path in site_names(paths).items()}


def _by_value(paths: list[str], column: str) -> _Shards:
    from dkde.common.tables.files import FileShard

    if not (values := FileShard(paths).distinct(column)):
        raise DataError(f"column {column!r} has no value to split by")
    return {value: (paths, {column: value}) for value in values}


@contextmanager
def _site_process(
    folder: Path, settings: Mapping[str, object]
) -> Iterator["subprocess.Popen[str]"]:
    # -P keeps the user's files off the path. In its own session a site is spared the Ctrl-C that
    # is meant for one fit.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "dkde.site_node.local"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            print(json.dumps({**settings, "folder": str(folder)}), file=process.stdin, flush=True)
            yield process
        finally:
            process.kill()


def _address_of(name: str, process: "subprocess.Popen[str]") -> Address:
    assert process.stdout
    if not (line := process.stdout.readline()):
        raise Error(f"site {name} ended with status {process.wait()} as it started")
    answer = json.loads(line)
    if "address" not in answer:
        raise error_named(answer["kind"], f"site {name}: {answer['message']}")
    return Address.parse(answer["address"])
