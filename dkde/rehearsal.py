"""Compiling on a spare core, during the first fit after an installation.

numba compiles one function at a time in each process. So a second process makes, on a few rows, the
calls that a fit makes last and those of the usual queries. Their code reaches the fit through the
cache. Nothing depends on that process: whatever it has not compiled, the fit compiles itself.
"""

import atexit
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from dkde.common.code_cache import cache_folder
from dkde.common.threads import CORES


@cache
def start_if_first() -> None:
    """Start the rehearsal, unless there is a cache already. It ends with this process."""
    # A program that embeds Python gives its own path as the executable.
    if CORES == 1 or not Path(sys.executable or "").name.lower().startswith("python"):
        return
    with suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True)
        quiet = subprocess.DEVNULL
        command = [sys.executable, "-P", "-m", __name__]
        process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
        atexit.register(process.wait)
        atexit.register(process.kill)


def rehearse() -> None:
    """Make the calls, in the order in which a first session needs them."""
    import dkde
    from dkde.common.automatic.joint_em import RoundedRows, moments
    from dkde.common.placement import Shrinkage
    from dkde.common.strata import Strata
    from dkde.common.summaries.mapped import kernel_centres
    from dkde.common.summaries.stratify import divide
    from dkde.common.summaries.summary import Rows

    rows = np.random.default_rng(0).normal(size=(2000, 2))
    ones = np.ones((2, len(rows)))
    moments(RoundedRows(rows.T.copy(), ones[0], ones), ones)
    divide(Rows(rows), Strata(np.ones(2), np.eye(2), np.array([np.eye(2), np.eye(2)])))
    kernel_centres(rows, None, Shrinkage(np.zeros(2), np.ones(2)))
    model = dkde.fit([rows, rows], bandwidth=1, method="spline")
    model.pdf(rows[:1])
    model.cdf(rows[:1])
    model.cluster(rows)
    model.sample(1)
    model.pdf(np.tile(rows, (50, 1)))
    model.marginal("x0").quantile(0.5)


if __name__ == "__main__":
    rehearse()
