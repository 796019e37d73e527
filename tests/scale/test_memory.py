"""The limit on a server's memory."""

import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import dkde
from dkde.cli.serving import limit_memory
from dkde.common import cgroups, memory
from dkde.common.density.gridded import GridDensity
from dkde.common.density.kernels import GAUSSIAN
from dkde.common.privacy.counts import CountNoisily
from dkde.common.protocol.selection import Selection
from dkde.common.summaries.grid import Grid
from dkde.site_node import admission
from dkde.site_node.admission import admitted
from support.cluster import Cluster, wait_until
from support.data import mixture
from support.reference import reference_pdf

MB = 10**6


class Gauge:
    """Stands for the process, with a limit of 1,000 MB of which 900 are usable."""

    def __init__(self, monkeypatch, used, **options):
        self.used = used
        limit = memory.Limit(1000 * MB, "the server", lambda: self.used * MB, **options)
        monkeypatch.setattr(memory, "limit", limit)
        monkeypatch.setattr(memory, "return_freed_memory", lambda: None)


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "700"}, 700),
        ("0::/a", {"a/memory.max": "700", "a/memory.high": "600"}, 600),
        ("4:memory:/docker/1\n0::/", {"memory/memory.limit_in_bytes": "500"}, 500),
        ("0::/", {}, np.inf),
    ],
)
def test_a_containers_limit_is_found(tmp_path, cgroup, files, expected):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": cgroup, **texts}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroups.memory_limit(tmp_path) == expected


def test_the_default_is_a_share_of_the_containers_limit(monkeypatch):
    monkeypatch.setattr(memory, "limit", None)
    monkeypatch.setattr(cgroups, "memory_limit", lambda: 1000 * MB)
    memory.set_limit(None, "the site")
    assert memory.limit.size == 800 * MB


def test_caches_give_way_before_a_step_is_refused(monkeypatch):
    gauge, cached = Gauge(monkeypatch, 800), [100, 100, 100]

    def release(urgent):
        gauge.used -= cached[-1] if cached else 0
        return bool(cached and cached.pop())

    memory.limit.release = release
    with pytest.raises(dkde.LimitError):
        memory.require(950 * MB, "do what can never fit")
    memory.require(250 * MB, "go on")
    assert cached == [100]
    refusal = "the server lacks the memory to go on: that takes 450 MB, and 400 MB of its 1.00 GB"
    with pytest.raises(dkde.LimitError, match=f"{refusal} are free; .* raise its --memory"):
        memory.require(450 * MB, "go on")


def test_steps_that_fit_only_alone_take_turns(monkeypatch):
    Gauge(monkeypatch, 300)
    other = threading.Thread(target=memory.require, args=(400 * MB, "go second"))
    with memory.reserved(400 * MB, "go first"):
        other.start()
        wait_until(lambda: memory.limit._waiting)
        # A step within a step does not wait for the one that waits for it.
        memory.require(400 * MB, "go deeper")
        assert other.is_alive()
    other.join()


def test_without_memory_to_spare_a_large_query_builds_nothing(monkeypatch):
    Gauge(monkeypatch, 800)
    grid, rng = Grid((0.0,) * 3, (0.5,) * 3, (0,) * 3, (6,) * 3), np.random.default_rng(0)
    ids, widths = np.arange(grid.size), np.full(3, 3.0)
    density = GridDensity(grid, ids, np.ones(grid.size), GAUSSIAN, widths, 1e-2)
    points = rng.normal(size=(20_000, 3))
    found = density.pdf(points)
    np.testing.assert_allclose(found[:99], reference_pdf(grid.locate(ids), points[:99], widths))
    assert not density.tables.pdf.built
    assert not density.sums._by_order


@pytest.mark.parametrize("used", [0, 5000])
def test_a_strict_site_judges_by_the_question_alone(monkeypatch, used):
    Gauge(monkeypatch, used, refuses=False)
    monkeypatch.setattr("dkde.site_node.admission._BYTES_A_NOISY_NODE", MB)
    with admitted(CountNoisily(Selection(("x",)), 100, 1.0)):
        memory.require(2000 * MB, "read its rows")
    with (
        pytest.raises(dkde.LimitError, match=r"takes 900 MB, and 600 MB of"),
        admitted(CountNoisily(Selection(("x", "y")), 30, 1.0)),
    ):
        pass


def test_a_sites_requests_take_turns(monkeypatch):
    Gauge(monkeypatch, 0)
    question, order = CountNoisily(Selection(("x",)), 100, 1.0), []
    monkeypatch.setattr(admission, "_READING_BYTES", 400 * MB)

    def second():
        with admitted(question):
            order.append("second")

    with admitted(question):
        (other := threading.Thread(target=second)).start()
        wait_until(lambda: order or admission._account(memory.limit)._waiting)
        order.append("first")
    other.join()
    assert order == ["first", "second"]


@pytest.mark.parametrize("size", ["4", "lots", "10MB"])
def test_a_limit_needs_a_unit_and_room_to_start(size):
    with pytest.raises(dkde.OptionError, match="--memory takes a size of at least 300MB"):
        limit_memory(size, "the site")


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_a_coordinator_stays_within_its_memory(tmp_path):
    rows = mixture(40_000, 4)
    pd.DataFrame(rows, columns=list("abcd")).to_parquet(tmp_path / "rows.parquet")
    with Cluster(tmp_path, insecure=True) as cluster:
        east = cluster.site("east", tmp_path / "rows.parquet")
        hub, fed = cluster.coordinator(east, flags=["--memory", "400MB"]), cluster.connect()
        # The kernel's own cap, which also counts the address space that is already set aside.
        process = psutil.Process(hub.popen.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 400 * MB,) * 2)
        with pytest.raises(dkde.LimitError, match="coordinator lacks the memory to gather and"):
            fed.fit(list("abcd"), bandwidth=0.01, method="spline")
        fed.fit(list("abcd"), bandwidth=1, name="m")
        expected = reference_pdf(rows, rows[:1], [1] * 4)
        assert fed.pdf("m", rows[:1]) == pytest.approx(expected, rel=1e-2)
        status = Path(f"/proc/{process.pid}/status").read_text()
    assert 1024 * int(status.partition("VmHWM:")[2].split()[0]) < 400 * MB
