"""`describe`, judged by numpy and pandas on the pooled rows."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dkde
from dkde.common.models.requests import DescribeRequest
from dkde.common.protocol.group import Group
from dkde.common.protocol.messages import ALL
from dkde.common.protocol.status import Describe
from dkde.common.protocol.status import describing as describing_as
from dkde.common.summaries.ranks import RankCells, sorted_keys
from dkde.coordinator.describing import quantiles, statistics
from support import privacy

P = [0, 0.001, 0.025, 1 / 3, 0.5, 0.975, 1]
RNG = np.random.default_rng(0)
HARD = {
    "normal": RNG.normal(size=30_000),
    "ties": np.where(RNG.random(30_000) < 0.6, 5.0, RNG.normal(5, 1, 30_000)),
    "outliers": np.r_[1 + 1e-9 * RNG.normal(size=29_998), -1e90, 1e90],
    "neighbours": 1 + np.spacing(1.0) * RNG.integers(0, 2_000, 30_000),
    "all scales": RNG.choice([-1, 1], 30_000) * 10 ** RNG.uniform(-300, 90, 30_000),
    "zeros": np.array([0.0, -0.0, 0.0, -1.0]),
    "one row": np.array([3.5]),
}


def describe(nodes, columns, p=P, **options):
    request = DescribeRequest.parse(columns, p, **options)
    return dkde.Description(statistics.describe(Group("coordinator", nodes), request))


def frame(description):
    return pd.DataFrame(dict(description))


def found(description):
    return frame(description).filter(regex="^q").to_numpy()


@pytest.fixture
def few_cells(monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_CELLS", 256)


@pytest.fixture
def patients():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"x": rng.normal(size=600), "y": rng.poisson(4, 600).astype(float)})
    rows["arm"], rows["n"] = rng.choice(["a", "b", None], 600), rng.integers(0, 4, 600)
    rows.loc[::3, "x"], rows.loc[::7, "y"] = np.nan, np.nan
    return rows


def halves(rows):
    return {"east": rows[:250], "west": rows[250:]}


@pytest.mark.parametrize("name", HARD)
def test_quantiles_are_numpys_in_few_rounds_and_bounded_replies(name, few_cells):
    parts = np.array_split(np.sort(HARD[name]) if name == "normal" else HARD[name], 3)
    sites = privacy.rows_sites({f"s{k}": {"x": part} for k, part in enumerate(parts)})
    assert found(describe(sites, "x"))[0].tolist() == np.quantile(HARD[name], P).tolist()
    assert len(sites[0].exchanges) <= 4
    for _, reply in sites[0].exchanges:
        assert reply.sites[0].payload_bytes <= 2 * len(P) * 256 * 24


def test_cells_do_not_depend_on_how_rows_are_divided():
    def cells(values):
        return RankCells.of(*sorted_keys(values, None), 256)

    whole, merged = cells(HARD["ties"]), cells(HARD["ties"][:99]).merge(cells(HARD["ties"][99:]))
    for name in ("bits", "lows", "highs", "counts"):
        assert np.array_equal(getattr(whole, name), getattr(merged, name))


def test_a_site_is_not_sent_a_window_that_locates_anothers_rows(few_cells):
    crowd = 1 + np.spacing(1.0) * np.arange(600)
    secret = np.repeat([1234.5, np.nextafter(1234.5, 2e3)], 1000)
    sites = privacy.rows_sites({"east": {"x": crowd}, "west": {"x": secret}})
    assert found(describe(sites, "x", 0.5)) == np.median(np.r_[crowd, secret])
    (zoom,) = sites[0].exchanges[-1][0].question.zooms
    # A window of 52 bits spans a factor of two.
    assert min(window.bits for window in zoom.windows) >= 52


def test_each_column_uses_its_own_values_in_each_class_and_site(patients):
    table = frame(dkde.describe(halves(patients), ["x", "y"], p=0.3, label="arm", by_site=True))
    pooled = patients.assign(site=np.where(patients.index < 250, "east", "west"))
    groups = [(("all", "all"), pooled), *pooled.groupby(["site", "arm"])]
    expected = [
        (c, *key, g[c].count(), g[c].isna().sum(), g[c].mean(), g[c].std(), g[c].quantile(0.3))
        for key, g in groups
        for c in "xy"
    ]
    headings = ["column", "site", "arm", "n", "missing", "mean", "sd", "q30"]
    pd.testing.assert_frame_equal(table.iloc[:, :8], pd.DataFrame(expected, columns=headings))


def test_counts_stand_for_repeated_rows(patients, few_cells):
    options = {"p": P, "label": "arm", "where": "y>2", "range": {"x": (-1, 2)}}
    repeated = patients.loc[patients.index.repeat(patients.n)]
    pd.testing.assert_frame_equal(
        frame(dkde.describe(halves(patients), "x", counts="n", **options)),
        frame(dkde.describe(repeated, "x", **options)),
    )


def test_reasons_are_counted_apart(patients):
    options = {"label": "arm", "classes": "a", "where": "y>2", "range": {"x": (-1, 2)}}
    kept = patients[~(patients.y <= 2)]
    complete = kept.dropna()
    used = complete[complete.x.between(-1, 2) & (complete.arm == "a")]
    expected = [len(kept) - len(complete), len(complete) - len(used), len(patients) - len(kept)]

    line = frame(dkde.describe(halves(patients), "x", **options)).iloc[0]
    assert [line.n, line.missing, line.out_of_range, line.filtered] == [len(used), *expected]
    report = dkde.fit(halves(patients), "x", bandwidth=1, **options).report
    assert [report.missing, report.out_of_range, report.filtered] == expected
    assert report.sites[0].filtered == (patients[:250].y <= 2).sum()
    assert all(site.dropped == site.missing + site.out_of_range for site in report.sites)


@pytest.mark.parametrize(("missing", "is_noted"), [(900, True), (50, False)])
def test_a_fit_notes_many_missing_rows(missing, is_noted):
    values = np.r_[np.full(missing, np.nan), np.arange(1000 - missing)]
    notes = dkde.fit(values, bandwidth=50).report.notes
    assert any(f"{missing} of 1,000 rows miss a value" in note for note in notes) == is_noted


def test_times_keep_their_types_even_if_a_site_has_none():
    rows = pd.DataFrame({"day": pd.to_datetime(["2024-01-01", "2024-01-03", "2024-01-05"])})
    rows["wait"], rows["at"] = pd.to_timedelta([1, 2, 3], "h"), ["08:00", "09:30", "11:00"]
    blank = pd.DataFrame({"day": [None], "wait": [None], "at": ["09:30"]})
    table = dkde.describe([rows, blank], p=0.5)
    hours = datetime.timedelta(hours=1)
    assert list(table["q50"]) == [datetime.datetime(2024, 1, 3), 2 * hours, datetime.time(9, 30)]
    assert list(table["sd"][:2]) == [48 * hours, hours]
    assert list(table["missing"]) == [1, 1, 0]


def test_a_column_without_values_has_a_blank_line():
    table = dkde.describe({"x": [np.nan, np.nan], "y": [1.0, np.nan]}, p=0.5)
    assert repr(table).splitlines() == [
        "column  n  missing  mean  sd  q50",
        "x       0        2     -   -    -",
        "y       1        1     1   -    1",
    ]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"p": 50}, "between 0 and 1"),
        ({"p": "half"}, "must be numbers"),
        ({"kernel": "x"}, "no op"),
    ],
)
def test_wrong_arguments(options, problem):
    with pytest.raises(dkde.OptionError, match=problem):
        dkde.describe(np.arange(3.0), **options)


def test_counts_outside_their_window_are_refused():
    def meddle(request, ask):
        reply = ask(request)
        tally = reply.summaries["x"].classes[ALL]
        backwards = replace(tally.cells[0], lows=tally.cells[0].lows[::-1])
        classes = {ALL: replace(tally, cells=(backwards,))}
        return replace(reply, summaries={"x": replace(reply.summaries["x"], classes=classes)})

    sites = privacy.rows_sites(privacy.tables())
    sites[0].meddle = meddle
    with pytest.raises(dkde.FormatError, match="site east: its reply is malformed"):
        describe(sites, "x")


def test_masked_quantiles_are_as_fine_as_the_grid():
    tables = {name: {**t, "y": t["y"].round(1)} for name, t in privacy.tables().items()}
    options = {"range": privacy.RANGES, "label": "group", "classes": ["a", "b"]}
    masked = describe(privacy.masked_sites(tables, labels=("group",)), ["x", "y"], **options)
    exact = describe(privacy.rows_sites(tables), ["x", "y"], **options)
    assert list(masked["n"]) == list(exact["n"])
    assert masked["sd"] == pytest.approx(exact["sd"])
    assert masked["resolution"] == pytest.approx(0.001)
    assert found(masked) == pytest.approx(found(exact), abs=0.001)
    assert found(masked)[1::2] == pytest.approx(found(exact)[1::2], abs=1e-12)
    assert "as fine as the grid" in repr(masked)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_masked_roster_gives_only_its_totals_of_reasons(patients, is_old):
    def as_of_0_1(request, ask):
        reply = ask(request)
        if not isinstance(request.question, Describe):
            assert not request.question.run.question.count_reasons
            return reply
        (status,) = reply.summaries[ALL].sites
        return describing_as(replace(status, masking=replace(status.masking, counts_reasons=False)))

    options = {"where": "y>2", "range": {"x": (-1, 2)}, "bandwidth": 1}
    sites = privacy.masked_sites({f"s{k}": patients[k : k + 200] for k in (0, 200, 400)})
    sites[0].meddle = as_of_0_1 if is_old else None
    masked, plain = privacy.fit(sites, **options).report, dkde.fit(patients, "x", **options).report
    for reason in ("missing", "out_of_range", "filtered"):
        assert getattr(masked, reason) == (None if is_old else getattr(plain, reason))
        assert [getattr(site, reason) for site in masked.sites] == [None] * 3


def test_stricter_sites_give_no_exact_table(tmp_path):
    with pytest.raises(dkde.RefusedError, match="needs --range x="):
        describe(privacy.masked_sites(privacy.tables()), "x")
    with pytest.raises(dkde.RefusedError, match="--epsilon"):
        describe(privacy.private_sites(privacy.tables(), tmp_path), "x")


def test_a_private_table_is_paid_for_once_and_whole(tmp_path):
    tables = {"east": privacy.table(0, 20_000), "west": privacy.table(1, 20_000)}
    sites = privacy.private_sites(tables, tmp_path, epsilon_total=4)
    options = {"p": [0.25, 0.5], "range": privacy.RANGES}
    with pytest.raises(dkde.RefusedError, match="only ε = 4 left, not 6"):
        describe(sites, ["x", "y"], epsilon=6, **options)
    table = describe(sites, ["x", "y"], epsilon=4, **options)
    assert sites[0].node.ledger.epsilon_left() == 0
    assert describe(sites, ["x", "y"], epsilon=4, reuse=True, **options) == table

    expected = np.quantile(privacy.pooled(tables, "xy"), [0.25, 0.5], axis=0).T
    assert found(table) == pytest.approx(expected, abs=table["resolution"].min())
    assert table["n"] == pytest.approx(40_000, rel=0.01)
    assert np.isnan(table["missing"]).all()
    assert "as fine as the grid" in repr(table)


def test_classes_that_the_noise_hides_still_count_for_all(tmp_path):
    groups = np.repeat(np.arange(41), [2_000] + [25] * 40)
    rows = {"x": np.random.default_rng(0).uniform(-6, 9, len(groups)), "group": groups}
    options = {"label": "group", "classes": range(41), "range": {"x": (-6, 9)}, "epsilon": 1}
    table = describe(privacy.private_sites({"east": rows}, tmp_path), "x", **options)
    assert any("cannot be told from noise" in note for note in table.notes)
    # The noise has a deviation of about 80 rows.
    assert table["n"][0] == pytest.approx(3_000, abs=600)


def test_by_default_columns_of_text_are_left_out_and_named():
    east = {"name": [None, None], "x": [1, 2], "seen": ["2024-01-01", "2024-01-03"]}
    west = {"name": ["Lee", "Ng"], "x": ["3", "6"], "seen": [None, "2024-01-05"]}
    table = dkde.describe([east, west])
    assert (table["column"].tolist(), table["n"].tolist()) == (["x", "seen"], [4, 3])
    assert table.notes == ("left out the columns that hold text: 'name'",)
    with pytest.raises(dkde.DataError, match="holds text"):
        dkde.describe([east, west], ["name", "x"])
    with pytest.raises(dkde.DataError, match="text among its numbers"):
        dkde.describe({"x": ["1", "2", "lost"], "y": [1, 2, 3]})
