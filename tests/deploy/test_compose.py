"""docker-compose.yml, in real containers. Most tests share a project, and run in order."""

import io
import json
import os
import secrets
import subprocess
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import dkde
from support.data import ROOT

# The first test may have to build the image.
pytestmark = pytest.mark.timeout(1200)

SITES = ("north", "east", "west")
SERVICES = (*SITES, "coordinator", "analyst")
PASSWORD = secrets.token_hex(16)
POINTS = [[0, 3], [3, 0], [-1, 0]]


def working_compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run([*command, "ls"], check=True, capture_output=True, timeout=20)
            return command
    pytest.skip("no compose command reaches a container engine")


class Project:
    def __init__(self, overlay=None):
        name, file = f"dkde-test-{secrets.token_hex(4)}", ROOT / "docker-compose.yml"
        self.command = [*working_compose(), "--project-name", name, "--file", file]
        if overlay:
            self.command += ["--file", ROOT / "deploy" / overlay]

    def run(self, *arguments, status=0):
        done = subprocess.run(
            [*self.command, *arguments],
            env=os.environ | {"DKDE_PORT": "0", "WEST_PASSWORD": PASSWORD},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def shell(self, service, script, status=0):
        return self.run("exec", "-T", service, "sh", "-ec", script, status=status)

    def query(self, model):
        points = " ".join(f"--at={x},{y}" for x, y in POINTS)
        return table(self.shell("analyst", f"dkde query {model} {points}"))[:, -1]


def table(text):
    return np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1)


def assert_pooled(density, shards, **options):
    expected = dkde.fit(np.concatenate(shards), method="exact", **options).pdf(POINTS)
    np.testing.assert_allclose(density, expected, rtol=0, atol=1e-4 * expected.max())


@contextmanager
def running(overlay=None):
    project = Project(overlay)
    try:
        project.run("up", "--wait")
        yield project
    finally:
        print(project.run("logs"))
        project.run("down", "--volumes")


@pytest.fixture(scope="module")
def project():
    with running() as project:
        yield project


@pytest.fixture(scope="module")
def shards(project):
    return [table(project.shell(site, "cat /data/*")) for site in SITES]


def test_up_leaves_a_model_of_the_pooled_shards(project, shards):
    assert_pooled(project.query("demo"), shards)


@pytest.mark.parametrize("service", SERVICES)
def test_a_container_sees_only_its_own_key_and_shard(project, service):
    files = project.shell(service, "find /tls /data /prepare -type f").split()
    shard = [f"/data/{service}.csv"] if service in SITES else []
    assert sorted(files) == [*shard, "/tls/ca.pem", "/tls/cert.pem", "/tls/key.pem"]
    holder = project.shell(service, "dkde certs show /tls").splitlines()[1]
    assert holder.split()[1] == service
    assert project.shell(service, "id -u") == "10001\n"
    assert "Read-only" in project.shell(service, "touch /tls/key.pem", status=1)


def test_it_fits_and_still_queries_with_a_site_stopped(project, shards):
    project.shell("analyst", "dkde fit --name kept --columns x,y")
    project.run("stop", "east")
    assert_pooled(project.query("kept"), shards)
    refit = "dkde fit --name partial --columns x,y --timeout 2"
    assert "east" in project.shell("analyst", refit, status=1)
    project.run("start", "east")


def test_down_and_up_keeps_certificates_models_and_audit_logs(project):
    def kept():
        certificates = [project.shell(service, "cat /tls/*") for service in SERVICES]
        return certificates, project.shell("coordinator", "sha256sum /state/models/*")

    before, audit = kept(), project.shell("north", "cat /state/audit.jsonl")
    assert "analyst" in [json.loads(line).get("analyst") for line in audit.splitlines()]
    project.run("down")
    project.run("up", "--wait")
    assert kept() == before
    assert project.shell("north", "cat /state/audit.jsonl").startswith(audit)


def test_the_overlay_serves_ones_own_data(project, tmp_path):
    shards = np.random.default_rng(0).normal(size=(3, 500, 2)) * 3
    for site, rows in zip(SITES, shards, strict=True):
        (folder := tmp_path / "data" / site).mkdir(parents=True)
        np.savetxt(folder / "own.csv", rows, delimiter=",", header="age,chol", comments="")
        folder.chmod(0o755)
        (folder / "own.csv").chmod(0o644)
    overlay = ROOT / "deploy/own-data.yml"
    project.run("--file", overlay, "--project-directory", tmp_path, "up", "--wait")
    project.shell("analyst", "dkde fit --name own --columns age,chol")
    assert_pooled(project.query("own"), shards)


def test_the_overlay_for_a_masked_fit():
    with running("masked.yml") as project:
        report = json.loads(project.shell("analyst", "dkde models show demo --json"))
        assert (report["release"], report["rows"]) == ("masked", 300_000)
        project.shell("analyst", "dkde fit --name normal --columns x,y --bandwidth normal")
        shards = [table(project.shell(site, "cat /data/*")) for site in SITES]
        assert_pooled(project.query("normal"), shards, bandwidth="normal")
        assert "masked" in project.shell("analyst", "dkde query demo --at 0,3 --exact", status=1)


def test_the_overlay_for_a_site_on_postgresql():
    with running("postgres.yml") as project:
        export = "psql -U postgres west -c 'COPY visits TO STDOUT CSV HEADER'"
        shards = [table(project.shell(site, "cat /data/*")) for site in ("north", "east")]
        shards.append(table(project.shell("west-database", export)))
        assert_pooled(project.query("demo"), shards)
        assert "100,000 rows" in project.shell("west", "dkde site check")

        project.run("stop", "west-database")
        refit = "dkde fit --name again --columns x,y"
        assert "west: cannot connect to the database" in project.shell("analyst", refit, status=1)
        project.run("up", "--wait")
        project.shell("analyst", refit)

        seen = project.run("logs") + project.shell("west", "cat /state/audit* /proc/*/cmdline")
        assert PASSWORD not in seen
