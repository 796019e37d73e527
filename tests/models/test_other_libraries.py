"""The estimators for scikit-learn, and the page for people who come from other libraries."""

import pickle
import re

import KDEpy
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sklearn.neighbors
import statsmodels.api
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import dkde
from dkde.sklearn import KernelClassifier, KernelDensity
from support.data import ROOT, mixture
from support.reference import reference_logpdf

PAGE = (ROOT / "docs/other-libraries.md").read_text()
SAME = re.findall(r"^\| `(.+)` \| `(.+)` \|$", PAGE.split("| In R |")[0], re.MULTILINE)


@pytest.mark.parametrize("estimator", [KernelDensity(), KernelClassifier()], ids=repr)
def test_scikit_learns_own_checks_pass(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("weights", [None, np.arange(300) % 3, np.linspace(0.1, 2, 300)])
@pytest.mark.parametrize(
    ("kernel", "columns", "bandwidth"),
    [
        ("gaussian", 1, 0.75),
        ("gaussian", 3, "scott"),
        ("gaussian", 9, "silverman"),
        ("tophat", 1, 0.5),
        ("epanechnikov", 1, 0.5),
    ],
)
def test_the_numbers_are_scikit_learns(kernel, columns, bandwidth, weights):
    rows = mixture(300, columns)
    ours, theirs = (
        kind(kernel=kernel, bandwidth=bandwidth, leaf_size=999).fit(rows, sample_weight=weights)
        for kind in (KernelDensity, sklearn.neighbors.KernelDensity)
    )
    points = rows[1:90:3] + 0.1
    np.testing.assert_allclose(ours.score_samples(points), theirs.score_samples(points), atol=1e-9)
    assert ours.bandwidth_ == pytest.approx(theirs.bandwidth_)
    if kernel == "gaussian":
        np.testing.assert_allclose(ours.sample(50, random_state=0), theirs.sample(50, 0))


def test_every_parameter_of_scikit_learns_is_taken():
    KernelDensity(**sklearn.neighbors.KernelDensity().get_params()).fit(mixture(20, 2))


@pytest.mark.parametrize("unit", [1e13, 1e20])
def test_weights_too_large_to_be_counts_are_weights(unit):
    rows, weights = mixture(300, 2), 1 + np.arange(300) % 3
    large, small = (
        KernelDensity(bandwidth=1).fit(rows, sample_weight=each * weights) for each in (unit, 1)
    )
    np.testing.assert_allclose(large.score_samples(rows), small.score_samples(rows))


@pytest.mark.parametrize("bandwidth", ["auto", 1.0])
def test_no_draws_are_an_empty_table(bandwidth):
    assert KernelDensity(bandwidth=bandwidth).fit(mixture(20, 2)).sample(0).shape == (0, 2)


def test_a_search_on_digits_finds_the_best_bandwidth():
    rows = PCA(15, random_state=0).fit_transform(load_digits().data[:500])
    widths, folds = [1.0, 3.0, 4.0, 10.0], [(np.arange(100, 500), np.arange(100))]
    search = GridSearchCV(KernelDensity(), {"bandwidth": widths}, cv=folds).fit(rows)
    expected = [reference_logpdf(rows[100:], rows[:100], np.full(15, h)).sum() for h in widths]
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected, rtol=1e-10)


def test_the_default_adapts_and_keeps_the_features_names():
    frame = pd.DataFrame({"dose": np.random.default_rng(0).lognormal(3, 2, 2000)})
    fitted = KernelDensity().fit(frame)
    truth = scipy.stats.lognorm(2, scale=np.exp(3)).logpdf(frame["dose"]).mean()
    assert fitted.score(frame) / len(frame) == pytest.approx(truth, abs=0.01)
    assert fitted.model_.columns == ["dose"] and fitted.sample(99, 0).min() > 0
    copy = pickle.loads(pickle.dumps(fitted))
    assert copy.score(frame) == pytest.approx(fitted.score(frame), rel=1e-4)
    one_row = KernelDensity().fit([[0.0]]).score_samples([[1.0]])
    assert one_row == pytest.approx(scipy.stats.norm.logpdf(1))


def test_the_classifier_follows_bayes_rule_in_a_pipeline():
    rows, classes = load_wine(return_X_y=True)
    names, priors = np.array(["b", "B", " b"])[classes], np.array([1, 5, 2])
    classifier = KernelClassifier(bandwidth=2, priors=priors)
    pipeline = make_pipeline(StandardScaler(), classifier).fit(rows, names)
    scaled = pipeline[0].transform(rows)
    logs = [
        reference_logpdf(scaled[names == c], scaled, np.full(13, 2.0)) for c in np.unique(names)
    ]
    joint = np.exp(logs).T * priors
    np.testing.assert_allclose(pipeline.predict_proba(rows), joint / joint.sum(axis=1)[:, None])
    np.testing.assert_allclose(np.exp(pipeline.predict_log_proba(rows)).T, joint.T / joint.sum(1))
    assert pipeline.predict(rows).tolist() == np.unique(names)[joint.argmax(axis=1)].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "cosine"}, "kernel must be one of"),
        ({"kernel": "tophat"}, "round in several columns"),
        ({"metric": "haversine"}, "only the euclidean"),
        ({"metric_params": {"p": 1}}, "no metric_params"),
        ({"bandwidth": -1}, "must be positive"),
    ],
)
def test_what_would_give_other_numbers_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        KernelDensity(**options).fit(mixture(20, 2))


def test_the_pages_example():
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    assert names["accuracy"] > 0.95 and len(SAME) == 7


@pytest.mark.parametrize(("theirs", "ours"), SAME)
def test_the_pages_calls_agree(theirs, ours):
    rows = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 0.5], [0, 2]]
    names = {"rows": rows, "x": rows[:, 0], "points": rows[:20] + 0.1, "at": rows[:20, 0] + 0.1}
    names |= {each.__name__: each for each in (KDEpy, scipy, sklearn, statsmodels, dkde)}
    np.testing.assert_allclose(eval(ours, names), eval(theirs, names), rtol=5e-3)
