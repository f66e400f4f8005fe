"""How many CPUs the process may use."""

import os

import pytest

from tinygrad.errors import DeviceError
from tinygrad.runtime import host
from tinygrad.support.system import linux
from tinygrad.target import CPU_TARGETS


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


# The process's groups, the files under sys/fs/cgroup, and the quota that they set.
QUOTAS = {
    "no files": (None, {}, None),
    "unlimited": ("0::/", {"cpu.max": "max 100000"}, None),
    "whole": ("0::/", {"cpu.max": "200000 100000"}, 2),
    "fraction rounds up": ("0::/", {"cpu.max": "250000 100000"}, 3),
    "less than one": ("0::/", {"cpu.max": "1000 100000"}, 1),
    "parent binds": ("0::/a/b", {"a/cpu.max": "200 100", "a/b/cpu.max": "800 100"}, 2),
    "child binds": ("0::/a/b", {"a/cpu.max": "800 100", "a/b/cpu.max": "300 100"}, 3),
    "another group's": ("0::/a", {"b/cpu.max": "100 100"}, None),
    "group mounted as root": ("0::/docker/1", {"cpu.max": "400 100"}, 4),
    "name with a space": ("0::/my job", {"my job/cpu.max": "200 100"}, 2),
    "garbage": ("0::/", {"cpu.max": "lots of time"}, None),
    "zero period": ("0::/", {"cpu.max": "100 0"}, None),
    "version 1": ("3:memory:/\n2:cpu,cpuacct:/a", version_1("cpu,cpuacct/a", "300000"), 3),
    "version 1, unlimited": ("2:cpu:/", version_1("cpu", "-1"), None),
}


@pytest.mark.parametrize("name", QUOTAS)
def test_the_quota_is_read_from_control_groups(tmp_path, name):
    groups, files, wanted = QUOTAS[name]
    files = {f"sys/fs/cgroup/{path}": text for path, text in files.items()}
    for path, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert linux.cpu_quota(tmp_path) == wanted


@pytest.mark.parametrize(("allowed", "quota", "wanted"), [(3, None, 3), (3, 8, 3), (8, 2, 2)])
def test_the_tighter_of_affinity_and_quota_binds(monkeypatch, allowed, quota, wanted):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(allowed)), raising=False)
    monkeypatch.setattr(linux, "cpu_quota", lambda: quota)
    assert linux.cpu_count() == wanted


def test_a_target_that_this_cpu_cannot_run_is_refused():
    foreign = next(name for name in CPU_TARGETS if name not in host.runnable_targets())
    with pytest.raises(DeviceError, match=f"CPU_TARGET={foreign}: this CPU cannot run it"):
        host.cpu_target(foreign, 1)
