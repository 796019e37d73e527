"""Several analysts at one coordinator: owners, versions, jobs, slots and the audit log."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from click.testing import CliRunner

import dkde
from dkde.cli.main import dkde as command_line
from dkde.common import errors, limits
from dkde.common.models import file
from dkde.common.storage import write_atomically
from dkde.coordinator import model_files, store
from dkde.coordinator.caller import Caller
from dkde.coordinator.fair_slots import FairSlots
from support.cluster import wait_until
from support.data import ROOT
from support.servers import POINTS, Gate, rows_of

OLD_MODEL = ROOT / "tests/fixtures/release-0.1.0/models/linear.dkde"


class Team:
    """Two analysts and the operator, at a coordinator that keeps two earlier versions."""

    def __init__(self, servers):
        self.servers, self.gate = servers, Gate()
        self.gate.opened.set()
        self.ada = servers.federation(servers.site("east", wrap=self.gate), keep_versions=2)
        self.bob = servers.connect(name="bob")
        self.operator = servers.connect("coordinator", None)
        self.state = servers.folder / "state-hub"
        self.models = self.state / "models"

    def run(self, name, *arguments):
        where = (
            "--coordinator",
            self.servers.hub.address,
            "--tls",
            self.servers.tls("analyst", name),
        )
        return CliRunner().invoke(command_line, list(map(str, (*arguments, *where))))

    def audit(self, *fields):
        return [tuple(map(line.get, fields)) for line in self.servers.audit("hub")[1:]]


@pytest.fixture
def team(servers):
    return Team(servers)


def fit(client, width=1.0, name="m"):
    return client.fit("x", name=name, replace=True, bandwidth=width)


def assert_width(values, width):
    z = (POINTS[:, None] - rows_of("east")["x"]) / width
    expected = np.exp(-(z**2) / 2).mean(axis=1) / (width * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-4 * expected.max())


def damage(path, at=-20):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def test_only_the_owner_or_the_operator_changes_a_model(team):
    fit(team.ada, 1)
    fit(team.ada, 2)
    asked = len(team.servers.audit("east"))
    for change in (fit, lambda bob: bob.remove("m"), lambda bob: bob.remove("m@1")):
        with pytest.raises(errors.RefusedError, match="only ada or the coordinator's operator"):
            change(team.bob)
    assert len(team.servers.audit("east")) == asked
    assert_width(team.bob.pdf("m", POINTS), 2)
    fit(team.operator, 3)
    assert dkde.load(team.models / "m.dkde").record.owner == "ada"
    team.operator.remove("m")
    assert not list(team.state.rglob("*.dkde"))
    record = fit(team.bob).record
    assert (record.owner, record.model_version) == ("bob", 1)


def test_a_model_of_the_first_release_stays_everyones(team):
    shutil.copy(OLD_MODEL, team.models / "m.dkde")
    assert team.bob.download("m@1") == OLD_MODEL.read_bytes()
    fit(team.bob)
    fit(team.ada)
    assert {n: each.owner for n, each in team.bob.versions("m").items()} == dict.fromkeys((1, 2, 3))
    assert team.bob.download("m@1") == OLD_MODEL.read_bytes()
    team.bob.remove("m")


def test_earlier_versions_are_kept_up_to_the_limit(team):
    for width in (1, 2, 3, 4):
        fit(team.ada, width)
        assert_width(team.bob.pdf(f"m@{width}", POINTS), width)
    assert list(team.bob.versions("m")) == [2, 3, 4]
    assert list(team.bob.models()) == ["m"]
    for version in (2, 3, 4):
        assert_width(team.bob.model(f"m@{version}").pdf(POINTS), version)
        assert_width(team.bob.pdf(f"m@{version}", POINTS, exact=version == 2), version)
    with pytest.raises(errors.NotFoundError, match="no version 1, only 2, 3, 4"):
        team.bob.pdf("m@1", POINTS)
    with pytest.raises(errors.OptionError, match="current version"):
        team.ada.remove("m@4")
    for name in ("m@5", "../m@2", "m@0", "m@2@2"):
        with pytest.raises(errors.OptionError, match="cannot name a model"):
            fit(team.ada, name=name)
    team.ada.remove("m@3")
    listed = json.loads(team.run("bob", "models", "versions", "m", "--json").stdout)
    assert [(each["name"], each["owner"]) for each in listed] == [("m@2", "ada"), ("m@4", "ada")]
    assert "version 2, owned by ada" in team.run("bob", "models", "show", "m@2").stdout


@pytest.mark.parametrize("failing", ["m@1.dkde", "m.dkde"])
def test_a_refit_that_cannot_be_saved_changes_nothing(team, monkeypatch, failing):
    def write(path, content):
        if path.name == failing:
            shutil.copytree(team.state, team.state.with_name("crashed"))
            raise errors.StorageError("the disk is full")
        write_atomically(path, content)

    fit(team.ada, 1)
    with monkeypatch.context() as patch, pytest.raises(errors.StorageError):
        patch.setattr(store, "write_atomically", write)
        fit(team.ada, 2)
    assert [path.name for path in team.state.rglob("*.dkde")] == ["m.dkde"]
    # The files are put back as a crash at that moment would have left them.
    shutil.copytree(team.state.with_name("crashed"), team.state, dirs_exist_ok=True)
    assert list(team.ada.versions("m")) == [1]
    fit(team.ada, 2)
    assert list(team.ada.versions("m")) == [1, 2]
    assert_width(team.ada.pdf("m@1", POINTS), 1)


def test_a_damaged_model_neither_lists_nor_downloads(team, monkeypatch, caplog):
    def verify(stream, source):
        read.append(source)
        return file.verify(stream, source)

    read = []
    monkeypatch.setattr(model_files, "verify", verify)
    for name in ("m", "m", "good"):
        fit(team.ada, name=name)
    team.ada.models()
    read.clear()
    assert list(team.ada.models()) == ["good", "m"]
    assert not read
    damage(team.models / "m.dkde")
    assert list(team.ada.models()) == ["good"]
    assert "cannot open model m: the file is damaged" in caplog.text
    assert list(team.ada.versions("m")) == [1]
    for call in (team.ada.download, team.ada.record):
        with pytest.raises(errors.FormatError, match="damaged"):
            call("m")
    assert "damaged" in team.run("ada", "models", "show", team.models / "m.dkde").stderr


@pytest.mark.parametrize("finder", ["download", "scrub"])
def test_damage_that_leaves_no_sign_is_found(team, monkeypatch, finder):
    fit(team.ada)
    monkeypatch.setattr(model_files, "stamp_of", lambda *_: (0, 0, 0))
    assert list(team.ada.models()) == ["m"]
    damage(team.models / "m.dkde")
    if finder == "scrub":
        team.servers.hub._store.scrub()
    else:
        with pytest.raises(errors.FormatError):
            team.ada.download("m")
    assert not team.ada.models()


def test_damage_gives_a_model_to_no_one_else(team):
    for name in ("m", "m", "alone"):
        fit(team.ada, name=name)
    for name in ("m", "alone"):
        damage(team.models / f"{name}.dkde", at=50)
        with pytest.raises(errors.RefusedError, match="operator may replace"):
            fit(team.bob, name=name)
    assert fit(team.ada).record.model_version == 3
    assert fit(team.operator, name="alone").record.owner == "coordinator"
    team.operator.remove("alone")


def test_a_job_is_listed_and_cancelled_by_its_analyst_or_the_operator(team):
    fit(team.ada, 1)
    team.gate.opened.clear()
    with ThreadPoolExecutor(3) as pool:
        work = [pool.submit(fit, team.ada, 2), pool.submit(team.bob.describe, "y")]
        work.append(pool.submit(team.bob.pdf, "m", POINTS, exact=True))
        wait_until(lambda: len(team.gate.waiting) == 3)
        (own,) = json.loads(team.run("ada", "jobs", "--json").stdout)
        assert (own["kind"], own["model"], own["columns"]) == ("fit", "m", ["x"])
        assert own["id"] in team.run("ada", "jobs", "list").stdout
        assert {job.kind for job in team.bob.jobs()} == {"describe", "exact"}
        with pytest.raises(errors.RefusedError, match="only ada"):
            team.bob.cancel(own["id"])
        assert team.run("ada", "jobs", "cancel", own["id"]).exit_code == 0
        with pytest.raises(errors.CancelledError, match="cancelled by ada"):
            work[0].result()
        for job in team.operator.jobs():
            team.operator.cancel(job)
        for each in work[1:]:
            with pytest.raises(errors.CancelledError, match="cancelled by coordinator"):
                each.result()
    wait_until(lambda: not team.gate.waiting)
    assert team.operator.jobs() == []
    with pytest.raises(errors.NotFoundError, match="no job"):
        team.ada.cancel(own["id"])
    assert list(team.ada.versions("m")) == [1]


def test_one_analysts_eight_fits_all_finish_and_leave_room(team):
    team.gate.opened.clear()
    with ThreadPoolExecutor(11) as pool:
        try:
            fits = [pool.submit(fit, team.ada, 1, None) for _ in range(limits.CONCURRENT_FITS)]
            wait_until(lambda: len(team.gate.waiting) == 6 and len(team.ada.jobs()) == 8)
            assert [job.stage for job in team.ada.jobs()].count("waiting") == 2
            fits += [pool.submit(fit, team.bob, 1, None) for _ in range(2)]
            wait_until(lambda: len(team.gate.waiting) == 7 and len(team.bob.jobs()) == 2)
            # Two analysts leave a slot for a third.
            fits.append(pool.submit(fit, team.operator, 1, None))
            wait_until(lambda: len(team.gate.waiting) == 8)
            assert [job.stage for job in team.bob.jobs()].count("waiting") == 1
        finally:
            team.gate.opened.set()
    assert [each.result().n for each in fits] == [200] * 11


def test_a_call_beyond_the_share_waits_until_it_is_cancelled():
    slots, ada, waiter = FairSlots(4, "calls"), Caller("ada", "analyst"), Caller("ada", "analyst")
    with ExitStack() as held, ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            held.enter_context(slots.held_by(ada))
        waiting = pool.submit(held.enter_context, slots.held_by(waiter))
        wait_until(slots._waiting.total)
        with pytest.raises(errors.BusyError, match="busy with 4 calls"):
            held.enter_context(slots.held_by(ada))
        waiter.cancellation.cancel()
        with pytest.raises(errors.CancelledError):
            waiting.result()


def test_without_tls_there_are_no_shares_and_no_owners(plain_servers):
    gate = Gate()
    federation = plain_servers.federation(plain_servers.site("east", wrap=gate))
    with ThreadPoolExecutor(8) as pool:
        fits = [pool.submit(fit, federation, 1, f"m{number}") for number in range(8)]
        try:
            wait_until(lambda: len(gate.waiting) == 8)
        finally:
            gate.opened.set()
    assert {each.result().record.owner for each in fits} == {None}


def test_the_audit_log_says_who_did_what(team):
    fit(team.ada)
    for _ in range(4):
        team.bob.pdf("m", POINTS)
    team.bob.download("m@1")
    for refused in (team.bob, team.servers.connect("site", "east")):
        with pytest.raises(errors.RefusedError):
            refused.remove("m")
    odd = 'x"\n{"event": "removed"}\u2028'
    with pytest.raises(errors.DataError):
        team.bob.fit(odd)
    team.ada.remove("m")
    team.servers.hub.stop(0)
    assert team.audit("event", "analyst", "model", "version", "count") == [
        ("fitting", "ada", "m", None, None),
        ("fitted", "ada", "m", 1, None),
        ("queried", "bob", "m", 1, 1),
        ("downloaded", "bob", "m", 1, None),
        ("refused", "bob", "m", None, None),
        ("refused", "east", None, None, 1),
        ("fitting", "bob", None, None, None),
        ("failed", "bob", None, None, None),
        ("removed", "ada", "m", None, None),
        ("queried", "bob", "m", 1, 3),
    ]
    assert team.audit("options")[6][0]["selection"]["columns"] == [odd]


def test_no_query_is_lost_when_the_log_is_rotated_and_flushed(team):
    def query():
        for _ in range(40):
            team.bob.pdf("m", [0.0])

    fit(team.ada)
    threads, number = [threading.Thread(target=query) for _ in range(3)], 0
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        if (team.state / "audit.jsonl").exists():
            (team.state / "audit.jsonl").rename(team.state / f"audit.{(number := number + 1)}")
        team.servers.hub._activity.flush()
        threads[0].join(0.01)
    team.servers.hub.stop(0)
    lines = [line for path in team.state.glob("audit.*") for line in path.read_text().splitlines()]
    assert sum(json.loads(line).get("count", 0) for line in lines) == 120


def test_nothing_is_done_that_cannot_be_logged(team):
    fit(team.ada)
    asked, log = len(team.servers.audit("east")), team.state / "audit.jsonl"
    log.unlink()
    log.mkdir()
    ada = team.ada
    for call in (lambda _: fit(ada), ada.download, ada.remove, lambda name: ada.pdf(name, [0.0])):
        with pytest.raises(errors.StorageError, match="coordinator cannot write its audit log"):
            call("m")
    assert len(team.servers.audit("east")) == asked
    log.rmdir()
    log.write_text('{"cut": "sho')
    assert ada.pdf("m@1", [0.0]) > 0
    assert json.loads(log.read_text().splitlines()[1])["event"] == "queried"
