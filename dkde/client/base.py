"""The connection that the parts of `Federation` share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import grpc

from dkde.common.errors import OptionError
from dkde.common.models.requests import (
    ModelColumns,
)
from dkde.common.rpc.chunks import Progress, join
from dkde.common.rpc.endpoint import Endpoint
from dkde.proto.coordinator_pb2_grpc import CoordinatorStub

if TYPE_CHECKING:
    pass

T = TypeVar("T")


class Client:
    """Makes calls to a coordinator."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._connected: tuple[grpc.Channel, CoordinatorStub] | None = None
        self._closed = False
        # The columns that each model last had, also as encoded. Every query has them confirmed.
        self._columns: dict[str, tuple[ModelColumns, bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<dkde.Federation at {self._endpoint.address}>"

    def close(self) -> None:
        """Close the connection. Any later call is an error.

        Examples
        --------
        >>> client = dkde.connect()
        >>> client.close()
        """
        self._closed = True
        self._endpoint.close()

    def _fetch(self, method: str, request: object, progress: Progress | None = None) -> bytes:
        return self._call(
            lambda stub: drain(getattr(stub, method)(request), lambda call: join(call, progress))
        )

    def _call(self, use: Callable[[CoordinatorStub], T]) -> T:
        if self._closed:
            raise OptionError("the connection to the coordinator has been closed")
        with self._endpoint.calling() as channel:
            connected = self._connected
            if connected is None or connected[0] is not channel:
                connected = self._connected = channel, CoordinatorStub(channel)
            try:
                return use(connected[1])
            except grpc.RpcError as failed:
                raise self._endpoint.explain(failed) from None


def drain(call: Any, read: Callable[[Any], T]) -> T:
    """Read a stream. If that is interrupted, the coordinator and its sites stop working on it."""
    try:
        return read(call)
    finally:
        call.cancel()


def sendable(name: str) -> str:
    """Refuse text that cannot be sent, as bytes on a command line that are not UTF-8 become."""
    try:
        name.encode()
    except UnicodeEncodeError:
        raise OptionError(f"{name!r} is not valid UTF-8") from None
    return name
