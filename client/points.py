"""Points as callers give them, and times as they expect them back."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats
from dkde.common.columns import Kind, to_number
from dkde.common.errors import DataError, OptionError
from dkde.common.protocol.messages import common_kinds
from dkde.common.protocol.selection import Selection

_MILLISECONDS_A_DAY = 86_400e3


def as_points(points: Any, columns: Sequence[str], kinds: Sequence[Kind]) -> Floats:
    """(m, d) float64 from an array by position, or from a frame or file by name."""
    values = (
        read_points(points, columns, kinds) if is_table(points) else _from_array(points, columns)
    )
    if values.size and np.isnan(values.min()):
        row, axis = np.argwhere(np.isnan(values))[0]
        raise DataError(f"point {row} has no value for {columns[axis]!r}")
    return values


def read_points(source: Any, columns: Sequence[str], kinds: Sequence[Kind]) -> Floats:
    """Every row of a frame or file, with NaN where it misses a value."""
    from dkde.site_node.shards.opening import open_shard

    parts = [np.empty((0, len(columns)))]
    for batch in open_shard(source, skip_empty=True).read(Selection(tuple(columns))):
        if batch.kinds != tuple(kinds) and not np.isnan(batch.values).any(axis=1).all():
            common_kinds(tuple(columns), {"the model": tuple(kinds), "the points": batch.kinds})
        parts.append(batch.values)
    return np.concatenate(parts)


def is_table(data: Any) -> bool:
    """Whether `data` names its columns."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return isinstance(data, str | os.PathLike | Mapping) or hasattr(data, "columns")


def as_numbers(values: Any) -> Floats:
    """An array of numbers, times or both, as dkde holds them."""
    try:
        array = np.asanyarray(values)
    except ValueError:
        raise DataError("the points do not all have the same number of values") from None
    if array.dtype.kind == "M":
        array = (array - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    elif array.dtype.kind not in "biuf":
        numbers = [np.nan if value is None else to_number(value) for value in array.flat]
        array = np.reshape(numbers, array.shape)
    if type(array) is not np.ndarray and np.ma.isMaskedArray(array):
        array = np.ma.filled(array.astype(np.float64), np.nan)
    return np.asarray(array, np.float64)


def as_given(values: Floats, kind: Kind) -> NDArray[Any]:
    """One column's numbers, or its times as `datetime64`."""
    if kind == "number":
        return values
    # Days hold a time to about a microsecond, so milliseconds come back clean.
    finite = np.isfinite(values)
    ticks = np.rint(np.where(finite, values, 0) * _MILLISECONDS_A_DAY).astype(np.int64)
    return np.where(finite, ticks.astype("datetime64[ms]"), np.datetime64("NaT", "ms"))


def _from_array(points: Any, columns: Sequence[str]) -> Floats:
    values, d = as_numbers(points), len(columns)
    if values.ndim < 2 and (d == 1 or values.size in (0, d)):
        return values.reshape(-1, d)
    if values.ndim != 2 or values.shape[1] != d:
        found = f"{values.shape[-1]}" if values.ndim in (1, 2) else f"the shape {values.shape}"
        raise DataError(
            f"each point needs {d} value{'s' * (d > 1)} ({', '.join(columns)}), not {found}"
        )
    return values


def as_shares(values: Any) -> Floats:
    shares = as_numbers(values).ravel()
    if not ((shares >= 0) & (shares <= 1)).all():
        raise OptionError("a probability lies between 0 and 1")
    return shares
