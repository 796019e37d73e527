"""Each kind of long message over a link of 30 kB/s, all at once. It takes four minutes.

python -m benchmarks.slow_link
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np

import dkde
from dkde.common.rpc.address import Address
from tests.support.cluster import Cluster
from tests.support.link import SlowLink

RATE = 30_000
EVERY_ROW = {"method": "sample", "budget": 1.0, "bandwidth": "normal"}


@click.command()
@click.option("--megabytes", default=3.0, show_default=True, help="The size of each message.")
def main(megabytes):
    """Exits with 1 if a transfer fails."""
    size = int(megabytes * 1e6)
    with tempfile.TemporaryDirectory() as name, Cluster(folder := Path(name)) as cluster:

        def slow(server):
            return str(cluster.enter_context(SlowLink(Address.parse(server.address), RATE)).address)

        rng = np.random.default_rng(0)
        many, some, few = (folder / f"{name}.csv" for name in ("many", "some", "few"))
        # A row takes 4 bytes in a reply and 16 in a model, and a point 8 each way.
        for path, rows in [(many, size // 4), (some, size // 16), (few, 20)]:
            np.savetxt(path, rng.normal(size=rows), header="x", comments="")
        points = np.linspace(-1, 1, size // 8)

        near, up, down = map(cluster.site, ["near", "up", "down"], [some, many, few])
        hub = cluster.coordinator(near, f"up={slow(up)}", f"down={slow(down)}", "in", "out")
        cluster.site("out", many, "--connect", slow(hub))
        cluster.site("in", few, "--connect", slow(hub))
        federation = cluster.connect()
        for site in ("near", "down", "in"):
            federation.fit("x", name=site, sites=[site], **EVERY_ROW)

        def far():
            return cluster.enter_context(dkde.connect(slow(hub), cluster.tls("analyst", "ada")))

        transfers = {
            "a reply of a site that listens": lambda: federation.fit(
                "x", sites=["up"], **EVERY_ROW
            ),
            "a reply of a site that dials": lambda: federation.fit("x", sites=["out"], **EVERY_ROW),
            "an exact query at one that listens": lambda: federation.pdf(
                "down", points, exact=True
            ),
            "an exact query at one that dials": lambda: federation.pdf("in", points, exact=True),
            "an analyst's download": lambda: far().download("near"),
            "an analyst's query": lambda: far().pdf("near", points),
        }
        with ThreadPoolExecutor(len(transfers)) as pool:
            for what, seconds in zip(transfers, pool.map(timed, transfers.values()), strict=True):
                print(f"{what}: {seconds:.0f} s")


def timed(transfer):
    started = time.monotonic()
    transfer()
    return time.monotonic() - started


if __name__ == "__main__":
    main()
