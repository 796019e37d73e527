"""Everything about a model but its points: small, and readable without the numerical libraries."""

from collections.abc import Mapping
from dataclasses import dataclass

from dkde.common.columns import Kind
from dkde.common.density.shear import Shear
from dkde.common.models.options import FitOptions
from dkde.common.models.report import Report
from dkde.common.summaries.summary import expect


@dataclass(frozen=True)
class Component:
    """One class of a model. A model without a label has one, whose label is empty."""

    label: str
    rows: int
    weight: float  # of all its rows together
    bandwidth: tuple[float, ...]  # nominal; after the shear, if there is one
    shear: Shear | None = None


@dataclass(frozen=True)
class Record:
    options: FitOptions
    kinds: tuple[Kind, ...]
    components: tuple[Component, ...]
    report: Report
    fingerprints: Mapping[str, int]  # of each site's rows, so that an exact query sees a change
    version: str
    created: str  # ISO, UTC

    def __post_init__(self) -> None:
        lengths = {len(self.kinds), *(len(each.bandwidth) for each in self.components)}
        expect(self.components and lengths == {len(self.columns)}, "its parts do not agree")

    @property
    def columns(self) -> tuple[str, ...]:
        return self.options.selection.columns
