"""The models that the coordinator holds in memory for queries, for as long as there is room."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from dkde.common import memory
from dkde.common.arrays import Floats
from dkde.common.density.density import Density
from dkde.common.models import file
from dkde.common.models.fitted import FittedModel
from dkde.common.models.requests import ModelColumns
from dkde.common.protocol import wire

OPEN_MODELS = 16
# A model that has been idle for this long gives way to another model's tables.
_IDLE_SECONDS = 60.0
# What a query allocates, as a multiple of its points.
_QUERY_COPIES = 16

# A file's size, inode and time, which show a change.
Stamp = tuple[int, int, int]


@dataclass
class OpenModel:
    """A model in memory."""

    fitted: FittedModel
    columns: bytes  # the encoded `ModelColumns`, which each query must match
    stamp: Stamp
    used: float = 0.0  # when it was last asked for
    _building: threading.Lock = field(default_factory=threading.Lock)

    def evaluator(self, label: str | None, as_log: bool) -> Callable[[Floats], Floats]:
        """The density of one class or of all, or its logarithm. This keeps the model alive."""
        # Concurrent first queries build the densities only once.
        with self._building:
            return partial(self._evaluate, self.fitted.density(label), as_log)

    def _evaluate(self, density: Density, as_log: bool, points: Floats) -> Floats:
        with memory.reserved(_QUERY_COPIES * points.nbytes, "answer this query"):
            return density.logpdf(points) if as_log else density.pdf(points)


class OpenModels:
    """A cache of models, by name, which gives way when memory is short. Threads may share one."""

    def __init__(self) -> None:
        self._kept: dict[str, OpenModel] = {}
        # A model that was let go during a query is found here, and not opened a second time.
        self._alive = WeakValueDictionary[str, OpenModel]()
        self._opening = threading.Lock()
        if memory.limit:
            memory.limit.release = self.release

    def get(self, name: str, path: str, stamp: Stamp) -> OpenModel:
        """The model in the file at `path`, which is read again if its `stamp` has changed."""
        model = self._kept.get(name)
        if model is None or model.stamp != stamp:
            del model  # so that the old version's memory is free for the new one
            model = self._load(name, Path(path), stamp)
        model.used = time.monotonic()
        return model

    def forget(self, name: str) -> None:
        """Let go of a model. Whoever holds it keeps it."""
        self._kept.pop(name, None)
        self._alive.pop(name, None)

    def release(self, urgent: bool) -> bool:
        """Let go of the model that has been idle longest. Returns False if there is none."""
        # This takes no lock, since opening a model may be what runs short of memory.
        uses = [(model.used, name) for name, model in self._kept.copy().items()]
        if not uses:
            return False
        used, name = min(uses)
        if not urgent and time.monotonic() - used < _IDLE_SECONDS:
            return False
        self._kept.pop(name, None)
        return True

    def _load(self, name: str, path: Path, stamp: Stamp) -> OpenModel:
        with self._opening:
            self._kept.pop(name, None)
            model = self._alive.get(name)
            if model is None or model.stamp != stamp:
                del model
                fitted = file.read(path, f"model {name}")
                memory.trim_heap()
                columns = wire.encode(ModelColumns(fitted.metadata.columns, fitted.metadata.kinds))
                model = self._alive[name] = OpenModel(fitted, columns, stamp)
            if len(self._kept) >= OPEN_MODELS:
                self.release(urgent=True)
            self._kept[name] = model
            return model
