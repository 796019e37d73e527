"""Files of Stata, SPSS and SAS."""

import numpy as np
import pandas as pd
import pytest

import dkde
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables import source_shard
from dkde.common.tables.source_shard import SourceShard
from support.reading import DATES, DURATIONS, assert_column, days, labels, values

pyreadstat = pytest.importorskip("pyreadstat")

WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
LEAP_DAY, NOON = days("2024-02-29"), days("2024-02-29 12:00")
SINCE_1960 = LEAP_DAY - days("1960-01-01")
SINCE_1582 = LEAP_DAY - days("1582-10-14")


def write(folder, suffix, columns, **options):
    WRITERS[suffix](pd.DataFrame(columns), path := folder / f"data.{suffix}", **options)
    return path


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_row_is_read_once_across_batches(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(source_shard, "BATCH_VALUES", 2)
    path = write(tmp_path, suffix, {"x": [1.5, np.nan, 3, 4], "s": list("abcd")})
    assert_column(path, "x", [1.5, None, 3, 4])
    assert SourceShard([str(path)]).count_rows() == 4


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_a_labelled_number_is_a_label_and_a_number(tmp_path, suffix):
    columns = {"sex": [1, 2, 3, 1], "x": [10, 20, 30, 40]}
    path = write(tmp_path, suffix, columns, variable_value_labels={"sex": {1: "männlich", 2: "f"}})
    expected = ["männlich", "f", "3", "männlich"]
    assert labels(path, "sex", "x") == labels(path, "sex", "sex", lenient=True) == expected
    assert_column(path, "sex", [1, 2, 3, 1])
    for condition in ("sex=männlich", "sex=1", "sex<2"):
        assert values(path, "x", [condition])[0].tolist() == [10, 40]
        shard = SourceShard([str(path)], only=[Condition.parse(condition)])
        assert next(shard.read(Selection(("x",)))).values[:, 0].tolist() == [10, 40]


def test_missing_codes_are_missing(tmp_path):
    codes = {"missing_user_values": {"x": ["a"]}, "variable_value_labels": {"x": {"a": "refused"}}}
    assert_column(write(tmp_path, "dta", {"x": [1, "a"]}, **codes), "x", [1, None])
    ranges = {"x": [-1, {"lo": 97, "hi": 99}], "s": ["X"]}
    path = write(tmp_path, "sav", {"x": [1, -1, 98], "s": ["X", "Y", ""]}, missing_ranges=ranges)
    assert_column(path, "x", [1, None, None])
    assert labels(path, "s", "x") == [None, "Y", None]


@pytest.mark.parametrize(
    ("suffix", "display", "stored", "expected", "kind"),
    [
        ("dta", "%tdDD/NN/CCYY", SINCE_1960, LEAP_DAY, "date"),
        ("dta", "%tc", (SINCE_1960 + 0.5) * 86_400_000, NOON, "timestamp"),
        ("dta", "%tcHH:MM", 6 * 3_600_000, 0.25, "clock"),
        ("dta", "%tm", -1, days("1959-12-01"), "date"),
        ("dta", "%tq", 5, days("1961-04-01"), "date"),
        ("dta", "%tw", 54, days("1961-01-15"), "date"),
        ("sav", "EDATE10", SINCE_1582 * 86_400, LEAP_DAY, "date"),
        ("sav", "DATETIME20", (SINCE_1582 + 0.5) * 86_400, NOON, "timestamp"),
        ("sav", "TIME8", 30 * 3600, 1.25, "duration"),
        ("xpt", "MONYY7.", SINCE_1960, LEAP_DAY, "date"),
        ("xpt", "DTDATE9.", (SINCE_1960 + 0.5) * 86_400, NOON, "timestamp"),
    ],
)
def test_times_and_one_that_is_out_of_range(tmp_path, suffix, display, stored, expected, kind):
    far_off = np.nan if kind == "clock" else 1e30
    path = write(tmp_path, suffix, {"t": [stored, far_off]}, variable_format={"t": display})
    span = DURATIONS if kind in ("clock", "duration") else DATES
    assert_column(path, "t", [expected, None], kind, span)


def test_an_old_stata_file_written_by_pandas(tmp_path):
    columns = {"x": np.float32([0.1, 0.2]), "town": ["Köln", "Bonn"]}
    pd.DataFrame(columns).to_stata(path := tmp_path / "old.dta", version=114)
    assert labels(path, "town", "x") == labels(path, "town", "x", lenient=True) == ["Köln", "Bonn"]
    assert len(values(path, "x", ["x=0.1"])[0]) == 1


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_cell_in_another_encoding_is_an_error_except_at_a_private_site(tmp_path, suffix):
    path = write(tmp_path, suffix, {"x": [1, 2], "town": ["Köln", "QQQQ"]})
    path.write_bytes(path.read_bytes().replace(b"QQQQ", b"Q\xffQQ"))
    with pytest.raises(dkde.DataError, match="encoding"):
        labels(path, "town", "x")
    assert labels(path, "town", "x", lenient=True) == ["Köln", "Q\ufffdQQ"]


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_a_file_that_is_cut_off_is_an_error(tmp_path, suffix):
    path = write(tmp_path, suffix, {"x": np.arange(1000) / 7})
    path.write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(dkde.DataError, match="cut off"):
        values(path, "x")
