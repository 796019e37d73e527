"""Values as protobuf messages.

A frozen dataclass travels field by field as the message that `wire_names` gives it. A field typed
as an abstract class travels as `Any`, and a numpy array as `Array`.

Protobuf skips fields that it does not know, which would let an old site ignore a new filter. Here
a reader refuses an unknown field, unless its number is `IGNORABLE` or above. Defaults are not
sent, so only messages that use a new feature are refused.
"""

import dataclasses
import importlib
import inspect
import math
import pkgutil
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np
from google.protobuf import any_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from dkde import proto
from dkde.common.errors import FormatError, OptionError, expect
from dkde.common.protocol.wire_names import class_named, wire_name
from dkde.proto.array_pb2 import Array

T = TypeVar("T")

IGNORABLE = 100
# The copies of a value's arrays that exist at one time, while protobuf writes or reads it.
COPIES = 4
_PACKAGE = "dkde.v1"
_ELEMENTS = {"<f4", "<f8", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8"}


def encode(value: object) -> bytes:
    """The value as bytes. Equal values give equal bytes."""
    return to_message(value).SerializeToString(deterministic=True)


def decode(kind: type[T], content: bytes | memoryview) -> T:
    """Read a value that came from elsewhere. Raises `FormatError` if it is not one."""
    return from_message(kind, parse(kind, content))


def parse(kind: type, content: bytes | memoryview) -> Any:
    """The protobuf message for a value of this class, from its bytes."""
    message: Any = message_class(kind)()
    try:
        message.ParseFromString(content)
    except DecodeError:
        raise FormatError(f"the bytes are not a {kind.__name__}") from None
    return message


def to_message(value: object) -> Message:
    """The value as its protobuf message."""
    kind: type = type(value)
    message = message_class(kind)()
    try:
        _fill(message, value)
    except UnicodeEncodeError:
        raise OptionError("a name or value is not valid UTF-8") from None
    return message


def from_message(kind: Callable[..., T], message: Message) -> T:
    """The value in a protobuf message. Raises `FormatError` if it needs a newer version."""
    for unknown in cast(Iterable[Any], UnknownFieldSet(message)):
        if unknown.field_number < IGNORABLE:
            raise _newer(f"field {unknown.field_number} of {kind.__name__}")
    return kind(**{name: field.read(message, name) for name, field in _fields(kind).items()})


@cache
def message_class(kind: type) -> type[Message]:
    """The protobuf message in which values of this class travel."""
    for module in pkgutil.iter_modules(proto.__path__, f"{proto.__name__}."):
        if module.name.endswith("_pb2"):
            importlib.import_module(module.name)
    descriptor = descriptor_pool.Default().FindMessageTypeByName(f"{_PACKAGE}.{wire_name(kind)}")
    return message_factory.GetMessageClass(descriptor)


def _newer(feature: str) -> FormatError:
    return FormatError(f"it needs a feature that this version lacks ({feature}); upgrade dkde")


def _fill(message: Message, value: Any) -> None:
    message.SetInParent()
    for name, field in _fields(value.__class__).items():
        if (item := getattr(value, name)) is not None:
            field.write(message, name, item)


class _Item(NamedTuple):
    """How one value is read, and written into a message. A scalar is assigned instead."""

    read: Callable[[Any], Any]
    fill: Callable[[Any, Any], None] | None = None


class _Field(NamedTuple):
    read: Callable[[Any, str], Any]
    write: Callable[[Any, str, Any], None]


@cache
def _fields(kind: Any) -> dict[str, _Field]:
    hints = typing.get_type_hints(kind)
    return {field.name: _field(hints[field.name]) for field in dataclasses.fields(kind)}


def _field(hint: Any) -> _Field:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (UnionType, typing.Union):
        (present,) = set(arguments) - {NoneType}
        read, write = _field(present)
        return _Field(lambda m, name: read(m, name) if m.HasField(name) else None, write)
    if origin is tuple:
        return _repeated(_item(arguments[0]))
    if origin is Mapping:
        return _mapped(_item(arguments[1]))
    return _single(_item(hint))


def _single(item: _Item) -> _Field:
    def read(message: Any, name: str) -> Any:
        return item.read(getattr(message, name))

    if (fill := item.fill) is None:
        return _Field(read, setattr)
    return _Field(read, lambda message, name, value: fill(getattr(message, name), value))


def _repeated(item: _Item) -> _Field:
    def write(message: Any, name: str, values: tuple[Any, ...]) -> None:
        if item.fill:
            for value in values:
                item.fill(getattr(message, name).add(), value)
        elif values:
            getattr(message, name).extend(values)

    return _Field(lambda message, name: tuple(map(item.read, getattr(message, name))), write)


def _mapped(item: _Item) -> _Field:
    def read(message: Any, name: str) -> dict[str, Any]:
        entries = getattr(message, name)
        return {key: item.read(entries[key]) for key in sorted(entries)}

    def write(message: Any, name: str, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            if item.fill:
                item.fill(getattr(message, name)[key], value)
            else:
                getattr(message, name)[key] = value

    return _Field(read, write)


def _item(hint: Any) -> _Item:
    origin = typing.get_origin(hint)
    if origin is Literal:
        return _Item(lambda text: _read_choice(text, typing.get_args(hint)))
    if origin is np.ndarray:
        (element,) = typing.get_args(typing.get_args(hint)[1])
        return _Item(lambda array: _read_array(array, element), _fill_array)
    if inspect.isabstract(hint):
        return _Item(lambda packed: _read_any(packed, hint), _fill_any)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _Item(lambda message: from_message(hint, message), _fill)
    return _Item(lambda scalar: scalar)


def _read_choice(text: str, choices: tuple[str, ...]) -> str:
    if text not in choices:
        raise _newer(repr(text))
    return text


def _fill_array(message: Array, array: Any) -> None:
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    message.element, message.data = array.dtype.str, array.tobytes()
    message.shape.extend(array.shape)


def _read_array(message: Array, element: Any) -> Any:
    expect(message.element in _ELEMENTS, "an array has an unknown type")
    dtype, data, shape = np.dtype(message.element), message.data, tuple(message.shape)
    expect(np.issubdtype(dtype, typing.get_origin(element) or element), "an array's type is wrong")
    expect(
        len(shape) <= 4
        # numpy refuses vast sides even if another is zero.
        and math.prod(side for side in shape if side) < 2**31
        and math.prod(shape) * dtype.itemsize == len(data),
        "an array's size does not match its shape",
    )
    return np.frombuffer(data, dtype).reshape(shape)


def _fill_any(message: any_pb2.Any, value: object) -> None:
    message.type_url, message.value = f"/{_PACKAGE}.{wire_name(type(value))}", encode(value)


def _read_any(message: any_pb2.Any, base: type) -> Any:
    name = message.type_url.removeprefix(f"/{_PACKAGE}.")
    kind = class_named(name)
    if kind is None or not issubclass(kind, base):
        raise _newer(repr(name))
    # Unlike `decode`, this lets go of the bytes before the arrays are copied out.
    return from_message(kind, parse(kind, message.value))
