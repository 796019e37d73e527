"""The result of a fit: its metadata, and weighted points for each class."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dkde.common import memory
from dkde.common.density.density import Density
from dkde.common.density.kernels import kernel_named
from dkde.common.density.mixture import Mixture
from dkde.common.errors import OptionError, expect
from dkde.common.inference.stored import StoredCounts
from dkde.common.models.classes import Classes
from dkde.common.models.coordinates import on_axes, on_scales
from dkde.common.models.metadata import ClassInfo, ModelMetadata
from dkde.common.models.report import BYTES_PER_VALUE
from dkde.common.models.weighted_points import WeightedPoints
from dkde.common.privacy.bumps import NoisySums

# A model is packed if it takes more than this share of its rows' size, or of that of so many rows.
_PLAIN_SHARE, _FEWEST_ROWS = 0.4, 100_000


@dataclass(frozen=True)
class FittedModel:
    """What a model file holds."""

    metadata: ModelMetadata
    points: Mapping[str, WeightedPoints]  # by part; empty after the method `exact` or a dry run
    noisy_sums: NoisySums | None = None  # of a private fit
    counts: tuple[StoredCounts, ...] = ()  # the rows' counts, under the automatic rule

    def __post_init__(self) -> None:
        if self.points:
            parts = [each.parts.keys() & self.points for each in self.metadata.classes]
            shapes = {each.bandwidth.shape for each in self.points.values()}
            expect(
                all(parts)
                and sum(map(len, parts)) == len(self.points)
                and shapes == {(len(self.metadata.columns),)},
                "its parts do not agree",
            )

    @property
    def plain_bytes(self) -> int:
        """The size of all the points when they are unpacked."""
        return sum(each.plain_bytes for each in self.points.values())

    def stored(self) -> "FittedModel":
        """The model as its file holds it: packed if it is large, and otherwise in plain arrays."""
        metadata, points = self.metadata, {}
        values = max(metadata.report.rows, _FEWEST_ROWS) * len(metadata.columns)
        is_large = self.plain_bytes > _PLAIN_SHARE * BYTES_PER_VALUE * values
        kernel = kernel_named(metadata.options.kernel)
        for key, own in self.points.items():
            with memory.reserved(
                own.packing_bytes if is_large else own.opening_bytes, "store the model"
            ):
                points[key] = own.packed(kernel) if is_large else own.unpacked()
        return replace(self, points=points)

    def density(self, label: str | None = None) -> Density:
        """One class's density, or else the mixture of all."""
        if label is None:
            return self.classes.mixture
        return self.classes.densities[self.metadata.class_info(label).label]

    @cached_property
    def classes(self) -> Classes:
        """Each class's density and share."""
        metadata = self.metadata
        if metadata.options.dry_run:
            raise OptionError("a dry run makes no density")
        if not self.points:
            raise OptionError(
                "a model fitted with the method exact holds no density; "
                "ask the sites with `dkde query --exact` or `fed.pdf(..., exact=True)`"
            )
        densities = {each.label: self._density_of(each) for each in metadata.classes}
        return Classes(densities, np.log([each.weight for each in metadata.classes]))

    def _density_of(self, info: ClassInfo) -> Density:
        kernel = kernel_named(self.metadata.options.kernel)
        parts = []
        weights = []
        for key, placement in info.parts.items():
            # A class need not have rows in every stratum.
            if key in self.points:
                with memory.reserved(self.points[key].opening_bytes, "open the model"):
                    parts.append(on_scales(self.points[key].density(kernel), placement))
                weights.append(self.points[key].total_weight)
        density = parts[0] if len(parts) == 1 else Mixture(parts, weights)
        return on_axes(density, self.metadata.axes)
