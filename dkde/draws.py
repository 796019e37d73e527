"""Draws that can stand in for a model's rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from dkde.common import limits
from dkde.common.axes import Axis
from dkde.common.density.density import Density
from dkde.common.errors import OptionError
from dkde.common.models.classes import Classes
from dkde.common.models.metadata import ClassInfo, ModelMetadata
from dkde.frames import Frame, frame_of

if TYPE_CHECKING:
    from dkde.common.density.calibration import CalibratedSampler


class Sampled(Protocol):
    """What this module needs of a `Model`."""

    axes: Sequence[Axis]
    record: ModelMetadata
    _class_infos: tuple[ClassInfo, ...]
    _is_conditional: bool
    _positions: list[int]

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""

    @property
    def classes(self) -> list[Any]:
        """The values of the label."""

    @property
    def _classes(self) -> Classes: ...


def checked_generator(count: int, columns: int, seed: Any) -> np.random.Generator:
    """The generator for a sample of this size. Raises `OptionError` if either is not valid."""
    if not isinstance(count, int | np.integer) or count < 0:
        raise OptionError("the size of a sample is a whole number, not negative")
    limits.require("sampled values", count * columns, limits.SAMPLED_VALUES)
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise OptionError("a seed is a whole number, not negative") from None


def sample_frame(model: Sampled, count: int, seed: Any) -> Frame:
    """As `Model.sample_frame`."""
    rng, shares = checked_generator(count, len(model.axes), seed), model._classes.shares
    # With one class the generator is left alone, so that the draws are those of `sample`.
    numbers = rng.choice(len(shares), count, p=shares) if len(shares) > 1 else np.zeros(count, int)
    points = np.empty((count, len(model.axes)))
    for number, info in enumerate(model._class_infos):
        if len(own := np.flatnonzero(numbers == number)):
            points[own] = _sampler(model, info).sample(len(own), rng)

    columns = list(zip(model.columns, map(Axis.values, model.axes, points.T), strict=True))
    labels = model.record.options.selection.labels
    values = zip(*model.classes, strict=True) if len(labels) > 1 else [model.classes]
    columns += [(label, np.array(own)[numbers]) for label, own in zip(labels, values, strict=False)]
    return frame_of(columns)


def _sampler(model: Sampled, info: ClassInfo) -> "Density | CalibratedSampler":
    """One class's density, corrected towards its rows' moments if the model has them."""
    from dkde.common.density.calibration import CalibratedSampler  # It loads scipy.

    density = model._classes.densities[info.label]
    if not info.mean or model._is_conditional:
        return density
    mean, covariance = np.array(info.mean), np.reshape(info.covariance, (len(info.mean), -1))
    # The moments of a circle's values depend on where it is cut.
    axes = [
        a
        for a, position in enumerate(model._positions)
        if covariance[position, position] > 0 and not model.axes[a].period
    ]
    if not axes:
        return density
    own = np.take(model._positions, axes)
    rows = info.rows if info.effective_rows is None else np.inf
    return CalibratedSampler(density, axes, mean[own], covariance[np.ix_(own, own)], rows)
