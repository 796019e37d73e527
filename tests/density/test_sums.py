import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from dkde.common.density.kernels import GAUSSIAN, KERNELS
from dkde.common.density.matrix_sums import MatrixSums
from dkde.common.density.sources import Sources
from dkde.common.density.sums import DirectSums, log_kernel_sums
from support.densities import distribution, near, rows_of
from support.reference import reference_logpdf


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_is_its_textbook_distribution(kernel):
    ours, theirs, u = KERNELS[kernel], distribution(kernel), np.linspace(-4, 4, 81)
    assert theirs.std() == pytest.approx(1)
    np.testing.assert_allclose(ours.pdf(u), theirs.pdf(u), atol=1e-14)
    np.testing.assert_allclose(ours.cdf(u), theirs.cdf(u), atol=1e-14)
    np.testing.assert_allclose(ours.mass(u, u + 99), theirs.sf(u), rtol=1e-10)
    draws = ours.sample((40_000,), np.random.default_rng(0))
    np.testing.assert_allclose((draws < u[:, None]).mean(axis=1), theirs.cdf(u), atol=0.01)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("kind", "count", "dimensions", "queries"),
    [
        ("skewed", 1, 1, 5),
        ("rounded", 33, 2, 600),
        ("offset", 3000, 1, 600),
        ("outlier", 3000, 3, 600),
        ("heavy", 2500, 2, 40),
        ("skewed", 700, 8, 40),
        ("skewed", 100, 32, 40),
    ],
)
def test_sums_are_exact(kernel, kind, count, dimensions, queries):
    rows, h = rows_of(kind, count, dimensions), np.linspace(0.1, 0.3, dimensions)
    weights = np.random.default_rng(0).lognormal(0, 3, count)
    points = np.concatenate([near(rows, queries, 0.05), near(rows, 20, 30)])
    expected = reference_logpdf(rows, points, h, kernel, weights) + np.log(weights.sum())
    actual = log_kernel_sums(np.asfortranarray(rows), weights, points, KERNELS[kernel], h)
    np.testing.assert_allclose(actual, expected, rtol=1e-13, atol=1e-10)


def test_many_sources_and_points_keep_their_order():
    rows, h = rows_of("skewed", 70_000, 4), np.full(4, 0.2)
    points = near(rows, 700, 0.3)
    points[5, 2] = np.inf
    actual = log_kernel_sums(rows, None, points, GAUSSIAN, h) - np.log(len(rows))
    np.testing.assert_allclose(actual[::9], reference_logpdf(rows, points[::9], h), atol=1e-10)
    assert actual[5] == -np.inf


def test_known_values():
    def logpdf(rows, x):
        rows = np.array(rows, float)[:, None]
        return log_kernel_sums(rows, None, np.array([[x]]), GAUSSIAN, np.ones(1)) - np.log(
            len(rows)
        )

    assert np.exp(logpdf(1e9 + np.arange(4), 1e9 + 1.5)) == pytest.approx(0.24079146, abs=1e-8)
    assert logpdf([0, 1], 100.0) == pytest.approx(-4902.1120857, abs=1e-7)
    assert logpdf([0, 1], 1e100) == pytest.approx(-5e199)
    assert logpdf([0, 1e300], 0.0) == pytest.approx(np.log(GAUSSIAN.peak / 2))


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_nothing_sums_to_minus_infinity(kernel):
    rows, h = np.eye(2), np.ones(2)
    endless = np.array([[np.inf, 0], [0, -np.inf], [np.inf, -np.inf], [1e300, 0]])
    assert (log_kernel_sums(rows, None, endless, kernel, h) == -np.inf).all()
    assert (log_kernel_sums(rows[:0], None, rows, kernel, h) == -np.inf).all()
    assert (log_kernel_sums(rows, np.zeros(2), rows, kernel, h) == -np.inf).all()
    assert log_kernel_sums(rows, None, rows[:0], kernel, h).shape == (0,)


@pytest.mark.parametrize(
    ("modules", "heavy"),
    [
        ("density.density density.kernels summaries.grid whitening", "numba"),
        ("density.sums density.gridded density.bounded density.whitened", "scipy.special"),
    ],
)
def test_heavy_libraries_are_imported_only_when_needed(modules, heavy):
    imports = ", ".join(f"dkde.common.{name}" for name in modules.split())
    code = f"import sys, {imports}; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("precision", [0, 1e-5, 3.5e-3])
@pytest.mark.parametrize(
    ("kind", "dimensions", "width"),
    [
        ("skewed", 16, 0.5),
        ("offset", 9, 0.3),
        ("outlier", 32, 1.0),
        ("heavy", 12, 0.05),
        ("rounded", 64, 1e-3),
        ("skewed", 1024, 0.4),
    ],
)
def test_many_columns_hold_their_precision(kind, dimensions, width, precision):
    rows, h = rows_of(kind, 700, dimensions), np.full(dimensions, width)
    rows[-1, 0], weights = 1e30, np.random.default_rng(0).lognormal(0, 8, len(rows))
    points = np.concatenate([near(rows, 20, width), near(rows, 5, 300), rows[-2:]])
    expected = reference_logpdf(rows, points, h, "gaussian", weights) + np.log(weights.sum())
    actual = DirectSums(Sources.scattered(rows, weights), GAUSSIAN, h, precision).logpdf(points)
    np.testing.assert_allclose(actual, expected, rtol=1e-13, atol=max(precision, 1e-10))


def test_matrix_products_answer_usual_points_and_leave_blas_as_it_was():
    rows, h = np.random.default_rng(0).normal(size=(3000, 16)), np.full(16, 0.5)
    rows = rows[np.argsort(rows[:, 0])]
    points, before = near(rows, 900, 0.5), threadpool_info()
    actual = MatrixSums(rows.T, np.ones(len(rows)), h).log_sums(points, 1e-3) - np.log(len(rows))
    np.testing.assert_allclose(actual[::9], reference_logpdf(rows, points[::9], h), atol=1e-4)
    assert threadpool_info() == before
