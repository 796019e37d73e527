"""Values without the last bits of their floats."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dkde.common.arrays import Floats, Integers
from dkde.common.errors import expect
from dkde.common.limits import NARROW

# The bits after the first that a double has, and a single.
EXACT, SINGLE = 52, 23
MAGNITUDE = 2**63 - 1
# A tie is heavy from so many rows up, and this share. Fewer may meet by chance when rounded.
_FEWEST_TIED, _HEAVY_SHARE = 4, 0.002
# A round number, such as 0 or −9999, has no more bits than this after its first.
_ROUND_BITS = 13


@dataclass(frozen=True)
class Precision:
    """For each column, its extremes and how many of a value's last bits are dropped.

    The floats that agree in the other bits form a cell. Cells nest, so rounding finely and then
    coarsely gives the same as rounding coarsely.
    """

    low: Floats  # (d,)
    high: Floats
    dropped: Integers

    def __post_init__(self) -> None:
        expect(
            self.low.ndim == 1
            and self.low.shape == self.high.shape == self.dropped.shape
            and ((-np.inf < self.low) & (self.low <= self.high) & (self.high < np.inf)).all()
            and ((self.dropped >= 0) & (self.dropped <= EXACT)).all(),
            "its precision is not valid",
        )

    @classmethod
    def of(cls, low: Floats, high: Floats, bits: ArrayLike) -> Self:
        """Keep so many bits, not counting leading ones that the column's narrow range fixes.

        So an offset costs no precision, and a site never drops more than the pooled rows would.
        """
        spans = (keys_of(high) - keys_of(low)).view(np.uint64)
        widths = np.frexp(np.minimum(spans, 2**EXACT - 1))[1]
        return cls(low, high, np.maximum(widths - np.asarray(bits, np.int64), 0))

    def apply(self, values: Floats) -> Floats:
        """Round the (n, d) values towards zero, but not beyond the extremes."""
        expect(values.shape[1] == len(self.low), "the request is for another number of columns")
        # numpy is slow over short rows.
        rounded = np.array(values, order="F" if len(self.low) <= NARROW else "K")
        bits = rounded.view(np.int64)
        bits &= -1 << self.dropped
        return np.clip(rounded, self.low, self.high, out=rounded)


def has_heavy_tie(values: Floats, rows: Floats | Integers, all_rows: float) -> bool:
    """Whether many rows hold one of these values, other than a round one, which is kept."""
    heavy = values[rows >= max(_FEWEST_TIED, _HEAVY_SHARE * all_rows)]
    return bool((heavy.view(np.int64) << 64 - EXACT + _ROUND_BITS).any())


def keys_of(values: Floats) -> Integers:
    """Integers in the order of the values. Both zeros have the same."""
    bits = (values + 0.0).view(np.int64)
    return bits ^ ((bits >> 63) & MAGNITUDE)


def values_of(keys: Integers) -> Floats:
    """The values that have these keys."""
    bits: Integers = keys ^ ((keys >> 63) & MAGNITUDE)
    return bits.view(np.float64)
