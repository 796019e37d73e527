"""A band's upper limit where rows are absent, or are hidden by noise."""

import numpy as np
from scipy import stats

import dkde
from dkde.common.axes import Axis
from dkde.common.inference.band import Band
from dkde.common.inference.noisy import noisy_counts
from dkde.common.privacy.bumps import Bumps, NoisySums

SKEWED = stats.lognorm(0.3, scale=240)


def test_an_empty_stretch_is_allowed_a_few_rows_over_its_length():
    rows = SKEWED.rvs(400, random_state=0).round()
    model = dkde.fit({"x": np.r_[np.zeros(100), rows]})
    assert model.axes[0].scale is not None
    x = np.linspace(1, 600, 300)
    high = model.band(x)[1]
    in_rows = high[x < rows.min() / 3] * rows.min() * 500
    assert 3 < in_rows.min() <= in_rows.max() < 15
    assert np.all(high >= 0.8 * SKEWED.pdf(x))


def test_a_class_on_a_spike_is_allowed_a_few_rows_elsewhere():
    x = np.r_[np.zeros(100), SKEWED.rvs(400, random_state=0).round()]
    model = dkde.fit({"x": x, "kind": np.where(x > 0, "measured", "not")}, label="kind")
    points = np.arange(601.0)
    low, high = model.for_class("not").band(points)
    assert 3 < 100 * high[1:].sum() < 15
    assert not low[1:].any()
    assert high[0] >= 1


def test_noise_grows_no_horns():
    """A site's noise cannot be seeded, so this adds about as much as two sites do at ε = 1."""
    truth, x, rng = stats.norm(54, 9), np.linspace(25, 85, 100), np.random.default_rng(0)
    bumps, deviation, hits = Bumps((18.0,), (100.0,), 256), 1e8, 0
    for _ in range(20):
        sums = bumps.add_up(bumps.count(rng.normal(54, 9, (700, 1))))
        sums += rng.normal(0, deviation, len(sums)).astype(int)
        counts = noisy_counts(NoisySums(bumps, deviation, ("",), sums[None]), [""], [0])
        low, high = Band.of(counts, Axis("x"), 3.0).at(x, 0.95)
        assert np.max(high - truth.pdf(x)) < 0.03
        hits += np.all((low <= truth.pdf(x)) & (truth.pdf(x) <= high))
    assert hits >= 18


def test_a_wall_has_the_upper_limit_of_the_value_beside_it():
    counts = np.array([179, 393, 784, 1080, 1249, 1350])
    model = dkde.fit(np.repeat(np.arange(6.0), counts))
    (axis,) = model.axes
    assert (axis.low, axis.high) == (-0.5, 5.5)
    low, high = model.band([-0.5, 0, 5, 5.5])
    shares = counts[[0, 0, -1, -1]] / counts.sum()
    assert np.all((low < shares) & (shares < high))
    np.testing.assert_allclose(high[[0, 3]], high[[1, 2]])
