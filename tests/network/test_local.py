"""`dkde.local`: site processes that come and go with their parent."""

import os
import subprocess
import sys

import psutil
import pytest

import dkde
from dkde.common import errors
from support.cluster import wait_until
from support.servers import assert_pools, write_rows


def launchers_of(process):
    return [child for child in process.children() if "dkde.site_node.local" in child.cmdline()]


def sites_of(process):
    return [site for launcher in launchers_of(process) for site in launcher.children()]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_site_for_each_file(tmp_path):
    paths = [write_rows(tmp_path, name) for name in ("east", "São Paulo=1")]
    with dkde.local(paths) as federation:
        sites = sites_of(psutil.Process())
        assert len(sites) == 2
        assert all(site.expires for site in federation.status().sites)
        assert_pools(federation.fit("x"), ["east", "São Paulo=1"])
        paths[0].write_text("x,y\n1,2\nwrong,3\n")
        with pytest.raises(errors.DataError, match=r"site east: .*east\.csv.*\b3\b"):
            federation.fit("x")
    assert all(map(has_ended, sites))
    with pytest.raises(errors.OptionError, match="closed"):
        federation.models()


def test_a_site_for_each_value(tmp_path):
    (path := tmp_path / "all.csv").write_text("x,town\n0,a<b\n1,a<b\n2,O'Hare\n3,O'Hare\n")
    with dkde.local(path, split_by="town") as federation:
        model = federation.fit(bandwidth=1)
    assert {site.name: site.rows for site in model.report.sites} == {"a<b": 2, "O'Hare": 2}
    assert model.pdf([1.5]) == pytest.approx([0.24079146], rel=1e-4)


def test_bad_input_leaves_no_process(tmp_path):
    path = write_rows(tmp_path, "east")
    for paths, split_by, cause in [
        ([tmp_path / "absent.csv"], None, "absent"),
        ([path, tmp_path / ".." / tmp_path.name / "east.csv"], None, "named twice"),
        ([[1.0, 2.0]], None, "paths of files"),
        ([path], "x", "more than the limit"),
    ]:
        with pytest.raises(dkde.Error, match=cause), dkde.local(paths, split_by=split_by):
            pass
    assert not launchers_of(psutil.Process())


def test_nothing_outlives_a_killed_parent(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    script = (
        "import sys, tempfile, dkde\n"
        "tempfile.tempdir = sys.argv[2]\n"
        "with dkde.local(sys.argv[1]): input('ready\\n')"
    )
    command = [sys.executable, "-c", script, write_rows(tmp_path, "east"), scratch]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        (launcher,) = launchers_of(psutil.Process(parent.pid))
        (site,) = launcher.children()
        assert any(scratch.iterdir())
        parent.kill()
    wait_until(lambda: has_ended(site) and has_ended(launcher), seconds=30)
    assert not any(scratch.iterdir())


def test_where_there_is_no_fork_sites_start_afresh_and_end_with_a_killed_launcher(
    tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'dkde.site_node.local' in sys.orig_argv:\n"
        "    import multiprocessing.connection, multiprocessing.resource_tracker\n"
        "    sys.platform = 'darwin'\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with dkde.local(write_rows(tmp_path, "east")) as federation:
        assert_pools(federation.fit("x"), ["east"])
        sites = sites_of(psutil.Process())
        assert any("--multiprocessing-fork" in site.cmdline() for site in sites)
        launchers_of(psutil.Process())[0].kill()
        wait_until(lambda: all(map(has_ended, sites)), seconds=30)
