"""Keeping the threads of numpy's matrix library from competing with ours."""

import threading
from contextlib import ExitStack
from functools import cache

from threadpoolctl import ThreadpoolController


class _OneThread:
    """Within a `with` block, each matrix product runs on the thread that asks for it.

    The setting is the whole process's, so it is restored only when the last block ends.
    """

    def __init__(self) -> None:
        self._lock, self._blocks, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._blocks == 0:
                self._limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._blocks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._blocks -= 1
            if self._blocks == 0:
                self._limit.close()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


one_blas_thread = _OneThread()
