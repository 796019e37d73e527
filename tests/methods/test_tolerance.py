"""A tolerance without a budget."""

import itertools

import numpy as np
import pandas as pd
import pytest

import dkde
from dkde.common.tables import memory
from support.data import mixture
from support.errors import errors_of
from support.reference import COMPACT, KERNELS, reference_pdf

SMOOTH = [kernel for kernel in KERNELS if kernel != "uniform"]


def weighted_points(model):
    sources = model.density.sources
    return sources.columns.T, sources.weights


def own_sum(model, points):
    """The model's kernels, summed plainly, so that the method's error shows alone."""
    rows, weights = weighted_points(model)
    kernel = model.record.options.kernel
    return reference_pdf(rows, points, model.density.bandwidth, kernel, weights)


@pytest.mark.parametrize("method", ["spline", "linear", "lattice"])
@pytest.mark.parametrize("kernel", SMOOTH)
@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6, 1e-8])
def test_ties_on_both_sides_of_a_point_leave_the_evaluator_its_part(method, kernel, tolerance):
    rng = np.random.default_rng(0)
    edge = COMPACT[kernel][1] ** -0.5 if kernel in COMPACT else 1.7
    for d, gap in itertools.product((1, 2), (1.1, 1.5, edge, edge, edge)):
        centre = rng.random(d)
        rows = centre + gap * np.concatenate((np.eye(d), -np.eye(d), np.zeros((1, d))))
        model = dkde.fit(rows, method=method, kernel=kernel, bandwidth=1, tolerance=tolerance)
        points = np.concatenate((rows, centre + rng.uniform(-2, 2, (60, d))))
        expected = reference_pdf(rows, points, 1, kernel)
        assert np.abs(own_sum(model, points) - expected).max() <= 0.7 * tolerance * expected.max()


@pytest.mark.parametrize("method", ["spline", "linear", "lattice"])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-8])
def test_the_uniform_kernel_holds_its_l1_error(method, tolerance):
    rows = np.random.default_rng(0).normal(size=5).repeat(40)
    model = dkde.fit(rows, method=method, kernel="uniform", bandwidth=0.3, tolerance=tolerance)
    nodes, reach = weighted_points(model)[0].ravel(), 3**0.5 * model.density.bandwidth[0]
    jumps = np.unique([*nodes - reach, *nodes + reach, *rows - 0.27**0.5, *rows + 0.27**0.5])
    middles = (jumps[1:] + jumps[:-1]) / 2
    gaps = own_sum(model, middles) - reference_pdf(rows, middles, 0.3, "uniform")
    assert np.abs(gaps) @ np.diff(jumps) <= 0.7 * tolerance


@pytest.mark.parametrize("kernel", SMOOTH)
@pytest.mark.parametrize(("dimensions", "tolerance"), [(1, 1e-3), (4, 1e-2), (4, 1e-8), (32, 1e-2)])
def test_lattice_in_any_dimension(kernel, dimensions, tolerance):
    rows = mixture(400, dimensions).round(1)
    model = dkde.fit(
        np.array_split(rows, 3),
        method="lattice",
        kernel=kernel,
        tolerance=tolerance,
        bandwidth="normal",
    )
    assert errors_of(model, rows, count=60)[0] <= tolerance
    assert model.report.holds_rows


@pytest.mark.parametrize("weighted", [False, True])
def test_any_split_gives_the_same_lattice(weighted, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(mixture(600, 6).round(1)[rng.integers(600, size=2000)]).add_prefix("x")
    rows.loc[:700, "x0"] = rows["x0"].round()
    options = {"method": "lattice", "bandwidth": 0.4}
    if weighted:
        rows["w"], options["weights"] = rng.lognormal(0, 3, len(rows)), "w"
    points, weights = weighted_points(dkde.fit(rows, **options))
    monkeypatch.setattr(memory, "BATCH_VALUES", 1000)
    monkeypatch.setattr("dkde.common.methods.lattice_blocks._BLOCK_CELLS", 100)
    for cuts in ([700], [1, 2, 1500]):
        shards = [rows.iloc[part] for part in np.split(np.arange(len(rows)), cuts)]
        found = weighted_points(dkde.fit(shards[::-1], **options))
        np.testing.assert_array_equal(found[0], points)
        np.testing.assert_allclose(found[1], weights, rtol=1e-12)


@pytest.mark.parametrize("dimensions", [1, 5])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_distant_rows_neither_move_nor_coarsen_the_rest(dimensions, offset):
    near = mixture(500, dimensions) + offset
    rows = np.concatenate((near, np.full((2, dimensions), [[1e30], [-3e77]])))
    model, alone = (dkde.fit(each, method="lattice", bandwidth=0.5) for each in (rows, near))
    expected = reference_pdf(rows, rows[-50:], 0.5)
    np.testing.assert_allclose(model.pdf(rows[-50:]), expected, rtol=model.report.tolerance)
    assert model.report.payload_bytes < alone.report.payload_bytes + 50 * dimensions


def test_whole_numbers_are_sent_exactly_and_cheaply():
    rows = np.random.default_rng(0).poisson(3, (20_000, 4)).astype(float)
    model = dkde.fit(rows, bandwidth="normal")
    assert set(map(tuple, weighted_points(model)[0])) == set(map(tuple, rows))
    assert model.report.payload_bytes < 2_500


@pytest.mark.parametrize(
    "options", [{}, {"method": "spline"}, {"budget": "400B"}, {"kernel": "epanechnikov"}]
)
def test_an_offset_costs_a_grid_no_precision(options):
    rows = mixture(1000, 1) / 100 + 1e9
    model = dkde.fit(rows, tolerance=1e-6, bandwidth="normal", **options)
    assert errors_of(model, rows, count=30)[0] <= 1e-6


@pytest.mark.parametrize("dimensions", [1, 2])
def test_distant_rows_on_the_edges_of_cells_get_no_negative_weight(dimensions):
    edges = 1e6 * np.arange(1, 40)[:, None] + [-1e-6, -1e-7, -1e-9, 0, 1e-9]
    rows = np.tile(np.append(0, edges)[:, None], dimensions)
    model = dkde.fit(rows, method="spline", bandwidth=1, tolerance=0.01)
    expected = reference_pdf(rows, rows, 1)
    np.testing.assert_allclose(model.pdf(rows), expected, atol=0.01 * expected.max())
