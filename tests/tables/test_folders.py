"""Which files a folder or a pattern stands for."""

import gzip
import os
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkde.common.errors import DataError
from dkde.common.protocol.selection import Selection
from dkde.common.tables.source_shard import SourceShard


def write(folder, *names):
    """Each file has one row, whose x is the file's position among the names."""
    for x, name in enumerate(names):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if ".parquet" in name or name == "000000_0":
            pq.write_table(pa.table({"x": [x]}), path)
        else:
            text = b"x\n%d\n" % x
            path.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


def column(*paths, name="x"):
    batches = SourceShard(list(map(str, paths))).read(Selection((name,)))
    return sorted(value for batch in batches for value in batch.values[:, 0].tolist())


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*"])
def test_tables_are_read_whatever_their_names_and_side_files_never(tmp_path, pattern):
    tables = ["000000_0", "a.parquet", "licensees.parquet", "_2024.csv", "readme_scores.csv"]
    tables += ["part-00000", "license_type=a/b.CSV", "_old/c.csv.gz"]
    sides = ["_SUCCESS", "_temporary/0/a.parquet", "_metadata", "_committed_12", ".a.parquet.crc"]
    sides += ["README.txt", "LICENSE", "notes.md", "~$a.csv", "d.csv.tmp", ".git/config"]
    write(tmp_path, *tables, *sides)
    assert column(tmp_path / pattern) == list(range(len(tables)))


def test_a_pattern_passes_over_unfinished_parts_unless_it_names_them(tmp_path):
    write(tmp_path, "a.parquet", "y=1/a.parquet", "_temporary/0/a.parquet", "b.dat")
    assert column(tmp_path / "**/*.parquet") == [0, 1]
    assert column(tmp_path / "_temporary/*/*.parquet") == [2]
    assert column(tmp_path / "*.dat") == column(tmp_path / "b.dat") == [3]


def test_a_file_is_read_once_however_it_is_reached(tmp_path):
    write(tmp_path, "2024/a.csv", "b.csv")
    (tmp_path / "latest").symlink_to("2024")
    (tmp_path / "2024/up").symlink_to("..")
    (tmp_path / "c.csv").hardlink_to(tmp_path / "b.csv")
    assert column(tmp_path, tmp_path / "**/*.csv", tmp_path / "b.csv") == [0, 1]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("b.json", "not a table"),
        ("a.csv.bak", "not a table"),
        ("b.csv.zst", "not a table"),
        ("a.csv.gz", "count twice"),
        ("../metadata/v1.metadata.json", "Iceberg"),
        ("../.hoodie/hoodie.properties", "Hudi"),
    ],
)
@pytest.mark.parametrize("pattern", ["", "data/*"])
def test_any_other_file_is_an_error(tmp_path, pattern, other, cause):
    write(tmp_path / "data", "a.csv", other)
    with pytest.raises(DataError, match=cause) as caught:
        column(tmp_path / pattern)
    assert str(tmp_path) not in str(caught.value)


def test_what_cannot_be_opened_is_not_passed_over(tmp_path, monkeypatch):
    write(tmp_path, "open/a.csv", "shut/a.csv")
    (tmp_path / "open/b.csv").symlink_to("gone.csv")
    with pytest.raises(DataError, match="No such file"):
        column(tmp_path / "open")

    def scandir(path, plain=os.scandir):
        if path == tmp_path / "shut":
            raise PermissionError(13, "Permission denied")
        return plain(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(DataError, match="Permission denied"):
        column(tmp_path / "*/a*.csv")


def test_partition_folders_are_columns(tmp_path):
    write(tmp_path, "y=1/e=/a.parquet", "y=2/e=a%3Db/a.parquet")
    assert column(tmp_path, name="y") == [1, 2]
    labels = [
        batch.classes[code] if code >= 0 else None
        for batch in SourceShard([str(tmp_path)]).read(Selection(("x",), label="e"))
        for code in batch.labels
    ]
    assert labels == [None, "a=b"]


def test_int96_reaches_the_year_9999(tmp_path):
    table = pa.table({"x": [datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert column(tmp_path) == [(date(9999, 12, 31) - date(1970, 1, 1)).days]
