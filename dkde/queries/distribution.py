"""A model's density, probabilities, quantiles, grids and draws."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkde import draws
from dkde.common import limits
from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.declarations import by_column
from dkde.common.density import levels, quantiles
from dkde.common.density.on_axes import OnAxes
from dkde.common.density.outline import default_nodes
from dkde.common.errors import LimitError, OptionError
from dkde.frames import Frame, frame_of
from dkde.points import as_records, as_shares
from dkde.queries.base import ModelBase, side_of_box
from dkde.views import Ranges

# The exponential of more than this, or of less than its negative, is not a normal float.
_LARGEST_LOG = 708.0


class Distribution(ModelBase):
    """The queries that any probability distribution answers."""

    def pdf(self, points: Any) -> Floats:
        """Evaluate the density.

        Parameters
        ----------
        points : array_like, frame or path
            m points, in any form that `Model` describes.

        Returns
        -------
        ndarray of shape (m,)

        Examples
        --------
        >>> model.pdf([[50, 240], [70, 300]]).round(5)
        array([0.00011, 0.00022])
        """
        return self.density.pdf(self._points(points))

    def logpdf(self, points: Any) -> Floats:
        """Evaluate the natural logarithm of the density.

        With the Gaussian kernel it stays finite far from the data, where `pdf` underflows to zero.

        Parameters
        ----------
        points : array_like, frame or path
            m points, in any form that `Model` describes.

        Returns
        -------
        ndarray of shape (m,)

        Examples
        --------
        >>> model.logpdf([[50, 240], [70, 300]]).round(1)
        array([-9.1, -8.4])
        """
        return self.density.logpdf(self._points(points))

    def cdf(self, points: Any) -> Floats:
        """Compute the probability of being at or below each point on every axis.

        Parameters
        ----------
        points : array_like, frame or path
            m points, in any form that `Model` describes.

        Returns
        -------
        ndarray of shape (m,)

        Examples
        --------
        >>> model.cdf([[50, 240], [70, 300]]).round(2)
        array([0.47, 0.86])
        """
        return self.density.cdf(self._points(points))

    def probability(self, box: Ranges) -> float:
        """Compute the probability of a box.

        Parameters
        ----------
        box : dict
            The ends `(low, high)` for some of the columns. Both are included, and None leaves an
            end open. On a circle, `(350, 10)` passes through 0.

        Returns
        -------
        float

        Examples
        --------
        >>> round(model.probability({"age": (40, 60), "chol": (240, None)}), 2)
        0.1
        """
        corners = np.full((2, len(self.axes)), [[-np.inf], [np.inf]])
        for name, given in by_column(box, self.columns).items():
            position = self._position(name)
            corners[:, position] = side_of_box(self.axes[position], given)
        return self.density.probability(*corners)

    def quantile(self, p: Any) -> Any:
        """Compute quantiles of a model of one column.

        They are those of the smoothed density. Where the column has a grain, they are values that
        it can hold.

        Parameters
        ----------
        p : float or array_like
            Probabilities, from 0 to 1.

        Returns
        -------
        scalar or ndarray
            In the shape of `p`. A column of times gives times.

        Examples
        --------
        >>> model.marginal("age").quantile([0.05, 0.5, 0.95]).round()
        array([37., 50., 71.])
        """
        if len(self.axes) > 1:
            raise OptionError("a quantile needs one column; take a marginal first")
        density, shares = self.density, as_shares(p)
        if isinstance(density, OnAxes):
            values = density.quantile(shares)
        else:
            values = quantiles.quantile(density, shares)
        return self.axes[0].values(values).reshape(np.shape(p))[()]

    def level(self, share: Any, log: bool = False) -> Any:
        """Find the density whose contour encloses a share of the mass.

        Parameters
        ----------
        share : float or array_like
            Shares of the mass, from 0 to 1.
        log : bool
            Give its logarithm, to compare with `logpdf`. In hundreds of columns a float may be
            unable to hold the density itself, and then only this is answered.

        Returns
        -------
        float or ndarray
            In the shape of `share`.

        Examples
        --------
        >>> model.pdf([[50, 240], [20, 450]]) > model.level(0.95)  # is it within the contour?
        array([ True, False])
        """
        density, shares = self.density, as_shares(share)
        if isinstance(density, OnAxes):
            logs = density.log_level(shares)
        else:
            logs = levels.log_level(density, shares)
        logs = np.where(shares < 1, logs, -np.inf).reshape(np.shape(share))
        if log:
            return logs[()]
        if (beyond := logs[np.isfinite(logs) & (np.abs(logs) > _LARGEST_LOG)]).size:
            raise OptionError(
                f"the level is exp({beyond[0]:.1f}), which a float cannot hold; "
                "ask for its logarithm with log=True or --log-density, and compare with logpdf"
            )
        return np.exp(logs)[()]

    def grid(
        self, size: int | Sequence[int] = 256, range: Ranges | None = None
    ) -> tuple[list[NDArray[Any]], Floats]:
        """Evaluate the density on a grid.

        An axis that has a `range` is evenly spaced. Any other covers nearly all of the mass, and is
        evenly spaced on the column's scale, with more nodes where a narrow peak needs them. After a
        fit with a fixed bandwidth or a named rule, it covers every row and is evenly spaced.

        Parameters
        ----------
        size : int or sequence of int
            The number of nodes on every axis, or on each.
        range : dict, optional
            The ends `(low, high)` of the axes of some columns. None keeps an end at its default.

        Returns
        -------
        axes : list of ndarray
            The nodes' positions on each axis.
        density : ndarray
            The density at each combination of positions, with one dimension for each column.

        Examples
        --------
        >>> (age, chol), density = model.grid([3, 100], range={"age": (40, 60)})
        >>> age, density.shape
        (array([40., 50., 60.]), (3, 100))
        """
        sizes = np.ravel(size).tolist()
        if len(sizes) == 1:
            sizes *= len(self.axes)
        if len(sizes) != len(self.axes) or not all(isinstance(n, int) and n > 1 for n in sizes):
            raise OptionError("a grid's size is a whole number above 1, or one for each column")
        if 2 ** len(sizes) > limits.GRID_NODES:
            raise LimitError(
                f"a grid of {len(sizes):,} columns has too many nodes; take a marginal of a few"
            )
        nodes = math.prod(map(float, sizes))
        limits.require("grid nodes", nodes, limits.GRID_NODES, "ask for fewer, or for a marginal")
        axes = self._nodes(sizes, range or {})
        return list(map(Axis.values, self.axes, axes)), self.density.on_grid(axes)

    def grid_frame(self, size: int | Sequence[int] = 256, range: Ranges | None = None) -> Frame:
        """Evaluate the density, and that of each class, on the nodes of `grid`.

        Parameters
        ----------
        size : int or sequence of int
            The number of nodes on every axis, or on each.
        range : dict, optional
            The ends `(low, high)` of the axes of some columns. None keeps an end at its default.

        Returns
        -------
        Frame
            A row for each node. Each class's density has a mass of 1.

        Examples
        --------
        >>> list(model.grid_frame(50))
        ['age', 'chol', 'density', 'density_healthy', 'density_sick']
        """
        axes, density = self.grid(size, range)
        columns = list(zip(self.columns, np.meshgrid(*axes, indexing="ij"), strict=True))
        columns.append(("density", density))
        if self.classes:
            nodes = list(map(Axis.parse_array, self.axes, axes))
            for label, own in self._classes.densities.items():
                columns.append((f"density_{label}", own.on_grid(nodes)))
        return frame_of((heading, array.ravel()) for heading, array in columns)

    def sample(self, count: int, seed: int | np.random.Generator | None = None) -> NDArray[Any]:
        """Draw random points from the density. For stand-ins for the rows, see `sample_frame`.

        Parameters
        ----------
        count : int
            The number of draws.
        seed : int or numpy.random.Generator, optional
            Makes the draws repeatable.

        Returns
        -------
        ndarray of shape (count, d)
            If a column holds times, `count` records with named fields instead.

        Examples
        --------
        >>> model.sample(1000, seed=0).shape
        (1000, 2)
        """
        generator = draws.checked_generator(count, len(self.axes), seed)
        return as_records(self.density.sample(int(count), generator), self.axes)

    def sample_frame(self, count: int, seed: int | np.random.Generator | None = None) -> Frame:
        """Draw rows that can stand in for the data, with their names and their label.

        Where the model has the rows' means and covariance, the draws are corrected towards them.
        They are not anonymous unless the model is private.

        Parameters
        ----------
        count : int
            The number of draws.
        seed : int or numpy.random.Generator, optional
            Makes the draws repeatable.

        Returns
        -------
        Frame
            The columns, and then each label.

        Examples
        --------
        >>> list(model.sample_frame(1000, seed=0))
        ['age', 'chol', 'diagnosis']
        """
        return draws.sample_frame(self, count, seed)

    def _nodes(self, sizes: Sequence[int], ranges: Ranges) -> list[Floats]:
        """The axes of a grid."""
        if self.record.is_plain:
            low, high = self.box(ranges, self.density.extent())
            return [np.linspace(low[a], high[a], size) for a, size in enumerate(sizes)]
        density = self._on_axes
        axes = [default_nodes(density, a, size) for a, size in enumerate(sizes)]
        low, high = self.box(ranges, np.transpose([nodes[[0, -1]] for nodes in axes]))
        for a in map(self._position, by_column(ranges, self.columns)):
            axes[a] = np.linspace(low[a], high[a], sizes[a])
        return axes
