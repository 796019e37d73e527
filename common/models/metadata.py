"""Everything about a model but its points: small, and readable without the numerical libraries."""

from collections.abc import Mapping
from dataclasses import dataclass

from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.columns import Kind
from dkde.common.errors import OptionError, expect
from dkde.common.labels import class_key, spelt_as
from dkde.common.models.options import FitOptions
from dkde.common.models.report import Report
from dkde.common.placement import Placement
from dkde.common.strata import Strata, part_keys
from dkde.common.whitening import Whitening


@dataclass(frozen=True)
class ClassInfo:
    """One class of a model. A model without a label has one, whose label is empty."""

    label: str
    rows: int
    weight: float  # of all its rows together
    bandwidth: tuple[float, ...]  # after any whitening; with `placements`, a typical one
    whitening: Whitening | None = None
    placements: tuple[Placement, ...] = ()  # of each stratum, under the automatic rule
    effective_rows: float | None = None  # Kish's (Σw)² / Σw², if the rows have weights
    # Of the rows in their own units, if the fit kept them. The matrix is given row by row.
    mean: tuple[float, ...] = ()
    covariance: tuple[float, ...] = ()

    @property
    def widths(self) -> Floats:
        """The kernel's standard deviation along each axis, on its scale."""
        return Placement(self.bandwidth, self.whitening).widths

    @property
    def parts(self) -> dict[str, Placement]:
        """The sums of kernels that make up the class, by the keys of their weighted points."""
        placements = self.placements or (Placement(self.bandwidth, self.whitening),)
        return dict(zip(part_keys(self.label, len(placements)), placements, strict=True))


@dataclass(frozen=True)
class ModelMetadata:
    """How and when a model was fitted, and each class's size and bandwidth."""

    options: FitOptions
    kinds: tuple[Kind, ...]
    classes: tuple[ClassInfo, ...]
    report: Report
    fingerprints: Mapping[str, int]  # of each site's rows, so that an exact query sees a change
    version: str
    created: str  # ISO, UTC
    chosen_axes: tuple[Axis, ...] = ()  # empty if the kinds and the bounds say it all
    strata: Strata | None = None
    # Of a model that a coordinator has stored. One of 0.1.0 has neither.
    owner: str | None = None  # an analyst's name; None if anyone may replace the model
    model_version: int | None = None  # counted from 1 for each name
    snapshot: bytes = b""  # the name under which the sites keep the rows of the fit

    def __post_init__(self) -> None:
        lengths = {len(self.kinds), *(len(each.bandwidth) for each in self.classes)}
        expect(self.classes and lengths == {len(self.columns)}, "its parts do not agree")
        sizes = {(len(each.mean), len(each.covariance)) for each in self.classes}
        expect(sizes <= {(0, 0), (len(self.kinds), len(self.kinds) ** 2)}, "its parts do not agree")

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns."""
        return self.options.selection.columns

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The axes of the columns."""
        return self.chosen_axes or self.options.selection.axes(self.kinds)

    @property
    def is_plain(self) -> bool:
        """Whether each class is one sum of kernels, on linear axes without grains or spikes."""
        one_part = all(len(each.placements) <= 1 for each in self.classes)
        return one_part and all(axis.is_plain for axis in self.axes)

    def class_info(self, label: object) -> ClassInfo:
        """The class with this label. Raises `OptionError` if there is none."""
        if not self.options.selection.labels:
            raise OptionError("the model has no classes; fit it with a label")
        given = class_key(label, len(self.options.selection.labels))
        (key,) = spelt_as([given], [each.label for each in self.classes])
        for each in self.classes:
            if each.label == key:
                return each
        known = ", ".join(repr(each.label) for each in self.classes)
        raise OptionError(f"the model has no class {key!r}, only {known}")
