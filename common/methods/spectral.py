"""`spectral`: the low frequencies of each site's density, whose number does not grow with its rows.

A site bins its rows finely, applies most of the kernel, and compresses the resulting table. The
model applies the rest of the kernel to the sum of the tables.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.errors import LimitError, OptionError, expect
from dkde.common.methods.binning import Spline
from dkde.common.methods.budget import BudgetShares, divide, least_blur, spectral_bytes
from dkde.common.methods.lattice import Blocks, Lattice, Rounding, Thinned
from dkde.common.methods.method import (
    FINEST_PRECISION,
    Method,
    MethodReport,
    PlanInput,
    tolerance_not_held,
)
from dkde.common.methods.spectral_coding import SMOOTHING, Spectrum, WeightTable, compress
from dkde.common.models.weighted_points import GridPoints, ScatteredPoints, WeightedPoints
from dkde.common.summaries.bins import Bins
from dkde.common.summaries.grid import Grid
from dkde.common.summaries.spreading import CUBIC, spread
from dkde.common.summaries.summary import Rows, Summary, expect_kind

# A table's cell in bandwidths, by dimension. It carries frequencies up to π over this.
_CELL = {1: 0.4, 2: 0.4, 3: 0.5}
_PAD = 15  # cells beyond the rows, by which the table has fallen to 1e-10 of a row's peak
# Nodes of a table, and of the finer grid on which rows are binned.
_TABLE_NODES, _FINE_NODES = 2**22, 2**24
# Ten times the error with which a table stands for a density.
_LEAST_TOLERANCE = 1e-8
# What a spectrum cuts off is alike at every site and adds up, whereas roundings cancel.
_HANDICAP = 1.4
# Between the nodes, an error is at most this many times the largest at them.
_BETWEEN_NODES = 2.0


@dataclass(frozen=True)
class Spectra(Summary):
    """The spectra of one or more sites."""

    parts: tuple[Spectrum, ...]
    rounded: Blocks  # from the sites that did better with a lattice

    def merge(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts, self.rounded.merge(other.rounded))

    @property
    def payload_bytes(self) -> int:
        return sum(part.code.size for part in self.parts) + self.rounded.payload_bytes


@dataclass(frozen=True)
class _Streams(Summary):
    """A site's rows so far, as fine bins and as the rival method's summary."""

    bins: Bins
    rows: int
    rival: Summary | None

    def merge(self, other: Self) -> Self:
        rival = self.rival.merge(other.rival) if self.rival and other.rival else None
        return type(self)(self.bins.merge(other.bins), self.rows + other.rows, rival)


@dataclass(frozen=True)
class Spectral(Method):
    """Each site sends its low frequencies.

    With a `rival`, a site measures the error of both methods on its own rows and sends the better.
    """

    grid: Grid
    refinement: int  # cells of the grid in one of a table's
    bandwidth: tuple[float, ...]
    shares: BudgetShares
    rival: Rounding | None = None

    def __post_init__(self) -> None:
        expect(
            len(self.grid.shape) in _CELL
            and len(self.bandwidth) == len(self.grid.shape)
            and all(0 < width < math.inf for width in self.bandwidth)
            and min(self.grid.shape) >= CUBIC
            and 1 <= self.refinement <= _FINE_NODES
            and math.prod((self._box[1] - self._box[0]).tolist())
            <= 2 * min(_TABLE_NODES, _FINE_NODES / self.refinement ** len(self.grid.shape)),
            "a spectrum's grid is not valid",
        )

    @classmethod
    def plan(cls, given: PlanInput) -> Self:
        """Plan for every site to send a spectrum. Raises if the method does not suit the fit."""
        if given.allowance is None:
            raise OptionError("the method spectral needs a budget")
        if not given.kernel.is_gaussian or given.dimensions not in _CELL:
            raise OptionError("the method spectral needs the gaussian kernel and at most 3 columns")
        if not cls.suits(given):
            reason = "the rows span too many bandwidths"
            if given.tolerance:
                reason += " at this tolerance"
            raise LimitError(f"{reason} for the method spectral; use lattice or auto")
        return cls._planned(
            given, divide(given, 4 * given.dimensions, lattice=False, spectral=True)
        )

    @classmethod
    def plan_with_rival(cls, given: PlanInput) -> Self:
        """Plan for each site to choose between a spectrum and a lattice."""
        shares = divide(given, Thinned.least_bytes(given), lattice=True, spectral=True)
        if given.tolerance is None:
            return cls._planned(given, shares, Thinned.sharing(given, shares))
        # Rounding may use half of what the tolerance leaves, and the spectra the other half.
        half = replace(given, tolerance=given.tolerance / 2)
        return cls._planned(given, shares, Lattice.sharing(half, shares))

    @staticmethod
    def suits(given: PlanInput) -> bool:
        """True if the method works with this kernel, dimension, range and tolerance."""
        if not given.kernel.is_gaussian or given.dimensions not in _CELL:
            return False
        if given.tolerance is None:
            return _finest(given) >= 1
        needed = _refinement(given, given.tolerance / 10)
        return needed <= _finest(given) and given.tolerance >= _LEAST_TOLERANCE

    @classmethod
    def _planned(
        cls, given: PlanInput, shares: BudgetShares, rival: Rounding | None = None
    ) -> Self:
        room = shares.bytes_for(max(given.site_rows, default=given.rows))
        blur = least_blur(lambda blur: spectral_bytes(given, blur) <= room)
        error = max(blur, FINEST_PRECISION) if given.tolerance is None else given.tolerance / 10
        refinement = min(_refinement(given, error), _finest(given))
        cell = given.bandwidth * _CELL[given.dimensions] / refinement
        grid = Spline.grid_of_cells(given, cell)
        return cls(grid, refinement, tuple(given.bandwidth.tolist()), shares, rival)

    def summarise(self, rows: Rows) -> Summary:
        rival = self.rival.summarise(rows) if self.rival else None
        return _Streams(spread(rows, self.grid, CUBIC), rows.count, rival)

    def finish(self, summary: Summary) -> Spectra:
        seen = expect_kind(summary, _Streams)
        rounded = self.rival.finish(seen.rival) if self.rival and seen.rival else Blocks(())
        if self.rival and self.rival.cannot_be_bettered(rounded):
            return Spectra((), rounded)
        weight = float(seen.bins.weights.sum())
        table = self._table(seen.bins, np.array(self.bandwidth)).scaled(1 / weight)
        spectrum, errors = compress(table, self.shares.bytes_for(seen.rows))
        if rounded.parts:
            rivals = table.error_of(self._table_of_blocks(rounded).scaled(1 / weight))
            if np.linalg.norm(rivals) < _HANDICAP * np.linalg.norm(errors):
                return Spectra((), rounded)
        spectrum = replace(spectrum, weight=weight, error=float(np.abs(errors).max()))
        return Spectra((spectrum,), Blocks(()))

    def check(self, summary: Summary, dimensions: int) -> None:
        spectra = expect_kind(summary, Spectra)
        expect(spectra.parts or spectra.rounded.parts, "it holds no frequencies")
        for part in spectra.parts:
            part.check(*self._box)
        if spectra.rounded.parts:
            expect(self.rival, "it holds cells that were not asked for")
            assert self.rival
            self.rival.check(spectra.rounded, dimensions)

    def weighted_points(self, summary: Summary, given: PlanInput) -> WeightedPoints:
        spectra = expect_kind(summary, Spectra)
        if self.rival and not spectra.parts:
            return self.rival.weighted_points(spectra.rounded, given)
        table = self._table_of_blocks(spectra.rounded) if spectra.rounded.parts else None
        for part in spectra.parts:
            table = part.table().plus(table) if table else part.table()
        assert table is not None
        smoothed = table.smoothed()
        errors = np.array([part.error * part.weight for part in spectra.parts]) / smoothed.max()
        precision = float(np.clip(np.linalg.norm(errors), FINEST_PRECISION, 1e-4))
        cell = np.multiply(self.grid.cell, self.refinement)
        grid = Grid(self.grid.origin, tuple(cell.tolist()), table.corner, table.values.shape)
        if given.tolerance is not None:
            precision = given.precision
            mixed = bool(spectra.rounded.parts)
            self._require_tolerance(given, smoothed, float(errors.sum()), mixed)
        return GridPoints(grid, Bins.dense(table.values), SMOOTHING * cell, precision)

    def describe(self, summary: Summary) -> MethodReport:
        spectra = expect_kind(summary, Spectra)
        if self.rival and not spectra.parts:
            return self.rival.describe(spectra.rounded)
        text = f"up to {max(part.count for part in spectra.parts) + 1:,} frequencies a site"
        if not (self.rival and spectra.rounded.parts):
            return MethodReport("spectral", text)
        rounded = self.rival.describe(spectra.rounded).resolution
        text += f" at {len(spectra.parts)}, and at the others {rounded}"
        return MethodReport("spectral and lattice", text, holds_rows=True)

    def _require_tolerance(
        self, given: PlanInput, smoothed: Floats, measured: float, mixed: bool
    ) -> None:
        assert given.tolerance is not None
        # Flooring the density adds mass, which scaling then takes from the peak.
        floored = -np.minimum(smoothed, 0).sum() / smoothed.sum()
        error = _BETWEEN_NODES * (measured + floored) + _binning_error(given, self.refinement)
        allowed = (given.tolerance - given.precision) / (2 if mixed else 1)
        if error > allowed:
            raise tolerance_not_held(f"it holds only about {given.tolerance * error / allowed:.2g}")

    @property
    def _box(self) -> tuple[Integers, Integers]:
        """The first node of any table, and the one after the last."""
        first, size = np.array(self.grid.first), np.array(self.grid.shape)
        return first // self.refinement - _PAD, (first + size) // self.refinement + _PAD + 9

    def _table(self, bins: Bins, bandwidth: Floats) -> WeightTable:
        """Undo the spline's blur, apply the kernel but for `SMOOTHING`, and keep fewer nodes."""
        parts, widths = self.refinement, bandwidth / self.grid.cell / self.refinement
        nodes = np.add(np.unravel_index(bins.ids, self.grid.shape), np.c_[list(self.grid.first)])
        corner = nodes.min(axis=1) // parts
        nodes -= parts * corner[:, None]
        values = np.zeros(nodes.max(axis=1) + 1)
        values[tuple(nodes)] = bins.weights
        for axis in reversed(range(values.ndim)):
            size = 8 * math.ceil((values.shape[axis] // parts + 2 * _PAD + 1) / 8)
            cycles = np.fft.rfftfreq(size)
            gain = np.exp(-2 * np.pi**2 * (widths[axis] ** 2 - SMOOTHING**2) * cycles**2)
            gain = gain * np.exp(-2j * np.pi * _PAD * cycles) / np.sinc(cycles / parts) ** 4
            lines = np.fft.rfft(np.moveaxis(values, axis, -1), size * parts)[..., : len(gain)]
            values = np.moveaxis(np.fft.irfft(lines * gain, size), -1, axis)
        return WeightTable(tuple((corner - _PAD).tolist()), np.ascontiguousarray(values))

    def _table_of_blocks(self, blocks: Blocks) -> WeightTable:
        assert self.rival is not None
        cells = self.rival.points(blocks, FINEST_PRECISION).unpacked()
        assert isinstance(cells, ScatteredPoints)
        bins = spread(Rows(cells.points, cells.weights), self.grid, CUBIC)
        return self._table(bins, self.rival.smoothing(blocks))


def _binning_error(given: PlanInput, refinement: int) -> float:
    constant, order = Spline.error_bound(given.kernel)
    return 2 * constant * given.dimensions * (_CELL[given.dimensions] / refinement) ** order


def _refinement(given: PlanInput, error: float) -> int:
    """The least refinement with which binning adds no more than this error."""
    return math.ceil((_binning_error(given, 1) / error) ** 0.25)


def _finest(given: PlanInput) -> int:
    """The greatest refinement that memory allows, or 0 if the table itself is too large."""
    sides: Floats = (
        (given.high - given.low) / given.bandwidth / _CELL[given.dimensions] + 2 * _PAD + 9
    )
    nodes = math.prod(sides.tolist())
    # Far from zero, a cell must also stay well above the rounding of its nodes.
    rounding = (np.spacing(np.maximum(-given.low, given.high)) / given.bandwidth).max()
    finest = min((_FINE_NODES / nodes) ** (1 / given.dimensions), 1 / max(256 * rounding, 1e-9))
    return int(finest) if nodes <= _TABLE_NODES else 0
