"""Labels that differ only in case, outer spaces or Unicode form."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dkde
from dkde.common.privacy.counts import CountNoisily
from dkde.common.protocol import wire
from dkde.common.protocol.group import Group
from dkde.coordinator import rounds
from dkde.coordinator.exact import exact_logpdf
from support.privacy import Wired, ask, fit, masked_sites, options, private_sites, rows_sites

RNG = np.random.default_rng(0)
LABELS = {
    "east": ["SOUTH"] * 30 + [" south"] * 20 + ["Lie\u0300ge"] * 20,
    "north": ["south "] * 20 + ["Li\u00e8ge"] * 30,
    "west": ["South"] * 35 + ["LI\u00c8GE"] * 15,
}
MESSY = {name: {"x": RNG.normal(size=len(own)), "g": own} for name, own in LABELS.items()}
CLEAN = {
    name: {"x": own["x"], "g": ["south" if "u" in g.lower() else "Liège" for g in own["g"]]}
    for name, own in MESSY.items()
}
SHARDS = list(MESSY.values())


def test_they_are_one_class_in_the_commonest_spelling_through_a_relay():
    east, north, west = rows_sites(MESSY)
    tree = Group("coordinator", [Wired(Group("east", [north], east)), west])
    fitted = rounds.fit(tree, options(label="g", range=None, bandwidth=0.5))
    model, clean = dkde.Model(fitted), dkde.fit(list(CLEAN.values()), label="g", bandwidth=0.5)
    assert model.classes == ["Liège", "south"]
    assert any("'Liège', 'south'" in note for note in model.report.notes)
    expected = clean.for_class("south").pdf([0, 1])
    assert_allclose(model.for_class(" SOUTH").pdf([0, 1]), expected, rtol=1e-3)
    exact = exact_logpdf(tree, fitted.metadata, np.array([[0.0], [1.0]]), "South")
    assert_allclose(np.exp(exact), expected, rtol=1e-3)
    assert model.predict([0], priors={"LIÈGE": 1, "SOUTH": 0}).tolist() == ["Liège"]


def test_describe_conditions_and_declared_classes():
    table = dkde.describe(SHARDS, label="g")
    assert (table["g"].tolist(), table["n"].tolist()) == (["all", "Liège", "south"], [170, 65, 105])
    by_site = dkde.describe(SHARDS, label="g", by_site=True)
    assert by_site["g"].tolist()[1:] == ["Liège", "south"] * 3
    assert dkde.describe(SHARDS, "x", where="g=souTH")["n"] == 105
    declared = dkde.describe(SHARDS, label="g", classes=["souTH", "south"])
    assert (declared["g"].tolist(), declared["n"].tolist()) == (["all", "souTH"], [105, 105])


def test_each_of_several_labels_has_one_spelling():
    rows = {"x": [1, 2, 3], "g": ["a", "a", "A"], "sex": ["F", "F", "M"]}
    assert dkde.fit(rows, label=["g", "sex"], bandwidth=1).classes == [("a", "F"), ("a", "M")]


@pytest.mark.parametrize("level", ["masked", "private"])
def test_strict_sites_use_only_the_declared_spelling(tmp_path, level):
    if level == "masked":
        sites, given = masked_sites(MESSY, labels=("g",)), {}
    else:
        sites, given = private_sites(MESSY, tmp_path), {"epsilon": 10}
    model = fit(sites, label="g", classes=["sOuth", "liège"], bandwidth=1, **given)
    rows = {each.label: each.rows for each in model.record.classes}
    assert rows == pytest.approx({"sOuth": 105, "liège": 65}, abs=25 if given else 0)
    sent = b"".join(wire.encode(reply) for site in sites for _, reply in site.exchanges)
    assert b"south" not in sent.lower()


def test_a_masked_condition_matches_any_spelling():
    model = fit(masked_sites(MESSY, labels=("g",)), where="g=souTH", bandwidth=1)
    assert model.report.rows == 105


def test_a_strict_site_does_not_count_spellings_apart(tmp_path):
    twins = replace(options(label="g").selection, classes=("south", "SOUTH"))
    with pytest.raises(dkde.RefusedError, match="differ only in case"):
        ask(private_sites(MESSY, tmp_path)[0], CountNoisily(twins, 16, 1.0))


def test_a_stored_model_may_have_both_a_and_capital_a():
    metadata = dkde.fit({"x": [1, 2], "g": ["a", "b"]}, label="g", bandwidth=1).record
    first, second = metadata.classes
    old = replace(metadata, classes=(first, replace(second, label="A")))
    assert [old.class_info(label).label for label in "aA"] == ["a", "A"]


def test_letters_of_full_width_are_the_same_but_superscripts_are_not():
    labels = ["no 5", "no 5", "\uff2e\uff2f\u3000\uff15", "no\u00a05", "10\u2075", "105"]
    table = dkde.describe({"x": range(6), "g": labels}, label="g")
    found = dict(zip(table["g"], table["n"], strict=True))
    assert found == {"all": 6, "no 5": 4, "10\u2075": 1, "105": 1}
