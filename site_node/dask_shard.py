"""A shard whose files are read by the workers of a Dask cluster."""

import time
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from dkde.common.errors import Error, UnreachableError
from dkde.common.extras import import_extra
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.selection import Selection
from dkde.common.tables.shard import Batch, Shard
from dkde.common.tables.sources.source import Source, StoredShard
from dkde.common.watchdog import waiting

if TYPE_CHECKING:
    from dkde.common.tables.source_shard import SourceShard

T = TypeVar("T")

# How long the cluster may be out of reach, or have no worker, before a request fails.
PATIENCE_SECONDS = 20.0
_POLL_SECONDS = 0.25


class DaskShard(StoredShard):
    """The site lists the files; each worker must see them under the same paths."""

    may_change = True

    def __init__(self, files: "SourceShard", address: str) -> None:
        self._files, self._address = files, address
        self._distributed = import_extra("distributed", "dask", "--dask")
        self._connect().close()

    @property
    def source(self) -> Source:
        return self._files.source

    def reading_from(self, snapshot: Source) -> Self:
        shard = copy(self)
        shard._files = self._files.reading_from(snapshot)
        return shard

    def columns(self) -> tuple[str, ...]:
        return self._files.columns()

    def columns_of_text(self, names: Sequence[str]) -> set[str]:
        return self._files.columns_of_text(names)

    def count_rows(self) -> int:
        return sum(self.map_files(lambda file, _: file.count_rows(), Cancellation()))

    def read(self, selection: Selection, *, lenient: bool = False) -> Iterator[Batch]:
        return self._files.read(selection, lenient=lenient)

    def map_files(
        self, function: Callable[[Shard, int], T], cancellation: Cancellation
    ) -> Iterator[T]:
        """Call `function` with each file and its number. Dask repeats the work of a lost worker."""
        parts = self.source.split()
        # A new client for each pass copes with a restarted scheduler. Closing it cancels its tasks.
        with self._connect() as client:
            # The list of all files is sent once, and not with each of them.
            whole = client.submit(copy, self._files, pure=False)
            task = partial(_call_on_part, function)
            futures = client.map(task, parts, range(len(parts)), whole=whole, pure=False)[::-1]
            while futures:
                with waiting():
                    result = self._result(client, futures.pop(), cancellation)
                yield result

    def _connect(self) -> Any:
        try:
            with waiting():
                return self._distributed.Client(
                    self._address, timeout=PATIENCE_SECONDS, set_as_default=False
                )
        except (OSError, ValueError) as error:
            raise UnreachableError("its Dask scheduler cannot be reached", str(error)) from None

    def _result(self, client: Any, future: Any, cancellation: Cancellation) -> Any:
        had_workers = time.monotonic()
        while time.monotonic() - had_workers < PATIENCE_SECONDS:
            cancellation.check()
            try:
                return future.result(_POLL_SECONDS)
            except TimeoutError:
                if client.status == "running" and client.nthreads():
                    had_workers = time.monotonic()
            except Error:
                raise
            except Exception as error:
                raise Error("its Dask cluster failed; see the site's log", repr(error)) from None
        raise UnreachableError("its Dask cluster has no workers")


def _call_on_part(
    function: Callable[[Shard, int], T], part: Source, number: int, whole: "SourceShard"
) -> T:
    return function(whole.part(part), number)
