"""The snapshots that a site keeps, so that all rounds of a fit and its exact queries read one.

A request gives only a snapshot's name. What the snapshot holds never leaves the site.
"""

import hashlib
import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dkde.common.errors import RefusedError, StorageError
from dkde.common.tables.shard import Shard
from dkde.common.tables.sources.source import Source, StoredShard

log = logging.getLogger(__name__)

SNAPSHOTS_FILE = "snapshots.sqlite"
# Past this, those that were used least recently are forgotten.
MOST_BYTES = 2**26
# Of snapshots that hold a transaction open, in case their fits never say that they have ended.
MOST_OPEN, IDLE_SECONDS = 16, 600.0

_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS snapshots (
    key BLOB UNIQUE, saved BLOB, taken REAL, used REAL, rows INTEGER
);
CREATE INDEX IF NOT EXISTS by_use ON snapshots (used);
"""
_SIZE = """SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""


@dataclass
class _Open:
    """A snapshot that must be closed, once no one keeps or reads it."""

    snapshot: Source
    users: int = 1
    expiry: threading.Timer | None = None


class Snapshots:
    """Snapshots by name. They outlast a restart if they are kept in a `folder`.

    None is read once it is older than `lifetime` seconds.
    """

    def __init__(self, folder: Path | None = None, lifetime: float | None = None) -> None:
        self._path = folder / SNAPSHOTS_FILE if folder else None
        self._lifetime = lifetime
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._open: dict[bytes, _Open] = {}  # the least recently used first

    @contextmanager
    def read(self, shard: Shard, name: bytes, *, must_exist: bool = False) -> Iterator[Shard]:
        """The shard as it was when this name was first used.

        If it has changed by more than growing, it is given as it is now. The rows' fingerprint
        then shows whether the change matters.
        """
        if not (isinstance(shard, StoredShard) and name):
            yield shard
            return
        key = _key(shard.source, name)
        stored = self._look_up(key)
        if must_exist and not stored:
            raise _lost()
        with self._lock:
            if held := self._open.get(key):
                held.users += 1
        if held is None:
            saved = stored[0] if stored else None
            if must_exist and saved is None:
                raise _lost()
            held = _Open((saved and shard.source.restored(saved)) or shard.source.snapshot())
        try:
            if not stored:
                self._store(key, held.snapshot.saved())
            yield shard.reading_from(held.snapshot)
        except BaseException:
            self._drop(key)
            raise
        else:
            self._keep_open(key, held)
        finally:
            self._leave(held)

    def release(self, shard: Shard, name: bytes) -> None:
        """Close a snapshot whose fit has ended, if it holds anything open."""
        if isinstance(shard, StoredShard):
            self._drop(_key(shard.source, name))

    def rows_before(self, shard: Shard, name: bytes, rows: int) -> int:
        """Record how many rows a snapshot has, and give the number in the one before it, or 0."""
        if not (isinstance(shard, StoredShard) and name):
            return 0
        key = _key(shard.source, name)
        with self._database() as database:
            database.execute(
                "UPDATE snapshots SET rows = ? WHERE key = ? AND rows IS NULL", (rows, key)
            )
            found = database.execute(
                """SELECT rows FROM snapshots
                WHERE rows IS NOT NULL AND rowid < (SELECT rowid FROM snapshots WHERE key = ?)
                ORDER BY rowid DESC LIMIT 1""",
                (key,),
            ).fetchone()
        return found[0] if found else 0

    def _look_up(self, key: bytes) -> tuple[bytes | None] | None:
        with self._database() as database:
            if self._lifetime is not None:
                oldest = time.time() - self._lifetime
                database.execute("DELETE FROM snapshots WHERE taken < ?", (oldest,))
            database.execute("UPDATE snapshots SET used = ? WHERE key = ?", (time.time(), key))
            return database.execute("SELECT saved FROM snapshots WHERE key = ?", (key,)).fetchone()

    def _store(self, key: bytes, saved: bytes | None) -> None:
        with self._database() as database:
            while database.execute(_SIZE).fetchone()[0] > MOST_BYTES:
                oldest = "SELECT key FROM snapshots ORDER BY used LIMIT 1"
                if not database.execute(f"DELETE FROM snapshots WHERE key = ({oldest})").rowcount:
                    break
            row = key, saved, time.time(), time.time()
            database.execute("INSERT OR IGNORE INTO snapshots VALUES (?, ?, ?, ?, NULL)", row)

    def _keep_open(self, key: bytes, held: _Open) -> None:
        if not held.snapshot.must_close:
            return
        with self._lock:
            held.users += 1
            self._drop(key)
            self._open[key] = held
            held.expiry = threading.Timer(IDLE_SECONDS, self._drop, [key])
            held.expiry.daemon = True
            held.expiry.start()
            oldest = list(self._open)[:-MOST_OPEN]
        for each in oldest:
            self._drop(each)

    def _drop(self, key: bytes) -> None:
        with self._lock:
            held = self._open.pop(key, None)
        if held and held.expiry:
            held.expiry.cancel()
            self._leave(held)

    def _leave(self, held: _Open) -> None:
        with self._lock:
            held.users -= 1
            is_unused = not held.users
        if is_unused:
            held.snapshot.close()

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._connect()
                with self._connection:
                    yield self._connection
            except sqlite3.Error as error:
                # The file may have been damaged or deleted, so the next request opens it anew.
                if self._path and self._connection:
                    self._connection.close()
                    self._connection = None
                raise StorageError("it cannot record a snapshot of its shard", str(error)) from None

    def _connect(self) -> sqlite3.Connection:
        if self._path and _is_damaged(self._path):
            # Without it, only the exact queries of a shard that has grown fail.
            log.warning("%s is damaged, and is made anew", self._path)
            self._path.unlink()
        connection = sqlite3.connect(self._path or ":memory:", check_same_thread=False)
        connection.executescript(_SCHEMA)
        return connection


def holds_open(shard: Shard) -> bool:
    """Whether a snapshot's shard holds something open until it is released."""
    return isinstance(shard, StoredShard) and shard.source.must_close


def _is_damaged(path: Path) -> bool:
    with closing(sqlite3.connect(path)) as connection:
        try:
            return connection.execute("PRAGMA quick_check").fetchall() != [("ok",)]
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            return True


def _key(source: Source, name: bytes) -> bytes:
    """Of one size, whatever the name. A source is never given what another kind has saved."""
    return hashlib.sha256(type(source).__name__.encode() + name).digest()[:16]


def _lost() -> RefusedError:
    return RefusedError(
        "its snapshot for this fit has expired, or was lost in a restart; fit again"
    )
