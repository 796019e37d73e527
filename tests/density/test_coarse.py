import numpy as np
import pytest
from numpy.testing import assert_allclose

from dkde.common.axes import Axis
from dkde.common.density import expectations
from dkde.common.density.gridded import GridDensity
from dkde.common.density.kernels import GAUSSIAN
from dkde.common.density.mixture import Mixture
from dkde.common.density.on_axes import OnAxes
from dkde.common.summaries.grid import Grid
from support.densities import binned, fully_built, near, rows_of
from support.reference import reference_logpdf

PRECISION = 2e-5


@pytest.fixture(scope="module")
def cube():
    """A full grid, whose weight lies mostly on a few nodes, and a product of three sums."""
    grid = Grid((5.0, 0.0, -5.0), (0.1, 0.2, 0.05), (0, 0, 0), (40, 40, 40))
    lines = np.random.default_rng(0).random((3, 40)) ** 30 + 1e-9
    weights, bandwidth = np.einsum("i,j,k->ijk", *lines).ravel(), np.array([0.6, 1.2, 0.3])
    density = GridDensity(grid, np.arange(grid.size), weights, GAUSSIAN, bandwidth, PRECISION)

    def exact(points):
        return sum(
            reference_logpdf(grid.axis(a)[:, None], points[:, [a]], bandwidth[a], weights=lines[a])
            for a in range(3)
        )

    return density, exact, grid.locate(np.arange(grid.size)), weights


def test_a_coarse_grid_gives_the_density_and_its_tails(cube):
    density, exact, nodes, _ = cube
    points = near(nodes, 3000, 4 * density.bandwidth)
    logs = exact(points)
    assert (logs < np.log(density.least_trusted)).mean() > 0.1
    assert_allclose(density.pdf(points), np.exp(logs), rtol=PRECISION, atol=1e-11)
    assert_allclose(density.logpdf(points), logs, atol=0.002, rtol=0)
    assert not density.tables.pdf.built
    assert len(density.coarsened().sources.weights) < len(nodes) / 4


def test_a_coarse_grid_keeps_the_moments(cube):
    density, _, nodes, weights = cube
    on_axes = OnAxes(density, [Axis()] * 3)
    expected = np.cov(nodes.T, aweights=weights, ddof=0) + np.diag(density.bandwidth**2)
    assert_allclose(expectations.mean(on_axes), np.average(nodes, 0, weights), atol=1e-6)
    assert_allclose(expectations.covariance(on_axes), expected, atol=1e-5)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_a_mixture_keeps_its_logarithm_between_and_beyond_its_parts(dimensions):
    rows, widths, shares = rows_of("skewed", 30, dimensions), (0.5, 1.5), (1, 1e-6)
    grids = [binned(rows + shift, 0.25) for shift in (0, 9)]
    parts = [
        GridDensity(*nodes, GAUSSIAN, np.full(dimensions, width), 1e-4)
        for (nodes, _), width in zip(grids, widths, strict=True)
    ]
    points = near(rows, 2000, 7)
    for part in parts:
        fully_built(part.tables.pdf)
    terms = [
        reference_logpdf(places, points, width, weights=nodes[2]) + np.log(share / sum(shares))
        for (nodes, places), width, share in zip(grids, widths, shares, strict=True)
    ]
    assert_allclose(Mixture(parts, shares).logpdf(points), np.logaddexp(*terms), atol=0.005, rtol=0)


@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_a_mixture_has_a_logarithm_where_its_pdf_is_out_of_range(unit):
    nodes, places = binned(unit * rows_of("skewed", 30, 3), unit / 4)
    part, points = GridDensity(*nodes, GAUSSIAN, np.full(3, unit), 1e-4), places[:5] + unit
    expected = reference_logpdf(places / unit, points / unit, 1, weights=nodes[2])
    found = Mixture([part, part], [1, 1]).logpdf(points)
    assert_allclose(found, expected - 3 * np.log(unit), atol=1e-3, rtol=0)
