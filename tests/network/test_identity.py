"""Who may ask whom for what."""

import shutil

import grpc
import numpy as np
import pytest

import dkde
from dkde.common import errors
from dkde.common.protocol.messages import Request
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.status import Describe
from dkde.common.rpc.authority import Authority, revoke
from dkde.common.rpc.certificates import read_certificate
from dkde.common.rpc.identity import COORDINATOR, Identity
from dkde.common.rpc.remote import ListeningSite
from dkde.proto.coordinator_pb2 import ModelName
from dkde.proto.coordinator_pb2_grpc import CoordinatorStub
from support.cluster import wait_until
from support.servers import POINTS, assert_pools


def key_in(folder):
    return read_certificate((folder / "cert.pem").read_bytes()).key_id


def describe(site, tls):
    remote = ListeningSite(site.name, site.address, tls)
    try:
        return remote.ask(Request(Describe()), Cancellation())
    finally:
        remote.close()


def test_neither_tls_nor_insecure_is_an_error(monkeypatch):
    monkeypatch.delenv("DKDE_TLS", raising=False)
    with pytest.raises(errors.OptionError, match="--insecure"):
        dkde.connect("127.0.0.1:1")


@pytest.mark.parametrize(("role", "name"), [("analyst", "ada"), ("site", "west")])
def test_a_site_answers_only_the_coordinator(servers, role, name):
    east = servers.site("east")
    assert describe(east, servers.credentials("coordinator")).sites[0].name == "east"
    with pytest.raises(errors.RefusedError, match="only the coordinator"):
        describe(east, servers.credentials(role, name))
    refusal = servers.audit("east")[-1]
    assert (refusal["event"], refusal["caller"]) == ("refused", f"{role} {name}")


@pytest.mark.parametrize(("role", "name"), [("coordinator", None), ("analyst", "relay")])
def test_a_site_with_a_parent_answers_only_that_site(servers, role, name):
    east = servers.site("east", parent="relay")
    assert describe(east, servers.credentials("site", "relay")).sites
    with pytest.raises(errors.RefusedError, match="only site relay"):
        describe(east, servers.credentials(role, name))


def test_a_caller_needs_a_certificate_from_the_same_authority(servers, tmp_path):
    hub = servers.coordinator(servers.site("east"))
    ours = servers.credentials("analyst", "ada")
    Authority.create(tmp_path / "other").issue(Identity("analyst", "ada"), tmp_path / "forged")
    forged = [(tmp_path / "forged" / name).read_bytes() for name in ("key.pem", "cert.pem")]
    options = [("grpc.ssl_target_name_override", ours.server_name(COORDINATOR))]
    codes = []
    for proof in ([ours.files.key, ours.files.certificate], forged, []):
        credentials = grpc.ssl_channel_credentials(ours.files.authority, *proof)
        with grpc.secure_channel(str(hub.address), credentials, options) as channel:
            codes.append(CoordinatorStub(channel).RemoveModel.future(ModelName(name="m")).code())
    assert [code.name for code in codes] == ["NOT_FOUND", "UNAVAILABLE", "UNAVAILABLE"]


def test_a_site_cannot_pose_as_the_coordinator(servers):
    east = servers.site("east")
    with (
        dkde.connect(str(east.address), servers.tls("analyst", "ada")) as federation,
        pytest.raises(errors.RefusedError, match="is for site east, not the coordinator"),
    ):
        federation.models()


@pytest.mark.parametrize("shared", [False, True])
def test_a_site_reads_models_only_if_they_are_shared_and_never_does_more(servers, shared):
    model = servers.federation(servers.site("east"), share_models=shared).fit("x", name="m")
    site = servers.connect("site", "east")
    record = servers.connect().record("m")
    reads = [lambda: site.model("m"), site.models, lambda: site.record("m")]
    others = [
        lambda: site.fit("x"),
        lambda: site.remove("m"),
        lambda: site.pdf("m", POINTS, exact=True),
        lambda: site.exact_logpdf(record, POINTS),
        site.status,
    ]
    for call in others if shared else [*others, *reads, lambda: site.pdf("m", POINTS)]:
        with pytest.raises(errors.RefusedError, match="site east may not"):
            call()
    if shared:
        assert all(read() for read in reads)
        np.testing.assert_allclose(site.pdf("m", POINTS), model.pdf(POINTS))


