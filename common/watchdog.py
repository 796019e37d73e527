"""Giving up on work that has stalled, as a read from a dead disk does.

A thread that is stuck in a system call cannot be interrupted. So the work gets a thread of its
own, and whoever holds the slots and sends the heartbeats can leave it behind. Progress is what
the kernel counts, processor time and bytes read, so long work need not report any.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from dkde.common.errors import UnreachableError
from dkde.common.protocol.node import Cancellation
from dkde.common.threads import POOL_NAME, renew_pool

T = TypeVar("T")

# The least wait for progress. A caller's short timeout must not time single reads.
LEAST_SECONDS = 1.0
# With this many threads left behind, new work is tried ever more rarely.
STUCK_THREADS = 16
_POLL_SECONDS = 0.2
# What counts as work within one poll. DuckDB, waiting for a read, uses a fifth of this time.
_BUSY_SECONDS = 0.02 * _POLL_SECONDS
_BUSY_BYTES = 2**14
_NAME = "dkde-watched"

log = logging.getLogger(__name__)
_waiting: set[threading.Thread] = set()


@contextmanager
def waiting() -> Iterator[None]:
    """Mark a wait for another program's work, such as a database query. It is never a stall."""
    _waiting.add(thread := threading.current_thread())
    try:
        yield
    finally:
        _waiting.discard(thread)


class Watchdog:
    """Runs work that uses one disk. Its errors say that `activity` has stalled."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._lock = threading.Lock()
        self._stuck: dict[threading.Thread, float] = {}  # and when, since the last success
        self._last_try = 0.0

    @property
    def has_stalled(self) -> bool:
        """True if a thread is still stuck, and no work has succeeded since."""
        with self._lock:
            return any(thread.is_alive() for thread in self._stuck)

    def run(self, work: Callable[[Cancellation], T], timeout: float, caller: Cancellation) -> T:
        """The result of `work`. Raises `UnreachableError` after `timeout` s without progress."""
        if sys.platform != "linux":
            return work(caller)
        self._require_worth_trying()
        # Its own, because a relay's children go on when its own disk has stalled.
        cancellation = Cancellation()
        caller.on_cancel(cancellation.cancel)
        thread, outcome = _start(lambda: work(cancellation))
        if _ends(thread, timeout, caller):
            result = outcome.result()
            with self._lock:
                self._stuck.clear()
            return result
        cancellation.cancel()
        renew_pool()
        with self._lock:
            self._stuck[thread] = time.monotonic()
        # The log may be on the same disk.
        _start(lambda: log.warning("stalled", extra={"fields": {"activity": self._activity}}))
        raise self._error()

    def _require_worth_trying(self) -> None:
        """Pause for a tenth of the stall so far, so that a day of it costs under 100 threads."""
        with self._lock:
            now = time.monotonic()
            stuck = [since for thread, since in self._stuck.items() if thread.is_alive()]
            if len(stuck) >= STUCK_THREADS and now - self._last_try < (now - min(stuck)) / 10:
                raise self._error()
            self._last_try = now

    def _error(self) -> UnreachableError:
        return UnreachableError(f"{self._activity} has stalled; check its disk")


def _start(work: Callable[[], T]) -> tuple[threading.Thread, Future[T]]:
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=[run], name=_NAME, daemon=True)
    thread.start()
    return thread, outcome


def _ends(thread: threading.Thread, timeout: float, caller: Cancellation) -> bool:
    """Wait for a thread to end. False if it stalls first."""
    idle, earlier = 0.0, _Usage({}, 0)
    while idle < max(LEAST_SECONDS, 0 if caller.is_cancelled else timeout):
        thread.join(_POLL_SECONDS)
        if not thread.is_alive():
            return True
        usage = _Usage.now()
        busy = usage.busy_since(earlier) | _waiting
        if thread in busy:
            idle = 0.0
        # While anything else moves, the thread may be waiting for the pool, a lock or memory.
        elif not busy and usage.bytes_read - earlier.bytes_read < _BUSY_BYTES:
            idle += _POLL_SECONDS
        earlier = usage
    return False


def _processor_seconds(thread_id: int) -> float:
    if sys.platform != "linux":
        raise NotImplementedError
    # The clock that `pthread_getcpuclockid` gives, which can crash if the thread has just ended.
    return time.clock_gettime(~thread_id << 3 | 6)


@dataclass(frozen=True)
class _Usage:
    """The processor time of each thread that works on requests, and the process's reads."""

    seconds: dict[threading.Thread, float]
    bytes_read: int

    @classmethod
    def now(cls) -> "_Usage":
        seconds, bytes_read = {}, 0
        for thread in threading.enumerate():
            if thread.name.startswith((_NAME, POOL_NAME)) and thread.native_id:
                with suppress(OSError):  # It has just ended.
                    seconds[thread] = _processor_seconds(thread.native_id)
        with suppress(OSError):
            counts = dict(map(str.split, Path("/proc/self/io").read_text().splitlines()))
            # The first grows when a read returns, and the second also during a long one.
            bytes_read = int(counts["rchar:"]) + int(counts["read_bytes:"])
        return cls(seconds, bytes_read)

    def busy_since(self, earlier: "_Usage") -> set[threading.Thread]:
        return {
            thread
            for thread, seconds in self.seconds.items()
            if seconds - earlier.seconds.get(thread, seconds) >= _BUSY_SECONDS
        }
