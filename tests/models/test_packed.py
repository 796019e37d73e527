"""Large models, whose files hold their points packed."""

import struct
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import dkde
from dkde.common.methods import lattice_points
from dkde.common.models import file, fitted, packing
from dkde.common.models.packing import PackedIntegers, RoundedWeights
from support.data import mixture
from support.reference import reference_pdf


@pytest.fixture(autouse=True)
def small_models_are_large(monkeypatch):
    monkeypatch.setattr(fitted, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(packing, "_PIECE", 1000)
    monkeypatch.setattr(lattice_points, "_RANGE_CELLS", 256)


@cache
def fit(d, **options):
    rows = mixture(1500, d)
    return rows, dkde.fit([rows[:500], rows[400:]], **options)


def saved(model, tmp_path):
    model.save(tmp_path / "m.dkde")
    return (tmp_path / "m.dkde").read_bytes(), dkde.load(tmp_path / "m.dkde")


def test_integers_come_back_exactly():
    values = np.random.default_rng(0).integers(2**62, size=2500) >> np.arange(2500) // 40
    np.testing.assert_array_equal(PackedIntegers.of(values).values(), values)


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_a_weight_is_rounded_within_both_bounds(scale):
    weights = scale * np.append(np.exp(np.random.default_rng(0).uniform(-60, 5, 2500)), 0)
    errors = np.abs(RoundedWeights.of(weights, 9, 1e-6 * scale).values() - weights)
    assert (errors <= np.minimum(weights / 1024, 1e-6 * scale)).all()


@pytest.mark.parametrize(("d", "options"), [(4, {}), (8, {}), (4, {"budget": 0.3, "seed": 0})])
def test_counted_cells_lose_nothing(tmp_path, d, options):
    rows, model = fit(d, bandwidth="normal", **options)
    content, loaded = saved(model, tmp_path)
    assert content[8] == 2
    assert len(content) < 2 * model.n * d
    np.testing.assert_array_equal(loaded.logpdf(rows[:50]), model.logpdf(rows[:50]))


@pytest.mark.parametrize("d", [3, 4])
def test_merged_and_packed_points_hold_the_tolerance(tmp_path, d):
    rows, model = fit(d, bandwidth="normal")
    expected = reference_pdf(np.vstack([rows[:500], rows[400:]]), rows[:99], model.bandwidth)
    found = saved(model, tmp_path)[1].pdf(rows[:99])
    assert np.abs(found - expected).max() < model.report.tolerance * expected.max()


@pytest.mark.parametrize("d", [3, 4])
def test_rounded_weights_change_no_answer_by_much(tmp_path, d):
    rows, model = fit(d)
    content, loaded = saved(model, tmp_path)
    assert content[8] == 2
    points = np.vstack([rows[:60], 2 * rows[:30]])
    expected = model.pdf(points)
    allowed = 0.035 * model.report.tolerance * expected.max()
    np.testing.assert_allclose(loaded.pdf(points), expected, rtol=0, atol=allowed)
    np.testing.assert_allclose(loaded.logpdf(points), model.logpdf(points), rtol=0, atol=1e-3)
    assert saved(loaded, tmp_path)[0] == content


def test_a_packed_grid_gives_intervals_and_outliers(tmp_path):
    rows, model = fit(2, bandwidth="normal")
    content, loaded = saved(model, tmp_path)
    assert content[8] == 2
    bands = (each.marginal("x0").band(rows[:9, 0]) for each in (loaded, model))
    np.testing.assert_allclose(*bands, rtol=1e-3)
    np.testing.assert_array_equal(loaded.outliers(2 * rows[:30]), model.outliers(2 * rows[:30]))


@pytest.mark.parametrize("method", ["spline", "lattice"])
def test_files_of_format_2_open(method):
    """They were fitted to these rows once, and are never to be made again."""
    rows = np.array([[0, 0], [1, 2], [2, 1], [3, 5], [4, 3], [6, 4.0]])
    expected = reference_pdf(rows, rows, [1, 2], weights=np.array([0.5, 1, 1.5, 2, 2.5, 3.3]))
    model = dkde.load(Path(__file__).parents[1] / "fixtures" / f"format-2-{method}.dkde")
    np.testing.assert_allclose(model.pdf(rows), expected, atol=1e-4 * expected.max())


def test_a_small_model_stays_in_format_1(tmp_path, monkeypatch):
    monkeypatch.setattr(fitted, "_FEWEST_ROWS", 100_000)
    assert saved(fit(4)[1], tmp_path)[0][8] == 1


@pytest.mark.parametrize("d", [3, 4])
def test_damage_that_passes_the_checksum_gives_no_other_error(tmp_path, d):
    rows, model = fit(d)
    content, rng, refused = saved(model, tmp_path)[0], np.random.default_rng(0), 0
    start = 36 + struct.unpack_from("<Q", content, 12)[0]
    for place in rng.integers(len(content) - start, size=30):
        body = bytearray(content[start:])
        body[place] ^= 0x55
        header = content[:32] + struct.pack("<I", zlib.crc32(body))
        try:
            file.loads(header + content[36:start] + body, "m").density().pdf(rows[:1])
        except dkde.FormatError:
            refused += 1
    assert refused


def test_a_file_that_would_unpack_past_the_limit_is_refused(tmp_path, monkeypatch):
    model = file.loads(saved(fit(4, bandwidth="normal")[1], tmp_path)[0], "m")
    (points,) = model.points.values()
    vast = replace(points, blocks=(replace(points.blocks[0], cells=2**40, count=2**40),))
    with monkeypatch.context() as patch:
        patch.setattr("dkde.common.limits.MESSAGE_BYTES", 2**62)
        content = file.dumps(replace(model, points={"": vast}))
    with pytest.raises(dkde.FormatError, match=r"cannot open m: .* more than the limit"):
        file.loads(content, "m")
