"""However rows are split, and in whatever order summaries merge, the result is the pooled one."""

import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dkde
from dkde.common.methods.binning import Linear, Spline
from dkde.common.methods.exact import SumKernels
from dkde.common.models.options import FitOptions
from dkde.common.protocol.group import Group
from dkde.common.summaries import spreading
from dkde.common.summaries.grid import Grid
from dkde.common.summaries.moments import Measure
from dkde.common.summaries.summary import Rows
from dkde.common.tables.shard import Batch
from dkde.coordinator import rounds
from dkde.site_node.release_rows import ReleaseRows
from support.data import mixture
from support.reference import reference_logpdf

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=20)
seeds, dimensions = st.integers(0, 2**32), st.integers(1, 3)


def split(rows, rng, most=6):
    """Some pieces may be empty."""
    return np.split(rows, np.sort(rng.integers(len(rows) + 1, size=rng.integers(most))))


def merged_at_random(aggregator, table, seed):
    pieces = split(table, np.random.default_rng(seed), 12)
    summaries = [aggregator.summarise(Rows(p[:, :-1], p[:, -1].copy())) for p in pieces if len(p)]
    while len(summaries) > 1:
        random.Random(seed + len(summaries)).shuffle(summaries)
        summaries.append(summaries.pop().merge(summaries.pop()))
    return summaries[0]


def weighted_table(seed, d):
    weights = np.random.default_rng(seed).uniform(0.1, 5, 1200)
    return np.column_stack((mixture(1200, d, seed), weights))


@seeded
@given(seeds, dimensions, st.sampled_from([0, 1e9]))
def test_moments(seed, d, offset):
    table = weighted_table(seed, d)
    table[:, :-1] += offset
    rows, weights = table[:, :-1] - offset, table[:, -1]
    moments = merged_at_random(Measure(), table, seed)
    noise = 1e-12 + 2e-15 * offset
    assert moments.count == len(rows)
    assert moments.effective_count == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    np.testing.assert_allclose(moments.mean - offset, np.average(rows, 0, weights), atol=noise)
    np.testing.assert_allclose(moments.covariance, np.cov(rows.T, aweights=weights), atol=4 * noise)
    np.testing.assert_array_equal(
        (moments.low, moments.high), offset + np.quantile(rows, [0, 1], 0)
    )


def cubic_b_spline(z):
    return (np.maximum(2 - np.abs(z), 0) ** 3 - 4 * np.maximum(1 - np.abs(z), 0) ** 3) / 6


@seeded
@given(seeds, dimensions, st.sampled_from([Linear, Spline]), st.sampled_from([1, 500, 2**24]))
def test_bins_whatever_the_window(seed, d, method, window_nodes):
    table, grid = weighted_table(seed, d), Grid((0.5,) * d, (1.0,) * d, (-16,) * d, (32,) * d)
    with mock.patch.object(spreading, "_WINDOW_NODES", window_nodes):
        bins = merged_at_random(method(grid), table, seed)
    shape = cubic_b_spline if method is Spline else lambda z: np.maximum(1 - np.abs(z), 0)
    shares = [shape(table[:, [axis]] - np.arange(-15.5, 16)) for axis in range(d)]
    formula = ",".join(["n", *(f"n{a}" for a in "abc"[:d])]) + "->" + "abc"[:d]
    expected = np.einsum(formula, table[:, -1], *shares, optimize=True).ravel()
    bins.check(grid)
    np.testing.assert_allclose(np.bincount(bins.ids, bins.weights, grid.size), expected, atol=1e-10)


@seeded
@given(seeds, dimensions)
def test_exact_sums(seed, d):
    table, points = weighted_table(seed, d), 3 * mixture(10, d)
    sums = merged_at_random(SumKernels(points, "gaussian", (0.5,) * d), table, seed)
    expected = reference_logpdf(table[:, :-1], points, 0.5, weights=table[:, -1])
    np.testing.assert_allclose(sums.values - np.log(table[:, -1].sum()), expected, atol=1e-10)


class InBatches:
    may_change = True

    def __init__(self, batches):
        self.batches = batches

    def read(self, selection, lenient=False):
        return (Batch(rows, ("number",) * rows.shape[1]) for rows in self.batches)


def random_tree(nodes, rng):
    while len(nodes) > 2:
        own, *children = (nodes.pop() for _ in range(rng.integers(2, len(nodes) + 1)))
        nodes.insert(0, Group(f"{own.name} and below", children, own))
    return Group("coordinator", nodes)


@seeded
@given(
    seeds,
    dimensions,
    st.sampled_from(["auto", "linear", "spline", "lattice"]),
    st.sampled_from(["normal", "nrd0"]),
)
def test_a_whole_fit(seed, d, method, rule):
    rng, rows = np.random.default_rng(seed), mixture(300, d, seed)
    options = {"method": method, "bandwidth": rule, "tolerance": 0.01}
    nodes = [
        ReleaseRows(f"site{number}", InBatches(split(shard, rng)))
        for number, shard in enumerate(split(rng.permutation(rows), rng))
    ]
    pooled = dkde.fit(rows, **options)
    fitted = rounds.fit(random_tree(nodes, rng), FitOptions.parse(pooled.columns, **options))
    model = dkde.Model(fitted)
    assert model.n == len(rows)
    np.testing.assert_allclose(model.bandwidth, pooled.bandwidth, rtol=1e-12)
    expected = pooled.pdf(rows)
    # Under `auto` a site may send rounded rows, which may take a tenth of the tolerance.
    rounding = 0.1 * options["tolerance"] * expected.max() if method == "auto" else 0
    np.testing.assert_allclose(model.pdf(rows), expected, rtol=1e-9, atol=rounding)


def test_a_shard_that_changes_between_the_rounds_is_noticed():
    rows = mixture(100, 1)
    shard = InBatches([rows])

    def edit(stage):
        if stage.startswith("round 2"):
            shard.batches = [np.vstack((rows[:-1], rows[:1]))]

    with pytest.raises(dkde.Error, match="site east: its shard has changed"):
        rounds.fit(
            Group("", [ReleaseRows("east", shard)]),
            FitOptions.parse("x", method="spline"),
            progress=edit,
        )


@pytest.mark.parametrize("options", [{"method": "spline"}, {"bandwidth": "sj"}])
def test_rows_that_vanish_between_the_rounds_are_noticed_without_a_fingerprint(options):
    shard = InBatches([mixture(100, 1)])
    shard.may_change = False

    def empty(stage):
        if stage.startswith("round 2"):
            shard.batches = []

    sites = Group("", [ReleaseRows("east", shard)])
    with pytest.raises(dkde.Error, match="no longer have rows"):
        rounds.fit(sites, FitOptions.parse("x", **options), progress=empty)


def test_a_site_that_stops_giving_its_fingerprint_is_noticed():
    shard = InBatches([mixture(100, 1)])

    def replace_shard(stage):
        if stage.startswith("round 2"):
            shard.batches, shard.may_change = [mixture(100, 1) / 2], False

    sites = Group("", [ReleaseRows("east", shard)])
    with pytest.raises(dkde.Error, match="site east: its shard has changed"):
        rounds.fit(sites, FitOptions.parse("x", method="spline"), progress=replace_shard)
