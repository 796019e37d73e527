"""Three runs of a whole federation on loopback, with mutual TLS.

python -m benchmarks.federation tree    100 sites in a tree of depth 3, against the same in a star
python -m benchmarks.federation load    32 clients query for a minute while the model is refitted
python -m benchmarks.federation soak    ten minutes of appends, reloads, analysts and restarts
"""

import multiprocessing
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
import psutil

import dkde
from benchmarks.soak import soak
from dkde.common.rpc.address import Address
from dkde.common.rpc.identity import COORDINATOR, Identity, Tls
from tests.support.cluster import Cluster

COLUMNS = ["x", "y"]
ROWS = 10_000
# Four branches, each of a relay, four relays below it, and five sites below each of those.
BRANCHES, FAN_OUT = 4, (4, 5)
CLIENTS, CLIENT_PROCESSES = 32, 4

# The servers of a worker process, which run until it ends.
_running = []


def rows_of(name):
    rng = np.random.default_rng(list(name.encode()))
    return dict(zip(COLUMNS, rng.normal(rng.normal(size=2), 1, (ROWS, 2)).T, strict=True))


def branch(name, fan_out=FAN_OUT):
    """Each site at or below `name`, with its children. Children come first."""
    children = [f"{name}.{number}" for number in range(fan_out[0])] if fan_out else []
    for child in children:
        yield from branch(child, fan_out[1:])
    yield name, children


def serve(folders, sites):
    """Start a gRPC server in this process for each site, and return their addresses."""
    from dkde.common.tables.opening import open_shard
    from dkde.site_node.policy import ServedColumns
    from dkde.site_node.release_rows import ReleaseRows
    from dkde.site_node.server import Site, SiteConfig

    parents = {child: Identity("site", name) for name, children in sites for child in children}
    addresses = {}
    for name, children in sites:
        shard = open_shard(rows_of(name))
        config = SiteConfig(
            folders[name],
            Tls.read(folders[name]),
            Address("127.0.0.1", 0),
            parent=parents.get(name, COORDINATOR),
            children={child: addresses[child] for child in children},
        )
        level = ReleaseRows(name, shard)
        _running.append(Site(level, ServedColumns(shard, None), config))
        addresses[name] = _running[-1].address
    return {name: address for name, address in addresses.items() if name not in parents}


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


@contextmanager
def federation(groups):
    """Serve the groups of sites, and a coordinator. Yields its process and how to connect."""
    with (
        tempfile.TemporaryDirectory() as temporary,
        processes(len(groups)) as pool,
        Cluster(Path(temporary)) as cluster,
    ):
        folders = {name: cluster.tls("site", name) for group in groups for name, _ in group}
        tops = pool.map(serve, [folders] * len(groups), groups)
        hub = cluster.coordinator(*(f"{name}={at}" for each in tops for name, at in each.items()))
        yield psutil.Process(hub.popen.pid), (hub.address, cluster.tls("analyst"))


@click.group()
def main():
    pass


@main.command()
def tree():
    """The same hundred sites as a tree and as a star."""
    branches = [list(branch(f"s{number}")) for number in range(BRANCHES)]
    shapes = {"tree": branches, "star": [[(name, []) for name, _ in each] for each in branches]}
    points, values = np.random.default_rng(0).normal(0, 1.5, (10_000, 2)), {}
    for shape, groups in shapes.items():
        with federation(groups) as (_, connection), dkde.connect(*connection) as client:
            models = [client.fit(COLUMNS, bandwidth="normal") for _ in range(4)]
            children = {site.name for site in client.status().sites if site.parent is None}
        report = min((model.report for model in models), key=lambda report: report.seconds)
        received = sum(site.bytes_up for site in report.sites if site.name in children)
        values[shape] = models[0].pdf(points)
        print(
            f"{shape}: {len(report.sites)} sites, {report.rows:,} rows, {report.seconds:.2f} s; "
            f"the coordinator received {received / 1e6:.1f} MB from {len(children)} children"
        )
    difference = np.abs(values["tree"] - values["star"]).max() / values["star"].max()
    print(f"largest difference over the peak: {difference:.1e}")


def query_until(connection, answers, end):
    """Query from several clients, and count how each query ended."""

    def client(number):
        outcomes = Counter()
        points = np.zeros((1000 if number % 2 else 1, 2))
        with dkde.connect(*connection) as own:
            while time.time() < end:
                try:
                    values = own.pdf("m", points)
                    right = any(np.allclose(values, each, rtol=1e-3) for each in answers)
                    outcomes["right" if right else "wrong"] += 1
                except dkde.Error as error:
                    outcomes[str(error)] += 1
        return outcomes

    with ThreadPoolExecutor(count := CLIENTS // CLIENT_PROCESSES) as pool:
        return sum(pool.map(client, range(count)), Counter())


@main.command()
@click.option("--seconds", default=60, show_default=True)
def load(seconds):
    """Queries during refits, and the coordinator's memory."""
    sites = [[(f"s{number}", []) for number in range(3)]]
    with (
        federation(sites) as (hub, connection),
        dkde.connect(*connection) as client,
        processes(CLIENT_PROCESSES) as pool,
    ):

        def refit(number):
            return client.fit(
                COLUMNS, name="m", replace=True, adjust=1 + number % 2, bandwidth="normal"
            )

        answers = [refit(number).pdf([[0, 0]])[0] for number in range(2)]
        start, memory = time.time(), []
        arguments = (connection, answers, start + seconds)
        clients = [pool.submit(query_until, *arguments) for _ in range(CLIENT_PROCESSES)]
        while (elapsed := time.time() - start) < seconds:
            refit(len(memory))
            memory.append((int(6 * elapsed / seconds), hub.memory_info().rss / 1e6))
        outcomes = sum((each.result() for each in clients), Counter())
    peaks = [max((mb for at, mb in memory if at == sixth), default=0) for sixth in range(6)]
    print(f"{CLIENTS} clients, {len(memory)} refits; queries: {dict(outcomes)}")
    print("the coordinator's peak memory in each sixth, MB:", *(f"{mb:.0f}" for mb in peaks))


@main.command("soak")
@click.option("--seconds", default=600, show_default=True)
def soak_command(seconds):
    """Ordinary life. Exits with 1 if an answer is wrong, a call fails or a memory grows."""
    raise SystemExit(0 if soak(seconds) else 1)


if __name__ == "__main__":
    main()
