"""The slow, plain estimator that judges every fast one. It shares no code with dkde."""

import numpy as np
from scipy.special import logsumexp

# Each on [-1, 1], as the textbooks give it, with its variance.
COMPACT = {
    "uniform": (lambda u: 1 / 2 + 0 * u, 1 / 3),
    "epanechnikov": (lambda u: 3 / 4 * (1 - u**2), 1 / 5),
    "biweight": (lambda u: 15 / 16 * (1 - u**2) ** 2, 1 / 7),
    "triweight": (lambda u: 35 / 32 * (1 - u**2) ** 3, 1 / 9),
}
KERNELS = ["gaussian", *COMPACT]


def log_kernel(z, kernel):
    """The log of the kernel whose standard deviation is 1."""
    if kernel == "gaussian":
        return -(z**2) / 2 - np.log(2 * np.pi) / 2
    shape, variance = COMPACT[kernel]
    u = z * np.sqrt(variance)
    with np.errstate(divide="ignore"):
        return np.log(np.where(np.abs(u) <= 1, shape(u), 0) * np.sqrt(variance))


def reference_logpdf(rows, points, bandwidth, kernel="gaussian", weights=None):
    rows = np.asarray(rows, float).reshape(len(rows), -1)
    points = np.asarray(points, float).reshape(-1, rows.shape[1])
    weights = np.ones(len(rows)) if weights is None else np.asarray(weights, float)
    bandwidth = np.broadcast_to(bandwidth, rows.shape[1]).astype(float)
    sums = []
    for block in np.array_split(points, 1 + len(points) * len(rows) // 200_000):
        logs = sum(
            log_kernel((block[:, None, axis] - rows[:, axis]) / h, kernel) - np.log(h)
            for axis, h in enumerate(bandwidth)
        )
        sums.append(logsumexp(logs + np.log(weights / weights.sum()), axis=1))
    return np.concatenate(sums)


def reference_pdf(rows, points, bandwidth, kernel="gaussian", weights=None):
    return np.exp(reference_logpdf(rows, points, bandwidth, kernel, weights))
