"""The coordinator's cache of models in memory."""

import numpy as np

import dkde
from dkde.coordinator import open_models


def test_the_models_held_open_are_bounded(tmp_path, monkeypatch):
    path = tmp_path / "m.dkde"
    dkde.fit([np.arange(50.0)], bandwidth=1).save(path)
    size = path.stat().st_size
    monkeypatch.setattr(open_models, "OPEN_BYTES", 2 * size)
    cache = open_models.OpenModels()

    def get(name):
        return cache.get(name, str(path), (size, 0, 0))

    a, b = get("a"), get("b")
    assert get("a") is a
    get("c")
    assert get("a") is a
    assert get("b") is not b
