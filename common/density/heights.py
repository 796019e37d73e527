"""How closely the heights of draws must be known, if they are to be ranked."""

from collections.abc import Callable

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.density import Density

# The least error that is asked of an estimate, as a share of the density.
FINEST = 2e-3

_TRIED = 512
# This share of the draws must span so many errors in height, even where heights are most crowded.
_CROWD, _SPANNED = 0.2, 6


@np.errstate(invalid="ignore")
def for_ranking(
    density: Density,
    draws: Floats,
    error: float,
    log_slopes: Callable[[Floats], Floats] | None = None,
) -> Density:
    """`density.estimated(error)`, or a finer estimate if the density is too flat for that one."""
    tried = draws[:_TRIED]
    added, crowd = log_slopes(tried) if log_slopes else 0, int(_CROWD * len(tried))
    while (estimated := density.estimated(error)) is not density and error > FINEST:
        logs = np.sort(estimated.logpdf(tried) + added)
        span = np.nanmin(logs[crowd:] - logs[:-crowd])
        if span >= _SPANNED * error:
            break
        error = max(span / (1.5 * _SPANNED), FINEST)
    return estimated
