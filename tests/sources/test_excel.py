"""Workbooks, in which each cell has its own type."""

from datetime import date, datetime, time, timedelta

import numpy as np
import pytest

import dkde
from support.reading import DATES, DURATIONS, assert_column, days, labels, private_values, values

pytest.importorskip("fastexcel")
xlsxwriter = pytest.importorskip("xlsxwriter")

FORMATS = {date: "dd/mm/yyyy", datetime: "m/d/yy h:mm", time: "hh:mm", timedelta: "[h]:mm"}


def write(path, options=None, **sheets):
    with xlsxwriter.Workbook(path, options) as book:
        formats = {kind: book.add_format({"num_format": text}) for kind, text in FORMATS.items()}
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    sheet.write(row, column, cell, formats.get(type(cell)))
    return path


def column(path, cells, options=None):
    return write(path, options, only=[("x", "n"), *((cell, n) for n, cell in enumerate(cells))])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.xlsx"


@pytest.mark.parametrize("last", [5, "5"])
def test_numbers_keep_every_digit(path, last):
    cells = [1e-12, 1 / 3, 1.234, None, 1e22, True]
    assert_column(column(path, [*cells, last]), "x", [*cells, 5])


@pytest.mark.parametrize("calendar", [{}, {"date_1904": True}])
def test_dates_times_and_durations(path, calendar):
    rows = [
        ("day", "seen", "at", "wait"),
        (date(2024, 2, 29), datetime(2024, 1, 2, 6, 30), time(6), timedelta(hours=25.5)),
        ("2024-03-01", date(1950, 1, 2), time(0), timedelta(hours=1)),
    ]
    write(path, calendar, only=rows)
    assert_column(path, "day", [days("2024-02-29"), days("2024-03-01")], "date", DATES)
    assert_column(path, "seen", [days("2024-01-02 06:30"), days("1950-01-02")], "timestamp", DATES)
    assert_column(path, "at", [0.25, 0], "clock", DURATIONS)
    assert_column(path, "wait", [25.5 / 24, 1 / 24], "duration", DURATIONS)


def test_labels(path):
    column(path, [1, "1", "007", 1.234, True, "south", date(2024, 2, 29), None])
    expected = ["1", "1", "007", "1.234", "true", "south", "2024-02-29", None]
    assert labels(path, "x", "n") == labels(path, "x", "n", lenient=True) == expected


@pytest.mark.parametrize("stray", ["lots", date(2024, 1, 1)])
def test_a_late_stray_cell_is_an_error_or_at_a_private_site_changes_no_other(path, stray):
    column(path, [1.234] * 1100 + [stray])
    with pytest.raises(dkde.DataError) as raised:
        values(path, "x")
    assert "book.xlsx#only, row 1102" in raised.value.detail
    found = private_values(path, "x", x="decimal-comma")
    np.testing.assert_array_equal(found, [1.234] * 1100 + [np.nan])


def test_a_title_and_empty_rows_are_skipped(path):
    write(path, only=[(), (None, "Visits"), (), (None, "x", "y"), (None, 1, 2), (), (None, 3, 4)])
    assert values(path, "y")[0].tolist() == [2, 4]


@pytest.mark.parametrize("last", [("Total", 2.5), ("Sum", 5)])
def test_a_row_of_totals_is_an_error_but_a_surname_is_not(path, last):
    rows = [("name", "x"), ("Li", 2), ("Ng", 3)]
    assert values(write(path, only=[*rows, ("Sum", 4)]), "x")[0].tolist() == [2, 3, 4]
    with pytest.raises(dkde.DataError, match="row of totals"):
        values(write(path.with_name("totals.xlsx"), only=[*rows, last]), "x")


def test_several_sheets_need_a_choice_but_empty_ones_do_not_count(path):
    write(path, empty=[], east=[("x",), (1,)])
    assert values(path, "x")[0].tolist() == [1]
    write(path, east=[("x",), (1,), (2,)], west=[("x",), (3,), (6,)])
    with pytest.raises(dkde.DataError, match=r"several sheets; add #NAME.*'east', 'west'"):
        dkde.fit(path, "x")
    described = dkde.describe([f"{path}#east", f"{path}#west"], "x", by_site=True)
    assert described["mean"].tolist() == [3, 1.5, 4.5]


def test_text_that_is_named_xls_is_read_as_text(tmp_path):
    (tmp_path / "export.xls").write_text("x\ty\n1\t2\n")
    assert values(tmp_path / "export.xls", "y")[0].tolist() == [2]
