import pytest


@pytest.fixture(autouse=True)
def files_are_finished(monkeypatch):
    """Tests read a file as soon as they have written it, and need not wait for more of it."""
    monkeypatch.setattr("dkde.common.tables.files.growing.QUIET_SECONDS", 0.0)
