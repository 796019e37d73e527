"""The one interface of a local shard, a remote site and a group of either."""

import threading
from collections.abc import Callable
from typing import Protocol

from dkde.common.errors import CancelledError
from dkde.common.protocol.messages import Reply, Request


class Cancellation:
    """Tells the work on a request that no one waits for it any more."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cancelled = False
        self._callbacks: list[Callable[[], object]] = []

    def cancel(self) -> None:
        """Mark the request as cancelled, and run the callbacks."""
        with self._lock:
            self._cancelled = True
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Run `callback` on cancellation, or now if that has already happened."""
        with self._lock:
            if not self._cancelled:
                self._callbacks.append(callback)
                return
        callback()

    @property
    def is_cancelled(self) -> bool:
        """True once `cancel` has been called."""
        return self._cancelled

    def check(self) -> None:
        """Raise `CancelledError` if the request has been cancelled."""
        if self._cancelled:
            raise CancelledError("the request was cancelled")


class Node(Protocol):
    """Anything that answers requests."""

    @property
    def name(self) -> str:
        """The name by which replies and errors refer to it."""

    def ask(self, request: Request, cancellation: Cancellation) -> Reply:
        """Answer, or raise a `dkde.Error` whose message the caller prefixes with `name`."""
