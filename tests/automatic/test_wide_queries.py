"""Queries of a table of more than 32 columns."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import dkde
from dkde.cli.main import dkde as command

COLUMNS = 100
_rng = np.random.default_rng(0)
MEANS, GROUPS = _rng.normal(0, 0.8, (3, COLUMNS)), np.repeat([0, 1, 2], [300, 200, 100])
ROWS = MEANS[GROUPS] + _rng.normal(size=(len(GROUPS), COLUMNS))


@pytest.fixture(scope="module")
def model():
    return dkde.fit(ROWS)


@pytest.mark.parametrize(
    "options",
    [{}, {"bandwidth": "normal", "label": GROUPS % 2}, {"bandwidth": "normal", "whiten": True}],
    ids=["auto", "classes", "whitened"],
)
def test_clusters_are_found(options):
    model = dkde.fit(ROWS, **options)
    assert model.cluster(ROWS).tolist() == GROUPS.tolist()
    assert adjusted_rand_score(model.cluster(ROWS, "kittler"), GROUPS) == 1
    assert model.cluster(model.modes()).tolist() == [0, 1, 2]
    assert np.linalg.norm(model.modes()[:, None] - MEANS, axis=2).argmin(axis=1).tolist() == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize("rows", [600, 3000])
@pytest.mark.parametrize(("axes", "count"), [(1, 1), (1, 2), (1, 5), (2, 1), (2, 9)])
def test_rows_near_a_line_or_a_plane_are_not_cut_up(axes, count, rows):
    rng = np.random.default_rng(0)
    groups = rng.integers(count, size=rows)
    centres = np.column_stack(np.unravel_index(groups, [round(count ** (1 / axes))] * axes))
    spread = rng.normal(size=(rows, axes)) if count > 1 else rng.random((rows, axes))
    table = (6 * centres + spread) @ rng.normal(size=(axes, 50)) + rng.normal(0, 0.03, (rows, 50))
    model = dkde.fit(table)
    assert len(model.modes()) == count
    assert adjusted_rand_score(model.cluster(table), groups) > 0.95
    assert adjusted_rand_score(model.cluster(table, "kittler"), groups) > 0.95


@pytest.mark.parametrize("oddity", ["copies", "weights", "a far row"])
def test_two_groups_on_a_line_stay_whole(oddity):
    rng = np.random.default_rng(0)
    groups, along = np.arange(600) % 2, rng.normal(size=40)
    table = np.outer(8 * groups + rng.normal(size=600), along) + rng.normal(0, 0.05, (600, 40))
    weights = rng.lognormal(size=600) if oddity == "weights" else None
    if oddity == "copies":
        table = np.tile(table[:200], (3, 1))
    elif oddity == "a far row":
        table[0] = 1e6
    assert adjusted_rand_score(dkde.fit(table, weights=weights).cluster(table), groups) > 0.98


@pytest.mark.parametrize("count", [2, 4, 6])
def test_round_groups_that_few_axes_part_are_found(count):
    rng = np.random.default_rng(count)
    groups = np.arange(600) % count
    table = rng.normal(0, 0.8, (count, 50))[groups] + rng.normal(size=(600, 50))
    assert adjusted_rand_score(dkde.fit(table).cluster(table), groups) > 0.98


def test_tied_rows_make_clusters():
    rows = np.repeat(MEANS, [50, 30, 20], axis=0)
    assert dkde.fit(rows, bandwidth=0.1).modes() == pytest.approx(MEANS, abs=0.01)


def test_noise_and_a_far_row_make_no_cluster():
    rows = ROWS - MEANS[GROUPS]
    rows[0] = 1e3
    assert len(dkde.fit(rows).modes()) == 1


def test_a_level_that_underflows_is_given_as_a_logarithm():
    model, shares = (
        dkde.fit(np.zeros((1, 300)), [f"x{a}" for a in range(300)], bandwidth=10),
        np.array([0.5, 0.9]),
    )
    squares = 2 * (model.logpdf(np.zeros((1, 300))) - model.level(shares, log=True))
    assert stats.chi2(300).cdf(squares) == pytest.approx(shares, abs=0.012)
    with pytest.raises(dkde.OptionError, match="log=True"):
        model.level(0.9)


@pytest.mark.parametrize("query", ["grid", "plot"])
def test_what_takes_every_column_at_once_is_refused(model, query):
    with pytest.raises(dkde.LimitError, match=f"{COLUMNS} columns.*take a marginal"):
        getattr(model, query)()


def test_a_report_shows_the_first_columns(model, tmp_path, monkeypatch):
    monkeypatch.setattr("dkde.page.sections._MOST_COLUMNS", 2)
    dkde.write_report(model, tmp_path / "wide.html")
    page = (tmp_path / "wide.html").read_text()
    assert "Distribution of 100 columns" in page and "first 2 of 100 columns" in page


def test_the_command_fits_all_other_columns_by_default(tmp_path):
    table = pd.DataFrame(ROWS[:, :40]).add_prefix("p")
    table.assign(kind=GROUPS % 2, w=2.0, site="a").to_csv(tmp_path / "wide.csv", index=False)

    def run(line):
        result = CliRunner().invoke(command, line.format(tmp_path / "wide").split())
        assert result.exit_code == 0, result.stderr
        return io.StringIO(result.stdout)

    run("fit {0}.csv --label kind --weights w --split-by site --out {0}.dkde")
    modes = pd.read_csv(run("cluster {}.dkde --modes"))
    assert list(modes) == ["cluster", *table, "log_density"] and len(modes) == 3
    assert list(pd.read_csv(run("level {}.dkde --log-density"))) == ["share", "log_level"]


def test_the_commands_suit_hundreds_of_columns(tmp_path):
    names, path = [f"x{a}" for a in range(300)], str(tmp_path / "wide.dkde")
    dkde.fit(np.zeros((1, 300)), names, bandwidth=10).save(path)
    query = ["query", path, "--at", ",".join("0" * 300)]
    assert "--log-density" in CliRunner().invoke(command, query).stderr
    assert not CliRunner().invoke(command, [*query, "--log-density"]).stderr
    shown = CliRunner().invoke(command, ["models", "show", path]).stdout
    assert f"h          {'10, ' * 7}10 and 292 more\n" in shown
