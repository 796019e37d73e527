"""A site in another process, as a node: heartbeats, retries and the count of bytes."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Protocol

import grpc

from dkde.common import memory
from dkde.common.errors import Error, FormatError, UnreachableError, expect
from dkde.common.protocol import wire
from dkde.common.protocol.messages import ALL, Link, Reply, Request, Summarise
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.tallies import TallyColumns
from dkde.common.rpc.address import Address
from dkde.common.rpc.chunks import join, split
from dkde.common.rpc.diagnosis import proxy_hint
from dkde.common.rpc.endpoint import Endpoint
from dkde.common.rpc.faults import one_line
from dkde.common.rpc.health import check_health
from dkde.common.rpc.identity import Identity, Tls
from dkde.common.strata import class_of
from dkde.proto.site_pb2 import Chunk
from dkde.proto.site_pb2_grpc import SiteStub

# Says which site a call is with. Without TLS nothing else does.
_SITE_HEADER = "dkde-site-bin"
# Stop retrying after this many broken replies: the request is probably crashing the site.
_BREAKS = 3
_PAUSE_SECONDS = 0.2
# One reply at a time takes less memory, and no more time: protobuf holds the GIL.
_DECODING = threading.Lock()


class Call(Protocol):
    """The chunks that a site sends in answer to one request."""

    def __iter__(self) -> Iterator[Chunk]: ...

    def cancel(self) -> object:
        """End the call."""


class Silence:
    """A timeout that starts again whenever the site is heard from.

    Any call counts, because on a slow link one call's heartbeats queue behind another's reply.
    """

    def __init__(self, timeout: float, site: "RemoteSite") -> None:
        self.timeout, self._site = timeout, site
        self.heard = False  # on this call
        self._start = time.monotonic()

    def end(self) -> None:
        """Record that the site has just been heard from."""
        self.heard, self._site.last_heard = True, time.monotonic()

    @property
    def left(self) -> float:
        """The seconds until the timeout."""
        left = max(self._start, self._site.last_heard) + self.timeout - time.monotonic()
        return min(max(0.0, left), threading.TIMEOUT_MAX / 2)


class RemoteSite(ABC):
    """A `Node` in another process. Its subclasses differ in which end opens the call."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.last_heard = -math.inf
        self.bytes_down = self.bytes_up = 0
        self._has_stalled = False  # as its last reply said
        self._is_removed = False
        self._successor: RemoteSite | None = None

    @abstractmethod
    def _call(self, request: bytes, silence: Silence) -> AbstractContextManager[Call]:
        """Send the request, and give the call on which the reply will come."""

    @abstractmethod
    def _explain(self, failed: grpc.RpcError | None, silence: Silence) -> Error:
        """Why a call broke or, if `failed` is None, why it timed out."""

    @abstractmethod
    def _require_connected(self) -> None:
        """Raise an `Error` unless a request could reach the site now."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection."""

    def is_up(self) -> bool:
        """Whether it could take part in a fit, as far as can be told without asking it anything."""
        try:
            self._require_connected()
        except Error:
            return False
        return not self._has_stalled

    def remove(self, successor: "RemoteSite | None") -> None:
        """Let its calls finish. If one fails, ask the same site at its new address, or no one."""
        self._successor, self._is_removed = successor, True

    def ask(self, request: Request, cancellation: Cancellation) -> Reply:
        """Send a request, retrying until its timeout, and return the checked reply."""
        down = wire.encode(request)
        try:
            up = self._exchange_with_retries(down, Silence(request.timeout, self), cancellation)
        except UnreachableError:
            if not self._is_removed:
                raise
            return self._successor.ask(request, cancellation) if self._successor else Reply()
        link = Link(self.name, len(down), len(up))
        with memory.reserved(2 * link.bytes_up, "read a site's reply"), _DECODING:
            self.bytes_down += link.bytes_down
            self.bytes_up += link.bytes_up
            try:
                message = wire.parse(Reply, up)
                del up  # before the arrays are copied out
                reply = wire.from_message(Reply, message)
                self._require_whole(request, reply)
            except Error as error:
                raise FormatError(f"its reply is malformed: {error}") from None
        if not request.sites or self.name in request.sites:
            self._has_stalled = any(f.is_outage and f.name == self.name for f in reply.failures)
        return replace(
            reply,
            links=(link, *reply.links),
            failures=tuple(
                replace(failure, name=one_line(failure.name), message=one_line(failure.message))
                for failure in reply.failures
            ),
        )

    def _require_whole(self, request: Request, reply: Reply) -> None:
        """Refuse a reply that leaves something out, as the fit would be silently partial."""
        answered = {site.name for site in reply.sites}
        if not request.sites or self.name in request.sites:
            heard = answered | {each.name for each in reply.failures}
            expect(self.name in heard, "it leaves out the site itself")
        expect(answered.issubset(request.sites or answered), "it holds a site that was not asked")
        found = set(reply.summaries)
        if isinstance(question := request.question, Summarise):
            labels = {label for site in reply.sites if not site.coded_rows for label in site.rows}
            due = {each for each in labels if question.aggregator_for(question.keys_of(each)[0])}
            found = {class_of(key, question.strata) for key in found}
            widths = {0, len(question.selection.columns)}
            expect(all(len(site.kinds) in widths for site in reply.sites), "it has other columns")
        elif isinstance(question, TallyColumns):
            due = set(question.selection.columns if answered else ())
        else:
            due = {ALL} if answered else set()
        expect(due == found, "its summaries are not those of the sites it names")

    def _exchange_with_retries(
        self, request: bytes, silence: Silence, cancellation: Cancellation
    ) -> bytes:
        breaks = 0
        while True:
            cancellation.check()
            silence.heard = False
            try:
                return self._exchange(request, silence, cancellation)
            except UnreachableError:
                if silence.heard:
                    breaks += 1
                if self._is_removed or breaks == _BREAKS or silence.left < 2 * _PAUSE_SECONDS:
                    raise
            time.sleep(_PAUSE_SECONDS)

    def _exchange(self, request: bytes, silence: Silence, cancellation: Cancellation) -> bytes:
        with self._call(request, silence) as call:
            cancellation.on_cancel(call.cancel)
            try:
                return join(_until_silent(call, silence))
            except (Empty, grpc.RpcError) as failed:
                cancellation.check()
                broken = None if isinstance(failed, Empty) else failed
                raise self._explain(broken, silence) from None
            finally:
                call.cancel()


