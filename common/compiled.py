"""How hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract", "nsz"}


def compiled(**options: Any) -> Callable[[F], F]:
    """Compile a function on first use, without the GIL, and cache the code on disk.

    numba notices only edits to the function's own file, so a compiled function calls only
    compiled functions of that file.
    """

    def decorate(function: F) -> F:
        settings = {"nogil": True, "error_model": "numpy", **options}
        try:
            return numba.njit(cache=True, **settings)(function)
        except RuntimeError:
            # Neither the installation nor the user's cache folder is writable.
            return numba.njit(**settings)(function)

    return decorate
