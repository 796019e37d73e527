"""Server processes: crashes, full disks, taken ports, signals and their environment."""

import json
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import dkde
from dkde.common import errors
from dkde.common.rpc.address import Address
from dkde.common.rpc.identity import Tls
from support import faulty
from support.cluster import DKDE, Cluster, Process, run, wait_until
from support.servers import Servers, assert_pools, write_rows


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    fault, data = folder / "fault", write_rows(folder, "east")
    with Cluster(folder) as cluster:
        east = cluster.site("east", data)
        program = [sys.executable, "-P", faulty.__file__]
        (sites_file := folder / "sites").touch()
        flags = ["--sites-file", sites_file]
        hub = cluster.coordinator(east, flags=flags, program=program, env={"FAULT": fault})
        cluster.connect().fit("x", name="first")
        yield SimpleNamespace(**locals())


@contextmanager
def disk_full_at(process, size):
    if not hasattr(resource, "prlimit"):
        pytest.skip("another process's files can be limited only on Linux")
    _, hard = usual = resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, usual)


def stored(hub):
    paths = (hub.state / "models").iterdir()
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def test_a_coordinator_killed_while_saving_loses_no_model(running):
    before = stored(running.hub)
    running.fault.write_text("saving SIGKILL")
    with pytest.raises(errors.UnreachableError):
        running.cluster.connect().fit("y", name="first", replace=True)
    assert running.hub.popen.wait() == -signal.SIGKILL
    assert len(stored(running.hub)) == len(before) + 1
    running.hub.restart().wait_for("serving")
    assert stored(running.hub) == before
    assert_pools(running.cluster.connect().model("first"), ["east"])


def test_a_full_disk_at_the_coordinator_loses_no_model(running):
    before, federation = stored(running.hub), running.cluster.connect()
    logs = max(path.stat().st_size for path in (running.hub.log, running.hub.state / "audit.jsonl"))
    with (
        disk_full_at(running.hub, logs + 2000),
        pytest.raises(errors.StorageError, match=r"cannot write .*first.*\.dkde"),
    ):
        federation.fit(["x", "y"], name="first", replace=True)
    assert stored(running.hub) == before
    assert_pools(federation.model("first"), ["east"])


def test_nothing_leaves_a_site_whose_disk_is_full(running):
    federation, audit = running.cluster.connect(), running.east.state / "audit.jsonl"
    federation.fit("x")
    before, tls = audit.read_bytes(), running.cluster.tls("site", "east")
    with disk_full_at(running.east, len(before) + 10):
        health = run("site", "health", "--listen", running.east.address, "--tls", tls)
        with pytest.raises(errors.StorageError, match="site east: it cannot write its audit log"):
            federation.fit("x")
    assert (health.returncode, "it cannot write its audit log" in health.stderr) == (1, True)
    assert_pools(federation.fit("x"), ["east"])
    assert audit.read_bytes().startswith(before)
    _cut_short, *later = audit.read_bytes().removeprefix(before).splitlines()
    assert [json.loads(line)["event"] for line in later] == ["answered"]


def test_a_taken_port_is_one_line(running):
    common = ["--listen", running.east.address, "--insecure", "--state", running.folder / "spare"]
    site = ["site", "serve", running.data, "--name", "e", "--release", "rows", "--all-columns"]
    for command in (site, ["coordinator", "serve", "--site", "e"]):
        result = run(*command, *common)
        (line,) = result.stderr.splitlines()
        assert (result.returncode, "the port is taken" in line) == (1, True)


def test_a_state_folder_has_one_server(running):
    site = ["site", "serve", running.data, "--name", "e", "--release", "rows", "--all-columns"]
    hub = ["coordinator", "serve", "--site", "e"]
    for command, state in [(site, running.east.state), (hub, running.hub.state)]:
        result = run(*command, "--listen", "127.0.0.1:0", "--insecure", "--state", state)
        (line,) = result.stderr.splitlines()
        assert (result.returncode, f"another server is using {state}" in line) == (1, True)


