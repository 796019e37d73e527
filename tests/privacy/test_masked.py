"""Masked fits by an honest coordinator."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import dkde
from dkde.common import errors
from dkde.common.privacy import shares
from dkde.common.privacy.integer_moments import STEPS, SumIntegerMoments
from dkde.common.privacy.mask_protocol import SendShare
from dkde.common.protocol.group import Group
from dkde.common.protocol.messages import Contribution
from dkde.common.summaries.summary import Rows
from dkde.common.tables.opening import open_shard
from dkde.coordinator.exact import exact_logpdf
from dkde.site_node.release_rows import ReleaseRows
from support.data import shared_file
from support.privacy import (
    fit,
    masked_sites,
    pooled,
    private_sites,
    rows_sites,
    table,
    tables,
)
from support.reference import reference_pdf

TABLES = tables()
POINTS = np.random.default_rng(0).normal(1, 1.5, (60, 2))


@pytest.mark.parametrize(
    ("columns", "keywords"),
    [
        ("x", {}),
        ("x", {"method": "linear", "bandwidth": "scott", "adjust": 0.7}),
        ("x", {"kernel": "epanechnikov", "bandwidth": 0.4}),
        ("x", {"range": {"x": (0, 2)}, "bounds": {"x": (0, 2)}}),
        ("xy", {}),
        ("xy", {"whiten": True}),
        ("xy", {"label": "group", "classes": ["b", "a"]}),
    ],
)
def test_the_result_is_the_unmasked_one(columns, keywords):
    columns, points = list(columns), POINTS[:, : len(columns)]
    keywords = {"bandwidth": "normal"} | keywords
    masked = fit(masked_sites(TABLES, labels=("group",)), columns, **keywords)
    plain = fit(rows_sites(TABLES), columns, **keywords)
    assert (masked.report.release, plain.report.release) == ("masked", "rows")
    assert masked.report.rounds == plain.report.rounds == 2
    assert (masked.n, masked.classes) == (plain.n, plain.classes)
    for ours, theirs in zip(masked.record.classes, plain.record.classes, strict=True):
        np.testing.assert_allclose(ours.bandwidth, theirs.bandwidth, rtol=1e-11)
    expected = plain.pdf(points)
    np.testing.assert_allclose(masked.pdf(points), expected, rtol=0, atol=1e-6 * expected.max())


def test_the_result_is_the_pooled_estimate():
    rows, model = pooled(TABLES, "xy"), fit(masked_sites(TABLES), ["x", "y"], bandwidth="normal")
    expected = reference_pdf(rows, POINTS, rows.std(axis=0, ddof=1) * len(rows) ** (-1 / 6))
    np.testing.assert_allclose(model.pdf(POINTS), expected, rtol=0, atol=1e-4 * expected.max())


def test_values_far_from_zero_keep_their_spread():
    far = {name: {"x": 1e9 + rows["x"]} for name, rows in TABLES.items()}
    model = fit(masked_sites(far), range={"x": (1e9 - 100, 1e9 + 1000)}, bandwidth="normal")
    rows = pooled(far, "x") - 1e9
    assert model.bandwidth[0] == pytest.approx(rows.std(ddof=1) * (0.75 * len(rows)) ** -0.2, 1e-9)
    default = fit(masked_sites(far), range={"x": (1e9 - 100, 1e9 + 1000)})
    quartiles = np.quantile(rows, [0.25, 0.75])
    assert default.quantile([0.25, 0.75]) - 1e9 == pytest.approx(quartiles, abs=0.1)


def test_powers_are_exact_however_the_rows_are_divided():
    values = np.random.default_rng(1).uniform(-1, 1, (1500, 2))
    values[:600] = [1, -1]
    aggregator = SumIntegerMoments(np.full(2, -1.0), np.full(2, 1.0))
    steps = np.array([[1, *(round(Fraction(x) * STEPS) for x in row)] for row in values], object)
    parts = [aggregator.summarise(Rows(part)) for part in np.split(values, [777])]
    assert (aggregator.summarise(Rows(values)).sums == steps.T @ steps).all()
    assert (parts[0].merge(parts[1]).sums == steps.T @ steps).all()


def test_a_constant_column_is_named():
    constant = {name: {"x": np.full(20, 0.1)} for name in TABLES}
    with pytest.raises(errors.DataError, match="'x' has the same value"):
        fit(masked_sites(constant), bandwidth="normal")
    assert fit(masked_sites(constant)).quantile([0.01, 0.99]) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(("budget", "allowed"), [("8KB", 8000), (0.9, 0.9 * 4 * 1250 * 2 / 3)])
def test_a_budget_pays_for_every_masked_byte(budget, allowed):
    sites = masked_sites(TABLES)
    report = fit(sites, ["x", "y"], budget=budget).report
    assert all(0.85 * allowed < site.payload_bytes <= allowed for site in report.sites)
    assert sites[0].exchanges[-1][1].summaries[""].words.nbytes < allowed + 100


def test_nothing_of_one_site_is_in_a_reply_or_the_report():
    gappy = TABLES | {"west": {"x": np.r_[TABLES["west"]["x"], np.nan, 50]}}
    sites = masked_sites(gappy)
    model = fit(sites)
    for site in sites:
        for _, reply in site.exchanges:
            assert [replace(own, payload_bytes=0) for own in reply.sites] == [
                Contribution(site.name)
            ]
    assert {(site.rows, site.dropped) for site in model.report.sites} == {(None, None)}
    assert (model.n, model.record.fingerprints) == (1250, {})
    assert model.report.notes[0].startswith("2 rows in all were left out")


def test_times_stay_times():
    days = {
        name: {"day": np.datetime64("2024-01-01") + np.abs(20 * rows["x"]).astype("m8[D]")}
        for name, rows in TABLES.items()
    }
    span = {"day": ("2024-01-01", "2024-12-31")}
    assert fit(masked_sites(days), ["day"], range=span).record.kinds == ("date",)
    days["west"] = {"day": np.linspace(19730, 19800, 30)}
    with pytest.raises(errors.DataError, match="a site refuses"):
        fit(masked_sites(days), ["day"], range=span)


def test_a_tree_passes_on_only_masked_sums():
    east, north, west = masked_sites(TABLES)
    model = fit([east, Group("north", [west], north)])
    np.testing.assert_array_equal(
        model.pdf(POINTS[:, 0]), fit([east, north, west]).pdf(POINTS[:, 0])
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"range": {}}, "needs --range x=LOW:HIGH; .*linear or spline"),
        ({"range": {"x": (-1e200, 1e200)}}, "too far out"),
        ({"where": "y=high"}, "only group as a label or in a condition on text"),
        ({"where": "group<b"}, "only with a class, by = or !="),
        ({"where": "group=a", "label": "group", "classes": ["a"]}, "with --classes"),
        ({"weights": "y"}, "refuses --weights; .*accepts"),
        ({"method": "sample", "budget": 0.5}, "method sample .*accept auto, linear, spline"),
        ({"method": "lattice"}, "method lattice"),
        ({"method": "exact"}, "method exact"),
        ({"bandwidth": "sj"}, "rule sj .*normal, scott"),
        ({"bandwidth": "nrd0"}, "rule nrd0"),
        ({"label": "group"}, "needs --classes"),
        ({"label": "y", "classes": [1]}, "only group as a label"),
        ({"epsilon": 1}, "only masked totals"),
        ({"sites": ["east", "west"]}, r"whole roster \(east, north, west\), not over east, west"),
    ],
)
def test_a_refusal_says_what_would_be_accepted(keywords, message):
    with pytest.raises(errors.RefusedError, match=message):
        fit(masked_sites(TABLES, labels=("group",)), **keywords)


def test_no_column_is_a_label_unless_it_is_listed():
    with pytest.raises(errors.RefusedError, match="no column as a label"):
        fit(masked_sites(TABLES), label="group", classes=["a", "b"])


def test_exact_queries_are_refused():
    sites = masked_sites(TABLES)
    with pytest.raises(errors.RefusedError, match="only moments and the weights of a whole grid"):
        exact_logpdf(Group("coordinator", sites), fit(sites).record, POINTS[:, :1])


def test_a_grid_past_the_limit_is_refused_before_it_is_made():
    with pytest.raises(errors.LimitError, match="narrow the ranges"):
        fit(
            masked_sites(TABLES),
            ["x", "y"],
            range={"x": (-1e4, 1e4), "y": (-1e4, 1e4)},
            bandwidth="normal",
        )


def test_a_fit_runs_at_one_level(tmp_path):
    masked, names = masked_sites(TABLES), list(TABLES)
    with pytest.raises(errors.RefusedError, match=r"site south: .*--sites"):
        fit(masked + rows_sites({"south": table(3)}))
    with pytest.raises(errors.RefusedError, match=r"site south: .*--epsilon"):
        fit(masked + private_sites({"south": table(3)}, tmp_path))
    assert fit(masked + rows_sites({"south": table(3)}), sites=names).n == 1250


def refusal(sites, kind, *arguments, **keywords):
    """The text of a refusal, which must not tell the sites apart."""
    with pytest.raises(kind) as refused:
        fit(sites, *arguments, **keywords)
    assert not any(site.name in str(refused.value) for site in sites)
    return str(refused.value)


@pytest.mark.parametrize("count", [0, 9])
def test_too_few_rows_are_refused_without_saying_where(count, caplog):
    sites = masked_sites(TABLES | {"west": table(2, count)})
    assert "--min-rows" in refusal(sites, errors.RefusedError)
    assert f"it has {count}" in caplog.text
    assert fit(masked_sites(TABLES | {"west": table(2, 10)})).n == 1110


@pytest.mark.parametrize("count", [0, 9])
def test_every_class_needs_enough_rows_at_every_site(count):
    west = table(2, 50) | {"group": np.array(["b"] * count + ["a"] * (50 - count))}
    sites = masked_sites(TABLES | {"west": west}, labels=("group",))
    assert "--min-rows" in refusal(sites, errors.RefusedError, label="group", classes=["a", "b"])
    assert fit(sites, label="group", classes=["a"]).classes == ["a"]


def test_a_total_that_would_be_clevelands_is_refused():
    hospitals = dict(list(pd.read_csv(shared_file("heart.csv")).groupby("site")))
    spans = {"ca": (0, 3), "slope": (1, 3), "thal": (3, 7)}
    sites = masked_sites(hospitals)
    assert "--min-rows" in refusal(sites, errors.RefusedError, list(spans), range=spans)
    assert fit(sites, ["age"], range={"age": (18, 100)}).n == 920


def test_a_bad_row_is_refused_without_saying_where(caplog):
    sites = masked_sites(TABLES | {"west": {"x": [*map(str, range(-5, 9)), "secret"]}})
    assert "secret" not in refusal(sites, errors.DataError)
    assert "secret" in caplog.text


def test_overflow_is_refused(monkeypatch):
    monkeypatch.setattr(shares, "_MOST_ROWS", 3 * 700)
    assert "overflow" in refusal(masked_sites(TABLES), errors.LimitError)


def test_a_shard_that_changes_between_the_rounds_is_noticed(tmp_path):
    path = tmp_path / "west.csv"
    pd.DataFrame(TABLES["west"]).to_csv(path)
    sites = masked_sites(TABLES | {"west": path})

    def rewrite(request, answer):
        reply = answer(request)
        if isinstance(request.question, SendShare):
            pd.DataFrame(table(5, 150)).to_csv(path)
        return reply

    sites[2].meddle = rewrite
    assert "has changed" in refusal(sites, errors.DataError)
    assert fit(sites).n == 1250


@pytest.mark.parametrize("exchanges", range(5))
def test_a_dropout_aborts_the_fit_by_name(exchanges):
    sites = masked_sites(TABLES | {"south": table(3)})
    asked = []

    def drop_out(request, answer):
        asked.append(request)
        if len(asked) > exchanges:
            raise errors.UnreachableError("it is down")
        return answer(request)

    sites[1].meddle = drop_out
    with pytest.raises(errors.UnreachableError, match=r"site north: it is down; .*whole roster"):
        fit(sites, min_sites=3)
    assert len(asked) == exchanges + 1
    sites[1].meddle = None
    assert fit(sites, min_sites=3).n == 1650


def test_a_site_outside_the_roster_may_be_down_and_is_waited_for_once():
    def down(request, answer):
        asked.append(request)
        raise errors.UnreachableError("it is down")

    (east, north, west), (south,) = masked_sites(TABLES), rows_sites({"south": table(3)})
    south.meddle, asked = down, []
    model = fit([east, south, Group("north", [west], north)], sites=list(TABLES))
    assert (model.n, model.report.missing_sites, len(asked)) == (1250, (), 1)


def test_an_ordinary_fit_still_takes_two_rounds():
    nodes = [ReleaseRows(name, open_shard(rows)) for name, rows in TABLES.items()]
    assert fit(nodes, method="spline").report.rounds == 2
    assert dkde.fit(list(TABLES.values()), ["x"]).report.release == "rows"
