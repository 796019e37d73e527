"""Real gRPC servers in the test's own process, for when the process is not the point."""

import json
import socket
import threading
from dataclasses import dataclass, field

import numpy as np

import dkde
from dkde.common.rpc.address import Address
from dkde.common.rpc.identity import COORDINATOR, Identity, Tls
from dkde.common.tables.opening import open_shard
from dkde.common.watchdog import waiting
from dkde.coordinator.server import Coordinator, CoordinatorConfig
from dkde.site_node.policy import ServedColumns
from dkde.site_node.release_rows import ReleaseRows
from dkde.site_node.server import Site, SiteConfig
from support.cluster import Cluster, wait_until

ANY_PORT = Address("127.0.0.1", 0)
POINTS = np.linspace(-2, 4, 13)


def rows_of(name, count=200):
    """Two columns that are the same for a name in every test, and differ between names."""
    rng = np.random.default_rng(list(name.encode()))
    return {"x": rng.normal(rng.uniform(0, 2), 1, count), "y": rng.normal(0, 1, count)}


def write_rows(folder, name, count=200):
    path, rows = folder / f"{name}.csv", np.column_stack(list(rows_of(name, count).values()))
    np.savetxt(path, rows, delimiter=",", header="x,y", comments="")
    return path


def pooled_pdf(names, points=POINTS):
    """The plain Gaussian estimate of `x` over these sites, with the paper's bandwidth."""
    x = np.concatenate([rows_of(name)["x"] for name in names])
    h = (4 / (3 * len(x))) ** 0.2 * x.std(ddof=1)
    return np.exp(-0.5 * ((points[:, None] - x) / h) ** 2).mean(axis=1) / (h * np.sqrt(2 * np.pi))


def assert_pools(model, names):
    """Under the automatic rule, the pooled estimate is that of all the rows in one shard."""
    assert sorted(site.name for site in model.report.sites) == sorted(names)
    if model.report.rule == "auto":
        x = np.concatenate([rows_of(name)["x"] for name in names])
        expected = dkde.fit(x, method="exact").pdf(POINTS)
    else:
        expected = pooled_pdf(names)
    np.testing.assert_allclose(model.pdf(POINTS), expected, rtol=0, atol=1e-4 * expected.max())


@dataclass
class Gate:
    """A level of release that holds each request, as a slow database would, until `opened`."""

    level: object = None
    opened: threading.Event = field(default_factory=threading.Event)
    waiting: list = field(default_factory=list)

    def __call__(self, level):
        self.level, self.name = level, level.name
        return self

    def ask(self, request, cancellation):
        if hasattr(request.question, "selection"):
            self.waiting.append(request)
            try:
                with waiting():
                    wait_until(lambda: cancellation.check() or self.opened.is_set())
            finally:
                self.waiting.pop()
        return self.level.ask(request, cancellation)


class Servers(Cluster):
    def site(self, name, data=None, *, columns=None, parent=None, wrap=None, **config):
        shard = open_shard(rows_of(name) if data is None else data)
        level = ReleaseRows(name, shard)
        defaults = {
            "state": self.folder / f"state-{name}",
            "tls": self.credentials("site", name),
            "listen": None if "connect" in config else ANY_PORT,
            "parent": Identity("site", parent) if parent else COORDINATOR,
        }
        served = ServedColumns(shard, columns)
        site = Site(wrap(level) if wrap else level, served, SiteConfig(**defaults | config))
        self.callback(site.stop, 0)
        return site

    def coordinator(self, *sites, declared=None, **config):
        defaults = {
            "listen": ANY_PORT,
            "sites": addresses(*sites) | (declared or {}),
            "state": self.folder / "state-hub",
            "tls": self.credentials("coordinator"),
        }
        self.hub = Coordinator(CoordinatorConfig(**defaults | config))
        self.callback(self.hub.stop, 0)
        return self.hub

    def federation(self, *sites, **config):
        self.coordinator(*sites, **config)
        return self.connect()

    def connect(self, role="analyst", name="ada"):
        tls = None if self.insecure else self.tls(role, name)
        return self.enter_context(dkde.connect(str(self.hub.address), tls, self.insecure))

    def credentials(self, role, name=None):
        return None if self.insecure else Tls.read(self.tls(role, name))

    def dead_address(self):
        """A port that refuses connections, and that nothing else can take meanwhile."""
        held = self.enter_context(socket.socket())
        held.bind(("127.0.0.1", 0))
        return Address(*held.getsockname())

    def free_address(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return Address(*probe.getsockname())

    def audit(self, name):
        lines = (self.folder / f"state-{name}" / "audit.jsonl").read_text().splitlines()
        return list(map(json.loads, lines))


def addresses(*sites):
    return {site.name: site.address for site in sites}
