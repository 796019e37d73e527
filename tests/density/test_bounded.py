import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from dkde.common.density.bounded import Bounded, reflected_logpdf
from dkde.common.density.gridded import GridDensity
from dkde.common.density.kernels import GAUSSIAN, KERNELS
from dkde.common.density.points import PointDensity
from dkde.common.errors import DataError, LimitError
from support.densities import assert_draws_follow, binned, distribution, in_a_crowd, mesh
from support.reference import log_kernel, reference_pdf

INF = np.inf
ROWS = np.random.default_rng(0).beta(0.5, 2, (30, 2))
BOXES = [([0, 0], [1, 1]), ([0, -INF], [INF, 1]), ([-INF, 0], [INF, 1])]


def mirrored(x, low, high, h):
    """The rows' images, as (images, rows)."""
    if np.isfinite(high - low):
        turns = int(10 * h / (high - low)) + 2
        shifts = 2 * (high - low) * np.arange(-turns, turns + 1)[:, None]
        return np.concatenate([x + shifts, 2 * low - x + shifts])
    return np.array([x] + [2 * wall - x for wall in (low, high) if np.isfinite(wall)])


def expected_logpdf(rows, points, low, high, h, kernel="gaussian", weights=None):
    logs = 0
    for a in range(rows.shape[1]):
        u = (points[:, a, None, None] - mirrored(rows[:, a], low[a], high[a], h)) / h
        logs = logs + logsumexp(log_kernel(u, kernel), axis=1) - np.log(h)
    weights = np.ones(len(rows)) if weights is None else weights
    logs = logsumexp(logs, axis=1, b=weights / weights.sum())
    return np.where(((low <= points) & (points <= high)).all(axis=1), logs, -INF)


def expected_probability(start, end, low, high, h, kernel):
    masses, cdf = 1, distribution(kernel).cdf
    for a, (first, last) in enumerate(np.clip([start, end], low, high).T):
        images = mirrored(ROWS[:, a], low[a], high[a], h)
        masses = masses * (cdf((last - images) / h) - cdf((first - images) / h)).sum(axis=0)
    return masses.mean()


def make(kernel, h, box, rows=ROWS):
    inner = PointDensity(rows, np.ones(len(rows)), KERNELS[kernel], np.full(rows.shape[1], h))
    low, high = np.array(box, float)
    return Bounded(inner, low, high), low, high


@pytest.mark.parametrize("box", BOXES)
@pytest.mark.parametrize(
    ("kernel", "h"),
    [(kernel, h) for kernel in ("gaussian", "epanechnikov", "uniform") for h in (0.05, 1.1)]
    + [("gaussian", 40), ("triweight", 6)],
)
def test_every_query(kernel, h, box):
    density, low, high = make(kernel, h, box)
    axes = [np.array([-0.2, 0, 0.03, 0.4, 0.97, 1, 3]), np.array([0.5, 1, -2, 0, 1.1])]
    points = mesh(axes)
    logs = expected_logpdf(ROWS, points, low, high, h, kernel)
    assert_allclose(density.logpdf(points), logs, atol=1e-10)
    assert_allclose(density.pdf(points), np.exp(logs), atol=1e-10)
    assert_allclose(density.on_grid(axes).ravel(), np.exp(logs), atol=1e-10)

    bottom = np.full(2, -INF)
    below = [expected_probability(bottom, x, low, high, h, kernel) for x in points]
    assert_allclose(density.cdf(points), below, atol=1e-10)
    assert_allclose(density.cdf(np.array([-bottom, bottom])), [1, 0], atol=1e-10)
    start, end = np.array([-1, 0.2]), np.array([0.3, INF])
    expected = expected_probability(start, end, low, high, h, kernel)
    assert density.probability(start, end) == pytest.approx(expected, abs=1e-10)
    assert density.probability(low, high) == pytest.approx(1)
    assert_draws_follow(density, 10_000)

    second = expected_logpdf(ROWS[:, 1:], points[:, 1:], low[1:], high[1:], h, kernel)
    assert_allclose(density.marginal([1]).logpdf(points[:, 1:]), second, atol=1e-10)
    conditional = density.conditional({1: 0.0}).pdf(axes[0][:, None])
    assert_allclose(conditional, np.exp(logs[3::5] - second[3]), atol=1e-9)


