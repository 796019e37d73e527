"""The models that the coordinator holds in memory for queries: the latest few that were used."""

import threading
from dataclasses import dataclass
from pathlib import Path

from dkde.common.models import file
from dkde.common.models.fitted import FittedModel
from dkde.common.models.requests import ModelColumns
from dkde.common.protocol import wire
from dkde.common.storage import read_file

# Models held open, and the size of their files. The latest stays whatever its size.
OPEN_MODELS = 16
OPEN_BYTES = 2**28

# A file's size, inode and time, which show a change.
Stamp = tuple[int, int, int]


@dataclass
class OpenModel:
    """A model in memory."""

    fitted: FittedModel
    columns: bytes  # the encoded `ModelColumns`, which each query must match
    stamp: Stamp
    used: int = 0  # higher for a later use


class OpenModels:
    """A cache of models, by name. Threads may share one."""

    def __init__(self) -> None:
        self._open: dict[str, OpenModel] = {}
        self._uses = 0
        self._opening = threading.Lock()

    def get(self, name: str, path: str, stamp: Stamp) -> OpenModel:
        """The model in the file at `path`, which is read again if its `stamp` has changed."""
        model = self._open.get(name)
        if model is None or model.stamp != stamp:
            model = self._load(name, Path(path), stamp)
        model.used = self._uses = self._uses + 1
        return model

    def forget(self, name: str) -> None:
        """Let go of a model. Whoever holds it keeps it."""
        with self._opening:
            self._open.pop(name, None)

    def _load(self, name: str, path: Path, stamp: Stamp) -> OpenModel:
        with self._opening:
            model = self._open.get(name)
            if model is None or model.stamp != stamp:
                fitted = file.loads(read_file(path), f"model {name}")
                columns = wire.encode(ModelColumns(fitted.metadata.columns, fitted.metadata.kinds))
                self._open.pop(name, None)
                self._make_room(stamp[0])
                model = self._open[name] = OpenModel(fitted, columns, stamp)
            return model

    def _make_room(self, size: int) -> None:
        for name in sorted(self._open, key=lambda name: self._open[name].used):
            held = sum(model.stamp[0] for model in self._open.values())
            if len(self._open) < OPEN_MODELS and held + size <= OPEN_BYTES:
                return
            del self._open[name]
