"""The standard health service, and a call to it."""

from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from dkde.common.errors import Error, UnreachableError
from dkde.common.protocol.node import Cancellation
from dkde.common.rpc.endpoint import Endpoint
from dkde.common.rpc.faults import one_line
from dkde.common.watchdog import Watchdog

_PROBLEM = "dkde-problem-bin"
_Answer = health_pb2.HealthCheckResponse
# Less than a caller waits, so that it hears why.
_STALL_SECONDS = 3.0


class Health(health.HealthServicer):  # type: ignore[misc]
    """Says that the server is serving unless it is stopping, or `check_disk` raises an `Error`."""

    def __init__(self, check_disk: Callable[[], None]) -> None:
        super().__init__()
        self._check_disk, self._watchdog = check_disk, Watchdog("writing its audit log")

    def Check(self, request: Any, context: grpc.ServicerContext) -> Any:
        """The status, with the reason for a bad one in the trailing metadata."""
        try:
            self._watchdog.run(lambda _: self._check_disk(), _STALL_SECONDS, Cancellation())
        except Error as error:
            context.set_trailing_metadata(((_PROBLEM, str(error).encode()),))
            return _Answer(status=_Answer.NOT_SERVING)
        return super().Check(request, context)


def check_health(endpoint: Endpoint, seconds: float = 5.0) -> None:
    """Raise an `Error` unless the server says, within `seconds`, that it is serving."""
    try:
        with endpoint.calling() as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            answer, call = check.with_call(health_pb2.HealthCheckRequest(), timeout=seconds)
    except grpc.RpcError as failed:
        raise endpoint.explain(failed) from None
    if answer.status != _Answer.SERVING:
        problem = dict(call.trailing_metadata()).get(_PROBLEM, b"it is shutting down")
        reason = one_line(problem.decode(errors="replace"))
        raise UnreachableError(f"{endpoint.address} is not serving: {reason}")
