"""The coordinator's models and queries, and how it bears load."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dkde.common import errors, limits
from dkde.common.rpc.endpoint import Endpoint
from dkde.common.rpc.health import check_health
from dkde.common.rpc.identity import COORDINATOR, Identity
from dkde.proto.coordinator_pb2 import Query
from support.cluster import wait_until
from support.servers import POINTS, Gate, assert_pools, pooled_pdf, rows_of, write_rows

BOTH = ["east", "west"]


@pytest.fixture
def federation(servers):
    return servers.federation(*map(servers.site, BOTH))


def test_queries_need_no_site_after_the_fit(servers):
    sites = list(map(servers.site, BOTH))
    federation = servers.federation(*sites)
    record = federation.fit("x", name="m", bandwidth="normal").record
    expected = pooled_pdf(BOTH)
    np.testing.assert_allclose(federation.pdf("m", POINTS, exact=True), expected, 1e-10)
    np.testing.assert_allclose(federation.logpdf("m", POINTS, exact=True), np.log(expected), 1e-10)
    np.testing.assert_allclose(federation.exact_logpdf(record, POINTS), np.log(expected), 1e-10)
    for site in sites:
        site.stop(0)
    np.testing.assert_allclose(federation.pdf("m", POINTS), expected, atol=1e-4 * expected.max())
    np.testing.assert_allclose(federation.logpdf("m", POINTS), np.log(expected), atol=1e-2)
    assert_pools(federation.model("m"), BOTH)


@pytest.mark.parametrize("count", [0, 1, 2**16, 2**16 + 1, 400_000])
def test_a_query_of_any_length(federation, count):
    model = federation.fit(name="m")
    points = np.asfortranarray(np.random.default_rng(0).normal(size=(count, 2)))
    values = federation.pdf("m", points)
    np.testing.assert_allclose(values, model.pdf(points), atol=1e-4 * model.pdf([[1, 0]])[0])
    assert values.flags.writeable


def test_one_class_is_queried_by_its_label(servers):
    rows = {"x": np.array([0.0, 1, 10, 11]), "kind": np.array([1, 1, 2, 2])}
    federation = servers.federation(servers.site("east", rows))
    assert federation.fit(label="kind", bandwidth=1, name="m").columns == ["x"]
    for exact in (False, True):
        assert federation.pdf("m", [10.5], exact, 2.0) == pytest.approx([0.3520653], rel=1e-4)
        with pytest.raises(errors.Error, match="class"):
            federation.pdf("m", [10.5], exact, "3")


def test_names(federation):
    federation.fit("x")
    assert federation.models() == {}
    federation.fit("x", name="m")
    with pytest.raises(errors.ExistsError, match="--replace"):
        federation.fit("y", name="m")
    assert federation.record("m").columns == ("x",)
    assert federation.pdf("m", [0.0]) > 0
    federation.remove("m")
    for call in (federation.model, federation.remove, lambda name: federation.pdf(name, [0.0])):
        with pytest.raises(errors.NotFoundError, match="no model is named m"):
            call("m")


def test_text_that_is_not_utf8_is_refused(federation):
    for call in (
        federation.fit,
        federation.model,
        federation.record,
        federation.remove,
        federation.status,
        lambda text: federation.fit("x", name=text),
        lambda text: federation.pdf(text, [0.0]),
        lambda text: federation.pdf("m", [0.0], label=text),
    ):
        with pytest.raises(errors.OptionError, match="not valid UTF-8"):
            call("caf\udce9")


def test_a_damaged_model_hides_no_other(servers, federation, caplog):
    for name in ("good", "bad"):
        federation.fit("x", name=name)
        federation.pdf(name, POINTS)
    path = servers.folder / "state-hub" / "models" / "bad.dkde"
    path.write_bytes(path.read_bytes()[:-9])
    assert list(federation.models()) == ["good"]
    assert "cut off" in caplog.text
    with pytest.raises(errors.FormatError, match="cut off"):
        federation.pdf("bad", POINTS)


def test_a_client_follows_a_refit_with_other_columns(servers, federation):
    other, frame = servers.connect(), {"y": np.array([0.5]), "x": np.array([2.0])}
    for columns in (["x"], ["y"], ["x", "y"], ["y", "x"], ["x"]):
        model = federation.fit(columns, name="m", replace=True)
        point = [[frame[column][0] for column in columns]]
        points = point if columns == ["x", "y"] else frame
        np.testing.assert_allclose(other.pdf("m", points), model.pdf(point))
    with pytest.raises(errors.DataError, match="needs 1 value"):
        other.pdf("m", [[1, 2]])


def test_each_query_during_refits_is_answered_by_one_model(federation):
    def refit(width):
        return federation.fit("x", name="m", replace=True, bandwidth=width).pdf([0.0])[0]

    def query(count):
        seen = set()
        while not done.is_set() or not seen:
            values = federation.pdf("m", np.zeros(count))
            assert np.ptp(values) < 1e-4
            seen.add(values[0])
        return seen

    done, answers = threading.Event(), np.array([refit(0.3), refit(3)])
    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(query, count) for count in (1, 1, 400_000)]
        try:
            for width in (0.3, 3) * 4:
                assert refit(width) == pytest.approx(federation.pdf("m", [0.0])[0], rel=1e-4)
        finally:
            done.set()
    for value in set().union(*(reader.result() for reader in readers)):
        assert np.abs(answers - value).min() < 1e-4


@pytest.mark.parametrize("points", [b"123", np.array([np.nan]).tobytes()])
def test_the_coordinator_checks_points_itself(federation, points):
    federation.fit("x", name="m")
    query = Query(name="m", axes=federation._learn_columns("m")[1], points=points)
    with pytest.raises(errors.FormatError):
        federation._call(lambda stub: stub.Evaluate(query))


def test_a_busy_site_is_not_taken_for_a_dead_one(servers):
    gate = Gate()
    federation = servers.federation(servers.site("east", wrap=gate))
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(federation.fit, "x", timeout=1)
        wait_until(lambda: gate.waiting)
        time.sleep(2)
        gate.opened.set()
    assert_pools(fit.result(), ["east"])


def test_excess_fits_are_refused_while_health_and_status_answer(servers):
    gate = Gate()
    east = servers.site("east", wrap=gate)
    second, federation = servers.federation(east), servers.federation(east)
    *others, last = [servers.connect(name=f"analyst{n}") for n in range(limits.CONCURRENT_FITS)]
    with ThreadPoolExecutor(limits.CONCURRENT_FITS) as pool:
        try:
            fits = [pool.submit(federation.fit, "x", name="m")]
            wait_until(lambda: gate.waiting)
            with pytest.raises(errors.ExistsError):
                federation.fit("x", name="m")
            fits += [pool.submit(other.fit, "x") for other in others]
            wait_until(lambda: len(gate.waiting) == limits.CONCURRENT_FITS)
            with pytest.raises(errors.BusyError, match=r"^busy with 8 fits"):
                last.fit("x")
            with pytest.raises(errors.BusyError, match=r"^site east: busy"):
                second.fit("x", min_sites=1)
            assert federation.status().ready
            tls = servers.credentials("analyst", "ada")
            check_health(Endpoint(servers.hub.address, COORDINATOR, tls))
            check_health(Endpoint(east.address, Identity("site", "east"), tls))
        finally:
            gate.opened.set()
    assert [fit.result().n for fit in fits] == [200] * limits.CONCURRENT_FITS


def test_a_cancelled_fit_frees_every_site_and_its_name(servers):
    def interrupt(_):
        wait_until(lambda: all(gate.waiting for gate in gates))
        raise KeyboardInterrupt

    gates = Gate(), Gate()
    relay = servers.site("relay", wrap=gates[0], children={"leaf": None})
    servers.site("leaf", wrap=gates[1], parent="relay", connect=relay.address)
    federation = servers.federation(relay)
    with pytest.raises(KeyboardInterrupt):
        federation.fit("x", name="m", progress=interrupt)
    wait_until(lambda: not any(gate.waiting for gate in gates), seconds=30)
    for gate in gates:
        gate.opened.set()
    assert federation.models() == {}
    assert_pools(federation.fit("x", name="m"), ["relay", "leaf"])


def test_a_shard_that_changes_is_noticed(servers, tmp_path):
    class Editor:
        """Puts a row before the others once the first round has been answered."""

        def __init__(self, level):
            self.level, self.name = level, level.name

        def ask(self, request, cancellation):
            reply = self.level.ask(request, cancellation)
            if edits:
                path.write_text(path.read_text().replace("\n", "\n" + edits.pop(), 1))
            return reply

    path, edits = write_rows(tmp_path, "east"), ["0.5,0.5\n"]
    federation = servers.federation(servers.site("east", path, wrap=Editor))
    with pytest.raises(errors.DataError, match="site east: its shard has changed"):
        federation.fit("x", min_sites=1, method="spline")
    assert federation.fit("x", name="m").n == len(rows_of("east")["x"]) + 1
    write_rows(tmp_path, "east")
    with pytest.raises(errors.DataError, match="site east: its shard has changed"):
        federation.pdf("m", POINTS, exact=True)


def test_a_coordinator_that_stops_lets_a_fit_finish(servers):
    gate = Gate()
    federation = servers.federation(servers.site("east", wrap=gate))
    health = Endpoint(servers.hub.address, COORDINATOR, servers.credentials("analyst", "ada"))

    def is_stopping():
        try:
            check_health(health)
        except errors.UnreachableError:
            return True

    with ThreadPoolExecutor(2) as pool:
        fit = pool.submit(federation.fit, "x")
        wait_until(lambda: gate.waiting)
        pool.submit(servers.hub.stop, grace=120)
        wait_until(is_stopping)
        gate.opened.set()
    assert_pools(fit.result(), ["east"])
