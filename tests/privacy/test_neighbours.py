"""Before the noise, neighbouring tables differ by no more than the noise is scaled to."""

import gzip
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkde.common import errors
from dkde.common.privacy.counts import CountNoisily
from dkde.common.protocol.messages import ALL
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables.opening import open_shard
from dkde.common.tables.reading.lenient import Reading
from dkde.common.tables.reading_check import check_lines, check_reading
from dkde.common.tables.source_shard import SourceShard
from dkde.site_node import noisy
from dkde.site_node.ledger import Ledger
from dkde.site_node.people import PeopleShard
from dkde.site_node.private import ReleasePrivate
from support.privacy import ask, fit, options, private_sites, table

CELLS = [
    *("2020", "7", "0", "-0.0", "1.234", "1,234", "1,5", "2.5", "true", "inf", "1_0"),
    *("2020-01-01", "1975-07-14 06:00", "01/02/2020", "08:30", "25:30", "1:05 pm", "90min"),
    *("a", "x", "", "NA", 'a"b', "a;b;c", "#"),
]
ASKED = [
    {"range": {"x": (-1, 3000)}},
    {"range": {"x": ("1970-01-01", "2030-01-01")}},
    {"range": {"x": ("00:00", "24:00")}},
    {"range": {"x": (-1, 3000)}, "label": "y", "classes": ["0", "a", "1.234", "2020"]},
    *(
        {"range": {"x": (-1, 3000)}, "where": each}
        for each in ("y>1", "y!=7", "y<b", "y>1971-01-01")
    ),
]


@pytest.fixture(autouse=True)
def noiseless(monkeypatch):
    monkeypatch.setattr(noisy, "add_noise", lambda counts, scale: counts)


def write(path, rows, form):
    """Save rows of text, with the columns x and y."""
    if form == "parquet":
        columns = {
            name: pa.array([row[k] for row in rows], pa.string()) for k, name in enumerate("xy")
        }
        return pq.write_table(pa.table(columns), path)
    delimiter = form.removesuffix("gz")
    text = "".join(f"{delimiter.join(row)}\n" for row in [("x", "y"), *rows]).encode()
    return path.write_bytes(gzip.compress(text) if form.endswith("gz") else text)


def distance(first, second, **keywords):
    """Between two shards' sums, in units of one row's bump."""
    question = CountNoisily(options(**keywords).selection, 16, 1.0)
    a, b = (noisy.count_noisily(each, question, Cancellation()).nodes for each in (first, second))
    return np.linalg.norm(a - b) / question.bumps.norm


@pytest.mark.parametrize("form", ["parquet", ",", ";", "\t", "|", ",gz"])
def test_no_row_changes_how_another_is_read(tmp_path, form):
    rng, moved = np.random.default_rng(0), 0
    for trial in range(40):
        # Two kinds of row in equal numbers, so that a third would decide any vote.
        first, second, other = map(tuple, rng.choice(CELLS, (3, 2)).tolist())
        if trial % 2:
            first = ("2020", first[1])
        rows, at = [first, second] * 4, rng.integers(9)
        write(tmp_path / "a", rows, form)
        write(tmp_path / "b", [*rows[:at], (first, second, other)[trial % 3], *rows[at:]], form)
        only = [Condition("y", ">", "0")] if trial % 5 == 0 else []
        shards = [
            SourceShard([str(tmp_path / name)], only=only, reading=Reading()) for name in "ab"
        ]
        for keywords in ASKED:
            apart = distance(*shards, **keywords)
            assert apart <= 1, (rows, other, keywords)
            moved += apart > 0.9
    assert moved > 10


def test_a_typed_zero_or_a_broken_string_changes_no_other_row(tmp_path):
    zeros, asked = {"x": np.ones(40), "y": np.zeros(40)}, {"label": "y", "classes": ["0"]}
    signed = {"x": np.ones(41), "y": np.r_[-0.0, np.zeros(40)]}
    assert distance(open_shard(zeros), open_shard(signed), **asked) <= 1
    broken = pa.array([b"\xff", *[b"0"] * 40]).view(pa.string())
    assert distance(open_shard(zeros), open_shard({"x": np.ones(41), "y": broken}), **asked) == 0


def checked(tmp_path, text, *forms, header_line=1):
    """The column x, as a private site reads it once its start-up check has passed."""
    (tmp_path / "rows.csv").write_text(text)
    reading = Reading(dict(zip("x", forms, strict=False)), header_line)
    shard = SourceShard([str(tmp_path / "rows.csv")], reading=reading)
    check_lines(shard)
    check_reading(shard, ["x", "y"])
    (batch,) = shard.read(Selection(("x",)), lenient=True)
    return batch.values[:, 0].tolist()


def test_a_declared_mark_settles_what_a_cell_cannot(tmp_path):
    assert checked(tmp_path, "x;y\n1.234;1\n2,5;1\n") == [1234, 2.5]
    assert checked(tmp_path, "x,y\n1.234,1\n") == [1.234]
    assert checked(tmp_path, "x\ty\n1.234\t1\n2,5\t1\n", "decimal-comma") == [1234, 2.5]
    assert checked(tmp_path, "x;y\n1.234;1\n", "decimal-point") == [1.234]
    assert checked(tmp_path, "Title\n\nx,y\n1,2\n", header_line=3) == [1]