def test_a_revoked_analyst_is_shut_out_at_once_and_alone(servers, tmp_path):
    ada = servers.federation(servers.site("east"))
    servers.authority.issue(Identity("analyst", "ada"), tmp_path / "laptop")
    assert ada.models() == {}
    revoke(key_in(servers.tls("analyst", "ada")), servers.tls("coordinator"))
    servers.authority.renew(servers.tls("analyst", "ada"))
    for client in (ada, servers.connect()):
        with pytest.raises(errors.RefusedError, match="analyst ada has been revoked"):
            client.models()
    with dkde.connect(str(servers.hub.address), tmp_path / "laptop") as laptop:
        assert laptop.models() == {}


def test_a_revoked_site_is_not_asked_until_it_has_a_new_key(servers):
    east, folder = servers.site("east"), servers.tls("site", "east")
    federation = servers.federation(east, servers.site("west"))
    assert federation.status().ready
    revoke(key_in(folder), servers.tls("coordinator"))
    heard = len(servers.audit("east"))
    with pytest.raises(errors.RefusedError, match=r"site east: .* has been revoked"):
        federation.fit("x", min_sites=1)
    assert len(servers.audit("east")) == heard

    east.stop(0)
    shutil.rmtree(folder)
    servers.site("east", listen=east.address)
    assert_pools(federation.fit("x"), ["east", "west"])


def test_revocation_reaches_a_call_that_already_stands(servers):
    federation = servers.federation(declared={"east": None, "west": None})
    for name in ("east", "west"):
        servers.site(name, connect=servers.hub.address)
    wait_until(lambda: federation.status().ready)
    revoke(key_in(servers.tls("site", "east")), servers.tls("coordinator"))
    revoke(key_in(servers.tls("coordinator")), servers.tls("site", "west"))
    heard = [len(servers.audit(name)) for name in ("east", "west")]
    east, west = federation.status(timeout=1).sites
    assert "revoked" in east.problem
    assert not west.reachable
    assert [len(servers.audit(name)) for name in ("east", "west")] == heard


def test_a_site_can_shut_out_the_coordinator(servers):
    federation = servers.federation(servers.site("east"))
    revoke(key_in(servers.tls("coordinator")), servers.tls("site", "east"))
    with pytest.raises(errors.RefusedError, match="the coordinator has been revoked"):
        federation.fit("x")


def test_a_server_refuses_to_start_with_another_s_certificate(servers):
    with pytest.raises(errors.RefusedError, match="is for site west, not site east"):
        servers.site("east", tls=servers.credentials("site", "west"))
    with pytest.raises(errors.RefusedError, match="is for analyst ada, not the coordinator"):
        servers.coordinator(tls=servers.credentials("analyst", "ada"))


def test_a_model_s_name_cannot_leave_the_state_folder(servers):
    federation = servers.federation(servers.site("east"))
    federation.fit("x", name="m")
    outside = servers.folder / "state-hub" / "outside.dkde"
    outside.write_bytes(federation.download("m"))
    for name in ("../outside", str(outside.with_suffix("")), "", "..", "a\0", "m\n", "x" * 300):
        for call in (federation.download, federation.remove, federation.record):
            with pytest.raises(errors.OptionError, match="cannot name a model"):
                call(name)
        with pytest.raises(errors.OptionError, match="cannot name a model"):
            federation.fit("x", name=name, replace=True)
        with pytest.raises(errors.OptionError, match="cannot name a model"):
            federation.pdf(name, POINTS)
    assert outside.exists()
