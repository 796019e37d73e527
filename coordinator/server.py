"""A running coordinator: the gRPC face of `Service`, and who may ask for what."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import grpc
import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from dkde.common.arrays import Floats
from dkde.common.audit import AUDIT_FILE, AuditLog
from dkde.common.errors import FormatError, RefusedError, StorageError, expect
from dkde.common.models.metadata import ModelMetadata
from dkde.common.models.requests import EARLIER_VERSIONS, DescribeRequest, FitRequest, StatusRequest
from dkde.common.protocol import wire
from dkde.common.protocol.group import Group
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.status import Status
from dkde.common.rpc.address import Address
from dkde.common.rpc.certificates import (
    expiry_of,
    own_certificate,
    reload_certificates,
    require_trusted,
)
from dkde.common.rpc.children import Children, Declared
from dkde.common.rpc.chunks import join, split, stream_result
from dkde.common.rpc.faults import errors_as_status
from dkde.common.rpc.identity import COORDINATOR, Tls
from dkde.common.rpc.server import GRACE_SECONDS, Server, caller_certificate, cancellation_of
from dkde.common.version import VERSION
from dkde.coordinator.activity import Activity
from dkde.coordinator.caller import Caller
from dkde.coordinator.fair_slots import FairSlots
from dkde.coordinator.open_models import OpenModels
from dkde.coordinator.periodic import repeat
from dkde.coordinator.service import Service
from dkde.coordinator.store import Store
from dkde.proto import coordinator_pb2 as messages
from dkde.proto.coordinator_pb2_grpc import CoordinatorServicer, add_CoordinatorServicer_to_server
from dkde.proto.site_pb2 import Chunk
from dkde.proto.site_pb2_grpc import add_ParentServicer_to_server

CONCURRENT_QUERIES = 256
# Each holds a model's file in memory, or a call at every site.
CONCURRENT_DOWNLOADS = 64
CONCURRENT_STATUSES = 16
# How often the counts of repeated queries go to the audit log, and every model's file is checked.
FLUSH_SECONDS = 60
SCRUB_SECONDS = 24 * 3600

Context = grpc.ServicerContext


@dataclass(frozen=True)
class CoordinatorConfig:
    """How a coordinator is started. With `share_models`, sites may read its models too."""

    listen: Address
    sites: Declared
    state: Path
    tls: Tls | None
    share_models: bool = False
    keep_versions: int = EARLIER_VERSIONS
    metrics: Address | None = None


class Coordinator(CoordinatorServicer):
    """Serves from when it is made until `stop`."""

    def __init__(self, config: CoordinatorConfig) -> None:
        self._config, tls = config, config.tls
        if tls:
            own_certificate(tls, COORDINATOR)
        self._children = Children(config.sites, tls)
        self._queries = FairSlots(CONCURRENT_QUERIES, "queries")
        self._downloads = FairSlots(CONCURRENT_DOWNLOADS, "downloads")
        self._statuses = FairSlots(CONCURRENT_STATUSES, "requests for the status")
        self._audit = AuditLog(config.state / AUDIT_FILE, "the coordinator")
        self.metrics, interceptors = None, []
        if config.metrics:
            from dkde.common.rpc.metrics import CountCalls, Metrics

            self.metrics = Metrics(config.metrics, tls, self._children)
            interceptors = [CountCalls(self.metrics, "dkde.v1.Coordinator")]
        self._server = Server(config.listen, tls, self._audit.check, interceptors)
        self._store = Store(config.state / "models", OpenModels(), config.keep_versions)
        self._audit.append("started", version=VERSION, tls=tls is not None)
        self._activity = Activity(self._audit)
        self._service = Service(
            Group(COORDINATOR.name, self._children), self._store, self._activity
        )
        self._stopped = threading.Event()
        repeat(self._activity.flush, FLUSH_SECONDS, self._stopped)
        repeat(self._store.scrub, SCRUB_SECONDS, self._stopped)
        add_CoordinatorServicer_to_server(self, self._server.grpc)
        add_ParentServicer_to_server(self._children, self._server.grpc)
        self._server.grpc.start()

    @property
    def address(self) -> Address:
        """Where it listens, with the port that was bound."""
        return self._server.address

    def reload(self, sites: Declared) -> None:
        """Read the certificates again, and have these sites. An error changes nothing."""
        if self._config.tls:
            reload_certificates(self._config.tls)
        self._children.declare(sites)

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        """Stop serving, after `grace` seconds for the calls in progress."""
        self._children.dismiss()
        self._server.stop(grace)
        if self.metrics:
            self.metrics.stop()
        self._children.close()
        self._stopped.set()
        self._activity.flush()

    def Fit(self, message: messages.FitRequest, context: Context) -> Iterator[Chunk]:
        """Run a fit, and stream its progress and then its model or metadata."""
        with errors_as_status(context):
            caller, request = self._authorize(context), wire.from_message(FitRequest, message)
            yield from stream_result(lambda progress: self._service.fit(request, caller, progress))

    def Describe(self, message: messages.DescribeRequest, context: Context) -> Iterator[Chunk]:
        """Stream the progress of a description, and then its statistics."""
        with errors_as_status(context):
            caller, request = self._authorize(context), wire.from_message(DescribeRequest, message)
            yield from stream_result(lambda show: self._service.describe(request, caller, show))

    def GetStatus(self, message: messages.StatusRequest, context: Context) -> Iterator[Chunk]:
        """Ask the sites for their status."""
        with errors_as_status(context):
            caller, request = self._authorize(context), wire.from_message(StatusRequest, message)
            with self._statuses.held_by(caller):
                sites = self._service.statuses(request, caller)
            yield from split(wire.encode(Status(VERSION, expiry_of(self._config.tls), sites)))

    def GetModel(self, model: messages.ModelName, context: Context) -> Iterator[Chunk]:
        """Stream a stored model's file."""
        return self._download(context, lambda caller: self._service.download(model.name, caller))

    def GetRecord(self, model: messages.ModelName, context: Context) -> Iterator[Chunk]:
        """Stream a stored model's metadata."""
        return self._download(context, lambda _: wire.encode(self._store.metadata(model.name)))

    def ListModels(self, _: Empty, context: Context) -> Iterator[Chunk]:
        """Stream the metadata of every stored model."""
        return self._download(context, lambda _: wire.encode(self._store.listing()))

    def ListVersions(self, model: messages.ModelName, context: Context) -> Iterator[Chunk]:
        """Stream the metadata of every version of one model."""
        return self._download(context, lambda _: wire.encode(self._store.versions(model.name)))

    def RemoveModel(self, model: messages.ModelName, context: Context) -> Empty:
        """Delete a stored model."""
        with errors_as_status(context):
            self._service.remove(model.name, self._authorize(context))
            return Empty()

    def ListJobs(self, _: Empty, context: Context) -> Iterator[Chunk]:
        """Stream the jobs that the caller may cancel."""
        with errors_as_status(context):
            yield from split(wire.encode(self._service.jobs(self._authorize(context))))

    def CancelJob(self, job: messages.JobId, context: Context) -> Empty:
        """Stop a job."""
        with errors_as_status(context):
            self._service.cancel(job.id, self._authorize(context))
            return Empty()

    def Evaluate(self, query: messages.Query, context: Context) -> messages.Values:
        """The density at one batch of points."""
        with errors_as_status(context):
            caller = self._authorize(context, only_reads=not _asks_sites(query))
            with self._queries.held_by(caller):
                return self._evaluator(query, caller)(query.points)

    def EvaluateMany(
        self, queries: Iterator[messages.Query], context: Context
    ) -> Iterator[messages.Values]:
        """The density at each batch of points. The first query says which model."""
        with (
            errors_as_status(context),
            self._queries.held_by(self._authorize(context, only_reads=True)),
        ):
            if (first := next(queries, None)) is None:
                return
            caller = self._authorize(context, only_reads=not _asks_sites(first))
            if first.HasField("chunk"):
                first = _joined(chain([first], queries))
            evaluate = self._evaluator(first, caller)
            for query in chain([first], queries):
                yield evaluate(query.points)

    def _authorize(self, context: Context, *, only_reads: bool = False) -> Caller:
        """Refuse a caller whose certificate or role does not allow the call."""
        # A read is over too soon to be cancelled.
        cancellation = Cancellation() if only_reads else cancellation_of(context)
        if self._config.tls is None:
            return Caller(cancellation=cancellation)
        certificate = caller_certificate(context)
        who = certificate.identity
        caller = Caller(who.name, who.role, cancellation)
        try:
            require_trusted(certificate, self._config.tls)
            if who.role == "site" and not only_reads:
                raise RefusedError(f"{who} may not do this: it needs an analyst's certificate")
            if who.role == "site" and not self._config.share_models:
                raise RefusedError(
                    f"{who} may not read models: the coordinator lacks --share-models"
                )
        except RefusedError as refusal:
            with suppress(StorageError):
                self._activity.count("refused", caller, error=str(refusal))
            raise
        return caller

    def _download(self, context: Context, read: Callable[[Caller], bytes]) -> Iterator[Chunk]:
        with errors_as_status(context):
            caller = self._authorize(context, only_reads=True)
            with self._downloads.held_by(caller):
                yield from split(read(caller))

    def _evaluator(
        self, query: messages.Query, caller: Caller
    ) -> Callable[[bytes], messages.Values]:
        """What answers each batch of points, all from one model."""
        expect(not UnknownFieldSet(query), "the query needs a newer dkde at the coordinator")
        label = query.label if query.HasField("label") else None
        name = None if query.HasField("metadata") else query.name
        if name is not None:
            model = self._store.open(name)
            if query.axes != model.columns:
                return lambda _: messages.Values(axes=model.columns)
            metadata = model.fitted.metadata
        else:
            metadata = wire.from_message(ModelMetadata, query.metadata)

        is_exact = _asks_sites(query)
        self._activity.count(
            "queried",
            caller,
            model=name,
            version=metadata.model_version,
            columns=metadata.columns,
            exact=is_exact,
        )
        if is_exact:
            evaluate = self._service.exact(name, metadata, label, query.log, caller)
        else:
            evaluate = model.evaluator(label, query.log)

        def answer(content: bytes) -> messages.Values:
            values = evaluate(_points(content, len(metadata.kinds))).astype("<f8", copy=False)
            missing = metadata.report.missing_sites
            return messages.Values(values=values.tobytes(), missing_sites=missing)

        return answer


def _asks_sites(query: messages.Query) -> bool:
    return query.exact or query.HasField("metadata") or query.HasField("chunk")


def _joined(queries: Iterator[messages.Query]) -> messages.Query:
    """The query that the first of these carry in chunks."""
    try:
        return messages.Query.FromString(join(query.chunk for query in queries))
    except DecodeError:
        raise FormatError("the query is damaged") from None


def _points(content: bytes, dimensions: int) -> Floats:
    expect(len(content) % (8 * dimensions) == 0, "the points do not have the model's columns")
    points = np.frombuffer(content, "<f8")
    expect(not np.count_nonzero(np.isnan(points)), "a point has no value")
    return points.reshape(-1, dimensions)
