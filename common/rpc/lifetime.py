"""The life of a server's process: it holds its state folder, reloads and stops."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dkde.common.errors import Error, StorageError
from dkde.common.rpc.logs import log, logger
from dkde.common.storage import make_folder

LOCK_FILE = "server.lock"


class Lifetime:
    """Made before a server starts, so that a SIGHUP meanwhile is neither fatal nor lost."""

    def __init__(self) -> None:
        self._hung_up = False
        if hasattr(signal, "SIGHUP"):  # Windows has none.
            signal.signal(signal.SIGHUP, self._hang_up)

    def serve(
        self, stop: Callable[[], None], reload: Callable[[], None], **announcement: object
    ) -> None:
        """`reload` at each SIGHUP, and `stop` at SIGTERM or Ctrl-C. A second of those kills."""
        signals, received = (signal.SIGTERM, signal.SIGINT), threading.Event()
        for number in signals:
            signal.signal(number, lambda *_: received.set())
        log("serving", **announcement)
        # A signal that lands on another thread does not interrupt the wait.
        while not received.wait(0.25):
            if self._hung_up:
                self._hung_up = False
                _log_outcome(reload)
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        log("stopping")
        stop()
        log("stopped")

    def _hang_up(self, *_: object) -> None:
        self._hung_up = True


@contextmanager
def holding(state: Path) -> Iterator[None]:
    """Keep other servers out of a state folder. The system lets go if the process is killed."""
    lock = FileLock(make_folder(state) / LOCK_FILE)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        raise Error(f"another server is using {state}; stop it, or give another --state") from None
    except OSError as error:
        raise StorageError(f"cannot lock {state}: {error.strerror}") from None
    with held:
        yield


def _log_outcome(reload: Callable[[], None]) -> None:
    try:
        reload()
    except Exception as error:  # No file, however bad, may stop the server.
        is_ours = isinstance(error, Error)
        logger.error("not reloaded", exc_info=not is_ours, extra={"fields": {"error": str(error)}})
    else:
        log("reloaded")
