"""Certificates and sites that change while the servers run."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from dkde.common import errors
from dkde.common.rpc import certificates, endpoint
from dkde.common.rpc.authority import Authority
from dkde.common.rpc.children import parse_children
from dkde.common.rpc.identity import Identity
from dkde.site_node import dialler
from support.cluster import wait_until
from support.servers import Gate, addresses, assert_pools


@pytest.fixture
def let_days_pass(monkeypatch):
    """Move dkde's clock but not that of TLS, which is as if every connection had stayed open."""

    def let_pass(days):
        class Later(datetime):
            @classmethod
            def now(cls, zone):
                return datetime.now(zone) + timedelta(days=days)

        monkeypatch.setattr(certificates, "datetime", Later)

    return let_pass


def start_tree(servers):
    """The coordinator over relay and caller, and relay over leaf. Only caller dials out."""
    leaf = servers.site("leaf", parent="relay")
    relay = servers.site("relay", children=addresses(leaf))
    declared = addresses(relay) | {"caller": None}
    federation = servers.federation(declared=declared)
    caller = servers.site("caller", connect=servers.hub.address)
    assert federation.status(timeout=60).ready
    reloads = {
        servers.tls("site", "leaf"): lambda: leaf.reload({}),
        servers.tls("site", "relay"): lambda: relay.reload(addresses(leaf)),
        servers.tls("site", "caller"): lambda: caller.reload({}),
        servers.tls("coordinator"): lambda: servers.hub.reload(declared),
    }
    return federation, reloads


@pytest.mark.parametrize("name", ["leaf", "relay", "caller", "coordinator"])
def test_a_certificate_expires_on_an_open_connection_unless_renewed(
    servers, let_days_pass, name, monkeypatch
):
    monkeypatch.setattr(dialler, "_REFUSED_SECONDS", 0.05)
    folder = servers.tls("coordinator") if name == "coordinator" else servers.tls("site", name)
    servers.authority.renew(folder, days=1)
    federation, reloads = start_tree(servers)
    let_days_pass(2)
    with pytest.raises(errors.Error, match=f"the certificate of [a-z]+ {name} expired"):
        federation.fit("x", timeout=0.5)

    servers.authority.renew(folder)
    reloads[folder]()
    assert_pools(federation.fit("x"), ["leaf", "relay", "caller"])
    status = federation.status()
    for expires in (status.expires, *(site.expires for site in status.sites)):
        assert datetime.fromisoformat(expires) > datetime.now(UTC) + timedelta(days=364)


@pytest.mark.parametrize("dials", [False, True])
def test_a_caller_does_not_rely_on_the_server_to_mind_its_expiry(servers, monkeypatch, dials):
    if dials:
        federation = servers.federation(declared={"east": None})
        east = servers.site("east", connect=servers.hub.address)
    else:
        federation = servers.federation(east := servers.site("east"))
    assert federation.status(timeout=60).ready
    # The server goes on with an expired certificate, and with none of dkde's checks.
    server = (servers.hub if dials else east)._config.tls
    servers.authority.renew(server.folder, days=-0.01)
    server.files = server.read(server.folder).files
    monkeypatch.setattr(certificates.Certificate, "require_current", lambda *_: None)
    assert federation.status().ready

    monkeypatch.setattr(federation._endpoint, "channel", lambda: federation._connected[0])
    monkeypatch.setattr(endpoint, "RECHECK_SECONDS", 0)
    heard = len(servers.audit("east"))
    assert not federation.status(timeout=0.3).ready
    assert len(servers.audit("east")) == heard


def test_the_authority_is_replaced_with_no_failed_fit(servers, tmp_path):
    before, reloads = start_tree(servers)
    old, new = servers.authority, Authority.create(tmp_path / "new")
    old_pem, new_pem = ((each.folder / "ca.pem").read_bytes() for each in (old, new))
    ada = servers.tls("analyst", "ada")
    (ada / "ca.pem").write_bytes(old_pem + new_pem)

    def trust(pem):
        for folder, reload in reloads.items():
            (folder / "ca.pem").write_bytes(pem)
            reload()

    def reissue(folder):
        identity = certificates.read_certificate((folder / "cert.pem").read_bytes()).identity
        new.issue(identity, mail := tmp_path / f"mail-{identity.name}")
        for name in ("cert.pem", "key.pem"):
            shutil.copy(mail / name, folder)
        new.renew(folder)

    trust(old_pem + new_pem)
    for folder, reload in reloads.items():
        reissue(folder)
        reload()
        assert_pools(servers.connect().fit("x"), ["leaf", "relay", "caller"])
    trust(new_pem)
    with pytest.raises(errors.RefusedError, match="from another authority"):
        before.models()
    reissue(ada)
    assert_pools(servers.connect().fit("x"), ["leaf", "relay", "caller"])


def test_a_bad_folder_changes_nothing(servers, tmp_path):
    federation, folder = servers.federation(servers.site("east")), servers.tls("coordinator")
    servers.authority.issue(Identity("site", "east"), other := tmp_path / "other")
    for name, content, cause in [
        ("cert.pem", b"half", "not made by"),
        ("key.pem", (other / "key.pem").read_bytes(), "do not belong together"),
        ("ca.pem", b"", "does not hold only certificates"),
    ]:
        sound = (folder / name).read_bytes()
        (folder / name).write_bytes(content)
        with pytest.raises(errors.FormatError, match=cause):
            servers.hub.reload({"west": None})
        (folder / name).write_bytes(sound)
    shutil.copytree(other, folder, dirs_exist_ok=True)
    with pytest.raises(errors.RefusedError, match="is for site east, not the coordinator"):
        servers.hub.reload({"west": None})
    for client in (federation, servers.connect()):
        assert_pools(client.fit("x"), ["east"])


@pytest.mark.parametrize("change", ["add", "remove", "remove and stop", "move"])
def test_a_fit_outlives_a_change_to_a_relay_s_children(servers, change):
    gate = Gate()
    leaf = servers.site("leaf", parent="relay", wrap=gate)
    relay = servers.site("relay", children=addresses(leaf))
    federation = servers.federation(relay)
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(federation.fit, "x", method="spline")
        wait_until(lambda: gate.waiting)
        if change == "add":
            relay.reload(addresses(leaf, servers.site("new", parent="relay")))
            during, after = ["relay", "leaf"], ["relay", "leaf", "new"]
        elif change == "move":
            relay.reload({"leaf": None})
            leaf.stop(0)
            servers.site("leaf", parent="relay", connect=relay.address)
            during = after = ["relay", "leaf"]
        else:
            relay.reload({})
            if change == "remove and stop":
                leaf.stop(0)
            during = after = ["relay"]
        gate.opened.set()
    assert_pools(fit.result(), during)
    assert fit.result().report.missing_sites == ()
    assert_pools(federation.fit("x"), after)


def test_a_file_of_sites(tmp_path):
    path = tmp_path / "sites"
    path.write_text("\ufeff# all\r\n\r\n east=e.example:1  # moved\r\nward#2\r\n", "utf-8")
    declared = parse_children(["west"], path)
    assert {name: str(at) for name, at in declared.items() if at} == {"east": "e.example:1"}
    assert list(declared) == ["west", "east", "ward#2"]
    with pytest.raises(errors.OptionError, match="site east is declared twice"):
        parse_children(["east"], path)
