"""Site processes that are killed or frozen in the middle of a fit."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from dkde.common import errors
from support import faulty
from support.cluster import Cluster
from support.servers import POINTS, assert_pools, write_rows

TIMEOUT = 1.5
# By default, such small sites would be asked only once.
TWO_ROUNDS = {"method": "spline"}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """The relay east, with the faulty site west below it."""
    folder = tmp_path_factory.mktemp("outages")
    fault = folder / "fault"
    with Cluster(folder) as cluster:
        program = [sys.executable, "-P", faulty.__file__]
        data = write_rows(folder, "west")
        west = cluster.site("west", data, "--parent", "east", program=program, env={"FAULT": fault})
        hub = cluster.coordinator("east")
        flags = ["--connect", hub.address, "--child", west.declaration]
        east = cluster.site("east", write_rows(folder, "east"), *flags)
        east.wait_for("connected")
        federation = cluster.connect()
        federation.fit("x", name="whole")
        yield SimpleNamespace(**locals())


@pytest.fixture
def healthy(running):
    running.west.popen.send_signal(signal.SIGCONT)
    if running.west.popen.poll() is not None:
        running.west.restart()
    assert running.federation.status(timeout=120).ready
    return running


@pytest.mark.parametrize("fault", ["SIGSTOP", "SIGKILL"])
@pytest.mark.parametrize("moment", ["round1", "round2"])
def test_a_lost_site_fails_the_fit_by_name_and_costs_no_model(healthy, moment, fault):
    before = healthy.federation.download("whole")
    healthy.fault.write_text(f"{moment} {fault}")
    # Only west is named: the relay that waits for it is not taken for dead.
    cause = "has been silent for 1.5 s" if fault == "SIGSTOP" else "Connection refused"
    with pytest.raises(errors.UnreachableError, match=f"^site west: [^;]*{cause}$"):
        healthy.federation.fit("x", name="whole", replace=True, timeout=TIMEOUT, **TWO_ROUNDS)
    assert healthy.federation.download("whole") == before


def test_a_partial_fit_starts_again_and_is_marked(healthy, caplog):
    healthy.fault.write_text("round2 SIGSTOP")
    model = healthy.federation.fit("x", name="part", min_sites=1, timeout=TIMEOUT, **TWO_ROUNDS)
    assert (model.report.missing_sites, model.report.rounds) == (("west",), 4)
    assert_pools(model, ["east"])

    caplog.clear()
    np.testing.assert_allclose(healthy.federation.pdf("part", POINTS), model.pdf(POINTS))
    assert "model part is partial: it was fitted without west" in caplog.text
    assert "west" in healthy.cluster.run("query", "part", "--at", "0").stderr
    assert "1 (partial)" in healthy.cluster.run("models", "list").stdout


def test_a_site_that_comes_back_within_the_deadline_is_asked_again(healthy):
    healthy.fault.write_text("round2 SIGKILL")
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(healthy.federation.fit, "x", timeout=120, **TWO_ROUNDS)
        assert healthy.west.popen.wait() == -signal.SIGKILL
        healthy.west.restart()
        assert_pools(fit.result(), ["east", "west"])
    assert fit.result().report.rounds == 2


def test_a_frozen_site_that_dials_out_is_named(healthy):
    healthy.east.popen.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(errors.UnreachableError, match=r"^site east: it has"):
            healthy.federation.fit("x", timeout=TIMEOUT)
    finally:
        healthy.east.popen.send_signal(signal.SIGCONT)
    assert_pools(healthy.federation.fit("x"), ["east", "west"])
