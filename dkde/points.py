"""Points as callers give them, and as they expect them back."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.cells import read_cell
from dkde.common.errors import DataError, Error, OptionError
from dkde.common.protocol.messages import common_kinds
from dkde.common.protocol.selection import Selection
from dkde.common.tables.reading.conventions import Conventions


def as_points(points: Any, axes: Sequence[Axis]) -> Floats:
    """(m, d) float64 from an array by position, or from a frame or file by name."""
    if _is_named_point(points, axes):
        points = {name: [value] for name, value in points.items()}
    elif isinstance(points, str) and read_cell(points, ".")[0] != "text":
        points = [points]
    values = read_points(points, axes) if is_table(points) else _from_array(points, axes)
    if values.size and np.isnan(values.min()):
        row, column = np.argwhere(np.isnan(values))[0]
        raise DataError(f"point {row} has no value for {axes[column].name!r}")
    return values


def read_points(
    source: Any, axes: Sequence[Axis], conventions: Conventions | None = None
) -> Floats:
    """Every row of a frame or file, with NaN for a value that is missing or beyond a limit."""
    from dkde.common.tables.opening import open_shard

    columns, kinds = tuple(axis.name for axis in axes), tuple(axis.kind for axis in axes)
    parts = [np.empty((0, len(axes)))]
    with own_rows():
        for batch in open_shard(source, conventions, skip_empty=True).read(Selection(columns)):
            if batch.kinds != kinds and not np.isnan(batch.values).any(axis=1).all():
                common_kinds(columns, {"the model": kinds, "the points": batch.kinds})
            censored = batch.censored
            parts.append(
                np.where(censored.sides, np.nan, batch.values) if censored else batch.values
            )
    return np.concatenate(parts)


@contextmanager
def own_rows() -> Iterator[None]:
    """The caller owns these rows, so an error may say where the fault lies."""
    try:
        yield
    except Error as error:
        raise error.with_detail() from None


def is_table(data: Any) -> bool:
    """Whether `data` names its columns."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return isinstance(data, str | os.PathLike | Mapping) or hasattr(data, "columns")


def as_records(points: Floats, axes: Sequence[Axis]) -> NDArray[Any]:
    """The points as they are or, if a column holds times, as records with named fields."""
    if not any(axis.holds_times for axis in axes):
        return points
    fields = list(map(Axis.values, axes, points.T))
    layout = [(axis.name, field.dtype) for axis, field in zip(axes, fields, strict=True)]
    return np.rec.fromarrays(fields, np.dtype(layout))


def as_shares(values: Any) -> Floats:
    """Probabilities as a flat array. Raises `OptionError` unless all are between 0 and 1."""
    with suppress(TypeError, ValueError):
        shares = np.asarray(values, np.float64).ravel()
        if ((shares >= 0) & (shares <= 1)).all():
            return shares
    raise OptionError("a probability is a number between 0 and 1")


def as_confidence(value: Any) -> float:
    """A level of confidence, checked."""
    if not (isinstance(value, float | np.floating) and 0 < value < 1):
        raise OptionError("a confidence is a number above 0 and below 1, such as 0.95")
    return float(value)


def _is_named_point(points: Any, axes: Sequence[Axis]) -> bool:
    """A dict of single values, or one row of a pandas frame."""
    if isinstance(points, Mapping):
        return not any(np.iterable(v) and not isinstance(v, str) for v in points.values())
    return hasattr(points, "iloc") and points.ndim == 1 and any(a.name in points for a in axes)


def _from_array(points: Any, axes: Sequence[Axis]) -> Floats:
    try:
        array, d = np.asanyarray(points), len(axes)
    except ValueError:
        raise DataError("the points do not all have the same number of values") from None
    if array.dtype.kind == "m" and d > 1 and isinstance(points, list | tuple):
        # Beside a timedelta64, numpy takes a whole number for one too.
        array = np.array(points, object)
    if array.ndim < 2 and (d == 1 or array.size in (0, d)):
        array = array.reshape(-1, d)
    if array.ndim != 2 or array.shape[1] != d:
        needed = "1 value" if d == 1 else f"{d} values"
        found = f"{array.shape[-1]}" if array.ndim in (1, 2) else f"the shape {array.shape}"
        names = ", ".join(axis.name for axis in axes)
        raise DataError(f"each point needs {needed} ({names}), not {found}")
    values = np.asarray(array)
    if values.dtype.kind != "f":
        values = np.column_stack(list(map(Axis.parse_array, axes, values.T)))
    if hasattr(array, "mask"):
        values = np.where(array.mask, np.nan, values)
    return np.asarray(values, np.float64)
