"""Files are written within the rules of Windows, which these tests imitate."""

import os
import sys
from pathlib import Path

import psutil
import pytest

import dkde
from dkde.common.rpc.authority import Authority
from dkde.common.rpc.identity import Identity, Tls


@pytest.fixture
def windows(monkeypatch):
    """No folder can be opened, and no open file renamed or removed."""

    def refusing(call, is_refused):
        def checked(path, *rest, **keywords):
            if is_refused(Path(path)):
                raise PermissionError(13, "Access is denied")
            return call(path, *rest, **keywords)

        return checked

    def is_open(path):
        return str(path.resolve()) in {each.path for each in psutil.Process().open_files()}

    def imitate():
        monkeypatch.setattr(sys, "platform", "win32")
        monkeypatch.setattr(os, "open", refusing(os.open, Path.is_dir))
        for name in "replace", "rename", "unlink":
            monkeypatch.setattr(os, name, refusing(getattr(os, name), is_open))

    return imitate


def test_a_model_is_saved_and_replaced(windows, tmp_path):
    path = tmp_path / "model.dkde"
    first, second = dkde.fit([0, 1], bandwidth=1), dkde.fit([0, 1, 2], bandwidth=1)
    first.save(path)
    loaded = dkde.load(path)
    windows()
    second.save(path)
    assert dkde.load(path).pdf([2]) == second.pdf([2]) != loaded.pdf([2])
    assert list(tmp_path.iterdir()) == [path]


def test_certificates_are_issued_and_renewed(windows, tmp_path):
    windows()
    authority = Authority.create(tmp_path / "ca")
    authority.issue(Identity("site", "east"), tmp_path / "east")
    before = Tls.read(tmp_path / "east")
    authority.renew(tmp_path / "east")
    assert Tls.read(tmp_path / "east") != before
