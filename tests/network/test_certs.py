"""`dkde certs`, judged by OpenSSL."""

import ssl
from contextlib import suppress

import pytest
from click.testing import CliRunner

from dkde.cli.main import dkde


@pytest.fixture
def certs(tmp_path, monkeypatch):
    def certs(line, status=0):
        result = CliRunner().invoke(dkde, ["certs", *line.split()], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    certs("init ca")
    certs("issue coordinator --ca ca --out hub")
    return certs


def handshake(server, host):
    """The certificate in the folder `server`, as a strict client of `host` accepts it."""
    ends, pipes = [], (ssl.MemoryBIO(), ssl.MemoryBIO())
    for folder, protocol in (("hub", ssl.PROTOCOL_TLS_CLIENT), (server, ssl.PROTOCOL_TLS_SERVER)):
        context = ssl.SSLContext(protocol)
        context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_X509_STRICT
        context.load_verify_locations(f"{folder}/ca.pem")
        context.load_cert_chain(f"{folder}/cert.pem", f"{folder}/key.pem")
        side = {"server_side": True} if ends else {"server_hostname": host}
        ends.append(context.wrap_bio(*(pipes[::-1] if ends else pipes), **side))
    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    assert ends[1].getpeercert()
    return ends[0].getpeercert()


def test_a_certificate_holds_for_each_of_its_hosts_and_no_other(certs, tmp_path):
    certs("issue site east --ca ca --out east --host east.example --host 192.0.2.7 --host ::1")
    for host in ("east.example", "192.0.2.7", "::1"):
        assert (("commonName", "east"),) in handshake("east", host)["subject"]
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake("east", "west.example")
    assert "east.example, 192.0.2.7, ::1" in certs("show east")
    for key in ("east/key.pem", "ca/ca-key.pem"):
        assert (tmp_path / key).stat().st_mode & 0o077 == 0


def test_an_analyst_s_certificate_cannot_serve(certs):
    certs("issue analyst ada --ca ca --out ada --host ada.example")
    with pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        handshake("ada", "ada.example")


def test_a_signing_request_and_a_renewal_need_no_key(certs, tmp_path):
    certs("request --out east")
    certs("issue site east --ca ca --request east/request.pem --out mail --host e.example --days 1")

    def deliver():
        assert sorted(path.name for path in (tmp_path / "mail").iterdir()) == ["ca.pem", "cert.pem"]
        for path in (tmp_path / "mail").iterdir():
            (tmp_path / "east" / path.name).write_bytes(path.read_bytes())
        return ssl.cert_time_to_seconds(handshake("east", "e.example")["notAfter"])

    first = deliver()
    certs("renew mail --ca ca --days 11")
    assert deliver() - first == pytest.approx(10 * 86400, abs=600)
    again = certs("issue site east --ca ca --request east/request.pem --out again", status=1)
    assert "renew it" in again


def test_nothing_is_overwritten_and_a_new_site_disturbs_no_other(certs, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.pem")}
    for line in ("init ca", "issue coordinator --ca ca --out hub", "request --out hub"):
        assert "never overwritten" in certs(line, status=1)
    certs("issue site east --ca ca --out east")
    assert {path: path.read_bytes() for path in before} == before


def test_revoke_lists_the_key_once(certs, tmp_path):
    certs("issue site east --ca ca --out east")
    certs("revoke east --tls hub")
    certs("revoke ca/issued/site-east-1.pem --tls hub")
    assert (tmp_path / "hub" / "revoked.txt").read_text() == "dkde://site/east/1\n"


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("issue site --ca ca --out e", 2, "name"),
        ("issue site e --ca ca --out e --host a.dkde.invalid", 2, "can be certified"),
        ("issue site e --ca ca --out e --host *.example", 2, "can be certified"),
        ("issue site e --ca hub --out e", 1, "ca-key.pem"),
        ("issue site e --ca ca --out e --request hub/cert.pem", 1, "not a signing request"),
        ("show ca/ca.pem", 1, "not made by"),
        ("revoke hub --tls nowhere", 1, "cannot read"),
    ],
)
def test_bad_input_gets_one_line(certs, tmp_path, line, status, cause):
    (message,) = certs(line, status).splitlines()
    assert cause in message
    assert not (tmp_path / "e" / "key.pem").exists()


def test_another_authority_s_certificate_is_not_renewed(certs):
    certs("init other")
    assert "another authority" in certs("renew hub --ca other", status=1)
