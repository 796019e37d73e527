"""A small site sends its rows once, in place of summaries that would be larger."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import dkde
from dkde.common.models.options import FitOptions
from dkde.common.planes import Planes
from dkde.common.protocol import wire
from dkde.common.protocol.coded_rows import CodedRows, RowsWanted
from dkde.common.protocol.group import Group
from dkde.common.protocol.messages import ALL, Contribution, Reply
from dkde.common.summaries.summary import Rows
from dkde.common.tables.opening import open_shard
from dkde.coordinator import rounds, rows_wanted
from dkde.site_node.release_rows import ReleaseRows

SHAPES = {
    "smooth": lambda x: x,
    "skewed": lambda x: np.exp(x / 2),
    "rounded": lambda x: np.round(10 * x + 50, 1),
    "offset": lambda x: 1e9 + x,
    "standardised": lambda x: (np.round(4 * x) - np.e) / np.pi,
    "single": lambda x: x.astype(np.float32).astype(np.float64),
    "with zeros": lambda x: np.maximum(x, 0),
    "with a code": lambda x: np.where(x < -1, -999, x),
}
EXACT_SHAPES = ["rounded", "standardised", "single"]


def rows_of(shape, count, columns):
    rng = np.random.default_rng(count)
    return SHAPES[shape](rng.normal(size=(count, columns)) + 3 * rng.integers(0, 2, (count, 1)))


def sent_and_received(rows, bits=25):
    wanted = RowsWanted(len(rows), len(rows), (bits,) * rows.shape[1], cautious=True)
    site = Contribution("east", coded_rows=CodedRows.of({ALL: Rows(rows)}, wanted))
    coded = wire.decode(Reply, wire.encode(Reply(sites=(site,)))).sites[0].coded_rows
    return coded.decode(rows.shape[1], False, False)[ALL].values


def in_order(rows):
    return rows[np.lexsort(rows.T[::-1])]


def assert_same_estimate(model, exact, rows):
    """The choices are the same, and the model is within its tolerance of the exact sums."""
    assert model.record.axes == exact.record.axes
    np.testing.assert_allclose(model.bandwidth, exact.bandwidth, rtol=1e-12)
    points = rows[:150]
    slopes = np.ones(len(points))
    for axis, values in zip(exact.axes, points.T, strict=True):
        if axis.scale:
            slopes *= np.exp(axis.scale.log_slope(values))
    found, expected = model.pdf(points) / slopes, exact.pdf(points) / slopes
    assert np.abs(found - expected).max() <= model.report.tolerance * expected.max()


@dataclass
class Tapped:
    """A node whose replies are counted, and may be edited."""

    node: object
    edit: object = None
    calls: int = 0
    sent: int = 0

    @property
    def name(self):
        return self.node.name

    def ask(self, request, cancellation):
        reply = self.node.ask(request, cancellation)
        self.calls, self.sent = self.calls + 1, self.sent + len(wire.encode(reply))
        return self.edit(reply) if self.edit else reply


def site(name, rows):
    return ReleaseRows(name, open_shard({f"x{j}": column for j, column in enumerate(rows.T)}))


def fit_nodes(nodes, **options):
    return dkde.Model(rounds.fit(Group("hub", nodes), FitOptions.parse(["x0", "x1"], **options)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("count", "columns"), [(3000, 1), (1500, 2), (1000, 3), (800, 4)])
def test_a_default_fit_sends_less_than_centralising_and_is_the_same_estimate(shape, count, columns):
    rows = rows_of(shape, count, columns)
    model = dkde.fit(np.array_split(rows, 3))
    report = model.report
    assert report.payload_bytes < report.bytes_up <= max(report.centralised_bytes, 3 * 4000)
    assert (report.rounds, report.holds_rows) == (1, columns > 3)
    assert_same_estimate(model, dkde.fit(rows, method="exact"), rows)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (2, {}),
        (3, {"whiten": True}),
        (2, {"axes": {"x0": "log"}}),
        (1, {"kernel": "epanechnikov"}),
        (2, {"tolerance": 1e-5}),
    ],
)
def test_under_a_named_rule_the_last_round_sends_rows(columns, options):
    rows = rows_of("skewed", 3000, columns)
    model = dkde.fit(np.array_split(rows, 2), bandwidth="normal", **options)
    assert model.report.bytes_up <= model.report.centralised_bytes
    assert (model.report.method, model.report.holds_rows) == ("spline", False)
    options = {name: value for name, value in options.items() if name != "tolerance"}
    assert_same_estimate(model, dkde.fit(rows, bandwidth="normal", method="exact", **options), rows)


def test_a_wide_table_is_sent_once():
    rows = rows_of("smooth", 600, 40)
    model = dkde.fit(np.array_split(rows, 2))
    assert model.report.rounds == 1
    assert model.report.bytes_up <= model.report.centralised_bytes
    assert_same_estimate(model, dkde.fit(rows, method="exact"), rows)


def test_a_tight_tolerance_asks_again_for_more_bits():
    rows = rows_of("smooth", 500, 2)
    model = dkde.fit([rows[:200], rows[200:]], tolerance=1e-8)
    assert model.report.rounds == 2
    assert_same_estimate(model, dkde.fit(rows, method="exact"), rows)


def test_a_tie_that_shows_only_in_the_pooled_rows_is_asked_for_exactly():
    shards = np.array_split(rows_of("smooth", 100, 1), 10)
    for shard in shards:
        shard[:3] = np.pi
    model = dkde.fit(shards)
    assert model.report.rounds == 2
    assert model.axes[0].spikes == (np.pi,)


@pytest.mark.parametrize("shape", ["smooth", "rounded"])
@pytest.mark.parametrize("room", [4000, 16_000])
def test_only_the_sites_that_sent_summaries_are_asked_again(shape, room, monkeypatch):
    """With the larger room, the large site's rows fit once it is the only one that is asked."""
    monkeypatch.setattr(rows_wanted, "_MOST_VALUES", room)
    rows = rows_of(shape, 6000, 2)
    small, large = Tapped(site("small", rows[:500])), Tapped(site("large", rows[500:]))
    model = fit_nodes([small, large])
    assert (small.calls, large.calls, model.n) == (1, 3, 6000)
    assert_same_estimate(model, dkde.fit(rows, method="exact"), rows)


