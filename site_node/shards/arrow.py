"""Columns that come from Arrow: those of files and of most frames."""

import numpy as np
import pyarrow as pa

from dkde.common.errors import DataError
from dkde.site_node.shards.column import Column, Text, Typed


def from_arrow(name: str, array: pa.Array | pa.ChunkedArray, mark: str | None = ".") -> Column:
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    held = array.type
    if held in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        encoded = array.cast(pa.large_string()).dictionary_encode()
        codes = encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
        return Text(codes, [*encoded.dictionary.to_pylist(), ""], mark)
    if pa.types.is_decimal(held):
        # Arrow's direct cast does not always give the nearest float.
        array = array.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_integer(held) or pa.types.is_boolean(held):
        absent = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
        filled = array.fill_null(pa.scalar(0).cast(held)) if array.null_count else array
        return Typed(filled.to_numpy(zero_copy_only=False), absent)
    elif not (pa.types.is_floating(held) or pa.types.is_date(held) or pa.types.is_timestamp(held)):
        raise DataError(f"column {name!r} holds neither numbers, dates, timestamps nor text")
    return Typed(array.to_numpy(zero_copy_only=False))
