"""A shard from whatever a user has. Arrow is imported only for what needs it."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkde.common.errors import DataError
from dkde.common.tables.memory import MemoryShard
from dkde.common.tables.raw_shard import RawShard
from dkde.common.tables.reading.conventions import Conventions


def open_shard(
    source: Any, conventions: Conventions | None = None, *, skip_empty: bool = False
) -> RawShard:
    """Open an array, a list, a dict of columns, a frame, a series, or a file, folder or glob.

    Columns without names are called x0, x1, …. Nothing is copied or read until it is asked for.
    """
    conventions = conventions or Conventions()
    if isinstance(source, str | os.PathLike):
        from dkde.common.tables.source_shard import SourceShard

        return SourceShard([os.fsdecode(source)], conventions=conventions, skip_empty=skip_empty)
    shard = _in_memory(source)
    shard.conventions = conventions
    return shard


def _in_memory(source: Any) -> MemoryShard:
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, Mapping):
        return _from_columns(source)
    if hasattr(source, "iloc") and source.ndim == 2:
        return _from_pandas(source)
    if hasattr(source, "get_columns"):
        # Polars has types that Arrow lacks, so only the columns that are used are converted.
        return MemoryShard(source.columns, len(source), lambda at: _as_column(source.to_series(at)))
    if not (hasattr(source, "iloc") or _is_arrow(source)):
        return _from_array(_as_array(source))
    column = _as_column(source)
    if isinstance(column, np.ndarray) or not hasattr(column.type, "fields"):
        name = getattr(source, "name", None)
        return _from_columns({name if name and isinstance(name, str) else "x0": column})
    # Arrow passes a table as one column of structs.
    names = [field.name for field in column.type.fields]
    return MemoryShard(names, len(column), column.flatten().__getitem__)


def _from_array(array: NDArray[Any]) -> MemoryShard:
    if array.dtype.names:
        return _from_columns({name: array[name] for name in array.dtype.names})
    if array.ndim not in (1, 2):
        raise DataError(f"an array of rows has the shape (n,) or (n, d), not {array.shape}")
    # The columns of a numpy matrix would keep two dimensions.
    table = np.asarray(array) if isinstance(array, np.matrix) else array
    table = table[:, None] if table.ndim == 1 else table
    names = [f"x{axis}" for axis in range(table.shape[1])]
    return MemoryShard(names, len(table), table.T.__getitem__)


def _from_columns(source: Mapping[Any, Any]) -> MemoryShard:
    columns = [_as_column(column) for column in source.values()]
    if any(getattr(column, "ndim", 1) != 1 for column in columns):
        raise DataError("each column must be a flat sequence of values")
    lengths = {len(column) for column in columns}
    if len(lengths) > 1:
        raise DataError(f"the columns differ in length, from {min(lengths)} to {max(lengths)}")
    return MemoryShard(list(map(str, source)), max(lengths, default=0), columns.__getitem__)


def _from_pandas(frame: Any) -> MemoryShard:
    names = list(frame.columns)
    unnamed = names == list(range(len(names)))
    return MemoryShard(
        [f"x{name}" if unnamed else str(name) for name in names],
        len(frame),
        lambda position: _as_column(frame.iloc[:, position]),
    )


def _is_arrow(source: Any) -> bool:
    return hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__")


def _as_column(source: Any) -> Any:
    """A numpy array if the values are already held as one, and otherwise an Arrow array."""
    dtype = getattr(source, "dtype", None)
    # Before pandas 3, a series does not say that Arrow can take it.
    is_series = dtype is not None and hasattr(source, "iloc")
    if isinstance(dtype, np.dtype) or not (is_series or _is_arrow(source)):
        return _as_array(source)
    if hasattr(source, "sparse"):
        return _as_array(source.sparse.to_dense())
    if _holds_objects(dtype):
        return _as_array(source.map(str, na_action="ignore").astype(object))
    if str(dtype) in ("Int128", "UInt128"):
        source = source.cast(str)
    import pyarrow as pa

    return pa.chunked_array(source if hasattr(source, "__arrow_c_stream__") else [pa.array(source)])


def _holds_objects(dtype: Any) -> bool:
    """Whether a pandas column holds intervals, periods or a mixture, which are read as text."""
    if (categories := getattr(dtype, "categories", None)) is not None:
        kind = getattr(categories, "inferred_type", "")
        return kind.startswith(("mixed", "interval", "period"))
    return str(dtype).startswith(("interval", "period"))


def _as_array(source: Any) -> NDArray[Any]:
    try:
        array = np.asanyarray(source)
    except ValueError:
        raise DataError("the rows differ in length") from None
    if array.ndim == 0:
        raise DataError(f"expected an array, a frame or a path, not {type(source).__name__}")
    return array
