"""The choice between direct sums and tables. Only this module knows how long each takes.

The times are rough. They decide when a table is built, and never how accurate an answer is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dkde.common import memory
from dkde.common.arrays import Floats
from dkde.common.density.coarse import Coarsening
from dkde.common.density.splines import Function, TableSeries, Work, filled
from dkde.common.density.tables import TableLookup, Tabulator

_SECONDS_A_CALL = 1e-4
_SECONDS_A_NODE, _SECONDS_A_PRODUCT, _SECONDS_A_SUMMED_NODE = 3e-8, 2e-10, 7.5e-7
# A grid that takes less than this is never read from a table.
_SECONDS_A_GRID = 0.02
_PROBES = 100  # sources that stand for them all
# The most memory that building a table takes.
_BYTES_A_NODE, _BYTES_A_SOURCE = 48, 64


class Evaluator(Protocol):
    """A way to compute a sum of kernels: `DirectSums`, `TableLookup`, or a `Chooser` of the two.

    Each function takes (m, d) points, and gives NaN where it has no answer.
    """

    def pdf(self, points: Floats, /) -> Floats:
        """The sum, never negative."""

    def logpdf(self, points: Floats, /) -> Floats:
        """Its logarithm. Any two evaluators agree on it to within 0.01."""

    def cdf(self, points: Floats, /) -> Floats:
        """Its integral up to each point."""


@dataclass(frozen=True)
class SumCost:
    """The seconds that one point's direct sum takes: a fixed part, and a part for each source."""

    fixed: float
    a_source: float


PDF_SUM, CDF_SUM = SumCost(1.5e-6, 5e-11), SumCost(1.5e-6, 5e-9)
_COARSE_SUM = SumCost(8e-6, 0)
CORRELATED_CDF_SUM = SumCost(2e-4, 1e-7)


class Chooser:
    """The evaluator that makes a `Choice` for each of the three functions."""

    def __init__(
        self, sums: Evaluator, tables: TableLookup, sources: int, coarse: Coarsening | None
    ) -> None:
        """With a `coarse` grid, the sums are themselves a choice between it and the sources."""
        pdf: Function = sums.pdf
        logpdf: Function = sums.logpdf
        cost = PDF_SUM
        if coarse is not None:
            pdf = Choice(pdf, TableSeries(coarse.pdf()), cost, sources)
            logpdf = Choice(logpdf, TableSeries(coarse.logpdf()), cost, sources)
            cost = _COARSE_SUM
        self.pdf = Choice(pdf, tables.pdf, cost, sources)
        self.logpdf = Choice(logpdf, tables.logpdf, cost, sources)
        self.cdf = Choice(sums.cdf, tables.cdf, CDF_SUM, sources)


class Choice:
    """One function, read from tables where they answer and summed directly elsewhere.

    The next tables are built when the sums so far, and those now asked for, would take as long
    as all the building. So a small query builds nothing, and a large one sums little. A server
    that has no memory to spare goes on summing.
    """

    def __init__(self, sums: Function, tables: TableSeries, cost: SumCost, sources: int) -> None:
        self._sums, self._tables, self._sources = sums, tables, sources
        self._seconds_a_point = cost.fixed + cost.a_source * sources
        self._balance = 0.0  # the seconds spent on sums, less those spent on building

    def __call__(self, points: Floats) -> Floats:
        if not self._tables.built:
            return self._untabulated(points)
        return filled(self._tables(points), points, self._untabulated)

    def tabulates(self, points: Floats, seconds: float) -> bool:
        """Build what tables can be built in so many seconds. True if they answer at most points."""
        while (work := self._tables.next_work) is not None:
            seconds -= _seconds(work)
            if seconds < 0 or not self._build(work):
                break
        return bool(np.isnan(self._tables(points)).mean() < 0.5)

    def _untabulated(self, points: Floats) -> Floats:
        summing = _SECONDS_A_CALL + self._seconds_a_point * len(points)
        if (work := self._tables.next_work) is not None:
            building = _seconds(work)
            if self._balance + summing >= building and self._build(work):
                self._balance -= building
                return self(points)
        self._balance += summing
        return self._sums(points)

    def _build(self, work: Work) -> bool:
        size = _BYTES_A_NODE * work.nodes + _BYTES_A_SOURCE * self._sources
        with memory.spare(int(size)) as has_room:
            return has_room and self._tables.build_next()


def tabulates_grid(tabulator: Tabulator, pdf: Choice, axes: Sequence[Floats]) -> bool:
    """True if tables give the values on a grid sooner than adding every kernel to it would."""
    sources = tabulator.sources
    probes = sources.columns_of(slice(None, None, len(sources.weights) // _PROBES + 1))
    reaches = zip(
        axes, np.median(probes, axis=1), tabulator.reach * tabulator.bandwidth, strict=True
    )
    widths = [np.sum(np.abs(x - middle) < reach) for x, middle, reach in reaches]
    seconds = _SECONDS_A_PRODUCT * sources.products(widths)
    return seconds > _SECONDS_A_GRID and pdf.tabulates(probes.T, seconds)


def _seconds(work: Work) -> float:
    spreading = _SECONDS_A_PRODUCT * work.products
    return _SECONDS_A_NODE * work.nodes + spreading + _SECONDS_A_SUMMED_NODE * work.sums
