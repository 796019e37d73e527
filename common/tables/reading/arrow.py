"""Columns that come from Arrow: those of files and of most frames.

Values are taken from Arrow's buffers, because its own `to_numpy` imports pandas if it is installed.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkde.common.arrays import Flags
from dkde.common.errors import DataError
from dkde.common.tables.reading.column import Column, Text, Typed

_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def from_arrow(name: str, array: pa.Array | pa.ChunkedArray) -> Column:
    """Convert an Arrow array. `name` is used only in the error for an unsupported type."""
    if pa.types.is_dictionary(array.type):
        if array.type.value_type in _TEXT:
            array = array.cast(pa.dictionary(pa.int32(), pa.large_string()))
        array = array.cast(array.type.value_type)
    if array.type in _TEXT:
        return text_from_arrow(array)
    array = _in_one_piece(array)
    if pa.types.is_decimal(array.type):
        # Arrow's direct cast does not always give the nearest float.
        array = array.cast(pa.string()).cast(pa.float64())
    held = array.type
    if pa.types.is_boolean(held):
        values: NDArray[Any] = _bits(array, 1)
    elif pa.types.is_date(held):
        values = _values(array.cast(pa.date32(), safe=False), "i4").astype("M8[D]")
    elif pa.types.is_timestamp(held):
        values = _values(array, f"M8[{held.unit}]")
    elif pa.types.is_duration(held) or pa.types.is_time(held):
        values = _values(array, f"i{held.byte_width}").astype(f"m8[{held.unit}]")
    elif pa.types.is_floating(held) or pa.types.is_integer(held):
        code = "f" if pa.types.is_floating(held) else str(held)[0]  # i for int, u for uint
        values = _values(array, f"{code}{held.byte_width}")
    else:
        raise DataError(f"column {name!r} holds neither numbers, times, durations nor text")
    return Typed(values, ~_bits(array, 0) if array.null_count else None, pa.types.is_time(held))


def text_from_arrow(array: pa.Array | pa.ChunkedArray) -> Text:
    """Convert an Arrow array of strings, in which a null is a missing value."""
    if array.null_count == len(array):
        return Text(np.broadcast_to(np.int64(-1), len(array)), [""])
    array = _in_one_piece(array)
    encoded = array.dictionary_encode()
    codes = _values(encoded.indices, "i4").astype(np.int64)
    if array.null_count:
        codes[~_bits(array, 0)] = -1
    try:
        cells = encoded.dictionary.to_pylist()
    except UnicodeDecodeError:
        stored = encoded.dictionary.cast(pa.large_binary()).to_pylist()
        cells = [cell.decode(errors="replace") for cell in stored]
    return Text(codes, [*cells, ""])


def _in_one_piece(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(array, pa.Array):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _values(array: pa.Array, dtype: str) -> NDArray[Any]:
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def _bits(array: pa.Array, buffer: int) -> Flags:
    """Unpack a bitmap: buffer 0 marks the values that are present, and 1 holds booleans."""
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)
