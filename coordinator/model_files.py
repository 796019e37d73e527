"""Reading stored models, so that a damaged one never passes for sound."""

import io
import os
from pathlib import Path

from dkde.common.errors import FormatError, NotFoundError, StorageError
from dkde.common.models import file
from dkde.common.models.file import verify
from dkde.common.models.metadata import ModelMetadata
from dkde.common.storage import read_file
from dkde.coordinator.open_models import Stamp


def stamp_of(path: str | Path, name: str) -> Stamp:
    """What shows a change to the file of model `name`."""
    try:
        found = os.stat(path)  # noqa: PTH116  (a Path costs more than the query)
    except FileNotFoundError:
        raise NotFoundError(f"no model is named {name}") from None
    except OSError as error:
        raise StorageError(f"cannot open model {name}: {error.strerror}") from None
    # Unlike the time of modification, that of the last change cannot be set back.
    return found.st_size, found.st_ino, max(found.st_mtime_ns, found.st_ctime_ns)


class CheckedFiles:
    """Remembers which files have the right checksums, so that a listing need not read them all."""

    def __init__(self) -> None:
        self._sound: dict[Path, Stamp] = {}

    def metadata(self, path: Path, name: str) -> ModelMetadata:
        """A model's metadata. Its points are read only if the file has changed since a check."""
        if self._sound.get(path) == stamp_of(path, name):
            return file.read_metadata(path)
        return self.check(path, name)

    def content(self, path: Path, name: str) -> tuple[bytes, ModelMetadata]:
        """A model's file, checked now, and its metadata."""
        content = read_file(path)
        try:
            return content, verify(io.BytesIO(content), f"model {name}")
        except FormatError:
            self.forget(path)
            raise

    def check(self, path: Path, name: str) -> ModelMetadata:
        """Read the whole file. Raises `FormatError` if it is damaged."""
        stamp = stamp_of(path, name)
        try:
            with path.open("rb") as stream:
                metadata = verify(stream, f"model {name}")
        except FormatError:
            self.forget(path)
            raise
        except OSError as error:
            self.forget(path)
            raise StorageError(f"cannot read model {name}: {error.strerror}") from None
        self._sound[path] = stamp
        return metadata

    def forget(self, path: Path) -> None:
        """Take a file for unchecked."""
        self._sound.pop(path, None)
