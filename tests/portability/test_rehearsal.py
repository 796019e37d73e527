"""A first fit has a second process compile beside it."""

import atexit
import subprocess
import sys
from unittest.mock import Mock

import pytest

from dkde import rehearsal


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Stands in for `Popen`, in an installation with no cache."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(rehearsal, "CORES", 2)
    monkeypatch.setattr(atexit, "register", Mock())
    monkeypatch.setattr(subprocess, "Popen", Mock())
    return subprocess.Popen


def fit_in_a_new_process():
    rehearsal.start_if_first.__wrapped__()


def test_it_starts_once_and_is_ended_at_exit(started):
    fit_in_a_new_process()
    fit_in_a_new_process()
    started.assert_called_once()
    atexit.register.assert_any_call(started.return_value.kill)


def test_it_needs_python_a_spare_core_and_a_cache(started, tmp_path, monkeypatch):
    (blocked := tmp_path / "file").touch()
    for change in (
        lambda patch: patch.setattr(sys, "executable", "/opt/qgis"),
        lambda patch: patch.setattr(rehearsal, "CORES", 1),
        lambda patch: patch.setenv("NUMBA_CACHE_DIR", str(blocked)),
    ):
        with monkeypatch.context() as patch:
            change(patch)
            fit_in_a_new_process()
    started.assert_not_called()


def test_its_calls_are_valid():
    """Its errors are shown to no one."""
    rehearsal.rehearse()
