"""`python -m benchmarks.memory PART`: the servers' peak memory, and the size of model files.

It needs Linux, whose kernel records each process's peak of resident bytes.
"""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
import pyarrow
import pyarrow.parquet

import dkde
from dkde.common.sizes import format_size, parse_size
from tests.support.cluster import Cluster, Process
from tests.support.data import mixture

RULES = ("normal", "auto")
_PIECE = 10**7


@click.group()
def main() -> None:
    """Measure memory and model files."""


@main.command()
@click.option("--rows", default=300_000)
@click.option("--classes", "count", default=60)
def classes(rows: int, count: int) -> None:
    """The coordinator's peak for a fit of many 3-D classes, and ten queries at one point."""
    for rule in RULES:
        with _federation(rows, 3, count) as (cluster, _):
            fed = cluster.connect()
            fed.fit(_columns(3), label="y", bandwidth=rule, name="m")
            for _ in range(10):
                fed.pdf("m", [[0.0] * 3])
            click.echo(f"{rule}: {_coordinator(cluster)}")


@main.command()
@click.option("--rows", default=10**6)
@click.option("--columns", "-d", multiple=True, default=(3, 4, 8), type=int)
@click.option("--rule", "rules", multiple=True, default=RULES)
def files(rows: int, columns: tuple[int, ...], rules: tuple[str, ...]) -> None:
    """A model's file beside its rows, and the coordinator's peak for the fit and a first query."""
    for d in columns:
        for rule in rules:
            with _federation(rows, d) as (cluster, _):
                fed = cluster.connect()
                fed.fit(_columns(d), bandwidth=rule, name="m")
                fed.pdf("m", [[0.0] * d])
                share = _file_bytes(cluster) / (4 * rows * d)
                click.echo(f"{d}-D, {rule}: {_coordinator(cluster)}, {share:.2f} of the rows")


@main.command()
@click.option("--rows", "counts", multiple=True, default=(10**7, 4 * 10**7), type=int)
@click.option("--memory", help="The site's --memory.")
def site(counts: tuple[int, ...], memory: str | None) -> None:
    """A site's peak for a default fit in 3-D."""
    for rows in counts:
        with _federation(rows, 3, sites=1, memory=memory) as (cluster, (own,)):
            fed = cluster.connect()
            outcome = _attempt(fed.fit, _columns(3), name="m")
            click.echo(f"{rows:,} rows: peak {format_size(_peak(own))}; {outcome}")


@main.command()
@click.option("--memory", default="700MB", help="The --memory of every server.")
def limited(memory: str) -> None:
    """Concurrent fits, queries and downloads that would take many times the servers' memory."""
    with _federation(300_000, 3, 300, memory=memory) as (cluster, sites):
        fed, points = cluster.connect(), mixture(3000, 3)

        def work(number: int) -> list[str]:
            name, kept = f"m{number}", list(range((20, 20, 40, 300)[number]))
            options = {"label": "y", "classes": kept, "bandwidth": "normal"}
            steps = [_attempt(fed.fit, _columns(3), name=name, **options)]
            if steps == ["done"]:
                steps += [_attempt(fed.pdf, name, points[:count]) for count in (1, len(points))]
                steps.append(_attempt(fed.download, name))
            return steps

        with ThreadPoolExecutor(4) as pool:
            for number, steps in enumerate(pool.map(work, range(4))):
                click.echo(f"m{number}: {'; '.join(steps)}")
        for server in (cluster.hub, *sites):
            verdict = "within" if _peak(server) <= (parse_size(memory) or 0) else "PAST"
            click.echo(f"{server.name}: peak {format_size(_peak(server))}, {verdict} {memory}")


@contextmanager
def _federation(
    rows: int, d: int, classes: int = 1, sites: int = 2, memory: str | None = None
) -> Iterator[tuple[Cluster, list[Process]]]:
    """New servers, whose sites share rows from five Gaussians, with random classes in `y`."""
    flags = ("--memory", memory) if memory else ()
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), insecure=True) as cluster:
        values, running = mixture(min(rows, _PIECE), d), []
        labels = np.random.default_rng(0).integers(classes, size=len(values))
        schema = pyarrow.schema({**dict.fromkeys(_columns(d), "float64"), "y": "int64"})
        for number in range(sites):
            path, own = Path(folder, f"{number}.parquet"), slice(number, None, sites)
            with pyarrow.parquet.ParquetWriter(path, schema) as writer:
                for piece in range(max(rows // _PIECE, 1)):
                    shifted = values[own] + piece / 1000
                    writer.write_table(pyarrow.table([*shifted.T, labels[own]], schema=schema))
            running.append(cluster.site(f"site{number}", path, *flags))
        cluster.coordinator(*running, flags=flags)
        yield cluster, running


def _columns(d: int) -> list[str]:
    return [f"x{a}" for a in range(d)]


def _attempt(call, *arguments, **options) -> str:
    try:
        call(*arguments, **options)
    except (dkde.LimitError, dkde.BusyError) as refusal:
        return str(refusal).partition(";")[0]
    return "done"


def _coordinator(cluster: Cluster) -> str:
    return f"peak {format_size(_peak(cluster.hub))}, file {_file_bytes(cluster) / 1e6:.2f} MB"


def _file_bytes(cluster: Cluster) -> int:
    return (cluster.hub.state / "models" / "m.dkde").stat().st_size


def _peak(server: Process) -> int:
    status = Path(f"/proc/{server.popen.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    main()
