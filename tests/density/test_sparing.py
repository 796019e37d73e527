"""Sums that keep no copy of the sources, against the plain sum."""

import numpy as np
import pytest
from scipy.special import logsumexp

from dkde.common.density import gridded, sparing
from dkde.common.density.gridded import GridDensity
from dkde.common.density.kernels import KERNELS
from dkde.common.density.run_sums import RunSums
from dkde.common.density.sparing import SlicedSums
from dkde.common.summaries.grid import Grid


@pytest.mark.parametrize("in_place", ["runs", "slices"])
@pytest.mark.parametrize("kernel", ["gaussian", "biweight", "uniform"])
@pytest.mark.parametrize("shape", [(9, 11, 400), (3, 4, 5, 90)])
def test_sums_in_place_are_exact_near_and_far(monkeypatch, in_place, kernel, shape):
    monkeypatch.setattr(gridded, "_SLICE", 100)
    monkeypatch.setattr(sparing, "_SLICE_VALUES", 2000)
    rng, d, kernel = np.random.default_rng(0), len(shape), KERNELS[kernel]
    grid = Grid((0.5,) * d, (0.3,) * d, (-2,) * d, shape)
    starts = rng.choice(grid.size - 9, 150)
    ids = np.unique(np.concatenate([start + np.arange(rng.integers(1, 9)) for start in starts]))
    weights, nodes = np.exp(rng.uniform(-20, 0, len(ids))), grid.locate(ids)
    widths = np.linspace(0.05, 0.4, d)[::-1]
    distances = np.repeat([0.02, 1, 300], 15)[:, None]
    points = nodes[rng.choice(len(ids), 45)] + distances * rng.normal(size=(45, d))
    points[0, -1], points[1, 0] = np.inf, -np.inf

    terms = (kernel.logpdf((points[:, None] - nodes) / widths) - np.log(widths)).sum(axis=2)
    expected = logsumexp(terms + np.log(weights / weights.sum()), axis=1)
    sources = GridDensity(grid, ids, weights, kernel, widths, 0.0).sources
    sums = {
        "runs": RunSums(sources, kernel, widths),
        "slices": SlicedSums(sources, kernel, widths, 0.0),
    }[in_place]
    np.testing.assert_allclose(sums.logpdf(points), expected, rtol=1e-10, atol=1e-9)
