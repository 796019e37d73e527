import numpy as np
import pytest
from numpy.testing import assert_allclose

from dkde.common.density.kernels import KERNELS
from dkde.common.density.mixture import Mixture
from dkde.common.density.points import PointDensity
from dkde.common.errors import DataError
from support.densities import (
    assert_draws_follow,
    mesh,
    near,
    reference_cdf,
    reference_probability,
    rows_of,
)
from support.reference import reference_logpdf, reference_pdf

ROWS, H = rows_of("skewed", 40, 2) + np.repeat([[0], [6]], [10, 30], axis=0), np.array([0.3, 0.5])


def make(kernel):
    parts = [PointDensity(x, np.ones(len(x)), KERNELS[kernel], H) for x in np.split(ROWS, [10])]
    return Mixture(parts, [1, 3])


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_a_mixture_is_the_density_of_all_its_rows(kernel):
    density, points = make(kernel), np.concatenate([near(ROWS, 20, 0.3), near(ROWS, 5, 99)])
    assert_allclose(density.logpdf(points), reference_logpdf(ROWS, points, H, kernel), atol=1e-10)
    assert_allclose(density.cdf(points), reference_cdf(ROWS, points, H, kernel), atol=1e-12)
    axes = list(points.T)
    expected = reference_pdf(ROWS, mesh(axes), H, kernel)
    assert_allclose(density.pdf(mesh(axes)), expected, atol=1e-12)
    assert_allclose(density.on_grid(axes).ravel(), expected, atol=1e-12)
    box = np.ones(2), np.full(2, 7.0)
    assert density.probability(*box) == pytest.approx(reference_probability(ROWS, *box, H, kernel))
    assert density.probability(*density.extent()) > 0.999
    expected = reference_pdf(ROWS[:, 1], points[:, 1], H[1], kernel)
    assert_allclose(density.marginal([1]).pdf(points[:, 1:]), expected, atol=1e-12)
    assert_draws_follow(density)


@pytest.mark.parametrize(("kernel", "x"), [("gaussian", 4.6), ("gaussian", 900), ("biweight", 1)])
def test_a_conditional_weighs_the_parts_again(kernel, x):
    points = mesh([np.array([x]), np.linspace(0, 9, 10)])
    logs = reference_logpdf(ROWS, points, H, kernel)
    expected = np.exp(logs - reference_logpdf(ROWS[:, 0], [x], H[0], kernel))
    assert_allclose(make(kernel).conditional({0: x}).pdf(points[:, 1:]), expected, atol=1e-8)


def test_no_part_has_mass_there():
    with pytest.raises(DataError, match="zero at the given"):
        make("biweight").conditional({0: 900})
