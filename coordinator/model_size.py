"""Refusing a model that would be too large, before the sites are asked for it."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from dkde.common import limits, memory
from dkde.common.errors import FormatError
from dkde.common.methods.binning import Binning
from dkde.common.methods.counting import CountPoints, PointCount
from dkde.common.methods.lattice import Lattice
from dkde.common.methods.method import Method, PlanInput
from dkde.common.protocol.messages import Reply, require_room
from dkde.common.summaries.summary import Aggregator, expect_kind

# A count is an estimate, so only this share of it is held against a fit.
_SURE_SHARE = 0.85
# The memory that gathering or querying a point takes, beside the point itself.
_WORKING_BYTES = 24

# Runs a round with these aggregators, by part.
Ask = Callable[[Mapping[str, Aggregator]], Reply]


def foresee(plans: Mapping[str, tuple[PlanInput, Method]], ask: Ask) -> None:
    """Raise `LimitError` if the model would exceed the limit on its size, or the memory.

    Tied or clustered rows fill far fewer points than they might. So if the most that they might
    fill is too many, the sites are asked for a count.
    """
    points, bytes_a_point, sparse = {}, {}, {}
    for key, (given, method) in plans.items():
        # A row may lie in several strata.
        rows = 2 * given.rows if given.weighted else given.rows
        if isinstance(method, Binning):
            points[key], bytes_a_point[key] = float(method.grid.size), 8
            if method.unit is None:
                sparse[key] = CountPoints(method)
                points[key] = min(points[key], rows * method.stencil**given.dimensions)
        elif isinstance(method, Lattice) and method.shares is None:
            sparse[key] = CountPoints(method)
            points[key], bytes_a_point[key] = rows, 8 * (given.dimensions + 1)

    def sizes() -> tuple[float, int]:
        model = sum(count * bytes_a_point[key] for key, count in points.items())
        return model, int(model + _WORKING_BYTES * sum(points.values()))

    model, working = sizes()
    if model <= limits.MESSAGE_BYTES and memory.is_free(working):
        return
    if sparse:
        points |= dict.fromkeys(sparse, 0.0)
        # A site of 0.1.0 cannot count. The limits are then met as the model is gathered.
        with suppress(FormatError):
            for key, count in ask(sparse).summaries.items():
                points[key] = _SURE_SHARE * expect_kind(count, PointCount).estimate
        model, working = sizes()
    require_room(int(model))
    memory.require(working, "gather and query this model")
