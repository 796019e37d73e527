import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import gaussian_kde, iqr, norm

import dkde
from support.data import mixture, shared_file


def bandwidth(rows, rule, **options):
    shards = np.array_split(np.asarray(rows, float), 2)
    return dkde.fit(shards, bandwidth=rule, method="exact", **options).bandwidth


def plain_sj(x):
    """Sheather and Jones's equation, summed over every pair of rows."""
    n, gaps, scale = len(x), x[:, None] - x, min(x.std(ddof=1), iqr(x) / 1.349)

    def fourth(g):
        z = gaps / g
        return ((z**4 - 6 * z**2 + 3) * norm.pdf(z)).sum() / (n * (n - 1) * g**5)

    def sixth(g):
        z = gaps / g
        return ((z**6 - 15 * z**4 + 45 * z**2 - 15) * norm.pdf(z)).sum() / (n * (n - 1) * g**7)

    ratio = -fourth(1.24 * scale * n ** (-1 / 7)) / sixth(1.23 * scale * n ** (-1 / 9))

    def equation(h):
        return (
            2 * np.sqrt(np.pi) * n * fourth(1.357 * ratio ** (1 / 7) * h ** (5 / 7))
        ) ** -0.2 - h

    return brentq(equation, scale / 100, 3 * scale)


@pytest.mark.parametrize(("rule", "in_scipy"), [("normal", "silverman"), ("scott", "scott")])
@pytest.mark.parametrize("dimensions", [1, 3])
def test_moment_rules_match_scipy(rule, in_scipy, dimensions):
    rows = mixture(500, dimensions)
    expected = np.sqrt(np.diag(gaussian_kde(rows.T, in_scipy).covariance))
    np.testing.assert_allclose(bandwidth(rows, rule), expected, rtol=1e-12)
    np.testing.assert_allclose(bandwidth(rows, rule, adjust=0.5), expected / 2, rtol=1e-12)


@pytest.mark.parametrize("shape", ["normal", "lognormal", "standard_cauchy", "uniform"])
@pytest.mark.parametrize("count", [9, 400])
def test_histogram_rules_match_their_formulas(shape, count):
    x = getattr(np.random.default_rng(0), shape)(size=count)
    nrd0 = 0.9 * min(x.std(ddof=1), iqr(x) / 1.34) * count**-0.2
    assert bandwidth(x, "nrd0") == pytest.approx(nrd0, rel=2e-3)
    assert bandwidth(x, "sj") == pytest.approx(plain_sj(x), rel=3e-3)


def test_sj_widens_with_the_dimension():
    rows = mixture(300, 2)
    widening = bandwidth(rows, "normal")[0] / bandwidth(rows[:, 0], "normal")
    expected = widening * [plain_sj(column) for column in rows.T]
    np.testing.assert_allclose(bandwidth(rows, "sj"), expected, rtol=3e-3)


@pytest.mark.parametrize("rule", ["normal", "scott", "nrd0", "sj"])
def test_rules_scale_with_the_data(rule):
    for x in (np.random.default_rng(1).lognormal(0, 2, 500), np.arange(1.0, 6)):
        assert bandwidth(20 * x + 7, rule) == pytest.approx(20 * bandwidth(x, rule), rel=1e-9)


def test_a_zero_quartile_range_falls_back_on_the_deviation():
    assert bandwidth([377, 347, 347, 347, 347, 347], "nrd0") == pytest.approx(7.702964)


def test_ties_leave_sj_a_bandwidth():
    assert bandwidth([1, 2, 3, 4, 5], "sj") == pytest.approx(plain_sj(np.arange(1.0, 6)), rel=3e-3)
    x = np.r_[np.zeros(800), np.random.default_rng(0).normal(size=200)]
    assert 0 < bandwidth(x, "sj") < bandwidth(x, "normal")


def test_the_report_says_when_another_rule_stood_in():
    x = np.repeat([0.0, 1.0], 500_000)
    model = dkde.fit(x, bandwidth="sj")
    assert model.report.notes == ("sj has no solution for column 'x0', so nrd0 stood in",)
    assert model.bandwidth == pytest.approx(0.9 * x.std(ddof=1) * len(x) ** -0.2)


@pytest.mark.parametrize("outlier", [1e6, 1e30])
def test_an_outlier_costs_rounds_but_no_accuracy(outlier):
    model = dkde.fit([np.arange(1.0, 100), np.array([outlier])], bandwidth="sj")
    assert model.bandwidth == pytest.approx(11.66, rel=0.002)
    assert model.report.rounds > dkde.fit(np.arange(100.0), bandwidth="sj").report.rounds == 3


@pytest.mark.parametrize(
    ("name", "column", "rule", "in_r"),
    [
        ("precip.csv", -1, "normal", 6.207253),
        ("precip.csv", -1, "nrd0", 3.847892),
        ("precip.csv", -1, "sj", 3.941),
        ("faithful.csv", 0, "nrd0", 0.334777),
        ("faithful.csv", 0, "sj", 0.1395),
    ],
)
def test_rules_match_r(name, column, rule, in_r):
    rows = pd.read_csv(shared_file(name)).iloc[:, column]
    assert bandwidth(rows, rule) == pytest.approx(in_r, rel=1e-6 if rule == "normal" else 0.01)


@pytest.mark.parametrize("rule", ["normal", "nrd0", "sj"])
def test_equal_weights_change_nothing(rule):
    x = mixture(200, 1)
    weighted = bandwidth(np.column_stack((x, np.full(200, 7.0))), rule, weights="x1")
    assert weighted == pytest.approx(bandwidth(x, rule), rel=1e-6)


@pytest.mark.parametrize("rule", ["normal", "sj"])
def test_each_class_has_its_own_bandwidth(rule):
    a, b = mixture(200, 1, 1)[:, 0], 30 * mixture(90, 1, 2)[:, 0]
    frame = pd.DataFrame({"x": [*a, *b, 5], "kind": ["a"] * 200 + ["b"] * 90 + ["lone"]})
    model = dkde.fit([frame[::2], frame[1::2]], label="kind", bandwidth=rule)
    assert model.for_class("a").bandwidth == pytest.approx(bandwidth(a, rule))
    assert model.for_class("b").bandwidth == pytest.approx(bandwidth(b, rule))
    assert model.for_class("lone").bandwidth > 0
    assert "in class 'lone' is constant" in model.report.notes[0]
