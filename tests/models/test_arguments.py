"""What callers pass in Python, rightly and wrongly."""

import inspect

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import dkde
from dkde.cli.main import dkde as command
from support.data import mixture
from support.reference import reference_pdf

FRAME = pd.DataFrame(mixture(200, 2), columns=["a", "b"])
TIMES = FRAME.assign(at=pd.Timestamp("2024-01-31") + pd.to_timedelta(FRAME["a"], "h"))
H = [0.5, 2.0]


@pytest.fixture(scope="module")
def model():
    return dkde.fit(FRAME.assign(kind=["x", "y"] * 100), bandwidth=H, label="kind")


@pytest.fixture(scope="module")
def timed():
    return dkde.fit(TIMES, "at", bandwidth=0.5)


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_labelled_values_are_matched_by_name(model, form):
    point = form({"b": -2.0, "other": 7.0, "a": 1.0})
    assert_allclose(model.pdf(point), reference_pdf(FRAME, [[1, -2]], H), atol=1e-5)
    assert_allclose(model.marginal("a").pdf(point), reference_pdf(FRAME["a"], [1], 0.5), atol=1e-4)
    assert dkde.fit(FRAME, bandwidth=form({"b": 2, "a": 0.5})).bandwidth.tolist() == H


@pytest.mark.parametrize(
    "noon",
    [
        "2024-01-31T12:00",
        ["2024/1/31 14:00+02:00"],
        pd.Timestamp("2024-01-31 13:00", tz="Europe/Paris"),
        np.datetime64("2024-01-31T12"),
    ],
)
def test_a_time_in_any_form(timed, noon):
    assert_allclose(timed.pdf(noon), reference_pdf(FRAME["a"] / 24, [0.5], 0.5), atol=1e-4)


def test_modes_are_times(timed):
    [peak] = timed.modes()["at"]
    assert abs(peak - TIMES["at"].mean()) < pd.Timedelta("10min")


def test_numbers_and_times_are_not_taken_for_each_other(model, timed):
    for wrong in (2024, "2024", "20240131", "01/02/2024"):
        with pytest.raises(dkde.Error, match="takes times"):
            timed.cdf([wrong])
        with pytest.raises(dkde.Error, match="takes times"):
            timed.probability({"at": (wrong, None)})
    day_first, iso = timed.cdf(["31/01/2024", "2024-01-31"])
    assert day_first == iso
    with pytest.raises(dkde.Error, match="takes numbers"):
        model.marginal("a").pdf(TIMES["at"])
    with pytest.raises(dkde.Error, match="takes numbers"):
        model.conditional({"a": "2024-01-31"})


def test_collections_of_shards():
    rows = FRAME.to_numpy()
    named = dkde.fit({"east": rows[:50], "west": rows[50:]}).report.sites
    assert [(site.name, site.rows) for site in named] == [("east", 50), ("west", 150)]
    assert [site.rows for site in dkde.fit(iter([FRAME, FRAME[:9]])).report.sites] == [200, 9]


def test_one_class_needs_no_list():
    frame = FRAME.assign(kind=["old", "new"] * 100)
    assert dkde.fit(frame, label="kind", classes="old").classes == ["old"]


@pytest.mark.parametrize(
    "option",
    [
        {"adjust": "2"},
        {"seed": 1.5},
        {"min_sites": 0.5},
        {"whiten": "no"},
        {"budget": [1]},
        {"label": ""},
        {"bandwidth": {"a": 1}},
        {"bandwidth": np.eye(2)},
    ],
    ids=str,
)
def test_an_option_of_the_wrong_type_is_named(option):
    with pytest.raises(dkde.Error, match=next(iter(option))):
        dkde.fit(FRAME, **option)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda m: m.probability([(1, 2), (3, 4)]), "a dict"),
        (lambda m: m.conditional(50), "a dict"),
        (lambda m: m.grid(4, range=(0, 1)), "a dict"),
        (lambda m: m.predict([0, 0], priors=[0.5, 0.5]), "a dict"),
        (lambda m: m.marginal(0), "not one of the columns"),
        (lambda m: m.sample(2, seed=-1), "seed"),
        (lambda m: m.level("half"), "between 0 and 1"),
        (lambda m: m.pdf("absent.csv"), "absent.csv"),
        (lambda m: dkde.fit("absent.csv"), "absent.csv"),
    ],
)
def test_a_mistake_is_explained(model, call, problem):
    with pytest.raises(dkde.Error, match=problem):
        call(model)


def test_an_odd_site_of_times_is_described_in_times():
    days = np.arange("2024-01-01", "2024-01-22", dtype="M8[D]")
    [note] = dkde.fit([days, days[:11] - np.timedelta64(365, "D")]).report.notes
    assert "2023-01-06T00:00 ± 3.32 days, against 2024-01-11T00:00 ± 6.2 days" in note


@pytest.mark.parametrize("keyword", ["bandwidth", "bounds", "range", "min_sites", "dry_run"])
def test_the_help_of_each_interface_lists_an_option(keyword):
    for function in (dkde.fit, dkde.Federation.fit):
        assert keyword in inspect.signature(function).parameters
        assert f"\n{keyword}\n" in function.__doc__
    assert f"--{keyword.replace('_', '-')}" in CliRunner().invoke(command, ["fit", "--help"]).output


@pytest.mark.parametrize("keyword", ["weights", "label"])
def test_a_number_in_place_of_a_column_is_refused_by_its_keyword(keyword):
    with pytest.raises(dkde.OptionError, match=f"^{keyword} must be the name of a column"):
        dkde.fit(np.arange(5.0), **{keyword: 5})
