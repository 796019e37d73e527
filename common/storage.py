"""Making folders, reading files, and writing them so that a crash or a full disk loses nothing."""

import os
import secrets
import sys
from pathlib import Path

from dkde.common.errors import StorageError


def read_file(path: Path) -> bytes:
    """The file's content. Raises `StorageError` if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Leave at `path` either all of `content` or what was there before."""
    draft = path.parent / f".{secrets.token_hex(8)}.partial"
    try:
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            # Windows renames and removes only files that are closed.
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        sync_folder(path.parent)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from error


def sync_folder(folder: Path) -> None:
    """Make the folder's new and changed names survive a crash. Windows cannot open a folder."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path) -> Path:
    """Make `folder`, for its owner alone, unless it exists."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"cannot make the folder {folder}: {error.strerror}") from None
    return folder
