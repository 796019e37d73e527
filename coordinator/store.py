"""The coordinator's models: a file for each."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dkde.common.errors import (
    BusyError,
    Error,
    ExistsError,
    NotFoundError,
    OptionError,
    StorageError,
)
from dkde.common.models import file
from dkde.common.models.metadata import ModelMetadata
from dkde.common.models.requests import Listing
from dkde.common.storage import make_folder, read_file, write_atomically
from dkde.coordinator.open_models import OpenModel, OpenModels, Stamp

_NAME = re.compile(r"\w[\w.-]{0,59}")


class Store:
    """A folder of models. Threads may share one."""

    def __init__(self, folder: Path, open_models: OpenModels) -> None:
        self._folder = make_folder(folder)
        self._open_models = open_models
        self._claims: set[str] = set()
        self._claiming = threading.Lock()
        for draft in folder.glob(".*.partial"):  # left by a crash
            draft.unlink(missing_ok=True)

    @contextmanager
    def claim(self, name: str, replace: bool) -> Iterator[None]:
        """Keep a name for one fit, so that a clash shows before the work and not after it."""
        path = Path(self._path(name))
        with self._claiming:
            if not replace and (name in self._claims or path.exists()):
                raise ExistsError(f"a model named {name} exists; use --replace or another name")
            if name in self._claims:
                raise BusyError(f"busy with another fit of {name}; try again later")
            self._claims.add(name)
        try:
            yield
        finally:
            self._claims.remove(name)

    def save(self, name: str, content: bytes) -> None:
        """Store a model's file, in place of any of that name."""
        write_atomically(Path(self._path(name)), content)
        self._open_models.forget(name)

    def remove(self, name: str) -> None:
        """Delete a model."""
        try:
            self._existing(name).unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(f"cannot remove model {name}: {error.strerror}") from None
        self._open_models.forget(name)

    def content(self, name: str) -> bytes:
        """A model's file."""
        return read_file(self._existing(name))

    def metadata(self, name: str) -> ModelMetadata:
        """A model's metadata, read without its points."""
        return file.read_metadata(self._existing(name))

    def listing(self) -> Listing:
        """Every model's metadata, and why any cannot be read."""
        records, problems = {}, {}
        for path in self._folder.glob(f"*{file.SUFFIX}"):
            try:
                records[path.stem] = self.metadata(path.stem)
            except NotFoundError:
                continue
            except Error as error:
                problems[path.stem] = str(error)
        return Listing(records, problems)

    def open(self, name: str) -> OpenModel:
        """The model as its file is now. Whoever holds it keeps it through a refit."""
        return self._open_models.get(name, self._path(name), self._stamp(name))

    def _existing(self, name: str) -> Path:
        self._stamp(name)
        return Path(self._path(name))

    def _stamp(self, name: str) -> Stamp:
        try:
            found = os.stat(self._path(name))  # noqa: PTH116  (a Path costs more than the query)
        except FileNotFoundError:
            raise NotFoundError(f"no model is named {name}") from None
        except OSError as error:
            raise StorageError(f"cannot open model {name}: {error.strerror}") from None
        return found.st_size, found.st_ino, found.st_mtime_ns

    def _path(self, name: str) -> str:
        if not _NAME.fullmatch(name) or name.endswith(file.SUFFIX):
            raise OptionError(
                f"{name[:80]!r} cannot name a model: use up to 60 letters, digits, '_', '-' and "
                f"'.', with neither '-' nor '.' first and no {file.SUFFIX} last"
            )
        return f"{self._folder}/{name}{file.SUFFIX}"
