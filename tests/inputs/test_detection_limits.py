"""Values such as <5 and >1000."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dkde
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables.opening import open_shard
from support.privacy import fit, masked_sites, private_sites

TRUE = np.random.default_rng(0).lognormal(1.92, 0.75, 3000).round(1)
CELLS = np.where(TRUE < 5, "<5", np.where(TRUE > 30, "> 30", TRUE.astype(str)))
TABLES = {name: {"x": CELLS[k::3]} for k, name in enumerate(["east", "north", "west"])}
BELOW, ABOVE = np.sum(TRUE < 5), np.sum(TRUE > 30)
P = [0.4, 0.5, 0.75, 0.95]


def test_describe_gives_the_true_quantiles_between_the_limits():
    table = dkde.describe(list(TABLES.values()), p=P)
    assert_allclose([table[f"q{100 * p:g}"][0] for p in P], np.quantile(TRUE, P), rtol=1e-12)
    assert table["n"] == len(TRUE)
    below, above = table.notes
    assert below.startswith(f"{BELOW:,} values")
    assert "below a limit of 5 and were spread evenly from 0.1 to 4.9" in below
    assert above.startswith(f"{ABOVE} values")


@pytest.mark.parametrize("counted", [False, True])
def test_the_default_estimate_has_no_spike(counted):
    cells, counts = np.unique(CELLS, return_counts=True)
    model = dkde.fit({"x": cells}, counts=counts) if counted else dkde.fit(list(TABLES.values()))
    assert not model.axes[0].spikes
    assert model.axes[0].grain == pytest.approx(0.1)
    assert model.cdf([4.9]) == pytest.approx(BELOW / len(TRUE), abs=0.02)
    assert_allclose(model.quantile(P).ravel(), np.quantile(TRUE, P), rtol=0.04)
    assert any(note.startswith(f"{BELOW:,} values") for note in model.report.notes)


@pytest.mark.parametrize("level", ["masked", "private"])
def test_strict_sites_keep_them_within_the_range_and_do_not_count_them(tmp_path, level):
    given = {"epsilon": 20} if level == "private" else {}
    sites = private_sites(TABLES, tmp_path) if given else masked_sites(TABLES)
    model = fit(sites, range={"x": (3, 31)}, bandwidth=0.3, **given)
    assert model.report.rows == pytest.approx(len(TRUE), abs=30 if given else 0)
    assert model.quantile(0.5) == pytest.approx(np.median(TRUE), abs=0.3)
    assert not any("limit" in note for note in model.report.notes)


def test_a_masked_condition_is_not_decided_by_where_they_were_put():
    model = fit(masked_sites(TABLES), range={"x": (0, 50)}, where="x>3", bandwidth=1)
    assert (model.report.rows, model.report.missing) == (len(TRUE) - BELOW, BELOW)


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize(
    ("condition", "answers"),
    [
        ("x<5", "y?nn"),
        ("x<=5", "yynn"),
        ("x>=5", "n?yy"),
        ("x>3", "??yy"),
        ("x>0", "yyyy"),
        ("x=5", "n?nn"),
        ("x!=9", "yyyn"),
        ("x>2000", "nn?n"),
        ("x='<5'", "ynnn"),
    ],
)
def test_a_condition_is_met_failed_or_in_doubt(condition, answers, lenient):
    shard = open_shard({"x": ["<5", "≤5", ">1000", "9"]})
    (rows,) = shard.raw_rows({"x": "values"}, lenient)
    met, in_doubt = shard.reader(Selection(("x",)), lenient).test(rows, Condition.parse(condition))
    assert "".join(np.where(in_doubt, "?", np.where(met, "y", "n"))) == answers


def test_a_limit_has_the_files_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n" + "< 0,5;1\n" * 100 + "0,7;1\n")
    (batch,) = open_shard(tmp_path / "a.csv").read(Selection(("x",)))
    assert_array_equal(np.unique(batch.values), [0.1, 0.2, 0.3, 0.4, 0.7])


def test_what_cannot_be_kept_is_refused_without_advice_to_drop_it():
    with pytest.raises(dkde.DataError, match=r"write it as in <5 or >1000 \("):
        dkde.fit({"x": ["1", "2", "<LOD"]})
    with pytest.raises(dkde.DataError, match="cannot be counts"):
        dkde.fit({"x": [1, 2], "n": ["<5", "7"]}, counts="n")
    with pytest.raises(dkde.DataError, match="point 0 has no value"):
        dkde.fit({"x": [1, 2]}).pdf({"x": ["<5", "7"]})


def test_the_places_of_two_columns_are_unrelated():
    (batch,) = open_shard({"x": ["<5"] * 500, "y": ["<1"] * 500}).read(Selection(("x", "y")))
    assert abs(np.corrcoef(batch.values.T)[0, 1]) < 0.05


def test_the_places_do_not_depend_on_the_order_of_the_rows():
    def rows(order):
        table = {"x": CELLS[order], "age": order % 7, "arm": np.array(["a", "b"])[order % 2]}
        (batch,) = open_shard(table).read(Selection(("x", "age"), label="arm"))
        arms = np.array(batch.classes)[batch.labels]
        return sorted(zip(*batch.values.T, arms, strict=True))

    order = np.arange(len(CELLS))
    assert rows(order) == rows(order[::-1])
