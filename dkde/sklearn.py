"""Estimators for scikit-learn's pipelines and searches. They need the extra `sklearn`."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkde.common.arrays import Floats
from dkde.common.columns import column_key
from dkde.common.density.kernels import kernel_named
from dkde.common.errors import DataError, Error, OptionError
from dkde.common.tables.shard import MOST_COUNTED
from dkde.fitting import fit
from dkde.model import Model

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as missing:
    raise Error("estimators need scikit-learn; install dkde with its extra `sklearn`") from missing

# scikit-learn's name for each kernel that dkde has too.
_KERNELS = {"gaussian": "gaussian", "tophat": "uniform", "epanechnikov": "epanechnikov"}


class _KernelEstimator(BaseEstimator):  # type: ignore[misc]
    """Fits `model_` to rows, with the parameters' meanings in scikit-learn."""

    bandwidth: float | str
    kernel: str
    tolerance: float | None

    def _fit(self, rows: Floats, weights: Floats | None, **options: Any) -> Model:
        if self.kernel not in _KERNELS:
            raise OptionError(f"kernel must be one of {', '.join(_KERNELS)}, not {self.kernel!r}")
        kernel = kernel_named(_KERNELS[self.kernel])
        if not kernel.is_gaussian and rows.shape[1] > 1:
            raise OptionError(
                f"scikit-learn's {self.kernel} kernel is round in several columns, but dkde's is a "
                "product; use the gaussian kernel, or dkde.fit"
            )
        if weights is not None:
            # In scikit-learn a whole weight stands for that many copies of its row.
            are_counts = (weights == np.rint(weights)).all() and weights.sum() <= MOST_COUNTED
            options["counts" if are_counts else "weights"] = weights
        if (width := self._width(rows)) is None:
            options["bandwidth"] = self.bandwidth
        else:
            # scikit-learn measures a compact kernel by its radius, and dkde by its deviation.
            options["bandwidth"] = width if kernel.is_gaussian else width / kernel.radius
            options["method"] = None if self.tolerance else "exact"
        names = self._names()
        return fit(
            [dict(zip(names, rows.T, strict=True))],
            names,
            kernel=kernel.name,
            tolerance=self.tolerance,
            **options,
        )

    def _width(self, rows: Floats) -> float | None:
        """The bandwidth as scikit-learn has it, or None if one of dkde's rules is to choose."""
        count, columns = rows.shape
        if isinstance(self.bandwidth, Real):
            return float(self.bandwidth)
        if not isinstance(self.bandwidth, str):
            raise OptionError("bandwidth must be a number, or the name of a rule")
        if self.bandwidth in ("scott", "silverman"):
            factor = 1 if self.bandwidth == "scott" else (columns + 2) / 4
            return float((factor * count) ** (-1 / (columns + 4)))
        # Equal rows give a rule nothing to go by, so scikit-learn's default stands in.
        return 1.0 if self.bandwidth == "auto" and (rows == rows[0]).all() else None

    def _names(self) -> list[str]:
        """The features' names, if dkde can tell them apart."""
        names = list(getattr(self, "feature_names_in_", ()))
        if len({column_key(name) for name in names if name.strip()}) == self.n_features_in_:
            return names
        return [f"x{position}" for position in range(self.n_features_in_)]

    def _points(self, points: Any) -> Floats:
        check_is_fitted(self)
        return validate_data(self, points, dtype=np.float64, reset=False)


