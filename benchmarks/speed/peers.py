"""The Python API against other estimators."""

from collections.abc import Iterator
from functools import partial

import mlpack
import numpy as np
from KDEpy import FFTKDE
from scipy.ndimage import map_coordinates
from scipy.stats import gaussian_kde
from sklearn.neighbors import KernelDensity

import dkde
from dkde.common.arrays import Floats
from tests.support.data import flights, mixture

from .many_columns import matrix_products, normal_bandwidth
from .timing import Result, accurate, error, faster, race, seconds, within

_KDEPY_KERNELS = {"gaussian": "gaussian", "epanechnikov": "epa", "uniform": "box"}


def fits() -> Iterator[Result]:
    """A fit and a grid, against KDEpy."""
    for d, size, target in ((2, 512, 10), (1, 1024, 3)):
        rows = mixture(10**7, d)
        times = race(partial(_our_grid, rows, size), partial(kdepy_grid, rows, size))
        yield faster(f"Fit and grid, 10⁷ rows, {d}-D, against KDEpy", *times, target)
        ours, theirs = _grid_errors(rows, size)
        yield accurate(ours, 1e-4, theirs)

    rows = flights()[["dep_delay", "arr_delay"]].dropna().to_numpy()
    times = race(partial(_our_grid, rows, 512), partial(kdepy_grid, rows, 512))
    yield faster("Fit and grid, flight delays, against KDEpy", *times, 2)
    ours, theirs = _grid_errors(rows, 512)
    yield accurate(ours, theirs / 10, theirs)

    rows = mixture(1000, 2)
    times = race(partial(_our_grid, rows, 512), partial(kdepy_grid, rows, 512))
    yield within("Fit and grid, 1,000 rows, 2-D, against KDEpy", *times, 3)


def small_fits() -> Iterator[Result]:
    """Fits of so few rows that Python's overhead takes most of the time."""
    for count in (1000, 10_000, 100_000):
        rows = mixture(count, 1)
        times = race(partial(_our_grid, rows, 1024), partial(kdepy_grid, rows, 1024), patience=1)
        yield within(f"Fit and grid, {count:,} rows, 1-D, against KDEpy", *times, 1)
    values = mixture(100, 1)[:, 0]
    times = race(
        lambda: dkde.fit(values, bandwidth="normal").pdf(values),
        lambda: gaussian_kde(values, "silverman")(values),
        patience=1,
    )
    yield within("Fit and pdf, 100 rows, against scipy's gaussian_kde", *times, 2)


def compact_kernels() -> Iterator[Result]:
    """The kernels with a kink or a jump, on 10⁶ 2-D rows, as they are and rounded to ties."""
    smooth = mixture(10**6, 2)
    for kernel in ("epanechnikov", "uniform"):
        for kind, rows in (("smooth", smooth), ("tied", np.round(smooth, 1))):
            jobs = (partial(grid, rows, 512, kernel) for grid in (_our_grid, kdepy_grid))
            yield faster(f"Fit and grid, {kernel}, {kind} rows, against KDEpy", *race(*jobs), 2)
            yield accurate(_compact_error(rows, kernel), 1e-2)


def queries() -> Iterator[Result]:
    """10⁶ scattered points: pdf against interpolating a grid, and the other queries against pdf."""
    for d in (2, 1):
        rows = mixture(10**7, d)
        model = dkde.fit(rows, bandwidth="normal")
        points = np.random.default_rng(1).uniform(rows.min(axis=0), rows.max(axis=0), (10**6, d))
        if d == 2:
            yield from _against_interpolation(model, rows, points)
        jobs = {
            "logpdf": partial(model.logpdf, points),
            "cdf": partial(model.cdf, points),
            "sample": partial(model.sample, len(points)),
        }
        for kernel in ("epanechnikov", "biweight", "triweight"):
            jobs[f"{kernel} pdf"] = partial(
                dkde.fit(rows, kernel=kernel, bandwidth="normal").pdf, points
            )
        for name, job in jobs.items():
            times = race(job, partial(model.pdf, points), patience=1)
            yield within(f"{name}, {d}-D, against the Gaussian pdf", *times, 5)

        labels = rows[:, 0] + np.random.default_rng(2).normal(size=len(rows)) > rows[:, 0].mean()
        two = dkde.fit(np.column_stack((rows, labels)), label=f"x{d}", bandwidth="normal")
        both, pdf = race(partial(two.predict_proba, points), partial(model.pdf, points), patience=1)
        yield within(f"predict_proba for each class, {d}-D, against it", both / 2, pdf, 5)
        if d == 2:
            times = race(partial(model.cluster, rows[: 10**6]), partial(model.pdf, rows[: 10**6]))
            yield within("cluster, 2-D, against it", *times, 20)


def exact_sums() -> Iterator[Result]:
    """10⁵ rows × 2,000 points."""

    def ours(rows: Floats, points: Floats) -> Floats:
        return dkde.fit(rows, method="exact", bandwidth="normal").pdf(points)

    rows, points = np.split(mixture(102_000, 2), [10**5])
    times = race(partial(ours, rows, points), lambda: gaussian_kde(rows.T, "silverman")(points.T))
    yield faster("Exact sums, 2-D, against scipy's gaussian_kde", *times, 20)
    rows, points = np.split(mixture(102_000, 8), [10**5])
    # BLAS's threads spin for a while after a product, which would take a core from the next job.
    times = race(partial(ours, rows, points), partial(matrix_products, rows, points), pause=0.2)
    yield faster("Exact sums, 8-D, against blocked matrix products", *times, 2)
    yield accurate(error(ours(rows, points), matrix_products(rows, points)), 1e-10)


