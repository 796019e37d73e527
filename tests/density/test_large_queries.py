"""Queries so large that tables answer them."""

import numpy as np
import pytest

import dkde
from dkde.common.density.kernels import KERNELS
from dkde.common.density.points import PointDensity
from support.data import mixture
from support.densities import from_tables, mesh
from support.reference import reference_logpdf, reference_pdf


@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov", "triweight"])
@pytest.mark.parametrize("ties", [0, 5000])
def test_compact_kernels_on_many_scattered_points(kernel, ties):
    rows = np.vstack((mixture(20_000, 2), np.rint(mixture(ties, 2) / 2) * 2))
    bandwidth, precision = np.array([0.9, 0.7]), 0.004
    density = PointDensity(rows, np.ones(len(rows)), KERNELS[kernel], bandwidth, precision)
    points = density.sample(400_000, np.random.default_rng(0))
    expected = reference_pdf(rows, points[:600], bandwidth, kernel)
    errors = np.abs(density.pdf(points)[:600] - expected)
    error = np.mean(errors / expected) if kernel == "uniform" else errors.max() / expected.max()
    assert error <= precision
    # The table answered, unless the ties make the uniform kernel's jumps too high for one.
    tabulated = ~np.isnan(density.tables.pdf(points[:600]))
    assert tabulated.all() or (kernel == "uniform" and ties)


@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov"])
@pytest.mark.parametrize("ties", [0, 5000])
def test_a_large_grid_is_read_from_a_table_unless_ties_spoil_it(kernel, ties):
    rows = np.vstack((mixture(20_000, 2), np.rint(mixture(ties, 2) / 2) * 2))
    bandwidth, precision = np.array([0.9, 0.7]), 0.004
    density = PointDensity(rows, np.ones(len(rows)), KERNELS[kernel], bandwidth, precision)
    axes = list(np.linspace(*density.extent(), 512).T)
    found = density.on_grid(axes)[3::25, 3::25].ravel()
    expected = reference_pdf(rows, mesh([axis[3::25] for axis in axes]), bandwidth, kernel)
    norm = np.sum if kernel == "uniform" else np.max
    assert norm(np.abs(found - expected)) <= precision * norm(expected)
    assert bool(density.tables.pdf.built) == (kernel != "uniform" or not ties)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_logpdf_hundreds_of_bandwidths_away(dimensions):
    rows, rng = mixture(300, dimensions), np.random.default_rng(0)
    points = rng.normal(size=(10**6, dimensions)) * rng.choice([5, 20, 150], (10**6, 1))
    density = dkde.fit(rows, bandwidth=0.3).density
    found, nodes = density.logpdf(points)[:2000], density.sources
    own = reference_logpdf(nodes.columns.T, points[:2000], density.bandwidth, weights=nodes.weights)
    np.testing.assert_allclose(found, own, rtol=0, atol=0.01)
    answered, values = from_tables(density, "logpdf", points[:2000], 0.6)
    np.testing.assert_allclose(values, own[answered], rtol=0, atol=0.01)
    np.testing.assert_allclose(found, reference_logpdf(rows, points[:2000], 0.3), rtol=0.05)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dimensions", [2, 5])
def test_a_rough_cdf_holds_its_precision(kernel, dimensions):
    rows, weights = mixture(3000, dimensions), np.linspace(1, 5, 3000)
    points = np.vstack((rows[:100] + 2, np.full((2, dimensions), [[np.inf], [-np.inf]])))
    exact, rough = (
        PointDensity(rows, weights, KERNELS[kernel], np.full(dimensions, 0.4), precision)
        for precision in (0, 2e-5)
    )
    np.testing.assert_allclose(rough.cdf(points), exact.cdf(points), atol=2e-5)
