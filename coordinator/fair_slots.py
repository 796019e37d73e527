"""A limit on work at one time, of which neither one caller nor two can take the whole."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from dkde.common.errors import BusyError
from dkde.coordinator.caller import Caller


class FairSlots:
    """Admits `count` calls at one time. The last quarter of the slots go to callers who hold none.

    A caller who holds a slot may still make `count` calls at once, of which some wait. Any other
    call that finds no slot is refused.
    """

    def __init__(self, count: int, what: str) -> None:
        self._count, self._shared = count, count - count // 4
        self._refusal = f"busy with {count} {what}; try again later"
        self._running: Counter[str] = Counter()
        self._waiting: Counter[str] = Counter()
        self._changed = threading.Condition()

    @contextmanager
    def held_by(self, caller: Caller) -> Iterator[None]:
        """Hold a slot during the block. Raises `BusyError` if there is none to wait for."""
        with self._changed:
            if not self._has_room(caller):
                self._wait(caller)
            self._running[caller.name] += 1
        try:
            yield
        finally:
            with self._changed:
                self._running[caller.name] -= 1
                self._changed.notify_all()

    def _has_room(self, caller: Caller) -> bool:
        may_take_last = caller.is_anonymous or not self._running[caller.name]
        return self._running.total() < (self._count if may_take_last else self._shared)

    def _wait(self, caller: Caller) -> None:
        running, waiting = self._running[caller.name], self._waiting[caller.name]
        if not running or running + waiting >= self._count:
            raise BusyError(self._refusal)
        self._waiting[caller.name] += 1
        try:
            caller.cancellation.on_cancel(self._wake)
            while not self._has_room(caller):
                caller.cancellation.check()
                self._changed.wait()
        finally:
            self._waiting[caller.name] -= 1

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
