"""How delimited text is cut into rows and cells."""

import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from dkde.common.cells import read_cell
from dkde.common.errors import DataError
from dkde.common.protocol.selection import Selection
from dkde.common.tables.reading.conventions import Conventions
from dkde.common.tables.reading.plain import values_from_text
from dkde.common.tables.reading.reader import Reader
from dkde.common.tables.source_shard import SourceShard
from dkde.common.tables.sources.source import File, Scan
from dkde.common.tables.text import lines
from dkde.common.tables.text.delimited import DelimitedTable

NOTE = '"seen; well;\tfed\nBP; 120;\t80\nplan; rest;\tfluids"'


@pytest.fixture
def read(tmp_path):
    def read(content, column="x", **options):
        path = tmp_path / "a.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        batches = SourceShard([str(path)], **options).read(Selection((column,)))
        return [value for batch in batches for value in batch.values[:, 0].tolist()]

    return read


def texts(path, content, lenient=False):
    """The rows of a file, with each cell as text."""
    path.write_bytes(content)
    table = DelimitedTable(File(path, len(content), header_line=1))
    wanted = {name: (at, "text") for at, name in enumerate(table.names)}
    rows = []
    for batch in table.scan(Scan(wanted, 1000, lenient, False)):
        columns = [[each.cells[code] for code in each.codes] for each in batch.columns.values()]
        rows += map(list, zip(*columns, strict=True))
    return rows


@pytest.mark.parametrize(
    "content",
    [
        f"x,note\n160,{NOTE}\n170,{NOTE}\n",
        f"note,x\r\n{NOTE},160\r\n{NOTE},170\r\n",
        'x,note\n160,"' + "a;b;c\n" * 500 + '"\n170,\n',
        'x,note\n160,"' + "a" * 200_000 + '"\n170,\n',
        "x,y\r\n160,1\n170,2\r",
        "x,y\n160,1\r170,2\r\n\x1a",
        "name,x\nLee,160\nSum,170\n",
        "op,x\nTotal,160\nTotal,170\n",
        "x,height\n160,5'11\"\n170,6'\n",
        '"y", "x"\n"a, b", "160"\n"c", 170\n',
        "x,y,,\n160,1,,\n170,2\n",
        "x\n\n160\n  \n170",
        b"x,note\n160,caf\xe9\n170,\0\n",
    ],
    ids=lambda content: repr(content[:24]),
)
def test_good_files_are_read(read, content):
    assert read(content) == [160, 170]


def test_a_name_may_span_lines(read):
    content = 'id,"Weight\r\n(kg)"\r\n1,70\r\n2,80\r\n'
    assert read(content, "Weight (kg)") == read(content, "Weight\r\n(kg)") == [70, 80]
    with pytest.raises(DataError) as caught:
        read(content + "3,heavy\r\n", "Weight (kg)")
    assert "line 5" in caught.value.detail


@pytest.mark.parametrize(
    "content",
    [
        "x\n1 160\n2 170\n3 165\n",
        "x\n1,40\n2,35\n",
        "x\n3,40\n17,35\n420,61\n",
        "x\n3 160\n17 170\n42 165\n",
        '"x"\n"1" 160\n"2" 170\n',
        "x\n1,160.5\n2,170\n4,165\n5,150\n8,181\n",
        "x\n" + "".join(f"{row * 7 % 50 + 1},40\n" for row in range(50)),
        "x,y\n1,40,160\n2,35,170\n",
        '"x";"y"\n"1";40;160\n"2";35;170\n',
    ],
    ids=lambda content: repr(content[:16]),
)
def test_row_names_are_not_taken_for_digits(read, content):
    with pytest.raises(DataError, match="row names"):
        read(content)


def test_one_column_may_have_decimal_commas_or_thousands(read):
    assert read("x\n1,40\n1,75\n2,05\n") == [1.4, 1.75, 2.05]
    assert read("x\n1,40\n2,05\n3,10\n") == [1.4, 2.05, 3.1]
    assert read("x\n0,5\n1,5\n2,5\n") == [0.5, 1.5, 2.5]
    assert read("x\n1 160\n12 170\n") == [1160, 12170]
    assert read('x\n"1,40"\n"2,35"\n') == [1.4, 2.35]


