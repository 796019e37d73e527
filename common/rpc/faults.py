"""How dkde's errors cross the network. Other exceptions' text stays, as it may quote a row."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from dkde.common import errors
from dkde.common.errors import Error
from dkde.common.rpc.logs import log, logger

_KIND = "dkde-error"
# A status travels in a header, whose size gRPC limits.
_LONGEST = 2000
_CODES: dict[type[Error], grpc.StatusCode] = {
    errors.OptionError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.LimitError: grpc.StatusCode.OUT_OF_RANGE,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.ExistsError: grpc.StatusCode.ALREADY_EXISTS,
    errors.RefusedError: grpc.StatusCode.PERMISSION_DENIED,
    errors.BusyError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.CancelledError: grpc.StatusCode.CANCELLED,
    Error: grpc.StatusCode.INTERNAL,
}


def public_error(error: Exception) -> Error:
    """Log all that is known of `error`, and return what the other side may be told."""
    if isinstance(error, grpc.RpcError):
        error = errors.CancelledError("the caller went away")
    elif isinstance(error, MemoryError):
        error = errors.LimitError("the server ran out of memory")
    if isinstance(error, Error):
        log("failed", kind=type(error).__name__, error=str(error), detail=error.detail)
        return error
    logger.error("internal error", exc_info=error)
    return Error(f"internal error ({type(error).__name__}); the server's log has the details")


@contextmanager
def errors_as_status(context: grpc.ServicerContext) -> Iterator[None]:
    """End the call with a gRPC status that carries any error raised in the block."""
    try:
        yield
    except Exception as raised:
        error = public_error(raised)
        context.set_trailing_metadata(((_KIND, type(error).__name__),))
        code = _CODES.get(type(error), grpc.StatusCode.FAILED_PRECONDITION)
        context.abort(code, one_line(str(error)))


def error_in_status(failed: grpc.RpcError) -> Error | None:
    """The error that the server sent, or None if it was the connection that failed."""
    details = one_line(failed.details() or "")
    if kind := kind_of_error(failed.trailing_metadata()):
        return errors.error_named(kind, details)
    match failed.code():
        case grpc.StatusCode.RESOURCE_EXHAUSTED if "larger than max" in details:
            return errors.LimitError(f"a message is too long: {details}")
        case grpc.StatusCode.RESOURCE_EXHAUSTED:
            return errors.BusyError("the server is busy with too many calls; try again later")
        case grpc.StatusCode.INTERNAL if "deserializing" in details:
            return errors.FormatError("a message is malformed")
        case grpc.StatusCode.UNIMPLEMENTED:
            return errors.RefusedError(
                "another kind of server listens at that address, or a dkde that is too old for this"
            )
    return None


def kind_of_error(trailing_metadata: Any) -> str | None:
    """The name of the class of error that ended a call, if one did."""
    return dict(trailing_metadata or ()).get(_KIND)


def one_line(text: str) -> str:
    """Text from elsewhere, made safe for a terminal."""
    shown = "".join(char if char.isprintable() else " " for char in text[:_LONGEST])
    return f"{shown}…" if len(text) > _LONGEST else shown
