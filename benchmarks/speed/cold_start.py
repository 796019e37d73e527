"""Whole processes, with no compiled code at first, against scipy's equivalent of the README."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from .timing import Result, seconds, within

_ROWS = """
import numpy as np
east, west = np.random.default_rng(0).normal(size=(2, 100_000, 2))
"""
_SCIPY = f"""{_ROWS}
from scipy.stats import gaussian_kde
gaussian_kde(np.vstack([east, west]).T).pdf([0.0, 0.5])
"""
_README = f"""{_ROWS}
import dkde
model = dkde.fit([east, west])
model.pdf([[0.0, 0.5]])
"""
_TOUR = f"""{_README}
model.cdf([[0.0, 0.5]])
model.cluster(east[:1000])
model.plot()
"""
_LAPS = 3


def cold_start() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def run(*arguments: str, cache: Path | None = None) -> None:
            """Run Python. Without a `cache`, it has an empty one."""
            env = os.environ | {"NUMBA_CACHE_DIR": str(cache or tempfile.mkdtemp(dir=folder))}
            # pip leaves an installation with its bytecode.
            env.pop("PYTHONDONTWRITEBYTECODE", None)
            subprocess.run([sys.executable, *arguments], env=env, check=True, capture_output=True)

        fit = ["-m", "dkde", "fit", str(_write_patients(folder)), "--split-by", "site"]
        fit += ["--columns", "age,chol", "--out", str(folder / "model.dkde"), "--replace"]
        scipy, warm = partial(run, "-c", _SCIPY), partial(run, cache=folder / "warm")
        jobs = [
            ("The README's example, first run", partial(run, "-c", _README), 3.5),
            ("The same, later runs", partial(warm, "-c", _README), 3.5),
            ("Fit, pdf, cdf, cluster and plot, first run", partial(run, "-c", _TOUR), 6.4),
            ("dkde fit --split-by, 920 rows at four sites, later runs", partial(warm, *fit), 1.9),
        ]
        scipy(), warm("-c", _TOUR), warm(*fit)
        for work, job, target in jobs:
            ours, theirs = np.median([[seconds(job), seconds(scipy)] for _ in range(_LAPS)], axis=0)
            yield within(work, ours, theirs, target)


def _write_patients(folder: Path) -> Path:
    """A table of the size of the UCI heart disease data."""
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(4, size=920), rng.normal([54, 240], [9, 55], (920, 2))])
    path = folder / "patients.csv"
    np.savetxt(path, rows, "%d", ",", header="site,age,chol", comments="")
    return path