@pytest.mark.parametrize("before", [1, 1000])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (b"1," + b"a" * 5_000_000 + b"\n", "longer than 2 MB"),
        (b"\0" * 5_000_000, "NUL"),
        (b"\0" * 100, "NUL"),
        (b'1,"open\n', "quotation mark"),
        (b'1,"open\n2,b\n3,"c"\n', "quotation mark"),
        (b'1,"open\n' + b"2,b\n" * 1_200_000, "quotation mark"),
    ],
    ids=["long", "zeros", "hole", "open", "closed by another", "open for long"],
)
def test_damage_hides_no_rows(read, before, damage, cause):
    with pytest.raises(DataError, match=cause) as caught:
        read(b"x,note\n" + b"1,a\n" * before + damage + b"2,b\n")
    assert f"line {before + 2}" in caught.value.detail


@pytest.mark.parametrize(
    "content",
    [
        b"name;x\na;1,5\nb;2\nSum;3,5\n;\n",
        gzip.compress(b"name,x\na,1\nb,2\nGrand total,3\n"),
        b"name,x\na,1\nTotal,1\nb,2\nTotal,2\nGrand total,3\n",
    ],
    ids=["sum", "gzip", "after subtotals"],
)
def test_a_row_of_totals_is_refused(read, content):
    with pytest.raises(DataError, match="totals"):
        read(content)


@pytest.mark.parametrize("units", ["cm,kg", "[cm],[kg]", "%,1/min", "s,h", "10^9/L,"])
def test_a_row_of_units_is_named(read, units):
    with pytest.raises(DataError) as caught:
        read(f"x,y\n{units}\n160,70\n170,80\n")
    assert "line 2 (a row of units or names?)" in caught.value.detail


def test_a_label_that_is_not_utf8_is_refused(tmp_path):
    with pytest.raises(DataError, match="UTF-8"):
        texts(tmp_path / "a.csv", b"x,town\n1,K\xf6ln\n")


def test_bytes_past_the_length_are_not_read(tmp_path):
    (tmp_path / "a.csv").write_text('x,y\n1,2\n3,4\n5,"6')
    assert DelimitedTable(File(tmp_path / "a.csv", 12)).count_rows(False) == 2


@pytest.mark.parametrize("block", [7, 2**21])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_cells_are_those_that_python_wrote(tmp_path, monkeypatch, block, delimiter):
    monkeypatch.setattr(lines, "_READ_BYTES", block)
    rng, letters = np.random.default_rng(0), list('a1é,;\t|""\r\n \ufeff')
    rows = [["".join(rng.choice(letters, rng.integers(5))) for _ in "xyz"] for _ in range(200)]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([list("xyz"), *rows])
    assert texts(tmp_path / "a.csv", file.getvalue().encode()) == rows


@pytest.mark.parametrize("header", [b"x\n", b"x,y\n"])
def test_at_a_private_site_each_line_is_read_as_it_is_alone(tmp_path, monkeypatch, header):
    rng, path = np.random.default_rng(1), tmp_path / "a.csv"
    pieces = [b"a", b"1", b",", b",", b'"', b'"', b" ", b"\0", b"\xe9", b"\xef\xbb\xbf", b"\x1a"]
    odd = [b"".join(pieces[k] for k in rng.integers(11, size=n)) + b"\n" for n in [*range(7)] * 40]
    alone = [row for line in odd for row in texts(path, header + line, lenient=True)]
    assert sum(all(row) for row in alone) > 10
    assert texts(path, header + b"".join(odd), lenient=True) == alone
    monkeypatch.setattr(lines, "_READ_BYTES", 11)
    assert texts(path, header + b"".join(odd), lenient=True) == alone


def scan_together(folder, *contents):
    tables = []
    for number, content in enumerate(contents):
        (path := folder / f"{number}.csv").write_bytes(content)
        tables.append(DelimitedTable(File(path, len(content))))
    batches = DelimitedTable.scan_together(tables, Scan({"x": (0, "values")}, 1000, False, False))
    reader = Reader(Selection(("x",)), Conventions())
    return [reader.batch(rows).values[:, 0].tolist() for rows in batches]


