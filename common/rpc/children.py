"""The sites directly below a coordinator or a relay, and the parent's side of dialling out."""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

import grpc

from dkde.common import limits
from dkde.common.errors import Error, OptionError, RefusedError, UnreachableError
from dkde.common.rpc.address import Address
from dkde.common.rpc.certificates import require_trusted
from dkde.common.rpc.chunks import HEARTBEAT_SECONDS, split
from dkde.common.rpc.faults import errors_as_status
from dkde.common.rpc.identity import Identity, Tls
from dkde.common.rpc.logs import timestamp
from dkde.common.rpc.remote import Call, ListeningSite, RemoteSite, Silence, site_in_header
from dkde.common.rpc.server import DIALLING_SITES, caller_certificate, cancellation_of
from dkde.common.storage import read_file
from dkde.proto.site_pb2 import Chunk
from dkde.proto.site_pb2_grpc import ParentServicer

# Each child's address, or None for one that dials out.
Declared = Mapping[str, Address | None]


def parse_children(declarations: Iterable[str], file: Path | None = None) -> Declared:
    """Read each NAME=HOST:PORT or NAME, and those on the lines of `file`."""
    children: dict[str, Address | None] = {}
    for declaration in [*declarations, *(_lines_of(file) if file else ())]:
        name, equals, address = declaration.partition("=")
        if not equals and ":" in name:
            raise OptionError(f"name the site at {name}, as in NAME={name}")
        if Identity("site", name).name in children:
            raise OptionError(f"site {name} is declared twice")
        children[name] = Address.parse(address) if equals else None
    limits.require("sites that dial out", list(children.values()).count(None), DIALLING_SITES)
    return children


def _lines_of(file: Path) -> list[str]:
    """The lines, without blank ones and comments."""
    try:
        text = read_file(file).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise OptionError(f"{file} is not UTF-8 text") from None
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in lines if line]


class _StandingCall:
    """A call that a site holds open until its parent has a request for it."""

    def __init__(self, chunks: Iterator[Chunk], context: grpc.ServicerContext, tls: Tls | None):
        self._chunks, self._context, self._tls = chunks, context, tls
        self._certificate = caller_certificate(context) if tls else None
        self.orders: SimpleQueue[bytes | Error | None] = SimpleQueue()  # None ends the call
        cancellation_of(context).on_cancel(lambda: self.orders.put(None))

    def require_current(self) -> None:
        if self._tls and self._certificate:
            require_trusted(self._certificate, self._tls)

    def serve(self) -> Iterator[Chunk]:
        yield Chunk()
        while (order := self.orders.get()) is not None:
            if isinstance(order, Error):
                raise order
            yield from split(order)

    def __iter__(self) -> Iterator[Chunk]:
        return self._chunks

    def cancel(self) -> None:
        self._context.cancel()


class DiallingSite(RemoteSite):
    """A site that calls its parent. Until it has, it counts as down."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._changed = threading.Condition()
        self._standing: _StandingCall | None = None
        self._refusal: RefusedError | None = None  # of its last call
        self._left: str | None = None  # when its last call ended

    def attend(self, call: _StandingCall) -> Iterator[Chunk]:
        """Keep the site's call for the next request, and stream that request to it."""
        with self._changed:
            try:
                if self._is_removed:
                    raise _undeclared(Identity("site", self.name))
                call.require_current()
            except RefusedError as refusal:
                self._refusal = refusal
                raise
            # The latest wins, because the earlier one may be on a link that has been cut.
            if self._standing:
                self._standing.orders.put(RefusedError(f"another site {self.name} has called"))
            self._standing, self._refusal = call, None
            self._changed.notify_all()
        try:
            yield from call.serve()
        finally:
            with self._changed:
                self._left = timestamp()
                if self._standing is call:
                    self._standing = None

    @contextmanager
    def _call(self, request: bytes, silence: Silence) -> Iterator[Call]:
        with self._changed:
            self._changed.wait_for(lambda: self._standing, min(silence.left, HEARTBEAT_SECONDS))
            call, self._standing = self._standing, None
        if call is None:
            since = f" since {self._left}" if self._left else ""
            last = f" (its last call was refused: {self._refusal})" if self._refusal else ""
            raise UnreachableError(f"it has not called in{since}{last}")
        try:
            call.require_current()
        except Error:
            call.cancel()
            raise
        call.orders.put(request)
        yield call

    def _explain(self, failed: grpc.RpcError | None, silence: Silence) -> Error:
        silent = f"it has been silent for {silence.timeout:g} s"
        return UnreachableError(silent if failed is None else "its connection broke")

    def _require_connected(self) -> None:
        with self._changed:
            call = self._changed.wait_for(lambda: self._standing, HEARTBEAT_SECONDS)
        if call is None:
            raise UnreachableError("it has not called in")
        call.require_current()

    def remove(self, successor: RemoteSite | None) -> None:
        super().remove(successor)
        with self._changed:
            if self._standing:
                self._standing.orders.put(_undeclared(Identity("site", self.name)))
                self._standing = None

    def close(self) -> None:
        with self._changed:
            if self._standing:
                self._standing.cancel()


class Children(ParentServicer):
    """A node for each declared child, and the service that those who dial out call."""

    def __init__(self, declared: Declared, tls: Tls | None) -> None:
        self._tls = tls
        self._nodes: dict[tuple[str, Address | None], RemoteSite] = {}
        self.declare(declared)

    def __iter__(self) -> Iterator[RemoteSite]:
        return iter(self._nodes.values())

    def declare(self, declared: Declared) -> None:
        """Have these children from now on. Those that stay keep their connections."""
        earlier = self._nodes
        self._nodes = {each: earlier.get(each) or self._node(*each) for each in declared.items()}
        by_name = {site.name: site for site in self}
        for site in set(earlier.values()) - set(self):
            site.remove(by_name.get(site.name))

    def Attend(self, chunks: Iterator[Chunk], context: grpc.ServicerContext) -> Iterator[Chunk]:
        """Accept a call from a declared site that dials out."""
        with errors_as_status(context):
            if self._tls:
                caller = caller_certificate(context).identity
            else:
                caller = Identity("site", site_in_header(context))
            site = self._nodes.get((caller.name, None))
            if caller.role != "site" or not isinstance(site, DiallingSite):
                raise _undeclared(caller)
            yield from site.attend(_StandingCall(chunks, context, self._tls))

    def dismiss(self) -> None:
        """End the standing calls, for which a server that stops would otherwise wait."""
        for site in self:
            if isinstance(site, DiallingSite):
                site.close()

    def close(self) -> None:
        """Close the connection to every child."""
        for site in self:
            site.close()

    def _node(self, name: str, address: Address | None) -> RemoteSite:
        return ListeningSite(name, address, self._tls) if address else DiallingSite(name)


def _undeclared(caller: Identity) -> RefusedError:
    return RefusedError(f"{caller} is not declared here as a site that dials out")