def many_dimensions() -> Iterator[Result]:
    """A fit and 10⁴ queries on 10⁶ rows, against the fastest peer that is allowed our error."""
    for d in (4, 8):
        rows, points = np.split(mixture(10**6 + 10**4, d), [10**6])
        exact = dkde.fit(rows, method="exact", bandwidth="normal").pdf(points[:1000])
        ours = error(dkde.fit(rows, bandwidth="normal").pdf(points)[:1000], exact)
        (time,) = race(
            lambda rows=rows, points=points: dkde.fit(rows, bandwidth="normal").pdf(points)
        )
        theirs, best, their_error = min(_peer_times(rows, points, exact))
        yield faster(f"Fit and 10⁴ queries, 10⁶ rows, {d}-D, against {best}", time, theirs, 5)
        yield accurate(ours, 1e-2, their_error)


def _our_grid(rows: Floats, size: int, kernel: str = "gaussian") -> tuple[list[Floats], Floats]:
    return dkde.fit(rows, kernel=kernel, bandwidth="normal").grid(size)


def kdepy_grid(rows: Floats, size: int, kernel: str = "gaussian") -> tuple[Floats, Floats]:
    """KDEpy takes one bandwidth, so in 2-D the columns are scaled."""
    h, name = normal_bandwidth(rows), _KDEPY_KERNELS[kernel]
    if len(h) == 1:
        return FFTKDE(name, bw=h[0]).fit(rows).evaluate(size)
    nodes, values = FFTKDE(name, bw=1).fit(rows / h).evaluate(size)
    return nodes * h, values / h.prod()


def _grid_errors(rows: Floats, size: int) -> list[float]:
    """Of dkde's grid and KDEpy's, at the densest nodes and at others drawn by density."""
    exact, errors = dkde.fit(rows, method="exact", bandwidth="normal"), []
    axes, our_values = _our_grid(rows, size)
    our_nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    for nodes, values in ((our_nodes, our_values.ravel()), kdepy_grid(rows, size)):
        drawn = np.random.default_rng(0).choice(len(values), 300, p=values / values.sum())
        chosen = np.r_[drawn, np.argsort(values)[-20:]]
        errors.append(error(values[chosen], exact.pdf(nodes[chosen])))
    return errors


def _compact_error(rows: Floats, kernel: str) -> float:
    """Of dkde's grid, at some of its nodes. The uniform kernel's tolerance is an L1 error.

    KDEpy's compact kernels are round rather than products, so it computes another estimate.
    """
    axes, values = _our_grid(rows, 512, kernel)
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)[::8, ::8].reshape(-1, 2)
    exact = dkde.fit(rows, kernel=kernel, method="exact", bandwidth="normal").pdf(nodes)
    found = values[::8, ::8].ravel()
    if kernel == "uniform":
        return float(np.abs(found - exact).sum() / exact.sum())
    return error(found, exact)


def _against_interpolation(model: dkde.Model, rows: Floats, points: Floats) -> Iterator[Result]:
    axes, values = model.grid(512)
    start, step = np.transpose([(axis[0], axis[1] - axis[0]) for axis in axes])
    indices = np.ascontiguousarray(((points - start) / step).T)
    peer = partial(map_coordinates, values, indices, order=1)
    times = race(partial(model.pdf, points), peer)
    yield faster("pdf at 10⁶ 2-D points, against map_coordinates", *times, 4)
    exact = dkde.fit(rows, method="exact", bandwidth="normal").pdf(points[:2000])
    theirs = error(peer()[:2000], exact)
    yield accurate(error(model.pdf(points)[:2000], exact), theirs / 10, theirs)


def _peer_times(rows: Floats, points: Floats, exact: Floats) -> Iterator[tuple[float, str, float]]:
    """Each peer's time, name and error. It answers a share of the queries, and is extrapolated.

    The trees may err by dkde's whole tolerance, which is far more than dkde does.
    """
    h = normal_bandwidth(rows)
    scaled, queries, allowed = rows / h, points / h, 0.01 * exact.max() * h.prod()
    # mlpack bounds the error of the sum of the kernels, before they are normalised.
    of_sum = allowed * len(rows) * (2 * np.pi) ** (len(h) / 2)

    def with_scipy(count: int) -> Floats:
        return gaussian_kde(rows.T, "silverman")(points[:count].T)

    def with_sklearn(count: int) -> Floats:
        logs = KernelDensity(atol=allowed).fit(scaled).score_samples(queries[:count])
        return np.exp(logs) / h.prod()

    def with_mlpack(count: int) -> Floats:
        reference, query = scaled.copy(), queries[:count].copy()
        found = mlpack.kde(reference=reference, query=query, rel_error=0.0, abs_error=of_sum)
        return found["predictions"] / h.prod()

    for name, peer, share in (
        ("scipy", with_scipy, 100),
        ("scikit-learn", with_sklearn, 500),
        ("mlpack", with_mlpack, 5000),
    ):
        fixed, some = seconds(partial(peer, 1)), seconds(partial(peer, share))
        time = fixed + max(some - fixed, 0) * len(points) / share
        yield time, name, error(peer(100), exact[:100])
