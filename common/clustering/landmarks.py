"""What the clusterings know of a density: draws from it, and coordinates to measure it in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from dkde.common.arrays import Floats, Integers
from dkde.common.density.density import Density
from dkde.common.density.heights import for_ranking
from dkde.common.density.on_axes import OnAxes
from dkde.common.threads import parallel_map, slices

NEIGHBOURS = 16
# The share by which an estimated height may err. It is small beside a valley that counts.
HEIGHT_ERROR = 0.04
# Draws that are enough to compare two frames.
_TRIAL = 1024
# In a tree's leaf, for each axis. With more axes, boxes prune less and are not worth visiting.
_LEAF_PLACES = 10
# Squared distances stay finite within this many bandwidths.
_FAR = 1e100


@dataclass(frozen=True)
class Frame:
    """Coordinates in which the kernel is about round, and one unit wide."""

    centre: Floats
    matrix: Floats
    periods: Floats | None = None  # in the frame, which is then upright; 0 on a line

    @property
    def kernel_height(self) -> float:
        """The mean log density of draws from the kernel, if it is Gaussian."""
        entropy = len(self.centre) / 2 * np.log(2 * np.pi * np.e)
        return float(np.linalg.slogdet(self.matrix).logabsdet - entropy)

    def apply(self, points: Floats) -> Floats:
        """Points in the data's coordinates, as places in the frame."""
        reach = _FAR / np.abs(self.matrix).max(axis=1)
        # Unlike a BLAS product, this gives a point the same bits in any batch.
        places = np.einsum("mi,ij->mj", np.clip(points - self.centre, -reach, reach), self.matrix)
        return self._wrapped(places)

    def tree(self, places: Floats) -> KDTree:
        """An index of places, in which distances go round any circle."""
        return KDTree(self._wrapped(places), _LEAF_PLACES * len(self.centre), boxsize=self.periods)

    def _wrapped(self, places: Floats) -> Floats:
        if self.periods is None:
            return places
        places, circles = places.copy(), self.periods > 0
        # A tiny negative number is rounded up to the period at first.
        places[:, circles] = places[:, circles] % self.periods[circles] % self.periods[circles]
        return places

    def undo(self, places: Floats) -> Floats:
        """Places in the frame, as points in the data's coordinates."""
        return np.einsum("mi,ij->mj", places, self.inverse) + self.centre

    @cached_property
    def inverse(self) -> Floats:
        """The inverse of `matrix`."""
        return np.linalg.inv(self.matrix).astype(np.float64)


@dataclass(frozen=True)
class Landmarks:
    """Seeded draws from a density, highest first."""

    frame: Frame
    places: Floats  # in the frame
    heights: Floats  # log densities

    @classmethod
    def of(cls, density: Density, bandwidth: Floats, count: int = _TRIAL) -> Self:
        """Draw `count` points, and choose the frame that suits them."""
        draws = density.sample(count, np.random.default_rng(0))
        heights = for_ranking(density, draws, HEIGHT_ERROR).logpdf(draws)
        draws, heights = draws[heights > -np.inf], heights[heights > -np.inf]
        trial = slice(None, None, max(1, count // _TRIAL))
        if isinstance(density, OnAxes) and any(axis.period for axis in density.axes):
            periods = np.array([axis.period or 0.0 for axis in density.axes])
            centre = np.where(periods > 0, 0, np.median(draws, axis=0))
            frame = Frame(centre, np.diag(1 / bandwidth), periods / bandwidth)
        else:
            frame = _smoothest_frame(draws[trial], heights[trial], bandwidth)
        order = np.argsort(-heights, kind="stable")
        return cls(frame, frame.apply(draws[order]), heights[order])


def nearest(frame: Frame, places: Floats, count: int) -> tuple[Floats, Integers]:
    """The distances to, and positions of, each place's `count` nearest others."""
    tree, ranks = frame.tree(places), range(2, count + 2)
    found = parallel_map(lambda part: tree.query(places[part], ranks), slices(len(places), 2048))
    distances, positions = map(np.concatenate, zip(*found, strict=True))
    return distances, positions


def _smoothest_frame(draws: Floats, heights: Floats, bandwidth: Floats) -> Frame:
    """The upright or the whitened frame, whichever gives neighbours more similar heights.

    A model does not say here whether its kernel was whitened, so both are tried.
    """
    upright = Frame(np.median(draws, axis=0), np.diag(1 / bandwidth))
    with np.errstate(all="ignore"):
        correlation = np.corrcoef(upright.apply(draws).T)
    if len(bandwidth) == 1 or not np.isfinite(correlation).all():
        return upright
    variances, axes = np.linalg.eigh(correlation)
    root = axes / np.sqrt(np.maximum(variances, 1e-14)) @ axes.T
    leaning = Frame(upright.centre, upright.matrix @ root)

    def roughness(frame: Frame) -> float:
        _, others = nearest(frame, frame.apply(draws), 1)
        return float(np.abs(heights - heights[others[:, 0]]).mean())

    return leaning if roughness(leaning) < 0.8 * roughness(upright) else upright
