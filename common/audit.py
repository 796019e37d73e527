"""A server's audit log: one JSON line for each event, on disk before anything leaves."""

import dataclasses
import json
import math
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from dkde.common.errors import StorageError
from dkde.common.rpc.logs import timestamp

AUDIT_FILE = "audit.jsonl"
_TRIAL_BYTES = 4096


class AuditLog:
    """A file of JSON lines, to which many threads may append. Errors call its server `keeper`."""

    def __init__(self, path: Path, keeper: str = "it") -> None:
        self._path, self._keeper = path, keeper
        self._lock = threading.Lock()

    def append(self, event: str, **fields: object) -> None:
        """Write one line and flush it to disk. Raises `StorageError` if that fails."""
        entry = {"time": timestamp(), "event": event, **fields}
        line = f"{json.dumps(_plain(entry))}\n".encode()
        with self._lock, self._opened() as file:
            # A full disk may have cut the last line short.
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.write(b"\n")
            _write_to_disk(file, line)

    def check(self) -> None:
        """Raise `StorageError` if a line could not be written now. The log is left as it is."""
        with self._opened() as file, TemporaryFile(dir=self._path.resolve().parent) as trial:
            _write_to_disk(file, b"")
            # At the same offset, in case the size of a file is limited.
            trial.seek(file.tell())
            _write_to_disk(trial, bytes(_TRIAL_BYTES))

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        """Opened each time, so that the operator can rotate it."""
        try:
            with self._path.open("a+b") as file:
                yield file
        except OSError as error:
            problem = f"{self._keeper} cannot write its audit log ({error.strerror})"
            raise StorageError(f"{problem}, so nothing may leave", str(self._path)) from None


def _write_to_disk(file: IO[bytes], content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


def _plain(value: object) -> object:
    """Any value as JSON. Of an array only the shape is kept, and of bytes the length."""
    if dataclasses.is_dataclass(value):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return _plain({"type": type(value).__name__, **fields})
    if isinstance(value, Mapping):
        items = {key: _plain(item) for key, item in value.items()}
        return {key: item for key, item in items.items() if item not in (None, [], {})}
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if isinstance(value, np.ndarray):
        return {"shape": value.shape}
    if isinstance(value, bytes):
        return {"bytes": len(value)}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