class ListeningSite(RemoteSite):
    """A site that its parent calls."""

    def __init__(self, name: str, address: Address, tls: Tls | None) -> None:
        super().__init__(name)
        self._endpoint = Endpoint(address, Identity("site", name), tls)

    @contextmanager
    def _call(self, request: bytes, silence: Silence) -> Iterator[Call]:
        with self._endpoint.calling() as channel:
            yield SiteStub(channel).Ask(split(request), metadata=site_header(self.name))

    def _explain(self, failed: grpc.RpcError | None, silence: Silence) -> Error:
        if failed is not None:
            return self._endpoint.explain(failed, min(max(silence.left, _PAUSE_SECONDS), 2.0))
        address = self._endpoint.address
        return UnreachableError(
            f"{address} has been silent for {silence.timeout:g} s{proxy_hint(address)}"
        )

    def _require_connected(self) -> None:
        check_health(self._endpoint)

    def close(self) -> None:
        self._endpoint.close()


def site_header(name: str) -> tuple[tuple[str, bytes]]:
    """The gRPC metadata that names a site."""
    return ((_SITE_HEADER, name.encode()),)


def site_in_header(context: grpc.ServicerContext) -> str:
    """The site that a call's metadata names."""
    names = [value for key, value in context.invocation_metadata() if key == _SITE_HEADER]
    expect(len(names) == 1 and isinstance(names[0], bytes), "the call names no site")
    return names[0].decode(errors="replace")  # type: ignore[union-attr]


def _until_silent(call: Call, silence: Silence) -> Iterator[Chunk]:
    """The call's chunks. gRPC cannot time out a single read, so another thread does the reading."""
    inbox: SimpleQueue[Chunk | grpc.RpcError | None] = SimpleQueue()

    def read() -> None:
        try:
            for chunk in call:
                inbox.put(chunk)
            inbox.put(None)
        except grpc.RpcError as failed:
            # The traceback would keep the last chunk in a cycle.
            inbox.put(failed.with_traceback(None))

    threading.Thread(target=read, name="dkde-read", daemon=True).start()

    def receive() -> Chunk | grpc.RpcError | None:
        while True:
            try:
                return inbox.get(timeout=silence.left)
            except Empty:
                if not silence.left:
                    raise

    while (item := receive()) is not None:
        if isinstance(item, grpc.RpcError):
            raise item
        silence.end()
        yield item
