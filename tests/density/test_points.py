import numpy as np
import pytest
from numpy.testing import assert_allclose

from dkde.common.density.gridded import GridDensity
from dkde.common.density.kernels import GAUSSIAN, KERNELS
from dkde.common.density.points import PointDensity
from dkde.common.errors import DataError
from support.densities import (
    assert_draws_follow,
    binned,
    in_a_crowd,
    mesh,
    near,
    reference_cdf,
    reference_probability,
    rows_of,
)
from support.reference import reference_logpdf, reference_pdf


def make(form, kernel, dimensions, kind="skewed"):
    """An exact density, its points, and the remaining arguments of the references."""
    h = np.linspace(0.3, 0.5, dimensions)
    (grid, ids, weights), rows = binned(rows_of(kind, 300, dimensions), h / 3)
    if form == "grid":
        return GridDensity(grid, ids, weights, KERNELS[kernel], h, 0), rows, (h, kernel, weights)
    return PointDensity(rows, weights * 1e300, KERNELS[kernel], h), rows, (h, kernel, weights)


@pytest.mark.parametrize("form", ["points", "grid"])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("dimensions", "kind"), [(1, "offset"), (2, "outlier"), (4, "skewed")])
def test_every_query(form, kernel, dimensions, kind):
    density, rows, rest = make(form, kernel, dimensions, kind)
    points = near(rows, 50, 0.4)
    assert_allclose(density.pdf(points), reference_pdf(rows, points, *rest), rtol=1e-10)
    assert_allclose(density.logpdf(points), reference_logpdf(rows, points, *rest), atol=1e-10)
    assert_allclose(density.cdf(points), reference_cdf(rows, points, *rest), atol=1e-12)

    axes = [np.append(points[: 3 + a, a], points[0, a]) for a in range(dimensions)]
    expected = reference_pdf(rows, mesh(axes), *rest).reshape([len(axis) for axis in axes])
    assert_allclose(density.on_grid(axes), expected, atol=1e-12)

    low, high = points[0] - 1, points[0] + 0.5
    low[0] = -np.inf
    expected = reference_probability(rows, low, high, *rest)
    assert density.probability(low, high) == pytest.approx(expected, abs=1e-12)
    assert density.probability(high, low) == 0
    assert density.probability(*density.extent()) > 0.999
    assert_draws_follow(density)


@pytest.mark.parametrize("form", ["points", "grid"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_marginals_and_conditionals(form, kernel):
    density, rows, (h, _, weights) = make(form, kernel, 3)
    points = near(rows, 50, 0.4)
    expected = reference_pdf(rows[:, [2, 0]], points[:, [2, 0]], h[[2, 0]], kernel, weights)
    assert_allclose(density.marginal([2, 0]).pdf(points[:, [2, 0]]), expected, rtol=1e-10)

    points[:, 1] = 1.2
    joint = reference_pdf(rows, points, h, kernel, weights)
    expected = joint / reference_pdf(rows[:, 1], [1.2], h[1], kernel, weights)
    assert_allclose(density.conditional({1: 1.2}).pdf(points[:, [0, 2]]), expected, rtol=1e-10)


@pytest.mark.parametrize("form", ["points", "grid"])
def test_conditionals_far_from_the_data(form):
    density, rows, (h, _, weights) = make(form, "gaussian", 2)
    points = np.column_stack([np.full(9, 500.0), np.linspace(0, 3, 9)])
    joint = reference_logpdf(rows, points, h, weights=weights)
    expected = joint - reference_logpdf(rows[:, 0], [500], h[0], weights=weights)
    assert_allclose(density.conditional({0: 500}).logpdf(points[:, 1:]), expected, atol=1e-8)
    for kernel, value in ("gaussian", np.inf), ("biweight", 500):
        with pytest.raises(DataError, match="zero at the given"):
            make(form, kernel, 2)[0].conditional({0: value})


@pytest.mark.parametrize(("dimensions", "precision"), [(1, 3e-5), (2, 3e-5), (4, 3e-3), (8, 3e-3)])
def test_a_precision_is_held(dimensions, precision):
    rows, h = rows_of("skewed", 5000, dimensions), np.full(dimensions, 0.2)
    density = PointDensity(rows, np.ones(len(rows)), GAUSSIAN, h, precision)
    points = near(rows, 600, 0.3)
    expected = reference_logpdf(rows, points, h)
    assert_allclose(density.logpdf(points), expected, atol=precision)
    actual = in_a_crowd(density.pdf, points, 20_000)
    assert_allclose(actual, np.exp(expected), atol=precision * np.exp(expected.max()))


@pytest.mark.parametrize(("kernel", "precision"), [("gaussian", 3e-5), ("biweight", 4e-3)])
@pytest.mark.parametrize(("kind", "dimensions"), [("rounded", 2), ("outlier", 2), ("skewed", 3)])
def test_scattered_points_are_tabulated(kernel, precision, kind, dimensions):
    rows, h = rows_of(kind, 5000, dimensions), np.full(dimensions, 0.5)
    density = PointDensity(rows, np.ones(len(rows)), KERNELS[kernel], h, precision)
    axes = [np.linspace(-1, 12, 12 // dimensions * 3)] * dimensions
    points = np.concatenate([mesh(axes), near(rows, 200, 0.3)])
    expected = reference_pdf(rows, points, h, kernel)
    atol = precision * expected.max()
    assert_allclose(in_a_crowd(density.pdf, points, 10**6), expected, atol=atol, rtol=0)
    assert_allclose(density.on_grid(axes).ravel(), expected[:-200], atol=atol, rtol=0)
    in_a_crowd(density.logpdf, rows[:100], 10**6)
    expected = reference_logpdf(rows, points, h, kernel)
    assert_allclose(density.logpdf(points), expected, atol=3 * precision)


@pytest.mark.parametrize(("precision", "count"), [(0, 150), (1e-5, 1500)])
def test_a_large_grid_of_scattered_points(precision, count):
    rows, h = rows_of("skewed", 20_000, 2), np.full(2, 0.5)
    axes = [np.linspace(0, 5, 200), np.linspace(0, 4, count)]
    values = PointDensity(rows, np.ones(len(rows)), GAUSSIAN, h, precision).on_grid(axes)
    expected = reference_pdf(rows, mesh(axes)[::1009], h)
    assert_allclose(values.ravel()[::1009], expected, atol=max(precision * expected.max(), 1e-12))


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("count", [0, 4, 200_000])
def test_infinite_points_and_none(kernel, count):
    h = np.ones(2)
    density = GridDensity(*binned(np.eye(2), 0.25)[0], KERNELS[kernel], h, 4e-3)
    corners = np.array([[np.inf, np.inf], [-np.inf, 0], [np.inf, 0.5], [1e300, -1e300]])
    points = np.resize(corners, (count, 2))
    assert_allclose(density.pdf(points), np.zeros(count), atol=0)
    assert_allclose(density.logpdf(points), np.full(count, -np.inf))
    assert_allclose(density.cdf(points), np.resize([1, 0, 0.5, 0], count), atol=1e-6)
    assert density.on_grid([np.array([np.inf, 0, -np.inf]), np.zeros(1)])[::2].max() == 0
    assert density.on_grid([np.zeros(0), np.zeros(3)]).shape == (0, 3)
    assert density.sample(0, np.random.default_rng(0)).shape == (0, 2)
