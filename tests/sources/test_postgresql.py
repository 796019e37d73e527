"""Tables and queries of a real PostgreSQL server."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import dkde
from dkde.cli.main import dkde as command_line
from dkde.common import watchdog
from dkde.common.protocol.selection import Selection
from dkde.common.tables.locations import open_source, site_names
from dkde.common.tables.source_shard import SourceShard
from support.cluster import wait_until
from support.postgres import PASSWORD, programs, running_database
from support.reading import DATES, DURATIONS, assert_column, days, labels, values
from support.servers import Servers, assert_pools, rows_of

pytest.importorskip("adbc_driver_postgresql")
pytestmark = pytest.mark.skipif(not programs(), reason="PostgreSQL is not installed")

TYPES = """
CREATE TYPE mood AS ENUM ('sad', 'très bien');
CREATE DOMAIN dose AS numeric(6, 3) NOT NULL;
CREATE TABLE "All Types" (
    n numeric, dose dose, cost money, single real, big bigint, ok boolean, day date,
    seen timestamptz, clock time, zoned timetz, wait interval, mood mood, code char(5), id uuid,
    "x"" FROM t; --" int, place point, tags text[], doc jsonb, span int4range, raw bytea);
INSERT INTO "All Types" VALUES
    (123456789012345678901234.5, 1.234, 12.5, 0.5, 9007199254740993, true, '2024-02-29',
     '2024-01-01 00:30+02', '01:05', '03:00+02', '1 day 90 min', 'très bien', '007',
     'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1, '(1,2)', '{a,NULL}', '{}', '[1,2)', 'ab'),
    (-0.00001234, 100, -1, -2, 9007199254740992, false, 'infinity', '294276-01-01', '18:00',
     NULL, '170000000 years', 'sad', '7', NULL, 2, NULL, NULL, NULL, NULL, NULL);
INSERT INTO "All Types" (n, dose) VALUES ('NaN', 0);
"""


@pytest.fixture(scope="module")
def database():
    with running_database() as database, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGPASSWORD", PASSWORD)
        database.run(TYPES)
        yield database


def create(database, name):
    """A table with the rows of the site of that name."""
    rows = ", ".join(f"({x}, {y})" for x, y in zip(*rows_of(name).values(), strict=True))
    database.run(f"CREATE TABLE {name} (x float8, y float8); INSERT INTO {name} VALUES {rows}")
    return f"{database.url}#{name}"


def sessions(database):
    return int(database.run("SELECT count(*) FROM pg_stat_activity WHERE application_name='dkde'"))


@pytest.mark.parametrize(
    ("column", "expected", "kind", "span"),
    [
        ("n", [123456789012345678901234.5, -0.00001234, None], "number", (0, 1)),
        ("dose", [1.234, 100, 0], "number", (0, 1)),
        ("cost", [12.5, -1, None], "number", (0, 1)),
        ("ok", [1, 0, None], "number", (0, 1)),
        ('x" FROM t; --', [1, 2, None], "number", (0, 1)),
        ("day", [days("2024-02-29"), None, None], "date", DATES),
        ("seen", [days("2023-12-31 22:30"), None, None], "timestamp", DATES),
        ("zoned", [1 / 24, None, None], "time_of_day", DURATIONS),
        ("wait", [25.5 / 24, None, None], "duration", DURATIONS),
    ],
)
def test_each_type_has_its_value_and_no_row_causes_an_error(database, column, expected, kind, span):
    assert_column(f"{database.url}#All Types", column, expected, kind, span)


def test_a_numeric_beyond_a_float_is_no_error(database):
    found, _ = values(f"{database.url}#SELECT unnest('{{1e400,1e-400}}'::numeric[]) AS n", "n")
    assert found.tolist() == [np.inf, 0]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("mood", ["très bien", "sad", None]),
        ("code", ["007", "7", None]),
        ("big", ["9007199254740993", "9007199254740992", None]),
        ("id", ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", None, None]),
    ],
)
def test_labels(database, label, expected):
    assert labels(f"{database.url}#public.all types", label, "dose") == expected


def test_a_query_may_be_written_as_for_psql(database):
    query = 'with t as (select * from "All Types") select 2 * dose AS "Dose #2" from t -- mg\n;\n'
    assert values(f"{database.url}#{query}", "dose #2")[0].tolist() == [2.468, 200, 0]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT nextval('counter') AS x",
        'WITH gone AS (DELETE FROM "All Types" RETURNING 1) SELECT 1 AS x',
        'SELECT 1 AS x) AS t; COMMIT; DELETE FROM "All Types"; SELECT * FROM (SELECT 1',
    ],
)
def test_a_query_cannot_write(database, query):
    database.run("CREATE SEQUENCE IF NOT EXISTS counter")
    with pytest.raises(dkde.DataError, match="query failed"):
        values(f"{database.url}#{query}", "x")
    assert database.run('SELECT count(*), bool_or(is_called) FROM "All Types", counter') == "3|f"


def test_the_servers_words_stay_at_the_site(database):
    query = "SELECT (CASE WHEN i < 9999 THEN '' ELSE 'très' END || i)::int AS x"
    with pytest.raises(dkde.DataError) as raised:
        values(f"{database.url}#{query} FROM generate_series(1, 9999) AS i", "x")
    assert "très" in raised.value.detail
    assert "très" not in str(raised.value)


def test_a_snapshot_keeps_its_rows_and_blocks_no_one(database):
    live = open_source([create(database, "north")])
    snapshot = live.snapshot()

    def read(source):
        return next(SourceShard(source).read(Selection(("x",)))).values[:, 0].tolist()

    assert read(snapshot) == rows_of("north")["x"].tolist()
    database.run("""
        DELETE FROM north; INSERT INTO north VALUES (1, 1); VACUUM north;
        BEGIN; LOCK north NOWAIT; COMMIT
    """)
    assert read(snapshot) == rows_of("north")["x"].tolist()
    assert read(live) == [1]
    snapshot.close()
    wait_until(lambda: sessions(database) == 0)


def test_a_table_that_is_altered_during_a_fit_gives_no_other_column(database):
    snapshot = open_source([create(database, "west")]).snapshot()
    assert SourceShard(snapshot).columns() == ("x", "y")
    database.run("ALTER TABLE west DROP x, ADD secret float8 DEFAULT 7")
    (batch,) = SourceShard(snapshot).read(Selection(("y",)))
    assert batch.values[:, 0].tolist() == rows_of("west")["y"].tolist()
    snapshot.close()


def test_a_connection_that_is_lost_part_way_is_no_short_table(database):
    query = """SELECT i AS x, CASE WHEN i = 50000 THEN pg_terminate_backend(pg_backend_pid()) END
               FROM generate_series(1, 100000) AS i"""
    with pytest.raises(dkde.UnreachableError, match="connection to the database was lost"):
        values(f"{database.url}#{query}", "x")


def test_a_slow_query_is_not_taken_for_a_stalled_disk(database):
    sleepers = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with ThreadPoolExecutor() as pool:
        read = pool.submit(values, f"{database.url}#SELECT 1 AS x FROM pg_sleep(200)", "x")
        wait_until(lambda: database.run(f"SELECT pid {sleepers}"))
        waiting = len(watchdog._waiting)
        database.run(f"SELECT pg_cancel_backend(pid) {sleepers}")
    assert waiting == 1
    assert "query failed" in str(read.exception())


def test_a_wrong_password_or_table_is_named_but_not_shown(database, monkeypatch):
    with pytest.raises(dkde.DataError, match=r"no table has the name.*'All Types'"):
        dkde.fit(f"{database.url}#absent", "x")
    monkeypatch.setenv("PGPASSWORD", "wrong-horse")
    with pytest.raises(dkde.UnreachableError, match="password authentication failed") as raised:
        dkde.fit(f"{database.url}#absent", "x")
    assert "horse" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ada:horse@127.0.0.1/db#t",
        "postgresql://ada:1#/'horse@127.0.0.1/db",
        "postgres://127.0.0.1/db?sslmode=require&password=horse",
        "postgresql+psycopg2://ada:horse@127.0.0.1/db",
    ],
)
def test_a_password_in_a_url_is_refused_and_never_repeated(url, tmp_path):
    site = ["--release=rows", "--all-columns", "--insecure", "--name=a", "--listen=127.0.0.1:0"]
    site.append(f"--state={tmp_path}")
    for arguments, environment in [
        (["site", "serve", url, *site], {}),
        (["site", "serve", *site], {"DKDE_SITE_DATA": url}),
        (["describe", url, "--columns", "x"], {}),
        (["describe", url, "--columns", "x", "--coordinator", "127.0.0.1:1"], {}),
    ]:
        result = CliRunner().invoke(command_line, arguments, env=environment)
        assert result.exit_code == 2
        assert "PGPASSFILE" in result.output
        assert "horse" not in result.output
    with pytest.raises(dkde.OptionError, match="PGPASSFILE"):
        dkde.fit(url, "x")


@pytest.mark.parametrize(
    ("places", "names"),
    [
        (["postgresql://h:5432/east#t", "postgresql://h/west?sslmode=require"], ["east", "west"]),
        (["postgresql://h/db#east", "book.xlsx#west", "book.xlsx#far"], ["east", "west", "far"]),
        (["postgres://h:1/db#SELECT '@'", "postgres://h:1/db#SELECT 2"], ["db-1", "db-2"]),
    ],
)
def test_site_names(places, names):
    assert list(site_names(places)) == names


def test_without_the_extra_the_message_names_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "dkde.common.tables.sources.postgresql", raising=False)
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    with pytest.raises(dkde.Error, match="its extra `postgresql`"):
        dkde.fit("postgresql://127.0.0.1/db#t", "x")


class Meddler:
    """A level of release that does something to the database after each answer."""

    def __init__(self, database, script):
        self.database, self.script = database, script

    def __call__(self, level):
        self.level, self.name = level, level.name
        return self

    def ask(self, request, cancellation):
        reply = self.level.ask(request, cancellation)
        if self.script and hasattr(request.question, "selection"):
            self.database.run(self.script)
        return reply


def test_a_fit_sees_one_snapshot_and_the_next_survives_a_lost_connection(database, tmp_path):
    end_sessions = """
        SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name='dkde'
    """
    meddler = Meddler(database, end_sessions)
    with Servers(tmp_path) as servers:
        federation = servers.federation(
            servers.site("east", create(database, "east"), wrap=meddler)
        )
        with pytest.raises(
            dkde.UnreachableError, match=r"east.*connection to the database was lost"
        ):
            federation.fit("x", bandwidth="normal")

        meddler.script = "UPDATE east SET x = x + 1; INSERT INTO east VALUES (50, 50)"
        assert_pools(federation.fit("x", bandwidth="normal"), ["east"])
