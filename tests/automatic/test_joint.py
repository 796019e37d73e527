"""The automatic rule in several columns, against the rows themselves and known densities."""

import numpy as np
import pytest
from scipy import signal, stats

import dkde
from dkde.common.summaries.stratify import divide, to_scales
from dkde.common.summaries.summary import Rows
from support.awkward import awkward_table
from support.data import r_table


def fit(rows, **options):
    return dkde.fit(rows, bandwidth="auto", **options)


def related_normals(count, dimensions, seed=0):
    """Standard normal columns with correlations of a half."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(count, dimensions)) + rng.normal(size=(count, 1))) / np.sqrt(2)


def real_rows(package, name, columns):
    return r_table(package, name)[columns.split()].dropna().to_numpy(float)


@pytest.mark.parametrize(
    ("column", "beyond"),
    [
        (lambda z: np.clip(np.rint(z + 3), 2, 4), [1, 5]),
        (lambda z: 5 + stats.norm.cdf(z), [4.9, 6.1]),
        (lambda z: 1.0 * (z > 1.7), [2]),
        (lambda z: np.r_[1, np.rint(np.exp(3 + z[1:] / 1.5)) + 1], [0]),
    ],
    ids=["score", "uniform", "rare event", "count without a zero"],
)
def test_a_new_row_may_lie_beyond_the_last(column, beyond):
    rows = related_normals(800, 2)
    rows[:, 0] = column(rows[:, 0])
    assert (fit(rows).logpdf([[value, 0] for value in beyond]) > -40).all()


def test_a_balanced_binary_column_is_drawn_as_one():
    rows = related_normals(500, 3)
    rows[:, :2] = rows[:, :2] > 0
    assert set(fit(rows).sample(20_000, seed=0)[:, :2].ravel()) == {0, 1}


def test_many_binary_columns_keep_their_correlations_and_can_be_queried():
    rows = 1.0 * (related_normals(2000, 16) > 0)
    model = fit(rows)
    assert np.isfinite(model.logpdf(rows[:20])).all()
    draws = model.sample(100_000, seed=0)
    np.testing.assert_allclose(np.corrcoef(draws.T), np.corrcoef(rows.T), atol=0.03)


@pytest.mark.parametrize(
    "table",
    [
        ("carData", "Prestige", "education income women prestige"),
        ("survival", "gbsg", "age size nodes pgr er"),
        ("carData", "UN", "fertility ppgdp lifeExpF pctUrban infantMortality"),
    ],
    ids=lambda table: table[1],
)
def test_draws_of_skewed_columns_keep_the_deviations_and_correlations(table):
    rows = real_rows(*table)
    draws = fit(rows).sample(1_000_000, seed=0)
    np.testing.assert_allclose(draws.std(axis=0), rows.std(axis=0), rtol=0.03)
    np.testing.assert_allclose(np.corrcoef(draws.T), np.corrcoef(rows.T), atol=0.03)


@pytest.mark.parametrize("count", [1, 2, 5, 9])
def test_a_handful_of_rows_get_one_kernel_of_round_widths(count):
    model = fit(np.exp(related_normals(count, 2)) * 123.456)
    (placement,) = model.record.classes[0].placements
    assert (placement.shrinkage, placement.whitening) == (None, None)
    assert [axis.scale for axis in model.record.axes] == [None, None]
    assert placement.bandwidth == pytest.approx([float(f"{h:.0e}") for h in placement.bandwidth])
    assert model.report.rounds == 1


def test_a_row_of_a_large_smooth_table_falls_in_few_strata():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100_000, 2)) / np.sqrt(rng.chisquare(5, (100_000, 1)))
    record = fit(rows).record
    parts = divide(Rows(to_scales(rows, record.axes), None), record.strata)
    assert sum(len(weights) for _, weights in parts) < 2.5 * len(rows)


@pytest.mark.parametrize("shape", [np.positive, np.exp])
@pytest.mark.parametrize(("value", "count"), [(1e9, 1), (-999, 1), (-999, 100), (9999, 20)])
def test_far_rows_and_codes_move_nothing_else(shape, value, count):
    rows, new = shape(related_normals(1000, 2)), shape(related_normals(2000, 2, seed=1))
    odd = shape(related_normals(count, 2, seed=2))
    odd[:, 0] = value
    model, clean = fit(np.r_[rows, odd]), fit(rows)
    changes = model.logpdf(new) + np.log(1 + count / len(rows)) - clean.logpdf(new)
    assert abs(changes.mean()) < 0.01
    assert [axis.scale for axis in model.record.axes] == [axis.scale for axis in clean.record.axes]
    assert model.logpdf(odd).min() > -40


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [*range(12, 40), 41, 175])
def test_an_awkward_table_has_a_density(seed):
    table, columns, options = awkward_table(seed, most_rows=1000)
    model = fit(table, columns=columns, **options)
    assert model.cdf(np.full((1, len(columns)), np.inf)) == pytest.approx(1)
    # Reflections make each query slow in many columns with walls.
    assert np.isfinite(model.logpdf(table[columns][: 100 if len(columns) < 9 else 1])).all()
    assert np.isfinite(model.sample(50, seed=0)).all()


def modes(model, column, grid):
    """Where a marginal has a peak that stands out by 2% of its height."""
    curve = model.marginal([column]).pdf(grid)
    return grid[signal.find_peaks(curve, prominence=0.02 * curve.max())[0]]


@pytest.mark.parametrize("count", [800, 20_000])
@pytest.mark.parametrize("round_others", [np.rint, np.positive], ids=["whole", "unrounded"])
def test_a_heaped_column_has_a_smooth_curve(round_others, count):
    rows = 130 + 18 * related_normals(count, 3)
    steps = np.random.default_rng(1).choice([0, 5, 10], count, p=[0.25, 0.15, 0.6])
    heaped = np.rint(rows[:, 0] / np.maximum(steps, 1)) * steps
    rows[:, 0] = np.where(steps > 0, heaped, round_others(rows[:, 0]))
    model, grid = fit(rows), np.linspace(70, 190, 1201)
    truth = stats.norm.pdf(grid, 130, 18)
    assert model.record.axes[0].spikes == ()
    np.testing.assert_allclose(model.marginal(["x0"]).pdf(grid), truth, atol=0.15 * truth.max())


def test_heaps_among_others_are_not_spikes():
    model = fit(real_rows("survival", "flchain", "kappa lambda"))
    assert [axis.spikes for axis in model.record.axes] == [(), ()]
    assert modes(model, "x1", np.arange(800, 3000) / 1000) == pytest.approx([1.3], abs=0.1)


def test_draws_stay_near_the_rows():
    rows = real_rows("medicaldata", "opt", "Birthweight GA.at.outcome Apgar1 Apgar5")
    model = fit(rows)
    grams, _, *scores = model.sample(200_000, seed=0).max(axis=0)
    assert rows[:, 0].max() < grams < 7000
    assert scores == [10, 10]
    assert (model.logpdf([[7500, 290, 9, 9], [3300, 275, 9, 11]]) > -40).all()


def test_a_score_ends_at_its_heavy_values():
    rows = related_normals(800, 2)
    rows[:, 0] = np.clip(np.rint(rows[:, 0] + 4), 3, 5)
    values, counts = np.unique(fit(rows).sample(100_000, seed=0)[:, 0], return_counts=True)
    assert values.tolist() == [3, 4, 5]
    assert counts / 100_000 == pytest.approx([np.mean(rows[:, 0] == v) for v in values], abs=0.03)


@pytest.mark.parametrize("north", [0, 180, 350])
@pytest.mark.parametrize("record", [np.positive, np.rint])
def test_a_hill_on_a_circle_is_smooth_wherever_it_lies(north, record):
    rng = np.random.default_rng(0)
    angles = rng.vonmises(0, 4, 2000)
    bearings = record(north + np.degrees(angles)) % 360
    model = fit(np.c_[bearings, np.sin(angles) + rng.normal(size=2000)], axes={"x0": "circle:360"})
    offsets = np.arange(-180.0, 180)
    truth = np.radians(stats.vonmises.pdf(np.radians(offsets), 4))
    grid = (north + offsets) % 360
    assert len(modes(model, "x0", grid)) == 1
    assert np.abs(model.marginal(["x0"]).pdf(grid) - truth).sum() < 0.06


@pytest.mark.parametrize("columns", [1, 2])
def test_a_spike_on_a_circle_is_named_as_it_was_recorded(columns):
    rows = related_normals(1000, columns)
    rows[:, 0] = np.rint(30 * rows[:, 0]) % 360
    rows[:200, 0] = 340
    model = fit(rows, axes={"x0": "circle:360"})
    share = np.mean(rows[:, 0] == 340)
    assert f"a spike at 340 ({share:.1%} of the rows)" in " ".join(model.report.notes)
    assert np.mean(model.sample(20_000, seed=0).reshape(20_000, -1)[:, 0] == 340) == pytest.approx(
        share, abs=0.02
    )
