"""A model's queries against the normal mixture that it stands for."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest, norm

import dkde
from support.data import mixture
from support.reference import reference_pdf

ROWS = mixture(400, 3)
H = np.array([0.5, 0.8, 0.6])
POINTS = mixture(30, 3) + 0.1


@pytest.fixture(scope="module", params=["exact", "auto", "lattice"])
def model(request):
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c"])
    return dkde.fit([frame[:100], frame[100:]], bandwidth=H, method=request.param)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-4 * np.max(expected))


def test_cdf_and_boxes(model):
    assert_close(model.cdf(POINTS), norm.cdf(POINTS[:, None], ROWS, H).prod(axis=2).mean(axis=1))
    a, c = norm(ROWS[:, 0], H[0]), norm(ROWS[:, 2], H[2])
    expected = np.mean((a.cdf(2) - a.cdf(-1)) * c.sf(0))
    assert_close(model.probability({"A": (-1, 2), "c": (0, None)}), expected)


def test_marginal_and_conditional(model):
    marginal = model.marginal(["c", "a"])
    assert marginal.columns == ["c", "a"]
    assert marginal.bandwidth.tolist() == [0.6, 0.5]
    points = POINTS[:, [2, 0]]
    assert_close(marginal.pdf(points), reference_pdf(ROWS[:, [2, 0]], points, H[[2, 0]]))
    weights = norm.pdf(-1, ROWS[:, 1], H[1])
    expected = reference_pdf(ROWS[:, 2], POINTS[:, 2], H[2], weights=weights)
    assert_close(model.conditional({"b": -1}).marginal("c").pdf(POINTS[:, 2]), expected)


def test_grid(model):
    axes, values = model.marginal(["a", "b"]).grid([60, 70])
    assert values.shape == (60, 70)
    assert np.trapezoid(np.trapezoid(values, axes[1]), axes[0]) == pytest.approx(1, abs=1e-3)
    assert_close(values[20], reference_pdf(ROWS[:, :2], [(axes[0][20], b) for b in axes[1]], H[:2]))
    (x,), _ = model.marginal("a").grid(3, {"a": (0, 1)})
    assert x.tolist() == [0, 0.5, 1]


def test_samples_follow_the_density(model):
    draws = model.sample(20_000, seed=0)
    np.testing.assert_array_equal(draws, model.sample(20_000, seed=0))
    for column, rows, h in zip(draws.T, ROWS.T, H, strict=True):
        fit = kstest(column[:2000], lambda x, r=rows, h=h: norm.cdf(x[:, None], r, h).mean(axis=1))
        assert fit.pvalue > 0.001
    assert np.mean(model.pdf(draws) >= model.level(0.9)) == pytest.approx(0.9, abs=0.01)
    assert model.level(1) == 0


def test_quantiles_are_wider_than_the_data():
    model = dkde.fit([np.array([0.0]), np.array([1.0])], bandwidth=1)
    assert model.quantile(0.01) < 0
    p = np.array([0.01, 0.5, 0.999])
    np.testing.assert_allclose(model.cdf(model.quantile(p)), p, atol=1e-9)
    assert_close(norm.cdf(model.quantile(p)[:, None], [0, 1]).mean(axis=1), p)


def test_times_come_back_as_times():
    days = pd.date_range("2024-03-01", "2024-03-31")
    model = dkde.fit(pd.DataFrame({"day": days, "x": np.arange(31.0) % 5}), bandwidth=[2, 1])
    by_day = model.marginal("day")
    assert abs(by_day.quantile(0.5) - np.datetime64("2024-03-16")) < np.timedelta64(1, "m")
    for point in ("2024-03-16", np.datetime64("2024-03-16"), days[15]):
        assert by_day.pdf([point]) == pytest.approx(1 / 31, rel=1e-4)
    assert by_day.grid(8)[0][0].dtype.kind == "M"
    assert model.pdf(model.sample(5, seed=0)).min() > 0
    with pytest.raises(dkde.Error, match="holds numbers in the points but times in the model"):
        by_day.pdf(pd.DataFrame({"day": [3.0]}))


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        (lambda model: model.quantile(0.5), "one column"),
        (lambda model: model.marginal("a").quantile(50), "between 0 and 1"),
        (lambda model: model.marginal(["a", "a"]), "named once"),
        (lambda model: model.marginal("z"), "not one of the columns: a, b, c"),
        (lambda model: model.conditional({"a": 0, "b": 0, "c": 0}), "not for all"),
        (lambda model: model.grid(10_000), "limit"),
        (lambda model: model.sample(10**10), "limit"),
        (lambda model: model.for_class(1), "no classes"),
        (lambda model: model.marginal("a").save("part.dkde"), "save the whole"),
    ],
)
def test_a_wrong_query_is_named(model, query, problem):
    with pytest.raises(dkde.Error, match=problem):
        query(model)
