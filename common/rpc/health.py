"""The standard health service, `grpc.health.v1.Health`, and a call to it.

Its own package is not used, because installing that upgrades the user's grpcio and protobuf. Each
of its messages has one field, so protobuf's wrappers of a string and an integer encode them.
"""

import threading
from collections.abc import Callable, Iterator

import grpc
from google.protobuf.wrappers_pb2 import Int32Value, StringValue

from dkde.common.errors import Error, UnreachableError
from dkde.common.protocol.node import Cancellation
from dkde.common.rpc.endpoint import Endpoint
from dkde.common.rpc.faults import one_line
from dkde.common.watchdog import Watchdog

_PROBLEM = "dkde-problem-bin"
_SERVICE = "grpc.health.v1.Health"
_SERVING, _NOT_SERVING, _SERVICE_UNKNOWN = (Int32Value(value=status) for status in (1, 2, 3))
# Less than a caller waits, so that it hears why.
_STALL_SECONDS = 3.0


class Health:
    """Says that the server is serving unless it is stopping, or `check_disk` raises an `Error`."""

    def __init__(self, check_disk: Callable[[], None]) -> None:
        self._check_disk, self._watchdog = check_disk, Watchdog("writing its audit log")
        self.stopping = threading.Event()

    def add_to(self, server: grpc.Server) -> None:
        """Answer the service's calls on this server."""
        coding = StringValue.FromString, Int32Value.SerializeToString
        methods = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *coding),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *coding),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, methods)])

    def _check(self, service: StringValue, context: grpc.ServicerContext) -> Int32Value:
        """The status, with the reason for a bad one in the trailing metadata."""
        if service.value:
            context.abort(grpc.StatusCode.NOT_FOUND, "only the whole server has a status")
        try:
            self._watchdog.run(lambda _: self._check_disk(), _STALL_SECONDS, Cancellation())
        except Error as error:
            context.set_trailing_metadata(((_PROBLEM, str(error).encode()),))
            return _NOT_SERVING
        return _NOT_SERVING if self.stopping.is_set() else _SERVING

    def _watch(self, service: StringValue, context: grpc.ServicerContext) -> Iterator[Int32Value]:
        """The status now, and again when the server stops."""
        yield _SERVICE_UNKNOWN if service.value else self._check(service, context)
        while context.is_active():
            if self.stopping.wait(1):
                yield _NOT_SERVING
                return


def check_health(endpoint: Endpoint, seconds: float = 5.0) -> None:
    """Raise an `Error` unless the server says, within `seconds`, that it is serving."""
    try:
        with endpoint.calling() as channel:
            check = channel.unary_unary(
                f"/{_SERVICE}/Check", StringValue.SerializeToString, Int32Value.FromString
            )
            answer, call = check.with_call(StringValue(), timeout=seconds)
    except grpc.RpcError as failed:
        raise endpoint.explain(failed) from None
    if answer != _SERVING:
        problem = dict(call.trailing_metadata()).get(_PROBLEM, b"it is shutting down")
        assert isinstance(problem, bytes)  # as for any key that ends in -bin
        reason = one_line(problem.decode(errors="replace"))
        raise UnreachableError(f"{endpoint.address} is not serving: {reason}")
