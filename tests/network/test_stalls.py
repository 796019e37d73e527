"""Sites whose disks stall, and work that is merely long."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from dkde.common import errors, limits, memory, watchdog
from dkde.common.audit import AuditLog
from dkde.common.protocol.node import Cancellation
from dkde.common.rpc.endpoint import Endpoint
from dkde.common.rpc.health import check_health
from dkde.common.rpc.identity import Identity
from dkde.common.tables.files import growing
from dkde.common.tables.source_shard import SourceShard
from dkde.common.threads import CORES, parallel_map
from dkde.common.watchdog import Watchdog, waiting
from support.cluster import wait_until
from support.privacy import RANGES, private_sites
from support.servers import addresses, assert_pools, write_rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's thread clocks")
TIMEOUT = 6
# In real seconds, longer than that timeout.
LONG = 0.45


@dataclass
class Disk:
    """Holds every `read` in a system call until it is freed."""

    pipe: tuple = field(default_factory=os.pipe)
    stuck: list = field(default_factory=list)

    def read(self, *_, **__):
        self.stuck.append(threading.current_thread())
        os.read(self.pipe[0], 1)
        raise errors.StorageError("the disk is back")


@pytest.fixture
def disk(monkeypatch):
    """With it, the watchdog's time runs twenty times as fast."""
    ends = watchdog._ends
    monkeypatch.setattr(watchdog, "_ends", lambda work, wait, by: ends(work, wait / 20, by))
    monkeypatch.setattr(watchdog, "LEAST_SECONDS", 0.1)
    monkeypatch.setattr(watchdog, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(watchdog, "_BUSY_SECONDS", 0.001)
    disk = Disk()
    yield disk
    os.close(disk.pipe[1])


def test_a_stalled_relay_is_named_holds_no_slot_and_still_relays(
    servers, tmp_path, disk, monkeypatch
):
    leaf = servers.site("leaf", parent="relay")
    with monkeypatch.context() as small:
        small.setattr(limits, "CONCURRENT_FITS", 1)
        relay = servers.site("relay", write_rows(tmp_path, "relay"), children=addresses(leaf))
    federation = servers.federation(relay)
    federation.fit("x")
    with monkeypatch.context() as stalled:
        stalled.setattr(SourceShard, "columns", disk.read)
        stalled.setattr(SourceShard, "read", disk.read)
        with pytest.raises(errors.UnreachableError, match=r"^site relay: reading its data has st"):
            federation.fit("x", timeout=TIMEOUT)
        model = federation.fit("x", timeout=TIMEOUT, min_sites=1)
        assert model.report.missing_sites == ("relay",)
        assert_pools(model, ["leaf"])
        found = {site.name: site.problem for site in federation.status(timeout=TIMEOUT).sites}
        assert found == {"leaf": None, "relay": "reading its data has stalled; check its disk"}
    assert all(thread.is_alive() for thread in disk.stuck)
    assert_pools(federation.fit("x"), ["relay", "leaf"])


def test_a_private_site_that_stalls_below_its_header(servers, tmp_path, disk, monkeypatch):
    path = write_rows(tmp_path, "east")
    (private,) = private_sites({"east": path}, tmp_path / "ledgers")
    federation = servers.federation(servers.site("east", path, wrap=lambda _: private.node))
    monkeypatch.setattr(SourceShard, "read", disk.read)
    monkeypatch.setattr(SourceShard, "count_rows", disk.read)
    with pytest.raises(errors.UnreachableError, match="has stalled"):
        federation.fit("x", epsilon=1, range={"x": RANGES["x"]}, timeout=TIMEOUT)
    assert "has stalled" in federation.status(timeout=TIMEOUT).sites[0].problem
    assert private.node.ledger.epsilon_left() == 50


def test_a_stalled_audit_log_lets_nothing_leave(servers, disk, monkeypatch):
    federation = servers.federation(servers.site("east"))
    append = AuditLog.append

    def stall_at_sites(log, event, **fields):
        return disk.read() if "question" in fields else append(log, event, **fields)

    monkeypatch.setattr(AuditLog, "append", stall_at_sites)
    (east,) = federation.status(timeout=TIMEOUT).sites
    assert (east.problem, east.rows) == ("writing its audit log has stalled; check its disk", None)


def spin(seconds=LONG):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def query():
    with waiting():
        time.sleep(LONG)


def read_slowly():
    with Path(np.__file__).open("rb") as file:
        for _ in range(24):
            os.pread(file.fileno(), 2**15, 0)
            time.sleep(LONG / 24)


@pytest.mark.parametrize(
    "work",
    [spin, query, read_slowly, lambda: list(parallel_map(spin, [0, LONG]))],
    ids=["computing", "a database", "a slow disk", "the pool"],
)
def test_long_work_is_not_a_stall(disk, work):
    Watchdog("it").run(lambda _: work(), TIMEOUT, Cancellation())


def test_waiting_for_a_line_to_end_is_not_a_stall(disk, tmp_path, monkeypatch):
    monkeypatch.setattr(growing, "QUIET_SECONDS", LONG)
    monkeypatch.setattr(watchdog, "_BUSY_SECONDS", 1)
    (tmp_path / "a.csv").write_text("x\n1")
    shard = SourceShard([str(tmp_path)])
    Watchdog("it").run(lambda _: shard.source.snapshot(), TIMEOUT, Cancellation())


def test_waiting_for_the_memory_of_a_slow_query_is_not_a_stall(disk):
    limit, holding = memory.Limit(1000, "it", lambda: 0), threading.Event()

    def hold(then):
        with limit.reserved(800, "answer"):
            holding.set()
            then()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold, query)
        holding.wait()
        Watchdog("it").run(lambda _: hold(lambda: None), TIMEOUT, Cancellation())


def test_a_stall_that_no_one_waits_for_frees_the_pool_and_is_retried_rarely(disk, monkeypatch):
    monkeypatch.setattr(watchdog, "STUCK_THREADS", 1)
    dog, gone = Watchdog("it"), Cancellation()
    gone.cancel()
    with pytest.raises(errors.UnreachableError):
        dog.run(lambda _: list(parallel_map(disk.read, range(CORES + 1))), 1e9, gone)
    assert list(parallel_map(abs, [-1, -2])) == [1, 2]

    # As if the stall had lasted for an hour.
    dog._stuck = {thread: since - 3600 for thread, since in dog._stuck.items()}
    with pytest.raises(errors.UnreachableError):
        dog.run(lambda _: "tried", TIMEOUT, Cancellation())
    os.write(disk.pipe[1], bytes(CORES + 1))
    wait_until(lambda: not dog.has_stalled)
    assert dog.run(lambda _: "tried", TIMEOUT, Cancellation()) == "tried"


@pytest.mark.parametrize("name", ["east", "hub"])
def test_health_fails_while_the_audit_log_cannot_be_written(servers, name):
    east = servers.site("east")
    server = east if name == "east" else servers.coordinator(east)
    who = Identity("site", "east") if name == "east" else Identity("coordinator", "coordinator")
    endpoint = Endpoint(server.address, who, servers.credentials("analyst", "ada"))
    servers.callback(endpoint.close)
    path = servers.folder / f"state-{name}" / "audit.jsonl"
    before = path.read_bytes()
    check_health(endpoint)
    assert path.read_bytes() == before
    path.unlink()
    path.mkdir()
    with pytest.raises(errors.Error, match=r"is not serving: .* cannot write its audit log"):
        check_health(endpoint)
    path.rmdir()
    check_health(endpoint)
