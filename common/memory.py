"""The limit on a server's memory.

What is in use is measured, as the process's resident bytes, so nothing escapes the count. A step
that will allocate much says so first. It then goes ahead, waits for other steps to finish, or is
refused. In a process without a limit, every step goes ahead.
"""

import ctypes
import dataclasses
import gc
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from dkde.common import cgroups
from dkde.common.errors import BusyError, LimitError
from dkde.common.sizes import format_size

# Of what the machine or container allows, the limit unless one is given.
DEFAULT_SHARE = 0.8
# Of the limit, what steps may fill. The rest is for allocations that no step announces.
_USABLE = 0.9
# Of the limit, what may be filled by things that only save time, such as tables.
_SPARE = 0.7
# Of the limit, what one thread's work area may take.
_SCRATCH = 1 / 32
# A step of fewer bytes is not worth measuring for.
_SMALL = 2**16
# A step of more bytes gets new pages, and so would not reuse what the heap has kept.
_LARGE = 2**28
_MOST_WAIT_SECONDS = 60.0
_M_ARENA_MAX = -8
_ADVICE = "fit fewer classes or columns, give a budget or a larger tolerance, or raise its --memory"

# Lets go of something that is cached, and says whether there was anything. Unless its argument,
# `urgent`, is true, it keeps what was used lately.
Release = Callable[[bool], bool]


class Limit:
    """At most `size` bytes for a process, which messages call `owner`.

    A masked or private site must not refuse for a reason that depends on its rows, as the bytes in
    use do. Its limit has `refuses=False`, so steps only wait for each other.
    """

    def __init__(
        self, size: int, owner: str, in_use: Callable[[], int], *, refuses: bool = True
    ) -> None:
        self.size, self.owner, self.in_use, self.refuses = size, owner, in_use, refuses
        self.usable = int(_USABLE * size)
        self.release: Release = lambda urgent: False
        self._changed = threading.Condition()
        self._reserved = Counter[int]()  # bytes, by thread
        self._waiting: set[int] = set()
        self._next_tidying = 0.0

    @contextmanager
    def reserved(self, size: int, purpose: str | None) -> Iterator[None]:
        """Hold bytes for a step. One without a `purpose` is never refused."""
        if purpose and size > _LARGE:
            trim_heap()
        with self._changed:
            free = self._wait_for(size, may_fail=self.refuses and purpose is not None)
            if size > free and purpose and self.refuses:
                raise self._refusal(size, purpose, free)
            self._reserved[threading.get_ident()] += size
        try:
            yield
        finally:
            self._give_back(size)

    @contextmanager
    def spare(self, size: int) -> Iterator[bool]:
        """Hold bytes if they are to spare now, and say whether they are."""
        with self._changed:
            most = _SPARE * self.size - self._reserved.total() - size
            # Every query of a model without tables asks, and most would find nothing new to free.
            if 0 < most < self.in_use() and time.monotonic() > self._next_tidying:
                self._next_tidying = time.monotonic() + 1
                self._tidy(most, urgent=False)
            is_granted = self.in_use() <= most
            held = size if is_granted else 0
            self._reserved[threading.get_ident()] += held
        try:
            yield is_granted
        finally:
            self._give_back(held)

    def _free(self, wanted: int) -> int:
        """The bytes that are free, after caches have given up what they can towards `wanted`."""
        if self.in_use() + wanted > self.usable >= wanted:
            self._tidy(self.usable - wanted, urgent=True)
        return self.usable - self.in_use()

    def _refusal(self, size: int, purpose: str, free: int) -> LimitError:
        """The error for a step that does not fit."""
        return LimitError(
            f"{self.owner} lacks the memory to {purpose}: that takes {format_size(size)}, and "
            f"{format_size(max(free, 0))} of its {format_size(self.size)} are free; {_ADVICE}"
        )

    def _tidy(self, most: float, urgent: bool) -> None:
        trim_heap()
        while self.in_use() > most and self.release(urgent):
            return_freed_memory()

    def _wait_for(self, size: int, may_fail: bool) -> int:
        """The bytes that are free, once the step fits or no other step is running."""
        own, deadline = threading.get_ident(), time.monotonic() + _MOST_WAIT_SECONDS
        while True:
            free = self._free(size)
            others = {thread: held for thread, held in self._reserved.items() if thread != own}
            # Waiting for a step that is itself waiting would never end.
            is_alone = others.keys() <= self._waiting
            if size + sum(others.values()) <= free or is_alone:
                return free
            if may_fail and size > self.usable:
                return free
            if may_fail and time.monotonic() > deadline:
                raise BusyError(f"{self.owner} has no memory free for now; try again later")
            self._waiting.add(own)
            self._changed.wait(1)
            self._waiting.remove(own)

    def _give_back(self, size: int) -> None:
        with self._changed:
            self._reserved -= Counter({threading.get_ident(): size})
            self._changed.notify_all()