def test_weights_counts_and_classes_travel_with_the_rows():
    rng, rows = np.random.default_rng(0), rows_of("smooth", 400, 2)
    table = {"x": rows[:, 0], "y": rows[:, 1], "kind": rng.choice(["a", "b"], 400)}
    table |= {"w": rng.uniform(0.5, 2, 400), "n": rng.integers(1, 4, 400)}
    options = {"label": "kind", "weights": "w", "counts": "n"}
    model = dkde.fit(table, ["x", "y"], **options)
    assert (model.report.rounds, model.n) == (1, table["n"].sum())
    exact = dkde.fit(table, ["x", "y"], method="exact", **options)
    assert_same_estimate(model.for_class("b"), exact.for_class("b"), rows)


@pytest.mark.parametrize(("count", "calls"), [(100, 1), (4000, 3)])
def test_a_relay_sends_no_more_than_merged_summaries(count, calls):
    shards = np.array_split(rows_of("smooth", 40 * count, 2), 40)
    leaves = [site(f"leaf{number}", shard) for number, shard in enumerate(shards)]
    default, merging = Tapped(Group("relay", leaves)), Tapped(Group("relay", leaves))
    fit_nodes([default])
    fit_nodes([merging], method="spline")
    assert default.calls == calls
    assert default.sent <= 1.1 * merging.sent


@pytest.mark.parametrize("options", [{"method": "spline"}, {"budget": "64KB"}])
def test_a_method_or_a_budget_asks_for_no_rows(options):
    def expect_none(reply):
        assert reply.sites[0].coded_rows is None
        return reply

    fit_nodes([Tapped(site("east", rows_of("smooth", 200, 2)), expect_none)], **options)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("count", [1, 2, 300])
def test_values_arrive_exactly_or_within_their_bits(shape, count):
    rows = rows_of(shape, count, 3)
    found = sent_and_received(rows)
    # An offset costs no precision.
    error = 0 if shape in EXACT_SHAPES else 2.0**-25 * np.minimum(abs(rows).max(), np.ptp(rows))
    np.testing.assert_allclose(in_order(found), in_order(rows), rtol=0, atol=error)
    assert np.array_equal([found.min(0), found.max(0)], [rows.min(0), rows.max(0)])


def test_extreme_values_arrive_whole():
    values = np.array([0.0, -0.0, 5e-324, -1e-300, 1.7e308, -1.7e308, 0.1, 2.0**53 + 2])
    rows = np.column_stack((values, values[::-1], np.full(8, -np.pi)))
    assert np.array_equal(in_order(sent_and_received(rows, 52)), in_order(rows))


@pytest.mark.parametrize("shape", ["smooth", "rounded"])
def test_nothing_is_left_of_the_order_of_the_rows(shape):
    rows = rows_of(shape, 500, 3)
    assert np.array_equal(sent_and_received(rows), sent_and_received(rows[::-1]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda coded: replace(coded, sizes={ALL: 2**40}),
        lambda coded: replace(coded, sizes={"other": 50}),
        lambda coded: replace(coded, codings=coded.codings[:1]),
        lambda coded: replace(coded, pieces=coded.pieces[:1]),
        lambda coded: replace(coded, pieces=(Planes(100, (b"\xff\xff",)),)),
        lambda coded: replace(coded, codings=(replace(coded.codings[0], low=np.nan),) * 2),
        lambda coded: replace(coded, codings=(replace(coded.codings[0], decimals=99),) * 2),
        lambda coded: replace(
            coded, codings=(replace(coded.codings[0], table=Planes(2**40, ())),) * 2
        ),
    ],
)
def test_damaged_rows_are_refused_with_the_name_of_the_site(damage):
    def edit(reply):
        (own,) = reply.sites
        return Reply(sites=(replace(own, coded_rows=damage(own.coded_rows)),))

    with pytest.raises(dkde.FormatError, match=r"^site east: it"):
        fit_nodes([Tapped(site("east", rows_of("smooth", 50, 2)), edit)])
