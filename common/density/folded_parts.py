"""A mixture whose parts are folded at walls."""

from collections.abc import Sequence

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.bounded import Bounded
from dkde.common.density.density import Density
from dkde.common.density.mixture import Mixture


class FoldedParts(Mixture):
    """The parts are first summed at the points themselves.

    Then only those images are visited that could show beside that sum. Most points are far from
    most parts, and need none of their images there.
    """

    def __init__(self, parts: Sequence[Density], shares: Sequence[float] | Floats) -> None:
        super().__init__(parts, shares)
        self._reflecting = [
            (part, float(share))
            for part, share in zip(self.parts, self.shares, strict=True)
            if isinstance(part, Bounded) and part.visits_images
        ]
        direct = [p.without_images() if isinstance(p, Bounded) else p for p in self.parts]
        self._direct: Density = Mixture(direct, self.shares)

    def pdf(self, points: Floats) -> Floats:
        values = self._direct.pdf(points)
        for part, share in self._reflecting:
            part.walls.add_images(part.inner.pdf, points, values, share)
        return values

    def logpdf(self, points: Floats) -> Floats:
        logs = self._direct.logpdf(points)
        if self._reflecting:
            is_faint = logs < self.log_faint
            for exactly in np.unique(is_faint).tolist():
                own = np.flatnonzero(is_faint == exactly)
                logs[own] = self._with_images(points.take(own, axis=0), logs[own], exactly)
        return logs

    def estimated(self, error: float) -> Density:
        if (direct := self._direct.estimated(error)) is self._direct:
            return self
        estimated = FoldedParts([part.estimated(error) for part in self.parts], self.shares)
        estimated._direct = direct
        return estimated

    def _with_images(self, points: Floats, logs: Floats, exactly: bool) -> Floats:
        for part, share in self._reflecting:
            logpdf = part.inner.logpdf if exactly else part.inner.rough_logpdf
            part.walls.add_log_images(logpdf, points, logs, share, part.has_tails)
        return logs
