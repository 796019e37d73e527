"""A site on a real cluster of worker processes."""

import logging

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

import dkde
from dkde.common.protocol.node import Cancellation
from dkde.common.tables.source_shard import SourceShard
from dkde.site_node import dask_shard
from support.cluster import Cluster
from support.data import mixture
from support.reference import reference_pdf

ROWS = mixture(2400, 2)

# Loaded into the workers: the first to open the fifth file dies on the spot, once.
FATAL_FILE = """
import os, pathlib, signal
from dkde.common.tables.source_shard import SourceShard

def read(self, *arguments, plain=SourceShard.read, **options):
    path = self.source.versions[0].found.path
    fuse = path.parent.parent / "fuse"
    if path.name == "4.csv" and fuse.exists():
        fuse.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return plain(self, *arguments, **options)

SourceShard.read = read
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask") / "data"
    folder.mkdir()
    for number, rows in enumerate(np.split(ROWS, 8)):
        frame = pd.DataFrame(rows, columns=["a", "b"]).assign(c=["1"] * 299 + ["secret"])
        frame.to_csv(folder / f"{number}.csv", index=False)
    return folder


def local_cluster(workers, **options):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL, **options,
    )  # fmt: skip


def test_a_worker_is_killed_part_way(folder, tmp_path):
    with local_cluster(2, preload=[FATAL_FILE]) as workers, Cluster(tmp_path) as cluster:
        cluster.coordinator(cluster.site("big", folder, "--dask", workers.scheduler_address))
        fed, fuse = cluster.connect(), folder.parent / "fuse"
        fuse.touch()
        model = fed.fit(["a", "b"], name="m", bandwidth="normal")
        assert not fuse.exists()

        expected = reference_pdf(ROWS, ROWS[:50], ROWS.std(axis=0, ddof=1) * 2400 ** (-1 / 6))
        assert model.n == fed.status().sites[0].rows == 2400
        np.testing.assert_allclose(model.pdf(ROWS[:50]), expected, atol=1e-4 * expected.max())
        np.testing.assert_allclose(fed.pdf("m", ROWS[:50], exact=True), expected, rtol=1e-10)

        for columns in (["a"], ["a", "b"]):
            rows = ROWS[:, : len(columns)]
            default, pooled = fed.fit(columns), dkde.fit(rows)
            assert default.report.rule == "auto"
            np.testing.assert_allclose(default.pdf(rows[:50]), pooled.pdf(rows[:50]), rtol=1e-3)

        with pytest.raises(dkde.Error, match="site big: column 'c'") as refusal:
            fed.fit(["c"])
        assert "secret" not in str(refusal.value)


def test_a_cluster_without_workers_fails_the_request(folder, monkeypatch):
    monkeypatch.setattr(dask_shard, "PATIENCE_SECONDS", 2.0)
    with local_cluster(0) as empty:
        shard = dask_shard.DaskShard(SourceShard([str(folder)]), empty.scheduler_address)
        with pytest.raises(dkde.Error, match="no workers"):
            list(shard.map_files(lambda file, number: number, Cancellation()))
