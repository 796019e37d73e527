"""Where a row's kernel is put, and what shape it has."""

from dataclasses import dataclass

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.errors import expect
from dkde.common.whitening import Whitening


@dataclass(frozen=True)
class Shrinkage:
    """Moves each row towards a centre, to make up for the variance that its kernel adds."""

    centre: Floats  # (d,)
    # (d,): 1 leaves a row where it is, and 0 puts it at the centre. Or a (d, d) matrix, which
    # does that along other axes than the columns.
    factors: Floats

    def __post_init__(self) -> None:
        shape = self.centre.shape
        expect(
            len(shape) == 1
            and self.factors.shape in (shape, shape * 2)
            and np.isfinite(self.centre).all()
            and np.isfinite(self.factors).all(),
            "a shrinkage is not valid",
        )

    def apply(self, points: Floats) -> Floats:
        """Where the (m, d) points are moved to."""
        offsets = points - self.centre
        shrunk = offsets @ self.factors.T if self.factors.ndim == 2 else offsets * self.factors
        return self.centre + shrunk


@dataclass(frozen=True)
class Placement:
    """The kernels of one class, or of one stratum of it. Lengths are on the axes' scales."""

    bandwidth: tuple[float, ...]  # after the whitening, if there is one
    whitening: Whitening | None = None
    shrinkage: Shrinkage | None = None

    @property
    def widths(self) -> Floats:
        """The kernel's standard deviation along each axis."""
        if self.whitening is None:
            return np.array(self.bandwidth)
        return np.linalg.norm(self.whitening.lower * self.bandwidth, axis=1)

    def locate(self, points: Floats) -> Floats:
        """Query points in the coordinates in which the kernel is a product over the axes."""
        return self.whitening.apply(points) if self.whitening else points
