"""Tables of more than 32 columns."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm
from sklearn.datasets import load_digits

import dkde
from dkde.common.strata import Strata
from dkde.common.summaries.stratify import divide
from dkde.common.summaries.summary import Rows
from support.data import mixture
from support.reference import reference_logpdf


@pytest.fixture(scope="module")
def digits():
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(images))
    return images[order], labels[order]


@pytest.fixture(scope="module")
def clusters():
    new, rows = np.split(mixture(2500, 48), [1000])
    return new, rows, dkde.fit(rows)


def test_logpdf_is_right_in_1024_columns_where_pdf_underflows():
    rows, points = np.split(np.random.default_rng(0).normal(0, 50, (310, 1024)), [300])
    model = dkde.fit([rows[:100], rows[100:]], bandwidth=20)
    expected = reference_logpdf(rows, points, np.full(1024, 20.0))
    assert expected.max() < -5000 and not model.pdf(points).any()
    np.testing.assert_allclose(model.logpdf(points), expected, atol=0.01)
    with pytest.raises(dkde.LimitError, match="1,025 columns"):
        dkde.fit(np.zeros((1100, 1025)))


@pytest.mark.parametrize("whiten", [False, True])
def test_the_normal_rule_is_the_textbook_estimate(whiten):
    points, rows = np.split(mixture(205, 40) + 1e6, [5])
    weights = np.random.default_rng(0).uniform(1, 2, len(rows))
    model = dkde.fit([rows[:70], rows[70:]], weights=weights, bandwidth="normal", whiten=whiten)
    count, covariance = weights.sum() ** 2 / (weights @ weights), np.cov(rows.T, aweights=weights)
    kernel = covariance if whiten else np.diag(covariance.diagonal())
    normal = multivariate_normal(cov=kernel * (4 / (count * 42)) ** (2 / 44))
    expected = [logsumexp(normal.logpdf(rows - x), b=weights / weights.sum()) for x in points]
    np.testing.assert_allclose(model.logpdf(points), expected, atol=0.01)


def test_the_default_beats_a_normal_and_every_round_kernel_on_images(digits):
    new, rows = np.split(digits[0], [100])
    new = new + np.random.default_rng(0).uniform(-0.5, 0.5, new.shape)
    normal = multivariate_normal(rows.mean(axis=0), np.cov(rows.T) + np.eye(64) / 12)
    peers = [reference_logpdf(rows, new, np.full(64, h)) for h in (2.0, 2.5, 3.0)]
    best = max(np.median(logs) for logs in [normal.logpdf(new), *peers])
    assert np.median(dkde.fit(rows).logpdf(new)) > best + 1


def test_a_varied_minority_shapes_the_kernel_too():
    generator = np.random.default_rng(0)
    scales = generator.choice([1, 40], (1200, 1), p=[0.85, 0.15])
    new, rows = np.split(scales * generator.normal(size=(1200, 40)), [300])
    normal = norm(0, rows.std()).logpdf(new).sum(axis=1)
    assert dkde.fit(rows).logpdf(new).mean() > normal.mean() - 4


def test_images_are_classified(digits):
    images, labels = digits
    model = dkde.fit(images[400:], label=labels[400:])
    assert np.mean(np.asarray(model.predict(images[:400]), int) == labels[:400]) > 0.96


def test_draws_keep_the_clusters_and_the_spread(clusters):
    _, rows, model = clusters
    draws = model.sample(3000, seed=0)
    np.testing.assert_allclose(draws.std(axis=0), rows.std(axis=0), rtol=0.06)
    axis = np.linalg.eigh(np.cov(rows.T))[1][:, -1]
    places = np.sort(rows @ axis)
    found = np.sort(draws @ axis).searchsorted(places) / len(draws)
    as_normal, observed = (
        norm(places.mean(), places.std()).cdf(places),
        np.linspace(0, 1, len(rows)),
    )
    assert np.abs(found - observed).max() < np.abs(as_normal - observed).max() / 2


def test_outliers_are_the_share_asked_for(clusters):
    new, rows, model = clusters
    assert model.outliers(rows, 0.05, own_rows=True).mean() == pytest.approx(0.05, abs=0.005)
    assert model.outliers(new, 0.05).mean() == pytest.approx(0.05, abs=0.025)


def test_neither_the_sites_nor_a_far_row_change_the_model(clusters, tmp_path):
    new, rows, model = clusters
    dkde.fit([rows[900:], rows[:900]]).save(tmp_path / "wide.dkde")
    expected = model.logpdf(new)
    np.testing.assert_allclose(dkde.load(tmp_path / "wide.dkde").logpdf(new), expected, atol=0.02)
    with_far = dkde.fit(np.vstack([rows, np.full(48, -9999.0)]))
    assert with_far.logpdf(new).mean() == pytest.approx(expected.mean(), abs=0.5)


def test_few_rows_send_the_sites_no_covariance():
    rows = mixture(80, 40)
    assert "follows the correlations" in dkde.fit(rows).report.smoothing[0]
    assert dkde.fit(rows[:79]).report.smoothing == ("one kernel for all the rows",)
    assert "normal stood in" in dkde.fit(rows[:9], [f"x{a}" for a in range(40)]).report.notes[0]


def test_strata_reach_their_rows_in_thirty_columns():
    rows = np.random.default_rng(0).normal(size=(2000, 32))
    strata = Strata(np.array([1, 1e-3]), np.zeros((2, 32)), np.array([np.eye(32), 9 * np.eye(32)]))
    (_, in_narrow), _ = divide(Rows(rows), strata)
    assert in_narrow.sum() > 1999