class KernelDensity(DensityMixin, _KernelEstimator):  # type: ignore[misc]
    """A replacement for `sklearn.neighbors.KernelDensity`, whose default chooses the smoothing.

    Parameters
    ----------
    bandwidth : float or str
        A number, `scott` or `silverman` means what it does in scikit-learn, and gives the same
        results. `auto`, `normal`, `nrd0` and `sj` are the rules of `dkde.fit`.
    kernel : {"gaussian", "tophat", "epanechnikov"}
        The last two need a single column.
    tolerance : float, optional
        As for `dkde.fit`. Without it, scikit-learn's bandwidths give exact sums. With it, many
        rows and many points are far faster.
    metric : {"euclidean"}
        There is no other.
    metric_params : None
        That metric has no parameters.
    algorithm, atol, rtol, breadth_first, leaf_size
        They tune scikit-learn's trees, and have no effect here.

    Attributes
    ----------
    model_ : Model
        The density, with all of dkde's queries.
    bandwidth_ : float or ndarray
        The number, or the typical width that one of dkde's rules chose for each column.

    Examples
    --------
    >>> from dkde.sklearn import KernelDensity
    >>> KernelDensity(bandwidth=0.5).fit([[0.0], [1.0]]).score_samples([[0.5]]).round(4)
    array([-0.7258])
    """

    def __init__(
        self,
        *,
        bandwidth: float | str = "auto",
        kernel: str = "gaussian",
        tolerance: float | None = None,
        metric: str = "euclidean",
        algorithm: str = "auto",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.bandwidth, self.kernel, self.tolerance = bandwidth, kernel, tolerance
        self.metric, self.algorithm, self.atol, self.rtol = metric, algorithm, atol, rtol
        self.breadth_first, self.leaf_size = breadth_first, leaf_size
        self.metric_params = metric_params

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the density to the rows `X`, of shape (n, d). `y` is ignored."""
        if self.metric not in ("euclidean", "l2"):
            raise OptionError(f"dkde has only the euclidean metric, not {self.metric!r}")
        if self.metric_params:
            raise OptionError("the euclidean metric takes no metric_params")
        rows = validate_data(self, X, dtype=np.float64)
        weights = _checked(sample_weight, rows)
        self.model_ = self._fit(rows, weights)
        width = self._width(rows)
        self.bandwidth_ = width or self.model_.bandwidth
        is_plain = width and self.kernel == "gaussian" and not self.tolerance
        self._rows = (rows.copy(), weights) if is_plain else None
        return self

    def score_samples(self, X: Any) -> Floats:
        """The logarithm of the density at each row of `X`."""
        points = self._points(X)
        return self.model_.logpdf(points)

    def score(self, X: Any, y: Any = None) -> float:
        """The total log-likelihood of the rows `X`. `y` is ignored."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Floats:
        """Draw (n_samples, d) points. Exact Gaussian sums give scikit-learn's draws for a seed."""
        check_is_fitted(self)
        generator = check_random_state(random_state)
        if self._rows is None:
            draws = self.model_.sample(n_samples, generator.randint(2**31))
            return draws.reshape(n_samples, self.n_features_in_)
        (rows, weights), shares = self._rows, generator.uniform(size=n_samples)
        ends = np.cumsum(np.ones(len(rows)) if weights is None else weights)
        return generator.normal(rows[ends.searchsorted(shares * ends[-1])], self.bandwidth_)


class KernelClassifier(ClassifierMixin, _KernelEstimator):  # type: ignore[misc]
    """Bayes's rule, with a kernel density for each class.

    Parameters
    ----------
    bandwidth, kernel, tolerance
        As for `KernelDensity`.
    priors : array_like, optional
        One for each class in `classes_`, on any scale. By default, the classes' shares of the rows.

    Attributes
    ----------
    classes_ : ndarray
        The classes, in the order of the probabilities.
    model_ : Model
        The densities. Each of its classes is a position in `classes_`.

    Examples
    --------
    >>> from dkde.sklearn import KernelClassifier
    >>> classifier = KernelClassifier().fit(east[["age", "chol"]], east["diagnosis"])
    >>> classifier.predict(west[["age", "chol"]]).shape
    (400,)
    """

    def __init__(
        self,
        *,
        bandwidth: float | str = "auto",
        kernel: str = "gaussian",
        tolerance: float | None = None,
        priors: Any = None,
    ) -> None:
        self.bandwidth, self.kernel, self.tolerance = bandwidth, kernel, tolerance
        self.priors = priors

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a density to the rows of `X` in each class of `y`."""
        rows, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, positions = np.unique(y, return_inverse=True)
        if self.priors is not None and np.shape(self.priors) != self.classes_.shape:
            raise OptionError(f"priors needs a number for each of the {len(self.classes_)} classes")
        self.model_ = self._fit(rows, _checked(sample_weight, rows), label=positions)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, as (m, number of classes)."""
        points = self._points(X)
        # A class whose rows all weigh nothing is not in the model.
        fitted = self.model_.classes
        priors = None if self.priors is None else {k: np.asarray(self.priors)[k] for k in fitted}
        probabilities = np.zeros((len(points), len(self.classes_)))
        probabilities[:, fitted] = self.model_.predict_proba(points, priors)
        return probabilities

    @np.errstate(divide="ignore")
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithms of those probabilities. One below about −700 is −∞."""
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row of `X`."""
        positions = self.predict_proba(X).argmax(axis=1)
        return self.classes_[positions]


def _checked(sample_weight: Any, rows: Floats) -> Floats | None:
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(len(rows), sample_weight)
    weights = check_array(sample_weight, dtype=np.float64, ensure_2d=False, copy=True)
    check_consistent_length(rows, weights)
    if weights.ndim != 1 or weights.min() < 0 or not weights.any():
        raise DataError("sample_weight needs one weight for each row: none negative, not all zero")
    return weights
