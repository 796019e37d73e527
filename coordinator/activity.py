"""What the coordinator writes in its audit log."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress

from dkde.common.audit import AuditLog
from dkde.common.errors import Error, RefusedError, StorageError
from dkde.common.models.requests import split_version
from dkde.coordinator.caller import Caller

_LONGEST = 80
# An event, its caller's name and role, and its other fields.
_Entry = tuple[str, str, str | None, tuple[tuple[str, Hashable], ...]]


class Activity:
    """Records who did what. Threads may share one."""

    def __init__(self, audit: AuditLog) -> None:
        self._audit = audit
        self._repeats: dict[_Entry, int] = {}
        self._lock = threading.Lock()

    def record(self, event: str, caller: Caller, **fields: object) -> None:
        """Put a line on disk. Raises `StorageError` if that fails."""
        if isinstance(name := fields.get("model"), str):
            fields["model"], version = split_version(name)
            fields["version"] = version or fields.get("version")
        self._audit.append(event, analyst=caller.name, role=caller.role, **fields)

    def count(self, event: str, caller: Caller, **fields: Hashable) -> None:
        """Record a frequent event. Until the next `flush`, its repeats are only counted.

        A line for each query would take longer than the query, and could fill the disk.
        """
        entry = event, caller.name, caller.role, tuple(fields.items())
        with self._lock:
            if entry in self._repeats:
                self._repeats[entry] += 1
            else:
                self.record(event, caller, **fields, count=1)
                self._repeats[entry] = 0

    def flush(self) -> None:
        """Write the counts of repeats. Those that cannot be written are kept for the next time."""
        with self._lock:
            repeats, self._repeats = self._repeats, {}
        for entry, count in repeats.items():
            event, name, role, fields = entry
            try:
                if count:
                    self.record(event, Caller(name, role), **dict(fields), count=count)
            except StorageError:
                with self._lock:
                    self._repeats[entry] = self._repeats.get(entry, 0) + count

    @contextmanager
    def recording_failure(
        self, action: str, caller: Caller, job: str | None = None, model: str | None = None
    ) -> Iterator[None]:
        """Record why the block fails."""
        try:
            yield
        except Exception as error:
            event = "refused" if isinstance(error, RefusedError) else "failed"
            reason = str(error) if isinstance(error, Error) else type(error).__name__
            # The caller's text may be what was wrong, and of any length.
            job, model = (text[:_LONGEST] if text else None for text in (job, model))
            with suppress(StorageError):
                self.record(event, caller, action=action, job=job, model=model, error=reason)
            raise
