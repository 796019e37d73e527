"""Tables and queries of SQLite, in which each cell has its own type."""

import sqlite3

import numpy as np
import pytest

import dkde
from dkde.common.protocol.selection import Selection
from dkde.common.tables.locations import open_source
from dkde.common.tables.source_shard import SourceShard
from dkde.common.tables.sources import sqlite
from support.reading import DATES, assert_column, days, labels, private_values, values


def create(path, cells, script=""):
    """A table `visits`, whose column `x` holds the cells as they are."""
    connection = sqlite3.connect(path, isolation_level=None, timeout=0)
    connection.execute("PRAGMA synchronous = off")
    connection.execute("CREATE TABLE visits (x, n)")
    connection.executemany("INSERT INTO visits VALUES (?, ?)", zip(cells, range(99), strict=False))
    connection.executescript(script)
    return connection


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 3)
    return tmp_path / "a?b%20.db"


def test_cells_of_any_type_have_their_exact_values(path):
    create(path, [1, 2, None, 0.1 + 0.2, "4.5", "NA", 1e-300, 1.234, " 7 "])
    assert_column(path, "x", [1, 2, None, 0.1 + 0.2, 4.5, None, 1e-300, 1.234, 7])


def test_dates_are_text(path):
    create(path, ["2024-02-29 06:00:00", None])
    assert_column(path, "x", [days("2024-02-29 06:00"), None], "timestamp", DATES)


def test_labels_do_not_depend_on_a_cells_type(path):
    create(path, [1, 1.0, "1", "007", 2**53 + 1, 1.234, None])
    expected = ["1", "1", "1", "007", "9007199254740993", "1.234", None]
    assert labels(path, "x", "n") == labels(path, "x", "n", lenient=True) == expected


@pytest.mark.parametrize("stray", ["'lots'", "x'00ff'", "CAST(x'ff' AS text)", "'2024-01-01'"])
def test_a_stray_cell_is_an_error_or_at_a_private_site_changes_no_other(path, stray):
    create(path, [1.234, 2, 3, 4], f"INSERT INTO visits VALUES ({stray}, 9)")
    with pytest.raises(dkde.DataError) as raised:
        values(path, "x")
    assert "row 5" in raised.value.detail
    found = private_values(path, "x", x="decimal-comma")
    np.testing.assert_array_equal(found, [1.234, 2, 3, 4, np.nan])


def test_several_tables_need_a_choice(path):
    create(path, [3, 1, 2], 'CREATE VIEW "my ""view" AS SELECT x + 1 AS "x""; --" FROM visits')
    with pytest.raises(dkde.DataError, match=r"several tables; add #NAME.*'visits'"):
        dkde.fit(path, "x")
    assert values(f'{path}#My "View', 'x"; --')[0].tolist() == [4, 2, 3]
    assert values(f"{path}#SELECT -x AS y FROM visits WHERE n > 0;", "y")[0].tolist() == [-1, -2]


def test_an_index_does_not_reorder_the_rows(path):
    create(path, [3, 1, 2], "ALTER TABLE visits ADD note text; CREATE INDEX by_x ON visits (x)")
    assert values(path, "x")[0].tolist() == [3, 1, 2]


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_snapshot_keeps_its_rows_and_blocks_no_writer(path, journal):
    writer = create(path, [1, 2], f"PRAGMA journal_mode = {journal}")
    snapshot = open_source([str(path)]).snapshot()
    writer.executescript("UPDATE visits SET x = 5; INSERT INTO visits VALUES (6, 6)")
    (batch,) = SourceShard(snapshot).read(Selection(("x",)))
    assert batch.values[:, 0].tolist() == [1, 2]
    assert values(path, "x")[0].tolist() == [5, 5, 6]
    snapshot.close()


def test_what_is_not_one_database_is_refused(path):
    create(path, [1, 2])
    with pytest.raises(dkde.DataError, match="name it on its own"):
        dkde.fit(path.parent, "x")
    with pytest.raises(dkde.OptionError, match="only data"):
        SourceShard([str(path), "more.csv"])
    path.with_name("text.db").write_text("x\n1\n" * 100)
    with pytest.raises(dkde.DataError, match="not a database"):
        dkde.fit(path.with_name("text.db"), "x")
