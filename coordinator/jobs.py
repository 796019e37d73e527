"""The work that the coordinator has the sites do, which can be listed and cancelled."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from dkde.common import limits
from dkde.common.errors import CancelledError, NotFoundError, RefusedError
from dkde.common.models.jobs import Job
from dkde.coordinator.caller import Caller
from dkde.coordinator.fair_slots import FairSlots


@dataclass
class RunningJob:
    """A job, with the means to follow it and to stop it."""

    caller: Caller
    kind: str
    model: str | None
    columns: tuple[str, ...]
    progress: Callable[[str], None] = lambda stage: None
    # Random, so that an id from before a restart cancels nothing.
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    started: float = field(default_factory=time.monotonic)
    stage: str = "waiting"
    cancelled_by: str | None = None

    def advance(self, stage: str) -> None:
        """Tell the caller, and whoever lists the jobs, what is being done."""
        self.stage = stage
        self.progress(stage)

    def listed(self) -> Job:
        """The job as it is now."""
        stage = "cancelling" if self.cancelled_by else self.stage
        seconds = time.monotonic() - self.started
        return Job(self.id, self.caller.name, self.kind, self.model, self.columns, seconds, stage)


class Jobs:
    """The jobs that are running or waiting. Threads may share one."""

    def __init__(self) -> None:
        self._slots = FairSlots(limits.CONCURRENT_FITS, "fits and exact queries")
        self._jobs: dict[str, RunningJob] = {}
        self._lock = threading.Lock()

    @contextmanager
    def running(self, job: RunningJob) -> Iterator[None]:
        """Run the block in a slot. If the job is cancelled, it raises however far it has come."""
        with self._lock:
            self._jobs[job.id] = job
        try:
            with self._slots.held_by(job.caller):
                job.stage = "running"
                yield
        finally:
            with self._lock:
                del self._jobs[job.id]
            if job.cancelled_by:
                raise CancelledError(f"job {job.id} was cancelled by {job.cancelled_by}") from None
        job.caller.cancellation.check()

    def listing(self, caller: Caller) -> tuple[Job, ...]:
        """The jobs that the caller may cancel, the oldest first."""
        with self._lock:
            jobs = self._jobs.values()
            return tuple(job.listed() for job in jobs if caller.may_change(job.caller.name))

    def cancel(self, job_id: str, caller: Caller) -> None:
        """Stop a job, at the sites too."""
        with self._lock:
            job = self._jobs.get(job_id)
            if job is None:
                raise NotFoundError(f"no job {job_id[:80]!r} is running")
            if not caller.may_change(job.caller.name):
                raise RefusedError(
                    f"only {job.caller.name} or the coordinator's operator may cancel job {job_id}"
                )
            job.cancelled_by = caller.name
        job.caller.cancellation.cancel()
