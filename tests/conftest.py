import pytest


@pytest.fixture(autouse=True)
def files_are_finished(monkeypatch):
    """Tests read a file as soon as they have written it, and need not wait for more of it."""
    monkeypatch.setattr("dkde.common.tables.files.growing.QUIET_SECONDS", 0.0)


@pytest.fixture(autouse=True)
def memory_is_unlimited(monkeypatch):
    """A server's command sets its process's limit, which must not outlast the test that runs it."""
    monkeypatch.setattr("dkde.common.memory.limit", None)
