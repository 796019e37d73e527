"""The procedures of docs/maintenance.md, run as they are written.

The servers and the `dkde` commands run in this process, and absolute paths lead into its folder.
"""

import logging
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

import dkde
from dkde.cli.main import dkde as command_line
from dkde.common import errors
from dkde.common.rpc.identity import Tls
from dkde.site_node.ledger import Ledger
from dkde.site_node.private import ReleasePrivate
from support.data import ROOT
from support.servers import POINTS, addresses

MANUAL = (ROOT / "docs/maintenance.md").read_text(encoding="utf-8")
RELEASE = ROOT / "tests/fixtures/release-0.1.0"
# What only a real host has.
SKIPPED = ("chown", "pip")


class Host:
    """The deployment's layout, with a private site that has ε = 10 and an analyst."""

    def __init__(self, servers, monkeypatch):
        self.servers, self.root, self.running = servers, servers.folder / "root", {}
        self.ports = {role: servers.free_address() for role in ("site", "coordinator")}
        monkeypatch.setenv("DKDE_COORDINATOR", str(self.ports["coordinator"]))
        monkeypatch.setenv("DKDE_TLS", str(self.root / "ada"))
        (self.root / "var/lib/dkde/site").mkdir(parents=True)
        self.run("dkde certs init ~/ca")
        self.run("dkde certs issue coordinator --ca ~/ca --out /etc/dkde/coordinator")
        self.run("dkde certs issue site east --ca ~/ca --out /etc/dkde/site")
        self.run("dkde certs issue analyst ada --ca ~/ca --out ~/ada")

    def blocks(self, heading):
        section = MANUAL.split(f"# {heading}\n")[1].split("\n#")[0]
        return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)

    def run(self, script):
        """Run each line, and return what the last printed."""
        script = re.sub(r" (~/|/)(?=\w)", f" {self.root}/", script)
        for line in script.replace("runuser -u dkde -- ", "").strip().splitlines():
            program, *arguments = shlex.split(line)
            printed = ""
            if program == "dkde":
                result = CliRunner().invoke(command_line, arguments, catch_exceptions=False)
                printed = result.output
                assert result.exit_code == 0, printed
            elif program == "systemctl":
                for unit in arguments[1:]:
                    getattr(self, arguments[0])(unit.removeprefix("dkde@"))
            elif not program.endswith(SKIPPED):
                subprocess.run(line, shell=True, check=True)
        return printed

    def start(self, role):
        state = self.root / "var/lib/dkde" / role
        tls = Tls.read(self.root / "etc/dkde" / role)
        config = {"state": state, "tls": tls, "listen": self.ports[role]}
        if role == "site":
            ledger = Ledger.open(state, 10)
            self.running[role] = self.servers.site(
                "east", wrap=lambda level: ReleasePrivate("east", level.shard, ledger), **config
            )
        else:
            self.running[role] = self.servers.coordinator(self.running["site"], **config)

    def stop(self, role):
        self.running[role].stop(0)

    def reload(self, role):
        self.running[role].reload({} if role == "site" else addresses(self.running["site"]))

    def connect(self, name="ada"):
        return self.servers.enter_context(dkde.connect(tls=self.root / name))

    def fit(self, epsilon):
        options = {"range": {"x": (-5, 7)}, "bandwidth": "normal", "budget": "256B"}
        return self.connect().fit("x", name="m", replace=True, epsilon=epsilon, **options)


@pytest.fixture
def bare_host(servers, monkeypatch):
    return Host(servers, monkeypatch)


@pytest.fixture
def host(bare_host):
    Ledger.open(bare_host.root / "var/lib/dkde/site", 10, new=True)
    bare_host.run("systemctl start dkde@site dkde@coordinator")
    return bare_host


def test_backing_up_and_restoring_the_coordinator(host):
    first, second = host.fit(2), host.fit(3)
    host.run(*host.blocks("Backing up"))
    host.connect().remove("m")
    assert re.search(r"\nm .* ada +2\n", host.run(*host.blocks("The coordinator")))
    for name, model in (("m@1", first), ("m", second)):
        np.testing.assert_allclose(host.connect().pdf(name, POINTS), model.pdf(POINTS))
    host.run(*host.blocks("Rotating the audit logs"))
    host.connect().download("m")
    rotated, current = sorted((host.root / "var/lib/dkde/coordinator").glob("audit*"))
    assert (rotated.read_text().count('"fitted"'), current.read_text().count("\n")) == (2, 1)


def test_restoring_a_private_site_gives_nothing_back(host, caplog):
    caplog.set_level(logging.INFO, "dkde.server")
    host.fit(1.4)
    host.run(*host.blocks("Backing up"))
    Ledger.open(host.root / "var/lib/dkde/site", 10).buy(b"later", 0.1, "ada", b"")
    assert [each.fields["total"] for each in caplog.records if each.msg == "spent"] == [1.4, 1.5]

    (script,) = host.blocks("A private site")
    before, settle, after = re.split(r"(.* settle .*)", script)
    host.run(before)
    with pytest.raises(errors.StorageError, match="old copy"):
        host.start("site")
    host.run(settle + after)
    assert host.connect().status().sites[0].epsilon_left == 8.5


def test_upgrading_from_the_first_release(bare_host):
    host, state = bare_host, bare_host.root / "var/lib/dkde"
    shutil.copytree(RELEASE / "models", state / "coordinator/models")
    shutil.copytree(RELEASE / "state/east", state / "site", dirs_exist_ok=True)
    # No server of 0.1.0 runs, so there is none to stop, and the site is not there for `status`.
    (script,) = host.blocks("Upgrading")
    script = script.partition("\n")[2]
    site = script.replace("coordinator", "site").replace("before-upgrade", "site")
    host.run(site.removesuffix("dkde status\n") + script)
    client = host.connect()
    assert client.status().sites[0].epsilon_left == 4.5
    assert set(client.models()) == {path.stem for path in RELEASE.glob("models/*.dkde")}
    with pytest.raises(errors.StorageError, match="old copy"):
        Ledger.open(host.root / "backup/site", 10)


def test_replacing_the_authority(host):
    for name in ("eve", "late"):
        host.run(f"dkde certs issue analyst {name} --ca ~/ca --out ~/{name}")
    host.run("dkde certs revoke ~/eve --tls /etc/dkde/coordinator")
    host.fit(2)
    first, second, third = host.blocks("Replacing the authority")
    host.run(first)
    with pytest.raises(AssertionError, match="must first trust both"):
        host.run("dkde certs renew ~/late --ca ~/ca2")
    with pytest.raises(AssertionError, match="name that too, or renew it"):
        host.run(third)
    with pytest.raises(AssertionError, match="not the certificate of an authority"):
        host.run("dkde certs trust ~/ca ~/ada/cert.pem --tls ~/ada")
    for line in second.splitlines():
        host.run(line)
        assert host.connect().status().ready
    host.run("dkde certs trust ~/ca ~/ca2 --tls ~/eve --tls ~/late")
    host.run(third)
    assert host.fit(3).record.model_version == 2
    with pytest.raises(errors.Error):
        host.connect("late").models()

    host.run("dkde certs renew ~/eve --ca ~/ca2")
    with pytest.raises(errors.RefusedError, match="revoked"):
        host.connect("eve").models()
    host.run("dkde certs issue analyst eve --ca ~/ca2 --out ~/eve2")
    assert list(host.connect("eve2").models()) == ["m"]
