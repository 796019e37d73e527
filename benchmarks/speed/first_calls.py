"""`cdf`, `level` and `cluster` above three columns, against the exact sums that they avoid."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from statistics import median

import numpy as np

import dkde
from dkde.common.arrays import Floats
from tests.support.data import mixture

from .many_columns import matrix_products
from .timing import Result, seconds, within

_POINTS = 1000


def first_calls() -> Iterator[Result]:
    """A model's first query on 10⁶ rows, against numpy's density at 1,000 points.

    The targets only guard against a slowdown.
    """
    for d, rule in product((4, 8), ("normal", "auto")):
        rows = mixture(10**6, d)
        points = rows[:_POINTS]
        floor = seconds(partial(matrix_products, rows, points, np.float32), pause=0.2)
        for name, query, target in (
            ("cdf", partial(dkde.Model.cdf, points=points), 1.5 if rule == "normal" else 5),
            ("level", partial(dkde.Model.level, share=0.9), 1),
            ("cluster", partial(dkde.Model.cluster, points=points), 1),
        ):
            work = f"A first {name}, {d} columns, {rule}, against numpy's pdf"
            yield within(work, _first_call(rows, rule, query), floor, target)


def _first_call(rows: Floats, rule: str, query: Callable[[dkde.Model], object]) -> float:
    models = (dkde.fit(np.split(rows, 2), bandwidth=rule) for _ in range(3))
    return median(seconds(partial(query, model), pause=0.2) for model in models)
