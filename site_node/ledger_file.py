"""How a private site's ledger is kept on disk.

SQLite writes a debit and its answer together or not at all, whoever else is writing. It does not
notice damage, so each debit holds a hash of its answer, and a seal holds a hash of all the debits.
Nor can a ledger know that it is an old copy, so a witness beside it, which no backup holds, repeats
what has been spent.
"""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NamedTuple, cast

from dkde.common.errors import StorageError
from dkde.common.privacy.counts import check_epsilon
from dkde.common.storage import read_file, write_atomically

LEDGER_FILE = "ledger.sqlite"
WITNESS_FILE = "spent.txt"
# The question of a debit that stands for those which a restored ledger lacked.
LOST = b"lost"
# Format 1 has the one table `spent`, and SQLite's user version 0.
_FORMAT = 2
_DEBITS = """CREATE TABLE debits (
    number INTEGER PRIMARY KEY,
    question BLOB NOT NULL,
    epsilon TEXT NOT NULL,
    rho REAL NOT NULL,
    analyst TEXT NOT NULL,
    time TEXT NOT NULL,
    unit TEXT NOT NULL,
    received INTEGER NOT NULL,
    digest BLOB NOT NULL
)"""
_ANSWERS = "CREATE TABLE answers (number INTEGER PRIMARY KEY, answer BLOB NOT NULL)"
_SEAL = "CREATE TABLE seal (digest BLOB NOT NULL)"


class Debit(NamedTuple):
    """The ε that was spent on one answer."""

    number: int
    question: bytes
    epsilon: str
    rho: float
    analyst: str
    time: str
    unit: str  # empty for lost debits
    received: int  # 1 once a fit has had the answers of all its sites
    digest: bytes  # of the answer


@contextmanager
def transaction(path: Path, mode: str = "rw") -> Iterator[sqlite3.Connection]:
    """One transaction on a new connection. By default a missing file is an error."""
    with connection(path, mode) as database, database:
        # Unlike the default, this also waits for the journal's removal to reach the disk.
        database.execute("PRAGMA synchronous = EXTRA")
        database.execute("BEGIN IMMEDIATE")
        yield database


@contextmanager
def connection(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    """A connection to a ledger, whose errors become `StorageError`."""
    address = f"{path.absolute().as_uri()}?mode={mode}"
    try:
        with closing(sqlite3.connect(address, timeout=30, uri=True)) as database:
            yield database
    # A damaged file can also give text that is not UTF-8, or a vast length.
    except (sqlite3.Error, UnicodeDecodeError, MemoryError) as error:
        problem = "its ledger cannot be read or written, or is damaged, so nothing may leave"
        raise StorageError(problem, f"{path}: {error}") from None


def write_witness(ledger: Path, debits: Sequence[Debit]) -> None:
    """Record beside the ledger what its debits come to."""
    try:
        write_atomically(ledger.with_name(WITNESS_FILE), f"{total_spent(debits)}\n".encode())
    except StorageError as error:
        raise StorageError(
            "its ledger cannot be written, so nothing may leave", str(error)
        ) from None


def read_witness(ledger: Path) -> Decimal | None:
    """What the witness says has been spent. None if it is missing or damaged."""
    try:
        spent = Decimal(read_file(ledger.with_name(WITNESS_FILE)).decode(errors="replace"))
    except (StorageError, InvalidOperation):
        return None
    return spent if spent.is_finite() else None


def total_spent(debits: Sequence[Debit]) -> Decimal:
    """The ε of some debits, summed in decimal so that ten tenths make one."""
    return sum((Decimal(each.epsilon) for each in debits), Decimal(0))


def now() -> str:
    """The time of a new debit."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def prepare(database: sqlite3.Connection, new: bool) -> bool:
    """Check SQLite's structure. True if it made the tables of a new ledger or one of format 1."""
    _expect(database.execute("PRAGMA integrity_check").fetchall() == [("ok",)], "its structure")
    [(version,)] = database.execute("PRAGMA user_version")
    tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    if version == _FORMAT:
        return False
    _expect(version == 0 and (tables == [("spent",)] or (new and not tables)), "its format")
    for statement in (_DEBITS, _ANSWERS, _SEAL, f"PRAGMA user_version = {_FORMAT}"):
        database.execute(statement)
    if tables:
        _migrate(database)
    seal(database)
    return True


def _migrate(database: sqlite3.Connection) -> None:
    """Move the debits of format 1, whose fits count as finished."""
    spent = "SELECT question, epsilon, rho, analyst, time, answer FROM spent ORDER BY rowid"
    for question, epsilon, rho, analyst, time, answer in database.execute(spent).fetchall():
        try:
            check_epsilon(float(epsilon))
            bought = datetime.fromisoformat(time).replace(tzinfo=UTC).isoformat()
            is_valid = 0 < rho < float(epsilon) and isinstance(answer, bytes)
        except (TypeError, ValueError):
            is_valid = False
        _expect(is_valid, "a debit")
        add_debit(database, (question, epsilon, rho, analyst, bought, "row", 1), answer)
    database.execute("DROP TABLE spent")


def add_debit(database: sqlite3.Connection, fields: tuple[object, ...], answer: bytes) -> None:
    """Add a debit and its answer. The ledger must then be sealed."""
    debit = (*fields, hashlib.sha256(answer).digest())
    added = database.execute("INSERT INTO debits VALUES (NULL,?,?,?,?,?,?,?,?)", debit)
    database.execute("INSERT INTO answers VALUES (?,?)", (added.lastrowid, answer))


def checked_debits(database: sqlite3.Connection) -> list[Debit]:
    """Every debit, in order, checked against the seal."""
    rows, digest = _read_debits(database)
    _expect(database.execute("SELECT digest FROM seal").fetchall() == [(digest,)], "its seal")
    return [Debit(*row) for row in rows]


def checked_answer(database: sqlite3.Connection, debit: Debit) -> bytes:
    """A debit's answer, checked against its hash."""
    found = database.execute("SELECT answer FROM answers WHERE number = ?", (debit.number,))
    (answer,) = found.fetchone() or (None,)
    is_whole = isinstance(answer, bytes) and hashlib.sha256(answer).digest() == debit.digest
    _expect(is_whole, f"the answer of {debit.time}")
    return cast(bytes, answer)


def seal(database: sqlite3.Connection) -> None:
    """Record the hash of all the debits."""
    database.execute("DELETE FROM seal")
    database.execute("INSERT INTO seal VALUES (?)", (_read_debits(database)[1],))


def _read_debits(database: sqlite3.Connection) -> tuple[list[tuple[Any, ...]], bytes]:
    rows = database.execute(f"SELECT {', '.join(Debit._fields)} FROM debits").fetchall()
    return rows, hashlib.sha256(ascii(rows).encode()).digest()


def _expect(condition: bool, part: str) -> None:
    if not condition:
        raise sqlite3.DatabaseError(f"the check of {part} failed")
