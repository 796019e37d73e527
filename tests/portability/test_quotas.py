"""A container's CPU quota bounds the threads."""

import math
import os
import subprocess
import sys

import pytest

from dkde.common.cgroups import cpu_quota

V1 = "4:memory:/other\n2:cpu,cpuacct:/docker/abc\n0::/"


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "100000 50000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "50000 100000", "a/cpu.max": "400000 100000"}, 0.5),
        (V1, version_1("cpu/docker/abc", "300000"), 3),
        (V1, version_1("cpu", "300000"), 3),
        (V1, version_1("cpu", "-1") | version_1("cpu/other", "100000"), math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_quota_is_the_least_of_the_group_and_those_above_it(tmp_path, membership, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if membership:
        files["proc/self/cgroup"] = membership
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cores


def test_the_pool_and_the_matrix_library_keep_within_the_quota():
    script = """
from dkde.common import cgroups
cgroups.cpu_quota = lambda: 0.5
from dkde.common.threads import CORES
import numpy, threadpoolctl
print(max([CORES, *(each["num_threads"] for each in threadpoolctl.threadpool_info())]))
"""
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "1\n"