def test_small_files_are_split_together_but_keep_their_decimal_marks(tmp_path):
    files = b"x,y\n1.5,1", b"Title\r\n\r\nx,y\r\n2.5,1\r\n", b"x;y\n1.234;1\n0,5;1\n"
    assert scan_together(tmp_path, *files) == [[1.5, 2.5], [1234, 0.5]]
    whole = b"x\ty\n" + b"1\t1\n" * 300 + b"1,234\t1\n"
    commas, points = scan_together(tmp_path, whole + b"1,5\t1\n", whole + b"1.5\t1\n")
    assert (commas[-2:], points[-2:]) == ([1.234, 1.5], [1234, 1.5])


@pytest.mark.parametrize("bad", [b"oops,1", b"1,2,3", b'1,"open'])
def test_a_fault_among_small_files_is_placed(tmp_path, bad):
    good = b"x,y\r\n1,2\r\n\r\n3,4\r\n"
    with pytest.raises(DataError) as caught:
        scan_together(tmp_path, good, good, good + bad, b'x,y\n1,"a"\n')
    assert "2.csv, line 5" in caught.value.detail


def test_at_a_private_site_no_quoted_cell_spans_lines(tmp_path):
    for end in (b"\n", b"\r", b"\r\n"):
        content = end.join([b"x,y", b'1,"a', b"2,b", b'3,c"', b""])
        rows = texts(tmp_path / "a.csv", content, lenient=True)
        assert rows == [["", ""], ["2", "b"], ["3", 'c"']]


NUMBERS = ["1", "-0", "+1.5", "1,5", "1.234", "1,234", ".5", "5.", "1e3", "1,5E-3", "0.1", "9" * 25]
TIMES = [
    *("2024-01-31", "2023-02-29", "2024-04-31", "0001-01-01", "9999-12-31 23:59:59.999999"),
    *("2024-01-31 12:00", "1969-12-31T23:59:59.123457", "2024-01-31 24:00", "2024-01-31T00:00Z"),
    *("2024-01-31 12:00:00+02", "2024-01-31T12:00:01-0330", "2024-01-31 12:00:00.5+05:30"),
]


@pytest.mark.parametrize("mark", [".", ",", None])
def test_the_shortcut_gives_the_values_of_the_rules(mark):
    odd = ["1_0", "0x1F", "nan(1)", "inf", "1e999", " 1", "1\n", "1.2.3", "1d3", "e", "-", None]
    everything, converted = NUMBERS + TIMES + odd, set()
    for cells in [*([cell] for cell in everything), everything, *([t, *TIMES] for t in TIMES)]:
        column = values_from_text(pa.array(cells, pa.string()), mark)
        parsed = column.parsed
        for row, cell in enumerate(cells):
            if parsed and not np.isnan(value := parsed.numbers()[row]):
                assert (parsed.content, value) == read_cell(cell, mark)
                converted.add(cell)
            else:
                assert column.cells[column.codes[row]] == (cell or "")
    assert len(converted) >= 12


def test_each_column_has_its_own_decimal_mark(read):
    content = "x\ty\n" + "1\t1\n" * 300 + "1,234\t1.234\n1,5\t1.5\n"
    assert_array_equal(read(content)[-2:], [1.234, 1.5])
    assert_array_equal(read(content, "y")[-2:], [1.234, 1.5])


@pytest.mark.parametrize(("lenient", "other"), [(False, ""), (True, ""), (True, "2024-01-01;1\n")])
def test_a_code_for_missing_may_have_a_decimal_comma(tmp_path, lenient, other):
    (tmp_path / "a.csv").write_text(f"x;y\n{other}9,999;1\n9,9990;1\n1,5;1\n")
    shard = SourceShard([str(tmp_path / "a.csv")], conventions=Conventions({"x": ["9,999"]}))
    [batch] = shard.read(Selection(("x",)), lenient=lenient)
    assert_array_equal(batch.values[-3:, 0], [np.nan, np.nan, 1.5])
