"""Each way to install dkde, from clones with and without symbolic links."""

import os
import re
import shutil
import subprocess
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest

from support.data import ROOT

FOLDERS = ("dkde", "common", "coordinator", "proto", "site_node")
FILES = ("CHANGELOG.md", "LICENSE", "MANIFEST.in", "README.md", "pyproject.toml")
# Their paths in a checkout. `rglob` does not follow the links.
SOURCES = [
    path.relative_to(ROOT)
    for name in FOLDERS
    for path in (ROOT / name).rglob("*")
    if path.suffix in {".py", ".pyi", ".proto", ".typed", ".html", ".css", ".js"}
]
FIT = "import dkde; print(dkde.__file__, *dkde.fit([0, 1, 2, 3], bandwidth=1).pdf([1.5]))"


def run(*command, cwd, **env):
    """Run a command that cannot find this checkout."""
    hidden = ("DKDE_", "GIT_", "PYTHONPATH")
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(hidden)}
    done = subprocess.run(command, cwd=cwd, env=inherited | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_in(folder):
    paths = [path for path in folder.rglob("*") if "__pycache__" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in paths if path.is_file()}


def assert_fits(output, folder):
    where, density = output.split()
    assert Path(where).is_relative_to(folder)
    assert float(density) == pytest.approx(0.24079146, rel=1e-4)


class Environment:
    """A virtual environment that borrows this one's dependencies, but not its dkde."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin/python"
        (self.packages,) = folder.glob("lib/*/site-packages")
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        # Installed once, so that no build has to fetch it.
        self.pip("install", "--ignore-installed", "setuptools>=77")

    def pip(self, *arguments, **env):
        run(self.python, "-m", "pip", *arguments, cwd=self.folder, **env)

    def install(self, *arguments, **env):
        self.pip("install", "--no-deps", "--no-build-isolation", "--no-compile", *arguments, **env)

    def build(self, kind, source):
        run(self.python, "-P", "-m", "build", "--no-isolation", f"--{kind}", cwd=source)
        (built,) = source.glob("dist/*")
        return built


@pytest.fixture(scope="module")
def shared_environment(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("environment"))


@pytest.fixture
def environment(shared_environment):
    yield shared_environment
    shared_environment.pip("uninstall", "--yes", "dkde")
    shutil.rmtree(shared_environment.packages / "dkde", ignore_errors=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that edits are tested before they are committed."""
    folder = tmp_path_factory.mktemp("repository")
    caches = shutil.ignore_patterns("__pycache__")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=caches)
    for name in FILES:
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message=test"]):
        run("git", *command, cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    return folder


def clone(repository, folder, links):
    run("git", "clone", "-c", f"core.symlinks={links}", repository, "clone", cwd=folder)
    assert links or (folder / "clone/dkde/common").is_file()
    return folder / "clone"


@pytest.mark.parametrize("links", [True, False], ids=["links", "no links"])
@pytest.mark.parametrize("kind", ["wheel", "sdist", "git URL"])
def test_it_installs_each_file_once_and_runs_the_demo(
    environment, repository, tmp_path, kind, links
):
    if kind == "git URL":
        setting = {"GIT_CONFIG_KEY_0": "core.symlinks", "GIT_CONFIG_VALUE_0": str(links)}
        environment.install(f"git+{repository.as_uri()}", GIT_CONFIG_COUNT="1", **setting)
    else:
        environment.install(environment.build(kind, clone(repository, tmp_path, links)))

    package = environment.packages / "dkde"
    expected = {Path(str(p).removeprefix("dkde/")): (repository / p).read_bytes() for p in SOURCES}
    assert files_in(package) == expected
    (top_level,) = environment.packages.glob("dkde-*.dist-info/top_level.txt")
    assert top_level.read_text().split() == ["dkde"]

    output = run(environment.folder / "bin/dkde", "demo", "--rows", "5000", cwd=tmp_path)
    assert "15,000" in output
    assert "exact sums" in output
    default, normal = re.search(r"is (\S+)% by default, and (\S+)% with", output).groups()
    assert float(default) < float(normal) / 2
    assert "█" in output


@pytest.mark.parametrize("links", [True, False], ids=["links", "no links"])
def test_the_sdist_holds_each_file_once_and_no_link(
    shared_environment, repository, tmp_path, links
):
    sdist = shared_environment.build("sdist", clone(repository, tmp_path, links))
    with tarfile.open(sdist) as archive:
        paths = [Path(*Path(each.name).parts[1:]) for each in archive if not each.isdir()]
    assert sorted(path for path in paths if path.parts[0] in FOLDERS) == sorted(SOURCES)


def test_a_clone_without_links_runs_from_its_root_and_as_an_editable_install(
    environment, repository, tmp_path
):
    source = clone(repository, tmp_path, links=False)
    assert_fits(run(environment.python, "-c", FIT, cwd=source), source)
    environment.install("--editable", source)
    assert_fits(run(environment.python, "-c", FIT, cwd=tmp_path), source)
    output = run(environment.folder / "bin/dkde", "demo", "--rows", "5000", cwd=source)
    assert "15,000" in output


def test_compiled_code_is_kept_in_the_users_cache_folder(environment, repository, tmp_path):
    environment.install(clone(repository, tmp_path, links=True))
    package, home = environment.packages / "dkde", tmp_path / "home"
    before = files_in(package)
    unset = {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": ""}
    output = run(environment.python, "-c", FIT, cwd=tmp_path, HOME=str(home), **unset)
    assert_fits(output, package)
    assert list(home.rglob("*.code"))
    assert files_in(package) == before
