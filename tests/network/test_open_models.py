"""The coordinator's cache of models in memory."""

import numpy as np
import pytest

import dkde
from dkde.coordinator import open_models


@pytest.fixture
def cache_and_get(tmp_path):
    path = tmp_path / "m.dkde"
    dkde.fit([np.arange(50.0)], bandwidth=1).save(path)
    cache = open_models.OpenModels()
    return cache, lambda name, stamp=(0, 0, 0): cache.get(name, str(path), stamp)


def test_the_model_idle_longest_gives_way(cache_and_get, monkeypatch):
    monkeypatch.setattr(open_models, "OPEN_MODELS", 2)
    _, get = cache_and_get
    a, b = get("a").fitted, get("b").fitted
    assert get("a").fitted is a
    get("c")
    assert get("a").fitted is a
    assert get("b").fitted is not b


def test_a_model_in_use_is_not_opened_twice(cache_and_get):
    cache, get = cache_and_get
    in_use = get("a")
    assert not cache.release(urgent=False)
    assert cache.release(urgent=True)
    assert not cache.release(urgent=True)
    assert get("a") is in_use
    assert get("a", (1, 0, 0)) is not in_use
