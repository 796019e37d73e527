"""Columns on which one normal-reference kernel misleads, against what the rows themselves say."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import find_peaks

import dkde
from support.data import r_table, shared_file


def fit(table, columns=None, **options):
    """Over three sites."""
    return dkde.fit([table[start::3] for start in range(3)], columns, bandwidth="auto", **options)


def count_peaks(model, low, high):
    density = model.pdf(np.linspace(low, high, 2000))
    return len(find_peaks(np.r_[0, density, 0], prominence=0.01 * density.max())[0])


def largest_cdf_gap(model, values):
    """Between recorded values, as a multiple of 1/√n + 0.002."""
    recorded, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    below = counts.cumsum()[:-1] / counts.sum()
    gaps = model.cdf((recorded[1:] + recorded[:-1]) / 2) - below
    return np.abs(gaps).max() / (counts.sum() ** -0.5 + 0.002)


@pytest.mark.parametrize(
    ("package", "name", "column"),
    [
        ("survival", "pbc", "bili"),
        ("survival", "flchain", "creatinine"),
        ("survival", "flchain", "kappa"),
        ("medicaldata", "covid_testing", "col_rec_tat"),
        ("medicaldata", "opt", "Apgar5"),
        ("medicaldata", "opt", "OTNF1"),
        ("datasets", "faithful", "eruptions"),
        ("datasets", "quakes", "depth"),
        ("AER", "CPS1988", "wage"),
        ("MASS", "Boston", "crim"),
        ("geepack", "koch", "day"),
        ("AER", "CPSSWEducation", "education"),
    ],
)
def test_the_cdf_follows_the_rows(package, name, column):
    values = pd.to_numeric(r_table(package, name)[column], errors="coerce").to_numpy(float)
    model = fit(values)
    assert largest_cdf_gap(model, values) <= 1
    assert model.cdf([-1e-9]) == 0
    assert model.sample(5000, seed=0).min() >= 0


def test_one_large_value_does_not_widen_its_class():
    table = r_table("medicaldata", "opt")
    table = table.assign(OTNF1=pd.to_numeric(table["OTNF1"], errors="coerce"))
    model = fit(table, "OTNF1", label="Group")
    for group, values in table.dropna(subset="OTNF1").groupby("Group")["OTNF1"]:
        found = model.for_class(group).probability({"OTNF1": (10, None)})
        assert found == pytest.approx(np.mean(values >= 10), abs=0.01)


def test_quantiles_of_skewed_columns():
    bilirubin = fit(r_table("survival", "pbc"), "bili").quantile([0.025, 0.5])
    np.testing.assert_allclose(bilirubin, [0.4, 1.4], atol=0.101)
    hours = fit(r_table("medicaldata", "covid_testing"), "col_rec_tat").quantile([0.025, 0.975])
    np.testing.assert_allclose(hours, [0.2, 18.3], atol=0.101, rtol=0.1)


@pytest.mark.parametrize("bounds", [None, {"x0": (0, None)}])
def test_a_wide_lognormal(bounds):
    values, shares = np.random.default_rng(0).lognormal(3, 2, 5000), [0.025, 0.25, 0.5, 0.75, 0.975]
    model = fit(values, bounds=bounds)
    np.testing.assert_allclose(model.quantile(shares), np.quantile(values, shares), rtol=0.12)
    assert model.cdf([0.0]) == 0
    assert "logarithmic" in model.report.smoothing[0]


def test_a_score_of_nine_or_more_includes_nine():
    scores = r_table("medicaldata", "opt")["Apgar5"].dropna()
    found = fit(scores).probability({"Apgar5": (9, None)})
    assert found == pytest.approx(np.mean(scores >= 9), abs=0.02)


def test_a_binomial_has_one_mode():
    model = fit(np.random.default_rng(0).binomial(24, 0.5, 60_000))
    assert count_peaks(model, 0, 24) == len(model.modes()) == 1
    assert model.probability({"x0": (15, None)}) == pytest.approx(0.154, abs=0.004)


def test_a_rounded_column_is_one_smooth_hill():
    assert count_peaks(fit(r_table("survival", "flchain"), "creatinine"), 0.3, 3) == 1


@pytest.mark.parametrize("columns", [["chol"], ["age", "chol"]])
def test_a_missing_value_code_stays_a_spike(columns):
    table = pd.read_csv(shared_file("heart.csv")).dropna(subset="chol")
    model = fit(table, columns)
    cholesterol, measured = model.marginal("chol"), table["chol"][table["chol"] > 0]
    zeros = np.mean(table["chol"] == 0)
    np.testing.assert_allclose(cholesterol.cdf([0, 50]), zeros, atol=0.005)
    quartiles = cholesterol.quantile(zeros + (1 - zeros) * np.array([0.25, 0.5, 0.75]))
    np.testing.assert_allclose(quartiles, measured.quantile([0.25, 0.5, 0.75]), atol=4)
    assert any("'chol'" in note and "spike at 0 " in note for note in model.report.notes)


@pytest.mark.parametrize("columns", [["oldpeak"], ["oldpeak", "chol"]])
def test_heaps_at_whole_numbers_are_spikes(columns):
    model = fit(pd.read_csv(shared_file("heart.csv")), columns)
    assert {0, 1, 2} <= set(model.record.axes[0].spikes)


def test_draws_keep_a_strong_correlation():
    rows = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.99], [0.99, 1]], 2000)
    draws = fit(rows).sample(50_000, seed=0)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(np.corrcoef(rows.T)[0, 1], abs=0.002)
    np.testing.assert_allclose(draws.std(axis=0), rows.std(axis=0), rtol=0.03)


def test_class_probabilities_are_calibrated():
    table = r_table("survival", "pbc")
    model, died = fit(table, "bili", label="status"), table["status"] == 2
    risk, middling = model.predict_proba(table)[:, 2], table["bili"].between(1.2, 2)
    assert risk[middling].mean() == pytest.approx(died[middling].mean(), abs=0.05)
    assert risk.mean() == pytest.approx(died.mean(), abs=0.015)


def test_a_table_of_counts_gives_the_model_of_its_rows():
    rng = np.random.default_rng(0)
    values = np.rint(np.r_[rng.normal(50, 3, 30_000), rng.normal(60, 3, 20_000)])
    recorded, counts = np.unique(values, return_counts=True)
    model = fit(pd.DataFrame({"x": recorded, "n": counts}), "x", counts="n")
    assert count_peaks(model, 35, 75) == 2
    expected = fit(values).pdf(recorded)
    np.testing.assert_allclose(model.pdf(recorded), expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize("rule", ["auto", "normal", "sj"])
def test_bearings_about_north(rule):
    bearings = np.degrees(np.random.default_rng(0).vonmises(0, 4, 3000)) % 360
    model = dkde.fit(bearings, axes={"x0": "circle:360"}, bandwidth=rule)
    (mode,) = model.modes()
    assert min(mode[0], 360 - mode[0]) < 8
    assert model.pdf(np.arange(360.0)).sum() == pytest.approx(1, abs=1e-3)
    expected = 2 * stats.vonmises(4).cdf(np.radians(10)) - 1
    assert model.probability({"x0": (350, 10)}) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("far", [[1000], [10_000] * 20, [1e30]])
def test_far_rows_move_nothing_else(far):
    values, points = np.abs(np.random.default_rng(0).normal(size=2000)), np.linspace(0, 4, 200)
    model, share = fit(np.r_[values, far]), 2000 / (2000 + len(far))
    np.testing.assert_allclose(model.pdf(points), share * fit(values).pdf(points), atol=0.02)
    (x,), density = model.grid()
    assert density[x < 5].max() == pytest.approx(0.8, abs=0.08)
    assert np.trapezoid(density[x < 5], x[x < 5]) == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("rule", ["auto", "normal"])
def test_a_time_of_day_is_on_a_circle(rule):
    minutes = np.rint(np.random.default_rng(0).normal(0, 60, 2000)).astype(int) % (24 * 60)
    model = dkde.fit({"at": [f"{m // 60:02}:{m % 60:02}:00" for m in minutes]}, bandwidth=rule)
    before, midnight, after = model.pdf(["23:59", "00:00", "00:01"])
    peak = stats.norm(0, 1 / 24).pdf(0)
    assert midnight == pytest.approx(peak, rel=0.08)
    assert (before, after) == pytest.approx((midnight, midnight), rel=0.01)


def test_draws_at_a_top_code_have_its_own_value_whatever_the_grain():
    earnings = r_table("causaldata", "cps_mixtape").re74.to_numpy()
    draws = dkde.fit(earnings).sample(20_000, seed=0)
    top = earnings.max()
    assert np.mean(draws == top) == pytest.approx(np.mean(earnings == top), abs=0.01)
