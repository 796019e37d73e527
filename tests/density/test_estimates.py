"""What is sampled, or approximated in single precision, above three columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import dkde
from dkde.common.density import single
from dkde.common.density.kd_order import kd_slots
from dkde.common.density.kernels import GAUSSIAN, KERNELS
from dkde.common.density.levels import log_level
from dkde.common.density.normal_boxes import NormalBoxes
from dkde.common.density.points import PointDensity
from support.densities import reference_cdf, rows_of
from support.reference import reference_logpdf

ROWS = 20_000


def test_functions_in_single_precision():
    x = np.linspace(-6, 6, 601, dtype=np.float32)
    assert_allclose(list(map(single.normal_cdf, x)), stats.norm.cdf(x), atol=2.5e-6)
    p = stats.norm.cdf(x[100:-100]).astype(np.float32)
    assert_allclose(list(map(single.normal_quantile, p)), stats.norm.ppf(p), atol=1e-4)


@pytest.mark.parametrize("kind", ["skewed", "rounded", "offset", "outlier"])
def test_the_leaves_of_a_tree_do_not_overlap(kind):
    rows = rows_of(kind, 1000, 3)
    slots = kd_slots(rows.T, np.ones(3), 4, 64)
    assert sorted(slots) == list(range(1024))
    leaves = rows[np.argsort(slots) % 1000].reshape(16, 64, 3)
    apart = (leaves.max(axis=1)[:, None] <= leaves.min(axis=1)).any(axis=2)
    assert (apart | apart.T | np.eye(16, dtype=bool)).all()


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_cdf_in_five_columns(kernel):
    rows = rows_of("offset", 600, 5)
    density = PointDensity(rows, np.ones(600), KERNELS[kernel], np.full(5, 0.4), 1e-4)
    points = rows + np.linspace(0, 3, 600)[:, None]
    expected = reference_cdf(rows, points[::20], 0.4, kernel)
    assert_allclose(density.cdf(points)[::20], expected, atol=1e-5)


@pytest.mark.parametrize("apart", [3, 1e7])
def test_correlated_boxes_with_ends_on_any_axes(apart):
    rng = np.random.default_rng(0)
    root, centres = rng.normal(size=(4, 6)), np.outer([0, apart], np.ones(4))
    highs = centres[1] + rng.uniform(0, 3, (5, 4))
    lows = np.where(rng.random((5, 4)) < 0.3, highs - 4, -np.inf)
    lows[0, 1], highs[0, 1] = -np.inf, np.inf
    normal = stats.multivariate_normal(cov=root @ root.T, seed=0, abseps=2e-5)
    expected = [
        normal.cdf(high - centres, lower_limit=low - centres)
        for low, high in zip(lows, highs, strict=True)
    ]
    boxes = NormalBoxes(centres.T, np.array([0.3, 0.7]), root @ root.T)
    assert_allclose(boxes.masses(lows, highs), np.dot(expected, [0.3, 0.7]), atol=1e-4)
    assert boxes.masses(lows[:1], highs[:1]) == pytest.approx(expected[0] @ [0.3, 0.7], abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "dimensions", "width"),
    [("offset", 4, 0.5), ("rounded", 5, 0.8), ("heavy", 4, 5), ("skewed", 8, 0.1)],
)
def test_estimated_heights_have_about_the_stated_error_and_no_bias(kind, dimensions, width):
    rng, rows, h = (
        np.random.default_rng(0),
        rows_of(kind, ROWS, dimensions),
        np.full(dimensions, width),
    )
    weights = rng.lognormal(0, 1, ROWS)
    density = PointDensity(rows, weights, GAUSSIAN, h, 1e-3)
    draws, estimated = density.sample(600, rng), density.estimated(0.04)
    assert estimated is not density
    logs = estimated.logpdf(draws)
    errors = np.expm1(logs[:200] - reference_logpdf(rows, draws[:200], h, "gaussian", weights))
    assert errors.std() < 1.5 * 0.04 and abs(errors.mean()) < 3 * 0.06 / 200**0.5
    assert_allclose(estimated.logpdf(draws[:7]), logs[:7], atol=1e-4)
    assert not estimated.pdf(np.full((1, dimensions), np.inf)).any()


@pytest.fixture(scope="module")
def two_groups():
    rows = np.random.default_rng(0).normal(size=(2 * ROWS, 4)) @ (np.eye(4) + 0.2)
    rows[: ROWS - 2000, 0] += 6
    return rows


@pytest.mark.parametrize(
    "options", [{}, {"bandwidth": "normal"}, {"bounds": {"x1": (0, None)}}], ids=str
)
def test_levels_and_clusters_from_estimates(two_groups, options):
    rows = two_groups.copy()
    if "bounds" in options:
        rows[:, 1] = np.abs(rows[:, 1])
    model, shares = dkde.fit(rows, **options), np.array([0.1, 0.5, 0.95])
    assert model.density.estimated(0.1) is not model.density
    heights = model.pdf(model.sample(5000, seed=1))
    assert_allclose((heights > model.level(shares)[:, None]).mean(axis=1), shares, atol=0.02)

    peaks = model.modes()
    assert len(peaks) == 2 and np.diff(model.pdf(peaks)) < 0
    around = peaks[:, None] + np.random.default_rng(0).normal(0, 0.1, (100, 4))
    highest = model.pdf(around.reshape(-1, 4)).reshape(2, -1).max(axis=1)
    assert (highest < 1.002 * model.pdf(peaks)).all()
    labels = model.cluster(rows[::20])
    assert adjusted_rand_score(labels, np.arange(0, len(rows), 20) < ROWS - 2000) > 0.98


def test_the_level_of_a_flat_density():
    rng = np.random.default_rng(0)
    density = PointDensity(
        rng.random((2 * ROWS, 4)), np.ones(2 * ROWS), GAUSSIAN, np.full(4, 0.06), 1e-3
    )
    heights = density.logpdf(density.sample(2**14, np.random.default_rng(0)))
    shares = np.array([0.03, 0.1, 0.5])
    assert_allclose(
        (heights > log_level(density, shares)[:, None]).mean(axis=1), shares, atol=0.002
    )
