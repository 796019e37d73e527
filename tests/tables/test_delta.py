"""Delta tables, whose files still hold the rows that were deleted or updated."""

import base64
import json
import string
import struct
import sys

import numpy as np
import pyarrow as pa
import pytest

import dkde
from dkde.common.protocol.selection import Selection
from dkde.common.tables.files.file_source import Files
from dkde.common.tables.source_shard import SourceShard

deltalake = pytest.importorskip("deltalake")


def column(source):
    batches = SourceShard(source).read(Selection(("x",)))
    return np.concatenate([batch.values[:, 0] for batch in batches]).tolist()


def append(folder, values, **options):
    rows = pa.table({"x": values, "the group": ["ab"[x % 2] for x in values]})
    deltalake.write_deltalake(folder, rows, mode="append", **options)
    return deltalake.DeltaTable(folder)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = tmp_path_factory.mktemp("lake")
    table = append(lake / "visits", range(1000), partition_by=["the group"])
    table.delete("x < 100")
    table.update({"x": "x + 1000"}, predicate="x >= 900")
    return lake


@pytest.mark.parametrize("pattern", ["visits", "", "*", "**/*.parquet", "visits/*/*.parquet"])
def test_deleted_rows_are_gone_and_updated_ones_count_once(lake, pattern):
    assert sorted(column([str(lake / pattern)])) == [*range(100, 900), *range(1900, 2000)]


def test_a_fit_by_a_partition_column(lake):
    model = dkde.fit(lake / "visits", "x", label="the group", bandwidth="normal")
    assert [each.rows for each in model.record.classes] == [450, 450]


def test_a_path_to_some_of_the_files_is_refused(lake):
    some = next((lake / "visits").glob("the*a"))
    for path in some, next(some.glob("*.parquet")), lake / "*/*a/*":
        with pytest.raises(dkde.DataError, match="some files of a Delta table"):
            column([str(path)])


def test_a_deletion_vector_is_applied(tmp_path):
    append(tmp_path, range(10), configuration={"delta.enableDeletionVectors": "true"})
    log = tmp_path / "_delta_log"
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    added = next(action["add"] for action in actions if "add" in action)
    # The rows 3 and 4 as a roaring bitmap, in Z85, as the Delta protocol has it.
    bitmap = struct.pack("<IQI IIHHI 2H", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 3, 4)
    b85 = (
        string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
    )
    z85 = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
    text = base64.b85encode(bitmap).decode().translate(str.maketrans(b85, z85))
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": 36, "cardinality": 2}
    commit = [
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": {**added, "deletionVector": vector}},
    ]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    assert column([str(tmp_path)]) == [0, 1, 2, 5, 6, 7, 8, 9]
    assert SourceShard([str(tmp_path)]).count_rows() == 8


def test_a_snapshot_keeps_its_version_but_does_not_serve_deleted_rows_for_long(
    tmp_path, monkeypatch
):
    for start in range(0, 40, 5):
        append(tmp_path, range(start, start + 5))
    files = Files([str(tmp_path)])
    saved, rows = files.snapshot().saved(), column(files)
    table = append(tmp_path, [40])
    with monkeypatch.context() as later:
        later.setattr("dkde.common.tables.files.delta.FIT_SECONDS", 0)
        assert column(files.restored(saved)) == rows
        table.delete("x < 3")
        assert files.restored(saved) is None
    assert column(files.restored(saved)) == rows


def test_without_the_extra(lake, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(dkde.Error, match=r"Delta table needs deltalake.*extra `delta`"):
        column([str(lake)])
