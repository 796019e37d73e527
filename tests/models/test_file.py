import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dkde
from support.data import mixture
from support.reference import reference_pdf

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS = pd.DataFrame(mixture(200, 2), columns=["a", "b"]).assign(kind=["x", "y"] * 100, w=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "lattice", "kernel": "biweight", "bounds": {"a": (-20, None)}},
        {"method": "sample", "budget": 0.5, "seed": 3, "weights": "w", "where": "a<3"},
        {"method": "linear", "budget": "2KB", "whiten": True},
        {"label": "kind", "bandwidth": "sj"},
    ],
)
def test_a_model_comes_back_whole(tmp_path, options):
    model = dkde.fit([ROWS[:50], ROWS[50:]], ["a", "b"], **options)
    model.save(tmp_path / "m.dkde")
    loaded = dkde.load(tmp_path / "m.dkde")
    np.testing.assert_array_equal(loaded.logpdf(ROWS), model.logpdf(ROWS))
    assert (loaded.report, loaded.record.options) == (model.report, model.record.options)
    assert (loaded.record.version, loaded.record.created) == (
        dkde.__version__,
        model.record.created,
    )
    assert repr(loaded) == repr(model)
    assert [path.name for path in tmp_path.iterdir()] == ["m.dkde"]


def test_files_of_format_1_open():
    """FittedModel to these rows once, and never to be made again."""
    rows = np.array([[0, 0], [1, 2], [2, 1], [3, 5], [4, 3], [6, 4.0]])
    for name in ("format-1-spline.dkde", "format-1-lattice.dkde"):
        model = dkde.load(FIXTURES / name)
        assert (model.columns, model.classes, model.n) == (["a", "b"], ["x", "y"], 6)
        assert [site.name for site in model.report.sites] == ["east", "west"]
        expected = reference_pdf(rows, rows, [1, 2])
        np.testing.assert_allclose(model.pdf(rows), expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda content: b"", "cut off"),
        (lambda content: content[:20], "cut off"),
        (lambda content: content[:-1], "cut off"),
        (lambda content: content + b"\n", "damaged"),
        (lambda content: content[:50] + bytes([content[50] ^ 1]) + content[51:], "checksum"),
        (lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "checksum"),
        (lambda content: content[:8] + struct.pack("<I", 3) + content[12:], "newer dkde"),
        (lambda content: b"age,chol\n50,200\n", "not a dkde model"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, problem):
    path = tmp_path / "m.dkde"
    path.write_bytes(damage((FIXTURES / "format-1-spline.dkde").read_bytes()))
    with pytest.raises(dkde.Error, match=f"cannot open .*m.dkde: .*{problem}"):
        dkde.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "m.dkde"
    path.write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(dkde.Error, match="No space left"):
        dkde.fit(ROWS, "a").save(path)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("m.dkde", b"old")]


@pytest.mark.parametrize(("rule", "size"), [("normal", 1000), ("auto", 5000)])
def test_an_exact_model_is_saved_without_its_rows(tmp_path, rule, size):
    dkde.fit(mixture(5000, 2), method="exact", bandwidth=rule).save(tmp_path / "m.dkde")
    assert (tmp_path / "m.dkde").stat().st_size < size
    with pytest.raises(dkde.Error, match="holds no density"):
        dkde.load(tmp_path / "m.dkde").pdf([[0, 0]])