# This process's limit. Only a server has one.
limit: Limit | None = None


def set_limit(size: int | None, owner: str, *, refuses: bool = True) -> None:
    """Limit this process to `size` bytes, or else to a share of what its machine allows."""
    import psutil

    global limit
    allowed = min(psutil.virtual_memory().total, cgroups.memory_limit())
    process, size = psutil.Process(), size or int(DEFAULT_SHARE * allowed)
    limit = Limit(size, owner, lambda: process.memory_info().rss, refuses=refuses)
    # With a heap for each thread, what one request has freed is of no use to the next.
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def is_free(size: int) -> bool:
    """Whether so many bytes are free as things stand."""
    return limit is None or limit.in_use() + size <= limit.usable


def reserved(size: int, purpose: str) -> AbstractContextManager[None]:
    """For a step that allocates `size` bytes. Raises `LimitError` if they cannot be had.

    `purpose` completes the words "lacks the memory to".
    """
    return limit.reserved(size, purpose) if limit and size > _SMALL else nullcontext()


def require(size: int, purpose: str) -> None:
    """As `reserved`, for bytes that are allocated at once."""
    with reserved(size, purpose):
        pass


def in_turn(most: int) -> AbstractContextManager[None]:
    """For a step that may take up to `most` bytes. It waits for them, or else runs alone."""
    return limit.reserved(most, None) if limit and most > _SMALL else nullcontext()


def spare(size: int) -> AbstractContextManager[bool]:
    """For something that only saves time. Gives False at once if it should be done without."""
    return limit.spare(size) if limit else nullcontext(True)


def scratch(items: int, bytes_each: int) -> int:
    """How many of so many items a work area may hold, if fewer only cost time."""
    return min(items, int(_SCRATCH * limit.size) // bytes_each) if limit else items


def held_by(value: object) -> int:
    """The bytes in the arrays and byte strings of a value, such as a summary or a reply."""
    if isinstance(value, bytes):
        return len(value)
    if isinstance(value, tuple):
        return sum(map(held_by, value))
    if isinstance(value, Mapping):
        return sum(map(held_by, value.values()))
    if dataclasses.is_dataclass(value):
        return sum(held_by(getattr(value, field.name)) for field in dataclasses.fields(value))
    return getattr(value, "nbytes", 0)


def return_freed_memory() -> None:
    """Give back to the system what the process no longer uses."""
    gc.collect()
    trim_heap()


def trim_heap() -> None:
    """The same, but quicker, since cycles of objects are not looked for."""
    _call_glibc("malloc_trim", 0)
    # Arrow has a heap of its own. It is not imported for this.
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()


def _call_glibc(function: str, *arguments: int) -> None:
    """Tune glibc's allocator, which keeps freed memory for reuse. Elsewhere, do nothing."""
    with suppress(AttributeError, OSError, TypeError):
        getattr(ctypes.CDLL(None), function)(*arguments)
