"""Starts the sites of `dkde.local`, each in a process of its own, and stops them again.

It reads their settings as one line of JSON, and answers with a line for each: its address or its
error. The next line stops them, and so does the end of its input.
"""

import json
import multiprocessing
import os
import shutil
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from dkde.common.errors import Error

_SHARED_MODULES = (
    "dkde.common.tables.text.delimited",
    "dkde.common.tables.source_shard",
    "dkde.site_node.policy",
    "dkde.site_node.release_rows",
    "dkde.site_node.server",
    "pyarrow.compute",
)


def main() -> None:
    """Start the sites, and keep them until told to stop."""
    can_fork = sys.platform == "linux"
    context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
    if can_fork:
        _load_libraries()
    if not (line := sys.stdin.readline().strip()):
        return  # The parent has given up.
    order = json.loads(line)
    sites, answers = [], []
    for settings in order["sites"]:
        receiver, sender = context.Pipe(duplex=False)
        site = context.Process(target=_serve, args=(settings, sender))
        site.start()
        sender.close()
        sites.append(site)
        answers.append(receiver)
    # Watched from now on, because opening a shard can take long.
    threading.Thread(target=_stop_when_told, args=(sites, order["workspace"])).start()
    for site, receiver in zip(sites, answers, strict=True):
        try:
            answer = receiver.recv()
        except EOFError:
            site.join()
            answer = {"kind": "Error", "message": f"it ended with status {site.exitcode}"}
        # Unbuffered, and no fault if the parent has gone.
        with suppress(OSError):
            os.write(sys.stdout.fileno(), f"{json.dumps(answer)}\n".encode())


def _load_libraries() -> None:
    """This takes most of a site's start. Forked sites share the work, and the memory."""
    from dkde.common.code_cache import start_runtime

    for name in _SHARED_MODULES:
        import_module(name)
    start_runtime()


def _serve(settings: dict[str, Any], sender: Any) -> None:
    """Run one site, for no longer than the process that started it."""
    try:
        site = _start(settings)
        sender.send({"address": str(site.address)})
    except Error as error:
        sender.send({"kind": type(error).__name__, "message": str(error.with_detail())})
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(0)


def _start(settings: dict[str, Any]) -> Any:
    from dkde.common.protocol.selection import Condition
    from dkde.common.rpc.address import Address
    from dkde.common.rpc.identity import Tls
    from dkde.common.tables.reading.conventions import Conventions
    from dkde.common.tables.source_shard import SourceShard
    from dkde.site_node.policy import ServedColumns
    from dkde.site_node.release_rows import ReleaseRows
    from dkde.site_node.server import Site, SiteConfig

    only = [Condition(column, "=", value) for column, value in settings["only"].items()]
    shard = SourceShard(settings["paths"], Conventions(**settings["conventions"]), only=only)
    folder = Path(settings["folder"])
    config = SiteConfig(folder, Tls.read(folder), Address("127.0.0.1", 0), shares_details=True)
    level = ReleaseRows(settings["name"], shard)
    return Site(level, ServedColumns(shard, None), config)


def _stop_when_told(sites: Sequence[BaseProcess], workspace: str) -> None:
    """The pipe closes when the parent ends, even by SIGKILL, and then no one else can tidy up."""
    sys.stdin.readline()
    for site in sites:
        site.kill()
    for site in sites:
        site.join()
    shutil.rmtree(workspace, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
