"""One stratum of one class, seen as the rows that its weighted points stand for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from dkde.common.arrays import Floats
from dkde.common.density.density import Density
from dkde.common.density.kernels import GAUSSIAN
from dkde.common.models.coordinates import on_scales
from dkde.common.models.weighted_points import GridPoints, ScatteredPoints
from dkde.common.placement import Placement, Shrinkage

# Rows that were shrunk by a smaller factor cannot be told apart on a grid.
_LEAST_FACTOR = 0.3
# A row's weight lies on grid nodes that are at most this many cells apart on each axis.
_ROW_CELLS = 3.001
# In bandwidths, how far rounding may have moved a scattered point.
_ROUNDING = 0.25
_WIDEST_CELL = 4.0


@dataclass(frozen=True)
class Part:
    """Gaussian kernels, in standard coordinates: those in which each is a standard normal."""

    stratum: int
    sources: Floats  # (d, n), the kernels' centres
    weights: Floats  # (n,), in average rows of the class
    row_share: float  # of the whole density's mass, that such a row has
    centre: Floats  # (d,), the origin, on the axes' scales
    root: Floats  # (d, d), from standard coordinates to the scales
    factors: Floats  # of the shrinkage: (d,), or (d, d) in a wide table
    blur: float  # the variance that a grid has added to each source
    cell: Floats  # (d, all the columns): on the scales, the edges of a coarse lattice's cell
    radius: float  # within which lie the sources that stand for one row
    is_correlated: bool
    density: Density  # on the scales, unfolded

    @classmethod
    def of(
        cls,
        stratum: int,
        points: ScatteredPoints | GridPoints,
        placement: Placement,
        axes: Sequence[int],
        row_weight: float,
        row_share: float,
    ) -> Self:
        """The marginal on some axes. `row_weight` is on the scale of the points' weights."""
        sides = np.zeros(len(points.bandwidth))
        if isinstance(points, GridPoints):
            places, weights = points.grid.locate(points.bins.ids), points.bins.weights
            cells = np.array(points.grid.cell) / points.bandwidth
            radius = _ROW_CELLS * math.sqrt(len(axes)) * cells.max()
            blur = max(np.mean((placement.bandwidth / points.bandwidth) ** 2) - 1, 0)
        else:
            # In one order, however the rows were divided among sites.
            places, codes = np.unique(points.points, axis=0, return_inverse=True)
            weights, blur = np.bincount(codes.ravel(), points.weights).astype(np.float64), 0
            # Kernels were narrowed on the axes where a budget rounded the rows coarsely.
            for a in np.flatnonzero(points.bandwidth < placement.bandwidth):
                steps = np.diff(np.unique(places[:, a])) / points.bandwidth[a]
                sides[a] = steps.min(initial=_WIDEST_CELL)
            radius = max(np.linalg.norm(sides), _ROUNDING)
        root = np.diag(points.bandwidth)
        if whitening := placement.whitening:
            places, root = whitening.centre + places @ whitening.lower.T, whitening.lower @ root
        if shrinkage := placement.shrinkage:
            centre, factors = shrinkage.centre, shrinkage.factors
        else:
            centre = whitening.centre if whitening else places[len(places) // 2]
            factors = np.ones(len(centre))

        density = on_scales(points.density(GAUSSIAN), placement)
        axes = [*axes]
        kept = weights > 0
        cell = root[axes] * sides
        if axes != list(range(len(centre))):
            # Such a kernel's place depends on the row's other columns too, so it does not show it.
            factors = (factors if factors.ndim == 1 else np.zeros(len(centre)))[axes]
            density = density.marginal(axes)
            root = np.linalg.cholesky(root[axes] @ root[axes].T).astype(np.float64)
        return cls(
            stratum,
            np.linalg.inv(root) @ (places[kept] - centre)[:, axes].T,
            weights[kept].astype(np.float64) / row_weight,
            row_share,
            centre[axes],
            root,
            factors,
            float(blur),
            cell,
            float(radius),
            whitening is not None,
            density,
        )

    @cached_property
    def rows(self) -> float:
        """How many rows the part holds."""
        return float(self.weights.sum())

    @cached_property
    def shows_rows(self) -> bool:
        """False if the rows were drawn so close together that they cannot be told apart."""
        return bool(self.factors.max() > (_LEAST_FACTOR if self.blur else 0.01))

    @cached_property
    def log_peak(self) -> float:
        """The log of what one row adds to the density at its kernel's centre."""
        return float(np.log(GAUSSIAN.peak / self.root.diagonal()).sum() + np.log(self.row_share))

    def standard(self, places: Floats) -> Floats:
        """Places on the scales, in standard coordinates."""
        return (places - self.centre) @ self._inverse_root.T

    def homes(self, places: Floats) -> Floats:
        """Where the kernels of rows at these places lie, in standard coordinates."""
        return self.standard(Shrinkage(self.centre, self.factors).apply(places))

    @cached_property
    def _inverse_root(self) -> Floats:
        return np.linalg.inv(self.root).astype(np.float64)

    def places_of_rows(self, chosen: Floats, rng: np.random.Generator) -> Floats:
        """Where on the scales the rows behind some sources, (d, m), lay.

        Rows that cannot be told apart are drawn from the kernels.
        """
        if not self.shows_rows:
            return self.centre + (self.root @ (chosen + rng.standard_normal(chosen.shape))).T
        if self.factors.ndim == 2:
            return self.centre + np.linalg.solve(self.factors, self.root @ chosen).T
        # Dividing by the factors alone would magnify the grid's blur, and widen the tails.
        squares = self.factors**2
        divisors = np.sqrt(np.maximum(squares + self.blur * (1 - squares), 1e-12))
        within = self.cell @ rng.uniform(-0.5, 0.5, (self.cell.shape[1], chosen.shape[1]))
        return self.centre + (self.root @ chosen + within).T / divisors

    def log_gain_from_walls(self, places: Floats, walls: Floats) -> Floats:
        """Nearly what reflection adds: one over the mass of a kernel that is within the walls."""
        walled = np.isfinite(walls).any(axis=0)
        widths = np.linalg.norm(self.root, axis=1)[walled]
        below, above = ndtr((walls[:, None, walled] - places[:, walled]) / widths)
        return -np.log(np.maximum(above - below, 1e-9)).sum(axis=1)


def squared_lengths(offsets: Floats) -> Floats:
    """Of each of (m, d) vectors. A plain sum along such short rows is slow."""
    return np.einsum("ij,ij->i", offsets, offsets)
