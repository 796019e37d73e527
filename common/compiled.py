"""How hot loops are compiled."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from dkde.common.code_cache import CodeCache

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract", "nsz"}

_DEFAULTS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(**options: Any) -> Callable[[F], F]:
    """Compile a function on first use, without the GIL, and cache the code on disk.

    The options are those of `numba.njit`.
    """
    return lambda function: _CompiledFunction(function, targetoptions=_DEFAULTS | options)


class _CompiledFunction(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._cache = CodeCache(self)

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, self._cache.turn_to_compile(signature), _without_collection():
            return super().compile(signature)


@contextmanager
def _without_collection() -> Iterator[None]:
    """The compiler makes so many objects that looking for garbage takes a seventh of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
