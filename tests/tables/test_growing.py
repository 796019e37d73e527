"""Files that are read while they are written."""

import gzip
import io
import os
import sys
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkde.common.errors import DataError
from dkde.common.protocol.selection import Selection
from dkde.common.tables.files import growing
from dkde.common.tables.source_shard import SourceShard

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows open files")


def column(shard, lenient=False):
    batches = shard.read(Selection(("y",)), lenient=lenient)
    return [value for batch in batches for value in batch.values[:, 0].tolist()]


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


def parquet(*values):
    pq.write_table(pa.table({"y": values}), content := io.BytesIO())
    return content.getvalue()


@on_linux
@pytest.mark.parametrize("lenient", [False, True])
def test_a_last_line_counts_only_once_its_writer_has_finished(tmp_path, lenient):
    shard = SourceShard([str(tmp_path)])
    with (tmp_path / "a.csv").open("wb", buffering=0) as file:
        file.write(b"x,y\n50,200\n51,2")
        assert column(shard, lenient) == [200]
        file.write(b"40")
    assert column(SourceShard([str(tmp_path)]), lenient) == [200, 240]


def test_a_file_that_has_just_changed_is_watched(tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    path.write_bytes(b"x,y\n50,200\n51,2")
    monkeypatch.setattr(growing, "QUIET_SECONDS", 60)
    monkeypatch.setattr(growing.time, "sleep", lambda _: append(path, b"4"))
    assert column(SourceShard([str(path)])) == [200]
    os.utime(path, (0, time.time() - 61))
    assert column(SourceShard([str(path)])) == [200, 24]


def test_a_file_that_has_grown_by_whole_lines_gets_longer_to_end_one(tmp_path):
    path, shard = tmp_path / "a.csv", SourceShard([str(tmp_path)])
    path.write_bytes(b"x,y\n50,200\n")
    assert column(shard) == [200]
    append(path, b"51,2")
    assert column(shard) == column(shard) == [200]
    append(path, b"40")
    os.utime(path, (0, time.time() - growing.GROWING_SECONDS))
    assert column(shard) == [200, 240]


def test_a_writer_whose_buffer_always_ends_within_a_line_is_recognised(tmp_path):
    path, shard = tmp_path / "a.csv", SourceShard([str(tmp_path)])
    path.write_bytes(b"x,y\n50,2")
    shard.columns()
    append(path, b"00\n51,2")
    assert column(shard) == [200]
    append(path, b"40\n52,")
    assert column(shard) == [200, 240]


def test_a_quoted_cell_that_is_caught_between_its_lines_gives_no_wrong_row(tmp_path):
    path, shard = tmp_path / "a.csv", SourceShard([str(tmp_path)])
    path.write_bytes(b"y,note\n200,a\n")
    assert column(shard) == [200]
    append(path, b'240,"see\n7,below\n')
    with pytest.raises(DataError, match="quotation mark"):
        column(shard)
    append(path, b'"\n')
    assert column(shard) == [200, 240]


def test_a_file_that_never_ends_its_last_line_keeps_that_row(tmp_path):
    path, shard = tmp_path / "a.csv", SourceShard([str(tmp_path)])
    path.write_bytes(b"x,y\n50,200")
    saved = shard.source.snapshot().saved()
    append(path, b"\n51,240")
    assert column(shard) == [200, 240]
    assert column(shard.reading_from(shard.source.restored(saved))) == [200]
    path.write_bytes(b"x,y\n50,2000\n")
    assert shard.source.restored(saved) is None


@on_linux
@pytest.mark.parametrize("content", [parquet(2), gzip.compress(b"y\n2\n"), b"y\n2\n"], ids=len)
def test_a_new_file_is_left_out_until_it_can_be_read(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(b"y\n1\n")
    shard = SourceShard([str(tmp_path)])
    with (tmp_path / "b").open("wb", buffering=0) as file:
        for length in 0, 1, len(content) - 3:
            file.write(content[file.tell() : length])
            assert column(shard) == [1]
        with pytest.raises(DataError, match="still being written"):
            column(SourceShard([file.name]))
        file.write(content[file.tell() :])
        assert column(shard) == [1, 2]


def test_a_file_that_a_site_sees_appear_may_be_empty_at_first(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"y\n1\n")
    shard = SourceShard([str(tmp_path)])
    assert column(shard) == [1]
    (tmp_path / "b.csv").touch()
    assert column(shard) == column(shard) == [1]
    os.utime(tmp_path / "b.csv", (0, 0))
    with pytest.raises(DataError, match="empty"):
        column(shard)


def test_a_gzip_file_grows_by_whole_members(tmp_path):
    path, shard = tmp_path / "a.csv.gz", SourceShard([str(tmp_path)])
    path.write_bytes(gzip.compress(b"y\n1\n"))
    saved, third = shard.source.snapshot().saved(), gzip.compress(b"3\n")
    append(path, gzip.compress(b"2\n") + third[:-3])
    assert column(shard) == [1, 2]
    append(path, third[-3:])
    assert column(shard) == [1, 2, 3]
    assert column(shard.reading_from(shard.source.restored(saved))) == [1]


@on_linux
def test_a_file_that_is_being_replaced_is_not_left_out(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(parquet(1))
    shard = SourceShard([str(tmp_path)])
    assert column(shard) == [1, 1]
    with (tmp_path / "b").open("wb"), pytest.raises(DataError, match="written anew"):
        column(shard)
