"""A table or a query of PostgreSQL, streamed by ADBC in read-only transactions.

The SQL names columns as the database itself does, so no text of a request enters it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dkde.common.errors import DataError, UnreachableError
from dkde.common.extras import import_extra
from dkde.common.tables.reading.arrow import from_arrow
from dkde.common.tables.reading.column import Use
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.sources.parts import choose, is_query, quoted, subquery
from dkde.common.tables.sources.source import Scan, Source, Table, Transaction
from dkde.common.watchdog import waiting

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Connection, Cursor

dbapi = import_extra("adbc_driver_postgresql.dbapi", "postgresql", "reading from PostgreSQL")
# What the driver raises, and what Arrow makes of its errors in a stream.
_FAILURES = (dbapi.Error, pa.ArrowException, OSError)

# With these, a server that has vanished is noticed within a minute. The URL's own settings win.
_CONNECTION_DEFAULTS = (
    "fallback_application_name=dkde&connect_timeout=10&tcp_user_timeout=60000"
    "&keepalives_idle=30&keepalives_interval=10&keepalives_count=3"
)
# The first three give a table's rows in the same order in every pass. A database in SQL_ASCII has
# no known encoding, and asking it for UTF-8 would fail at the first cell that is not.
_SETTINGS = """
SELECT set_config('synchronize_seqscans', 'off', true),
       set_config('max_parallel_workers_per_gather', '0', true),
       set_config('enable_indexonlyscan', 'off', true),
       set_config('lock_timeout', '60s', true),
       set_config('idle_in_transaction_session_timeout', '0', true),
       set_config('client_encoding', CASE getdatabaseencoding()
                  WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END, true)
"""
_TABLES = """
SELECT CASE WHEN pg_table_is_visible(c.oid) THEN relname::text END, nspname || '.' || relname,
       c.oid::regclass::text, relispartition
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'
ORDER BY 2
"""

# How each type is selected. Any other, such as an enum, comes as text. None of these can fail for
# one row: a time that is infinite, or too far off for Arrow, is missing.
_IN_CALENDAR = "CASE WHEN {0} >= '0001-01-01' AND {0} < '10000-01-02' THEN {0} END"
_SELECTED = {
    **dict.fromkeys(("bool", "int2", "int4", "int8", "float4", "float8", "numeric", "time"), "{0}"),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), _IN_CALENDAR),
    "money": "{0}::numeric",
    "timetz": "({0} AT TIME ZONE 'UTC')::time",
    "interval": "CASE WHEN abs(date_part('epoch', {0})) < 9e12 "
    "THEN (date_part('epoch', {0}) * 1e6)::int8 END",
}


@dataclass(frozen=True)
class Postgres(Source):
    """The table or query `part` of the database at `url`. Each read has its own connection."""

    url: str
    part: str | None
    snapshot_id: str | None = None

    def tables(self, header_line: int | None) -> list[Table]:
        return [PostgresTable(self)]

    def snapshot(self) -> Source:
        with ExitStack() as stack:
            # This transaction reads no table, so it holds no lock that others would wait for.
            cursor = stack.enter_context(self.transaction())
            ((name,),) = _rows(cursor, "SELECT pg_export_snapshot()")
            table = PostgresTable(replace(self, snapshot_id=name))
            return Transaction(table, stack.pop_all().close)

    @contextmanager
    def transaction(self) -> Iterator["Cursor"]:
        """A cursor in a read-only transaction, on a new connection.

        A failure that a row could have caused is a `DataError`, and any other `UnreachableError`.
        """
        with self._connection() as connection:
            cursor = connection.cursor()
            cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            if self.snapshot_id:
                cursor.execute(f"SET TRANSACTION SNAPSHOT '{self.snapshot_id}'")
            _rows(cursor, _SETTINGS)
            try:
                yield cursor
            except _FAILURES as error:
                # This fails in turn if the connection was at fault.
                cursor.execute("ROLLBACK")
                raise DataError("the database's query failed", self._detail(error)) from None

    @contextmanager
    def _connection(self) -> Iterator["Connection"]:
        address, _, settings = self.url.partition("?")
        try:
            url = f"{address}?{_CONNECTION_DEFAULTS}&{settings}"
            with waiting():
                connection = dbapi.connect(url, autocommit=True)
        except dbapi.Error as error:
            raise UnreachableError("cannot connect to the database", self._detail(error)) from None
        try:
            yield connection
        except _FAILURES as error:
            detail = self._detail(error.__context__ or error)
            raise UnreachableError("the connection to the database was lost", detail) from None
        finally:
            with suppress(dbapi.Error):
                connection.close()

    def _detail(self, error: BaseException) -> str:
        """The server's words, which may quote a cell."""
        return f"{self.url}: {' '.join(str(error).partition('Query was:')[0].split())}"


