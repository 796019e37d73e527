"""Trees, and sites that dial out."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest

import dkde
from dkde.common import errors
from support.cluster import Cluster, wait_until
from support.servers import POINTS, Gate, addresses, assert_pools, pooled_pdf, rows_of, write_rows

TREE = ["top", "middle", "leaf", "caller", "other"]


@pytest.fixture
def tree(servers):
    """top → middle → leaf, with caller dialling out to middle, and other beside top."""
    sites = {"leaf": servers.site("leaf", parent="middle"), "other": servers.site("other")}
    children = addresses(sites["leaf"]) | {"caller": None}
    sites["middle"] = servers.site("middle", parent="top", children=children)
    sites["caller"] = servers.site("caller", parent="middle", connect=sites["middle"].address)
    sites["top"] = servers.site("top", children=addresses(sites["middle"]))
    return servers.federation(sites["top"], sites["other"]), sites


def test_a_tree_gives_the_pooled_result_and_names_every_site(servers, tree):
    federation, _ = tree
    model = federation.fit("x", name="m", bandwidth="normal")
    assert_pools(model, TREE)
    assert all(site.bytes_up and site.bytes_down for site in model.report.sites)
    np.testing.assert_allclose(federation.pdf("m", POINTS, exact=True), pooled_pdf(TREE), 1e-10)
    parents = {site.name: site.parent for site in federation.status().sites}
    assert parents == {
        "top": None,
        "other": None,
        "middle": "top",
        "leaf": "middle",
        "caller": "middle",
    }
    assert {entry.get("analyst") for entry in servers.audit("caller")[1:]} == {"ada"}


@pytest.mark.parametrize("columns", [["x"], ["x", "y"]])
@pytest.mark.parametrize("method", ["auto", "spline"])
def test_the_default_over_a_tree_is_that_of_the_pooled_rows(tree, columns, method):
    federation, _ = tree
    rows = pd.concat(pd.DataFrame(rows_of(name)) for name in TREE)[columns]
    model, pooled = federation.fit(columns, name="m", method=method), dkde.fit(rows, method="exact")
    rounds = 1 if method == "auto" else 1 + len(columns)
    assert (model.report.rule, model.report.rounds) == ("auto", rounds)
    assert model.record.axes == pooled.record.axes
    expected = pooled.pdf(rows[::20])
    np.testing.assert_allclose(federation.pdf("m", rows[::20], exact=True), expected, rtol=1e-6)
    assert federation.verify("m", seed=0).holds


def test_a_fit_may_name_sites_deep_in_a_tree(tree):
    assert_pools(tree[0].fit("x", sites=["leaf", "other"]), ["leaf", "other"])


def test_a_failure_deep_in_a_tree_is_named(tree):
    federation, sites = tree
    sites["leaf"].stop(0)
    with pytest.raises(errors.UnreachableError, match=r"^site leaf: cannot reach"):
        federation.fit("x", timeout=1)
    model = federation.fit("x", timeout=1, min_sites=4)
    assert model.report.missing_sites == ("leaf",)
    assert_pools(model, [name for name in TREE if name != "leaf"])


def test_a_site_that_is_not_wanted_is_not_missed(tree):
    federation, sites = tree
    sites["other"].stop(0)
    sites["leaf"].stop(0)
    options = {"sites": ["middle", "leaf"], "timeout": 1.5}
    with pytest.raises(errors.UnreachableError, match=r"^site leaf: [^;]*$"):
        federation.fit("x", **options)
    model = federation.fit("x", min_sites=1, **options)
    assert model.report.missing_sites == ("leaf",)
    assert_pools(model, ["middle"])
    assert federation.fit(sites=["middle"], timeout=1.5).columns == ["x", "y"]


def test_a_relay_whose_own_shard_is_down_still_relays(servers):
    class Down:
        name = "relay"

        def ask(self, request, cancellation):
            raise errors.UnreachableError("its Dask cluster has no workers")

    leaf = servers.site("leaf", parent="relay")
    relay = servers.site("relay", children=addresses(leaf), wrap=lambda _: Down())
    model = servers.federation(relay, servers.site("other")).fit("x", min_sites=1)
    assert (model.report.missing_sites, model.report.rounds) == (("relay",), 1)
    assert_pools(model, ["leaf", "other"])


def test_a_cycle_is_an_error(plain_servers):
    first = plain_servers.free_address()
    second = plain_servers.site("b", children={"a": first})
    federation = plain_servers.federation(
        plain_servers.site("a", listen=first, children=addresses(second))
    )
    with pytest.raises(errors.OptionError, match="cycle: a → b → a"):
        federation.fit("x", min_sites=1)


def test_a_site_reached_twice_is_an_error(plain_servers):
    leaf = plain_servers.site("leaf")
    relay = plain_servers.site("relay", children=addresses(leaf))
    with pytest.raises(errors.OptionError, match="site leaf is reached 2 times"):
        plain_servers.federation(relay, leaf).fit("x", min_sites=1)
    with pytest.raises(errors.RefusedError, match="site alias: the site at that address is leaf"):
        plain_servers.federation(leaf, declared={"alias": leaf.address}).fit("x", min_sites=1)


def test_a_site_that_has_not_called_is_down_and_a_stranger_is_refused(servers, caplog):
    caplog.set_level("INFO", "dkde")
    federation = servers.federation(servers.site("east"), declared={"west": None})
    for name in ("stranger", "east"):
        servers.site(name, connect=servers.hub.address)
        refusal = f"site {name} is not declared here as a site that dials out"
        wait_until(lambda r=refusal: r in str([getattr(e, "fields", 0) for e in caplog.records]))
    with pytest.raises(errors.UnreachableError, match=r"^site west: it has not called in$"):
        federation.fit("x", timeout=1.5)
    servers.site("west", connect=servers.hub.address)
    assert_pools(federation.fit("x"), ["east", "west"])


@pytest.mark.parametrize("dials", [False, True])
def test_messages_past_the_size_that_grpc_allows(plain_servers, dials):
    rows = {"x": np.random.default_rng(0).normal(size=1_500_000)}
    if dials:
        federation = plain_servers.federation(declared={"east": None})
        plain_servers.site("east", rows, connect=plain_servers.hub.address)
    else:
        federation = plain_servers.federation(plain_servers.site("east", rows))
    model = federation.fit("x", method="sample", budget=1.0, bandwidth="normal")
    assert model.report.sites[0].bytes_up > 2**22
    h = model.bandwidth[0]
    expected = np.exp(-0.5 * (rows["x"] / h) ** 2).mean() / (h * np.sqrt(2 * np.pi))
    assert model.pdf([0.0])[0] == pytest.approx(expected, rel=1e-2)


def test_a_site_that_dials_out_works_on_several_requests_at_once(servers):
    federation, gate = servers.federation(declared={"east": None}), Gate()
    servers.site("east", connect=servers.hub.address, wrap=gate)
    with ThreadPoolExecutor(4) as pool:
        fits = [pool.submit(federation.fit, "x") for _ in range(4)]
        wait_until(lambda: len(gate.waiting) == 4)
        gate.opened.set()
    for fit in fits:
        assert_pools(fit.result(), ["east"])


def test_processes_relay_dial_out_and_reconnect(tmp_path):
    with Cluster(tmp_path) as cluster:
        hub = cluster.coordinator("relay")
        leaf = cluster.site("leaf", write_rows(tmp_path, "leaf"), "--parent", "relay")
        flags = ["--connect", hub.address, "--child", leaf.declaration]
        relay = cluster.site("relay", write_rows(tmp_path, "relay"), *flags)
        federation = cluster.connect()
        relay.wait_for("connected")
        assert_pools(federation.fit("x"), ["relay", "leaf"])
        sockets = psutil.Process(relay.popen.pid).net_connections()
        assert sockets
        assert all(each.status != psutil.CONN_LISTEN for each in sockets)

        hub.restart().wait_for("serving")
        assert_pools(cluster.connect().fit("x"), ["relay", "leaf"])
        assert relay.events("disconnected")
        for process in (relay, hub, leaf):
            process.popen.terminate()
            assert process.popen.wait() == 0
            assert process.events("stopped")


def test_a_site_that_dials_out_never_has_to_answer_twice(servers):
    federation = servers.federation(declared={"east": None})
    servers.site("east", connect=servers.hub.address)
    assert all(federation.status(timeout=60).ready for _ in range(100))
    assert [entry["event"] for entry in servers.audit("east")[1:]] == ["answered"] * 100
