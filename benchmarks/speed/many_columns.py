"""Many columns, against blocked matrix products, and the estimator against scikit-learn's own."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import sklearn.neighbors
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import dkde.sklearn
from dkde.common.arrays import Floats
from tests.support.data import mixture

from .timing import Result, accurate, error, faster, race


def many_columns() -> Iterator[Result]:
    """A fit and 8,000 queries on 10⁵ rows, against numpy in single precision."""

    def ours(rows: Floats, points: Floats) -> Floats:
        return dkde.fit(rows, bandwidth="normal").logpdf(points)

    for d, target in ((16, 3), (32, 2.5), (128, 1.3)):
        rows, points = np.split(mixture(108_000, d), [10**5])
        # BLAS's threads spin for a while after a product, and would take a core from the next job.
        jobs = partial(ours, rows, points), partial(matrix_products, rows, points, np.float32)
        yield faster(
            f"Fit and queries, {d} columns, against numpy", *race(*jobs, pause=0.2), target
        )
        exact = matrix_products(rows, points[:200], np.float64)
        yield accurate(error(np.exp(ours(rows, points[:200])), exact), 1e-2)


def scikit_learn() -> Iterator[Result]:
    """The work of scikit-learn's examples, on 10⁴ rows, with only the import changed."""
    generator = np.random.default_rng(0)
    digits = PCA(15).fit_transform(load_digits().data)
    many_digits = generator.choice(digits, 12_000) + generator.normal(size=(12_000, 15))
    for work, bandwidth, rows, points in (
        ("One column", 0.5, mixture(10**4, 1), np.linspace(-5, 5, 1000)[:, None]),
        ("Digits in 15 columns", 3.8, *np.split(many_digits, [10**4])),
    ):
        ours, theirs = (
            partial(_scores, module.KernelDensity(bandwidth=bandwidth), rows, points)
            for module in (dkde.sklearn, sklearn.neighbors)
        )
        yield faster(f"{work}, against scikit-learn's KernelDensity", *race(ours, theirs), 10)
        yield accurate(error(np.exp(ours()), np.exp(theirs())), 1e-9)


def matrix_products(rows: Floats, points: Floats, kind: type = np.float64) -> Floats:
    """−|x − s|²/2 for a block of pairs as one matrix product, in blocks that fit the cache."""
    h, mean = normal_bandwidth(rows), rows.mean(axis=0)
    s, x = (rows - mean) / h, (points - mean) / h
    s = np.column_stack((s, -np.square(s).sum(axis=1) / 2, np.ones(len(s)))).astype(kind)
    x = np.column_stack((x, np.ones(len(x)), -np.square(x).sum(axis=1) / 2)).astype(kind)
    sums = np.zeros(len(x))
    for start in range(0, len(s), 128):
        block = s[start : start + 128] @ x.T
        sums += np.exp(block, out=block).sum(axis=0)
    return sums / (len(s) * np.prod(h * np.sqrt(2 * np.pi)))


def normal_bandwidth(rows: Floats) -> Floats:
    """The normal-reference rule."""
    count, d = rows.shape
    return rows.std(axis=0, ddof=1) * (4 / (count * (d + 2))) ** (1 / (d + 4))


def _scores(estimator: sklearn.neighbors.KernelDensity, rows: Floats, points: Floats) -> Floats:
    return estimator.fit(rows).score_samples(points)
