"""A model's errors against the plain estimator."""

import numpy as np

from support.reference import reference_pdf


def errors_of(model, rows, weights=None, count=300):
    """The largest error over the peak and the relative L2 error, at points near the rows."""
    rng, kernel = np.random.default_rng(0), model.record.options.kernel
    chosen = rows[rng.integers(len(rows), size=count)]
    points = chosen + model.bandwidth * rng.uniform(-1.5, 1.5, chosen.shape)
    points[::4] = chosen[::4]
    expected = reference_pdf(rows, points, model.bandwidth, kernel, weights)
    gaps = (model.pdf(points) - expected) / expected.max()
    return np.abs(gaps).max(), np.linalg.norm(gaps) / np.linalg.norm(expected / expected.max())
