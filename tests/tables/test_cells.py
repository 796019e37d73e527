"""What cells mean: dates, missing values, and the columns of frames."""

import math
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import dkde
from dkde.cli.main import dkde as command_line
from dkde.common.cells import read_cell
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables.opening import open_shard
from dkde.common.tables.reading.column import Typed, from_numpy
from dkde.common.tables.reading.conventions import Conventions
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.reading.reader import Reader
from dkde.common.tables.reading_check import check_date_order
from dkde.common.tables.source_shard import SourceShard

X = Selection(("x",))


def days(*fields):
    return (datetime(*fields) - datetime(1970, 1, 1)) / timedelta(days=1)


def column(shard, selection=X, **options):
    return np.concatenate([batch.values[:, 0] for batch in shard.read(selection, **options)])


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%m-%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d %B %Y",
        "%d-%b-%Y",
        "%b %d, %Y, %H:%M",
        "%d%b%Y:%H:%M:%S",
        "%Y/%m/%d %H:%M",
    ],
)
@pytest.mark.parametrize("many", [2, 10_000])
def test_dates_are_read_as_strptime_reads_them(monkeypatch, form, many):
    monkeypatch.setattr("dkde.common.tables.reading.reader._MANY_CELLS", many)
    cells = [f"{datetime(2024, 1, 2) + timedelta(hours=37 * k):{form}}" for k in range(300)]
    expected = [days(*datetime.strptime(cell, form).timetuple()[:6]) for cell in cells]
    assert_array_equal(column(open_shard({"x": cells})), expected)


@pytest.mark.parametrize("cell", ["4 May 2024", "4th may 2024", "May 4, 2024", "4. May 2024"])
def test_a_named_month_needs_no_order(cell):
    assert read_cell(cell, ".") == ("date", days(2024, 5, 4))


@pytest.mark.parametrize(("proof", "month", "day"), [("25/03/2024", 4, 3), ("03/25/2024", 3, 4)])
def test_any_cell_proves_the_order(tmp_path, proof, month, day):
    (tmp_path / "a.csv").write_text("x,n\n03/04/2024,1\n")
    (tmp_path / "b.csv").write_text(f"x,n\n2024-01-01,2\n99/99/9999,2\n{proof},2\n")
    shard, first = SourceShard([str(tmp_path)]), (Condition("n", "=", "1"),)
    for found in (
        column(shard, Selection(("x",), where=first)),
        column(shard.parts()[0]),
        column(SourceShard([str(tmp_path)], only=first)),
    ):
        assert found.tolist() == [days(2024, month, day)]


@pytest.mark.parametrize(
    ("cells", "order", "cause"),
    [
        (["03/04/2024", "05/05/2024"], None, "could be day/month.*date_order='dmy' or 'mdy'"),
        (["25/03/2024", "03/25/2024"], None, "mixes day/month and month/day"),
        (["25/03/2024"], "mdy", "not in the declared order"),
        (["25/03/2024", "31/02/2024"], None, "not valid"),
        (["25/03/45"], "dmy", "century"),
    ],
)
def test_a_date_in_doubt_is_refused(cells, order, cause):
    with pytest.raises(dkde.DataError, match=cause):
        dkde.describe({"x": cells}, date_order=order)


def test_at_a_private_site_only_the_operator_gives_the_order():
    cells = ["03/04/2024", "25/03/2024"]
    selection = Selection.parse(("x",), {"range": {"x": ("2024-01-01", "2025-01-01")}})
    for order, first in ((None, math.nan), ("dmy", days(2024, 4, 3))):
        shard = open_shard({"x": cells}, Conventions(date_order=order))
        assert_array_equal(column(shard, selection, lenient=True), [first, days(2024, 3, 25)])
    text = from_numpy("x", np.array(cells))
    check_date_order("x", text, Conventions(date_order="dmy"))
    for order, advice in ((None, "give --date-order dmy"), ("mdy", "correct --date-order")):
        with pytest.raises(dkde.DataError, match=advice):
            check_date_order("x", text, Conventions(date_order=order))


def test_missing_values_of_files_and_frames(tmp_path):
    frame = pd.DataFrame({"x": ["0", "1", ".a", "#NULL!", "3", "0.0", "lost"], "y": range(7)})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for source in (frame, tmp_path / "rows.csv"):
        for missing in (["x=0", "X=lost", "y=6"], {"x": [0, "lost"], "y": 6}):
            table = dkde.describe(source, missing=missing)
            assert (table["missing"].tolist(), table["mean"].tolist()) == ([5, 1], [2, 2.5])
        assert dkde.fit(source, "x", missing=["x=0", "x=lost"], bandwidth=1).report.rows == 2
        with pytest.raises(dkde.DataError, match="or give missing='COLUMN=VALUE'"):
            dkde.fit(source, "x")
        with pytest.raises(dkde.DataError, match="column"):
            dkde.fit(source, "y", missing="z=0")


