import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from dkde.common.density.binned import binned
from dkde.common.density.kernels import GAUSSIAN, KERNELS
from dkde.common.density.points import PointDensity


def of(rows, kernel=GAUSSIAN, precision=1e-5):
    return PointDensity(rows, np.ones(len(rows)), kernel, np.full(rows.shape[1], 0.5), precision)


@pytest.mark.parametrize(("dimensions", "step"), [(1, 1 / 16), (2, 1 / 6)])
def test_binned_kernels_keep_their_sum(dimensions, step):
    rng = np.random.default_rng(0)
    # Ties are the worst case, as their errors do not cancel.
    rows = rng.normal(0, 2, (3, dimensions)).repeat(300, axis=0)
    rows[0] += 1e5
    points = rows[::9] + rng.normal(0, 0.5, (100, dimensions))
    made = binned(of(rows), step)
    assert len(made.sources.weights) <= 4 * 4**dimensions
    exact = norm.pdf(points[:, None], rows, 0.5).prod(axis=2).mean(axis=1)
    allowed = dimensions * step**4 / 240 * norm.pdf(0, 0, 0.5) ** dimensions
    assert_allclose(np.exp(made.sums.logpdf(points)), exact, atol=allowed, rtol=0)


@pytest.mark.parametrize("options", [{"precision": 0}, {"kernel": KERNELS["uniform"]}])
def test_what_binning_would_spoil_is_left(options):
    density = of(np.random.default_rng(0).normal(size=(5000, 1)), **options)
    assert binned(density, 1 / 16) is density
