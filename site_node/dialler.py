"""The site's side of dialling out: it always holds one call open for its parent's next request."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from queue import SimpleQueue
from typing import Any

import grpc

from dkde.common.errors import Error, UnreachableError
from dkde.common.protocol.node import Cancellation
from dkde.common.rpc.endpoint import Endpoint
from dkde.common.rpc.logs import log
from dkde.common.rpc.remote import site_header
from dkde.proto.site_pb2 import Chunk
from dkde.proto.site_pb2_grpc import ParentStub
from dkde.site_node.responder import Responder

_PAUSE_SECONDS = 0.5
# Longer after a refusal, which waits for an operator and adds a line to the parent's log.
_REFUSED_SECONDS = 3.0


class Dialler:
    """A thread that calls the parent, and calls again after each request or failure."""

    def __init__(self, name: str, parent: Endpoint, responder: Responder) -> None:
        self._name, self._parent, self._responder = name, parent, responder
        self._stopped = threading.Event()
        self._reported: set[str | None] = set()  # since it last connected or was cut off
        self._standing: tuple[grpc.Channel, grpc.Future[Chunk]] | None = None
        threading.Thread(target=self._run, name="dkde-dial", daemon=True).start()
        threading.Thread(target=self._follow_channel, name="dkde-redial", daemon=True).start()

    def stop(self) -> None:
        """Hang up, and stop calling."""
        self._stopped.set()
        self._parent.close()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._take_request()
            except grpc.RpcError as failed:
                self._pause(self._parent.explain(failed))
            except (Error, ValueError) as error:  # gRPC raises ValueError once it is closed.
                self._pause(error)

    def _follow_channel(self) -> None:
        """End the standing call once its channel is replaced, so that the next uses the new one."""
        while not self._stopped.wait(_PAUSE_SECONDS):
            # A damaged list of revoked keys is reported when a request comes.
            with suppress(Error):
                current = self._parent.channel()
                if (standing := self._standing) and standing[0] is not current:
                    standing[1].cancel()

    def _take_request(self) -> None:
        """Wait for a request, and leave it being answered on other threads."""
        answers: SimpleQueue[Iterable[Chunk]] = SimpleQueue()

        def answer() -> Iterator[Chunk]:
            yield from answers.get()

        in_use = ExitStack()
        channel = in_use.enter_context(self._parent.calling())
        call: Any = ParentStub(channel).Attend(answer(), metadata=site_header(self._name))
        call.add_done_callback(lambda _: in_use.close())
        try:
            next(call, None)  # The parent sends an empty chunk when it accepts the call.
            self._report(None)
            self._standing = channel, call
            first = next(call, None)
            self._standing = None
            if first is None:
                raise UnreachableError(f"{self._parent.address} hung up")
            # The parent's certificate may have been revoked, or have expired, while the call stood.
            if self._parent.channel() is channel:
                cancellation = Cancellation()
                # This also keeps the call alive: gRPC cancels one that nothing refers to.
                call.add_done_callback(lambda _: cancellation.cancel())
                chunks, caller = chain([first], call), str(self._parent.identity)
                answers.put(self._responder.respond(chunks, caller, cancellation))
        except grpc.RpcError:
            if not call.cancelled():
                raise
        finally:
            self._standing = None
            answers.put(())

    def _pause(self, error: Exception) -> None:
        if not self._stopped.is_set():
            self._report(str(error))
            down = isinstance(error, UnreachableError)
            self._stopped.wait(_PAUSE_SECONDS if down else _REFUSED_SECONDS)

    def _report(self, problem: str | None) -> None:
        """Log each problem of an outage once, because a site may call in vain for days."""
        if problem not in self._reported:
            # None stands for "connected". A change of state clears what was logged before it.
            earlier = self._reported - {None} if problem else set()
            self._reported = earlier | {problem}
            event = "disconnected" if problem else "connected"
            log(event, parent=str(self._parent.address), error=problem)
