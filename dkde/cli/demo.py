"""`dkde demo`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np

from dkde.cli.display import print_report, print_table, progress
from dkde.common.errors import Error

if TYPE_CHECKING:
    from dkde.model import Model

# Means and covariances. Each site sees a Gaussian of its own, and some rows of a shared one.
# Two are thin ridges, which one bandwidth for all the rows blurs.
_OWN = {
    "north": ((0.0, 2.4), ((1.2, 0.0), (0.0, 0.01))),
    "east": ((2.8, -1.2), ((0.9, 0.88), (0.88, 0.9))),
    "west": ((-2.8, -1.2), ((0.9, -0.6), (-0.6, 0.9))),
}
_SHARED = ((0.0, 0.0), ((0.3, 0.0), (0.0, 0.3)))
_SHARED_PART = 0.2
_POINTS = np.array([[0.0, 0.0], [0.0, 2.4], [2.8, -1.2], [-1.5, -1.0], [4.0, 2.0]])


@click.command()
@click.option("--rows", type=click.IntRange(10), default=1_000_000, help="Rows at each site.")
def demo(rows: int) -> None:
    """Run three sites and a coordinator on generated data."""
    from dkde.cli.terminal import draw
    from dkde.processes import local

    with tempfile.TemporaryDirectory() as folder, progress("starting three sites") as show:
        with local(_write_shards(Path(folder), rows)) as federation:
            model = federation.fit(["x", "y"], name="demo", progress=show)
            normal = federation.fit(["x", "y"], bandwidth="normal", progress=show)
            show("asking the sites for exact sums")
            exact = federation.pdf("demo", _POINTS, exact=True)
        density = model.pdf(_POINTS)

    click.secho("Three site processes summarised their shards, over mutual TLS.", bold=True)
    click.echo("Each was given rows unlike the others', which the notes point out.\n")
    print_report(model.record, as_json=False)
    click.secho("\nThe sites are now off, and the model answers alone:\n", bold=True)
    errors = np.abs(density - exact) / exact.max()
    table = zip(_POINTS, density, exact, errors, strict=True)
    print_table(
        ("point", "model", "exact sums", "error / peak"),
        ((f"({x:g}, {y:g})", f"{a:.7f}", f"{b:.7f}", f"{e:.1e}") for (x, y), a, b, e in table),
    )
    click.echo(
        f"\nThe L1 error against the true density is {_l1_error(model):.1%} by default, "
        f"and {_l1_error(normal):.1%} with --bandwidth normal.\n"
    )
    draw(model)
    if errors.max() > (model.report.tolerance or 0):
        raise Error("the model misses its tolerance")


def _l1_error(model: "Model") -> float:
    from scipy.stats import multivariate_normal

    line, step = np.linspace(-7, 7, 400, retstep=True)
    points = np.dstack(np.meshgrid(line, line)).reshape(-1, 2)
    own = np.mean([multivariate_normal(*each).pdf(points) for each in _OWN.values()], axis=0)
    truth = (1 - _SHARED_PART) * own + _SHARED_PART * multivariate_normal(*_SHARED).pdf(points)
    return float(np.abs(model.pdf(points) - truth).sum() * step**2)


def _write_shards(folder: Path, rows: int) -> list[Path]:
    import pyarrow.parquet

    rng, paths = np.random.default_rng(0), []
    for name, own in _OWN.items():
        shared = rng.multivariate_normal(*_SHARED, round(rows * _SHARED_PART))
        x, y = np.concatenate((shared, rng.multivariate_normal(*own, rows - len(shared)))).T
        paths.append(folder / f"{name}.parquet")
        pyarrow.parquet.write_table(pyarrow.table({"x": x, "y": y}), paths[-1])
    return paths
