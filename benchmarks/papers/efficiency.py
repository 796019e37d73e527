"""Oyegue and Ogbonmwan's Figure 1, and whether it shows in real integrated errors."""

import numpy as np
from scipy.stats import multivariate_normal

import dkde
from dkde.common.density.amise import least_amise, normal_curvature, optimal_bandwidth
from dkde.common.density.kernels import KERNELS

from .charts import Panel

OTHERS = ("biweight", "triweight", "gaussian", "uniform")
ROWS = 100_000
# By dimension: repeats, nodes on each axis of the grid that integrates the error, and the fit's
# tolerance, which must be small beside the error that is measured.
PLAN = {1: (200, 1024, 1e-4), 2: (24, 128, 1e-3), 3: (6, 40, 3e-3)}


def efficiency(rng):
    dimensions = range(1, 6)
    predicted = {name: [KERNELS[name].efficiency(d) for d in dimensions] for name in OTHERS}
    errors = {d: _integrated_errors(d, rng) for d in PLAN}
    measured = {
        name: np.transpose(
            [_efficiency(own["epanechnikov"], own[name], d) for d, own in errors.items()]
        )
        for name in OTHERS
    }
    ratios = {
        name: [
            own[name].mean() / least_amise(KERNELS[name], ROWS, d, normal_curvature(d))
            for d, own in errors.items()
        ]
        for name in OTHERS
    }
    ticks = {"xticks": list(PLAN)}
    return [
        Panel(
            "Efficiency by equation 3.5", "dimensions", dimensions, predicted,
            axes={"xticks": dimensions},
        ),
        Panel(
            "Simulated efficiency (dashes: equation 3.5)", "dimensions", list(PLAN),
            {name: values for name, (values, _) in measured.items()},
            errors={name: spread for name, (_, spread) in measured.items()},
            predictions={name: values[: len(PLAN)] for name, values in predicted.items()},
            axes=ticks,
        ),
        Panel("Simulated MISE over the AMISE", "dimensions", list(PLAN), ratios, axes=ticks),
    ]  # fmt: skip


def _integrated_errors(d, rng):
    """By kernel, ∫(f̂ − f)² at its optimal bandwidth, on the same standard normal samples."""
    repeats, nodes, tolerance = PLAN[d]
    axes = [np.linspace(-4.5, 4.5, nodes)] * d
    mesh = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    truth, volume = multivariate_normal(np.zeros(d)).pdf(mesh), (9 / (nodes - 1)) ** d
    errors = {name: np.empty(repeats) for name in KERNELS}
    for repeat in range(repeats):
        shards = np.array_split(rng.standard_normal((ROWS, d)), 2)
        for name, kernel in KERNELS.items():
            bandwidth = optimal_bandwidth(kernel, ROWS, d, normal_curvature(d))
            model = dkde.fit(shards, kernel=name, bandwidth=bandwidth, tolerance=tolerance)
            errors[name][repeat] = volume * np.sum((model.density.on_grid(axes) - truth) ** 2)
    return errors


def _efficiency(best, other, d):
    """MISE falls as n^(−4/(d+4)), which turns its ratio into one of rows. With a standard error."""
    ratio, power = best.mean() / other.mean(), (d + 4) / 4
    relative_error = np.std(best / best.mean() - other / other.mean(), ddof=1) / np.sqrt(len(best))
    return ratio**power, ratio**power * power * relative_error
