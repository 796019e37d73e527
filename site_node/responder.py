"""A site's side of one exchange, whichever end opened the call."""

import time
from collections.abc import Iterator
from contextlib import suppress

from dkde.common import limits
from dkde.common.audit import AuditLog
from dkde.common.errors import Error, RefusedError
from dkde.common.limits import Slots
from dkde.common.protocol import wire
from dkde.common.protocol.messages import Failure, Reply, Request
from dkde.common.protocol.node import Cancellation, Node
from dkde.common.rpc.chunks import join, require_size, stream_result
from dkde.common.rpc.faults import public_error
from dkde.common.rpc.logs import log
from dkde.proto.site_pb2 import Chunk


class Responder:
    """The only way out of a site. All that passes is in the audit log first."""

    def __init__(self, node: Node, audit: AuditLog) -> None:
        self._node, self._audit = node, audit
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
        started, request = time.perf_counter(), None
        try:
            with self._slots:
                request = wire.decode(Request, join(chunks))
                reply = self._node.ask(request, cancellation)
                content = wire.encode(reply)
                require_size(len(content))
        except Exception as error:
            reply = self._failure(error)
            content = wire.encode(reply)
        try:
            self._record(caller, request, reply, len(content), time.perf_counter() - started)
        except Exception as error:
            return wire.encode(self._failure(error))
        return content

    def _failure(self, error: Exception) -> Reply:
        return Reply(failures=(Failure.of(self._node.name, public_error(error)),))

    def _record(
        self, caller: str, request: Request | None, reply: Reply, size: int, seconds: float
    ) -> None:
        own = next((each for each in reply.failures if each.name == self._node.name), None)
        event = "answered"
        if own:
            event = "refused" if own.kind == RefusedError.__name__ else "failed"
        analyst, question = (request.analyst, request.question) if request else (None, None)
        self._audit.append(
            event,
            analyst=analyst,
            caller=caller,
            bytes=size,
            sites=[site.name for site in reply.sites],
            error=own.message if own else None,
            question=question,
        )
        kind = type(question).__name__ if question else None
        log("request", outcome=event, analyst=analyst, question=kind, seconds=round(seconds, 3))
