import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from dkde.common.density.bounded import Bounded
from dkde.common.density.gridded import GridDensity
from dkde.common.density.kernels import GAUSSIAN, KERNELS
from dkde.common.density.levels import log_level
from dkde.common.density.points import PointDensity
from dkde.common.density.quantiles import quantile
from support.densities import binned, distribution, reference_cdf, rows_of

SHARES = np.array([1e-6, 0.01, 0.25, 0.5, 0.9, 0.9999])


def of(rows, kernel=GAUSSIAN):
    return PointDensity(rows, np.ones(len(rows)), kernel, np.ones(rows.shape[1]))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("kind", ["skewed", "outlier", "apart", "heavy"])
def test_quantiles_invert_the_cdf(kernel, kind):
    rows = rows_of(kind, 200, 1)
    x = quantile(of(rows, KERNELS[kernel]), SHARES)
    assert_allclose(reference_cdf(rows, x[:, None], 1, kernel), SHARES, atol=1e-11)


@pytest.mark.parametrize("kernel", KERNELS)
def test_quantiles_of_a_grid_invert_its_cdf(kernel):
    nodes, rows = binned(rows_of("outlier", 200, 1), 0.05)
    density = GridDensity(*nodes, KERNELS[kernel], np.ones(1), 5e-5)
    x = quantile(density, SHARES)[:, None]
    assert_allclose(density.cdf(x), SHARES, atol=1e-11)
    assert_allclose(reference_cdf(rows, x, 1, kernel, nodes[2]), SHARES, atol=5e-5)


def test_a_quantile_in_a_gap_is_its_start():
    density = of(np.array([[0.0], [100.0]]), KERNELS["uniform"])
    assert_allclose(quantile(density, np.array([0.5])), 3**0.5, rtol=1e-14)


def test_quantiles_take_few_calls_of_the_cdf(monkeypatch):
    density, calls = of(rows_of("skewed", 200, 1)), []
    cdf = density.cdf
    monkeypatch.setattr(density, "cdf", lambda points: calls.append(1) or cdf(points))
    x = quantile(density, SHARES[1:-1])[:, None]
    assert len(calls) <= 20
    assert (cdf(x) >= SHARES[1:-1]).all()
    assert (cdf(np.nextafter(x, -np.inf)) < SHARES[1:-1]).all()


def test_extreme_quantiles():
    origin, p = np.zeros((1, 1)), np.array([0, 1e-200, 1e-20, 1])
    assert_allclose(quantile(of(origin), p), stats.norm.ppf(p))
    assert_allclose(quantile(of(origin, KERNELS["uniform"]), p[::3]), [-(3**0.5), 3**0.5])
    assert_allclose(quantile(Bounded(of(origin), [0], [np.inf]), p[::3]), [0, np.inf])
    assert_allclose(quantile(Bounded(of(origin), [-99], [50]), p[::3]), [-99, 50])
    assert quantile(of(origin), p[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("dimensions", "apart", "tolerance"),
    [(1, 0, 1e-3), (2, 0, 1e-3), (2, 1e6, 6e-3), (5, 0, 0.012)],
)
def test_levels_of_normal_bumps(dimensions, apart, tolerance):
    density = of(np.outer([0, apart], np.ones(dimensions)))
    shares, peak = np.array([0.05, 0.5, 0.95]), GAUSSIAN.peak**dimensions / (2 if apart else 1)
    heights = np.exp(log_level(density, shares))
    assert_allclose(stats.chi2(dimensions).cdf(2 * np.log(peak / heights)), shares, atol=tolerance)
    np.testing.assert_array_equal(heights, np.exp(log_level(density, shares)))


@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov"])
def test_quantiles_from_a_table_stay_within_the_support(kernel):
    density = PointDensity(np.zeros((1, 1)), np.ones(1), KERNELS[kernel], np.ones(1), 3e-3)
    x = quantile(density, np.array([1e-9, 1 - 1e-9]))
    assert np.abs(x).max() <= distribution(kernel).support()[1]
    assert_allclose(x, distribution(kernel).support(), rtol=1e-3)
