"""`status` explains why a site cannot take part."""

import http.server
import socket
import threading
from datetime import UTC, datetime, timedelta

import pytest

import dkde
from dkde.common import errors
from dkde.common.rpc.address import Address
from dkde.common.rpc.authority import Authority
from dkde.common.rpc.identity import Identity, Tls
from dkde.common.rpc.server import Server
from support.servers import ANY_PORT


def bare_server(servers, tls):
    """A server that starts whatever is wrong with its certificate."""
    server = Server(ANY_PORT, tls)
    server.grpc.start()
    servers.callback(server.stop, 0)
    return server.address


def problems(federation, columns=()):
    return {site.name: site.problem for site in federation.status(columns, timeout=1.5).sites}


def test_a_healthy_site(servers):
    status = servers.federation(servers.site("east")).status(["X"])
    (site,) = status.sites
    assert status.ready
    assert (site.version, site.release) == (dkde.__version__, "rows")
    assert (site.columns, site.rows) == (("x", "y"), 200)
    for expires in (site.expires, status.expires):
        left = datetime.fromisoformat(expires) - datetime.now(UTC)
        assert timedelta(days=364) < left <= timedelta(days=365)


def test_each_problem_is_explained(servers, plain_servers, tmp_path):
    servers.authority.issue(Identity("site", "expired"), tmp_path / "old", days=-0.01)
    Authority.create(tmp_path / "other").issue(Identity("site", "foreign"), tmp_path / "foreign")
    silent = servers.enter_context(socket.create_server(("127.0.0.1", 0)))
    declared = {
        "misnamed": servers.site("west").address,
        "plain": plain_servers.site("plain").address,
        "expired": bare_server(servers, Tls.read(tmp_path / "old")),
        "foreign": bare_server(servers, Tls.read(tmp_path / "foreign")),
        "down": servers.dead_address(),
        "silent": Address(*silent.getsockname()),
        "child": servers.site("child", parent="relay").address,
        "narrow": servers.site("narrow", columns=("x",)).address,
        "caller": None,
    }
    found = problems(servers.federation(servers.site("east"), declared=declared), ["x", "y"])
    assert found.pop("east") is None
    expected = {
        "misnamed": "is for site west, not site misnamed",
        "plain": "does not use TLS",
        "expired": "the certificate of site expired expired on",
        "foreign": "from another authority",
        "down": "Connection refused",
        "silent": "silent for 1.5 s",
        "child": "it answers only site relay (its --parent)",
        "narrow": "it serves no column 'y'",
        "caller": "it has not called in",
    }
    assert found.keys() == expected.keys()
    for name, cause in expected.items():
        assert cause in found[name]


def test_plaintext_against_tls(servers, plain_servers):
    found = problems(plain_servers.federation(servers.site("east")))
    assert "uses TLS, but its caller was given --insecure" in found["east"]


def test_a_client_is_told_of_its_own_mistakes(servers, tmp_path):
    address = str(servers.coordinator().address)
    servers.authority.issue(Identity("analyst", "late"), tmp_path / "old", days=-0.01)
    for arguments, cause in [
        ((address, tmp_path / "old"), "the certificate of analyst late expired on"),
        ((address, None, True), "uses TLS"),
        ((str(servers.dead_address()), None, True), "Connection refused"),
    ]:
        with dkde.connect(*arguments) as federation, pytest.raises(errors.Error, match=cause):
            federation.status()


@pytest.mark.parametrize("address", ["hub", "hub:", ":1", "hub:70000", "unix:/tmp/x", "http://h:1"])
def test_an_address_is_a_host_and_a_port(address):
    with pytest.raises(errors.OptionError, match="is not HOST:PORT"):
        dkde.connect(address, insecure=True)


def test_a_proxy_is_named_and_never_used_for_loopback(servers, monkeypatch):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            targets.add(self.path)
            self.send_error(403)

    targets, proxy = set(), servers.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Proxy))
    threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
    servers.callback(proxy.shutdown)
    monkeypatch.setenv("grpc_proxy", f"http://me:secret@127.0.0.1:{proxy.server_port}")
    monkeypatch.setenv("no_grpc_proxy", "elsewhere.invalid")
    declared = {"far": Address("far.invalid", 7401)}
    found = problems(servers.federation(servers.site("east"), declared=declared))
    assert found["east"] is None
    assert "the proxy in $grpc_proxy is in the way" in found["far"]
    assert "secret" not in found["far"]
    assert targets == {"far.invalid:7401"}