def test_sighup_reloads_the_sites_and_certificates(running):
    federation, hub = running.cluster.connect(), running.hub

    def hang_up(process, event):
        earlier = len(process.events(event))
        process.popen.send_signal(signal.SIGHUP)
        return wait_until(lambda: process.events(event)[earlier:])[0]

    running.sites_file.write_text("west\n")
    hang_up(hub, "reloaded")
    running.sites_file.write_text("north=nowhere\n")
    assert "'nowhere' is not HOST:PORT" in hang_up(hub, "not reloaded")["error"]
    assert {site.name for site in federation.status(timeout=0.3).sites} == {"east", "west"}
    running.sites_file.write_text("")
    hang_up(hub, "reloaded")

    renewed = running.cluster.authority.renew(running.cluster.tls("site", "east"), days=500)
    hang_up(running.east, "reloaded")
    (east,) = federation.status().sites
    assert east.expires == renewed.expires


def test_the_commands_for_status_and_models(running, tmp_path):
    cluster, out = running.cluster, tmp_path / "copy.dkde"
    (site,) = json.loads(cluster.run("status", "--json").stdout)["sites"]
    assert (site["rows"], site["columns"], site["release"]) == (200, ["x", "y"], "rows")
    lacking = cluster.run("status", "--columns", "x,z")
    assert (lacking.returncode, lacking.stderr) == (1, "site east: it serves no column 'z'\n")
    assert site["expires"][:10] in lacking.stdout

    cluster.connect().fit("y", name="second")
    assert cluster.run("models", "get", "second", "--out", out).returncode == 0
    assert out.read_bytes() == stored(running.hub)["second.dkde"]
    assert "exists" in cluster.run("models", "get", "first", "--out", out).stderr
    shown = cluster.run("models", "show", "second", "--json").stdout
    assert shown == run("models", "show", out, "--json").stdout
    assert json.loads(shown)["columns"] == ["y"]
    assert cluster.run("models", "rm", "second").returncode == 0
    listed = json.loads(cluster.run("models", "list", "--json").stdout)
    assert [entry["name"] for entry in listed] == ["first"]


def test_a_site_set_up_by_its_environment(running, tmp_path):
    (data := tmp_path / "north.csv").write_text("old,town,secret\n1,a,1\n0,a,1\n3,a,1\n9,b,1\n")
    settings = {
        "DATA": data,
        "LISTEN": "127.0.0.1:0",
        "TLS": running.cluster.tls("site", "north"),
        "RELEASE": "rows",
        "COLUMNS": "x",
        "RENAME": "old=x",
        "MISSING": "x=0",
        "ONLY": "town=a",
    }
    env = {f"DKDE_SITE_{key}": value for key, value in settings.items()}
    north = Process("north", [*DKDE, "site", "serve"], tmp_path / "state", env)
    running.cluster.callback(north.kill)
    with Servers(tmp_path) as servers:
        tls = Tls.read(running.cluster.tls("coordinator"))
        hub = servers.coordinator(declared={"north": Address.parse(north.address)}, tls=tls)
        with dkde.connect(str(hub.address), running.cluster.tls("analyst", "ada")) as federation:
            model = federation.fit()
    assert (model.columns, model.n, model.report.sites[0].dropped) == (["x"], 2, 1)

    env["DKDE_SITE_LISTEN"] = north.address
    assert run("site", "health", env=env).stdout == "serving\n"
    north.popen.terminate()
    assert north.popen.wait() == 0
    events = [json.loads(line)["event"] for line in north.log.read_text().splitlines()]
    assert events == ["serving", *["request"] * 2, "stopping", "stopped"]


def test_a_query_loads_no_heavy_library(running):
    script = (
        "import sys, dkde\n"
        "print(dkde.connect().pdf('first', [0.0])[0] > 0)\n"
        "print(*{'numba', 'scipy', 'duckdb', 'pyarrow', 'rich', 'cryptography'} & set(sys.modules))"
    )
    tls, dead = running.cluster.tls("analyst", "ada"), f"http://{running.east.address}"
    # The proxy would break the call, were it used for loopback.
    env = {"DKDE_COORDINATOR": running.hub.address, "DKDE_TLS": str(tls), "http_proxy": dead}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert result.stdout.split() == ["True"], result.stderr
