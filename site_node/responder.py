"""A site's side of one exchange, whichever end opened the call."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from dkde.common import limits, memory
from dkde.common.audit import AuditLog
from dkde.common.errors import Error, RefusedError
from dkde.common.limits import Slots
from dkde.common.protocol import wire
from dkde.common.protocol.messages import Failure, Reply, Request
from dkde.common.protocol.node import Cancellation, Node
from dkde.common.rpc.chunks import join, require_size, stream_result
from dkde.common.rpc.faults import public_error
from dkde.common.rpc.logs import log
from dkde.common.watchdog import Watchdog
from dkde.proto.site_pb2 import Chunk

if TYPE_CHECKING:
    from dkde.common.rpc.metrics import Metrics

# The least wait for a line of the audit log, which a busy disk may take seconds to flush.
_AUDIT_SECONDS = 5.0


class Responder:
    """The only way out of a site. All that passes is in the audit log first."""

    def __init__(self, node: Node, audit: AuditLog, metrics: "Metrics | None") -> None:
        self._node, self._audit, self._metrics = node, audit, metrics
        self._watchdog = Watchdog("writing its audit log")
        # More than a shard is read for, to leave room for `status` and for relaying.
        self._slots = Slots(4 * limits.CONCURRENT_FITS, "calls")

    def respond(
        self, chunks: Iterator[Chunk], caller: str, cancellation: Cancellation
    ) -> Iterator[Chunk]:
        """The chunks of the reply to a request's chunks. A failure is a reply too."""
        return stream_result(lambda _: self._answer(chunks, caller, cancellation))

    def record_refusal(self, caller: str, error: Error) -> None:
        """Log a caller that was turned away before it could ask anything."""
        with suppress(Error):
            self._audit.append("refused", caller=caller, bytes=0, error=str(error))

    def _answer(self, chunks: Iterator[Chunk], caller: str, cancellation: Cancellation) -> bytes:
        started, received, request = time.perf_counter(), 0, None
        try:
            with self._slots:
                received = len(content := join(chunks))
                request = wire.decode(Request, content)
                reply = self._node.ask(request, cancellation)
                with memory.reserved(wire.COPIES * memory.held_by(reply), "send its reply"):
                    content = wire.encode(reply)
                require_size(len(content))
        except Exception as error:
            reply = self._failure(public_error(error))
            content = wire.encode(reply)
        seconds = time.perf_counter() - started
        try:
            self._watchdog.run(
                lambda _: self._record(caller, request, reply, len(content), seconds),
                max(request.timeout if request else 0, _AUDIT_SECONDS),
                Cancellation(),
            )
        except Error as error:
            reply = self._failure(error)
            content = wire.encode(reply)
        if self._metrics:
            kind, own = _kind_of(request), self._own_failure(reply)
            self._metrics.count_request(kind, seconds, own.kind if own else None)
            self._metrics.count_bytes(kind, received, len(content))
        return content

    def _failure(self, error: Error) -> Reply:
        return Reply(failures=(Failure.of(self._node.name, error),))

    def _own_failure(self, reply: Reply) -> Failure | None:
        return next((each for each in reply.failures if each.name == self._node.name), None)

    def _record(
        self, caller: str, request: Request | None, reply: Reply, size: int, seconds: float
    ) -> None:
        event = "answered"
        if own := self._own_failure(reply):
            event = "refused" if own.kind == RefusedError.__name__ else "failed"
        analyst, question = (request.analyst, request.question) if request else (None, None)
        try:
            self._audit.append(
                event,
                analyst=analyst,
                caller=caller,
                bytes=size,
                sites=[site.name for site in reply.sites],
                rows_of=[site.name for site in reply.sites if site.coded_rows],
                error=own.message if own else None,
                question=question,
            )
        except Exception as error:
            raise public_error(error) from None
        kind = _kind_of(request)
        log("request", outcome=event, analyst=analyst, question=kind, seconds=round(seconds, 3))


def _kind_of(request: Request | None) -> str:
    return type(request.question).__name__ if request else "unread"
