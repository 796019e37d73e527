"""Gaussian kernels on a fine grid, as far fewer kernels on a coarse one.

A Gaussian is two narrower ones in turn. The first is applied now, and leaves a sum so smooth that
nodes over half a bandwidth apart stand for it. Every term is positive, so the tails keep their
leading digits.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.density.kernels import GAUSSIAN
from dkde.common.density.sources import AxisKernel, Sources
from dkde.common.density.splines import Stages, Work
from dkde.common.density.sums import DirectSums
from dkde.common.summaries.grid import Grid

# Of each of the two kernels, in bandwidths.
_WIDTH = math.sqrt(0.5)
# No model is summed more roughly than this, for the sake of its logarithm.
_ROUGHEST = 2e-4
# A node is dropped if it adds less than this share of the least value that is trusted.
_NEGLIGIBLE = 1e-4
_PRODUCTS_A_SOURCE = 50


@dataclass(frozen=True)
class Coarsening:
    """Gives a sum of kernels to within the share `precision`, wherever it exceeds `least`."""

    sources: Sources
    grid: Grid
    bandwidth: Floats  # of the kernels on the coarse grid
    precision: float
    reach: float
    least: float

    @classmethod
    def of(
        cls, sources: Sources, bandwidth: Floats, precision: float, reach: float, least: float
    ) -> Self | None:
        """None if the coarse grid would save little."""
        precision, narrower = min(precision, _ROUGHEST), _WIDTH * bandwidth
        # On each axis, nodes c bandwidths apart err by 2·exp(−π²/2c²). They get half the precision.
        cell = bandwidth * math.pi / math.sqrt(2 * math.log(4 * len(bandwidth) / precision))
        (low, high), margin = sources.box, reach * narrower
        shape = np.ceil((high - low + 2 * margin) / cell) + 1
        if math.prod(shape.tolist()) > 2 * len(sources.weights):
            return None
        grid = Grid(tuple(low - margin), tuple(cell), (0,) * len(cell), tuple(map(int, shape)))
        return cls(sources, grid, narrower, precision, reach, least)

    @cached_property
    def nodes(self) -> tuple[Integers, Floats]:
        """The ids and weights of the coarse grid's nodes that matter."""
        origin, cell = np.array(self.grid.origin), np.array(self.grid.cell)
        axes = [step * np.arange(count) for step, count in zip(cell, self.grid.shape, strict=True)]
        kernels = [AxisKernel(GAUSSIAN.pdf, width, self.reach) for width in self.bandwidth]
        values = self.sources.moved(origin).spread(axes, kernels).ravel() / self.bandwidth.prod()
        ids = np.flatnonzero(values > _NEGLIGIBLE * self.least)
        return ids, values[ids] * cell.prod()

    def pdf(self) -> Stages:
        """The sum, in one stage."""
        yield self._work
        yield self._sums.pdf

    def logpdf(self) -> Stages:
        """Its logarithm, with no answer below `least`."""
        yield self._work
        sums, least = self._sums, math.log(self.least)

        def trusted(points: Floats) -> Floats:
            logs = sums.logpdf(points)
            return np.where(logs < least, np.nan, logs)

        yield trusted

    @property
    def _work(self) -> Work:
        return Work(self.grid.size, _PRODUCTS_A_SOURCE * len(self.sources.weights))

    @cached_property
    def _sums(self) -> DirectSums:
        ids, weights = self.nodes
        sources = Sources.scattered(self.grid.locate(ids), weights)
        return DirectSums(sources, GAUSSIAN, self.bandwidth, self.precision / 2)
