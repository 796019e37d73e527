"""Classifying, clustering and flagging points by a model."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Flags, Floats, Integers
from dkde.common.density.on_axes import OnAxes
from dkde.common.errors import OptionError
from dkde.common.labels import class_key, spelt_as
from dkde.common.limits import NARROW
from dkde.common.models.report import BYTES_PER_VALUE
from dkde.points import as_records
from dkde.queries.base import ModelBase


class Learning(ModelBase):
    """The queries that give each point a label."""

    def predict_proba(self, points: Any, priors: Mapping[Any, float] | None = None) -> Floats:
        """Compute the probability of each class at each point.

        Parameters
        ----------
        points : array_like, frame or path
            m points, in any form that `Model` describes.
        priors : dict, optional
            A prior for every class, on any scale. By default, the classes' shares of the rows.

        Returns
        -------
        ndarray of shape (m, number of classes)
            The columns are in the order of `classes`.

        Examples
        --------
        >>> model.predict_proba([[53, 240]]).round(1)
        array([[0.8, 0.2]])
        """
        if not self.classes:
            raise OptionError("the model has no classes; fit it with a label")
        if priors is not None and not hasattr(priors, "items"):
            raise OptionError("priors are a dict from each class to its prior")
        named = None
        if priors is not None:
            keys = (class_key(value, self._label_count) for value, _ in priors.items())
            spelt = spelt_as(keys, self._classes.densities)
            named = {key: prior for key, (_, prior) in zip(spelt, priors.items(), strict=True)}
        return self._classes.posterior(self._points(points), named)

    def predict(self, points: Any, priors: Mapping[Any, float] | None = None) -> NDArray[Any]:
        """Find the most probable class at each point.

        Parameters
        ----------
        points : array_like, frame or path
            m points, in any form that `Model` describes.
        priors : dict, optional
            A prior for every class, on any scale. By default, the classes' shares of the rows.

        Returns
        -------
        ndarray of shape (m,)

        Examples
        --------
        >>> model.predict([[40, 190], [70, 300]]).tolist()
        ['healthy', 'sick']
        """
        classes = np.fromiter(self.classes, object) if self._label_count > 1 else self.classes
        return np.array(classes)[self.predict_proba(points, priors).argmax(axis=1)]

    def cluster(self, points: Any, algorithm: str = "modes") -> Integers:
        """Assign each point to a cluster.

        Parameters
        ----------
        points : array_like, frame or path
            m points, in any form that `Model` describes.
        algorithm : {"modes", "kittler"}
            With `modes`, the clusters depend only on the model. With `kittler`, they also depend on
            the points that are given.

        Returns
        -------
        ndarray of int, of shape (m,)
            With `modes`, positions in `modes()`. Both number the clusters from the highest peak.

        Examples
        --------
        >>> model.cluster([[40, 190], [70, 300]])
        array([0, 1])
        """
        from dkde.common.clustering.kittler import kittler_labels

        if algorithm not in ("modes", "kittler"):
            raise OptionError(f"unknown algorithm {algorithm!r}; choose modes or kittler")
        rows = self._points(points)
        labels: Integers
        if algorithm == "modes":
            labels = self._modes.label(rows)
        elif isinstance(self.density, OnAxes) or len(self.axes) > NARROW:
            labels = self._modes.kittler_labels(rows)
        else:
            labels = kittler_labels(self.density, self.bandwidth, rows)
        return labels

    def modes(self) -> NDArray[Any]:
        """Find the peak of each cluster, highest first.

        Returns
        -------
        ndarray of shape (clusters, d)
            If a column holds times, records with named fields instead.

        Examples
        --------
        >>> model.predict(model.modes()).tolist()
        ['healthy', 'sick']
        """
        return as_records(self._modes.peaks.copy(), self.axes)

    def outliers(self, points: Any, share: float = 0.01, own_rows: bool = False) -> Flags:
        """Flag the points where the density is lower than at all but a share of the rows.

        Each row is scored without its own kernel. The first call takes longer, as it scores the
        rows that the model stands for.

        Parameters
        ----------
        points : array_like, frame or path
            m points, in any form that `Model` describes.
        share : float
            The share of ordinary rows to flag, above 0 and below 1.
        own_rows : bool
            Whether the points are rows that the model was fitted to: all of them, or any part.

        Returns
        -------
        ndarray of bool, of shape (m,)

        Raises
        ------
        OptionError
            For a conditional, and for the own rows of a private or `spectral` model.

        Examples
        --------
        >>> model.outliers([[50, 240], [20, 450]])
        array([False,  True])
        """
        if not (isinstance(share, float | np.floating) and 0 < share < 1):
            raise OptionError("the share of outliers is a number above 0 and below 1, such as 0.01")
        if self._is_conditional:
            raise OptionError(
                "a conditional has no rows to set a threshold by; "
                "ask the whole model or a marginal for outliers"
            )
        return self._detector.outliers(self._points(points), float(share), own_rows)

    @cached_property
    def _modes(self) -> Any:
        from dkde.common.clustering.modes import find_modes
        from dkde.common.clustering.on_axes import ClustersOnAxes
        from dkde.common.clustering.projection import ProjectedClusters

        rows, report = self.n, self.report
        if report.method == "sample":
            rows = min(rows, report.payload_bytes // (BYTES_PER_VALUE * len(self.record.columns)))
        if len(self.axes) > NARROW:
            return ProjectedClusters(self._on_axes, rows, self.record.options.adjust)
        if isinstance(self.density, OnAxes):
            return ClustersOnAxes(self.density, self.bandwidth, rows)
        return find_modes(self.density, self.bandwidth, rows)

    @cached_property
    def _detector(self) -> Any:
        from dkde.common.outliers.detector import Detector

        return Detector(self._source, self._class_infos, self._positions, self.density)