@pytest.mark.parametrize(
    ("text", "forms", "message"),
    [
        ("x\ty\n1.234\t1\n2,5\t1\n", (), "--read x=decimal-point or --read x=decimal-comma"),
        ("x;y\n1.234;1\n", (), "could be misread"),
        ("x;y\n" + "2,5;1\n" * 5, ("decimal-point",), "give --read x=decimal-comma$"),
        ("x,y\n" + "2020,1\n2020-01-01,1\n" * 5, (), "mixes numbers and times"),
        ("x,y\n" + "2020,1\n" * 5, ("date",), "holds numbers; correct its --read"),
        ("x,y\n03/04/2024,1\n25/04/2024,1\n", (), "--date-order dmy"),
        ("x\n1,40\n2,35\n", (), "row names"),
        ("Title\n\nx,y\n1,2\n", (), "--header-line"),
        ('x,y\n1,"a\n2,b\n3,c"\n4,d\n', (), "spans lines"),
    ],
)
def test_start_up_refuses_a_reading_that_the_rows_belie(tmp_path, text, forms, message):
    with pytest.raises(errors.DataError, match=message):
        checked(tmp_path, text, *forms)


def visits(rng, people):
    who = rng.choice(people, 8 * len(people))
    return {"id": who, "x": rng.normal(0, 4, len(who)), "y": rng.normal(0, 1, len(who))}


@pytest.mark.parametrize("cap", [1, 3])
def test_a_person_moves_the_sums_by_at_most_the_cap(cap, monkeypatch):
    monkeypatch.setattr("dkde.common.tables.memory.BATCH_VALUES", 90)
    rows, found = visits(np.random.default_rng(0), np.arange(12)), []
    rows["x"][rows["id"] == 0] = 1
    everyone = PeopleShard(open_shard(rows), "id", cap)
    for person in range(12):
        others = open_shard({name: each[rows["id"] != person] for name, each in rows.items()})
        found.append(distance(everyone, replace(everyone, base=others), where="y>-1"))
    assert found[0] == pytest.approx(cap, rel=1e-3)
    assert max(found) <= cap


def test_the_rows_kept_are_each_persons_first_usable_ones():
    rows = {"id": ["7", "7.0", "8", " 7", "7", None], "x": [50, 1, 2, 3, 4, 5]}
    (batch,) = PeopleShard(open_shard(rows), "id", 2).read(options().selection)
    np.testing.assert_array_equal(batch.values[:, 0], [np.nan, 1, 2, 3, np.nan, np.nan])


def test_the_noise_grows_with_the_cap(tmp_path, monkeypatch):
    scales = []
    monkeypatch.setattr(noisy, "add_noise", lambda counts, scale: scales.append(scale) or counts)
    shard, question = open_shard({"id": [1], "x": [1]}), CountNoisily(options().selection, 16, 1.0)
    for name, own in {"row": shard, "person": PeopleShard(shard, "id", 5)}.items():
        (tmp_path / name).mkdir()
        ledger = Ledger.open(tmp_path / name, 1, new=True, unit=name)
        assert ALL in ask(ReleasePrivate(name, own, ledger), question).summaries
    assert scales[1] == pytest.approx(5 * scales[0])
    with pytest.raises(errors.OptionError, match="protect a row, not a person"):
        Ledger.open(tmp_path / "row", 1, unit="person")


@pytest.mark.parametrize("where", ["y>0.5", "group=a"])
def test_where_counts_the_rows_that_meet_it(tmp_path, where):
    rows = table(0, 3000)
    expected = (rows["y"] > 0.5 if "y" in where else rows["group"] == "a").sum()
    model = fit(private_sites({"east": rows}, tmp_path), epsilon=50, where=where)
    assert model.n == pytest.approx(expected, abs=5)


@pytest.mark.parametrize(("condition", "met"), [("y=7", [2]), ("y>1", [2, 3])])
def test_a_column_that_is_declared_as_text_is_compared_as_written(tmp_path, condition, met):
    write(tmp_path / "a", [("1", "007"), ("2", "7"), ("3", "10")], ",")
    shard = SourceShard([str(tmp_path / "a")], reading=Reading({"y": "text"}))
    (batch,) = shard.read(Selection(("x",), where=(Condition.parse(condition),)), lenient=True)
    assert batch.values[~np.isnan(batch.values)].tolist() == met


def test_a_person_is_capped_however_their_identifier_is_spelt():
    rows = {"id": ["ab1", "AB1", " Ab1", "cd2"], "x": [1.0, 2.0, 3.0, 4.0]}
    (batch,) = PeopleShard(open_shard(rows), "id", 2).read(Selection(("x",)))
    np.testing.assert_array_equal(batch.values[:, 0], [1, 2, np.nan, 4])
