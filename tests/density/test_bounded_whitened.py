"""Correlated kernels folded at walls, against a plain sum over a point's mirror images."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import dkde
from dkde.common.density.bounded import Bounded, reflected_logpdf
from dkde.common.density.folded_parts import FoldedParts
from dkde.common.density.kernels import GAUSSIAN
from dkde.common.density.mixture import Mixture
from dkde.common.density.points import PointDensity
from dkde.common.density.whitened import Whitened
from dkde.common.whitening import Whitening
from support.densities import assert_draws_follow, mesh
from support.servers import Servers

INF = np.inf
ROWS = np.random.default_rng(0).beta(0.5, 2, (12, 3))
BOXES = [([0, 0], [1, 1]), ([0, -INF], [INF, 1]), ([-INF, 0], [INF, 1])]


def covariance_of(h, correlation, dimensions=2):
    return h**2 * (correlation + (1 - correlation) * np.eye(dimensions))


def whitened(rows, covariance, precision=0.0):
    whitening, h = Whitening.factor(rows.mean(axis=0), covariance)
    inner = PointDensity(whitening.apply(rows), np.ones(len(rows)), GAUSSIAN, h, precision)
    return Whitened(inner, whitening)


def expected_logpdf(rows, covariance, points, low, high, turns=8):
    reflections = []
    for a, b in zip(low, high, strict=True):
        if np.isfinite(b - a):
            shifts = 2 * (b - a) * np.arange(-turns, turns + 1)
            reflections.append([(1, s) for s in shifts] + [(-1, 2 * a + s) for s in shifts])
        else:
            reflections.append([(1, 0)] + [(-1, 2 * wall) for wall in (a, b) if np.isfinite(wall)])
    signs, shifts = np.moveaxis(np.array(list(itertools.product(*reflections))), 2, 0)
    gaps = (points[:, None] * signs + shifts)[:, :, None] - rows
    logs = stats.multivariate_normal(cov=covariance).logpdf(gaps).reshape(len(points), -1)
    inside = ((low <= points) & (points <= high)).all(axis=1)
    return np.where(inside, logsumexp(logs, axis=1) - np.log(len(rows)), -INF)


def quadrature(low, high, count=40):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2


@pytest.mark.parametrize("box", BOXES)
@pytest.mark.parametrize(("h", "correlation"), [(0.15, 0.9), (0.7, -0.8)])
def test_every_query(h, correlation, box):
    rows, covariance, (low, high) = ROWS[:, :2], covariance_of(h, correlation), np.array(box, float)
    density = Bounded(whitened(rows, covariance), low, high)

    def pdf(points):
        return np.exp(expected_logpdf(rows, covariance, points, low, high, turns=4))

    axes = [np.array([-0.2, 0, 0.03, 0.4, 0.97, 1, 1.5]), np.array([0.5, 1, -0.5, 0, 1.1])]
    points = mesh(axes)
    logs = expected_logpdf(rows, covariance, points, low, high)
    assert_allclose(density.logpdf(points), logs, atol=1e-9)
    assert_allclose(density.pdf(points), np.exp(logs), atol=1e-10)
    assert_allclose(density.on_grid(axes).ravel(), np.exp(logs), atol=1e-10)

    start, end = np.array([0.1, 0]), np.array([0.6, 0.7])
    (x, dx), (y, dy) = quadrature(start[0], end[0], 24), quadrature(start[1], end[1], 24)
    expected = dx @ pdf(mesh([x, y])).reshape(24, 24) @ dy
    assert density.probability(start, end) == pytest.approx(expected, abs=1e-9)
    corners = density.cdf(mesh(list(np.column_stack([start, end]))))
    assert corners @ [1, -1, -1, 1] == pytest.approx(expected, abs=1e-9)
    assert_allclose(density.cdf(np.array([[INF, INF], [-INF, 0.5]])), [1, 0], atol=1e-10)
    assert density.probability(low, high) == pytest.approx(1, abs=1e-10)
    assert density.probability(*density.extent()) > 0.999
    assert_draws_follow(density, 10_000)

    for a in 0, 1:
        line = np.full((len(x), 2), 0.05)
        line[:, 1 - a] = x
        own = rows[:, [a]], covariance[a, a], line[:1, [a]], low[[a]], high[[a]]
        marginal = np.exp(expected_logpdf(*own))
        assert_allclose(density.marginal([a]).pdf(line[:1, [a]]), marginal, atol=1e-10)
        conditional = density.conditional({a: 0.05})
        assert_allclose(conditional.pdf(x[:, None]), pdf(line) / marginal, atol=1e-9)
        assert conditional.probability(*conditional.extent()) > 0.999


def test_a_conditional_whose_kernels_lie_beyond_a_wall():
    inner = whitened(np.zeros((1, 2)), covariance_of(1, -0.99))
    conditional = Bounded(inner, [-INF, 0], [INF, INF]).conditional({0: 5.0})
    assert conditional.probability(np.array([4.0]), np.array([6.0])) == pytest.approx(1)
    assert conditional.probability(*conditional.extent()) > 0.999


def test_a_mixture_in_three_dimensions():
    covariances = covariance_of(0.2, 0.8, 3), covariance_of(0.4, -0.3, 3)
    low, high = np.zeros(3), np.array([1, INF, INF])
    density = Bounded(Mixture([whitened(ROWS, each) for each in covariances], [1, 1]), low, high)
    parts = [np.exp(expected_logpdf(ROWS, each, ROWS, low, high)) for each in covariances]
    assert_allclose(density.pdf(ROWS), np.mean(parts, axis=0), rtol=1e-10)
    assert density.probability(low, high) == pytest.approx(1, abs=1e-9)
    joint = density.pdf(ROWS[:1]) / density.marginal([2]).pdf(ROWS[:1, 2:])
    assert_allclose(density.conditional({2: ROWS[0, 2]}).pdf(ROWS[:1, :2]), joint, rtol=1e-9)
    below = (density.sample(40_000, np.random.default_rng(0)) <= 0.4).all(axis=1).mean()
    assert density.cdf(np.full((1, 3), 0.4)) == pytest.approx(below, abs=0.01)


def test_a_thin_kernel_far_wider_than_the_box():
    rows, covariance, (low, high) = ROWS[:2, :2], covariance_of(8, 0.998), np.array(BOXES[2])
    expected = expected_logpdf(rows, covariance, ROWS[:, 1:], low, high, turns=50)
    assert_allclose(Bounded(whitened(rows, covariance), low, high).logpdf(ROWS[:, 1:]), expected)


@pytest.mark.parametrize("high", [1, INF])
def test_a_function_is_folded_along_the_ridge_of_its_kernel(high):
    rows, covariance = np.zeros((1, 2)), covariance_of(0.05, 0.95)
    points, box = mesh([np.linspace(0, 1, 6)] * 2), (np.zeros(2), np.full(2, high))
    logpdf = whitened(rows, covariance).logpdf
    actual = reflected_logpdf(logpdf, points, *box, GAUSSIAN, np.full(2, 0.05))
    assert_allclose(actual, expected_logpdf(rows, covariance, points, *box), atol=1e-9)


@pytest.mark.parametrize("method", ["exact", "spline", "lattice"])
def test_a_fit(method):
    rows = np.random.default_rng(0).exponential(size=(200, 2)) @ [[1, 0.8], [0, 0.5]]
    bounds = {"x0": (0, None), "x1": (0, None)}
    model = dkde.fit(rows, whiten=True, bounds=bounds, bandwidth=0.3, method=method)
    box = np.zeros(2), np.full(2, INF)
    expected = np.exp(expected_logpdf(rows, 0.09 * np.corrcoef(rows.T), rows, *box))
    assert_allclose(model.pdf(rows), expected, atol=1e-4 * expected.max())


def test_an_exact_query_at_the_sites(tmp_path):
    rows = np.random.default_rng(0).exponential(size=(200, 2)) @ [[1, 0.8], [0, 0.2]]
    with Servers(tmp_path) as servers:
        federation = servers.federation(servers.site("east", {"x": rows[:, 0], "y": rows[:, 1]}))
        bounds = {"x": (0, None), "y": (0, None)}
        federation.fit(["x", "y"], name="m", whiten=True, bounds=bounds, bandwidth=0.3)
        points = mesh([np.linspace(0, 4, 5)] * 2)
        actual = federation.logpdf("m", points, exact=True)
    box = np.zeros(2), np.full(2, INF)
    assert_allclose(actual, expected_logpdf(rows, 0.09 * np.corrcoef(rows.T), points, *box))


def test_a_box_between_many_walls_has_the_mass_of_draws_that_are_folded_by_hand():
    rng = np.random.default_rng(0)
    rows, covariance = rng.uniform(size=(40, 20)), covariance_of(0.3, 0.5, 20)
    density = Bounded(whitened(rows, covariance), np.zeros(20), np.ones(20))
    draws = rows[rng.integers(40, size=10**5)]
    draws = draws + rng.multivariate_normal(np.zeros(20), covariance, len(draws))
    draws = np.abs(draws - 2 * np.rint(draws / 2))
    low, high = np.full(20, 0.02), np.full(20, 0.97)

    within = ((low <= draws) & (draws <= high)).all(axis=1).mean()
    assert density.probability(low, high) == pytest.approx(within, abs=0.006)
    corners = np.array([high, high - 0.05, np.r_[0.5, np.ones(19)]])
    below = (draws <= corners[:, None]).all(axis=2).mean(axis=1)
    assert_allclose(density.cdf(corners), below, atol=0.006)


@pytest.mark.parametrize("correlation", [-0.3, 0.0, 0.95])
def test_the_images_that_a_mixture_leaves_out_do_not_show(correlation):
    rng = np.random.default_rng(1)
    low, high = np.zeros(4), np.array([1, INF, INF, 1])
    groups = [rng.beta(0.5, 8, (30, 4)), rng.beta(8, 0.5, (3, 4)), np.zeros((1, 4))]
    covariances = [covariance_of(h, correlation, 4) for h in (0.1, 0.25, 0.03)]
    shares, points = [0.9, 0.0999, 0.0001], rng.beta(0.4, 0.4, (60, 4))
    parts = [
        Bounded(whitened(rows, covariance, precision=1e-4), low, high)
        for rows, covariance in zip(groups, covariances, strict=True)
    ]
    each = [
        expected_logpdf(rows, covariance, points, low, high, turns=3)
        for rows, covariance in zip(groups, covariances, strict=True)
    ]
    expected = logsumexp(each, axis=0, b=np.array(shares)[:, None])
    mixture = FoldedParts(parts, shares)
    assert_allclose(mixture.logpdf(points), expected, atol=2e-4)
    assert_allclose(mixture.pdf(points), np.exp(expected), atol=1e-4 * np.exp(expected.max()))