@pytest.mark.parametrize("kind", ["number", "date"])
def test_cells_mean_the_same_in_bulk(monkeypatch, kind):
    dates = ["03/04/2024", "29.02.2024", "31/04/2024", "25/03-2024", "03/25/2024", "01/01/1900"]
    cells = (
        ["1.5", "1,5", "-9.0", "1_0", "<5", "é\ud800", "NA", "1e3"] if kind == "number" else dates
    )
    ends = (0, 1e4) if kind == "number" else ("1800-01-01", "2100-01-01")
    selection = Selection.parse(("x",), {"range": {"x": ends}})
    shard = open_shard({"x": cells}, Conventions({"x": ["-9", "1900-01-01"]}, "dmy"))
    monkeypatch.setattr(
        "dkde.common.tables.reading.censoring.spread", lambda batch, *_, **__: batch
    )
    one_by_one = column(shard, selection, lenient=True)
    monkeypatch.setattr("dkde.common.tables.reading.reader._MANY_CELLS", 2)
    assert_array_equal(column(shard, selection, lenient=True), one_by_one)
    assert np.isfinite(one_by_one).sum() == (4 if kind == "number" else 2)


def test_points_are_advised_only_of_options_that_they_have():
    model = dkde.fit({"x": [1.0, 2.0]}, bandwidth=1)
    with pytest.raises(dkde.DataError, match=r"correct the cell \("):
        model.pdf({"x": ["1", "lost"]})


def test_many_missing_rows_give_a_note():
    model = dkde.fit({"x": [*range(100), *[-9] * 900]}, missing="x=-9", bandwidth=1)
    assert any(note.startswith("900 of 1,000 rows miss a value") for note in model.report.notes)


def test_the_commands_take_the_options(tmp_path):
    rows, model = tmp_path / "rows.csv", tmp_path / "m.dkde"
    rows.write_text("seen,x,town\n01/02/2024,0,York\n01/04/2024,2,YORK\n01/06/2024,4,York\n")

    def run(*arguments):
        return CliRunner().invoke(command_line, list(map(str, arguments)))

    given = "--missing", "x=0", "--date-order", "dmy", "-p", "0", "--split-by", "town", "--by-site"
    table = run("describe", rows, *given).stdout.splitlines()
    assert [line.split(",")[:4] for line in table[3:]] == [
        ["seen", "York", "3", "0"],
        ["x", "York", "2", "1"],
    ]
    assert "2024-02-01" in table[1]

    dkde.fit(rows, "seen", date_order="dmy", bandwidth=9).save(model)
    assert "or give --date-order dmy or mdy" in run("query", model, "--points", rows).stderr
    assert "2024-01-06" in run("query", model, "--points", rows, "--date-order", "mdy").stdout


def test_columns_that_arrow_lacks():
    x = np.arange(1.0, 7)
    frame = pd.DataFrame({"x": pd.arrays.SparseArray([0, 0, 3, 0, np.nan, 6.0], fill_value=0)})
    frame["band"] = pd.cut(x, [0, 2, 5])
    table = dkde.describe(frame, "x", label="band")
    assert table["band"].tolist() == ["all", "(0, 2]", "(2, 5]"]
    assert table["mean"].tolist() == [1.8, 0, 1.5]

    wide = pl.DataFrame({"x": x, "id": pl.Series(range(6), dtype=pl.Int128)})
    assert dkde.describe(wide, "x")["mean"] == 3.5
    assert dkde.describe(wide, "id")["mean"] == 2.5


@pytest.mark.parametrize("condition", ["sex=Male", "sex=1", "sex<2"])
def test_codes_with_labels_are_numbers_and_names(condition):
    sex = Typed(np.array([1, 2, 9, 3]), labels={1: "male", 2: "female", 9: "refused"})
    rows = RawRows({"sex": sex.without(["Refused"])}, range(4), str)
    reader = Reader(Selection(("sex",), label="sex"), Conventions())
    assert reader.test(rows, Condition.parse(condition))[0].tolist() == [True, False, False, False]
    batch = reader.batch(rows)
    assert (batch.classes, batch.labels.tolist()) == (("male", "female", "3"), [0, 1, -1, 2])
