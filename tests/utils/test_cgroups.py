"""Reading cgroup limits, and applying them to the resource budget."""

import math

import pytest

from foldloom.engine import resources
from foldloom.utils import cpu, memory
from foldloom.utils.cgroups import read_cpu_limit, read_memory_limit

GIB = 2**30
V2_MOUNT = "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
V1_MOUNTS = (
    "40 36 0:36 {0} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "41 36 0:37 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"
)
LAYOUTS = {
    "v2 with a cgroup namespace": (
        "0::/",
        V2_MOUNT,
        {"memory.max": 2 * GIB, "cpu.max": "150000 100000"},
    ),
    "v2 with the limits on an ancestor": (
        "0::/pod/job",
        V2_MOUNT,
        {
            "pod/memory.max": 2 * GIB,
            "pod/cpu.max": "75000 50000",
            "pod/job/memory.max": "max",
            "pod/job/cpu.max": "max 100000",
            "other/memory.max": GIB,
        },
    ),
    "v1 mounted at the container's cgroup": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
        V1_MOUNTS.format("/docker/abc"),
        {
            "memory/memory.limit_in_bytes": 2 * GIB,
            "cpu,cpuacct/cpu.cfs_quota_us": 150000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ),
    "v1 nested": (
        "4:memory:/job\n3:cpuset:/\n2:cpu,cpuacct:/job",
        V1_MOUNTS.format("/"),
        {
            "memory/memory.limit_in_bytes": 9223372036854771712,
            "memory/job/memory.limit_in_bytes": 2 * GIB,
            "cpu,cpuacct/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/job/cpu.cfs_quota_us": 150000,
            "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_limits_are_read_in_each_layout(tmp_path, layout):
    cgroups, mounts, limits = LAYOUTS[layout]
    files = {f"sys/fs/cgroup/{name}": value for name, value in limits.items()}
    files |= {"proc/self/cgroup": cgroups, "proc/self/mountinfo": mounts}
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert (read_memory_limit(tmp_path), read_cpu_limit(tmp_path)) == (2 * GIB, 1.5)


def test_there_is_no_limit_without_cgroups(tmp_path):
    assert read_memory_limit(tmp_path) == read_cpu_limit(tmp_path) == math.inf


def test_cpu_count_respects_the_cgroup_quota(monkeypatch):
    monkeypatch.setattr(cpu, "read_cpu_limit", lambda: 0.5)
    assert cpu.get_cpu_count.__wrapped__() == 1


def test_memory_budget_respects_the_cgroup_limit(monkeypatch):
    monkeypatch.setattr(memory, "read_memory_limit", lambda: 1000)
    monkeypatch.setattr(memory, "_read_total_memory", memory._read_total_memory.__wrapped__)
    assert resources.get_shared_budget.__wrapped__().memory_bytes == pytest.approx(700)
