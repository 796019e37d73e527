"""The coordinator's work: fitting, keeping and evaluating models. It knows no transport."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.errors import OptionError
from dkde.common.models import file
from dkde.common.models.jobs import JobListing
from dkde.common.models.metadata import ModelMetadata
from dkde.common.models.options import FitOptions
from dkde.common.models.requests import DescribeRequest, FitRequest, StatusRequest
from dkde.common.protocol import wire
from dkde.common.protocol.messages import Request
from dkde.common.protocol.node import Node
from dkde.common.protocol.status import Describe, SiteStatus, site_statuses
from dkde.common.rpc.logs import log
from dkde.coordinator import rounds
from dkde.coordinator.activity import Activity
from dkde.coordinator.caller import Caller
from dkde.coordinator.describing.statistics import describe
from dkde.coordinator.exact import exact_logpdf
from dkde.coordinator.jobs import Jobs, RunningJob
from dkde.coordinator.store import Store


class Service:
    """What an analyst can ask of the coordinator. Threads may share one."""

    def __init__(self, sites: Node, store: Store, activity: Activity) -> None:
        self._sites, self._store, self._activity = sites, store, activity
        self._jobs = Jobs()

    def fit(self, request: FitRequest, caller: Caller, progress: Callable[[str], None]) -> bytes:
        """Fit a model and store it. Returns its file or, if that is not wanted, its metadata."""
        name = None if request.options.dry_run else request.name
        job = RunningJob(caller, "fit", name, request.options.selection.columns, progress)
        claiming = (
            nullcontext() if name is None else self._store.claim(name, request.replace, caller)
        )
        with (
            self._activity.recording_failure("fit", caller, job=job.id, model=name),
            claiming as claim,
        ):
            with self._running(job, "fitting", request.options):
                fitted = rounds.fit(
                    self._sites,
                    request.options,
                    analyst=caller.name,
                    cancellation=caller.cancellation,
                    progress=job.advance,
                )
                if claim:
                    metadata = replace(
                        fitted.metadata, owner=claim.owner, model_version=claim.model_version
                    )
                    fitted = replace(fitted, metadata=metadata)
                content = file.dumps(fitted)
            self._activity.record(
                "fitted",
                caller,
                job=job.id,
                model=name,
                version=fitted.metadata.model_version,
                sites=[site.name for site in fitted.metadata.report.sites],
                bytes=len(content) if request.download else None,
            )
            if name is not None:
                self._store.save(name, content)
        report = fitted.metadata.report
        log(
            "fitted",
            analyst=caller.name,
            model=name,
            columns=fitted.metadata.columns,
            method=report.method,
            missing_sites=report.missing_sites or None,
            seconds=round(report.seconds, 3),
        )
        return content if request.download else wire.encode(fitted.metadata)

    def describe(
        self, request: DescribeRequest, caller: Caller, progress: Callable[[str], None]
    ) -> bytes:
        """Each column's statistics, encoded."""
        job = RunningJob(caller, "describe", None, request.options.selection.columns, progress)
        with (
            self._activity.recording_failure("describe", caller, job=job.id),
            self._running(job, "describing", request.options),
        ):
            statistics = describe(
                self._sites,
                request,
                analyst=caller.name,
                cancellation=caller.cancellation,
                progress=job.advance,
            )
        self._activity.record("described", caller, job=job.id)
        log("described", analyst=caller.name, columns=request.options.selection.columns)
        return wire.encode(statistics)

    def statuses(self, asked: StatusRequest, caller: Caller) -> tuple[SiteStatus, ...]:
        """What each site says of itself, or why it says nothing."""
        if not 0 < asked.timeout < math.inf:
            raise OptionError("timeout must be a positive number")
        question = Describe(asked.count_rows)
        request = Request(question, caller.name, sites=asked.sites, timeout=asked.timeout)
        reply = self._sites.ask(request, caller.cancellation)
        return site_statuses(reply, asked.columns, asked.sites)

    def download(self, name: str, caller: Caller) -> bytes:
        """A stored model's file."""
        content, metadata = self._store.content(name)
        version = metadata.model_version
        self._activity.record("downloaded", caller, model=name, version=version, bytes=len(content))
        return content

    def remove(self, name: str, caller: Caller) -> None:
        """Delete a stored model, or one of its earlier versions."""
        with (
            self._activity.recording_failure("remove", caller, model=name),
            self._store.removing(name, caller),
        ):
            self._activity.record("removed", caller, model=name)
        log("removed", analyst=caller.name, model=name)

    def jobs(self, caller: Caller) -> JobListing:
        """The caller's own jobs, or everyone's for the operator."""
        return JobListing(self._jobs.listing(caller))

    def cancel(self, job_id: str, caller: Caller) -> None:
        """Stop a job."""
        with self._activity.recording_failure("cancel", caller, job=job_id):
            self._jobs.cancel(job_id, caller)
        self._activity.record("cancelled", caller, job=job_id)

    def exact(
        self,
        name: str | None,
        metadata: ModelMetadata,
        label: str | None,
        as_log: bool,
        caller: Caller,
    ) -> Callable[[Floats], Floats]:
        """A function that has the sites sum their kernels at some points."""

        def evaluate(points: Floats) -> Floats:
            with self._jobs.running(RunningJob(caller, "exact", name, metadata.columns)):
                logs = exact_logpdf(
                    self._sites,
                    metadata,
                    points,
                    label,
                    analyst=caller.name,
                    cancellation=caller.cancellation,
                )
            return logs if as_log else np.exp(logs)

        return evaluate

    @contextmanager
    def _running(self, job: RunningJob, event: str, options: FitOptions) -> Iterator[None]:
        """Run a job, which is in the audit log before any site is asked."""
        with self._jobs.running(job):
            self._activity.record(event, job.caller, job=job.id, model=job.model, options=options)
            yield
