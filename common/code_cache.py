"""Compiled code on disk. Whatever is wrong with the cache costs only a compilation.

numba's own cache notices only edits to a function's own file, and trusts what it reads.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from dkde.common.errors import StorageError
from dkde.common.storage import make_folder, write_atomically
from dkde.common.version import VERSION

# A process that has taken longer than this to compile one function may be frozen.
_WAIT_SECONDS = 10
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """Where this version of dkde keeps its compiled code."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_dir("dkde", False)) / f"dkde-{VERSION}"


def start_runtime() -> None:
    """Start numba's allocator, which is all that loaded code needs. Its compiler starts slowly."""
    rtsys.initialize(cpu_target.target_context)


class CodeCache(NullCache):  # type: ignore[misc]
    """One function's code, in a file for each signature that is named by all that went into it."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled function, or None if the cache has no sound copy."""
        path = self._path(signature)
        with suppress(OSError, ImportError, AttributeError):  # No file, or it names what has moved.
            content = path.read_bytes()
            checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == _checksum(path, code):
                start_runtime()
                return CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Keep the compiled function, if the folder can be written."""
        if result.library.has_dynamic_globals:
            return  # It holds addresses that are valid only in this process.
        path, code = self._path(signature), serialize.dumps(result._reduce())
        with suppress(StorageError):
            make_folder(path.parent)
            write_atomically(path, _checksum(path, code) + code)

    @contextmanager
    def turn_to_compile(self, signature: Any) -> Iterator[None]:
        """Wait while another process compiles this function, so that only one does the work."""
        path = self._path(signature)
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError, StorageError):
                if not path.exists():
                    from filelock import FileLock

                    lock = make_folder(path.parent) / f"{path.stem}.lock"
                    stack.enter_context(FileLock(lock, timeout=_WAIT_SECONDS))
            yield

    def _path(self, signature: Any) -> Path:
        # A named tuple's type does not print the names of its fields.
        arguments = [(str(each), getattr(each, "fields", None)) for each in signature]
        key = hashlib.sha256(f"{self._origin} {arguments}".encode()).hexdigest()
        return cache_folder() / f"{self._dispatcher.__name__}-{key[:32]}.code"

    @cached_property
    def _origin(self) -> str:
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        processor = cpu_target.target_context.codegen().magic_tuple()
        settings = numba.config.OPT, numba.config.BOUNDSCHECK
        return repr((tools, processor, settings, list(_describe(self._dispatcher, set()))))


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _describe(value: Any, seen: set[Any]) -> Iterator[object]:
    """A value as the compiler sees it. For a function, that includes all that it refers to."""
    if hasattr(value, "targetoptions"):
        yield from _describe(sorted(value.targetoptions.items()), seen)
    # Compiled functions and intrinsics wrap the functions that they were made from.
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, FunctionType):
        yield value.__module__, value.__qualname__
        if value not in seen and not _is_library(value.__module__):
            seen.add(value)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = _used(set(_names(value.__code__)), value.__globals__)
            yield from _describe([value.__code__, value.__defaults__, cells, used], seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _describe(value.co_consts, seen)
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, list | tuple):
        yield len(value)
        for each in value:
            yield from _describe(each, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.tolist()
    else:
        yield value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _used(names: set[str], namespace: dict[str, Any]) -> list[Any]:
    """The values that have these names, in a namespace and in the modules that it names."""
    values = []
    for name in sorted(names & namespace.keys()):
        value = namespace[name]
        if not isinstance(value, ModuleType):
            values.append(value)
        elif not _is_library(value.__name__):
            values.append(_used(names - {name}, vars(value)))
    return values


def _is_library(module: str) -> bool:
    """Whether a module's version is known, so that its content need not be described."""
    return module.split(".")[0] in {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