class PostgresTable(Table):
    """The rows of a table or a query. Opening it reads only the columns' names and types."""

    def __init__(self, database: Postgres) -> None:
        self._database, self.place = database, database.url
        with database.transaction() as cursor:
            self._from = f"FROM {self._relation(cursor)} AS t"
            with waiting():
                cursor.execute(f"SELECT * {self._from} LIMIT 0")
                self.names = cursor.fetch_arrow_table().column_names
            self._types = self._column_types(cursor)

    def count_rows(self, skip_empty: bool) -> int:
        with self._database.transaction() as cursor:
            return _rows(cursor, f"SELECT count(*) {self._from}")[0][0]

    def scan(self, scan: Scan) -> Iterator[RawRows]:
        selected = ", ".join(
            _SELECTED.get(self._types[at], "{0}::text").format(quoted(self.names[at]))
            for at in scan.positions
        )
        start = 0
        with self._database.transaction() as cursor:
            for batch in _batches(cursor, f"SELECT {selected} {self._from}"):
                columns = {
                    name: from_arrow(name, _converted(batch[number], self._types[at], use))
                    for number, (name, (at, use)) in enumerate(scan.columns.items())
                }
                yield RawRows(columns, range(start, start + len(batch)), self.row_place)
                start += len(batch)

    def _relation(self, cursor: "Cursor") -> str:
        """The SQL for the table or query."""
        part = self._database.part
        if part and is_query(part):
            return subquery(part)
        tables = {}
        for short, full, sql, is_partition in _rows(cursor, _TABLES):
            is_qualified = part is not None and full.casefold() == part.casefold()
            if part is not None or not is_partition:
                tables[full if is_qualified or short is None else short] = sql
        return tables[choose("table", part, list(tables), self.place)]

    def _column_types(self, cursor: "Cursor") -> list[str]:
        # A query may give two columns one name.
        aliases = [f"c{position}" for position in range(len(self.names))]
        # The join makes one row of nulls, and coalesce turns a domain into its base type.
        types = ", ".join(f"pg_typeof(coalesce({alias}, NULL))" for alias in aliases)
        query = f"""
            SELECT typname::text
            FROM (SELECT) AS one
                 LEFT JOIN (SELECT * {self._from} LIMIT 0) AS nulls({", ".join(aliases)}) ON true,
                 unnest(ARRAY[{types}]) WITH ORDINALITY AS columns(type, number)
                 JOIN pg_type ON pg_type.oid = type
            ORDER BY number
        """
        return [name for (name,) in _rows(cursor, query)]


def _rows(cursor: "Cursor", query: str) -> list[Any]:
    with waiting():
        cursor.execute(query)
        return cursor.fetchall()


def _batches(cursor: "Cursor", query: str) -> Iterator[pa.RecordBatch]:
    with waiting():
        cursor.execute(query)
        stream = cursor.fetch_record_batch()
    while True:
        with waiting():
            batch = next(stream, None)
        if batch is None:
            return
        yield batch


def _converted(array: pa.Array, held: str, use: Use) -> pa.Array:
    """A column of the driver's, as one of Arrow's plain types."""
    if held in ("numeric", "money"):
        # These come as their digits, which a label keeps, since a float may not tell codes apart.
        digits = array.storage if isinstance(array, pa.ExtensionArray) else array
        return digits if use == "text" else digits.cast(pa.float64())
    return array.cast(pa.duration("us")) if held == "interval" else array
