"""Curves, moments and information of a model."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from dkde import curves
from dkde.common.arrays import Floats
from dkde.common.declarations import require
from dkde.common.density import expectations
from dkde.frames import Frame
from dkde.points import as_records
from dkde.queries.distribution import Distribution


class Measures(Distribution):
    """Summaries of the density, and of one column along another."""

    def curve(
        self, column: str | Sequence[str], along: str, at: Any, p: Any = None
    ) -> NDArray[Any]:
        """Compute the centiles or the mean of one column, or the classes' shares, along another.

        Where too few rows lie near a value, its results are NaN and a warning is logged.

        Parameters
        ----------
        column : str or sequence of str
            A column, or the label. With several labels, all of them.
        along : str
            The column that is given. Any others are integrated over.
        at : array_like
            m values of `along`.
        p : float or array_like, optional
            Probabilities, above 0 and below 1.

        Returns
        -------
        ndarray
            Quantiles as (m, len(p)), or without `p` means as (m,). For the label, probabilities
            as (m, number of classes), in the order of `classes`.

        Examples
        --------
        >>> model.curve("chol", along="age", at=[45, 65], p=[0.05, 0.5, 0.95]).shape
        (2, 3)
        >>> model.curve("diagnosis", along="age", at=[40, 70]).round()
        array([[1., 0.],
               [0., 1.]])
        """
        return curves.curve(self, column, along, at, p)

    def curve_frame(
        self, column: str | Sequence[str], along: str, at: Any = None, p: Any = None
    ) -> Frame:
        """Compute `curve`, with a heading for each of its columns.

        Parameters
        ----------
        column : str or sequence of str
            A column, or the label. With several labels, all of them.
        along : str
            The column that is given.
        at : array_like, optional
            Values of `along`. By default up to 101, over the middle 98% of its mass.
        p : float or array_like, optional
            Probabilities, above 0 and below 1.

        Returns
        -------
        Frame

        Examples
        --------
        >>> list(model.curve_frame("chol", along="age", p=[0.025, 0.5]))
        ['age', 'q2.5', 'q50']
        """
        return curves.curve_frame(self, column, along, at, p)

    def mean(self) -> NDArray[Any]:
        """Compute the mean of the draws of `sample`. On a circle it is their mean direction.

        Returns
        -------
        ndarray of shape (d,)
            If a column holds times, a record with named fields instead.

        Examples
        --------
        >>> model.mean().round()
        array([ 53., 231.])
        """
        return as_records(expectations.mean(self._on_axes)[None], self.axes)[0]

    def covariance(self) -> Floats:
        """Compute the covariance of the draws of `sample`.

        Times are measured in days. On a circle, a deviation is the shorter arc from the mean.

        Returns
        -------
        ndarray of shape (d, d)

        Examples
        --------
        >>> np.sqrt(model.covariance().diagonal()).round(-1)
        array([10., 50.])
        """
        return expectations.covariance(self._on_axes)

    def entropy(self) -> float:
        """Compute the differential entropy in nats, in the columns' own units.

        A rounded value counts as spread over its grain. A spike in a column without a grain
        counts by its probability.

        Returns
        -------
        float

        Examples
        --------
        >>> round(model.entropy())
        8
        """
        from dkde.common.density.information import entropy

        return entropy(self._on_axes)

    def mutual_information(self, first: str, second: str) -> float:
        """Compute the mutual information of two columns, in nats. It is 0 if they are independent.

        Parameters
        ----------
        first : str
            A column.
        second : str
            Another column.

        Returns
        -------
        float

        Examples
        --------
        >>> model.mutual_information("age", "chol") > 0.2
        True
        """
        from dkde.common.density.information import mutual_information

        axes = sorted({self._position(first), self._position(second)})
        require(len(axes) == 2, "mutual information needs two different columns")
        return mutual_information(self._on_axes, axes)
