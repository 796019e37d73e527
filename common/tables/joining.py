"""Small batches joined into large ones, because summarising has a cost for each batch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dkde.common.tables.shard import BATCH_VALUES, Batch

_SMALL_VALUES = BATCH_VALUES // 32
_JOINED_VALUES = BATCH_VALUES // 4


def join_small(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows in the same order. The batches must come from one reader."""
    held: list[Batch] = []
    values = 0
    for batch in batches:
        is_small = batch.values.size < _SMALL_VALUES and batch.censored is None
        if held and not (is_small and values < _JOINED_VALUES):
            yield _joined(held)
            held, values = [], 0
        if is_small:
            held.append(batch)
            values += max(batch.values.size, 1)
        else:
            yield batch
    if held:
        yield _joined(held)


def _joined(batches: Sequence[Batch]) -> Batch:
    # The last has the kinds that the reader has learnt from all.
    last = batches[-1]
    if len(batches) == 1:
        return last

    def join(field: str) -> Any:
        arrays = [getattr(batch, field) for batch in batches]
        return None if arrays[0] is None else np.concatenate(arrays)

    whole = replace(last, values=join("values"), weights=join("weights"), counts=join("counts"))
    if whole.labels is not None:
        codes: dict[str, int] = {}
        labels = []
        for batch in batches:
            # A missing label is -1, which picks the last entry.
            own = [*(codes.setdefault(name, len(codes)) for name in batch.classes), -1]
            labels.append(np.array(own)[batch.labels])
        whole = replace(whole, labels=np.concatenate(labels), classes=tuple(codes))
    return replace(whole, filtered=sum(batch.filtered for batch in batches))
