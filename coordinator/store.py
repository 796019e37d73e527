"""The coordinator's models, their owners and their earlier versions.

The model `heart` is `models/heart.dkde`. Its third version, once replaced, is `heart@3.dkde` in the
folder `earlier` beside `models`. The owner and the version's number are in the file, so that one
rename changes them all.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from dkde.common import memory
from dkde.common.errors import (
    BusyError,
    Error,
    ExistsError,
    NotFoundError,
    OptionError,
    RefusedError,
    StorageError,
)
from dkde.common.models import file
from dkde.common.models.metadata import ModelMetadata
from dkde.common.models.requests import EARLIER_VERSIONS, Listing, split_version
from dkde.common.rpc.logs import logger
from dkde.common.storage import make_folder, read_file, write_atomically
from dkde.coordinator.caller import Caller
from dkde.coordinator.model_files import CheckedFiles, stamp_of
from dkde.coordinator.open_models import OpenModel, OpenModels, Stamp

T = TypeVar("T")

_NAME = re.compile(r"\w[\w.-]{0,59}")


@dataclass(frozen=True)
class Claim:
    """What a fit is to record in the model that it stores."""

    owner: str | None
    model_version: int


class Store:
    """A folder of models. Threads may share one. What reads a model also takes `NAME@VERSION`."""

    def __init__(self, folder: Path, open_models: OpenModels, keep: int = EARLIER_VERSIONS) -> None:
        self._folder, self._earlier = make_folder(folder), make_folder(folder.with_name("earlier"))
        self._open_models, self._keep = open_models, keep
        self._checked = CheckedFiles()
        self._claims: set[str] = set()
        self._claiming = threading.Lock()
        self._changing = threading.Lock()
        for draft in self._files(".*.partial"):  # left by a crash
            draft.unlink(missing_ok=True)

    @contextmanager
    def claim(self, name: str, replace: bool, caller: Caller) -> Iterator[Claim]:
        """Keep a name for one fit, so that a clash shows before the work and not after it."""
        path = Path(self._path(name))
        with self._claiming:
            if not replace and (name in self._claims or path.exists()):
                raise ExistsError(f"a model named {name} exists; use --replace or another name")
            if name in self._claims:
                raise BusyError(f"busy with another fit of {name}; try again later")
            self._claims.add(name)
        try:
            with self._changing:
                owner = caller.as_owner
                if path.exists():
                    owner = self._require_owner(name, caller, "replace")
                claim = Claim(owner, max(self._versions(name), default=0) + 1)
            yield claim
        finally:
            self._claims.remove(name)

    def save(self, name: str, content: bytes) -> None:
        """Store a model's file. Any that it replaces becomes an earlier version."""
        path = Path(self._path(name))
        with self._changing:
            with self._keeping_copy(name) if self._keep and path.exists() else nullcontext():
                write_atomically(path, content)
            self._open_models.forget(name)
            for version in sorted(self._earlier_versions(name), reverse=True)[self._keep :]:
                with suppress(StorageError):  # The fit is stored, and the next one tries again.
                    self._delete(self._earlier_path(name, version))

    @contextmanager
    def removing(self, name: str, caller: Caller) -> Iterator[None]:
        """Delete a model with all its versions, or one earlier version, after the block.

        The block runs only if there is such a model, and the caller may remove it.
        """
        model, version = split_version(name)
        with self._changing:
            path = Path(self._locate(name)[0])
            self._require_owner(model, caller, "remove")
            if version and version == self._current_version(model):
                raise OptionError(f"{name} is the current version; replace it, or remove {model}")
            yield
            # The current version goes last, so that a crash leaves a model that can be removed.
            for earlier in [] if version else self._earlier_versions(model):
                self._delete(self._earlier_path(model, earlier))
            self._delete(path)

    def content(self, name: str) -> tuple[bytes, ModelMetadata]:
        """A model's file, and its metadata."""

        def read(path: str, stamp: Stamp) -> tuple[bytes, ModelMetadata]:
            with memory.reserved(stamp[0], f"send model {name}"):
                return self._checked.content(Path(path), name)

        return self._read(name, read)

    def metadata(self, name: str) -> ModelMetadata:
        """A model's metadata."""
        return self._read(name, lambda path, _: self._checked.metadata(Path(path), name))

    def open(self, name: str) -> OpenModel:
        """The model as its file is now. Whoever holds it keeps it through a refit."""
        return self._read(name, lambda path, stamp: self._open_models.get(name, path, stamp))

    def listing(self) -> Listing:
        """Every model's metadata, and why any cannot be read."""
        return self._list(path.stem for path in self._folder.glob(f"*{file.SUFFIX}"))

    def versions(self, name: str) -> Listing:
        """The same for each version of one model, as `NAME@VERSION`."""
        stamp_of(self._path(name), name)
        return self._list(f"{name}@{version}" for version in self._versions(name))

    def scrub(self) -> None:
        """Read every file, and log the damaged ones. A disk can change a file and leave no sign."""
        for path in self._files(f"*{file.SUFFIX}"):
            try:
                self._checked.check(path, path.stem)
            except Error as error:
                if path.exists():
                    logger.error("damaged model", extra={"fields": {"error": str(error)}})

    @contextmanager
    def _keeping_copy(self, name: str) -> Iterator[None]:
        """Copy the current version before the block replaces it. A crash leaves a spare copy."""
        path, copy = Path(self._path(name)), self._earlier_path(name, self._current_version(name))
        stamp = stamp_of(path, name)
        # A fit that is finished, and perhaps paid for, is not refused for want of memory.
        with memory.in_turn(stamp[0]):
            write_atomically(copy, read_file(path))
        try:
            yield
        finally:
            if stamp_of(path, name) == stamp:
                self._delete(copy)

    def _files(self, pattern: str) -> list[Path]:
        return [*self._folder.glob(pattern), *self._earlier.glob(pattern)]

    def _list(self, names: Iterable[str]) -> Listing:
        records, problems = {}, {}
        for name in names:
            try:
                records[name] = self.metadata(name)
            except NotFoundError:
                continue
            except Error as error:
                problems[name] = str(error)
        return Listing(records, problems)

    def _read(self, name: str, read: Callable[[str, Stamp], T]) -> T:
        """Read a model's file, and again if it was replaced or removed meanwhile."""
        while True:
            place = self._locate(name)
            try:
                result = read(*place)
            except Error:
                if self._locate(name) == place:
                    raise
                continue
            # Either the old or the new file will do, unless the name asks for one version.
            if "@" not in name or self._locate(name) == place:
                return result

    def _locate(self, name: str) -> tuple[str, Stamp]:
        model, version = split_version(name)
        path = self._path(model)
        stamp = stamp_of(path, model)
        if version is None or version == self._current_version(model):
            return path, stamp
        try:
            path = str(self._earlier_path(model, version))
            return path, stamp_of(path, name)
        except NotFoundError:
            kept = ", ".join(map(str, self._versions(model)))
            raise NotFoundError(f"model {model} has no version {version}, only {kept}") from None

    def _require_owner(self, name: str, caller: Caller, verb: str) -> str | None:
        """Refuse a caller who may not change a model, and return its owner."""
        earlier = sorted(self._earlier_versions(name), reverse=True)
        # Every version has the same owner, so any will tell if the current one is damaged.
        for path in (Path(self._path(name)), *(self._earlier_path(name, v) for v in earlier)):
            try:
                owner = file.read_metadata(path).owner
            except Error:
                continue
            if not caller.may_change(owner):
                raise RefusedError(f"only {owner} or the coordinator's operator may {verb} {name}")
            return owner
        if not caller.is_operator:
            raise RefusedError(
                f"the owner of {name} cannot be read, "
                f"so only the coordinator's operator may {verb} it"
            )
        return caller.as_owner

    def _versions(self, name: str) -> list[int]:
        current = [self._current_version(name)] if Path(self._path(name)).exists() else []
        return sorted({*current, *self._earlier_versions(name)})

    def _current_version(self, name: str) -> int:
        """A file of 0.1.0 has no number, nor has a damaged one. It follows the earlier versions."""
        with suppress(Error):
            if version := file.read_metadata(Path(self._path(name))).model_version:
                return version
        return max(self._earlier_versions(name), default=0) + 1

    def _earlier_versions(self, name: str) -> list[int]:
        found = (split_version(path.stem) for path in self._earlier.glob(f"{name}@*{file.SUFFIX}"))
        return [version for _, version in found if version]

    def _delete(self, path: Path) -> None:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(f"cannot remove model {path.stem}: {error.strerror}") from None
        self._open_models.forget(path.stem)
        self._checked.forget(path)

    def _earlier_path(self, name: str, version: int) -> Path:
        return self._earlier / f"{name}@{version}{file.SUFFIX}"

    def _path(self, name: str) -> str:
        if not _NAME.fullmatch(name) or name.endswith(file.SUFFIX):
            raise OptionError(
                f"{name[:80]!r} cannot name a model: use up to 60 letters, digits, '_', '-' and "
                f"'.', with neither '-' nor '.' first and no {file.SUFFIX} last"
            )
        return f"{self._folder}/{name}{file.SUFFIX}"
