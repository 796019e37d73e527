"""The notes of a fit about a site that looks unlike the others."""

import numpy as np
import pandas as pd
import pytest

import dkde
from dkde.common.protocol.group import Group
from support.data import shared_file
from support.privacy import fit, rows_sites


def site_notes(model):
    return [note for note in model.report.notes if " at site " in note]


def cholesterol(sites=4, rows=193):
    return np.random.default_rng(0).normal(240, 55, (sites, rows)).round()


@pytest.mark.parametrize("bandwidth", ["auto", "normal"])
@pytest.mark.parametrize("sites", [2, 3, 4])
def test_a_site_on_another_scale_is_named(sites, bandwidth):
    values = cholesterol(sites)
    values[1] *= 2.2
    (note,) = site_notes(dkde.fit(list(values), bandwidth=bandwidth))
    assert "'x0' looks unlike the others at site shard1" in note
    assert ("of its rows are from" in note) == (bandwidth == "auto")


@pytest.mark.parametrize(("sites", "coded"), [(2, [0]), (2, [1]), (5, [1, 3]), (40, [30])])
def test_a_code_for_missing_values_is_named(sites, coded):
    values = cholesterol(sites)
    values[coded, :49] = 0
    notes = site_notes(dkde.fit(list(values)))
    assert len(notes) == len(coded)
    for number, note in zip(coded, notes, strict=True):
        assert f"site shard{number}: about 25% of its rows are at 0" in note


@pytest.mark.parametrize("bandwidth", ["auto", "normal", 1.0])
def test_a_constant_is_noted_unless_it_is_the_usual_value(bandwidth):
    rare = np.zeros((3, 300))
    rare[1:, :2] = 3
    assert site_notes(dkde.fit(list(rare), bandwidth=bandwidth)) == []
    imputed = cholesterol()
    imputed[0] = imputed.mean()
    (note,) = site_notes(dkde.fit(list(imputed), bandwidth=bandwidth))
    assert "constant at site shard0" in note


def test_a_site_is_compared_with_the_others_and_not_with_itself():
    values = np.random.default_rng(0).normal(size=(3, 500))
    values = (values - values.mean(axis=1)[:, None]) / values.std(axis=1, ddof=1)[:, None]
    notes = site_notes(dkde.fit(list(values + np.array([[10], [20], [40]]))))
    assert "site shard1: 20 ± 1, against 25 ± 1" in notes[1]


def test_unequal_weights_raise_no_false_alarm():
    rng = np.random.default_rng(0)

    def notes(rows, shift):
        sites = [
            {"x": rng.normal(mean, 1, rows), "w": rng.lognormal(size=rows)}
            for mean in (0, 0, shift)
        ]
        return site_notes(dkde.fit(sites, "x", weights="w"))

    assert not any(notes(40, 0) for _ in range(20))
    assert "at site shard2" in notes(200, 5)[0]


def test_a_site_below_a_relay_is_named():
    values = cholesterol() / 100
    values[3, :49] = 0
    first, *others = rows_sites({name: {"x": x} for name, x in zip("abcd", values, strict=True)})
    (note,) = site_notes(fit([first, Group("relay", others)]))
    assert "at site d: about 25% of its rows are at 0" in note


@pytest.mark.parametrize(("sites", "rows", "shift"), [(4, 20_000, 25), (60, 15, 0)])
def test_modest_differences_and_chance_are_not_noted(sites, rows, shift):
    values = cholesterol(sites, rows)
    values[1] += shift
    assert site_notes(dkde.fit(list(values))) == []


def test_real_hospitals_are_noted_only_for_their_zeros():
    hospitals = dict(list(pd.read_csv(shared_file("heart.csv")).groupby("site")))
    assert site_notes(dkde.fit(hospitals, ["age", "thalach", "trestbps"])) == []
    constant, zeros = site_notes(dkde.fit(hospitals, "chol"))
    assert "constant at site switzerland" in constant
    assert "about 25% of its rows are at 0" in zeros
