"""Compiled code is reused while it is right, and no fault of the cache reaches the caller."""

import pkgutil
import sys
from importlib import import_module

import pytest

import dkde
from dkde.common import code_cache
from dkde.common.code_cache import CodeCache

LOOP = """
import shared
from dkde.common.compiled import compiled
from shared import FACTOR, shifted

@compiled()
def answer(x):
    return FACTOR * shifted(x) + shared.TABLE[1]
"""
SHARED = """
import numpy as np
from dkde.common.compiled import compiled

FACTOR, TABLE, UNUSED = 2, np.array([0, 100]), 7

@compiled(inline="always")
def shifted(x):
    return x + 1
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return code_cache.cache_folder()


@pytest.fixture
def run(cache, tmp_path, monkeypatch):
    """Import the modules afresh. Gives `answer(3)`, and whether its code came from the cache."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "loop.py").write_text(LOOP)

    def run(shared=SHARED):
        (tmp_path / "shared.py").write_text(shared)
        answer = import_module("loop").answer
        try:
            return answer(3), bool(answer.stats.cache_hits)
        finally:
            del sys.modules["loop"], sys.modules["shared"]

    return run


def test_code_is_compiled_again_exactly_when_something_that_it_uses_has_changed(run, monkeypatch):
    assert run() == (108, False)
    assert run() == (108, True)
    assert run("# A comment.\n" + SHARED.replace(", 7", ", 8")) == (108, True)
    assert run(SHARED.replace("= 2,", "= 3,")) == (112, False)
    assert run(SHARED.replace("100", "200")) == (208, False)
    assert run(SHARED.replace("x + 1", "x + 2")) == (110, False)
    monkeypatch.setattr(code_cache, "VERSION", "99")
    assert run() == (108, False)


def test_damaged_code_is_replaced(run, cache):
    run()
    (path,) = cache.glob("*.code")
    sound = path.read_bytes()
    middle = len(sound) // 2
    for damaged in b"", sound[:middle], sound[:middle] + bytes(64) + sound[middle + 64 :]:
        path.write_bytes(damaged)
        assert run() == (108, False)
    assert run() == (108, True)


def test_a_cache_that_cannot_be_written_is_done_without(run, cache):
    # Root may write anywhere, so a file takes the folder's place.
    cache.parent.touch()
    assert run() == run() == (108, False)


def test_a_process_that_hangs_while_it_compiles_holds_up_no_other(run, cache, monkeypatch):
    from filelock import FileLock

    run()
    (path,) = cache.glob("*.code")
    path.unlink()
    monkeypatch.setattr(code_cache, "_WAIT_SECONDS", 0.01)
    with FileLock(path.with_suffix(".lock")):
        assert run() == (108, False)


def test_no_function_is_keyed_by_an_address_which_would_differ_in_each_process():
    packages = [import_module(f"dkde.{name}") for name in ("common", "coordinator", "site_node")]
    walks = [pkgutil.walk_packages(each.__path__, f"{each.__name__}.") for each in packages]
    modules = [import_module(found.name) for walk in walks for found in walk]
    caches = [getattr(value, "_cache", None) for each in modules for value in vars(each).values()]
    origins = [each._origin for each in caches if isinstance(each, CodeCache)]
    assert len(origins) > 20
    assert not [each for each in origins if " at 0x" in each or dkde.__path__[0] in each]
