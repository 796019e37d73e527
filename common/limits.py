"""Every limit, with its reason. Each is checked before the memory is allocated."""

import threading

from dkde.common.errors import BusyError, LimitError

# Columns of a model: enough for small images and embeddings. Their covariance takes 8 MB.
DIMENSIONS = 1024
# A table of more columns than this is wide: nothing is done by default for each pair of them.
NARROW = 32
# More distinct labels than this are an identifier, not classes.
CLASSES = 1_000
# Quantiles in one table of statistics: every thousandth.
QUANTILES = 1_001
# Nodes that one summary or one answer to `grid` may hold: 512 MB of float64.
GRID_NODES = 2**26
# Points in one call to a server. Clients split longer queries.
POINTS = 2**22
# Values in one call to `sample`: 2 GB of float64.
SAMPLED_VALUES = 2**28
# One message or model, before and after decompression. Protobuf stops at twice this.
MESSAGE_BYTES = 2**30
# Fits that a coordinator runs, and requests that a site works on, at one time.
CONCURRENT_FITS = 8


def require(what: str, count: float, limit: int, advice: str = "") -> None:
    """Refuse `count` of `what` if that is more than `limit`."""
    if count > limit:
        amount = f"{count:,.0f}" if count < 1e15 else f"{count:.2g}"
        problem = f"{amount} {what} are more than the limit of {limit:,}"
        raise LimitError(f"{problem}; {advice}" if advice else problem)


def require_few(column: str, count: int, what: str) -> None:
    """Refuse a column that has more distinct values than there may be classes."""
    if count > CLASSES:
        raise LimitError(f"column {column!r} has more than the limit of {CLASSES:,} {what}")


class Slots:
    """Admits a number of `with` blocks at one time, and refuses any more at once."""

    def __init__(self, count: int, what: str) -> None:
        self._free = threading.Semaphore(count)
        self._refusal = f"busy with {count} {what}; try again later"

    def __enter__(self) -> None:
        if not self._free.acquire(blocking=False):
            raise BusyError(self._refusal)

    def __exit__(self, *_: object) -> None:
        self._free.release()