def test_nothing_is_conditional_on_a_value_out_of_bounds():
    with pytest.raises(DataError, match="zero at the given"):
        make("gaussian", 0.1, BOXES[0])[0].conditional({0: -0.01})


@pytest.mark.parametrize("h", [0.002, 0.3, 1e6])
def test_a_function_is_folded_in_two_calls(h):
    density, low, high = make("gaussian", h, BOXES[0])
    points, calls = np.random.default_rng(1).uniform(-0.1, 1.1, (200, 2)), []

    def logpdf(points):
        calls.append(len(points))
        return density.inner.logpdf(points)

    actual = reflected_logpdf(logpdf, points, low, high, GAUSSIAN, np.full(2, h))
    # Any bandwidth far beyond the interval gives the flat density.
    assert_allclose(actual, expected_logpdf(ROWS, points, low, high, min(h, 5)), atol=1e-9)
    assert len(calls) == 2


def test_uniform_draws_stay_level_up_to_the_edge():
    nodes, _ = binned(np.linspace(0, 1, 20_001)[:, None], 0.01)
    density = Bounded(GridDensity(*nodes, GAUSSIAN, np.array([0.04]), 5e-5), [0], [1])
    points = np.array([[-1e-9], [0], [0.5], [1], [1 + 1e-9]])
    assert_allclose(in_a_crowd(density.pdf, points), [0, 1, 1, 1, 0], atol=3e-3)
    assert_allclose(in_a_crowd(density.cdf, points), [0, 0, 0.5, 1, 1], atol=1e-4)
    assert_allclose(density.extent(), [[0], [1]])


def test_many_bounded_axes():
    rows = np.random.default_rng(0).uniform(size=(20, 24))
    density, low, high = make("gaussian", 0.25, [[0] * 24, [1] * 24], rows)
    logs = expected_logpdf(rows, rows[:5], low, high, 0.25)
    assert_allclose(density.logpdf(rows[:5]), logs, atol=1e-10)
    assert_allclose(density.pdf(rows[:5]), np.exp(logs), rtol=1e-10)
    assert density.cdf(np.ones((1, 24))) == pytest.approx(1)
    with pytest.raises(LimitError, match="reflections"):
        reflected_logpdf(density.inner.logpdf, rows, low, high, GAUSSIAN, np.full(24, 0.25))


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("side", [1, -1])
def test_a_distant_wall_costs_the_near_one_no_precision(kernel, side):
    rows, points = side * np.array([[0.1], [0.7]]), side * np.linspace(0, 3, 20)[:, None]
    inner = PointDensity(rows, np.ones(2), KERNELS[kernel], np.ones(1))
    density = Bounded(inner, *np.sort([[0], [side * 1e20]], axis=0))
    expected = 2 * reference_pdf(np.concatenate([rows, -rows]), points, 1, kernel)
    assert_allclose(density.pdf(points), expected, atol=1e-10)
    assert_allclose(np.exp(density.logpdf(points)), expected, atol=1e-10)
    assert_allclose(density.probability(np.array([-np.inf]), np.array([np.inf])), 1)
    assert_draws_follow(density)


def test_a_query_that_is_shared_out_keeps_its_order():
    rows, points = np.array([[0.1], [0.7]]), np.random.default_rng(0).uniform(0, 3, (50_000, 1))
    density = Bounded(PointDensity(rows, np.ones(2), GAUSSIAN, np.ones(1)), [0], [np.inf])
    expected = 2 * reference_pdf(np.concatenate([rows, -rows]), points, 1, "gaussian")
    assert_allclose(density.pdf(points), expected, atol=1e-10)
