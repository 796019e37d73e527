"""Lumps, thin ridges and many walls, under the automatic rule in several columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dkde
from dkde.common.density.bounded import Bounded
from dkde.common.density.kernels import GAUSSIAN
from dkde.common.density.many_walls import FoldedInTurn
from dkde.common.density.points import PointDensity
from dkde.common.density.whitened import Whitened
from dkde.common.whitening import Whitening
from support.data import mixture


@pytest.mark.parametrize("count", [2000, 50_000])
def test_normal_blobs_keep_linear_scales(count):
    assert [axis.scale for axis in dkde.fit(mixture(count, 2)).record.axes] == [None, None]


@pytest.mark.parametrize("count", [2000, 50_000])
def test_the_gap_between_two_thin_ridges_is_kept(count):
    rng, lean = np.random.default_rng(0), np.array([[1, 1], [0, 1e-4]])
    rows = rng.normal(size=(count, 2)) + np.outer(rng.random(count) < 0.5, [0, 8])
    heights = dkde.fit(rows @ lean).pdf([[0, 0], [0, 4], [0, 8]] @ lean) * 1e-4 * 4 * np.pi
    assert heights == pytest.approx([1, 0, 1], abs=0.2)


def test_a_sampled_survey_does_not_depend_on_the_division():
    rows = mixture(30_000, 2)
    whole, divided = dkde.fit(rows), dkde.fit([rows[:10], rows[10:9000], rows[9000:]])
    np.testing.assert_allclose(divided.pdf(rows[:100]), whole.pdf(rows[:100]), rtol=1e-6)


def kernels(correlation):
    centres = np.random.default_rng(0).uniform(0, 2, (20, 2))
    whitening, widths = Whitening.factor(np.ones(2), np.eye(2) + correlation * np.eye(2)[::-1])
    inner = PointDensity(whitening.apply(centres), np.full(20, 0.05), GAUSSIAN, widths, 0.0)
    return Whitened(inner, whitening)


def test_folding_in_turn_keeps_all_the_mass():
    x, y = (np.arange(400) + 0.5) / 40, (np.arange(100) + 0.5) / 50
    points = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    folded = FoldedInTurn(kernels(0.7), np.zeros(2), np.array([np.inf, 2]))
    assert folded.pdf(points).sum() / 2000 == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("correlation", "low"), [(0, [0, 0]), (0.7, [-np.inf, 0])])
def test_folding_in_turn_is_reflection_where_it_can_be(correlation, low):
    points = np.random.default_rng(1).uniform(-1, 3, (200, 2))
    given = kernels(correlation), np.array(low, float), np.array([np.inf, 2])
    np.testing.assert_allclose(
        FoldedInTurn(*given).logpdf(points), Bounded(*given).logpdf(points), atol=1e-6
    )


def test_32_columns_with_walls_are_scored():
    rows = np.random.default_rng(0).poisson(2, (1100, 32))
    scores = dkde.fit(rows[100:]).logpdf(rows[:100])
    truth = stats.poisson(2).logpmf(rows[:100]).sum(axis=1)
    assert (scores - truth).mean() / 32 == pytest.approx(0, abs=0.1)


def test_sites_fold_many_walls_as_the_model_does(tmp_path):
    rows = np.random.default_rng(0).normal(size=(400, 21))
    rows = np.abs(rows[:, 1:] + rows[:, :1]).round()
    rows[:, 0] = rows[:, 0] > 0
    table = pd.DataFrame(rows).add_prefix("x")
    table.to_parquet(tmp_path / "rows.parquet")
    with dkde.local([tmp_path / "rows.parquet"]) as federation:
        model = federation.fit(list(table.columns), name="m")
        exact = federation.pdf("m", table[:20] + 0.25, exact=True)
        assert federation.verify("m", seed=0).holds
    assert exact.min() > 0
    np.testing.assert_allclose(model.pdf(table[:20] + 0.25), exact, rtol=1e-2)


def test_a_lone_site_may_send_a_sample(tmp_path):
    table = pd.DataFrame(mixture(10_000, 2), columns=["x", "y"])
    table.to_parquet(tmp_path / "rows.parquet")
    with dkde.local([tmp_path / "rows.parquet"]) as federation:
        remote = federation.fit(["x", "y"])
    np.testing.assert_allclose(remote.pdf(table[:50]), dkde.fit(table).pdf(table[:50]), rtol=1e-6)


@pytest.mark.parametrize("columns", [7, 20])
def test_a_column_given_many_with_walls_is_the_joint_density_over_theirs(columns):
    rng = np.random.default_rng(0)
    rows = stats.norm.cdf((rng.normal(size=(3000, columns)) + rng.normal(size=(3000, 1))) / 2**0.5)
    model = dkde.fit(rows, bounds={f"x{a}": (0, 1) for a in range(columns)})
    others, points = model.columns[:-1], np.tile(rows[0], (5, 1))
    points[:, -1] = [0.05, 0.3, 0.5, 0.7, 0.95]
    given = model.density.conditional(dict(enumerate(rows[0, :-1])))
    expected = model.logpdf(points) - model.marginal(others).logpdf(points[:, :-1])
    np.testing.assert_allclose(given.logpdf(points[:, -1:]), expected, atol=0.02)
