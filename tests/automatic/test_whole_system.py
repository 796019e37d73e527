"""The automatic rule with every method, kernel and level, against a plain sum over the rows."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dkde
from dkde.common.automatic.aggregators import SurveyColumns
from dkde.common.errors import FormatError
from dkde.common.protocol import wire
from dkde.common.protocol.group import Group
from support import privacy
from support.data import mixture
from support.reference import KERNELS, log_kernel
from support.servers import Servers


def skewed(count, dimensions, seed=0):
    """Several hills, on which a logarithm and correlated kernels are worth having."""
    rows = mixture(count, dimensions, seed)
    rows[:, 1:] += 0.7 * rows[:, :1]
    rows[:, 0] = np.exp(rows[:, 0])
    return pd.DataFrame(rows, columns=[f"x{axis}" for axis in range(dimensions)])


def stratified_pdf(model, rows, points, weights=None, label=None):
    """The estimate as docs/automatic.md defines it, with one reflection. Also gives the slopes."""
    record = model.record
    z, at, slopes = np.array(rows, float), np.array(points, float), np.ones(len(points))
    for column, axis in enumerate(record.axes):
        if axis.scale:
            slopes *= np.exp(axis.scale.log_slope(at[:, column]))
            z[:, column], at[:, column] = map(axis.scale.forward, (z[:, column], at[:, column]))
    sides = [
        [x, *(2 * wall - x for wall in axis.walls if np.isfinite(wall))]
        for x, axis in zip(at.T, record.axes, strict=True)
    ]
    images = [np.column_stack(image) for image in itertools.product(*sides)]
    parts = np.ones((1, len(z)))
    if strata := record.strata:
        normals = list(map(stats.multivariate_normal, strata.means, strata.covariances))
        logs = np.array([each.logpdf(z) for each in normals])
        heights = np.array([each.logpdf(each.mean) for each in normals])
        beyond = 2 * (heights[:, None] - logs) > 7**2
        beyond[heights.argmin()] = False
        logs = np.where(beyond, -np.inf, logs + np.log(strata.shares)[:, None])
        parts = np.exp(logs - logs.max(axis=0))
        parts *= np.clip(100 * np.log(np.maximum(parts, 0.01) / 0.01), 0, 1)
    weights = np.ones(len(z)) if weights is None else np.asarray(weights)
    parts *= weights / weights.sum() / parts.sum(axis=0)
    info, total = record.class_info(label) if label else record.classes[0], 0
    for own, placement in zip(parts, info.placements, strict=True):
        centres = z
        if shrinkage := placement.shrinkage:
            centres = shrinkage.centre + shrinkage.factors * (z - shrinkage.centre)
        for image in images:
            gaps = image[:, None] - centres
            if placement.whitening:
                gaps = gaps @ np.linalg.inv(placement.whitening.lower).T
            logs = log_kernel(gaps / placement.bandwidth, record.options.kernel).sum(axis=2)
            total += np.exp(logs) @ own / np.prod(placement.bandwidth)
    return total * slopes, slopes


def assert_holds_tolerance(model, table, tolerance, weights=None, label=None):
    points = table.to_numpy()[:200] * 1.01
    expected, slopes = stratified_pdf(model, table, points, weights, label)
    found = (model.for_class(label) if label else model).pdf(points)
    assert np.abs((found - expected) / slopes).max() <= tolerance * (expected / slopes).max()


@pytest.mark.parametrize("dimensions", [1, 2, 3, 5])
@pytest.mark.parametrize("method", ["auto", "lattice", "exact"])
def test_the_tolerance_holds(dimensions, method):
    table = skewed(1500, dimensions)
    model = dkde.fit([table[:100], table[100:]], bandwidth="auto", method=method)
    assert len(model.record.strata) > 1
    surveys = min(dimensions, 2)
    assert model.report.rounds == {"auto": 1, "lattice": surveys + 1, "exact": surveys}[method]
    assert_holds_tolerance(model, table, model.report.tolerance or 1e-9)


@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.parametrize("kernel", [name for name in KERNELS if name != "uniform"])
def test_every_kernel_with_weights_and_classes(kernel, dimensions):
    table, weights = skewed(1200, dimensions), np.random.default_rng(0).uniform(0.2, 3, 1200)
    kinds = np.where(table["x0"] * weights > 1, "high", "low")
    model = dkde.fit(
        table.assign(w=weights, kind=kinds),
        bandwidth="auto",
        kernel=kernel,
        weights="w",
        label="kind",
    )
    for label in ("high", "low"):
        own = kinds == label
        assert_holds_tolerance(model, table[own], model.report.tolerance, weights[own], label)


def test_a_vast_row_does_not_cut_the_others_grid():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 2)), columns=["x", "y"])
    model = dkde.fit(pd.concat([table, table[:1] * 0 + 1e30]))
    np.testing.assert_allclose(model.pdf(table), dkde.fit(table).pdf(table), atol=0.005)


@pytest.mark.parametrize("dimensions", [1, 2, 4])
@pytest.mark.parametrize("count", [300, 30_000])
def test_the_division_of_the_rows_does_not_matter(count, dimensions):
    table = skewed(count, dimensions, seed=1)
    shuffled = table.sort_values("x0")
    pooled = dkde.fit(table, bandwidth="auto")
    divided = dkde.fit([shuffled[:7], shuffled[7:250], shuffled[250:]], bandwidth="auto")
    assert divided.record.axes == pooled.record.axes
    np.testing.assert_allclose(divided.pdf(table[:200]), pooled.pdf(table[:200]), rtol=1e-3)


@pytest.mark.parametrize("method", ["auto", "sample", "linear", "spline", "spectral", "lattice"])
@pytest.mark.parametrize(("dimensions", "budget"), [(1, "8KB"), (2, "30KB"), (2, 0.3)])
def test_a_budget_pays_for_the_surveys_too(method, dimensions, budget):
    table = skewed(40_000, dimensions)
    sites = privacy.rows_sites({"east": table[:5000], "west": table[5000:]})
    model = privacy.fit(
        sites, table.columns, range={}, bandwidth="auto", method=method, budget=budget, seed=0
    )
    sent = [sum(reply.sites[0].payload_bytes for _, reply in site.exchanges) for site in sites]
    assert [site.payload_bytes for site in model.report.sites] == sent
    if isinstance(budget, str):
        assert max(sent) <= int(budget[:-2]) * 1000
    else:
        assert sum(sent) <= budget * 4 * table.size
    assert (model.report.rule, model.report.rounds) == ("auto", 2 + dimensions)
    assert stats.kstest(table["x0"], model.marginal("x0").cdf).statistic < 0.05


def test_a_budget_too_small_for_a_survey_still_keeps_mass_above_zero():
    model = dkde.fit(np.random.default_rng(0).exponential(size=500), bandwidth="auto", budget=0.2)
    assert (model.report.rule, model.cdf([0.0])) == ("normal", 0)
    assert "too small to survey" in model.report.notes[0]


@pytest.mark.parametrize(("method", "rounds"), [("spline", 3), ("auto", 2)])
def test_a_tight_cluster_far_from_zero_gets_a_closer_look(method, rounds):
    rng = np.random.default_rng(0)
    model = dkde.fit(np.r_[rng.normal(size=20_000), rng.normal(1e6, 1, 20_000)], method=method)
    assert model.report.rounds == rounds
    expected = stats.norm.pdf([0, 0, 1.5]) / 2
    np.testing.assert_allclose(model.pdf([0, 1e6, 1e6 + 1.5]), expected, rtol=0.05)


@pytest.mark.parametrize("dimensions", [1, 2, 4])
@pytest.mark.parametrize("rows_at_east", [1, 3, 400])
@pytest.mark.parametrize("rows_at_west", [1, 400])
def test_no_site_is_sent_the_values_of_another(dimensions, rows_at_east, rows_at_west):
    east, west = skewed(rows_at_east, dimensions, seed=2), skewed(rows_at_west, dimensions, seed=3)
    east.iloc[0] = 123_456.789 * (1 + np.arange(dimensions) / 7)
    sites = privacy.rows_sites({"east": east, "west": west})
    model = privacy.fit(sites, east.columns, range={}, bandwidth="auto")
    sent = b"".join(wire.encode(request) for request, _ in sites[1].exchanges)
    # Every eight bytes that could be a float, whatever the message's structure.
    numbers = np.concatenate(
        [np.frombuffer(sent, "<f8", (len(sent) - at) // 8, at) for at in range(8)]
    )
    numbers = numbers[np.isfinite(numbers)]
    for axis, values in zip(model.record.axes, east.to_numpy().T, strict=True):
        for secret in np.r_[values, axis.forward(values)]:
            assert not np.isclose(numbers, secret, rtol=1e-8, atol=0).any()


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_masked_sites(dimensions):
    table = skewed(6000, dimensions)
    sites = privacy.masked_sites({name: table[at::3] for at, name in enumerate("abc")})
    ranges = dict.fromkeys(table.columns, (-100, 100)) | {"x0": (0, 1e5)}
    tree = [sites[0], Group("b", [sites[2]], sites[1])]
    model = privacy.fit(tree, table.columns, range=ranges, bandwidth="auto")
    assert (model.report.release, model.report.rule, model.n) == ("masked", "auto", 6000)
    assert model.report.rounds == 1 + min(dimensions, 2)
    assert_holds_tolerance(model, table, model.report.tolerance)
    new = skewed(9000, dimensions).sample(2000, random_state=0)
    unmasked = dkde.fit(table, bandwidth="auto")
    assert model.logpdf(new).mean() == pytest.approx(unmasked.logpdf(new).mean(), abs=0.05)


def test_a_private_fit_takes_no_survey(tmp_path):
    sites = privacy.private_sites(privacy.tables(), tmp_path)
    report = privacy.fit(sites, epsilon=1, bandwidth="auto").report
    assert (report.rule, report.rounds) == ("auto", 1)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_exact_queries_and_verify_over_grpc(tmp_path, dimensions):
    table = skewed(2000, dimensions)
    with Servers(tmp_path, insecure=True) as servers:
        federation = servers.federation(
            servers.site("a", table[:300]), servers.site("b", table[300:])
        )
        model = federation.fit(name="m", bandwidth="auto")
        exact = federation.pdf("m", table[:50], exact=True)
        assert federation.verify("m", seed=0).holds
    np.testing.assert_allclose(exact, stratified_pdf(model, table, table[:50])[0], rtol=1e-8)
    model.save(tmp_path / "m.dkde")
    np.testing.assert_array_equal(dkde.load(tmp_path / "m.dkde").pdf(table), model.pdf(table))


def test_a_site_of_an_earlier_version_is_named_with_what_to_do():
    def as_before(request, answer):
        if isinstance(request.question.aggregators[""], SurveyColumns):
            wire.decode(type(request), wire.encode(request).replace(b"Survey", b"Future"))
        return answer(request)

    sites = privacy.rows_sites(privacy.tables())
    sites[1].meddle = as_before
    with pytest.raises(FormatError, match=r"site north: .*upgrade dkde there.*--bandwidth normal"):
        privacy.fit(sites, range={}, bandwidth="auto")


@pytest.mark.parametrize("rule", ["normal", "sj", 0.3])
def test_a_log_axis_with_a_named_rule_is_that_rule_on_the_logarithms(rule):
    values, points = np.random.default_rng(0).lognormal(1, 1, 800), np.geomspace(0.1, 50, 30)
    model = dkde.fit(values, bandwidth=rule, axes={"x0": "log"})
    expected = dkde.fit(np.log(values), bandwidth=rule).pdf(np.log(points)) / points
    np.testing.assert_allclose(model.pdf(points), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"axes": {"x0": "log"}}, "'x0' has values"),
        ({"axes": {"x0": "log"}, "bandwidth": "normal"}, "'x0' has values"),
        ({"axes": {"x0": "sqrt"}}, "linear, log or a circle"),
        ({"axes": {"x0": "circle:0"}}, "circle:360"),
        ({"axes": {"y": "log"}}, "not one of the columns"),
        ({"axes": {"x0": "circle:9"}, "bounds": {"x0": (0, 9)}}, "no bounds"),
    ],
)
def test_an_axis_that_cannot_be(options, problem):
    with pytest.raises(dkde.Error, match=problem):
        dkde.fit(np.arange(9.0), **{"bandwidth": "auto"} | options)
