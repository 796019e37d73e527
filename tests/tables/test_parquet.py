"""Many files and row groups, which are read in runs."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkde.common.errors import DataError
from dkde.common.protocol.selection import Condition, Selection
from dkde.common.tables.source_shard import SourceShard

# The rows of each file, and of each of its row groups.
SHAPES = [(3, 3), (0, 1), (4, 1), (90, 7), (5, 5), (100, 100), (2, 2), (2, 2)]


@pytest.fixture
def shard(tmp_path, monkeypatch):
    monkeypatch.setattr("dkde.common.tables.source_shard.BATCH_VALUES", 60)
    start = 0
    for number, (rows, group) in enumerate(SHAPES):
        x = np.arange(start, start := start + rows)
        columns = {
            "x": x if number % 4 else x.astype(float),
            "w": 1.0 + x,
            "label": pa.array([None if v % 7 == 0 else f"c{v // 40}" for v in x], pa.string()),
            "text": pa.array(["oops" if v == 60 else "1" for v in x], pa.string()),
        }
        (folder := tmp_path / f"part={number}").mkdir()
        pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=group)
    return SourceShard([str(tmp_path)])


@pytest.mark.parametrize("where", ["x>=2", "part>=0"])
def test_every_row_comes_once_and_in_order(shard, where):
    selection = Selection(("x",), label="label", weights="w", where=(Condition.parse(where),))
    (batch,) = shard.read(selection)
    x = np.arange(2 if where == "x>=2" else 0, 206)
    np.testing.assert_array_equal(batch.values[:, 0], x)
    np.testing.assert_array_equal(batch.weights, 1 + x)
    labels = [batch.classes[code] if code >= 0 else None for code in batch.labels]
    assert labels == [None if v % 7 == 0 else f"c{v // 40}" for v in x]
    assert (batch.filtered, shard.count_rows()) == (x[0], 206)


def test_an_error_names_the_file_and_its_own_row(shard):
    with pytest.raises(DataError) as caught:
        list(shard.read(Selection(("text",))))
    assert caught.value.detail.endswith("part=3/a.parquet, row 54: 'oops'")


def test_a_file_that_has_changed_is_read_again(tmp_path):
    shard = SourceShard([str(tmp_path)])
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    for value in range(2, 5):
        pq.write_table(pa.table({"x": [value]}), tmp_path / "b.parquet")
        (batch,) = shard.read(Selection(("x",)))
        assert batch.values[:, 0].tolist() == [1, value]
