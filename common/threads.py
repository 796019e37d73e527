"""One pool of threads for all computation, so that concurrent requests share the cores."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkde.common.cgroups import cpu_quota

T = TypeVar("T")
R = TypeVar("R")

_VISIBLE = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# A container sees every core of its host, however small its quota.
CORES = math.ceil(min(_VISIBLE, cpu_quota()))
POOL_NAME = "dkde-compute"


def _limit_blas() -> None:
    """Keep numpy's own threads within the quota too. A lower setting stays."""
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        library.set_num_threads(min(library.num_threads, CORES))


if CORES < _VISIBLE:
    _limit_blas()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES, POOL_NAME)


def renew_pool() -> None:
    """Start later work on new threads, because the pool's own may be stuck in a read, or gone."""
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=renew_pool)


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in order, taking items only as fast as the cores finish them."""
    rest = iter(items)
    first = list(islice(rest, 2))
    # A call from one of the pool's own threads runs inline, as waiting on the pool could deadlock.
    if len(first) < 2 or threading.current_thread().name.startswith(POOL_NAME):
        yield from map(function, chain(first, rest))
        return
    running: deque[Future[R]] = deque()
    for item in chain(first, rest):
        running.append(_pool().submit(function, item))
        if len(running) > CORES:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def map_in_blocks(
    function: Callable[[NDArray[Any]], NDArray[Any]], rows: NDArray[Any], size: int
) -> NDArray[Any]:
    """A function's value for each row, from blocks of `size` rows on all cores."""
    if not len(rows):
        return np.empty(0)
    blocks = (rows[part] for part in slices(len(rows), size))
    return np.concatenate(list(parallel_map(function, blocks)))


def slices(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into consecutive pieces of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
