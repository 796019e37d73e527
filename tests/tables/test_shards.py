import gzip
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from dkde.common.errors import DataError, LimitError
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables.opening import open_shard
from dkde.common.tables.reading.conventions import Conventions
from dkde.common.tables.source_shard import SourceShard

XY = Selection(("x", "y"))
CLEAN = b"x,y\n1.5,2\n1234.5,4\n"


def values(shard, selection=XY, **options):
    return np.concatenate([batch.values for batch in shard.read(selection, **options)])


def saved(folder, content, name="a.csv", **options):
    (folder / name).write_bytes(content)
    return SourceShard([str(folder / name)], **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN, mtime=0),
        b"x;y\n1,5;2\n1.234,5;4\n",
        b'x,y\n1.5,2\n"1,234.5",4\n',
        b"\xef\xbb\xbf Y \tX\r\n2\t1.5\r\n\r\n4\t1234.5\r\n",
        b"Visits, 2024\n\nx,y\n1.5,2\n  \n1234.5,4\n",
        b"Visits;;\nx;y;z\n1,5;2;a\n1234,5;4;b\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert_array_equal(values(saved(tmp_path, content, "a[1]'*.csv")), [[1.5, 2], [1234.5, 4]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"x,y\n" + b"1,2\n" * 5000 + b"secret,2\n", "text among its numbers"),
        (b"x,y\n1,2\n3,4,secret\n", "ragged"),
        (b"x,y\n1,2\n3\n", "ragged"),
        (b"x,y\n01/02/2024,2\n", "day/month"),
        (b"x\ty\n1,234\t2\n", "decimals or thousands"),
        (b"x;y\n1.234;2\n", "decimals or thousands"),
        (b"secret,1.5\nsecret,2.5\n", "no header"),
        (b"x,x,y\n1,2,3\n", "more than one column"),
        (b"x,secret\n1,2\n", "no column 'y'"),
        (b"n,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "totals"),
        (b"x,y,n\n1,2,a\n3,4,b\n4,6,Total\n", "totals"),
        ("x,y\n1,2\n".encode("utf-16"), "UTF-8"),
        (b"PK\x03\x04", "Excel"),
        (gzip.compress(CLEAN, mtime=0)[:-10], "cut off"),
        (b"PAR1abc", "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_cause_and_nothing_private(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause) as caught:
        values(saved(tmp_path, content))
    assert "secret" not in str(caught.value)
    assert "a.csv" not in str(caught.value)
    assert "a.csv" in caught.value.detail


def test_the_detail_has_the_line_and_cell(tmp_path):
    with pytest.raises(DataError) as caught:
        values(saved(tmp_path, b"Title\n\nx,y\n1,2\n\n3,oops\n"))
    assert caught.value.detail.endswith("line 6: 'oops'")


def test_a_late_cell_settles_the_decimal_mark(tmp_path):
    shard = saved(tmp_path, b"x\ty\n" + b"1,234\t2\n" * 500 + b"1,5\t2\n")
    assert_array_equal(values(shard)[:, 0], [1.234] * 500 + [1.5])


def test_lenient_reading_counts_bad_rows_as_missing(tmp_path, caplog):
    shard = saved(tmp_path, b"x,y\noops,1\n2,3\n4,5,6\n")
    assert_array_equal(values(shard, lenient=True), [[np.nan, 1], [2, 3], [np.nan, np.nan]])
    assert "oops" in caplog.text


@pytest.mark.parametrize("at", [0, 50, 300])
@pytest.mark.parametrize(
    "odd",
    [
        b'"1.2,3',
        b'"1,5",2',
        b"2020-01-01,2",
        b"1,2\rx",
        b"1,2\r",
        b"\xe9\0,2",
        b"1," + b"x" * 2**21,
    ],
    ids=lambda odd: repr(odd[:12]),
)
def test_read_leniently_no_row_changes_another(tmp_path, odd, at):
    lines = [b"1.%03d,7" % row for row in range(300)]
    lines.insert(at, odd)
    found = values(saved(tmp_path, b"x,y\n" + b"\n".join(lines)), lenient=True)
    assert_array_equal(found[found[:, 1] == 7, 0], np.arange(1000, 1300) / 1000)


@pytest.mark.parametrize(
    "content", [b"x;y\r\n1,250;2\r\n", b"T\n\nx;y\n1.25;2\n", b'x\ty\n"1,25"\t2']
)
def test_read_leniently_dialects_agree(tmp_path, content):
    assert_array_equal(values(saved(tmp_path, content), lenient=True), [[1.25, 2]])


def test_the_operator_adapts_a_shard(tmp_path):
    content = b"x,old\n0.0,NA\n?,0\ninf,n/a\n"
    shard = saved(tmp_path, content, conventions=Conventions({"x": ["0"]}), rename={"old": "y"})
    assert_array_equal(values(shard), [[np.nan, np.nan], [np.nan, 0], [np.inf, np.nan]])


def test_distinct_values_split_the_rows(tmp_path):
    shard = saved(tmp_path, b"x,site\n1,007\n2,7\n3,A1\n4,7.0\n,\n")
    split = {
        value: values(
            SourceShard(shard.source, only=[Condition("site", "=", value)]), Selection(("x",))
        ).tolist()
        for value in shard.distinct("site")
    }
    assert split == {"007": [[1]], "7": [[2], [4]], "A1": [[3]]}


def test_a_folder_is_listed_for_every_read(tmp_path):
    saved(tmp_path, b"x,y\n")
    shard = pickle.loads(pickle.dumps(open_shard(tmp_path)))
    assert shard.count_rows() == 0
    saved(tmp_path, b"Y;X\n2,5;1\n", "b.csv")
    pq.write_table(pa.table({"x": [3], "y": [4.0]}), tmp_path / "c.parquet")
    assert_array_equal(values(shard), [[1, 2.5], [3, 4]])
    assert [part.count_rows() for part in shard.parts()] == [0, 1, 1]


def test_threads_read_the_same_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("dkde.common.tables.source_shard.BATCH_VALUES", 6000)
    monkeypatch.setattr("dkde.common.tables.joining._SMALL_VALUES", 0)
    shard = saved(tmp_path, b"x,y\n" + b"".join(b"%d,1\n" % row for row in range(10_000)))
    with ThreadPoolExecutor(4) as pool:
        for batches in pool.map(lambda _: list(shard.read(XY)), range(4)):
            assert [len(batch.values) for batch in batches] == [3000, 3000, 3000, 1000]
            assert_array_equal(np.concatenate([b.values[:, 0] for b in batches]), range(10_000))


@pytest.fixture(params=["dict", "pandas", "polars", "arrow", "csv", "parquet"])
def table(request, tmp_path):
    columns = {
        "x": [1.0, 2.0, 3.0],
        "age": [9, 40, None],
        "day": [date(1970, 1, day) for day in (2, 3, 4)],
        "at": [datetime(1970, 1, 1, hour) for hour in (6, 12, 18)],
        "group": ["a", "b", None],
    }
    frames = {"dict": dict, "pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
    if request.param in frames:
        return open_shard(frames[request.param](columns))
    getattr(pl.DataFrame(columns), f"write_{request.param}")(tmp_path / "table")
    return open_shard(tmp_path / "table")


def test_times_and_labels(table):
    [batch] = table.read(Selection(("day", "at"), label="group"))
    assert batch.kinds == ("date", "timestamp")
    assert_array_equal(batch.values, [[1, 0.25], [2, 0.5], [3, 0.75]])
    assert (batch.labels.tolist(), batch.classes) == ([0, 1, -1], ("a", "b"))


def test_conditions_follow_the_column(table):
    def kept(text):
        return values(table, Selection(("x",), where=(Condition.parse(text),)))[:, 0]

    assert_array_equal(kept("age>=10"), [2, np.nan])
    assert_array_equal(kept("group!=b"), [1, np.nan])
    assert_array_equal(kept("day>1970-01-02"), [2, 3])
    assert_array_equal(kept("at=1970-01-01T12:00"), [2])
    for text in ("age=old", "day>5", "group>3"):
        with pytest.raises(DataError, match="does not suit"):
            kept(text)


def test_too_many_classes():
    with pytest.raises(LimitError):
        list(open_shard(np.arange(1001)).read(Selection(("x0",), label="x0")))


def test_an_array_is_not_copied():
    array = np.arange(12.0).reshape(4, 3)
    [batch] = open_shard(array).read(Selection(("x2", "x0")))
    assert np.shares_memory(batch.values, array)
    assert_array_equal(batch.values, array[:, [2, 0]])


def test_masked_values_are_missing():
    shard = open_shard(np.ma.array([1, 2], mask=[False, True], dtype=np.uint8))
    assert_array_equal(values(shard, Selection(("x0",))), [[1], [np.nan]])


def test_arrays_do_not_need_arrow():
    code = """
import sys
from dkde.common.protocol.selection import Selection
from dkde.common.tables.opening import open_shard
list(open_shard({"x": [1.0], "group": ["a"]}).read(Selection(("x",), label="group")))
assert not {"pyarrow", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="module")
def plain_rows():
    """More than is read ahead, so that batches are given out before it meets the next row."""
    return b"".join(b"%d.5,1\n" % row for row in range(100_000)) * 30


@pytest.mark.parametrize(
    ("late", "skip_empty", "last"),
    [
        (b'"1,234.5",1', False, [1234.5, 7]),
        (b"1_0,1", False, "text among its numbers"),
        (b"1,2,3", False, "ragged"),
        (b",", False, [np.nan, 7]),
        (b",", True, [7]),
    ],
)
def test_an_odd_row_after_many_plain_ones(
    tmp_path, monkeypatch, plain_rows, late, skip_empty, last
):
    monkeypatch.setattr("dkde.common.tables.source_shard.BATCH_VALUES", 200_000)
    shard = saved(tmp_path, b"x,y\n" + plain_rows + late + b"\n7,1\n", skip_empty=skip_empty)
    if isinstance(last, str):
        with pytest.raises(DataError, match=last):
            values(shard)
    else:
        expected = np.concatenate((np.tile(np.arange(100_000) + 0.5, 30), last))
        assert_array_equal(values(shard)[:, 0], expected)


def test_times_are_no_weights(table):
    with pytest.raises(DataError, match="cannot be weights"):
        list(table.read(Selection(("x",), weights="day")))


def test_a_filtered_shard_counts_the_rows_that_a_fit_reads(tmp_path):
    content = b'x,site,note\n1,a,"two\nlines"\n2,b,\n3,a,\n'
    shard = saved(tmp_path, content, only=[Condition("site", "=", "a")])
    assert shard.count_rows() == 2


def test_a_class_may_be_called_none():
    shard = open_shard({"x": [1, 2], "treatment": ["None", ""]})
    selection = Selection(("x",), where=(Condition.parse("treatment=None"),))
    assert_array_equal(values(shard, selection), [[1], [np.nan]])
