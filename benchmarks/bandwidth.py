"""`python -m benchmarks.bandwidth`: the rule `sj` against KDEpy's improved Sheather-Jones.

The integrated squared error is exact, because the fifteen densities of Marron and Wand (1992) are
normal mixtures.
"""

import warnings

import numpy as np
from KDEpy.bw_selection import improved_sheather_jones
from scipy.stats import norm

import dkde
from dkde.common.arrays import Floats

ROWS = (200, 2000)
SEEDS = 15

# Each component's weight, mean and standard deviation.
MIXTURES = {
    "Gaussian": [(1, 0, 1)],
    "skewed": [(1 / 5, 0, 1), (1 / 5, 1 / 2, 2 / 3), (3 / 5, 13 / 12, 5 / 9)],
    "strongly skewed": [(1 / 8, 3 * ((2 / 3) ** k - 1), (2 / 3) ** k) for k in range(8)],
    "kurtotic": [(2 / 3, 0, 1), (1 / 3, 0, 1 / 10)],
    "outlier": [(1 / 10, 0, 1), (9 / 10, 0, 1 / 10)],
    "bimodal": [(1 / 2, -1, 2 / 3), (1 / 2, 1, 2 / 3)],
    "separated bimodal": [(1 / 2, -3 / 2, 1 / 2), (1 / 2, 3 / 2, 1 / 2)],
    "skewed bimodal": [(3 / 4, 0, 1), (1 / 4, 3 / 2, 1 / 3)],
    "trimodal": [(9 / 20, -6 / 5, 3 / 5), (9 / 20, 6 / 5, 3 / 5), (1 / 10, 0, 1 / 4)],
    "claw": [(1 / 2, 0, 1), *((1 / 10, k / 2 - 1, 1 / 10) for k in range(5))],
    "double claw": [
        *((49 / 100, side, 2 / 3) for side in (-1, 1)),
        *((1 / 350, (k - 3) / 2, 1 / 100) for k in range(7)),
    ],
    "asymmetric claw": [
        (1 / 2, 0, 1),
        *((2 ** (1 - k) / 31, k + 1 / 2, 2**-k / 10) for k in range(-2, 3)),
    ],
    "asymmetric double claw": [
        *((46 / 100, side, 2 / 3) for side in (-1, 1)),
        *((1 / 300, -k / 2, 1 / 100) for k in (1, 2, 3)),
        *((7 / 300, k / 2, 7 / 100) for k in (1, 2, 3)),
    ],
    "smooth comb": [(2 ** (5 - k) / 63, (65 - 96 / 2**k) / 21, 32 / 63 / 2**k) for k in range(6)],
    "discrete comb": [
        *((2 / 7, (12 * k - 15) / 7, 2 / 7) for k in range(3)),
        *((1 / 21, 2 * k / 7, 1 / 21) for k in (8, 9, 10)),
    ],
}


def squared_error(rows: Floats, bandwidth: float, truth: Floats) -> float:
    """The estimate less the truth is a signed normal mixture, whose square integrates in pairs."""
    estimate = np.column_stack(np.broadcast_arrays(-1 / len(rows), rows, bandwidth))
    weights, means, deviations = np.vstack((truth, estimate)).T
    overlaps = norm.pdf(means, means[:, None], np.hypot(deviations, deviations[:, None]))
    return weights @ overlaps @ weights


def error_ratio(truth: Floats, count: int, seed: int) -> float:
    rng = np.random.default_rng(seed)
    _, means, deviations = rng.choice(truth, count, p=truth[:, 0]).T
    rows = rng.normal(means, deviations)
    ours = dkde.fit(np.split(rows, 5), bandwidth="sj").bandwidth[0]
    with warnings.catch_warnings(action="ignore"):
        theirs = improved_sheather_jones(rows[:, None])
    return squared_error(rows, ours, truth) / squared_error(rows, theirs, truth)


def main() -> None:
    print(f"The error of sj over that of ISJ, median of {SEEDS} seeds, at {ROWS} rows")
    medians = []
    for name, components in MIXTURES.items():
        ratios = [[error_ratio(np.array(components), n, s) for s in range(SEEDS)] for n in ROWS]
        medians.append(np.median(ratios, axis=1))
        print(f"{name:<24}", *(f"{ratio:6.2f}" for ratio in medians[-1]))
    print(f"{'median (target ≤ 1)':<24}", *(f"{ratio:6.2f}" for ratio in np.median(medians, 0)))


if __name__ == "__main__":
    main()
